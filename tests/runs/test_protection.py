"""No output replaces an input, a file that a run was trained on, or a file of a run."""

import json
import os
import shutil
from pathlib import Path

import pytest
from link_graphs import COMPANY

import tercet
from tercet.runs.protection import described_inputs, fingerprints, protect

SAVED = Path(__file__).parents[1] / "saved_runs"


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("version", [1, 2])
def test_a_node_runs_tables_and_files_are_spared_wherever_they_have_moved(cli, tmp_path, version):
    tables = shutil.copytree(COMPANY.with_name("members"), tmp_path / "tables")
    if version == 1:
        shutil.copytree(SAVED / "nodes-1", tmp_path / "run")
    else:
        tercet.nodes.train(tables, out=tmp_path / "run", target="sport", epochs=1, recipe="paper", damping=1)
    run, tables = (tmp_path / "run").rename(tmp_path / "moved"), tables.rename(tmp_path / "elsewhere")
    (tables / "nodes.csv").rename(tables / "people.csv")
    before = snapshot(tmp_path)
    for path in before:
        refusal = cli("nodes", "predict", run, "--format", "csv", "--out", path)
        assert refusal.status == 1
        assert path.suffix != ".csv" or "so it stays" in refusal.err
    assert snapshot(tmp_path) == before
    for out in (tables / "answers.csv", run / "answers.csv") * 2:
        assert cli("nodes", "predict", run, "--out", out).status == 0


def test_the_tables_of_an_input_folder_are_spared(cli, tmp_path):
    (tmp_path / "nodes.csv").write_text("id,age,years,district\na,20,1,hill\nb,30,2,hill\n")
    (tmp_path / "edges.csv").write_text("source,target\na,b\n")
    for path in snapshot(tmp_path):
        assert "also an input" in cli("nodes", "predict", SAVED / "nodes-1", tmp_path, "--out", path).err


@pytest.mark.parametrize("version", [1, 2])
def test_a_file_of_facts_is_known_after_it_has_moved_or_grown(tmp_path, version):
    facts = Path(shutil.copy(COMPANY, tmp_path))
    record = json.loads((SAVED / "links-1" / "record.json").read_text())
    trained_on = fingerprints(facts) if version == 2 else described_inputs(record["reading"], record["options"])
    renamed = facts.rename(tmp_path / "renamed.tsv")
    (tmp_path / "folder").mkdir()
    grown = tmp_path / "folder" / COMPANY.name
    grown.write_bytes(COMPANY.read_bytes() + b"newcomer\tspeaks\tnorvish\n")
    for path in (renamed, grown):
        with pytest.raises(tercet.InputError, match="trained on this file"):
            protect(path, trained_on=trained_on)
    scored = tmp_path / "scored.tsv"
    scored.write_text("".join(f"{line}\tscore\n" for line in COMPANY.read_text().splitlines()))
    (tmp_path / "empty.tsv").touch()
    for path in (scored, tmp_path / "empty.tsv", tmp_path / "new.tsv"):
        protect(path, trained_on=trained_on)


def test_an_input_is_known_by_any_of_its_names(tmp_path):
    (tmp_path / "facts.tsv").touch()
    os.link(tmp_path / "facts.tsv", tmp_path / "linked.tsv")
    for out in (tmp_path / "linked.tsv", tmp_path / ".." / tmp_path.name / "facts.tsv"):
        with pytest.raises(tercet.InputError, match="also an input"):
            protect(out, None, [("a", "r", "b")], str(tmp_path / "facts.tsv"))


@pytest.mark.parametrize(
    "manifest", [None, "{", '{"format": "tercet", "version": 99}'], ids=["old", "damaged", "later"]
)
def test_the_files_of_any_run_are_spared(tmp_path, manifest):
    run = shutil.copytree(SAVED / "links-1", tmp_path / "run")
    if manifest:
        (run / "run.json").write_text(manifest)
    for path in run.iterdir():
        with pytest.raises(tercet.InputError, match="belongs to a run"):
            protect(path)
    protect(run / "scores.json")


def test_a_path_that_cannot_be_written_is_refused_before_any_work(tmp_path):
    for out, cause in ((tmp_path, "is a folder"), (tmp_path / "absent" / "a.csv", "there is no folder")):
        with pytest.raises(tercet.InputError, match=cause):
            protect(out)
