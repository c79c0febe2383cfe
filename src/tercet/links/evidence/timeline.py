"""How often and how lately each known fact of a dated graph happened."""

from functools import cached_property

import numpy as np
import scipy.sparse

from tercet.graph.forecasts import step_numbers
from tercet.graph.index import reverse
from tercet.graph.recent import Recent
from tercet.links.evidence.knowledge import Knowledge

DECAYS = {"fast": 2.0, "slow": 0.8, "ever": 0.0}
"""An event counts as age^−decay. Age is in steps, and 1 at the last known event, so a gap in the data fades nothing."""
FAST, SLOW, EVER = range(3)
_RATE_SPANS, _LEAST_RATE = (2, 8, 64), 2e-3  # the spans are in steps
RATES = tuple(f"log_{of}_rate_{span}" for of in ("question", "head") for span in _RATE_SPANS)
_REMEMBERED_COUNTS = 1 << 22


class Timeline:
    """Its arrays follow the order of the facts in the index."""

    def __init__(self, knowledge: Knowledge) -> None:
        graph, self._known = knowledge.graph, knowledge.known
        assert graph.forecast is not None
        assert graph.facts.times is not None
        rows, self.positions = knowledge.occurrences
        self.times, self._step = graph.facts.times[rows], graph.forecast.step
        self._latest = float(self.times.max())
        self._ages = ages = 1 + (self._latest - self.times) / self._step
        counts = [np.bincount(self.positions, ages**-decay, len(self._known)) for decay in DECAYS.values()]
        self.counts = np.array(counts, np.float32)
        self.last_ages = np.full(len(self._known), np.inf)
        np.minimum.at(self.last_ages, self.positions, ages)
        self.heads, self.relations = self._known.keys_at(slice(None))
        self._recent_roles = Recent[np.ndarray](_REMEMBERED_COUNTS // self._known.entities)

    @cached_property
    def steps(self) -> np.ndarray:
        """Of each event."""
        return step_numbers(self.times, self._step).astype(np.int64)

    @cached_property
    def activity(self) -> np.ndarray:
        """(decays, entities): the counts of all that each entity took part in."""
        return np.array([np.bincount(self.heads, each, self._known.entities) for each in self.counts], np.float32)

    def last_time(self, position: int) -> float:
        return round(self._latest - float(self.last_ages[position] - 1) * self._step, 6)

    def role_activity(self, relation: int) -> np.ndarray:
        """(decays, entities): the counts of each as the tail of a directed relation."""
        return self._recent_roles.get(relation, self._count_role)

    def _count_role(self, relation: int) -> np.ndarray:
        order, starts = self._by_relation
        chosen = order[starts[reverse(relation)] : starts[reverse(relation) + 1]]
        counts = [np.bincount(self.heads[chosen], each[chosen], self._known.entities) for each in self.counts]
        return np.array(counts, np.float32)

    def log_rates(self, heads: np.ndarray, relations: np.ndarray) -> dict[str, np.ndarray]:
        """By the names in `RATES`: the distinct facts a step, lately, of each question and of its head."""
        starts, counts = self._known.spans(heads, relations)
        firsts = self._known.head_starts
        bounds = (starts, starts + counts), (firsts[heads], firsts[heads + 1])
        rates = np.concatenate(
            [self._running_rates[:, stops] - self._running_rates[:, starts] for starts, stops in bounds]
        )
        return dict(zip(RATES, np.log(rates.clip(min=0) + _LEAST_RATE), strict=True))

    def expected(self, heads: np.ndarray, relations: np.ndarray) -> np.ndarray:
        """Roughly how many answers each question will have in the next step."""
        rates = self.log_rates(heads, relations)
        return np.mean([np.exp(rates[name]) for name in RATES[: len(_RATE_SPANS)]], axis=0)

    def contacts(self, decay: int, most: int) -> scipy.sparse.csr_array:
        """(entities, entities): each entity's share of its events with each of its closest few."""
        pairs = scipy.sparse.coo_array(
            (self.counts[decay], (self.heads, self._known.tails)), (self._known.entities,) * 2
        )
        pairs = pairs.tocsr().tocoo()
        shares = pairs.data / self.activity[decay][pairs.row]
        kept = shares > 1 / most
        return scipy.sparse.csr_array((shares[kept], (pairs.row[kept], pairs.col[kept])), pairs.shape)

    @cached_property
    def _by_relation(self) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(self.relations, kind="stable")
        return order, np.searchsorted(self.relations[order], np.arange(self._known.directed_relations + 1))

    @cached_property
    def _running_rates(self) -> np.ndarray:
        steps = self.steps - self.steps.min()
        firsts = np.unique(self.positions * (steps.max() + 1) + steps, return_index=True)[1]
        positions, ages = self.positions[firsts], self._ages[firsts]
        # Divided by the weight of the steps so far, so that a short history does not look quiet.
        weights = [span * -np.expm1(-(steps.max() + 1) / span) for span in _RATE_SPANS]
        rates = [np.bincount(positions, np.exp((1 - ages) / span), len(self._known)) for span in _RATE_SPANS]
        rates = np.array(rates) / np.array(weights)[:, None]
        return np.pad(np.cumsum(rates, 1), ((0, 0), (1, 0)))
