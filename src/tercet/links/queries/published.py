"""The queries of a folder in BetaE's format, in a run's ids."""

from typing import Any, NamedTuple

import numpy as np

from tercet.errors import InputError
from tercet.graph.index import FactIndex, directed_id, reverse
from tercet.graph.names import Names
from tercet.io.betae import QueryFolder
from tercet.links.lookup import Lookup
from tercet.links.queries.shapes import SHAPES, Case
from tercet.links.queries.tree import And, Entity, Node, Not, Or, Step, outline

_UNION, _NEGATION = -1, -2


class Alignment(NamedTuple):
    """The run's id for each of the folder's entities, and its directed relation for each of the folder's."""

    entities: np.ndarray
    relations: np.ndarray


def align(folder: QueryFolder, lookup: Lookup, known: FactIndex, split: str) -> Alignment:
    """By name; or by number, for a run that was trained on the folder's id triples as they are.

    A run that knows one of the facts that the split's queries hold out is refused.
    """
    numbers = [str(id) for id in range(2 * len(folder.relations))]
    if numbered := set(lookup.graph.relations) == set(numbers):
        relations = directed_id(lookup.relations.ids(numbers))
    else:
        forward = directed_id(_ids(folder.relations, lookup.relations, "relations", folder))
        relations = np.stack([forward, reverse(forward)], axis=1).ravel()
    names = [str(id) for id in range(len(folder.entities))] if numbered else folder.entities
    entities = _ids(names, lookup.entities, "entities", folder)

    def is_known(facts: np.ndarray) -> np.ndarray:
        heads, directed, tails = entities[facts[:, 0]], directed_id(facts[:, 1]), entities[facts[:, 2]]
        return known.contains(heads, relations[directed], tails) | known.contains(
            tails, relations[reverse(directed)], heads
        )

    train = folder.facts("train")
    if numbered and not is_known(train).all():  # numbers line up with any other set's, and mean something else there
        raise InputError("the run was trained on other id triples than this query set's", folder.path)
    taught = set(map(tuple, train.tolist()))
    for part in ("valid", "test") if split == "test" else ("valid",):
        facts = folder.facts(part)
        if leaked := [fact for fact in map(tuple, facts[is_known(facts)].tolist()) if fact not in taught]:
            head, relation, tail = leaked[0]
            example = folder.entities[head], folder.relations[relation], folder.entities[tail]
            cause = (
                f"the run was trained on {len(leaked):,} of the query set's held-out {part} facts, such as {example}"
            )
            raise InputError(f"{cause}; train on the set's own splits, without --refit", folder.path)
    return Alignment(entities, relations)


def read_cases(folder: QueryFolder, split: str, alignment: Alignment) -> list[Case]:
    names, cases = {outline(tree): name for name, tree in SHAPES.items()}, []
    for query, easy, hard in folder.entries(split):
        try:
            tree = _tree(query, alignment)
            shape = names.get(outline(tree))
        except TypeError, ValueError, IndexError:
            cause = f"{query} is not a query over this set's entities and relations"
            raise InputError(cause, folder.file(f"{split}-queries.pkl")) from None
        # BetaE's own sets repeat each union by De Morgan's law, for models that have no union.
        if shape is not None:
            cases.append(Case(shape, tree, alignment.entities[easy], alignment.entities[hard]))
        elif not _is_de_morgan(tree):
            raise InputError(f"{query} has none of the 14 standard shapes", folder.file(f"{split}-queries.pkl"))
    return cases


def _is_de_morgan(tree: Node) -> bool:
    return isinstance(tree.source if isinstance(tree, Step) else tree, Not)


def _tree(query: Any, alignment: Alignment) -> Node:
    """A query is an entity, (query, relations and negations), (queries..., (union,)) or (queries...)."""
    if isinstance(query, int):
        return Entity(_aligned(query, alignment.entities))
    *parts, last = query
    if last == (_UNION,):
        return Or(tuple(_tree(part, alignment) for part in parts))
    if not all(isinstance(item, int) for item in last):
        return And(tuple(_tree(part, alignment) for part in query))
    (source,) = parts
    tree = _tree(source, alignment)
    for item in last:
        tree = Not(tree) if item == _NEGATION else Step(tree, _aligned(item, alignment.relations))
    return tree


def _aligned(id: int, ids: np.ndarray) -> int:
    if id < 0:
        raise IndexError(id)
    return int(ids[id])


def _ids(wanted: list[str], names: Names, kind: str, folder: QueryFolder) -> np.ndarray:
    ids = [names.find(name) for name in wanted]
    if missing := [name for name, id in zip(wanted, ids, strict=True) if id is None]:
        cause = f"the run lacks {len(missing):,} of the query set's {len(wanted):,} {kind}, such as {missing[0]!r}"
        raise InputError(f"{cause}; train on the set's own graph", folder.path)
    return np.array(ids, np.int64)
