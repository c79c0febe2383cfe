"""Relations whose facts also occur reversed. Either of two such facts gives the other away."""

import numpy as np

from tercet.graph.arrays import pair_keys, spread
from tercet.graph.graph import Graph

MIRROR_SHARE = 0.8
_FEWEST_MIRRORED = 3
_SAMPLE_PER_RELATION = 2000
_MAX_MATCHES = 20_000_000


def find_mirrors(triples: np.ndarray, entities: int, least_share: float = MIRROR_SHARE) -> list[tuple[int, int, float]]:
    """(r, m, share) wherever at least that share of the facts (h, r, t) come with (t, m, h).

    m is r itself for a symmetric relation. A large relation is judged by a seeded sample of its facts.
    """
    sizes = np.bincount(triples[:, 1])
    chance = (_SAMPLE_PER_RELATION / np.maximum(sizes, 1)).astype(np.float32)
    sample = triples[np.random.default_rng(0).random(len(triples), dtype=np.float32) < chance[triples[:, 1]]]
    sample = sample[sample[:, 0] != sample[:, 2]]  # a loop mirrors itself, which says nothing
    wanted = pair_keys(sample[:, 2], sample[:, 0], entities)
    order = np.argsort(wanted)
    sample, wanted = sample[order], wanted[order]

    # A table of hashes rules out most facts at a fraction of the cost of sorting them all.
    pairs = pair_keys(triples[:, 0], triples[:, 2], entities)
    table = np.zeros(16 * len(wanted) + 1, dtype=bool)
    table[wanted % len(table)] = True
    near = np.flatnonzero(table[pairs % len(table)])
    near = near[np.argsort(pairs[near])]
    pairs = pairs[near]
    start = np.searchsorted(pairs, wanted)
    matches = np.searchsorted(pairs, wanted, side="right") - start
    step = int(matches.sum()) // _MAX_MATCHES + 1  # few entities with very many relations between them
    sample, start, matches = sample[::step], start[::step], matches[::step]

    matched, rows = spread(start, matches)
    keys = pair_keys(sample[matched, 1], triples[near[rows], 1], len(sizes))
    keys, counts = np.unique(keys, return_counts=True)
    relation, mirror = np.divmod(keys, max(len(sizes), 1))
    share = counts / np.bincount(sample[:, 1], minlength=len(sizes))[relation]
    kept = np.flatnonzero((share >= least_share) & (counts >= _FEWEST_MIRRORED))
    kept = kept[np.argsort(-sizes[relation[kept]], kind="stable")]
    return [(int(relation[at]), int(mirror[at]), float(share[at])) for at in kept]


def mirror_families(graph: Graph) -> np.ndarray:
    """For each relation, a number that it shares with those that mirror it."""
    families = np.arange(len(graph.relations))
    for relation, mirror, _ in find_mirrors(graph.triples, len(graph.entities)):
        families[families == families[mirror]] = families[relation]
    return families
