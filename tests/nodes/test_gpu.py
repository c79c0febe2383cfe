"""On a CUDA card, or on a simulated one where there is none."""

import pandas as pd
import pytest

import tercet


@pytest.mark.parametrize("target", ["label", "x1"])
def test_a_run_from_a_card_predicts_alike_on_the_cpu(target, planted, card, tmp_path):
    nodes, edges = planted(150)
    model = tercet.nodes.train(nodes, edges, target=target, epochs=4, device="cuda", out=tmp_path)
    cpu = tercet.nodes.load(tmp_path, "cpu")
    pd.testing.assert_frame_equal(model.predict(), cpu.predict(), atol=1e-3)
    pd.testing.assert_frame_equal(model.predict(nodes, edges[::2]), cpu.predict(nodes, edges[::2]), atol=1e-3)
    pd.testing.assert_frame_equal(model.explain("n3"), cpu.explain("n3"), atol=1e-3)
