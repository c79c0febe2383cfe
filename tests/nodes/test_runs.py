import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tercet
from tercet import InputError

CASES = Path(__file__).parents[1] / "cases" / "nodes"
READABLE = {name: case for name, case in json.loads((CASES / "expected.json").read_bytes()).items() if "nodes" in case}


@pytest.fixture(scope="module")
def trained(planted, tmp_path_factory):
    """Trained without the last 30 nodes, on features so weak that the blend reads ids too."""
    nodes, edges = planted(signal=0.6, homophily=0.9)
    old = nodes[:-30]
    predictor = tercet.nodes.train(old, edges[edges.isin(set(old["id"])).all(axis=1)], target="label", epochs=30)
    predictor.save(run := tmp_path_factory.mktemp("nodes") / "run")
    assert predictor.run.model.identity is not None
    return predictor, run, nodes, edges


def test_a_loaded_run_is_the_trained_one(trained):
    predictor, run, nodes, edges = trained
    loaded = tercet.nodes.load(run)
    pd.testing.assert_frame_equal(loaded.predict(), predictor.predict())
    pd.testing.assert_frame_equal(loaded.predict(nodes, edges), predictor.predict(nodes, edges))
    pd.testing.assert_frame_equal(loaded.trials, predictor.trials)
    assert (loaded.metrics, loaded.reading, loaded.classes) == (
        predictor.metrics,
        predictor.reading,
        ["ash", "elm", "oak"],
    )
    assert loaded.embeddings().shape == (270, 64)


def test_the_order_of_rows_and_columns_does_not_matter(trained):
    predictor, _, nodes, edges = trained
    old = nodes[:-30]
    tables = old.iloc[::-1, ::-1], edges[edges.isin(set(old["id"])).all(axis=1)]
    again = predictor.predict(*tables)[::-1].reset_index(drop=True)
    pd.testing.assert_frame_equal(again, predictor.predict().drop(columns="split"), atol=1e-5)
    np.testing.assert_allclose(predictor.embeddings(*tables)[::-1], predictor.embeddings(), atol=1e-5)


def test_new_nodes_are_predicted_without_their_labels(trained):
    predictor, _, nodes, edges = trained
    predictions = predictor.predict(nodes.drop(columns=["label", "split"]), edges)
    assert (predictions["prediction"] == nodes["label"])[-30:].mean() > 0.85
    np.testing.assert_allclose(predictions.filter(like="probability_").sum(axis=1), 1)
    with pytest.raises(InputError, match="no column 'x2'"):
        predictor.predict(nodes.drop(columns="x2"), edges)


def test_an_unrelated_graph_that_reuses_the_ids_is_judged_by_its_features(trained, planted):
    nodes, edges = planted(signal=0.6, homophily=0.9, seed=1)
    shifted = dict(zip(nodes["id"], np.roll(nodes["id"], 1), strict=True))  # each id now names a node of another class
    nodes, edges = nodes.assign(id=nodes["id"].map(shifted)), edges.map(shifted.get)
    assert trained[0].evaluate(nodes, edges)["accuracy"] > 0.7
    by_id = tercet.nodes.train(*trained[2:], target="label", epochs=5, reads="ids", recipe="paper")
    with pytest.raises(InputError, match="ids alone"):
        by_id.predict(nodes, edges)


@pytest.mark.parametrize("name", READABLE)
def test_each_case_trains_from_the_command_line(cli, tmp_path, name):
    case, tables = READABLE[name], [CASES / name / "nodes.csv", CASES / name / "edges.csv"]
    assert cli("nodes", "train", *tables, "--target", case["target"], "--out", tmp_path, "--epochs", 20).status == 0
    written = pd.read_csv(tmp_path / "predictions.csv", dtype=str, keep_default_na=False)
    assert written["id"].tolist() == case["nodes"]
    if "classes" in case:
        assert set(written["prediction"]) <= set(case["classes"])
    else:
        assert written["prediction"].astype(float).between(400, 900).all()
    assert "no labelled test nodes" in cli("nodes", "evaluate", tmp_path).err


def test_evaluate_and_predict_commands(cli, trained, write_tables, tmp_path):
    predictor, run, nodes, edges = trained
    assert json.loads(cli("nodes", "evaluate", run, "--json").out) == predictor.evaluate()
    assert "precision" in cli("nodes", "evaluate", run, "--split", "valid").out
    tables = write_tables(nodes.drop(columns="split"), edges)
    measures = json.loads(cli("nodes", "evaluate", run, *tables, "--json").out)
    assert (measures["nodes"], measures["left_out"]) == (300 - 136, 136)
    rows = json.loads(cli("nodes", "predict", run, *tables, "--id", "n299", "n4", "--json").out)
    assert [row["id"] for row in rows] == ["n299", "n4"]
    assert "unknown node 'n299'" in cli("nodes", "predict", run, "--id", "n299").err
    cli("nodes", "predict", run, "--out", tmp_path / "again.csv")
    assert (tmp_path / "again.csv").read_bytes() == (run / "predictions.csv").read_bytes()


def test_train_prints_one_json_value_and_keeps_off_an_existing_run(cli, planted, write_tables, tmp_path):
    command = ("nodes", "train", *write_tables(*planted()), "--target", "label", "--out", tmp_path / "run", "--json")
    report = json.loads(cli(*command, "--recipe", "paper", "--damping", 0.1, "--epochs", 3).out)
    assert (report["chosen"]["damping"], report["metrics"]["test"]["nodes"]) == (0.1, 150)
    assert "already holds a run" in cli(*command).err


def test_a_single_class_is_one_error_and_leaves_no_run(cli, write_tables, tmp_path):
    tables = write_tables("id,label\na,\nb,p\nc,p\n")
    outcome = cli("nodes", "train", *tables, "--target", "label", "--out", tmp_path / "run")
    assert outcome.status == 1
    assert f"error: {tables[0]}, line 3: the training nodes have a single class" in outcome.err
    assert not (tmp_path / "run").exists()


def test_help_starts_without_pytorch():
    command = [sys.executable, "-X", "importtime", "-m", "tercet", "nodes", "train", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--paper-split" in result.stdout
    assert " torch\n" not in result.stderr
