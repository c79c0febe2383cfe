"""Rules with a constant as evidence, such as that whoever sings something is a Person."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tercet.graph.arrays import find, is_among, run_starts
from tercet.graph.index import FactIndex, base_relation, directed_id, is_backwards, reverse
from tercet.graph.ontology import typing_relation
from tercet.links.evidence.constant_rules import ANYTHING, Conditions, ConstantRules
from tercet.links.evidence.explanation import named_step
from tercet.links.evidence.inquiry import Inquiry, Proposals
from tercet.links.evidence.knowledge import Knowledge
from tercet.links.evidence.source import Cells, Features, Findings, Reason, Source, fits_dense, reason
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

    name, price = "constants", 0.004
    linear = ("constants.answer_best", "constants.answer_total")
    network = dict.fromkeys((*linear, "constants.head_best", "constants.head_total"), 1.0)

    @classmethod
    def fit(cls, knowledge: Knowledge, options: TrainOptions) -> ConstantEvidence | None:
        graph = knowledge.graph
        if graph.forecast is not None or not fits_dense(graph):  # each step of a forecast would mine anew
            return None
        return ConstantEvidence() if typing_relation(graph) is None else _TypeEvidence()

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


class _TypeEvidence(ConstantEvidence):
    """Where facts give types. A small class has too few validation facts to show what the rules do for it."""

    optional = False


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

    rows, conclusion = [], _clause(lookup, relation, constant)
    for number, confidence in zip(numbers, rules.confidence(numbers, is_known).tolist(), strict=True):
        if not confidence:
            continue
        step, tail = (int(part[rules.conditions[number]]) for part in (conditions.relations, conditions.tails))
        steps = [step]
        if step == conditions.all_relations:
            own = known.keys_at(slice(*known.head_starts[entity : entity + 2]))[1]
            steps = np.setdiff1d(own, [relation, *(reverse(directed_id(r)) for r in lookup.graph.undirected)]).tolist()
        if not steps:
            continue
        condition = ", ".join(_clause(lookup, each, tail) for each in steps)
        condition += ", and nothing else" * (step == conditions.all_relations)
        facts = [named_step(entity, each, _example(known, entity, each, tail), lookup) for each in steps]
        support, cases = int(rules.support[number] - is_known[0]), int(rules.cases[number])
        text = f"{facts[0]['chain']}, and {support:,} of {cases:,} with [{condition}] have [{conclusion}]"
        row = reason(f"{condition} => {conclusion}", text, [fact["facts"][0] for fact in facts], support)
        rows.append(row | {"confidence": confidence})
    return rows


def _clause(lookup: Lookup, step: int, tail: int) -> str:
    name = "something" if tail == ANYTHING else lookup.entities.label(tail)
    return f"{'^' * is_backwards(step)}{lookup.relations.label(base_relation(step))} {name}"


def _example(known: FactIndex, entity: int, step: int, tail: int) -> int:
    return int(known.answers(np.array([entity]), np.array([step]))[1][0]) if tail == ANYTHING else tail
