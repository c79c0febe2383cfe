"""Whole commands on the inputs in cases/faults."""

import io
import json
from pathlib import Path

import pandas as pd
import pytest
from link_graphs import named, triples_of
from shortcuts import shortened_fits

import tercet

FAULTS = Path(__file__).parents[1] / "cases" / "faults"


@pytest.mark.parametrize("columns", [None, (0, 1, 2)])
@pytest.mark.usefixtures("short_fits")
def test_rows_marked_false_are_never_test_facts(columns):
    rows = [line.split("\t") for line in (FAULTS / "labelled_test" / "test.tsv").read_text().splitlines()]
    model = tercet.train(FAULTS / "labelled_test", columns=columns, epochs=1, paths=False)
    true = {tuple(row[:3]) for row in rows if row[3] == "1"}
    assert set(named(model.run.split, "test")) == true
    assert model.evaluate(triples=FAULTS / "labelled_test" / "test.tsv")["triples"] == len(true) < len(rows)


@pytest.fixture(scope="module")
def unseen_run(tmp_path_factory):
    run = tmp_path_factory.mktemp("unseen") / "run"
    with shortened_fits():
        tercet.train(FAULTS / "unseen", out=run, dim=32, epochs=5)
    return run


def test_an_entity_without_facts_is_flagged_and_gets_no_confidence(cli, unseen_run):
    outcome = cli("predict", unseen_run, "--head", "stranger", "--relation", "lives_in", "--json")
    assert "'stranger' has no training fact" in outcome.err
    assert {row["probability"] for row in json.loads(outcome.out)} == {None}
    assert "stranger" not in {name for triple in triples_of(tercet.load(unseen_run).discover()) for name in triple}


def test_a_batch_of_questions_carries_on_past_a_bad_row(cli, unseen_run):
    outcome = cli("predict", unseen_run, "--questions", FAULTS / "questions.tsv", "--top", 1, "--format", "csv")
    rows = pd.read_csv(io.StringIO(outcome.out))
    assert (outcome.status, list(rows["head"])) == (0, ["p1", "nobody", "p2"])
    assert list(rows["score"].isna()) == list(rows["problem"].notna()) == [False, True, False]
    assert "line 2" in outcome.err


def test_training_says_why_nothing_could_be_held_out(cli, tmp_path):
    said = cli("train", FAULTS / "sparse.tsv", "--out", tmp_path).err
    assert "nothing is held out, as nearly every fact is the only one" in said
    assert "nothing measures the predictions" in said


@pytest.mark.usefixtures("short_calibration")
def test_a_false_facts_mirror_image_does_not_vouch_for_it():
    doubts = tercet.train(FAULTS / "sym_errors.tsv", dim=32, epochs=10).doubts(top=40)
    assert len(set(triples_of(doubts)) & set(tercet.read_triples(FAULTS / "sym_errors_planted.tsv"))) >= 32


def test_a_header_is_not_learned_as_a_fact(company):
    grown = company.update(FAULTS / "new_header.csv")
    assert grown.relations == company.relations
    assert grown.summary()["updates"][-1]["facts"] == len((FAULTS / "new_header.csv").read_text().splitlines()) - 1


def test_no_figure_is_measured_on_a_fact_whose_inverse_was_added(company):
    added = {
        (tail, relation.removeprefix("has_"), head)
        for head, relation, tail in tercet.read_triples(FAULTS / "inverse.tsv")
    }
    assert added & set(named(company.run.split, "test"))
    split = company.update(FAULTS / "inverse.tsv").run.split
    assert not added & {*named(split, "valid"), *named(split, "test")}
