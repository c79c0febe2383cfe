"""What every run folder promises: it proves that it is whole, and its advice works."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from damage import DAMAGE
from hypothesis import given
from hypothesis import strategies as st
from link_graphs import COMPANY
from shortcuts import shortened_fits

import tercet
from tercet.errors import DamagedRunError
from tercet.links.embedding.trainer import Trainer
from tercet.runs import checkpoints
from tercet.runs import folder as folders
from tercet.runs.folder import claim_run, open_run

SAVED = Path(__file__).parents[1] / "saved_runs"
MEMBERS = COMPANY.with_name("members")
QUICK = {"epochs": 4, "dim": 8}


def train(kind, out, seed=0):
    if kind == "links":
        return tercet.train(COMPANY, out=out, seed=seed, **QUICK)
    return tercet.nodes.train(MEMBERS, out=out, target="sport", epochs=2, layers="separate", hidden=4, seed=seed)


def answer(kind, run):
    if kind == "links":
        return tercet.load(run).evaluate(last=True)
    return tercet.nodes.load(run).predict(MEMBERS)


@pytest.fixture(scope="module", params=["links", "nodes"])
def twins(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("twins")
    with shortened_fits():
        for seed in (0, 1):
            train(request.param, folder / str(seed), seed)
    return request.param, folder / "0", folder / "1"


@pytest.mark.parametrize("how", [*DAMAGE, "deleted"])
def test_any_damaged_file_is_named(twins, tmp_path, how):
    kind, original, other = twins
    run = shutil.copytree(original, tmp_path / "run")
    for path in [*run.glob("*.json"), *run.glob("*.safetensors")]:
        content = path.read_bytes()
        path.unlink()
        if how in DAMAGE:
            path.write_bytes(DAMAGE[how](content, (other / path.name).read_bytes()))
        if not path.exists() or path.read_bytes() != content:
            with pytest.raises(tercet.InputError, match=path.name):
                answer(kind, run)
        path.write_bytes(content)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    with claim_run(tmp_path_factory.mktemp("tiny"), "links") as folder:
        folder.write_json("values.json", {"names": ["é", "\udcff"], "rate": 0.1})
        folder.write_arrays("arrays.safetensors", {"a": np.arange(5.0)})
        folder.write_manifest(complete=True, options={"dim": 8})
    return folder.path


def everything(path):
    folder = open_run(path)
    return folder.manifest, folder.read_json("values.json"), folder.read_arrays("arrays.safetensors")["a"].tolist()


@given(st.sampled_from(["run.json", "values.json", "arrays.safetensors"]), st.integers(0, 9999), st.integers(0, 7))
def test_a_flipped_bit_is_refused_or_changes_nothing(tiny, name, place, bit):
    expected, content = everything(tiny), (tiny / name).read_bytes()
    flipped = bytearray(content)
    flipped[place % len(content)] ^= 1 << bit
    (tiny / name).write_bytes(flipped)
    try:
        assert everything(tiny) == expected
    except tercet.InputError:
        pass
    finally:
        (tiny / name).write_bytes(content)


@pytest.mark.parametrize("change", [{"options": {"dim": 9}}, {"version": 1}, {"xxh3": None}])
def test_the_manifest_protects_itself(tiny, tmp_path, change):
    manifest = shutil.copytree(tiny, tmp_path / "run") / "run.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    with pytest.raises(DamagedRunError, match=r"run\.json"):
        open_run(manifest.parent)


def test_windows_line_ends_are_not_damage(tiny, tmp_path):
    for path in shutil.copytree(tiny, tmp_path / "run").glob("*.json"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert everything(tmp_path / "run") == everything(tiny)


@pytest.mark.parametrize(
    ("fault", "raised"),
    [
        (RuntimeError("unable to mmap 9 bytes from file: Cannot allocate memory (12)"), MemoryError),
        (OSError(12, "Nicht genügend Hauptspeicher"), MemoryError),
        (RuntimeError("CUDA error: no kernel image is available"), RuntimeError),
        (PermissionError(13, "Permission denied"), tercet.TercetError),
    ],
)
def test_a_fault_of_the_machine_is_not_called_damage(tiny, monkeypatch, fault, raised):
    monkeypatch.setattr(folders, "load_file", Mock(side_effect=fault))
    with pytest.raises(raised) as caught:
        everything(tiny)
    assert "damaged" not in str(caught.value)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits")
def test_a_file_too_large_to_map_is_lack_of_memory(tmp_path):
    with claim_run(tmp_path, "links") as folder:
        folder.write_arrays("a.safetensors", {"a": np.ones(2**21)})
        folder.write_manifest(complete=True)
    code = """if True:
        import resource, sys, psutil
        from tercet.runs.folder import open_run
        limit = psutil.Process().memory_info().vms + 2**22
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        folder = open_run(sys.argv[1])
        folder.verify_ahead("a.safetensors")
        folder.read_arrays("a.safetensors")
    """
    said = subprocess.run([sys.executable, "-c", code, tmp_path], capture_output=True, text=True).stderr
    assert said.splitlines()[-1].startswith("MemoryError: too little memory")


def test_a_device_is_named_as_one():
    assert tercet.load(SAVED / "links-1", device="cpu:0").entities
    with pytest.raises(tercet.InputError, match=r"^device 'cuda:99' is not available"):
        tercet.load(SAVED / "links-1", device="cuda:99")


def test_a_folder_in_use_is_called_that_until_its_writer_ends(tmp_path):
    with claim_run(tmp_path, "links") as folder:
        folder.write_manifest(options={})
        for use in (lambda: tercet.train(COMPANY, out=tmp_path), lambda: tercet.load(tmp_path)):
            with pytest.raises(tercet.InputError, match=r"in use.*wait for it"):
                use()
    (tmp_path / ".tercet-lock").touch()  # as a killed process leaves it
    with pytest.raises(tercet.InputError, match="--resume"):
        tercet.load(tmp_path)


def test_a_tilde_is_the_home_folder(twins, tmp_path, monkeypatch):
    kind, run, _ = twins
    load = tercet.load if kind == "links" else tercet.nodes.load
    monkeypatch.chdir(tmp_path)
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    load(run).save("~/saved")
    assert repr(load("~/saved")) == repr(load(run))
    assert [path.name for path in tmp_path.iterdir()] == ["home"]


@pytest.fixture(scope="module")
def unbroken():
    with shortened_fits():
        return train("links", None)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("how", [None, "zeroed", "truncated"])
@pytest.mark.usefixtures("short_fits")
def test_a_checkpoint_is_used_if_whole_and_passed_over_if_not(tmp_path, monkeypatch, capsys, unbroken, version, how):
    monkeypatch.setattr(checkpoints, "_LEAST_WAIT", 0)
    monkeypatch.setattr(checkpoints, "_WAIT_PER_WRITE", 0)
    run, run_epoch, epochs = tmp_path / "run", Trainer.run_epoch, []

    def interrupted_once(trainer, *arguments):
        epochs.append(len(trainer.history))
        if epochs == [0, 1, 2]:
            raise KeyboardInterrupt
        return run_epoch(trainer, *arguments)

    monkeypatch.setattr(Trainer, "run_epoch", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        train("links", run)
    if version == 1:
        manifest = json.loads((run / "run.json").read_text()) | {"version": 1}
        (run / "run.json").write_text(json.dumps({key: manifest[key] for key in manifest.keys() - {"files", "xxh3"}}))
    (checkpoint,) = run.glob("checkpoint-*")
    if how:
        checkpoint.write_bytes(DAMAGE[how](checkpoint.read_bytes(), None))

    tercet.train(COMPANY, out=run, resume=True)
    assert epochs[3] == (0 if how else 2)
    assert (checkpoint.name in capsys.readouterr().err) == bool(how)
    assert torch.equal(tercet.load(run).run.embedding.model.entities, unbroken.run.embedding.model.entities)
    assert not list(run.glob("checkpoint-*"))


@pytest.mark.parametrize("ahead", [False, True])
@pytest.mark.parametrize("damaged", [False, True])
def test_a_large_file_is_checked_before_its_tensors_are_given_out(tmp_path, ahead, damaged):
    arrays = {"b": np.ones((2**10, 2**10 + 1), np.float32), "a": np.arange(3, dtype=np.int8), "c": np.array(0.5)}
    with claim_run(tmp_path, "links") as folder:
        folder.write_arrays("a.safetensors", arrays | {"empty": np.ones((0, 3))})
        folder.write_manifest(complete=True)
    if damaged:
        (tmp_path / "a.safetensors").write_bytes((tmp_path / "a.safetensors").read_bytes()[:-1] + b"x")
    mapped = open_run(tmp_path).map_tensors("a.safetensors", ahead=ahead)
    if damaged:
        with pytest.raises(DamagedRunError, match=r"a\.safetensors"):
            mapped.get()
    else:
        assert all(np.array_equal(mapped.get()[name], array) for name, array in arrays.items())


@pytest.mark.usefixtures("short_fits")
def test_a_checkpoint_of_other_shapes_is_passed_over(tmp_path, monkeypatch, capsys):
    options = {"strategy": "sampled", "dim": 8, "epochs": 2, "paths": False}
    run_epoch = Trainer.run_epoch

    def interrupted(trainer, *arguments):
        if trainer.history:
            raise KeyboardInterrupt
        return run_epoch(trainer, *arguments)

    with monkeypatch.context() as older:
        older.setattr("tercet.links.embedding.trainer._FIRST_SQUARES", {})  # a square for each number, as in 0.1.0
        older.setattr(Trainer, "run_epoch", interrupted)
        with pytest.raises(KeyboardInterrupt):
            tercet.train(COMPANY, out=tmp_path, **options)
    resumed = tercet.train(COMPANY, out=tmp_path, resume=True)
    assert "starts again" in capsys.readouterr().err
    assert torch.equal(resumed.scorer.model.entities, tercet.train(COMPANY, **options).scorer.model.entities)
