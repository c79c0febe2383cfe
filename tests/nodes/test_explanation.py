"""An explanation's figures are those of a graph without the feature or the neighbour."""

import numpy as np
import pytest

import tercet

RECIPES = {
    "two layers": {"layers": "separate", "depth": 2},
    "residual": {"neighbour_labels": "shown", "depth": 2},
}


@pytest.mark.parametrize("node", [0, 2], ids=["training node", "test node"])
@pytest.mark.parametrize("recipe", RECIPES)
def test_each_reason_is_checked_by_removing_it(planted, tmp_path, recipe, node):
    nodes, edges = planted()
    nodes["soil"] = np.where(np.random.default_rng(0).random(300) < 0.7, nodes["label"], "sand")
    options = {"target": "label", "epochs": 15, "hidden": 8, "dropout": 0.1, "reads": "features", "self_training": 0}
    tercet.nodes.train(nodes, edges, **options, **RECIPES[recipe]).save(tmp_path / "run")
    model, name = tercet.nodes.load(tmp_path / "run"), f"n{node}"
    reasons, whole = model.explain(name, top=3), model.predict().iloc[node]
    column = f"probability_{whole['prediction']}"
    assert reasons["kind"].value_counts().to_dict() == {"feature": 3, "neighbour": 3}
    assert reasons["effect"].abs().is_monotonic_decreasing
    for reason in reasons.itertuples():
        table, kept = nodes.copy(), edges
        if reason.kind == "neighbour":
            kept = edges[~edges.isin([name, reason.name]).all(axis=1)]
        else:
            table.loc[node, reason.name] = None
        without = model.predict(table, kept)[column][node]
        assert (reason.without, reason.effect) == pytest.approx((without, whole[column] - without), abs=1e-5)


def test_the_command_explains_a_quantity(cli, planted, tmp_path):
    nodes, edges = planted()
    nodes["label"] = 100 + 10 * nodes["x2"]
    tercet.nodes.train(nodes, edges, target="label", epochs=30, out=tmp_path / "run")
    farthest = nodes["id"][nodes["x2"].abs().idxmax()]
    lines = cli("nodes", "explain", tmp_path / "run", farthest).out.splitlines()
    assert lines[0].startswith(f"{farthest}: ")
    assert lines[3].split()[:2] == ["feature", "x2"]
    assert "unknown node 'nobody'" in cli("nodes", "explain", tmp_path / "run", "nobody").err
    assert "predicts a quantity" in cli("nodes", "explain", tmp_path / "run", "n1", "--label", "a").err
