"""Teaching a trained embedding more facts, in a fraction of the time of a new training."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from tercet.graph.graph import Facts, Graph
from tercet.graph.split import TrainingSplit
from tercet.links.embedding.course import Start
from tercet.links.embedding.job import Job
from tercet.links.embedding.objective import Oversampling
from tercet.links.embedding.recipes import Settings
from tercet.links.embedding.trained import Embedding
from tercet.links.models import with_weights
from tercet.seeds import stream

# A refit's lessons: this share of those of the first training, and no more than so many for each held-out fact.
_REFIT_SHARE, _LESSONS_PER_HELD = 0.22, 24
_HELD_EMPHASIS = 1.3  # more would make their entities look popular
_NEARLY_A_PASS, _MUCH_TO_LEARN = 0.75, 0.15  # the second is of held-out facts for each old one
_SHRUNK, _SHRUNK_EXPERIENCE, _GENTLE_EXPERIENCE = 0.4, 0.3, 4.0
_OLD_WEIGHT = 0.3  # of the first training's ensemble, in the refitted one

_PASSES, _FEWEST_LESSONS = 3, 400  # over the new facts; and of new facts shown, counting repeats
_REPLAYED = 0.6  # old facts for each lesson
_CAUTION = 1.3  # a new entity's row is less sure than an old one's, so it should not win a close call
# Old rows' squared gradients are multiplied by these, which shortens their steps by the square root. A row is moved by
# a new fact between old entities; otherwise it is all but held still, and new rows fit in around it.
_MOVED, _STILL = 10.0, 1000.0


def learn_holdouts(job: Job, embedding: Embedding, graph: Graph, old: np.ndarray, held: np.ndarray) -> Embedding:
    """The embedding after a short course of the `held` triples among `old` ones. `graph` has both.

    A model that just carries on keeps what it memorised, and generalises worse than a new one (Ash and Adams 2020). So
    where much is new and the course covers every fact, the entities' rows are shrunk first. Else it takes short steps.
    """
    settings = _settings(embedding)
    epochs = sum(len(member.history) for member in embedding.members) / len(embedding.members)
    budget = min(_REFIT_SHARE * epochs * len(old), _LESSONS_PER_HELD * len(held))
    passes = budget / (len(old) + _HELD_EMPHASIS * len(held))
    is_softmax = settings.strategy in ("1vsall", "sampled")
    shrinks = is_softmax and passes >= _NEARLY_A_PASS and len(held) >= _MUCH_TO_LEARN * len(old)
    if settings.strategy == "kvsall":  # a key's label row needs all of its facts
        lessons, settings = graph.triples, replace(settings, epochs=math.ceil(_REFIT_SHARE * epochs))
    else:
        shown = round(max(1, _HELD_EMPHASIS * passes) * len(held))
        replayed = max(round(budget) - shown, len(old) if shrinks else shown)
        lessons, settings = _mixed(held, shown, old, replayed, settings.seed), replace(settings, epochs=1)

    factor = _SHRUNK_EXPERIENCE if shrinks else _GENTLE_EXPERIENCE
    squares = {name: factor * each for name, each in embedding.experience.items()}
    start = Start(embedding.model.state_dict(), squares, _SHRUNK if shrinks else 1.0)
    learned = job.train("refit", _with_lessons(graph, lessons), settings, start)
    for name, weight in learned.model.state_dict().items():
        weight.lerp_(embedding.model.state_dict()[name], _OLD_WEIGHT)
    return replace(learned, experience=embedding.experience, members=embedding.members)


def learn_additions(job: Job, embedding: Embedding, graph: Graph, old: np.ndarray, new: np.ndarray) -> Embedding:
    """As `learn_holdouts`, for `new` triples that may bring entities and relations. Settled rows hardly move."""
    settings, old_entities = _settings(embedding), len(embedding.model.entities)
    passes = min(max(_PASSES, math.ceil(_FEWEST_LESSONS / len(new))), 10 * _PASSES)
    oversampling = None
    if settings.strategy == "kvsall":
        lessons, settings = graph.triples, replace(settings, epochs=max(_PASSES, settings.epochs // 10))
    else:
        replayed = max(round(_REPLAYED * passes * len(new)), min(passes * len(old), 16 * settings.batch_size))
        lessons, settings = _mixed(new, passes * len(new), old, replayed, settings.seed), replace(settings, epochs=1)
        oversampling = Oversampling(old_entities, math.log(_CAUTION * passes * len(old) / replayed))

    brakes = {name: experience * (_STILL - 1) for name, experience in embedding.experience.items()}
    moved = torch.from_numpy(np.unique(new[(new[:, ::2] < old_entities).all(1), ::2])).long()
    brakes["entities"][moved] = embedding.experience["entities"][moved] * (_MOVED - 1)

    squares = {name: embedding.experience[name] + brakes[name] for name in brakes}
    start = Start(embedding.model.state_dict(), squares, oversampling=oversampling)
    learned = job.train("update", _with_lessons(graph, lessons), settings, start)
    for name, brake in brakes.items():
        rows = learned.experience[name][: len(brake)] if brake.dim() else learned.experience[name]
        rows.sub_(brake).clamp_(min=0)
    return replace(learned, members=embedding.members)


def with_blank_rows(embedding: Embedding, graph: Graph) -> Embedding:
    """With rows of zeros for the graph's further entities and relations."""
    sizes = {"entities": len(graph.entities), "relations": 2 * len(graph.relations)}
    if all(len(getattr(embedding.model, name)) == size for name, size in sizes.items()):
        return embedding

    def padded(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        tables = {name: tensors[name] for name in sizes}
        return tensors | {
            name: torch.cat([rows, rows.new_zeros(sizes[name] - len(rows), *rows.shape[1:])])
            for name, rows in tables.items()
        }

    model, last = (
        with_weights(embedding.members[0].settings.model, padded(each.state_dict()))
        for each in (embedding.model, embedding.last)
    )
    return Embedding(model, last, padded(embedding.experience), embedding.members)


def _settings(embedding: Embedding) -> Settings:
    member = embedding.members[0]
    return replace(
        member.repeated(),
        dim=embedding.model.entities.shape[1],
        n3=member.history[-1]["n3"],
        ensemble="none" if member.settings.ensemble == "none" else "polynomial",
        ensemble_start=0,
    )


def _mixed(new: np.ndarray, shown: int, old: np.ndarray, replayed: int, seed: int) -> np.ndarray:
    """So many of each, as evenly as they go."""
    rng = stream(seed, "update", len(old))

    def drawn(triples: np.ndarray, count: int) -> np.ndarray:
        return triples[np.resize(rng.choice(len(triples), min(count, len(triples)), replace=False), count)]

    return np.concatenate([drawn(new, shown), drawn(old, replayed)])


def _with_lessons(graph: Graph, lessons: np.ndarray) -> TrainingSplit:
    """A graph whose triples are the lessons as they stand, repeats included."""
    return TrainingSplit(Graph(graph.entities, graph.relations, Facts(lessons)))
