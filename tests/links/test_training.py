import json

import numpy as np
import pandas as pd
import pytest
import torch
from link_graphs import COMPANY, named, random_split, write_splits

import tercet
from tercet.links.embedding.course import Course
from tercet.links.embedding.recipes import choose_settings
from tercet.links.embedding.trainer import Trainer
from tercet.links.embedding.validation import Validator
from tercet.links.models import MODELS
from tercet.links.options import TrainOptions

QUICK = {"dim": 16, "epochs": 3}


def weights(model):
    embedding = model.run.embedding
    return [*embedding.model.parameters(), *embedding.last.parameters()]


def same_weights(first, second):
    return all(torch.equal(a, b) for a, b in zip(weights(first), weights(second), strict=True))


@pytest.mark.parametrize(
    "options",
    [
        *({"model": name} for name in MODELS),
        {"strategy": "sampled", "negatives": 16},
        {"strategy": "negative", "negatives": 16},
        {"strategy": "kvsall"},
        {"optimizer": "adam", "epochs": 25},
        {"recipe": "paper", "epochs": 40, "batch_size": 64},
        {"recipe": "paper", "epochs": 40, "batch_size": 64, "layer_norm": False, "ensemble": "exponential", "dim": 8},
        {"ensemble": "triggered"},
    ],
    ids=str,
)
@pytest.mark.usefixtures("short_fits")
def test_every_model_and_strategy_learns_and_survives_saving(options, tmp_path):
    model = tercet.train(COMPANY, **{"dim": 32, "epochs": 12, "paths": False} | options)
    result = model.evaluate()
    assert model.evaluate("train")["mrr"] > 0.4
    assert result["mrr"] > (0.08 if "recipe" in options else 0.25)  # guessing gives 0.03; the paper recipe overfits
    model.save(tmp_path / "run")
    assert tercet.load(tmp_path / "run").evaluate() == result
    grown = model.update([("newcomer", "member_of", "search_team")])
    assert grown.entities == [*model.entities, "newcomer"]


def test_the_default_stops_by_itself_and_learns_the_example(company):
    summary = company.summary()
    assert summary["epochs"] < summary["settings"]["epochs"]
    assert company.evaluate()["mrr"] > 0.65


@pytest.mark.usefixtures("short_fits")
def test_a_training_that_gets_worse_delivers_its_best_ensemble(monkeypatch):
    fourth = tercet.train(COMPANY, dim=8, epochs=4, n3=0.01, paths=False)
    check, course = Validator.check, iter([0.1, 0.2, 0.3, 0.4, *[0.2] * 100])
    monkeypatch.setattr(Validator, "check", lambda *arguments: check(*arguments) | {"mrr": next(course)})
    model = tercet.train(COMPANY, dim=8, n3=0.01, paths=False)
    assert model.summary()["epochs"] > 4
    assert torch.equal(model.run.embedding.model.entities, fourth.run.embedding.model.entities)


@pytest.mark.usefixtures("short_fits")
def test_training_does_not_stop_before_the_ensemble_starts():
    embedding = tercet.train(COMPANY, dim=4, ensemble_start=40, effort=0.03, paths=False).run.embedding
    assert len(embedding.members[0].history) == 43
    assert not torch.equal(embedding.model.entities, embedding.last.entities)


def test_default_accuracy_on_umls(shared_data):
    result = tercet.train(shared_data / "kg" / "umls").evaluate()
    assert result["mrr"] > result["embedding"]["mrr"] > 0.93


@pytest.mark.usefixtures("short_fits")
def test_the_seed_fixes_the_result_whatever_form_the_data_takes():
    triples = list(tercet.read_triples(COMPANY))
    sources = COMPANY, triples, pd.DataFrame(triples, columns=["head", "relation", "tail"])
    first, *others = (tercet.train(source, **QUICK) for source in sources)
    for other in others:
        assert same_weights(first, other)
        assert np.array_equal(first.probability(triples), other.probability(triples))
    assert not same_weights(first, tercet.train(COMPANY, seed=1, **QUICK))


@pytest.mark.usefixtures("short_fits")
def test_training_leaves_the_global_random_state_alone():
    before = torch.get_rng_state()
    tercet.train(COMPANY, **QUICK)
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.usefixtures("short_fits")
def test_test_facts_sway_nothing(company, tmp_path):
    train, valid, test = (named(company.run.split, split) for split in ("train", "valid", "test"))
    first, second = (
        tercet.train(write_splits(tmp_path / name, train=train, valid=valid, test=part), dim=16)
        for name, part in (("all", test), ("one", test[:1]))
    )
    assert same_weights(first, second)
    assert np.array_equal(first.probability(test), second.probability(test))


@pytest.mark.usefixtures("short_fits")
def test_the_delivered_weights_are_the_mean_of_the_last_epochs():
    options = {"recipe": "paper", "dim": 8}
    lasts = [tercet.train(COMPANY, epochs=epochs, **options).run.embedding.last.entities for epochs in (3, 4, 5)]
    model = tercet.train(COMPANY, epochs=5, ensemble_start=2, **options)
    torch.testing.assert_close(model.run.embedding.model.entities, torch.stack(lasts).mean(0))
    plain = tercet.train(COMPANY, epochs=5, ensemble="none", **options)
    assert torch.equal(plain.run.embedding.model.entities, lasts[-1])


def test_the_paper_recipe_is_the_papers_protocol():
    settings = tercet.train([("a", "r", "b"), ("b", "r", "c")], recipe="paper", dim=4).summary()["settings"]
    expected = {"strategy": "kvsall", "optimizer": "adam", "rate": 0.1, "batch_size": 1024, "epochs": 250}
    expected |= {"ensemble": "uniform", "ensemble_start": 200, "start_scale": 1, "normalised": True, "n3": 0}
    assert {name: settings[name] for name in expected} == expected


@pytest.mark.usefixtures("short_fits")
def test_the_best_recipe_joins_trials_into_their_mean():
    model = tercet.train(COMPANY, recipe="best", dim=8, epochs=4, effort=0.5)
    trials = model.summary()["trials"]
    assert len({(trial["rate"], trial["n3"], trial["relation_weight"]) for trial in trials}) > 3
    assert model.summary()["dim"] == 8 * sum(trial["joined"] for trial in trials) > 8
    parts = [
        model._job(False).train("", model.run.split.for_training(), member.settings)
        for member in model.run.embedding.members
    ]
    question = np.array([3]), np.array([5])
    mean = torch.stack([part.model.scores(*question) for part in parts]).mean(0)
    torch.testing.assert_close(model.run.embedding.model.scores(*question), mean)


@pytest.mark.usefixtures("short_fits")
def test_cross_validation(cli):
    result = json.loads(cli("cross-validate", COMPANY, "--folds", 3, "--dim", 16, "--epochs", 5, "--json").out)
    assert sum(fold["triples"] for fold in result["folds"]) == len(tercet.read_triples(COMPANY))
    assert result["mrr"] == pytest.approx(np.mean([fold["mrr"] for fold in result["folds"]]))
    assert min(result["mrr"], result["last_iterate"]["mrr"]) > 0.3


def test_unseen_entities_and_leaks_are_counted(tmp_path):
    train = [("a", "r", "b"), ("b", "r", "c"), ("c", "r", "a")]
    data = write_splits(tmp_path, train=train, valid=[("a", "r", "c")], test=[("a", "r", "b"), ("z", "r", "a")])
    model = tercet.train(data, **QUICK)
    result = model.evaluate()
    assert (result["triples"], result["triples_with_unseen_entities"], result["triples_in_train"]) == (2, 1, 1)
    assert "z" in model.entities


@pytest.mark.parametrize("recipe", ["default", "best"])
@pytest.mark.parametrize("facts", [[("a", "r", "a")], [("a", "r", "b")], [(f"n{i}", "r", "hub") for i in range(30)]])
def test_tiny_graphs_train_and_invent_no_probability(facts, recipe):
    model = tercet.train(facts, recipe=recipe, **QUICK)
    answers = model.predict(head=facts[0][0], relation="r", include_known=True)
    assert answers["known"].any()
    assert answers["probability"].isna().all()
    with pytest.raises(tercet.InputError, match="too small to calibrate"):
        model.probability(facts)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--dim", "7"], "multiple of 2"),
        (["--dim", "6", "--model", "qmult"], "multiple of 4"),
        (["--epochs", "0"], "epochs must be at least 1"),
        (["--rate", "nan"], "finite"),
        (["--holdout", "0.5"], "below 0.5"),
        (["--epochs", "3", "--ensemble-start", "3"], "below epochs"),
        (["--device", "abacus"], "not available"),
        (["--model", "rescal", "--dim", "60000"], "GB of memory"),
        (["--recipe", "paper", "--relation-weight", "1"], "kvsall"),
        (["--holdout", "0", "--ensemble", "triggered"], "validation facts"),
    ],
    ids=str,
)
def test_an_impossible_option_gets_one_error_and_leaves_nothing(cli, tmp_path, options, cause):
    outcome = cli("train", COMPANY, "--out", tmp_path / "run", *options)
    assert outcome.status == 1
    assert cause in outcome.err
    assert outcome.err.count("\n") == 1
    assert not (tmp_path / "run").exists()


def test_bad_files_are_named(cli, tmp_path):
    assert "no such file" in cli("train", tmp_path / "absent.tsv", "--out", tmp_path / "run").err
    (tmp_path / "short.tsv").write_text("a\tr\tb\nb\tr\tc\nc\tr\n")
    with pytest.raises(tercet.InputError) as refusal:
        tercet.train(tmp_path / "short.tsv")
    assert (refusal.value.path, refusal.value.line) == (tmp_path / "short.tsv", 3)


@pytest.mark.parametrize("strategy", ["1vsall", "sampled", "kvsall", "negative"])
def test_a_step_reads_nothing_back_from_the_device(strategy):
    """The meta device has shapes and no values, so any read of one fails."""
    split = random_split(0, entities=40).for_training()
    settings = choose_settings(TrainOptions(dim=4, strategy=strategy, negatives=2, batch_size=4), split)
    trainer = Trainer(Course.of(split, settings), settings, torch.device("meta"))
    totals = torch.zeros(2, device="meta")
    trainer._step(next(trainer.course.batches.epoch(np.random.default_rng(0))), 0, totals)
    with pytest.raises(RuntimeError, match="meta"):
        totals[0].item()
