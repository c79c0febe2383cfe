"""Runs saved in version 2 give the answers that they gave then."""

from pathlib import Path

import pandas as pd
import pytest
from link_graphs import triples_of

import tercet

SAVED = Path(__file__).parents[1] / "saved_runs"
MEMBERS = Path(__file__).parents[2] / "examples" / "members"


@pytest.mark.parametrize("run", ["links-2", "ratings-2", "forecast-2"])
def test_a_link_run_gives_its_scores_and_probabilities(run):
    expected = pd.read_csv(SAVED / "scores-2.csv").query("run == @run").drop(columns="run").reset_index(drop=True)
    scored = tercet.load(SAVED / run).score(triples_of(expected))
    assert len(expected) > 10
    pd.testing.assert_frame_equal(scored[expected.columns], expected, check_dtype=False, rtol=1e-2, atol=1e-3)


def test_a_node_run_gives_its_predictions():
    model, written = tercet.nodes.load(SAVED / "nodes-2"), pd.read_csv(SAVED / "nodes-2" / "predictions.csv")
    written = written.drop(columns="split")
    for predictions in (model.predict(), model.predict(MEMBERS)):
        pd.testing.assert_frame_equal(predictions[written.columns], written, atol=1e-4, check_dtype=False)
