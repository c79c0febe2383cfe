"""The chains of known facts that support a triple."""

from typing import Any

import numpy as np

from tercet.links.evidence.rule_evidence import RuleEvidence
from tercet.links.lookup import Lookup


def explain(witness: RuleEvidence, lookup: Lookup, triple: list[int], top: int) -> list[dict[str, Any]]:
    """A row for each chain: one for each rule first, from the most confident down, and then their further chains."""
    head, relation, tail = triple
    rules, confidence = witness.rules, witness.rules.confidence
    chains: dict[tuple[tuple[int, ...], tuple[int, ...]], int] = {}  # (steps, entities) from head to tail -> rule
    for start, directed, end in ((head, 2 * relation, tail), (tail, 2 * relation + 1, head)):
        for paths in witness.tree.walk(witness.facts, np.array([start]), np.array([directed])):
            for branch in paths.branches[paths.ends == end].tolist():
                rule = int(paths.rules[branch])
                entities = (*(int(visited[branch]) for visited in paths.trail), end)
                steps = tuple(rules.bodies[rule, : len(paths.trail)].tolist())
                if directed % 2:
                    steps, entities = tuple(step ^ 1 for step in steps[::-1]), entities[::-1]
                if confidence[rule] >= confidence[chains.setdefault((steps, entities), rule)]:
                    chains[steps, entities] = rule

    # Among one rule's chains, those through less connected entities say more.
    degrees = witness.facts.degrees
    ordered = sorted(chains, key=lambda chain: (-confidence[chains[chain]], degrees[list(chain[1])].sum()))
    firsts = set({steps: (steps, entities) for steps, entities in reversed(ordered)}.values())
    rows = []
    for steps, entities in sorted(ordered, key=lambda chain: chain not in firsts)[:top]:
        rule = chains[steps, entities]
        links = [
            (a, step // 2, b)[:: -1 if step % 2 else 1]
            for a, step, b in zip(entities, steps, entities[1:], strict=False)
        ]
        named = lookup.columns(np.array(links))
        labels = [lookup.relations.label(step // 2) for step in steps]
        arrows = [f"<-[{label}]-" if step % 2 else f"-[{label}]->" for step, label in zip(steps, labels, strict=True)]
        stops = [lookup.entities.label(entity) for entity in entities]
        rows.append(
            {
                "chain": " ".join(
                    [stops[0], *(f"{arrow} {stop}" for arrow, stop in zip(arrows, stops[1:], strict=True))]
                ),
                "confidence": float(confidence[rule]),
                "support": int(rules.support[rule]),
                "rule": " / ".join("^" * (step % 2) + label for step, label in zip(steps, labels, strict=True)),
                "facts": list(zip(named["head"], named["relation"], named["tail"], strict=True)),
            }
        )
    return rows
