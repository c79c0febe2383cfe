"""The probability of a triple whose mirror image is known. A holdout by seed, which never parts them, cannot say.

Let a share s of a relation's facts have their mirror image. If facts go missing one by one, at the rate m, an absent
image is true with the chance min(1, m · s / ((1 − m) · (1 − s))). If they go missing in pairs, as the routes between
two airports do, it is false. The data cannot tell which, so it gets a part of that chance.
"""

from typing import NamedTuple

import numpy as np

from tercet.graph.graph import Graph
from tercet.graph.index import FactIndex, directed_id, forwards
from tercet.graph.mirrors import MIRROR_SHARE, find_mirrors

_ONE_BY_ONE = 1 / 3  # enough to lead most lists of answers, and too little to crowd the best of a whole graph


class MirrorImages(NamedTuple):
    relations: np.ndarray
    """(n, 2): a known (h, first, t) gives (t, second, h) its chance."""
    chances: np.ndarray

    @staticmethod
    def none() -> MirrorImages:
        return MirrorImages(np.empty((0, 2), np.int64), np.empty(0))

    @staticmethod
    def of(graph: Graph, missing: float) -> MirrorImages:
        found = find_mirrors(graph.triples, len(graph.entities), least_share=0)
        kept = [(first, second, share) for first, second, share in found if first == second or share >= MIRROR_SHARE]
        relations, shares = np.split(np.array(kept).reshape(-1, 3), [2], axis=1)
        absent_and_true = shares.ravel() * missing / (1 - missing)
        chances = _ONE_BY_ONE * absent_and_true / np.maximum(absent_and_true, 1 - shares.ravel())
        return MirrorImages(relations.astype(np.int64), chances)

    def probability(self, known: FactIndex, triples: np.ndarray) -> np.ndarray:
        """NaN for a triple that is known, or that mirrors no known fact."""
        found = np.full(len(triples), np.nan)
        for at in np.flatnonzero(np.isin(self.relations[:, 1], triples[:, 1])):
            first, second = self.relations[at]
            rows = np.flatnonzero(triples[:, 1] == second)
            heads, directed, tails = forwards(triples[rows]).T
            is_image = known.contains(tails, np.full(len(rows), directed_id(first)), heads)
            rows = rows[is_image & ~known.contains(heads, directed, tails)]
            found[rows] = np.fmax(found[rows], self.chances[at])
        return found
