"""Every entity's score for (head, directed relation) questions: the one source for ranks, predictions and queries."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tercet.graph.arrays import run_starts, spread
from tercet.graph.graph import Graph
from tercet.graph.index import FactIndex
from tercet.links.evidence.rule_evidence import RuleEvidence
from tercet.links.evidence.rules import Rules
from tercet.links.models import Model
from tercet.links.ranking import blocks
from tercet.links.scoring.blend import Blend, apply_blend


class Block(NamedTuple):
    """Some of the questions, by number, with (questions, entities) scores: delivered, and of the embedding alone."""

    questions: np.ndarray
    scores: Tensor
    embedding: Tensor


@dataclass
class Scorer:
    """Only the graph's training facts are evidence. Without a `blend`, the rules serve to explain and not to score."""

    graph: Graph
    model: Model
    rules: Rules | None = None
    blend: Blend | None = None

    @cached_property
    def known(self) -> FactIndex:
        return FactIndex.of(self.graph)

    @cached_property
    def witness(self) -> RuleEvidence | None:
        return None if self.rules is None else RuleEvidence(self.rules, self.known)

    def blocks(self, heads: np.ndarray, relations: np.ndarray) -> Iterator[Block]:
        """All questions, in blocks of bounded size that are sorted by relation."""
        heads, relations = heads.astype(np.int64), relations.astype(np.int64)
        planned = blocks(relations, len(self.model.entities))
        if self.blend is None or self.witness is None:
            for block in planned:
                scores = self.model.scores(heads[block], relations[block])
                yield Block(block, scores, scores)
            return
        gathered = self.witness.each([(heads[block], relations[block]) for block in planned])
        for block, found in zip(planned, gathered, strict=True):
            embedding = self.model.scores(heads[block], relations[block]).cpu()
            scores = apply_blend(self.blend, self.known, found, embedding, heads[block], relations[block])
            yield Block(block, scores, embedding)

    def blocks_for(self, facts: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, Block]]:
        """For directed facts, asking each distinct question once: some facts' numbers, their rows, and the block.

        The block's `questions` are the numbers of facts that ask them.
        """
        keys = facts[:, 0].astype(np.int64) * len(self.model.relations) + facts[:, 1]
        order = np.argsort(keys, kind="stable")
        starts = run_starts(keys[order])
        counts, firsts = np.diff(starts, append=len(order)), order[starts]
        for block in self.blocks(facts[firsts, 0], facts[firsts, 1]):
            rows, places = spread(starts[block.questions], counts[block.questions])
            yield order[places], rows, block._replace(questions=firsts[block.questions])

    def scores(self, heads: np.ndarray, relations: np.ndarray) -> Tensor:
        """(questions, entities), on the CPU."""
        scores = torch.empty(len(heads), len(self.model.entities))
        for block in self.blocks(heads, relations):
            scores[block.questions] = block.scores.cpu()
        return scores
