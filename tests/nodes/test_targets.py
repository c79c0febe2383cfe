"""Several labels for a node, and splits by time."""

import json

import numpy as np
import pandas as pd
import pytest

import tercet
from tercet import InputError

QUICK = {"epochs": 30, "hidden": 16}
ONE_NETWORK = {"epochs": 2, "recipe": "paper", "preconditioner": "none"}


@pytest.fixture(scope="module")
def tagged(planted):
    nodes, edges = planted()
    tags = pd.DataFrame({"oak": nodes.pop("label") == "oak", "tall": nodes["x1"] > 0.5})
    return nodes, edges, tags


def test_every_way_to_give_several_labels_has_one_result(tagged, tmp_path):
    nodes, edges, tags = tagged
    columns = tercet.nodes.train(nodes.join(tags), edges, target=["oak", "tall"], **QUICK)
    assert (columns.task, columns.classes, columns.target) == ("multilabel", ["oak", "tall"], ["oak", "tall"])
    assert columns.evaluate()["micro_f1"] > 0.8 > columns.evaluate()["baselines"]["commonest class"]["micro_f1"]
    assert set(columns.predict()["prediction"]) == {"", "oak", "tall", "oak|tall"}
    lists = [list(tags.columns[row]) for row in tags.to_numpy()]
    listed = tercet.nodes.train(nodes.assign(tags=lists), edges, target="tags", **QUICK)
    pd.testing.assert_frame_equal(listed.predict(), columns.predict())
    columns.save(tmp_path / "run")
    words = nodes.join(tags.map(lambda flag: "Yes" if flag else "no"))
    loaded = tercet.nodes.load(tmp_path / "run")
    assert loaded.metrics == columns.metrics
    assert loaded.evaluate(words, edges)["macro_f1"] == pytest.approx(columns.evaluate()["macro_f1"])


@pytest.mark.parametrize(
    ("cells", "classes"),
    [
        (["a", "b", "a|b", "c|a", "c"], ["a", "b", "c"]),
        (["a; b", "b", "a"], ["a", "b"]),
        (["Paris, Texas", "Paris", "Rome"], ["Paris", "Paris, Texas", "Rome"]),
        (["red, big", "red, small", "blue, big"], ["blue, big", "red, big", "red, small"]),
    ],
)
def test_a_cell_lists_labels_if_they_also_occur_alone(tagged, cells, classes):
    nodes, edges, _ = tagged
    assert (
        tercet.nodes.train(nodes.assign(y=np.resize(cells, 300)), edges, target="y", **ONE_NETWORK).classes == classes
    )


def test_a_matrix_of_labels_and_the_commands(cli, tagged, tmp_path):
    nodes, _, tags = tagged
    np.savez(tmp_path / "graph.npz", x=nodes[["x1", "x2"]], y=tags, edge_index=[[0, 1], [1, 2]])
    trained = cli("nodes", "train", tmp_path / "graph.npz", "--out", tmp_path / "run", "--epochs", 20)
    assert "micro_f1" in trained.out
    assert pd.read_csv(tmp_path / "run/predictions.csv").columns[2:4].tolist() == ["probability_0", "probability_1"]
    reasons = json.loads(cli("nodes", "explain", tmp_path / "run", 7, "--label", 1, "--json").out)
    assert reasons[0]["name"] == "feature 0"
    assert cli("report", tmp_path / "run", "--out", tmp_path / "report.html").status == 0


@pytest.mark.parametrize(
    ("second", "cause"), [(["1", "7"], "'7' in column 'b' is neither yes nor no"), (["1", None], "write 0 for no")]
)
def test_several_targets_must_be_yes_or_no(tagged, second, cause):
    nodes, edges, tags = tagged
    with pytest.raises(InputError, match=cause):
        tercet.nodes.train(nodes.assign(a=tags["oak"], b=second * 150), edges, target=["a", "b"])


@pytest.mark.parametrize("column", ["time", "signup_date", "year"])
def test_dated_nodes_are_split_by_time(planted, column):
    nodes, edges = planted()
    steps = np.random.default_rng(0).permutation(300) // 6
    times = pd.to_datetime(steps, unit="D").astype(str) if column == "signup_date" else 1970 + steps
    nodes = nodes.drop(columns="split").assign(**{column: times})
    model = tercet.nodes.train(nodes, edges, target="label", **ONE_NETWORK)
    spans = pd.Series(steps).groupby(model.predict()["split"]).agg(["min", "max"]).loc[["train", "valid", "test"]]
    assert spans.to_numpy().tolist() == [[0, 35], [36, 44], [45, 49]]
    assert model.reading["numeric_features"] == 2
    at_random = tercet.nodes.train(nodes, edges, target="label", time="none", **ONE_NETWORK)
    assert steps[at_random.predict()["split"] == "test"].min() < 20
    assert at_random.reading["numeric_features"] == 3
    np.testing.assert_allclose(at_random.predict(nodes, edges).iloc[:, 2], at_random.predict().iloc[:, 2])


def test_a_date_of_the_outcome_is_neither_the_time_nor_a_feature(planted):
    nodes, edges = planted()
    days = pd.Series(pd.to_datetime(np.arange(300), unit="D").astype(str))
    nodes = nodes.drop(columns="split").assign(churn_date=days.where(nodes["label"] == "oak"), snapshot_date=days[0])
    model = tercet.nodes.train(nodes, edges, target="label", **ONE_NETWORK)
    assert model.run.model.encoder.number_names == ["x1", "x2", "snapshot_date"]
    assert any("'churn_date'" in note and "the answer itself" in note for note in model.reading["notes"])


def test_lists_keep_their_labels_through_a_csv_file(tagged, write_tables):
    nodes, edges, _ = tagged
    nodes = nodes.assign(y=[["Paris, TX"], ["it's", "Paris, TX"], []] * 100)
    for tables in ((nodes, edges), write_tables(nodes, edges)):
        model = tercet.nodes.train(*tables, target="y", **ONE_NETWORK)
        assert model.labels[:3].tolist() == ["Paris, TX", "Paris, TX|it's", ""]


def test_a_test_label_does_not_make_a_class_of_unknown(planted):
    nodes, edges = planted()
    nodes["label"] = np.resize(["1.0", "2.0", "3.0", "1.0", "unknown"], 300)
    nodes.loc[2, "label"] = "other"
    assert tercet.nodes.train(nodes, edges, target="label", **ONE_NETWORK).classes == ["1", "2", "3"]


def test_rounded_labels_are_still_known_as_those_learned_from(planted):
    nodes, edges = planted()
    nodes = nodes.drop(columns="split").assign(label=nodes["x1"])
    model = tercet.nodes.train(nodes, edges, target="label", **ONE_NETWORK)
    assert model.evaluate(nodes.round(1), edges)["left_out"] == 270
