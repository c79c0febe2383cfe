"""Adding facts, entities and relations to a trained run."""

import copy
import math
from dataclasses import replace

import numpy as np
import torch

from tercet.graph.arrays import distinct_rows
from tercet.graph.graph import Facts, Graph
from tercet.graph.holdouts import given_away
from tercet.graph.index import FactIndex, forwards, index_near
from tercet.graph.mirrors import mirror_families
from tercet.graph.names import Names
from tercet.graph.split import Split, TrainingSplit
from tercet.io.sources import Triples
from tercet.links.budgets import path_budgets
from tercet.links.embedding.memory import require_memory
from tercet.links.embedding.objective import Oversampling
from tercet.links.embedding.trained import Embedding, Job
from tercet.links.embedding.trainer import Trainer
from tercet.links.evidence.mining import mine_rules
from tercet.links.lookup import Lookup
from tercet.links.options import TrainOptions
from tercet.links.run import Run
from tercet.links.scoring.blend import Blend
from tercet.links.scoring.calibration import Calibration

_PASSES, _FEWEST_LESSONS = 3, 400  # over the new facts; and of new facts shown, counting repeats
_REPLAYED = 0.6  # old facts for each lesson
_CAUTION = 1.3  # a new entity's row is less sure than an old one's, so it should not win a close call
# Old rows' squared gradients are multiplied by these, which shortens their steps by the square root. A row is moved by
# a new fact between old entities; otherwise it is all but held still, and new rows fit in around it.
_MOVED, _STILL = 10.0, 1000.0


def update_run(run: Run, additions: Triples, job: Job) -> Run:
    """A new run. Old ids keep their meaning, and a held-out fact that is added, or given away, becomes known."""
    split, new = _extended(run.split, additions)
    graph = split.graph
    counts = {
        "facts": len(new),
        "already_known": len(additions) - len(new),
        "entities": len(graph.entities) - len(run.graph.entities),
        "relations": len(graph.relations) - len(run.graph.relations),
    }
    run = replace(run, record=run.record | {"updates": [*run.record.get("updates", []), counts]})
    if not len(new):
        return replace(run, split=split)
    rules, blend, calibration = run.rules, run.blend, run.calibration
    if counts["relations"]:
        if rules is not None:
            options = TrainOptions(**run.record["options"])
            known = FactIndex(graph.triples, len(graph.entities), len(graph.relations))
            rules = mine_rules(graph.triples, known, path_budgets(options, split.for_training())[0], options.seed)
        blend = None if blend is None else _widened(blend, 2 * counts["relations"])
        if calibration is not None:
            calibration = Calibration(calibration.weights, np.pad(calibration.offsets, (0, counts["relations"])))
    return Run(split, _continued(run, graph, new, job), rules, blend, calibration, run.record)


def _extended(split: Split, additions: Triples) -> tuple[Split, np.ndarray]:
    """The graph with the additions, and those of them that it did not know."""

    def merged(old: Names, added: list[str]) -> tuple[list[str], np.ndarray]:
        fresh = {name: at for at, name in enumerate((name for name in added if not old.matches(name)), len(old))}
        return [*old.names, *fresh], np.array([fresh[n] if n in fresh else old.id(n) for n in added], np.int32)

    graph = split.graph
    lookup = Lookup(graph)
    entities, entity_ids = merged(lookup.entities, additions.entities)
    relations, relation_ids = merged(lookup.relations, additions.relations)
    heads, links, tails = additions.ids.T
    added = distinct_rows(np.stack([entity_ids[heads], relation_ids[links], entity_ids[tails]], axis=1))
    types = graph.types | {
        kind: [*dict.fromkeys(graph.types.get(kind, []) + of)] for kind, of in additions.types.items()
    }
    graph = replace(graph, entities=entities, relations=relations, labels=graph.labels | additions.labels, types=types)

    def without(triples: np.ndarray, others: np.ndarray) -> np.ndarray:
        return triples[~index_near(graph, triples[:, 0], others).contains(*forwards(triples).T)]

    new = without(added, graph.triples)
    held = split.triples("valid", "test")
    learnt = distinct_rows(
        np.concatenate([new, held[given_away(held, new, mirror_families(graph)) & bool(split.holdout)]])
    )
    valid, test = Facts(without(split.valid.triples, learnt)), Facts(without(split.test.triples, learnt))
    return replace(split, graph=graph.with_facts(Facts.joined(graph.facts, Facts(learnt))), valid=valid, test=test), new


def _continued(run: Run, graph: Graph, new: np.ndarray, job: Job) -> Embedding:
    """One short epoch of the new facts, repeated, among a sample of old ones."""
    old, embedding = run.graph.triples, run.embedding
    member = embedding.members[0]
    settings = replace(
        member.repeated(), dim=embedding.model.entities.shape[1], ensemble_start=0, n3=member.history[-1]["n3"]
    )
    settings = replace(settings, ensemble="none" if settings.ensemble == "none" else "polynomial")
    passes = min(max(_PASSES, math.ceil(_FEWEST_LESSONS / len(new))), 10 * _PASSES)
    if settings.strategy == "kvsall":  # a key's label row needs all of its facts
        lessons, settings = graph.triples, replace(settings, epochs=max(_PASSES, settings.epochs // 10))
    else:
        rng = np.random.default_rng([settings.seed, 9, len(old)])
        count = max(round(_REPLAYED * passes * len(new)), min(passes * len(old), 16 * settings.batch_size))
        replayed = np.resize(rng.choice(len(old), min(count, len(old)), replace=False), count)
        lessons, settings = np.concatenate([np.tile(new, (passes, 1)), old[replayed]]), replace(settings, epochs=1)

    require_memory(graph, settings, job.device, 1)
    trainer = Trainer(TrainingSplit(graph.with_facts(Facts(lessons))), settings, job.device)
    if settings.strategy != "kvsall":
        factor = _CAUTION * passes * len(old) / (len(lessons) - passes * len(new))
        trainer.objective.oversampling = Oversampling(len(run.graph.entities), math.log(factor))
    added = {name: experience * (_STILL - 1) for name, experience in embedding.experience.items()}
    moved = np.unique(new[(new[:, ::2] < len(run.graph.entities)).all(1), ::2]).astype(np.int64)
    added["entities"][moved] = embedding.experience["entities"][moved] * (_MOVED - 1)
    for name, weight in trainer.model.state_dict().items():
        before = embedding.model.state_dict()[name]
        weight[: len(before)] = before
        trainer.optimizer.squares(name)[: len(before)] = (embedding.experience[name] + added[name]).unsqueeze(-1)
    with job.progress.follow("update", trainer) as on_step:
        while not trainer.finished:
            trainer.run_epoch(on_step)
    for name, extra in added.items():
        trainer.optimizer.squares(name)[: len(embedding.model.state_dict()[name])].sub_(extra.unsqueeze(-1)).clamp_(
            min=0
        )
    return replace(Embedding.of(trainer), members=embedding.members)


def _widened(blend: Blend, rows: int) -> Blend:
    blend = copy.deepcopy(blend)
    for name, weight in blend.named_parameters():
        if name.startswith("own_"):
            weight.data = torch.nn.functional.pad(weight.data, (0, 0, 0, rows))
    return blend
