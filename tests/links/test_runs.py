"""Run folders: resuming, failing safely, and refusing what tercet did not write."""

import json
import resource
import shutil
import signal
import subprocess
import sys
import time
from functools import cache
from pathlib import Path
from unittest.mock import Mock

import pandas as pd
import pytest
from link_graphs import COMPANY

import tercet
from tercet.links.embedding.trainer import Trainer
from tercet.runs import checkpoints
from tercet.runs.folder import RunFolder, claim_run

pytestmark = pytest.mark.usefixtures("short_fits")

RESULT_FILES = ("weights.safetensors", "paths.safetensors", "facts.safetensors", "record.json")


def contents(run):
    return [(run / name).read_bytes() for name in RESULT_FILES]


@pytest.fixture
def eager_checkpoints(monkeypatch):
    monkeypatch.setattr(checkpoints, "_LEAST_WAIT", 0)
    monkeypatch.setattr(checkpoints, "_WAIT_PER_WRITE", 0)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    """The contents of a run with these options, which is trained once."""

    @cache
    def train(**options):
        run = tmp_path_factory.mktemp("whole")
        tercet.train(COMPANY, out=run, **options)
        return contents(run)

    return train


def interrupt(run, after, monkeypatch, sabotage=None, **options):
    """Train until so many epochs have run in all stages together, then press Ctrl-C."""
    run_epoch, count = Trainer.run_epoch, iter(range(after))

    def limited(trainer, *arguments):
        if next(count, None) is None:
            if sabotage is None:
                raise KeyboardInterrupt
            sabotage(trainer)
        return run_epoch(trainer, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "run_epoch", limited)
        tercet.train(COMPANY, out=run, **options)


@pytest.mark.usefixtures("eager_checkpoints")
@pytest.mark.parametrize(
    ("options", "epochs"),
    [
        ({}, 0),
        ({}, 11),
        ({"strategy": "sampled", "negatives": 8, "epochs": 6, "model": "tucker"}, 3),
        ({"recipe": "paper", "epochs": 10, "ensemble": "exponential", "ensemble_start": 4}, 6),
        ({"ensemble": "triggered", "epochs": 6, "refit": True}, 9),
        ({"recipe": "best", "epochs": 2, "effort": 0.02}, 7),
    ],
    ids=str,
)
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, monkeypatch, unbroken, options, epochs):
    with pytest.raises(KeyboardInterrupt):
        interrupt(tmp_path / "broken", epochs, monkeypatch, dim=8, **options)
    with pytest.raises(tercet.InputError, match="--resume"):
        tercet.load(tmp_path / "broken")
    saved = json.loads((tmp_path / "broken" / "run.json").read_text()).get("checkpoints", {})
    assert sum(len(stage["history"]) for stage in saved.values()) == epochs
    tercet.train(COMPANY, out=tmp_path / "broken", resume=True)
    assert contents(tmp_path / "broken") == unbroken(dim=8, **options)
    assert not list((tmp_path / "broken").glob("*checkpoint*"))


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_process_resumes(cli, tmp_path, unbroken, how):
    arguments = ["train", str(COMPANY), "--dim", "8", "--epochs", "60", "--out"]
    command = [sys.executable, "-m", "tercet", *arguments, str(tmp_path / "broken")]
    restore_ctrl_c = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=restore_ctrl_c) as process:
        while process.poll() is None and not list((tmp_path / "broken").glob("checkpoint-*")):
            time.sleep(0.005)
        time.sleep(0.05)
        process.send_signal(how)
        said = process.communicate()[1]
    assert process.returncode == (130 if how == signal.SIGINT else -how)
    assert "Traceback" not in said
    assert ("--resume" in said) == (how == signal.SIGINT)
    assert cli(*arguments, tmp_path / "broken", "--resume").status == 0
    assert contents(tmp_path / "broken") == unbroken(dim=8, epochs=60)


@pytest.mark.usefixtures("eager_checkpoints")
@pytest.mark.parametrize("fault", ["NaN", "cannot write"])
def test_a_failure_keeps_the_last_good_checkpoint(tmp_path, monkeypatch, unbroken, fault):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def sabotage(trainer):
        if fault == "NaN":
            trainer.model.relations[0] = float("nan")
        else:  # as good as a full disk
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))

    try:
        with pytest.raises(tercet.TercetError, match=fault):
            interrupt(tmp_path / "broken", 3, monkeypatch, sabotage, dim=8, epochs=6)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    kept = sorted(path.name for path in (tmp_path / "broken").iterdir())
    assert kept == ["checkpoint-training-epoch-3-part-1-of-1.safetensors", "run.json"]
    tercet.train(COMPANY, out=tmp_path / "broken", resume=True)
    assert contents(tmp_path / "broken") == unbroken(dim=8, epochs=6)


def test_a_save_that_fails_leaves_the_folder_free(company, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        with pytest.raises(tercet.TercetError, match=r"cannot write .*safetensors"):
            company.save(tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())


def test_an_interrupted_save_leaves_the_folder_free(company, tmp_path, monkeypatch):
    monkeypatch.setattr(RunFolder, "write_arrays", Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        company.save(tmp_path)
    assert not list(tmp_path.iterdir())


def test_results_replace_neither_an_input_nor_part_of_a_run(cli, company_run, tmp_path):
    run = shutil.copytree(company_run, tmp_path / "run")
    facts = shutil.copy(run / "test.tsv", tmp_path / "facts.tsv")
    before = {path: path.read_bytes() for path in (facts, *run.iterdir())}
    for out in (facts, run / "run.json", run / "names.json", run / "valid.tsv"):
        assert cli("score", run, facts, "--out", out).status == 1
    assert cli("export", run, "--out", run / "test.tsv").status == 1
    assert before == {path: path.read_bytes() for path in before}
    assert [cli("score", run, facts, "--out", run / "scores.json").status for _ in range(2)] == [0, 0]


def test_a_run_of_the_first_format_gives_the_answers_that_it_gave_when_saved():
    saved = Path(__file__).parents[1] / "saved_runs"
    model, expected = tercet.load(saved / "links-1"), pd.read_csv(saved / "links-1-scores.csv")
    pd.testing.assert_frame_equal(model.score(saved / "links-1" / "test.tsv"), expected, check_dtype=False, atol=1e-4)
    assert model.summary()["blended"]
    assert len(model.explain("mira_holt", "lives_in", "port_elwin"))
    assert "newcomer" in model.update([("newcomer", "speaks", "norvish")]).entities


def test_a_rate_that_diverges_is_named(cli, tmp_path):
    outcome = cli("train", COMPANY, "--out", tmp_path / "run", "--rate", "1e30")
    assert outcome.status == 1
    assert "NaN or infinite in epoch 1" in outcome.err
    assert cli("train", COMPANY, "--out", tmp_path / "run", "--epochs", 1, "--dim", 4).status == 0


@pytest.mark.usefixtures("eager_checkpoints")
def test_resuming_refuses_other_facts_or_options_and_keeps_users_files(tmp_path, monkeypatch):
    with pytest.raises(KeyboardInterrupt):
        interrupt(tmp_path, 2, monkeypatch, dim=8, epochs=4)
    with pytest.raises(tercet.InputError, match="began with dim 8"):
        tercet.train(COMPANY, out=tmp_path, resume=True, dim=16)
    with pytest.raises(tercet.InputError, match="other facts"):
        tercet.train(list(tercet.read_triples(COMPANY))[1:], out=tmp_path, resume=True)
    (tmp_path / "checkpoint-notes.txt").write_text("mine")
    tercet.train(COMPANY, out=tmp_path, resume=True)
    finished = contents(tmp_path)
    tercet.train(COMPANY, out=tmp_path, resume=True)
    assert (contents(tmp_path), (tmp_path / "checkpoint-notes.txt").read_text()) == (finished, "mine")


@pytest.mark.parametrize("resume", [[], ["--resume"]])
@pytest.mark.parametrize("name", ["thesis.txt", "run.json"])
def test_a_folder_of_someone_elses_is_left_alone(cli, company, tmp_path, name, resume):
    (tmp_path / name).write_text("{}")
    for out in (tmp_path, tmp_path / name):
        assert cli("train", COMPANY, "--out", out, *resume).status == 1
        with pytest.raises(tercet.InputError):
            company.save(out)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "{}"}


def test_two_processes_cannot_write_one_run(tmp_path):
    with claim_run(tmp_path, "links"), pytest.raises(tercet.InputError, match="another process"):
        tercet.train(COMPANY, out=tmp_path, resume=True)


@pytest.mark.parametrize("name", [*RESULT_FILES, "names.json", "run.json"])
def test_a_damaged_file_is_named(cli, company_run, tmp_path, name):
    run = shutil.copytree(company_run, tmp_path / "run")
    (run / name).write_bytes((run / name).read_bytes()[:100])
    outcome = cli("evaluate", run)
    assert (outcome.status, outcome.err.count("\n")) == (1, 1)
    assert name in outcome.err


def test_a_run_holds_only_safetensors_and_text_and_a_later_format_is_refused(company_run, tmp_path):
    assert {path.suffix for path in company_run.iterdir()} == {".json", ".safetensors", ".tsv"}
    run = shutil.copytree(company_run, tmp_path / "run")
    (run / "run.json").write_text(json.dumps(json.loads((run / "run.json").read_text()) | {"version": 99}))
    with pytest.raises(tercet.InputError, match="version 99"):
        tercet.load(run)
