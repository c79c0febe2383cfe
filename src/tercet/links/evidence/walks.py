"""Neighbourhoods as evidence: where walks from the head end, over all relations and either way."""

from typing import Self

import torch

from tercet.graph.index import reverse
from tercet.links.evidence.embedding_evidence import new_shares
from tercet.links.evidence.inquiry import Inquiry, Proposals
from tercet.links.evidence.knowledge import Knowledge
from tercet.links.evidence.source import Findings, Masses, Source, fits_dense
from tercet.links.options import TrainOptions

_STEPS, _FLOOR, _PROPOSED = 7, 1e-5, 40
_NAMES = (*range(2, _STEPS + 1), "alike", "alike_back", "answers1", "answers2", "model1", "model2", "sharp")


class WalkEvidence(Source):
    name, dense = "walks", True
    network = dict.fromkeys((f"walks.{name}" for name in _NAMES), 0.3)

    @classmethod
    def fit(cls, knowledge: Knowledge, options: TrainOptions) -> Self | None:
        return cls() if fits_dense(knowledge.graph) else None

    def examine(self, inquiry: Inquiry) -> Findings:
        knowledge, (heads, relations) = inquiry.knowledge, inquiry.questions
        links = knowledge.links
        mass = torch.from_numpy(links.host[heads].T.toarray(order="C"))
        tables = {}
        for step in range(2, _STEPS + 1):
            tables[str(step)] = mass = links @ mass
        tables["alike"] = knowledge.carried(tables["2"], relations)
        tables["alike_back"] = knowledge.carried(tables["2"], reverse(relations))
        tables["answers1"] = torch.from_numpy((inquiry.answer_shares @ links.host).T.toarray(order="C"))
        tables["answers2"] = links @ tables["answers1"]
        tables["model1"] = links @ new_shares(inquiry)[0].T
        tables["model2"] = links @ tables["model1"]
        tables["sharp"] = tables["3"] - tables["5"]
        even, odd = tables["2"] + tables["4"], tables["3"] + tables["5"]
        proposals = Proposals.joined(inquiry.best(even.T, _PROPOSED), inquiry.best(odd.T, _PROPOSED))
        return Masses(proposals, {f"walks.{name}": (table, _FLOOR) for name, table in tables.items()})
