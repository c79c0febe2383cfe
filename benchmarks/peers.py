"""What a user would write, or install, in place of tercet. Each gives a dense matrix of scores."""

import time

import numpy as np
import scipy.sparse
import scipy.sparse.linalg


def heuristics(adjacency):
    """Scores for an undirected graph, as name -> the candidates among which validation chooses."""
    links = scipy.sparse.csr_array(adjacency)
    degrees = adjacency.sum(1).clip(min=1)
    identity = np.eye(len(adjacency), dtype=np.float32)
    scaled = scipy.sparse.csr_array(adjacency / np.sqrt(np.outer(degrees, degrees)))
    gram = links @ adjacency

    def inverted(matrix):
        if np.count_nonzero(matrix) > matrix.size / 100:
            return np.linalg.inv(matrix)
        factors = scipy.sparse.linalg.splu(scipy.sparse.csc_array(matrix, dtype=float), permc_spec="MMD_AT_PLUS_A")
        return factors.solve(identity.astype(float))

    def ease(penalty):
        inverse = inverted(gram + penalty * identity)
        return links @ (identity - inverse / inverse.diagonal())

    def pagerank(damping):
        return inverted(identity - damping * adjacency / degrees[:, None])

    return {
        "resource allocation": [links @ (adjacency / degrees[:, None])],
        "three steps": [links @ gram, links @ (scaled @ adjacency)],
        "PageRank": (pagerank(damping) for damping in (0.5, 0.85, 0.95)),
        "EASE": (ease(penalty) for penalty in (3, 10, 30, 100, 300)),
    }


def alternating_least_squares(pairs):
    """implicit's, as tuned for Gowalla: the factors of users and items, and the seconds of the fit."""
    from implicit.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    matrix = scipy.sparse.csr_matrix((np.ones(len(pairs), np.float32), tuple(pairs.T)))
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(factors=256, regularization=50, alpha=30, iterations=15, random_state=0)
        start = time.perf_counter()
        model.fit(matrix, show_progress=False)
    return model.user_factors, model.item_factors, time.perf_counter() - start


def recurrences(past, day, entities):
    """For rows of (sender, receiver, day): sums of decayed counts, one way and both, with popularity for ties."""
    ages = day - past[:, 2]
    decays = {f"age^-{power}": ages ** -float(power) for power in (0, 1, 2, 4)}
    decays |= {f"exp(-age/{span})": np.exp(-ages / span) for span in (1, 3, 10)}
    for name, weights in decays.items():
        counts = scipy.sparse.csr_array((weights, (past[:, 0], past[:, 1])), (entities, entities))
        popularity = 1e-30 * np.bincount(past[:, :2].ravel(), np.repeat(1 / ages, 2), entities)
        yield name, counts, popularity
        yield f"{name}, both ways", counts + counts.T, popularity
