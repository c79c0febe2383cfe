"""From scores to probabilities: a logistic regression that tells held-out facts from as many false triples."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from tercet.graph.index import both_directions, forwards, index_near
from tercet.links.scoring.scorer import Scorer
from tercet.seeds import stream

FEWEST_EXAMPLES, MOST_EXAMPLES = 30, 4_000
_RIDGE, _RELATION_RIDGE = 1.0, 2.0


class Plausibility(NamedTuple):
    """Of triples. Each array is (2, n): for the tail given the head, then for the head given the tail."""

    delivered: np.ndarray
    embedding: np.ndarray
    log_share: np.ndarray  # of the softmax over all entities
    log_share_of_new: np.ndarray  # of the softmax without the other known answers
    log_known: np.ndarray  # log(1 + their number)

    @property
    def score(self) -> np.ndarray:
        return self.delivered[0].astype(np.float32)

    @property
    def features(self) -> np.ndarray:
        """(n, 8). The delivered score is left out, as its level differs from relation to relation."""
        return np.concatenate(self[1:]).T


@dataclass(frozen=True)
class Calibration:
    """logit = weights · (features, 1) + offsets[relation]."""

    weights: np.ndarray
    offsets: np.ndarray

    def probability(self, measured: Plausibility, triples: np.ndarray) -> np.ndarray:
        logits = np.einsum("nk,k->n", measured.features, self.weights[:-1]) + self.weights[-1]
        return _sigmoid(logits + self.offsets[triples[:, 1]])


def plausibility(scorer: Scorer, triples: np.ndarray) -> Plausibility:
    facts, known = both_directions(triples).astype(np.int64), scorer.known
    is_known = known.contains(*facts.T)
    values = np.empty((len(Plausibility._fields), len(facts)))
    for asked, rows, block in scorer.blocks_for(facts):
        cells = torch.from_numpy(rows), torch.from_numpy(facts[asked, 2])
        shares = block.scores.log_softmax(1)
        delivered, embedding, own = (table[cells].double().cpu().numpy() for table in (*block[1:], shares))
        answered, tails = known.answers(*facts[block.questions, :2].T)
        shares[torch.from_numpy(answered), torch.from_numpy(tails).long()] = -torch.inf
        of_new = shares.logsumexp(1).double().cpu().numpy()[rows]
        of_new = np.where(is_known[asked], np.logaddexp(of_new, own), of_new)
        others = np.bincount(answered, minlength=len(shares))[rows] - is_known[asked]
        values[:, asked] = delivered, embedding, own, own - of_new, np.log1p(others)
    return Plausibility(*values.reshape(len(values), 2, len(triples)))


def calibrate(
    scorer: Scorer, valid: np.ndarray, facts: int, seed: int, false: np.ndarray | None = None
) -> Calibration | None:
    """On up to so many validation facts, against `false` or else corrupted copies. None if either is too scarce."""
    graph, rng = scorer.graph, stream(seed, "calibration")
    true = valid[rng.permutation(len(valid))[:facts]]
    true = true[~scorer.known.contains(*forwards(true).T)]
    false = corrupt(scorer, valid, true, rng) if false is None else false[rng.permutation(len(false))[:facts]]
    if min(len(true), len(false)) < FEWEST_EXAMPLES:
        return None
    triples = np.concatenate([true, false])
    labels = np.arange(len(triples)) < len(true)
    balance = np.where(labels, len(triples) / len(true), len(triples) / len(false)) / 2
    return _regress(plausibility(scorer, triples).features, triples[:, 1], labels, balance, len(graph.relations))


def corrupt(scorer: Scorer, valid: np.ndarray, triples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each triple, if one can be found, one that is none of them and no training or validation fact: its head or
    tail is swapped for another entity seen in that role or, one time in four, for any entity."""
    graph = scorer.graph
    true = index_near(graph, triples[:, ::2], graph.triples, valid, triples)
    found, left = [triples[:0]], triples
    for _ in range(20):
        copies, sides = left.copy(), rng.integers(2, size=len(left))
        roles = 2 * copies[:, 1] + 1 - sides
        swaps = rng.integers(len(graph.entities), size=len(left))
        for role in np.unique(roles):
            if len(seen := np.flatnonzero(scorer.known.role_counts(role))):
                chosen = (roles == role) & (rng.random(len(left)) < 0.75)
                swaps[chosen] = rng.choice(seen, chosen.sum())
        copies[np.arange(len(left)), 2 * sides] = swaps
        is_true = true.contains(*forwards(copies).T)
        found.append(copies[~is_true])
        if not len(left := left[is_true]):
            break
    return np.concatenate(found)


def _regress(
    features: np.ndarray, relations: np.ndarray, labels: np.ndarray, balance: np.ndarray, count: int
) -> Calibration:
    """Ridge logistic regression by damped Newton steps, on the weights and the relations' offsets in turn."""
    centre, scale = features.mean(0), features.std(0) + 1e-6
    design = np.column_stack([(features - centre) / scale, np.ones(len(features))])
    weights, offsets = np.zeros(design.shape[1]), np.zeros(count)

    def slopes() -> tuple[np.ndarray, np.ndarray]:
        chances = _sigmoid(np.einsum("nk,k->n", design, weights) + offsets[relations])
        return balance * (chances - labels), balance * (chances * (1 - chances) + 1e-3)

    for _ in range(40):
        errors, curvatures = slopes()
        hessian = np.einsum("nk,nl->kl", design * curvatures[:, None], design) + _RIDGE * np.eye(len(weights))
        weights -= np.linalg.solve(hessian, np.einsum("nk,n->k", design, errors) + _RIDGE * weights)
        errors, curvatures = (np.bincount(relations, values, count) for values in slopes())
        offsets -= (errors + _RELATION_RIDGE * offsets) / (curvatures + _RELATION_RIDGE)
    plain = weights[:-1] / scale
    return Calibration(np.append(plain, weights[-1] - plain @ centre), offsets)


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))
