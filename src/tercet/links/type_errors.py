"""Known facts that give an entity two traits that do not go together. A trait is a type, or a role in a relation.

Such a clash involves several facts, and most of them are sound: a singer who is typed as a song still sings. So one
trait takes the blame for each clash, and only its facts are reported.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, eye_array, vstack

from tercet.graph.graph import Graph
from tercet.graph.index import base_relation, both_directions, directed_id, is_backwards
from tercet.graph.ontology import SUBCLASS, Ontology, truths, typing_relation
from tercet.graph.sorts import set_marks
from tercet.links.lookup import Lookup

# Two traits clash if chance would bring them together in so many entities, and at most this share of those have both.
_LEAST_EXPECTED, _MOST_OF_EXPECTED = 16, 0.25
_FEW, _FEW_SHARE = 3, 0.02  # errors are few, too: so many, or this share of the commoner trait
_STATED = 100.0  # the gravity of a broken statement. Counts add log(expected / found), which is far less


class Fault(NamedTuple):
    gravity: float
    reason: str


def type_errors(graph: Graph, lookup: Lookup) -> dict[int, Fault]:
    """By the fact's place in `graph.facts`, which must be distinct."""
    ontology, typing = Ontology(graph), typing_relation(graph)
    if typing is None and not Ontology.is_stated_in(graph):
        return {}
    faults = dict(_hierarchy_errors(ontology, lookup))
    traits = _Traits(graph, typing, lookup)
    clashes = list(_clashes(traits, ontology, lookup))
    involvement = np.zeros(len(graph.facts))
    for entity, pair, _ in clashes:
        for trait in pair:
            facts = traits.facts(entity, trait)
            involvement[facts] += 1 / len(facts)

    def suspicion(entity: int, trait: int) -> tuple[float, int]:
        """How many clashes go with each of its facts, and then how ordinary the entity would be without it."""
        return round(involvement[traits.facts(entity, trait)].mean(), 6), traits.peers_without(entity, trait)

    for entity, pair, fault in clashes:
        facts = traits.facts(entity, max(pair, key=lambda trait: suspicion(entity, trait)))
        shared = Fault(fault.gravity / len(facts), fault.reason)  # the more facts agree, the less each is in doubt
        for fact in facts.tolist():
            faults[fact] = max(faults.get(fact, shared), shared)
    return faults


class _Traits:
    """Role r is trait r, and the class c is trait `roles` + c."""

    def __init__(self, graph: Graph, typing: int | None, lookup: Lookup) -> None:
        self.roles, self._lookup = 2 * len(graph.relations), lookup
        heads, relations, tails = both_directions(graph.facts.triples).astype(np.int64).T
        is_type = relations == (-1 if typing is None else directed_id(typing))
        traits, count = np.where(is_type, self.roles + tails, relations), self.roles + len(graph.entities)
        self.table = truths(heads, traits, (len(graph.entities), count))
        order = np.argsort(heads * count + traits, kind="stable")
        self._keys, self._facts = (heads * count + traits)[order], order % len(graph.facts)
        self._marks = set_marks(count)
        self._profiles = self.table @ self._marks, self.table @ (self._marks * (np.arange(count) < self.roles))
        self._counts = [Counter(profiles.tolist()) for profiles in self._profiles]

    def facts(self, entity: int, trait: int) -> np.ndarray:
        key = entity * self.table.shape[1] + trait
        return self._facts[slice(*np.searchsorted(self._keys, [key, key + 1]))]

    def peers_without(self, entity: int, trait: int) -> int:
        """How many entities have just its other traits. A wrong type replaces another, so there only roles count."""
        if trait < self.roles:
            return self._counts[0][int(self._profiles[0][entity] - self._marks[trait])]
        return self._counts[1][int(self._profiles[1][entity])]

    def text(self, trait: int) -> str:
        if trait >= self.roles:
            return f"of type {self._lookup.entities.label(trait - self.roles)}"
        return (
            f"the {'tail' if is_backwards(trait) else 'head'} of {self._lookup.relations.label(base_relation(trait))}"
        )


def _clashes(traits: _Traits, ontology: Ontology, lookup: Lookup) -> Iterator[tuple[int, tuple[int, int], Fault]]:
    """Each entity that has two clashing traits, with those two."""
    holders = csr_array(traits.table.T)
    together, sizes = (holders.astype(np.int64) @ traits.table).tocoo(), holders.sum(1)
    first, second, found = (part[together.row < together.col] for part in (*together.coords, together.data))
    is_typed = traits.table[:, traits.roles :].sum(1) > 0
    typed_sizes = holders @ is_typed.astype(np.int64)
    expected = typed_sizes[first] * typed_sizes[second] / max(1, is_typed.sum())
    is_rare = (second >= traits.roles) & (expected >= _LEAST_EXPECTED) & (found <= _MOST_OF_EXPECTED * expected)
    is_rare &= found <= np.maximum(_FEW, _FEW_SHARE * np.maximum(sizes[first], sizes[second]))
    # What each trait makes its holder an instance of.
    classes = csr_array(vstack([ontology.required, eye_array(ontology.size, dtype=bool)])) @ ontology.above
    is_disjoint = (classes[first] @ ontology.disjoint).multiply(classes[second]).sum(1) > 0
    demands, is_foreign = defaultdict(list), np.zeros(len(first), bool)
    for demand in ontology.demands:
        breaks = (first == demand.role) & np.append(np.zeros(traits.roles, bool), demand.foreign)[second]
        is_foreign |= breaks
        if breaks.any():
            strangers = ontology.strangers_to(demand)
            for at in np.flatnonzero(breaks).tolist():
                demands[at].append((demand.wanted, strangers))

    for at in np.flatnonzero(is_rare | is_disjoint | is_foreign).tolist():
        pair = one, other = int(first[at]), int(second[at])
        rarity = float(np.log(max(expected[at] / found[at], 1)))
        statement = _disjointness(ontology, lookup, traits, pair) if is_disjoint[at] else None
        for entity in np.intersect1d(holders[[one]].indices, holders[[other]].indices).tolist():
            text = f"{lookup.entities.label(entity)} is {traits.text(one)} and {traits.text(other)}"
            unmet = (_requirement(lookup, one, wanted) for wanted, strangers in demands[at] if strangers[entity])
            if broken := statement or next(unmet, None):
                yield entity, pair, Fault(_STATED + rarity, f"{text}, which breaks {broken}")
            elif is_rare[at]:
                counts = f"chance would give both to {expected[at]:,.0f} entities, and the data to {found[at]:,}"
                yield entity, pair, Fault(rarity, f"{text}: {counts}")


def _disjointness(ontology: Ontology, lookup: Lookup, traits: _Traits, pair: tuple[int, int]) -> str | None:
    """The statements by which no entity can have both traits."""
    options = (
        [trait - traits.roles] if trait >= traits.roles else ontology.required[[trait]].indices for trait in pair
    )
    for classes in product(*options):
        if statement := _disjoint_above(ontology, lookup, *classes):
            roles = [_requirement(lookup, *each) for each in zip(pair, classes, strict=True) if each[0] < traits.roles]
            return " with ".join([*roles, statement])
    return None


def _disjoint_above(ontology: Ontology, lookup: Lookup, one: int, other: int) -> str | None:
    ones, others = ontology.above[[one]].indices, ontology.above[[other]].indices
    rows, columns = ontology.disjoint[ones][:, others].nonzero()
    if not len(rows):
        return None
    return f"[{lookup.entities.label(ones[rows[0]])} owl:disjointWith {lookup.entities.label(others[columns[0]])}]"


def _requirement(lookup: Lookup, role: int, wanted: int) -> str:
    statement = "rdfs:range" if is_backwards(role) else "rdfs:domain"
    return f"[{lookup.relations.label(base_relation(role))} {statement} {lookup.entities.label(wanted)}]"


def _hierarchy_errors(ontology: Ontology, lookup: Lookup) -> Iterator[tuple[int, Fault]]:
    """The subclass facts that put a class under two disjoint ones, at the highest class that is so left empty."""
    triples, label = ontology.graph.facts.triples, lookup.entities.label
    is_empty = ontology.excluded.multiply(ontology.above).sum(1) > 0
    is_subclass = triples[:, 1] == ontology.relation_ids.get(SUBCLASS, -1)
    for fact in np.flatnonzero(is_subclass & is_empty[triples[:, 0]] & ~is_empty[triples[:, 2]]).tolist():
        child, _, parent = triples[fact].tolist()
        if statement := _disjoint_above(ontology, lookup, parent, child):
            yield fact, Fault(_STATED, f"{label(child)} can have no instance, as that would break {statement}")
