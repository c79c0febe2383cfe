import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tercet
from tercet import InputError
from tercet.io.nodes.task import TEST, TRAIN, UNUSED, VALID
from tercet.nodes.splits import assign_split

QUICK = {"target": "label", "epochs": 30, "hidden": 16}
SEMI_SUPERVISED = {"recipe": "paper", "damping": 0.1, "gamma": 1, "self_training": 1}


def accuracy(nodes, edges, **options):
    return tercet.nodes.train(nodes, edges, **QUICK | options).evaluate()["accuracy"]


@pytest.mark.parametrize("options", [{}, SEMI_SUPERVISED])
def test_changing_test_labels_changes_no_prediction(planted, options):
    nodes, edges = planted()
    changed = nodes.assign(label=nodes["label"].mask(nodes["split"] == "test", "a new class"))
    first, second = (tercet.nodes.train(table, edges, **QUICK, **options) for table in (nodes, changed))
    pd.testing.assert_frame_equal(first.predict(), second.predict(), check_exact=True)
    assert second.evaluate()["accuracy"] == 0 < first.evaluate()["accuracy"]


def test_validation_labels_only_choose(planted):
    nodes, edges = planted()
    changed = nodes.assign(label=nodes["label"].mask(nodes["split"] == "valid", "oak"))
    first, second = (
        tercet.nodes.train(table, edges, **QUICK, **SEMI_SUPERVISED).history() for table in (nodes, changed)
    )
    assert first["train_loss"].equals(second["train_loss"])
    assert not first["valid_loss"].equals(second["valid_loss"])


@pytest.mark.parametrize(("homophily", "gain"), [(0.0, 0.05), (1 / 3, -0.01), (0.9, 0.2)])
def test_default_holds_up_across_homophily(planted, homophily, gain):
    tables = planted(900, homophily)
    assert accuracy(*tables) >= accuracy(*tables, reads="features", layers="own", depth=0) + gain


@pytest.mark.parametrize("columns", [[], ["x1", "x2"]])
def test_labels_spread_where_features_are_absent_or_noise(planted, columns):
    nodes, edges = planted(signal=0, homophily=0.95)
    assert accuracy(nodes[["id", "label", "split", *columns]], edges) > 0.9


def test_direction_is_used_when_asked(planted):
    """A node's label is the sign of the feature of the one node that points to it."""
    nodes, _ = planted(600, signal=0)
    edges = pd.DataFrame({"source": np.roll(nodes["id"], 1), "target": nodes["id"]})
    nodes["label"] = np.roll(nodes["x1"], 1) > 0
    options = {"layers": "separate", "depth": 0, "reads": "features"}
    assert accuracy(nodes, edges, directed=True, **options) > 0.93 > accuracy(nodes, edges, **options)


def test_weights_count_and_their_unit_does_not(planted):
    nodes, edges = planted(homophily=1 / 3)
    label = nodes.set_index("id")["label"]
    weight = np.where(label[edges["source"]].to_numpy() == label[edges["target"]].to_numpy(), 1, 0.01)
    options = {"recipe": "paper", "preconditioner": "none", "learning_rate": 0.05}
    plain, weighted, rescaled = (accuracy(nodes, edges.assign(weight=w), **options) for w in (1, weight, weight * 1e6))
    assert weighted == rescaled > plain + 0.2


@pytest.mark.parametrize("options", [{}, {"log_target": True}, SEMI_SUPERVISED | {"layers": "own", "epochs": 150}])
def test_regression_predicts_in_the_targets_units(planted, options):
    nodes, edges = planted()
    nodes["label"] = 5000 + 300 * nodes["x1"]
    predictor = tercet.nodes.train(nodes, edges, **QUICK | options)
    errors = (predictor.predict()["prediction"] - nodes["label"])[nodes["split"] == "test"]
    assert np.sqrt((errors**2).mean()) < 100
    np.testing.assert_allclose(predictor.labels, nodes["label"])
    if "log_target" not in options:
        assert predictor.evaluate()["mae"] == pytest.approx(errors.abs().mean())


def test_what_the_user_sets_holds_in_every_trial(planted):
    state = torch.get_rng_state()
    predictor = tercet.nodes.train(*planted(), **QUICK, depth=1, damping=0.5, averaging="ensemble", self_training=0)
    trials = predictor.trials
    assert trials[["depth", "damping", "averaging"]].drop_duplicates().to_numpy().tolist() == [[1, 0.5, "ensemble"]]
    assert trials["share"].sum() == pytest.approx(1)
    assert predictor.chosen["share"] > 0
    assert {"valid_loss", "ensemble_valid_accuracy"} <= set(predictor.history())
    assert torch.get_rng_state().equal(state)


def test_the_paper_recipe_delivers_the_epoch_of_lowest_validation_loss(planted):
    predictor = tercet.nodes.train(*planted(), **QUICK, recipe="paper", learning_rate=0.3)
    history = predictor.history().set_index("epoch")["valid_loss"]
    assert predictor.trials["damping"].tolist() == [1, 0.1, 0.01, 1e-3, 1e-4]
    assert predictor.chosen["epoch"] == history.idxmin()
    assert predictor.evaluate(split="valid")["loss"] == pytest.approx(predictor.trials["valid_loss"].min(), rel=1e-5)


@given(st.lists(st.sampled_from([-1, 0, 0, 0, 0, 1, 2]), min_size=20, max_size=90), st.integers(0, 9))
def test_a_drawn_split_covers_the_labelled_nodes(labels, seed):
    y = np.array([0, *labels])
    graphs = [tercet.nodes.read_graph({"y": each, "edge_index": [[0], [1]]}) for each in (y, y.clip(max=0))]
    split, other = (assign_split(graph, 1, seed) for graph in graphs)
    assert ((split == UNUSED) == (y < 0)).all()
    assert ((split == TEST) == (other == TEST)).all()
    assert set(y[split == VALID]) <= set(y[split == TRAIN])


@pytest.mark.parametrize(
    ("marked", "sizes"), [(["test"], [120, 30, 150]), (["train", "test"], [60, 15, 150]), ([], [216, 54, 30])]
)
def test_a_partly_filled_split_column(planted, marked, sizes):
    nodes, edges = planted()
    graph = tercet.nodes.read_graph(
        nodes.assign(split=nodes["split"].where(nodes["split"].isin(marked))), edges, target="label"
    )
    split = assign_split(graph, 1, 0)
    assert [(split == code).sum() for code in (TRAIN, VALID, TEST)] == sizes


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        ({"label": "oak"}, {}, "single class"),
        ({"label": None}, {}, "no node to train on"),
        ({"label": [f"name {n}" for n in range(300)]}, {}, "neither classes nor numbers"),
        ({}, {"target": None}, "name the column"),
        ({}, {"log_target": True}, "for regression"),
        ({}, {"paper_split": 3}, "1,000 nodes"),
        ({}, {"epoch": 3}, "no option 'epoch'"),
        ({"x1": 1, "x2": 2}, {"reads": "features"}, "none that differ"),
    ],
)
def test_a_hopeless_job_is_refused(planted, change, options, cause):
    nodes, edges = planted()
    with pytest.raises(InputError, match=cause):
        tercet.nodes.train(nodes.assign(**change), edges, **QUICK | options)


def test_divergence_is_an_error(planted):
    with pytest.raises(tercet.TercetError, match="diverged"):
        tercet.nodes.train(*planted(), **QUICK, recipe="paper", optimizer="sgd", learning_rate=1e30)


def test_curvature_lifts_sgd_on_cora(shared_data):
    graph = tercet.nodes.read_graph(shared_data / "nodes/cora.npz")
    options = {"recipe": "paper", "optimizer": "sgd", "paper_split": 3}
    plain, natural = (
        tercet.nodes.train(graph, **options, **more) for more in ({"preconditioner": "none"}, {"damping": 1e-4})
    )
    assert [plain.metrics[split]["nodes"] for split in ("train", "valid", "test")] == [1708, 500, 500]
    assert plain.evaluate()["accuracy"] < 0.5 < 0.85 < natural.evaluate()["accuracy"]


ONE_NETWORK = {"target": "label", "epochs": 2, "recipe": "paper", "preconditioner": "none"}


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_the_training_tables_are_measured_without_the_nodes_that_were_learned_from(planted, task):
    nodes, edges = planted()
    nodes = nodes.drop(columns="split").assign(label=nodes["label" if task == "classification" else "x1"])
    model = tercet.nodes.train(nodes, edges, **ONE_NETWORK)
    again, own = model.evaluate(nodes[::-1], edges), model.evaluate()
    assert (again["nodes"], again["left_out"]) == (own["nodes"], 270)
    assert again.get("rmse", again.get("loss")) == pytest.approx(own.get("rmse", own.get("loss")), rel=1e-4)
    unrelated = nodes.assign(label=np.random.default_rng(0).permutation(nodes["label"]))
    assert model.evaluate(unrelated, edges)["nodes"] == 300
    with pytest.raises(InputError, match="trained on all of these"):
        model.evaluate(nodes.assign(label=nodes["label"].mask(model.predict()["split"] == "test")), edges)


@pytest.mark.parametrize("stated", [False, True])
@pytest.mark.parametrize("odd", ["2.5", "pending"])
def test_a_test_label_does_not_choose_the_task(planted, write_tables, stated, odd):
    nodes, edges = planted()
    nodes = nodes if stated else nodes.drop(columns="split")

    def before_and_after(labels):
        table = nodes.assign(label=labels.astype(str))
        before = tercet.nodes.train(*write_tables(table, edges), **ONE_NETWORK).predict()
        table.loc[before["split"].eq("test").idxmax(), "label"] = odd
        return before, tercet.nodes.train(*write_tables(table, edges), **ONE_NETWORK).predict()

    pd.testing.assert_frame_equal(*before_and_after(np.arange(300) % 3))
    if odd == "pending":
        with pytest.raises(InputError, match=r"line \d+: 'pending'"):
            before_and_after(np.arange(300) % 5 / 2)
