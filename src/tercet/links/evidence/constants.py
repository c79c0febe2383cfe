"""Rules with a constant as evidence, such as that whoever sings something is a Person."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from tercet.graph.arrays import find, is_among, run_starts
from tercet.graph.index import base_relation, directed_id, is_backwards, reverse
from tercet.links.evidence.constant_rules import ANYTHING, Conditions, ConstantRules
from tercet.links.evidence.explanation import named_step
from tercet.links.evidence.inquiry import Inquiry, Proposals
from tercet.links.evidence.knowledge import Knowledge
from tercet.links.evidence.source import Cells, Features, Findings, Reason, Source, fits_dense
from tercet.links.lookup import Lookup
from tercet.links.options import TrainOptions
from tercet.links.ranking import relation_runs

_PROPOSED = 20  # of the many entities that rules may conclude the question's head of
_BEST_SCALE = np.float32(4)  # a sure rule must be able to outweigh the embedding with a weight of about 1

type _Uses = tuple[ConstantRules, tuple[np.ndarray, np.ndarray, np.ndarray]]
"""Rules, and for each use of one: the question's number, the rule's number and the answer."""
type _Application = Callable[[Knowledge, np.ndarray, int], _Uses]


class ConstantEvidence(Source):
    """A rule's constant is either the answer, or the head of the question."""

    name = "constants"
    linear = ("constants.answer_best", "constants.answer_total")
    network = dict.fromkeys((*linear, "constants.head_best", "constants.head_total"), 1.0)

    @classmethod
    def fit(cls, knowledge: Knowledge, options: TrainOptions) -> Self | None:
        # A forecast is asked step by step, and each step would mine anew.
        return cls() if knowledge.graph.forecast is None and fits_dense(knowledge.graph) else None

    def examine(self, inquiry: Inquiry) -> Findings:
        answers, heads = _pooled(inquiry, _with_answer_as_constant), _pooled(inquiry, _with_head_as_constant)
        proposals = Proposals.joined(
            Proposals(answers.cells, answers.best), inquiry.best_among(heads.cells, heads.total, _PROPOSED)
        )
        return _Concluded(proposals, {"answer": answers, "head": heads})

    def reasons(self, knowledge: Knowledge, lookup: Lookup, triple: list[int], top: int) -> list[Reason]:
        head, relation, tail = triple
        rows = _reasons(knowledge, lookup, head, directed_id(relation), tail, top)
        rows += _reasons(knowledge, lookup, tail, _turned(knowledge, directed_id(relation)), head, top)
        return sorted(rows, key=lambda row: -row["confidence"])[:top]


class _Pooled(NamedTuple):
    """The cells that some rule concludes, with the best rule's confidence and the sum over the rules."""

    cells: np.ndarray
    best: np.ndarray
    total: np.ndarray


class _Concluded(Findings):
    def __init__(self, proposals: Proposals, sides: dict[str, _Pooled]) -> None:
        (self.cells, self.chances), self._sides = proposals, sides

    def features(self, cells: Cells) -> Features:
        features = {}
        for side, pooled in self._sides.items():
            places = find(pooled.cells, cells.ids)  # -1 where no rule concludes the cell, which reads the appended 0
            features[f"constants.{side}_best"] = _BEST_SCALE * np.append(pooled.best, np.float32(0))[places]
            features[f"constants.{side}_total"] = np.log1p(np.append(pooled.total, np.float32(0))[places])
        return features


def _pooled(inquiry: Inquiry, apply: _Application) -> _Pooled:
    (heads, relations), entities = inquiry.questions, inquiry.known.entities
    parts = [(np.empty(0, np.int64), np.empty(0, np.float32))]
    for relation, run in relation_runs(relations):
        rules, (rows, numbers, tails) = apply(inquiry.knowledge, heads[run], relation)
        cells = (rows + run.start) * entities + tails
        confidence = rules.confidence(numbers, is_among(cells, inquiry.settled_cells))
        parts.append((cells[confidence > 0], confidence[confidence > 0]))
    cells, confidence = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(cells, kind="stable")
    starts, confidence = run_starts(cells[order]), confidence[order]
    return _Pooled(cells[order[starts]], np.maximum.reduceat(confidence, starts), np.add.reduceat(confidence, starts))


def _with_answer_as_constant(knowledge: Knowledge, heads: np.ndarray, relation: int) -> _Uses:
    conditions = knowledge.derived(Conditions)
    rules = conditions.rules(relation)
    rows, numbers = conditions.rules_met_by(rules, heads)
    return rules, (rows, numbers, rules.constants[numbers])


def _with_head_as_constant(knowledge: Knowledge, heads: np.ndarray, relation: int) -> _Uses:
    conditions = knowledge.derived(Conditions)
    rules = conditions.rules(_turned(knowledge, relation))
    return rules, conditions.concluding(rules, heads)


def _turned(knowledge: Knowledge, relation: int) -> int:
    return relation if base_relation(relation) in knowledge.graph.undirected else reverse(relation)


def _reasons(knowledge: Knowledge, lookup: Lookup, entity: int, relation: int, constant: int, top: int) -> list[Reason]:
    known, conditions = knowledge.known, knowledge.derived(Conditions)
    rules, (_, numbers, constants) = _with_answer_as_constant(knowledge, np.array([entity]), relation)
    numbers = np.sort(numbers[constants == constant])[:top]
    is_known = known.contains(np.array([entity]), np.array([relation]), np.array([constant]))

    def clause(step: int, tail: int) -> str:
        name = "something" if tail == ANYTHING else lookup.entities.label(tail)
        return f"{'^' * is_backwards(step)}{lookup.relations.label(base_relation(step))} {name}"

    rows = []
    for number, confidence in zip(numbers, rules.confidence(numbers, is_known).tolist(), strict=True):
        if not confidence:
            continue
        step, tail = (int(part[rules.conditions[number]]) for part in (conditions.relations, conditions.tails))
        tails = known.answers(np.array([entity]), np.array([step]))[1]
        fact = named_step(entity, step, int(tails[tails != entity][0]) if tail == ANYTHING else tail, lookup)
        support, others = int(rules.support[number] - is_known[0]), int(rules.cases[number]) - 1
        condition, conclusion = clause(step, tail), clause(relation, constant)
        text = f"{fact['chain']}, and {support:,} of the {others:,} others with [{condition}] have [{conclusion}]"
        rule = f"{condition} => {conclusion}"
        rows.append(fact | {"chain": text, "confidence": confidence, "support": support, "rule": rule})
    return rows
