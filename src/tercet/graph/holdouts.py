"""Holding facts out: by seed, or by time where they have one.

In a draw by seed, a fact and its mirror image go together, since either gives the other away.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tercet.errors import InputError
from tercet.graph.arrays import occur_in, pair_keys
from tercet.graph.forecasts import step_numbers
from tercet.graph.graph import Facts, Graph
from tercet.graph.mirrors import mirror_families
from tercet.graph.names import Names
from tercet.graph.split import Holdout, Split, TrainingSplit
from tercet.seeds import stream

_NEVER = np.iinfo(np.uint64).max
_PRIORITIES = 2**63


@dataclass(frozen=True, kw_only=True)
class HoldoutRule:
    share: float
    limit: int
    seed: int
    relations: Sequence[str] | None = None
    step: float | None = None
    """Of a dated graph. No step is divided."""


def hold_out(split: Split, rule: HoldoutRule) -> Split:
    """The split with validation facts, if it had none, and test facts too if it had neither."""
    if len(split.valid):
        if rule.relations:
            raise InputError("holdout_relations cannot apply: the data brings its own validation facts")
        return split
    graph, parts = split.graph, ("valid",) if len(split.test) else ("valid", "test")
    families = mirror_families(graph)
    relations = _chosen_relations(graph, families, rule)
    eligible = _is_eligible(graph.facts, relations)
    size = min(int(rule.share * eligible.sum()), rule.limit)
    times = graph.facts.times
    dated = times is not None and times.min() < times.max()
    if times is not None and dated:
        if rule.relations:
            raise InputError("holdout_relations cannot apply: a dated graph is split by time, unless time is none")
        drawn = _latest(times if rule.step is None else step_numbers(times, rule.step), size, len(parts))
        shares = [chosen.mean() for chosen in drawn]
    else:
        drawn, shares = _at_random(graph, priorities(graph, families, rule.seed), eligible, size, len(parts))
    held = {part: graph.facts[chosen] for part, chosen in zip(parts, drawn, strict=True)}
    kept = ~np.any(drawn, axis=0)
    holdout = Holdout("time" if dated else "seed", parts, float(shares[0]), float(sum(shares[1:])), relations)
    return replace(split, graph=graph.with_facts(graph.facts[kept]), holdout=holdout, **held)


def split_folds(split: Split, rule: HoldoutRule, count: int) -> Iterator[Split]:
    """Splits that each test on one fold of all the facts, so that every fact is tested once."""
    graph = pooled(split)
    families = mirror_families(graph)
    eligible = _is_eligible(graph.facts, _chosen_relations(graph, families, rule))
    fold_of = np.full(len(graph.facts), -1)
    fold_of[eligible] = deal_folds(priorities(graph, families, rule.seed)[eligible], count)
    for fold in range(count):
        yield hold_out(Split(graph.with_facts(graph.facts[fold_of != fold]), test=graph.facts[fold_of == fold]), rule)


def draw_folds(graph: Graph, share: float, count: int, seed: int) -> tuple[list[np.ndarray], list[float]]:
    """Masks of so many disjoint draws of the facts, and the share that each stands for."""
    drawn = priorities(graph, mirror_families(graph), seed, "folds")
    return _at_random(graph, drawn, np.ones(len(drawn), bool), int(share * len(drawn)), count)


def deal_folds(priorities: np.ndarray, count: int) -> np.ndarray:
    """The fold of each fact. Facts of one priority share a fold."""
    groups = np.unique(priorities, return_inverse=True)[1]
    if not 2 <= count <= groups.max() + 1:
        raise InputError(f"folds must be from 2 to {groups.max() + 1:,} for this graph, got {count}")
    return groups % count


def pooled(split: Split, parts: Sequence[str] = ("valid", "test")) -> Graph:
    """The graph with the facts of these parts too."""
    graph, facts = split.graph, Facts.joined(split.graph.facts, *map(split.part, parts))
    were_drawn = split.holdout is not None and set(parts) <= set(split.holdout.parts)  # so none repeats a fact
    return graph.with_facts(facts if were_drawn else facts.distinct(graph.undirected))


def with_mirrors_lent(split: TrainingSplit) -> TrainingSplit:
    """For fitting the blend: one fact of every other mirrored pair in validation is moved to training.

    A split by seed never holds out the mirror image of a known fact. Fitted on that, a blend would learn that such
    images are false, when they are the surest predictions there are.
    """
    if split.holdout is None or split.holdout.by != "seed":
        return split
    graph, (heads, _, tails) = split.graph, split.valid.triples.T
    pairs, turned = pair_keys(heads, tails, len(graph.entities)), pair_keys(tails, heads, len(graph.entities))
    mirrored = np.flatnonzero((heads < tails) & np.isin(pairs, turned))
    # Of the pairs that lend, half lend the fact that points one way and half the other.
    lent = np.isin(pairs, np.concatenate([pairs[mirrored[::4]], turned[mirrored[2::4]]]))
    if not lent.any():
        return split
    return replace(
        split, graph=graph.with_facts(Facts.joined(graph.facts, split.valid[lent])), valid=split.valid[~lent]
    )


def given_away(held: np.ndarray, new: np.ndarray, families: np.ndarray) -> np.ndarray:
    """For each held-out triple, whether it is the mirror image of a new one, and so would no longer test anything."""

    def by_family(triples: np.ndarray) -> np.ndarray:
        return np.column_stack([triples[:, 0], families[triples[:, 1]], triples[:, 2]])

    return occur_in(by_family(held), by_family(new[:, ::-1]))


def priorities(graph: Graph, families: np.ndarray, seed: int, purpose: str = "holdout") -> np.ndarray:
    """A random number below 2⁶³ for each fact, the same for its mirror image. The lowest are drawn first."""
    heads, relations, tails = graph.facts.triples.T
    rng = stream(seed, purpose)
    of_entity = rng.integers(_NEVER, size=len(graph.entities), dtype=np.uint64) | 1
    of_family = rng.integers(_NEVER, size=len(families), dtype=np.uint64) | 1
    products = of_entity[heads]  # odd numbers, so that their products, which wrap around, stay evenly spread
    products *= of_entity[tails]
    products *= of_family[families][relations]
    return products >> 1


def _chosen_relations(graph: Graph, families: np.ndarray, rule: HoldoutRule) -> tuple[int, ...] | None:
    if not rule.relations:
        return None
    named = Names.within(graph, graph.relations, "relation").ids(rule.relations)
    return tuple(np.flatnonzero(np.isin(families, families[named])).tolist())


def _is_eligible(facts: Facts, relations: tuple[int, ...] | None) -> np.ndarray:
    return np.ones(len(facts), bool) if relations is None else np.isin(facts.triples[:, 1], relations)


def _at_random(
    graph: Graph, priorities: np.ndarray, eligible: np.ndarray, size: int, parts: int
) -> tuple[list[np.ndarray], list[float]]:
    """A mask for each part, and the share of all priorities that it spans. Every entity and relation keeps a fact."""
    triples = graph.facts.triples
    priorities[~eligible] = _NEVER
    last_of_entity = np.zeros(len(graph.entities), np.uint64)
    last_of_relation = np.zeros(len(graph.relations), np.uint64)
    for lasts, column in ((last_of_entity, 0), (last_of_relation, 1), (last_of_entity, 2)):
        np.maximum.at(lasts, triples[:, column], priorities)
    needed = (priorities == last_of_entity[triples[:, 0]]) | (priorities == last_of_entity[triples[:, 2]])
    priorities[needed | np.isin(priorities, last_of_relation)] = _NEVER

    size = min(size, int((priorities != _NEVER).sum()) // parts)
    masks, shares, floor = [], [], 0
    for _ in range(parts):
        ceiling = np.partition(priorities, size)[size]
        masks.append(priorities < ceiling)
        priorities[masks[-1]] = _NEVER
        shares.append((min(int(ceiling), _PRIORITIES) - floor) / _PRIORITIES)
        floor = min(int(ceiling), _PRIORITIES)
    return masks, shares


def _latest(times: np.ndarray, size: int, parts: int) -> list[np.ndarray]:
    """A mask for each part, in order of time. No moment is divided, and the earliest stays in training."""
    moments, counts = np.unique(times, return_counts=True)
    masks, stop = [], len(moments)
    for later in range(parts):
        spare = stop - (parts - later)  # training and the earlier part each need a moment
        taken = 0
        if size and spare > 0:
            totals = np.cumsum(counts[:stop][::-1])
            taken = min(int(np.abs(totals - size).argmin()) + 1, spare)
        masks.append((times > moments[stop - taken - 1]) & (times <= moments[stop - 1]))
        stop -= taken
    return masks[::-1]
