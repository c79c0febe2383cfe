"""Joining further facts, which come with their own lists of names, to a graph."""

from dataclasses import replace

import numpy as np

from tercet.errors import InputError
from tercet.graph.attributes import Attribute
from tercet.graph.graph import Facts, Graph, Kinds
from tercet.graph.names import Names


def extended(graph: Graph, additions: Graph) -> tuple[Graph, Facts]:
    """The graph with the additions' names and descriptions after its own, and their facts in its ids."""
    entities, entity_ids = _merged(Names.within(graph, graph.entities, "entity"), additions.entities)
    relations, relation_ids = _merged(Names.within(graph, graph.relations, "relation"), additions.relations)
    heads, links, tails = additions.facts.triples.T
    facts = replace(
        additions.facts, triples=np.stack([entity_ids[heads], relation_ids[links], entity_ids[tails]], axis=1)
    )
    if graph.clock is None:
        facts = replace(facts, times=None)
    elif additions.clock not in (None, graph.clock):
        raise InputError(f"the run counts time in {graph.clock}s, and the new facts in {additions.clock}s")

    types = dict(graph.types)
    for name, members in additions.types.items():
        types[name] = list(dict.fromkeys([*types.get(name, []), *members]))
    attributes = dict(graph.attributes)
    for name, attribute in additions.attributes.items():
        attributes[name] = _joined(attributes.get(name), replace(attribute, entities=entity_ids[attribute.entities]))
    newly_undirected = [int(id) for id in relation_ids[list(additions.undirected)] if id >= len(graph.relations)]
    grown = replace(
        with_entities(graph, entities),
        relations=relations,
        undirected=(*graph.undirected, *newly_undirected),
        attributes=attributes,
        labels=graph.labels | additions.labels,
        types=types,
        rdf=graph.rdf.joined(additions.rdf) if graph.rdf and additions.rdf else graph.rdf or additions.rdf,
    )
    return grown, facts


def with_entities(graph: Graph, entities: list[str]) -> Graph:
    """The list must start with the graph's own."""
    return replace(graph, entities=entities, kinds=graph.kinds and _kinds(graph.kinds, entities))


def _merged(old: Names, added: list[str]) -> tuple[list[str], np.ndarray]:
    """All names, and the id of each added one. A label stands for its name."""
    fresh = {name: at for at, name in enumerate((name for name in added if not old.matches(name)), len(old))}
    return [*old.names, *fresh], np.array([fresh[name] if name in fresh else old.id(name) for name in added], np.int32)


def _kinds(kinds: Kinds, entities: list[str]) -> Kinds:
    """A new entity's name starts with its kind."""
    found = []
    for name in entities[len(kinds.of_entity) :]:
        fitting = [at for at, kind in enumerate(kinds.names) if name.startswith(f"{kind}:")]
        if not fitting:
            raise InputError(f"the new entity {name!r} has no kind: write it as {kinds.names[0]}:{name} or the like")
        found.append(max(fitting, key=lambda at: len(kinds.names[at])))
    return Kinds(kinds.names, np.concatenate([kinds.of_entity, np.array(found, np.int32)]))


def _joined(old: Attribute | None, new: Attribute) -> Attribute:
    if old is None:
        return new
    if bool(old.texts) != bool(new.texts):  # numbers among texts, or the reverse: the first reading stands
        return old
    values = new.values + len(old.texts) if new.texts else new.values
    entities = np.concatenate([old.entities, new.entities])
    return replace(old, entities=entities, values=np.concatenate([old.values, values]), texts=old.texts + new.texts)
