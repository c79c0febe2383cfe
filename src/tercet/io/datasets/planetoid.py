"""The citation graphs of Yang et al. 2016, from their eight original files to one .npz of plain arrays."""

from pathlib import Path

import numpy as np
from scipy import sparse

from tercet.errors import InputError
from tercet.io.datasets.pickles import load_pickle

_VALIDATION_NODES = 500


def convert_planetoid(folder: Path, name: str, out: Path) -> dict[str, int]:
    """Write the graph with its public split, and return its counts."""
    try:
        arrays = _arrays(folder, name)
    except InputError:
        raise
    except (ValueError, TypeError, IndexError, AttributeError) as error:
        raise InputError(f"the files of {name} do not fit together: {error}", folder) from error
    with out.open("wb") as file:
        np.savez_compressed(file, **arrays)
    nodes, features = arrays["x_shape"].tolist()
    edges, classes = arrays["edge_index"].shape[1], int(arrays["y"].max()) + 1
    return {"nodes": nodes, "edges": edges, "features": features, "classes": classes}


def _arrays(folder: Path, name: str) -> dict:
    tx, allx, y, ty, ally, graph = (
        load_pickle(folder / f"ind.{name}.{part}", arrays=True) for part in ("tx", "allx", "y", "ty", "ally", "graph")
    )
    test = np.array((folder / f"ind.{name}.test.index").read_text().split(), dtype=np.int64)

    # Row i of tx and ty belongs to node test[i]. CiteSeer leaves some nodes out: they get no features and class 0.
    node_of_row = np.concatenate([np.arange(allx.shape[0]), test])
    nodes = int(node_of_row.max()) + 1
    rows = sparse.vstack([allx, tx]).tocoo()
    x = sparse.csr_matrix((rows.data, (node_of_row[rows.row], rows.col)), (nodes, rows.shape[1]), dtype=np.float32)
    classes = np.zeros(nodes, dtype=np.int64)
    classes[node_of_row] = np.concatenate([ally, ty]).argmax(axis=1)

    pairs = np.array([(node, other) for node, others in graph.items() for other in others if other != node])
    by_target = np.unique(np.concatenate([pairs, pairs[:, ::-1]]), axis=0)
    node = np.arange(nodes)
    return {
        "x_data": x.data,
        "x_indices": x.indices.astype(np.int32),
        "x_indptr": x.indptr.astype(np.int32),
        "x_shape": np.array(x.shape, dtype=np.int64),
        "edge_index": np.ascontiguousarray(by_target.T[::-1], dtype=np.int32),
        "y": classes,
        "train_mask": node < len(y),
        "val_mask": (node >= len(y)) & (node < len(y) + _VALIDATION_NODES),
        "test_mask": np.isin(node, test),
    }
