import numpy as np
import pandas as pd
import pytest


def planted_tables(nodes=300, homophily=0.85, signal=1.0, seed=0):
    """Three classes. Each has its own mean of two features, and an edge stays inside it with chance `homophily`."""
    random = np.random.default_rng(seed)
    group = np.arange(nodes) % 3
    ids = np.array([f"n{number}" for number in range(nodes)])
    table = pd.DataFrame({"id": ids, "label": np.array(["ash", "elm", "oak"])[group]})
    table["x1"] = signal * np.cos(group * 2.1) + random.standard_normal(nodes)
    table["x2"] = signal * np.sin(group * 2.1) + random.standard_normal(nodes)
    table["split"] = np.array(["train", "valid", "test", "test"])[np.arange(nodes) % 4]
    source = random.integers(nodes, size=4 * nodes)
    shift = np.where(random.random(len(source)) < homophily, 0, random.integers(1, 3, len(source)))
    target = random.integers(nodes // 3, size=len(source)) * 3 + (source + shift) % 3
    return table, pd.DataFrame({"source": ids[source], "target": ids[target]})


@pytest.fixture(scope="session")
def planted():
    return planted_tables


@pytest.fixture
def write_tables(tmp_path):
    """Writes nodes.csv and edges.csv from text or frames, and gives their paths."""

    def write(nodes, edges="source,target\na,b\n"):
        paths = tmp_path / "nodes.csv", tmp_path / "edges.csv"
        for path, table in zip(paths, (nodes, edges), strict=True):
            path.write_text(table if isinstance(table, str) else table.to_csv(index=False), encoding="utf-8")
        return paths

    return write
