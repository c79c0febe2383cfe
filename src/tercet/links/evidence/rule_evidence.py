"""What the rules say of each entity that they reach, as numbers for the blend."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch

from tercet.graph.arrays import find, run_starts
from tercet.graph.index import FactIndex
from tercet.links.evidence.rules import Rules, RuleTree

FEATURES = 10
_LOCAL_PRIOR = 3  # pairs' worth of the rule's overall confidence, in its confidence for one head


class Hits(NamedTuple):
    """Each distinct (question, entity, rule) that a path joins, in that order, and by how many paths."""

    questions: np.ndarray
    entities: np.ndarray
    rules: np.ndarray
    paths: np.ndarray


def find_hits(tree: RuleTree, rules: int, facts: FactIndex, heads: np.ndarray, relations: np.ndarray) -> Hits:
    rule_bits, entity_bits = rules.bit_length(), facts.entities.bit_length()
    codes = [np.empty(0, np.int64)]
    for paths in tree.walk(facts, heads, relations):
        branch_codes = (paths.questions << (entity_bits + rule_bits)) | paths.rules
        codes.append(branch_codes[paths.branches] | (paths.ends.astype(np.int64) << rule_bits))
    ordered = np.concatenate(codes)
    ordered.sort()
    firsts = run_starts(ordered)
    distinct = ordered[firsts]
    cells = distinct >> rule_bits
    return Hits(
        cells >> entity_bits,
        cells & ((1 << entity_bits) - 1),
        distinct & ((1 << rule_bits) - 1),
        np.diff(firsts, append=len(ordered)),
    )


class Evidence(NamedTuple):
    """One entry for each (question, entity) that some rule reaches, in that order."""

    questions: np.ndarray
    entities: np.ndarray
    known: np.ndarray
    features: np.ndarray  # (FEATURES, entries)


class RuleEvidence:
    """Gathers evidence. A relation's rules must be ordered from the most confident down."""

    def __init__(self, rules: Rules, facts: FactIndex) -> None:
        self.rules, self.facts = rules, facts
        self.tree = RuleTree(rules.relations, rules.bodies, facts.directed_relations)
        self._confidence = rules.confidence
        self._surprise = -np.log1p(-self._confidence)
        self._direct = (rules.bodies[:, 1:] < 0).all(1) * (1 + self._confidence)
        self._first_rule = np.searchsorted(rules.relations, np.arange(facts.directed_relations + 1))

    def each(self, questions: list[tuple[np.ndarray, np.ndarray]]) -> Iterator[Evidence]:
        """For each pair of heads and relations. NumPy works on one core, so a few pairs are taken side by side."""
        if len(questions) == 1:
            yield self(*questions[0])
            return
        threads = min(torch.get_num_threads(), 8)
        with ThreadPoolExecutor(threads) as pool:
            for start in range(0, len(questions), 2 * threads):
                yield from list(pool.map(lambda pair: self(*pair), questions[start : start + 2 * threads]))

    def __call__(self, heads: np.ndarray, relations: np.ndarray) -> Evidence:
        hits = find_hits(self.tree, len(self.rules), self.facts, heads, relations)
        cells = hits.questions * self.facts.entities + hits.entities
        firsts = run_starts(cells)
        rule_counts = np.diff(firsts, append=len(cells))
        entries = np.repeat(np.arange(len(firsts)), rule_counts)
        asked, tails = self.facts.answers(heads, relations)
        known = np.zeros(len(firsts) + 1, bool)
        known[find(cells[firsts], asked * self.facts.entities + tails)] = True
        known = known[:-1]

        # How each rule fares for this very head, leaving the entity in question out of the count.
        rules_asked = np.diff(self._first_rule)[relations]
        uses = hits.rules + (np.cumsum(rules_asked) - rules_asked - self._first_rule[relations])[hits.questions]
        confidence, is_known = self._confidence[hits.rules], known[entries]
        reached = np.bincount(uses).astype(np.float32)
        right = np.bincount(uses[is_known], minlength=len(reached)).astype(np.float32)
        local = (right[uses] - is_known + _LOCAL_PRIOR * confidence) / (reached + (_LOCAL_PRIOR - 1))[uses]
        weighted_paths = hits.paths.astype(np.float32) * confidence

        def total(values: np.ndarray, how: np.ufunc = np.add) -> np.ndarray:
            totals = np.zeros(len(firsts), np.float32)
            how.at(totals, entries, values)
            return totals

        features = np.empty((FEATURES, len(firsts)), np.float32)
        features[0] = confidence[firsts]
        features[1] = confidence.take(firsts + 1, mode="clip") * (rule_counts > 1)
        features[2] = total(self._surprise[hits.rules])  # the noisy-or, as −log(1 − p)
        features[3] = total(local, np.maximum)
        features[4] = total(local)
        features[5] = total(weighted_paths)
        features[6] = total(weighted_paths / np.bincount(uses, hits.paths).astype(np.float32)[uses])
        features[7] = rule_counts
        np.log(features[:8] + 1e-3, out=features[:8])
        features[:8] *= 0.4
        features[8] = 3 * confidence[firsts]
        features[9] = total(self._direct[hits.rules], np.maximum)
        return Evidence(hits.questions[firsts], hits.entities[firsts], known, features)
