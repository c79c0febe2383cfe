"""What a user can choose about training. Anything left at None is chosen from the graph, in `recipes`."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from tercet.errors import InputError
from tercet.io.options import ReadOptions
from tercet.options import bounded

ModelName = Literal["complex", "distmult", "qmult", "rescal", "tucker"]
Strategy = Literal["1vsall", "sampled", "kvsall", "negative"]
Schedule = Literal["polynomial", "uniform", "exponential", "triggered", "none"]
Optimizer = Literal["adagrad", "adam"]

_REALS_PER_NUMBER = {"complex": 2, "qmult": 4}
_BEST_EVIDENCE_EFFORT = 20


@dataclass(frozen=True, kw_only=True)
class TrainOptions(ReadOptions):
    recipe: Literal["default", "best", "paper"] = "default"
    """default: quick and self-tuning. best: searches settings, joins models, mines more rules. paper: the ensemble
    paper's protocol. The recipe chooses each option that is left unset."""
    model: ModelName = "complex"
    """The scoring model."""
    dim: int | None = bounded(None, at_least=1, at_most=65536)
    """Real numbers per entity."""
    epochs: int | None = bounded(None, at_least=1)
    """Passes over the facts. Unset, training stops when validation MRR levels off."""
    seed: int = bounded(0, at_least=0, below=2**63)
    """Fixes the split and the training."""
    device: str | None = None
    """cpu, cuda, cuda:1 and so on. Unset, a CUDA card if there is one."""
    effort: float = bounded(1.0, above=0, at_most=1000)
    """Multiplies the work that the recipe may spend on epochs, trials and rules."""

    holdout: float = bounded(0.1, at_least=0, below=0.5)
    """The share of facts held out for validation, and again for test, if the data has no such split."""
    holdout_limit: int = bounded(10_000, at_least=1)
    """The most facts in each holdout."""
    holdout_relations: tuple[str, ...] | None = None
    """Hold out facts of these relations only."""
    refit: bool | None = None
    """Train the delivered model afresh on all facts, those of the data's own splits too. Unset, it takes a short
    course on the facts that tercet itself held out."""

    strategy: Strategy | None = None
    """1vsall: softmax over all entities. sampled: over a sample. kvsall: binary cross-entropy of each (head, relation)
    over all entities. negative: logistic loss on sampled negatives."""
    negatives: int | None = bounded(None, at_least=1)
    """Entities drawn for each small group of facts to score besides its own, under the sampled and negative
    strategies."""
    batch_size: int | None = bounded(None, at_least=1)
    """Facts in a step, each asked in both directions; under kvsall, (head, relation) keys."""
    optimizer: Optimizer | None = None
    """The update rule."""
    rate: float | None = bounded(None, above=0)
    """The learning rate."""
    n3: float | None = bounded(None, at_least=0)
    """The weight of the cubic penalty on rows."""
    relation_weight: float | None = bounded(None, at_least=0)
    """The weight of an extra loss for predicting the relation from head and tail."""
    layer_norm: bool = True
    """Whether the paper recipe applies LayerNorm to head and relation vectors. The other recipes never do."""
    bfloat16: bool = True
    """Whether training multiplies in bfloat16 on hardware that has it. Weights stay float32."""
    paths: bool = True
    """Whether the default and best recipes blend the embedding with rules, neighbourhoods, time and text."""
    text_model: str | None = None
    """A sentence encoder for the entities' names and descriptions: its name on a model hub, or its folder."""
    step: str | None = None
    """The window of a dated graph's forecasts, such as 6h, 1d or 1w. Unset, it is chosen from the times."""
    min_weight: float | None = bounded(None, at_least=0)
    """Lighter rows are never recommended, and are not learned as links. Unset, the middle of a scale of ratings."""

    missing: float = bounded(0.1, above=0, below=1)
    """The share of the true facts that is assumed to be absent from the data. Probabilities depend on it."""
    false_facts: str | None = None
    """A file of triples verified to be false. A probability then tells facts from triples like those."""

    ensemble: Schedule | None = None
    """How the parameter ensemble weighs its snapshots. none delivers the last iterate."""
    ensemble_start: int | None = bounded(None, at_least=0)
    """Epochs that get no weight in the ensemble."""
    growth: float = bounded(1.1, above=0)
    """The exponential schedule's ratio from one epoch's weight to the next."""
    trigger: float = 0.0
    """The triggered schedule starts once validation loss exceeds training loss by this much."""

    def __post_init__(self) -> None:
        step: object = self.step
        if isinstance(step, timedelta):
            object.__setattr__(self, "step", f"{step.total_seconds()}s")
        super().__post_init__()
        reals = _REALS_PER_NUMBER.get(self.model, 1)
        if self.dim is not None and self.dim % reals:
            raise InputError(f"dim counts real numbers, so {self.model} needs a multiple of {reals}, got {self.dim}")
        if self.ensemble_start is not None and self.epochs is not None and self.ensemble_start >= self.epochs:
            raise InputError(f"ensemble_start must be below epochs ({self.epochs}), got {self.ensemble_start}")
        if self.relation_weight and (self.strategy or ("kvsall" if self.recipe == "paper" else None)) == "kvsall":
            raise InputError("relation_weight needs a strategy that trains on single facts, and kvsall does not")

    @property
    def evidence_effort(self) -> float:
        """Multiplies the work on rules, the blend and the probabilities."""
        return self.effort * (_BEST_EVIDENCE_EFFORT if self.recipe == "best" else 1)

    def refuse_idle(self, *, folds: bool = False) -> None:
        """Refuse an option that the others leave without effect. For a new training: a saved run keeps its options."""
        paper = self.recipe == "paper"
        strategy = self.strategy or ("kvsall" if paper else None)
        if not paper:
            self.refuse("layer_norm", because="only the paper recipe has LayerNorm")
        if paper or (self.recipe == "default" and self.epochs is not None and not self.paths):
            self.refuse("effort", because="the epochs are fixed, and there are no trials or rules to spend it on")
        if paper or not self.paths:
            self.refuse("text_model", because="the embedding alone reads no text")
        if strategy in ("1vsall", "kvsall"):
            self.refuse("negatives", because=f"the {strategy} strategy scores all entities")
        if self.ensemble != "exponential":
            self.refuse("growth", because="it needs the exponential ensemble")
        if self.ensemble != "triggered":
            self.refuse("trigger", because="it needs the triggered ensemble")
        if self.ensemble == "none" and self.ensemble_start:
            self.refuse("ensemble_start", because="the ensemble is none")
        if self.false_facts is not None:
            self.refuse("missing", because="the probabilities follow the verified false triples")
        if self.holdout == 0:
            self.refuse("holdout_limit", because="holdout is 0")
        if self.holdout == 0 and not folds:
            self.refuse("holdout_relations", because="holdout is 0")
