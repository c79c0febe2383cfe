"""What one process trains on, and where it starts from."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tercet.graph.graph import Graph
from tercet.graph.index import index_near
from tercet.graph.split import TrainingSplit
from tercet.links.embedding.batches import Batches, FactBatches, KeyBatches
from tercet.links.embedding.groups import GroupBatches
from tercet.links.embedding.objective import Oversampling
from tercet.links.embedding.partition import Partition
from tercet.links.embedding.recipes import Settings
from tercet.links.embedding.validation import Validator
from tercet.links.models import MODELS, Model
from tercet.links.shards import ALONE, Shards
from tercet.seeds import stream

_MOST_SNAPSHOTS = 4
_SAMPLED_RELATION_SCALE = 0.7  # with tiny relations too, a large graph's entities would take epochs to start moving


class Start(NamedTuple):
    """An earlier training to go on from. Its tables may lack the last rows."""

    weights: dict[str, Tensor]
    squares: dict[str, Tensor]
    """The mean of each row's squared gradients."""
    entity_scale: float = 1.0
    oversampling: Oversampling | None = None


@dataclass(frozen=True)
class Course:
    partition: Partition
    relations: int
    facts: int
    snapshots: int
    """That the ensemble takes in an epoch."""
    batches: Batches
    validator: Validator | None
    valid_batches: Batches | None = None

    @staticmethod
    def of(split: TrainingSplit, settings: Settings, shards: Shards = ALONE) -> Course:
        """In the first process, which hands each of the others its share."""
        graph = split.graph
        validator = Validator(split, settings.seed) if len(split.valid) else None
        partition, uses = Partition(len(graph.entities), shards), _uses(graph, graph.triples)
        shards.from_leader((partition.entities, uses, validator))
        snapshots, valid_batches = _snapshots(settings, len(graph.triples), partition.entities), None
        if settings.ensemble == "triggered" and validator is not None:
            valid_batches = _batches(graph, validator.triples, partition, settings, 1)
        batches = _batches(graph, graph.triples, partition, settings, snapshots)
        return Course(partition, len(uses), len(graph.triples), snapshots, batches, validator, valid_batches)

    @staticmethod
    def received(settings: Settings, shards: Shards) -> Course:
        entities, uses, validator = shards.from_leader()
        partition, facts = Partition(entities, shards), int(uses.sum())
        snapshots = _snapshots(settings, facts, entities)
        batches = GroupBatches(partition.deal_facts(None, facts), uses, partition, settings, snapshots)
        return Course(partition, len(uses), facts, snapshots, batches, validator)

    @torch.no_grad()
    def starting_model(self, settings: Settings) -> Model:
        """With this process's entities."""
        rows, rank = self.partition.table_rows, self.partition.shards.rank
        model = MODELS[settings.model](0, 2 * self.relations, settings.dim, settings.normalised)

        def draw(weight: Tensor, scale: float, name: str, *substream: int) -> None:
            seed = int(stream(settings.seed, name, *substream).integers(1 << 62))
            weight.normal_(generator=torch.Generator().manual_seed(seed)).mul_(scale)

        # NumPy asks for huge pages, on which scattered rows are quicker to reach.
        model.entities.data = torch.from_numpy(np.empty((rows, settings.dim), np.float32))
        draw(model.entities, settings.start_scale, "entity start", rank)
        if settings.strategy == "sampled":
            draw(model.relations, 1, "relation start")
            scale = _SAMPLED_RELATION_SCALE * min(1, settings.dim / model.relations.shape[1]) ** 0.5
            model.relations.sign_().mul_(scale)
            model.relations[1::2] = model.reciprocal(model.relations[::2])
        else:
            draw(model.relations, settings.start_scale, "relation start")
        for number, weight in enumerate(model.parameters(recurse=False)):
            if weight.requires_grad:  # a core that all relations share
                draw(weight, 1 / math.sqrt(weight[0].numel()), "core start", number)
        return model


def _snapshots(settings: Settings, facts: int, entities: int) -> int:
    """A snapshot passes over the whole table, so there are fewer where an epoch touches each row less often."""
    if settings.ensemble != "polynomial":
        return 1
    return max(1, min(_MOST_SNAPSHOTS, -(-facts // settings.batch_size), facts // entities))


def _uses(graph: Graph, triples: np.ndarray) -> np.ndarray:
    return np.bincount(triples[:, 1], minlength=len(graph.relations))


def _batches(graph: Graph, triples: np.ndarray, partition: Partition, settings: Settings, snapshots: int) -> Batches:
    if settings.is_sampled:
        rounds = partition.deal_facts(triples, len(triples))
        return GroupBatches(rounds, _uses(graph, triples), partition, settings, snapshots)
    if settings.strategy == "kvsall":
        true = index_near(graph, triples[:, ::2], graph.triples, triples)
        return KeyBatches(triples, true, settings.batch_size, snapshots)
    return FactBatches(triples, len(graph.relations), settings.batch_size, snapshots)
