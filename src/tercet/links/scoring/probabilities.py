"""A triple's probability: the one path to it, whichever way the triple is asked."""

import numpy as np

from tercet.graph.index import both_directions
from tercet.links.evidence.source import Features
from tercet.links.scoring.calibration import Calibration
from tercet.links.scoring.newcomers import newcomer_chances
from tercet.links.scoring.scorer import Scorer
from tercet.links.scoring.shares import measure

_WRONG_SORT = 0.005  # held-out facts are too few to teach that such a triple is next to impossible
_MOST_MISSING = 10  # answers that a question may lack, for each that it has and one more
_LOWEST_CEILING = 0.02  # the blend is fitted to the best answers, and gives the others far too small a share


def probabilities(
    scorer: Scorer, calibration: Calibration | None, triples: np.ndarray, measured: Features | None = None
) -> np.ndarray:
    """NaN without a calibration, and for a triple about an entity of which nothing is known."""
    if calibration is None:
        return np.full(len(triples), np.nan)
    measured = measured or measure(scorer, triples, calibration.width)
    chances = calibration.probability(measured, triples[:, 1])
    mirrored = calibration.mirror_images.probability(scorer.known, triples)
    chances = np.where(np.isnan(mirrored), chances, mirrored)
    if calibration.meaning == "missing":
        heads, relations, _ = both_directions(triples).T
        chances[~scorer.sorts.suit(heads, relations).reshape(2, -1).all(0)] *= _WRONG_SORT
        # Where one side has hardly a rival, its share says little, and must not overrule the other side's.
        ceilings = measured["log_share_of_new"] + measured["log_known"] + np.log(_MOST_MISSING)
        ceilings = np.exp(ceilings.min(0)).clip(min=_LOWEST_CEILING)
        chances = np.where(np.isnan(mirrored), np.minimum(chances, ceilings), chances)
    for side, rows in enumerate(newcomers(scorer, calibration, triples).T):
        if rows.any():
            of_side = {name: values[side, rows] for name, values in measured.items()}
            chances[rows] = newcomer_chances(calibration.newcomers, of_side)
    chances[~scorer.knowledge.admit(triples)] = 0
    if calibration.meaning != "even":
        chances[unjudged(scorer, calibration, triples).any(1)] = np.nan
    return chances


def newcomers(scorer: Scorer, calibration: Calibration | None, triples: np.ndarray) -> np.ndarray:
    """(n, 2): whether it is a stranger that its attributes speak for, while the other end is no stranger."""
    unknown = scorer.known.strangers(triples)
    if calibration is None or not len(calibration.newcomers):
        return np.zeros_like(unknown)
    return unknown & ~unknown[:, ::-1] & scorer.knowledge.described[triples[:, ::2]]


def unjudged(scorer: Scorer, calibration: Calibration | None, triples: np.ndarray) -> np.ndarray:
    """(n, 2): whether it is a stranger of which nothing can be said."""
    return scorer.known.strangers(triples) & ~newcomers(scorer, calibration, triples)
