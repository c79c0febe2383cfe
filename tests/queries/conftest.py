from functools import cache
from pathlib import Path

import numpy as np
import pytest

import tercet

COMPANY = Path(__file__).parents[2] / "examples" / "company.tsv"


@pytest.fixture(scope="session")
def company():
    return tercet.train(COMPANY, dim=32, epochs=15, device="cpu", refit=False)


@pytest.fixture(scope="session")
def company_run(company, tmp_path_factory):
    run = tmp_path_factory.mktemp("queries") / "company"
    company.save(run)
    return run


@pytest.fixture(scope="session")
def barely_trained():
    """A model that knows all of the given facts, for tests that do not need good predictions."""

    def train(triples, **options):
        return tercet.train(triples, **{"dim": 4, "epochs": 2, "holdout": 0, "paths": False, "device": "cpu"} | options)

    return train


@pytest.fixture(scope="session")
def random_model(barely_trained):
    """From a seed: the facts of a random graph, loops included, and a model of them."""

    @cache
    def build(seed):
        rng = np.random.default_rng(seed)
        entities, count = rng.integers(5, 10), rng.integers(12, 40)
        ids = rng.integers([entities, 3, entities], size=(count, 3)).tolist()
        facts = sorted({(f"ex:e{head}", f"ex:r{relation}", f"ex:e{tail}") for head, relation, tail in ids})
        return facts, barely_trained(facts, seed=seed)

    return build
