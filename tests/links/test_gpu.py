import numpy as np
import pytest
import torch
from link_graphs import COMPANY, named

import tercet

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")


def test_a_run_scores_alike_on_either_device(company_run):
    cpu, gpu = (tercet.load(company_run, device) for device in ("cpu", "cuda"))
    facts = named(cpu.run.split, "test")
    np.testing.assert_allclose(gpu.probability(facts), cpu.probability(facts), atol=1e-4)
    assert gpu.evaluate(last=True)["mrr"] == pytest.approx(cpu.evaluate()["mrr"], abs=1e-3)


@pytest.mark.parametrize("strategy", ["1vsall", "sampled", "kvsall", "negative"])
def test_training_agrees_with_the_cpu(strategy, tmp_path):
    options = {"dim": 16, "epochs": 2, "strategy": strategy, "negatives": 16, "optimizer": "adam", "bfloat16": False}
    tercet.train(COMPANY, out=tmp_path, device="cuda", **options)
    cpu = tercet.train(COMPANY, device="cpu", **options)
    torch.testing.assert_close(
        tercet.load(tmp_path, "cpu").scorer.model.entities, cpu.scorer.model.entities, rtol=0, atol=1e-3
    )
