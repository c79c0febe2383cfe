"""Finding rules under a budget of work: random walks propose bodies, and exact walks from sampled heads count them."""

from dataclasses import dataclass

import numpy as np

from tercet.graph.arrays import run_starts, spread
from tercet.graph.index import FactIndex, base_relation, forwards, reverse, turned
from tercet.links.evidence.rules import MAX_WAYS, Rules, RuleTree, find_hits
from tercet.links.options import TrainOptions
from tercet.seeds import stream

_WALKS_AT_ONCE = 1 << 18
_PATHS_AT_ONCE = 1 << 21
_LEAST_SUPPORT, _LEAST_CONFIDENCE = 2, 0.002
# At an effort of 1, these keep mining to about a tenth of a default training, and a question to a few milliseconds.
_LARGEST_SIZE, _SPARSE_BELOW = 300_000, 5  # facts, and facts for each entity
_WALKS_PER_FACT, _MOST_WALKS = 8, 400_000
_PATHS_PER_FACT, _MOST_COUNTED_PATHS = 200, 15_000_000
_RULES, _QUESTION_PATHS, _MOST_QUESTION_PATHS = 100, 200, 20_000


@dataclass(frozen=True, kw_only=True)
class MiningBudget:
    steps: int  # in the longest body
    walks: int  # random walks that propose bodies
    rules: int  # kept for each directed relation, at most
    counted_paths: int  # followed to count support, over all relations
    question_paths: int  # that the kept rules may follow for an average question

    @staticmethod
    def of(options: TrainOptions, facts: int, entities: int) -> MiningBudget:
        size, effort = min(facts, _LARGEST_SIZE), options.evidence_effort
        # Chains can be longer where few facts branch off each step.
        further_steps = (2 if options.recipe == "best" else 1) if facts < _SPARSE_BELOW * entities else 0
        return MiningBudget(
            steps=3 + further_steps,
            walks=round(effort * min(_WALKS_PER_FACT * size, _MOST_WALKS)),
            rules=round(_RULES * effort**0.6) + 1,
            counted_paths=round(effort * min(_PATHS_PER_FACT * size, _MOST_COUNTED_PATHS)),
            question_paths=round(min(_QUESTION_PATHS * effort, _MOST_QUESTION_PATHS)) + 1,
        )


def mine_rules(triples: np.ndarray, facts: FactIndex, budget: MiningBudget, seed: int) -> Rules:
    rng = stream(seed, "mining")
    sizes = np.bincount(triples[:, 1], minlength=facts.directed_relations // 2)
    # Large relations are asked about more, and small ones need their share: the square root is the compromise.
    shares = np.sqrt(sizes) / np.sqrt(sizes).sum()
    relations, bodies = _propose(triples, facts, shares * budget.walks / sizes.clip(1), budget, rng)
    kept = [Rules(relations[:0], bodies[:0], relations[:0], relations[:0])]
    for chosen in np.split(np.arange(len(relations)), run_starts(relations))[1:]:
        relation = int(relations[chosen[0]])
        paths = budget.counted_paths * float(shares[base_relation(relation)]) / 2
        kept.append(_select(*_count(facts, relation, bodies[chosen], paths, rng), budget))
    return Rules.joined(kept)


def _propose(
    triples: np.ndarray, facts: FactIndex, walks_per_fact: np.ndarray, budget: MiningBudget, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Each directed relation's most promising bodies, grouped by relation."""
    expected = walks_per_fact[triples[:, 1]].clip(max=64)
    walkers = np.repeat(np.arange(len(triples)), (expected + rng.random(len(triples))).astype(np.int64))
    links = _Links(facts)
    found = [(np.empty((0, budget.steps + 1), np.int32), np.empty(0))]
    for start in range(0, len(walkers), _WALKS_AT_ONCE):
        directed = forwards(triples[walkers[start : start + _WALKS_AT_ONCE]])
        directed = np.where(rng.random((len(directed), 1)) < 0.5, directed, turned(directed))
        found.append(_tally(*_close_walks(directed, facts, links, budget.steps, rng)))
    rules, promise = _tally(*map(np.concatenate, zip(*found, strict=True)))
    rules = rules[np.lexsort((-promise, rules[:, 0]))]
    rules = rules[np.arange(len(rules)) - np.searchsorted(rules[:, 0], rules[:, 0]) < 2 * budget.rules]
    return rules[:, 0], rules[:, 1:]


class _Links:
    """The facts ordered by (head, tail), to find the relations between two entities."""

    def __init__(self, facts: FactIndex) -> None:
        self._entities, self._relations = facts.entities, facts.directed_relations
        self._codes = np.empty(len(facts), np.int64)
        for start in range(0, len(facts), _PATHS_AT_ONCE):
            part = slice(start, start + _PATHS_AT_ONCE)
            heads, relations = facts.keys_at(part)
            self._codes[part] = self._first_code(heads, facts.tails[part]) + relations
        self._codes.sort()

    def between(self, heads: np.ndarray, tails: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each relation from a head to its tail, as the pair's number and the relation."""
        firsts = self._first_code(heads, tails)
        starts = np.searchsorted(self._codes, firsts)
        linked = np.flatnonzero(self._codes.take(starts, mode="clip") - firsts < self._relations)
        stops = np.searchsorted(self._codes, firsts[linked] + self._relations)
        pairs, positions = spread(starts[linked], stops - starts[linked])
        return linked[pairs], self._codes[positions] - firsts[linked[pairs]]

    def _first_code(self, heads: np.ndarray, tails: np.ndarray) -> np.ndarray:
        return (heads.astype(np.int64) * self._entities + tails) * self._relations


def _close_walks(
    directed: np.ndarray, facts: FactIndex, links: _Links, steps: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Rows of (relation, body) for random walks from a fact's head that come within a step of its tail.

    Each is also read backwards, and promises more the fewer other entities its body could have led to.
    """
    heads, relations, tails = directed.T
    body: list[np.ndarray] = []
    trail, rows, promise = [heads], [], []
    for length in range(1, steps + 1):
        walks, last = links.between(tails, trail[-1])
        entities = [*(visited[walks] for visited in trail), tails[walks]]
        chain = [*(step[walks] for step in body), reverse(last)]
        novel = chain[0] != relations[walks] if length == 1 else np.ones(len(walks), bool)
        for relation, path, stops in (
            (relations[walks], chain, entities),
            (reverse(relations[walks]), [reverse(step) for step in chain[::-1]], entities[::-1]),
        ):
            ways = np.prod([facts.spans(at, step)[1] for at, step in zip(stops, path, strict=False)], 0, np.float64)
            usable = novel & (ways <= MAX_WAYS) & (entities[0] != entities[-1])
            padding = [np.full(len(walks), -1)] * (steps - length)
            rows.append(np.stack([relation, *path, *padding], axis=1).astype(np.int32)[usable])
            promise.append(1 / np.sqrt(ways[usable]))
        if length < steps:
            positions = facts.head_starts[trail[-1]] + rng.integers(facts.degrees[trail[-1]])
            reached = facts.tails[positions]
            fresh = np.logical_and.reduce([reached != visited for visited in (*trail, tails)])
            trail = [visited[fresh] for visited in (*trail, reached)]
            body = [step[fresh] for step in (*body, facts.keys_at(positions)[1])]
            relations, tails = relations[fresh], tails[fresh]
    return np.concatenate(rows), np.concatenate(promise)


def _tally(rows: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows, and the total weight of each."""
    keys, base = np.zeros(len(rows), np.int64), int(rows.max(initial=0)) + 2
    for column in rows.T:
        if (int(keys.max(initial=0)) + 1) * base >= 1 << 63:
            keys = np.unique(keys, return_inverse=True)[1]
        keys = keys * base + column + 1
    order = np.argsort(keys)
    starts = run_starts(keys[order])
    return rows[order[starts]], np.add.reduceat(weights[order], starts)


def _count(
    facts: FactIndex, relation: int, bodies: np.ndarray, paths: float, rng: np.random.Generator
) -> tuple[Rules, np.ndarray]:
    """The rules, counted from as many of the relation's heads as `paths` allows, and their paths for a question."""
    uses = facts.role_counts(reverse(relation))
    heads = rng.permutation(np.flatnonzero(uses))
    relations = np.full(len(bodies), relation, np.int32)
    tree = RuleTree(relations, bodies, facts.directed_relations)
    support, pairs, cost = np.zeros((3, len(bodies)))
    done, size, spent = 0, 8, 0
    while done < len(heads) and spent < paths:
        chunk = heads[done : done + size]
        hits = find_hits(tree, len(bodies), facts, chunk, np.full(len(chunk), relation))
        cells = run_starts(hits.questions * facts.entities + hits.entities)
        true = facts.contains(chunk[hits.questions[cells]], np.array(relation), hits.entities[cells])
        support += np.bincount(hits.rules[np.repeat(true, np.diff(cells, append=len(hits.rules)))], None, len(bodies))
        pairs += np.bincount(hits.rules, None, len(bodies))
        cost += np.bincount(hits.rules, hits.paths * uses[chunk][hits.questions], len(bodies))
        done, spent = done + len(chunk), spent + int(hits.paths.sum()) + len(chunk) * len(bodies) // 4 + 1
        size = int(np.clip(min(paths - spent, _PATHS_AT_ONCE) * done / spent, 8, 16 * done))
    return Rules(relations, bodies, support.astype(np.int32), pairs.astype(np.int32)), cost / uses[heads[:done]].sum()


def _select(rules: Rules, cost: np.ndarray, budget: MiningBudget) -> Rules:
    """The rules that tell most for their paths, as far as the budget goes, with the most confident first."""
    confidence = rules.confidence
    cost = cost + 0.2  # a body that leads nowhere has to be tried too
    order = np.argsort(-rules.support * confidence / np.sqrt(cost), kind="stable")
    order = order[((rules.support >= _LEAST_SUPPORT) & (confidence >= _LEAST_CONFIDENCE))[order]]
    kept: list[int] = []
    spent = 0.0
    for rule, paths in zip(order.tolist(), cost[order].tolist(), strict=True):
        if len(kept) < budget.rules and spent + paths <= budget.question_paths:
            kept.append(rule)
            spent += paths
    chosen = np.array(kept, np.int64)
    return rules[chosen[np.argsort(-confidence[chosen], kind="stable")]]
