"""Every way to write from a link run spares what it was trained on, and a model cannot be changed from outside."""

import copy
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from link_graphs import COMPANY

import tercet

SAVED = Path(__file__).parents[1] / "saved_runs" / "links-1"
COMMANDS = [
    ("export",),
    ("predict", "--head", "mira_holt", "--relation", "lives_in"),
    ("query", "SELECT ?x WHERE { <mira_holt> <lives_in> ?x }"),
    ("score", SAVED / "test.tsv"),
    ("doubts",),
    ("report",),
]


@pytest.mark.parametrize("origin", ["version 1", "version 1, saved again", "trained", "updated"])
def test_no_output_replaces_the_training_file_after_both_have_moved(cli, tmp_path, origin):
    facts, run = Path(shutil.copy(COMPANY, tmp_path)), tmp_path / "run"
    if origin == "version 1":
        shutil.copytree(SAVED, run)
    elif origin == "trained":
        tercet.train(facts, out=run, epochs=1, dim=4, paths=False)
    elif origin == "updated":
        facts.write_text("head\trelation\ttail\nnewcomer\tspeaks\tnorvish\n")
        tercet.load(SAVED).update(facts).save(run)
    else:
        tercet.load(SAVED).save(run)
    content, facts, run = facts.read_bytes(), facts.rename(tmp_path / "moved.tsv"), run.rename(tmp_path / "elsewhere")

    for command, *arguments in COMMANDS:
        for out in (facts, run / "test.tsv"):
            assert "so it stays" in cli(command, run, *arguments, "--out", out).err
    with pytest.raises(tercet.InputError, match="trained on this file"):
        tercet.load(run).export(facts)
    assert facts.read_bytes() == content
    for _ in range(2):  # an earlier result is replaced, even one with all the same facts
        assert cli("score", run, facts, "--out", tmp_path / "scores.tsv").status == 0


def test_the_files_of_a_split_folder_and_the_labels_are_spared(tmp_path):
    header, *rows = COMPANY.read_text().splitlines(keepends=True)
    (tmp_path / "data").mkdir()
    files = {"data/train.tsv": header + "".join(rows[50:]), "data/test.tsv": header + "".join(rows[:50])}
    for name, text in (files | {"labels.tsv": "id\tlabel\nmira_holt\tMira\n"}).items():
        (tmp_path / name).write_text(text)
    model = tercet.train(tmp_path / "data", labels=tmp_path / "labels.tsv", epochs=1, dim=4, paths=False)
    for name in (*files, "labels.tsv"):
        with pytest.raises(tercet.InputError, match="trained on this file"):
            model.export(tmp_path / name)


def answers(model):
    return model.predict("mira_holt", "lives_in", top=30).to_dict("list")


def test_nothing_that_a_model_hands_out_can_change_it():
    model = tercet.load(SAVED)
    before = answers(model), copy.deepcopy(model.summary())
    for names in (model.entities, model.relations):
        with pytest.raises(TypeError, match="sorted"):
            names.sort(reverse=True)
    for value in model.summary().values():
        if isinstance(value, dict | list):
            value.clear()
    model.scores(heads=["mira_holt"], relations=["lives_in"])[:] = 0
    assert (answers(model), model.summary()) == before


@pytest.mark.usefixtures("two_threads")
def test_threads_can_share_a_model_from_its_first_answer_on():
    alone, shared = tercet.load(SAVED), tercet.load(SAVED)

    def scores(model, relation):
        return model.scores(heads=model.entities, relations=[relation] * len(model.entities)).tobytes()

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(scores, [shared] * len(shared.relations), shared.relations))
    assert together == [scores(alone, relation) for relation in alone.relations]
