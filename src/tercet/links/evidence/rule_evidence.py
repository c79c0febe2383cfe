"""Mined rules as evidence: what they say of each entity that they reach."""

from typing import Self

import numpy as np

from tercet.graph.arrays import find, run_starts
from tercet.graph.graph import Graph
from tercet.links.evidence.explanation import explain
from tercet.links.evidence.inquiry import Inquiry
from tercet.links.evidence.knowledge import Knowledge
from tercet.links.evidence.mining import MiningBudget, mine_rules
from tercet.links.evidence.rules import Rules, RuleTree, find_hits
from tercet.links.evidence.source import Cells, Features, Findings, Reason, Source
from tercet.links.lookup import Lookup
from tercet.links.options import TrainOptions

_LOCAL_PRIOR = 3  # pairs' worth of the rule's overall confidence, in its confidence for one head
_LOG_FLOOR = np.float32(1e-3)
_LOGGED = ("best", "second", "noisy_or", "best_local", "total_local", "paths", "path_share", "count")
_SAVED = ("relations", "bodies", "support", "pairs")


class RuleEvidence(Source):
    """A relation's rules must be ordered from the most confident down."""

    name, optional = "rules", False
    network = {f"rules.log_{name}": 0.4 for name in _LOGGED} | {"rules.best": 3.0, "rules.direct": 1.0}

    def __init__(self, rules: Rules, relations: int) -> None:
        self.rules = rules
        self.tree = RuleTree(rules.relations, rules.bodies, 2 * relations)
        self._confidence = rules.confidence
        self._surprise = -np.log1p(-self._confidence)
        self._direct = (rules.bodies[:, 1:] < 0).all(1) * (1 + self._confidence)
        self._first_rule = np.searchsorted(rules.relations, np.arange(2 * relations + 1))

    @classmethod
    def fit(cls, knowledge: Knowledge, options: TrainOptions) -> Self:
        graph, known = knowledge.graph, knowledge.known
        budget = MiningBudget.of(options, len(graph.triples), len(graph.entities))
        return cls(mine_rules(graph.triples, known, budget, options.seed), len(graph.relations))

    def extended(self, graph: Graph) -> Self:
        return type(self)(self.rules, len(graph.relations))

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: getattr(self.rules, name) for name in _SAVED}

    @classmethod
    def restore(cls, arrays: dict[str, np.ndarray], graph: Graph) -> Self:
        return cls(Rules(*(arrays[name] for name in _SAVED)), len(graph.relations))

    def reasons(self, knowledge: Knowledge, lookup: Lookup, triple: list[int], top: int) -> list[Reason]:
        return explain(self.rules, self.tree, knowledge.known, lookup, triple, top)

    def examine(self, inquiry: Inquiry) -> Findings:
        known, (heads, relations) = inquiry.known, inquiry.questions
        hits = find_hits(self.tree, len(self.rules), known, heads, relations)
        hit_cells = hits.questions * known.entities + hits.entities
        firsts = run_starts(hit_cells)
        cells, rule_counts = hit_cells[firsts], np.diff(firsts, append=len(hit_cells))
        cell_of_hit = np.repeat(np.arange(len(cells)), rule_counts)
        asked, tails = known.answers(heads, relations)
        is_known = np.zeros(len(cells) + 1, bool)  # the spare place takes the answers that no rule reaches
        is_known[find(cells, asked * known.entities + tails)] = True
        is_known = is_known[cell_of_hit]

        # How each rule fares for this very head, leaving the entity in question out of the count.
        rules_asked = np.diff(self._first_rule)[relations]
        uses = hits.rules + (np.cumsum(rules_asked) - rules_asked - self._first_rule[relations])[hits.questions]
        confidence = self._confidence[hits.rules]
        reached = np.bincount(uses).astype(np.float32)
        right = np.bincount(uses[is_known], minlength=len(reached)).astype(np.float32)
        local = (right[uses] - is_known + _LOCAL_PRIOR * confidence) / (reached + (_LOCAL_PRIOR - 1))[uses]
        weighted_paths = hits.paths.astype(np.float32) * confidence

        def by_cell(values: np.ndarray, how: np.ufunc = np.add) -> np.ndarray:
            totals = np.zeros(len(cells), np.float32)
            how.at(totals, cell_of_hit, values)
            return totals

        best = confidence[firsts]
        logged = {
            "best": best,
            "second": confidence.take(firsts + 1, mode="clip") * (rule_counts > 1),
            "noisy_or": by_cell(self._surprise[hits.rules]),  # as −log(1 − p)
            "best_local": by_cell(local, np.maximum),
            "total_local": by_cell(local),
            "paths": by_cell(weighted_paths),
            "path_share": by_cell(weighted_paths / np.bincount(uses, hits.paths).astype(np.float32)[uses]),
            "count": rule_counts.astype(np.float32),
        }
        features = {f"rules.log_{name}": np.log(values + _LOG_FLOOR) for name, values in logged.items()}
        features |= {"rules.best": best, "rules.direct": by_cell(self._direct[hits.rules], np.maximum)}
        return _Reached(cells, best + _LOG_FLOOR, features)


class _Reached(Findings):
    chances_are_rates = True

    def __init__(self, cells: np.ndarray, chances: np.ndarray, features: Features) -> None:
        self.cells, self.chances, self._features = cells, chances, features

    def features(self, cells: Cells) -> Features:
        places = find(self.cells, cells.ids)  # -1 for a cell that no rule reaches, which reads the appended 0
        return {name: np.append(values, np.float32(0))[places] for name, values in self._features.items()}
