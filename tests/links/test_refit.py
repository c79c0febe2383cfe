"""The delivered model knows every fact of a file that tercet split itself, and no figure comes from it."""

import json

import numpy as np
import pytest
from link_graphs import COMPANY, named, triples_of, write_splits

import tercet

FACTS = set(tercet.read_triples(COMPANY))
QUICK = {"dim": 16, "epochs": 4, "paths": False}


def test_no_new_prediction_is_a_line_of_the_file(company):
    questions = sorted({(head, relation, None) for head, relation, _ in FACTS})
    answers = company.predict(questions=questions, top=3)
    assert not FACTS & set(triples_of(answers))
    scored = company.score(sorted(FACTS))
    assert scored["known"].all()
    assert not scored["held_out"].any()


def test_the_known_answers_of_a_negation_are_those_of_the_file(company):
    text = "SELECT ?x { ?x <member_of> ?team FILTER NOT EXISTS { ?x <lives_in> ?town } }"
    members, housed = ({h for h, r, _ in FACTS if r == relation} for relation in ("member_of", "lives_in"))
    assert set(company.query(text, top=1000, only="known")["answer"]) == members - housed != set()


@pytest.mark.parametrize("options", [{}, {"refit": True}, {"strategy": "kvsall", "optimizer": "adam", "rate": 0.1}])
@pytest.mark.usefixtures("short_fits")
def test_the_delivered_embedding_has_learned_the_holdouts_and_figures_come_from_the_one_that_has_not(options):
    options = QUICK | {"epochs": 30} | options
    model, blind = tercet.train(COMPANY, **options), tercet.train(COMPANY, **options | {"refit": False})
    heads, relations, tails = zip(*named(model.run.split, "test"), strict=True)

    def mean_rank(ranker):
        scores = ranker.scores(heads=heads, relations=relations)
        own = scores[np.arange(len(tails)), [ranker.entities.index(tail) for tail in tails]]
        return (scores > own[:, None]).sum(1).mean()

    assert mean_rank(model) < 0.7 * mean_rank(blind)
    for how in ({}, {"split": "valid", "last": True}, {"triples": named(model.run.split, "test")}):
        assert model.evaluate(**how) == blind.evaluate(**how) | {"measured_before_refit": True}
    assert model.evaluate_queries(per_shape=3)["by_shape"] == blind.evaluate_queries(per_shape=3)["by_shape"]


@pytest.mark.parametrize(
    ("given", "refit", "learned"),
    [
        (("valid", "test"), None, []),
        (("valid", "test"), True, ["valid", "test"]),
        (("test",), None, ["valid"]),
        (("test",), False, []),
    ],
)
@pytest.mark.usefixtures("short_fits")
def test_the_users_own_splits_stay_held_out_unless_refit_is_given(company, tmp_path, given, refit, learned):
    parts = {part: named(company.run.split, part) for part in ("train", *given)}
    model = tercet.train(write_splits(tmp_path, **parts), refit=refit, **QUICK)
    assert model.summary()["holdouts_learned"] == learned
    for part in ("valid", "test"):
        scored = model.score(named(model.run.split, part))
        assert (scored["known"] == (part in learned)).all()
        assert (scored["held_out"] != scored["known"]).all()


def test_a_learned_fact_is_left_out_of_a_figure(company):
    test, train = named(company.run.split, "test"), named(company.run.split, "train")
    mixed = company.evaluate(triples=test + train[:40])
    assert (mixed["mrr"], mixed["triples_in_train"]) == (company.evaluate()["mrr"], 40)
    with pytest.raises(tercet.InputError, match="has learned all"):
        company.evaluate(triples=train)


@pytest.mark.usefixtures("short_fits")
def test_the_commands_say_which_model_they_measure(cli, company_run, tmp_path):
    assert "never saw the holdouts" in cli("evaluate", company_run).out
    assert "never saw the holdouts" in cli("evaluate", company_run, "--queries", "--per-shape", 2).out
    blind = cli("train", COMPANY, "--out", tmp_path / "run", "--no-refit", "--epochs", 1, "--no-paths", "--json")
    assert json.loads(blind.out)["holdouts_learned"] == []
    assert "never saw" not in cli("evaluate", tmp_path / "run").out
    assert "contradicts" in cli("train", COMPANY, "--out", tmp_path / "other", "--no-refit", "--refit").err


def test_a_small_graph_fits_its_rules_on_folds(shared_data):
    model = tercet.train(shared_data / "kg" / "countries-s3")
    assert model.evaluate()["tails"]["hits@1"] >= 0.8
