"""From a user's options and a graph's statistics to the settings of one training."""

import math
from dataclasses import dataclass, fields, replace

import torch

from tercet.errors import InputError
from tercet.graph.graph import Graph
from tercet.graph.split import TrainingSplit
from tercet.links.evidence.source import fits_dense
from tercet.links.evidence.walks import is_sparse
from tercet.links.options import ModelName, Optimizer, Schedule, Strategy, TrainOptions

_PAPER_EPOCHS, _PAPER_AVERAGED_SHARE = 250, 0.2
_FACTS_SEEN = 4_000_000  # the default's budget: epochs × facts
_FEWEST_EPOCHS, _MOST_EPOCHS = 3, 100
# With one relation, neighbourhoods say most of what an embedding can, and the time is better spent on the blend.
_PLAIN_DIM, _PLAIN_FACTS_SEEN, _PLAIN_EPOCHS = 64, 50_000, 12
_LOWEST_N3, _HIGHEST_N3, _BEST_UNDERCONFIDENCE = 0.006, 0.12, 0.22
_GROUP = 32
_LARGEST_BATCH, _LARGEST_CARD_BATCH = 2048, 8192
_LARGE = 500_000  # facts: so many get few epochs, in which width and more negatives add little
_ROW_WORK = 600  # gathering and updating a question's rows costs as much as scoring this many entities
# These give a graph of thousands of facts all of its trials, and one of 300,000 about nine processor minutes.
_SEARCH_WORK_PER_ROOT_FACT, _MOST_SEARCH_WORK = 3.2e10, 6.2e12
_MOST_SPARSE_WORK = 4e12  # the rest goes to a path network


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Everything that fixes the result of a training. A field named like one of `TrainOptions` means the same."""

    model: ModelName
    dim: int
    epochs: int
    stops_early: bool
    seed: int
    strategy: Strategy
    negatives: int
    batch_size: int
    optimizer: Optimizer
    rate: float
    start_scale: float
    n3: float
    steers_n3: bool
    relation_weight: float
    normalised: bool
    bfloat16: bool
    ensemble: Schedule
    ensemble_start: int
    growth: float
    trigger: float

    @property
    def is_sampled(self) -> bool:
        return self.strategy in ("sampled", "negative")

    @property
    def group_size(self) -> int:
        """Under a sampled strategy, the facts whose answers are each other's rivals."""
        return min(self.batch_size, max(_GROUP, self.negatives // 3))


def choose_settings(options: TrainOptions, split: TrainingSplit, device: torch.device | None = None) -> Settings:
    """The recipe's settings for this graph and device, overridden by each option that the user set.

    The device leaves the tables' shapes alone, so that a training can resume on another.
    """
    if options.ensemble == "triggered" and not len(split.valid):
        raise InputError("the triggered ensemble needs validation facts, and there are none")
    on_card = device is not None and device.type != "cpu"
    recipe = _paper(options) if options.recipe == "paper" else _default(options, split.graph, on_card)
    given = {field.name: getattr(options, field.name, None) for field in fields(Settings)}
    return replace(recipe, **{name: value for name, value in given.items() if value is not None})


def _paper(options: TrainOptions) -> Settings:
    epochs = options.epochs or max(_PAPER_EPOCHS, (options.ensemble_start or 0) + 1)
    from_start = options.ensemble in ("polynomial", "triggered")
    return Settings(
        model=options.model,
        dim=_narrowed(options.model, 256),
        epochs=epochs,
        stops_early=False,
        seed=options.seed,
        strategy="kvsall",
        negatives=256,
        batch_size=1024,
        optimizer="adam",
        rate=0.1,
        start_scale=1.0,
        n3=0.0,
        steers_n3=False,
        relation_weight=0.0,
        normalised=options.layer_norm,
        bfloat16=options.bfloat16,
        ensemble="uniform",
        ensemble_start=0 if from_start else epochs - math.ceil(_PAPER_AVERAGED_SHARE * epochs),
        growth=options.growth,
        trigger=options.trigger,
    )


def _default(options: TrainOptions, graph: Graph, on_card: bool) -> Settings:
    entities, facts = len(graph.entities), len(graph.triples)
    density = facts / entities
    sparse = density < 5
    strategy = options.strategy or ("1vsall" if entities <= (1024 if sparse else 640) else "sampled")
    batch_size = min(256 if facts < 1_000_000 else 512, max(16, facts // 16))
    if strategy in ("sampled", "negative"):  # its steps are light, so a larger graph spreads Python's cost over more
        largest = _LARGEST_CARD_BATCH if on_card else _LARGEST_BATCH
        batch_size = max(batch_size, min(_GROUP * round(facts**0.5 / 24), largest))
    softmax = strategy in ("1vsall", "sampled")
    best = options.recipe == "best"
    budget = min(max(round(_FACTS_SEEN / facts), _FEWEST_EPOCHS), _MOST_EPOCHS)
    dim = 128 if sparse or entities > 100_000 or facts > _LARGE else 256
    if len(graph.relations) == 1 and options.paths and not best and fits_dense(graph):
        dim, budget = _PLAIN_DIM, min(budget, max(round(_PLAIN_FACTS_SEEN / facts), _PLAIN_EPOCHS))
    epochs = options.epochs or max(1, round(options.effort * budget)) + (options.ensemble_start or 0)
    late_start = options.ensemble in ("uniform", "exponential")
    return replace(
        _paper(options),
        dim=_narrowed(options.model, dim * (2 if best else 1)),
        epochs=epochs,
        stops_early=options.epochs is None and not (late_start or options.ensemble_start),
        strategy=strategy,
        negatives=32 if (sparse or (facts > _LARGE and not on_card)) and not best else 80,
        batch_size=batch_size,
        optimizer="adagrad",
        rate=0.01 if options.optimizer == "adam" else {"rescal": 0.1, "tucker": 0.1}.get(options.model, 0.4),
        start_scale=1e-3 if softmax else 0.1,
        n3=min(max(entities / 300_000, _LOWEST_N3), 0.08) if softmax else 0.0,
        steers_n3=softmax and options.n3 is None,
        relation_weight=0.0 if not softmax else 0.05 if sparse else 0.25,
        normalised=False,
        ensemble="polynomial",
        ensemble_start=epochs // 2 if late_start else 0,
    )


def rows_scored(settings: Settings, entities: int) -> int:
    """The entities that a step scores each question against."""
    return settings.group_size + settings.negatives if settings.is_sampled else entities


def epoch_work(settings: Settings, graph: Graph) -> float:
    """In multiply-adds of one pass over the scores."""
    return 2.0 * len(graph.triples) * settings.dim * (rows_scored(settings, len(graph.entities)) + _ROW_WORK)


def search_work(graph: Graph) -> float:
    """For all trials of the best recipe."""
    most = _MOST_SPARSE_WORK if is_sparse(graph) else _MOST_SEARCH_WORK
    return min(_SEARCH_WORK_PER_ROOT_FACT * len(graph.triples) ** 0.5, most)


def steered_n3(n3: float, underconfidence: float) -> float:
    """The penalty's next weight. Validation MRR peaked near the same underconfidence on every graph tried."""
    factor = min(max(math.exp(-4 * max(underconfidence - _BEST_UNDERCONFIDENCE, -1)), 1 / 1.3), 1.3)
    return min(max(n3 * factor, _LOWEST_N3), _HIGHEST_N3)


def _narrowed(model: ModelName, dim: int) -> int:
    """RESCAL's and TuckER's cost grows with the square of the width."""
    return {"rescal": 48, "tucker": 64}.get(model, dim)
