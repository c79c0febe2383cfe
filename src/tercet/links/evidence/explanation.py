"""The chains of known facts that support a triple."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from tercet.graph.index import FactIndex, base_relation, directed_id, forwards_if_undirected, is_backwards, reverse
from tercet.links.evidence.knowledge import Knowledge
from tercet.links.evidence.rules import Rules, RuleTree
from tercet.links.evidence.source import Reason, reason
from tercet.links.lookup import Lookup

_NEIGHBOURS_NAMED = 3


class _Chain(NamedTuple):
    """From the triple's head to its tail."""

    steps: tuple[int, ...]
    entities: tuple[int, ...]


def explain(
    rules: Rules, tree: RuleTree, known: FactIndex, lookup: Lookup, triple: list[int], top: int
) -> list[dict[str, Any]]:
    """A row for each chain: one for each rule first, from the most confident down, and then their further chains."""
    confidence = rules.confidence
    rule_of: dict[_Chain, int] = {}
    for chain, rule in _chains(rules, tree, known, triple):
        steps = forwards_if_undirected(np.array(chain.steps), lookup.graph.undirected).tolist()
        chain = chain._replace(steps=tuple(steps))
        if chain not in rule_of or confidence[rule] >= confidence[rule_of[chain]]:
            rule_of[chain] = rule

    # Among one rule's chains, those through less connected entities say more.
    ordered = sorted(
        rule_of, key=lambda chain: (-confidence[rule_of[chain]], known.degrees[list(chain.entities)].sum())
    )
    best_of_body: dict[tuple[int, ...], _Chain] = {}
    for chain in ordered:
        best_of_body.setdefault(chain.steps, chain)
    ordered.sort(key=lambda chain: chain != best_of_body[chain.steps])
    return [
        _named(chain, lookup)
        | {"confidence": float(confidence[rule_of[chain]]), "support": int(rules.support[rule_of[chain]])}
        for chain in ordered[:top]
    ]


def by_likeness(
    kind: str,
    knowledge: Knowledge,
    lookup: Lookup,
    triple: list[int],
    similarities: Callable[[int, np.ndarray], np.ndarray],
    how: Callable[[int, int], str],
) -> list[Reason]:
    """That head and tail are alike, or that a known fact has, in place of one of them, an entity that is like it.

    `similarities` are above 0 where they are worth saying, and `how` says what two such entities have in common.
    """
    (head, relation, tail), label = triple, lookup.entities.label
    found: list[tuple[float, int, int, list[int] | None]] = []
    if head != tail:
        found.append((similarities(head, np.array([tail]))[0], head, tail, None))
    for one, other, backwards in ((head, tail, True), (tail, head, False)):
        peers = knowledge.known.answers(np.array([other]), np.array([directed_id(relation, backwards)]))[1]
        if len(peers := peers[peers != one]):
            merits = similarities(one, peers)
            peer = int(peers[merits.argmax()])
            found.append((merits.max(), one, peer, [peer, relation, other] if backwards else [other, relation, peer]))
    rows = []
    for merit, one, peer, fact in sorted(found, key=lambda each: -each[0]):
        if merit > 0:
            text, facts = f"{label(one)} and {label(peer)} {how(one, peer)}", []
            if fact is not None:
                named = _named(_Chain((directed_id(relation),), (fact[0], fact[2])), lookup)
                text, facts = f"{text}, and {named['chain']}", named["facts"]
            rows.append(reason(kind, text, facts, len(facts)))
    return rows


def shared_neighbours(known: FactIndex, lookup: Lookup, triple: list[int]) -> str:
    """What can be said where no rule has a chain, as between hubs, whose paths are too many to follow."""
    ends = triple[0], triple[2]
    around = (known.tails[slice(*known.head_starts[end : end + 2])] for end in ends)
    shared = np.setdiff1d(np.intersect1d(*around), ends)
    if not len(shared):
        return "no chain of known facts: only the embedding and the counts of facts suggest it"
    rarest = shared[np.argsort(known.degrees[shared], kind="stable")[:_NEIGHBOURS_NAMED]]
    more = f" and {len(shared) - len(rarest):,} more" if len(shared) > len(rarest) else ""
    return f"both are linked to {', '.join(map(lookup.entities.label, rarest))}{more}"


def _chains(rules: Rules, tree: RuleTree, known: FactIndex, triple: list[int]) -> list[tuple[_Chain, int]]:
    """Each chain that a rule of either direction follows, with that rule."""
    head, relation, tail = triple
    found = []
    for start, backwards, end in ((head, False, tail), (tail, True, head)):
        for paths in tree.walk(known, np.array([start]), np.array([directed_id(relation, backwards)])):
            for branch in paths.branches[paths.ends == end].tolist():
                rule = int(paths.rules[branch])
                entities = (*(int(visited[branch]) for visited in paths.trail), end)
                steps = tuple(rules.bodies[rule, : len(paths.trail)].tolist())
                if backwards:
                    steps, entities = tuple(map(reverse, steps[::-1])), entities[::-1]
                found.append((_Chain(steps, entities), rule))
    return found


def named_step(head: int, step: int, tail: int, lookup: Lookup) -> dict[str, Any]:
    return _named(_Chain((step,), (head, tail)), lookup)


def _named(chain: _Chain, lookup: Lookup) -> dict[str, Any]:
    words, rule, facts = [lookup.entities.label(chain.entities[0])], [], []
    for step, (start, end) in zip(chain.steps, pairwise(chain.entities), strict=True):
        relation = base_relation(step)
        label = lookup.relations.label(relation)
        if is_backwards(step):
            words.append(f"<-[{label}]-")
            rule.append(f"^{label}")
            facts.append((end, relation, start))
        else:
            words.append(f"-[{label}]-" if relation in lookup.graph.undirected else f"-[{label}]->")
            rule.append(label)
            facts.append((start, relation, end))
        words.append(lookup.entities.label(end))
    return {"chain": " ".join(words), "rule": " / ".join(rule), "facts": lookup.graph.named(np.array(facts))}
