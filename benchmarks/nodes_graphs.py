"""Generated graphs with planted classes, as the arrays that `tercet.nodes.train` reads."""

import numpy as np
import scipy.sparse


def planted_graph(
    nodes, edges, features, *, classes=4, homophily=0.8, signal=1.5, labelled=0.1, words=None, seed=0
) -> dict:
    """An edge joins two nodes of one class with chance `homophily`, and otherwise two of any different classes.

    Features are unit Gaussians around class means of length about `signal` or, with `words`, that many words a node,
    a tenth of them from its class's share of the vocabulary.
    Of the nodes, a share `labelled` trains, a fifth validates and the rest tests.
    """
    random = np.random.default_rng(seed)
    y = np.arange(nodes) % classes
    source = random.integers(nodes, size=edges)
    shift = np.where(random.random(edges) < homophily, 0, random.integers(1, classes, size=edges))
    target = random.integers(nodes // classes, size=edges) * classes + (source + shift) % classes
    place = random.random(nodes)
    graph = {
        "edge_index": np.stack([source, target]).astype(np.int32),
        "y": y,
        "train_mask": place < labelled,
        "val_mask": (place >= labelled) & (place < labelled + 0.2),
        "test_mask": place >= labelled + 0.2,
    }
    if words is None:
        means = random.standard_normal((classes, features), np.float32) * signal / features**0.5
        return graph | {"x": random.standard_normal((nodes, features), np.float32) + means[y]}
    rows = np.repeat(np.arange(nodes), words)
    topic = np.where(random.random(len(rows)) < 0.1, y[rows], random.integers(classes, size=len(rows)))
    columns = random.integers(features // classes, size=len(rows)) * classes + topic
    x = scipy.sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)), shape=(nodes, features))
    return graph | {"x_data": x.data, "x_indices": x.indices, "x_indptr": x.indptr, "x_shape": np.array(x.shape)}
