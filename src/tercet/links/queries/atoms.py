"""The value in [0, 1] of one step (head, relation, tail), for every tail, from the model's scores."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from tercet.graph.index import reverse
from tercet.links.evidence.inquiry import WIDEST_GAP
from tercet.links.scoring.scorer import Scorer
from tercet.links.scoring.shares import expected_missing

MOST_PREDICTED = 0.9999
_MISSING_PER_KNOWN, _SHARE_POWER, _NEW_MASS_POWER, _LEAD_POWER, _LEAD_FLOOR = 0.01, 0.55, 0.2, 0.35, 1e-3


@dataclass(frozen=True)
class Atoms:
    """The paper's atoms: the sigmoid of a `binary` logit, or else the softmax. They look no fact up."""

    scorer: Scorer
    binary: bool = False
    trusts_known: ClassVar[bool] = False
    """Whether a known fact has the value 1, whatever its row says."""

    def rows(self, heads: np.ndarray, relation: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Some of the heads, by number, with their (heads, entities) values, until all are done."""
        for block in self.scorer.blocks(heads, np.full(len(heads), relation)):
            values = self._values(block.scores, heads[block.questions], relation)
            yield block.questions, values.mul_(MOST_PREDICTED).cpu().numpy()

    def promise(self, relation: int) -> np.ndarray:
        """(entities,): how much each head's row is worth computing, before it is computed."""
        return np.ones(self.scorer.known.entities, np.float32)

    def _values(self, scores: Tensor, heads: np.ndarray, relation: int) -> Tensor:
        return scores.sigmoid() if self.binary else scores.softmax(1).nan_to_num_(0)  # a row may be ruled out whole


class CalibratedAtoms(Atoms):
    """A new tail's odds grow with its share of the softmax over new tails, and with how many tails the head lacks:

        odds = missing · share^0.55
        missing = 0.01 · promise · (the new tails' share of the full softmax)^0.2 / (1 − the best new share)^0.35

    A softmax alone would put a whole tail on a head that lacks none. The constants were chosen on validation queries.
    """

    trusts_known = True

    def promise(self, relation: int) -> np.ndarray:
        counts = self.scorer.known.role_counts(reverse(relation))
        return expected_missing(counts, counts)

    def _values(self, scores: Tensor, heads: np.ndarray, relation: int) -> Tensor:
        rows, tails = self.scorer.known.answers(heads, np.full(len(heads), relation))
        known = torch.from_numpy(rows).to(scores.device), torch.from_numpy(tails).to(scores.device, torch.int64)
        shares = scores.clone()
        shares[known] = torch.finfo(scores.dtype).min
        best = shares.amax(1, keepdim=True)
        lead = shares.sub_(best).clamp_(min=-WIDEST_GAP).softmax(1).amax(1)  # the best new share
        known_leads = (scores[known] - best[known[0], 0]).clamp_(max=WIDEST_GAP)
        new_mass = 1 / (1 + lead * torch.zeros_like(lead).index_add_(0, known[0], known_leads.exp()))
        missing = _MISSING_PER_KNOWN * torch.from_numpy(self.promise(relation)[heads]).to(scores.device)
        missing *= new_mass**_NEW_MASS_POWER / (1 + _LEAD_FLOOR - lead) ** _LEAD_POWER
        log_odds = shares.mul_(_SHARE_POWER).add_((missing.log() + _SHARE_POWER * lead.log())[:, None])
        return (
            log_odds.sigmoid_().masked_fill_(scores.isinf(), 0)
            if self.scorer.knowledge.restricts
            else log_odds.sigmoid_()
        )
