"""Measures against scikit-learn's, their intervals, and the baselines beside them."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from sklearn import metrics

import tercet
from tercet.nodes.measures import intervals, measure
from tercet.nodes.objectives import Classification, MultiLabel


@given(st.integers(0, 999), st.integers(2, 4))
@example(seed=331, classes=4)  # the same logits in another order
def test_weighted_class_measures_with_ties(seed, classes):
    random = np.random.default_rng(seed)
    targets, weights = np.arange(40) % classes, random.integers(1, 4, 40)
    output = random.integers(0, 3, (6, classes)).astype(np.float32)[random.integers(6, size=40)] * np.arange(classes)
    found = Classification.of(list("abcd")[:classes], targets).statistics(output, targets, weights[None])
    chances = np.exp(output) / np.exp(output).sum(1, keepdims=True)
    columns = [1] if classes == 2 else range(classes)
    for name, reference in (("auc", metrics.roc_auc_score), ("average_precision", metrics.average_precision_score)):
        each = [reference(targets == at, chances[:, at].round(12), sample_weight=weights) for at in columns]
        assert found[name] == pytest.approx([np.mean(each)])
    f1 = metrics.f1_score(targets, output.argmax(1), average="macro", sample_weight=weights)
    assert found["macro_f1"] == pytest.approx([f1])


def test_measures_of_several_labels_pass_over_unknown_ones():
    random = np.random.default_rng(0)
    truth, known = random.random((200, 3)) < 0.3, random.random((200, 3)) < 0.8
    output, targets = truth + random.standard_normal((200, 3)), np.where(known, truth, np.nan).astype(np.float32)
    found = measure(MultiLabel.of(list("abc"), targets, "|"), output, targets)
    assert found["micro_f1"] == pytest.approx(metrics.f1_score(truth[known], output[known] >= 0))
    columns = [(truth[known[:, at], at], output[known[:, at], at]) for at in range(3)]
    assert found["macro_f1"] == pytest.approx(np.mean([metrics.f1_score(y, z >= 0) for y, z in columns]))
    assert found["auc"] == pytest.approx(np.mean([metrics.roc_auc_score(y, z) for y, z in columns]))


@pytest.mark.parametrize("nodes", [1000, 60_000])
def test_the_interval_of_accuracy_is_the_binomial_one(nodes):
    targets = np.arange(nodes) % 2
    output = np.eye(2)[np.where(np.arange(nodes) % 5 == 0, 1 - targets, targets)]
    objective = Classification.of(["a", "b"], targets)
    low, high = intervals(objective, output, targets, measure(objective, output, targets))["accuracy"]
    assert low < 0.8 < high
    assert (high - low) / 2 == pytest.approx(1.96 * (0.8 * 0.2 / nodes) ** 0.5, rel=0.2)


def test_baselines_stand_beside_the_model_on_its_own_graph_and_on_a_given_one(planted):
    nodes, edges = planted(homophily=0.95)
    model = tercet.nodes.train(nodes, edges, target="label", epochs=30)
    measures = model.evaluate()
    accuracy = {name: each["accuracy"] for name, each in measures["baselines"].items()}
    assert accuracy["commonest class"] == pytest.approx(1 / 3, abs=0.01)
    assert 0.5 < accuracy["features only"] < 0.75 < accuracy["label propagation"]
    assert accuracy["features only"] < measures["intervals"]["accuracy"][0] < measures["accuracy"]
    again = model.evaluate(nodes[::-1], edges)["baselines"]
    assert {name: each["accuracy"] for name, each in again.items()} == accuracy


def test_a_rare_class_is_predicted_and_keeps_its_true_probability(planted):
    nodes, edges = planted(3000, homophily=1 / 3)
    chance = 1 / (1 + np.exp(4.2 - 1.2 * nodes["x1"]))
    nodes["label"] = np.where(np.random.default_rng(1).random(len(nodes)) < chance, "fraud", "honest")
    model = tercet.nodes.train(nodes, edges, target="label", epochs=40)
    test, measures = model.predict().query("split == 'test'"), model.evaluate()
    is_fraud = nodes["label"][test.index] == "fraud"
    assert test["probability_fraud"].sum() == pytest.approx(is_fraud.sum(), rel=0.35)
    assert measures["by_class"][0]["recall"] > 0.1 > (test["probability_fraud"][is_fraud] > 0.5).mean()
    assert measures["average_precision"] == pytest.approx(
        metrics.average_precision_score(is_fraud, test["probability_fraud"])
    )
    assert measures["auc"] > metrics.roc_auc_score(is_fraud, chance[test.index]) - 0.03
