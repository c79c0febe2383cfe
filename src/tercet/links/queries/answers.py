"""From the text of a query to a table of its answers, by name."""

from typing import Any

import numpy as np
import pandas as pd

from tercet.errors import InputError
from tercet.graph.index import base_relation, is_backwards
from tercet.links.lookup import Lookup
from tercet.links.queries.chains import Link, best_chain, proofs
from tercet.links.queries.one_hop import goes_by_probability, likeliest
from tercet.links.queries.options import SearchOptions
from tercet.links.queries.planning import plan, variables
from tercet.links.queries.search import Found, choose_search
from tercet.links.queries.syntax import parse
from tercet.links.run import Run

_DEFAULT_TOP = 10
_COLUMNS = ("answer", "score", "known", "chain", "steps")


def answer(
    run: Run, lookup: Lookup, text: str, top: int | None, only: str | None, options: SearchOptions
) -> pd.DataFrame:
    """The best answers, the known ones first. `attrs["known_answers"]` counts those, listed or not."""
    if only not in (None, "known", "predicted"):
        raise InputError(f"only must be known or predicted, got {only!r}")
    query, known = parse(text, lookup), run.scorer.known
    tree, search = plan(query), choose_search(run, run.scorer, options, traced=True)
    count = min((limit for limit in (top, query.limit) if limit is not None), default=_DEFAULT_TOP)

    found = certain = proofs(tree, known)
    known_answers = int(np.count_nonzero(certain.values))
    by_probability = goes_by_probability(tree, run.calibration, options)
    if only == "predicted" or (only is None and known_answers < count):
        found = _by_probability(run, tree, certain, count) if by_probability else search([tree])
    scores = search.scores(tree, found.values[0])
    listed = np.flatnonzero((scores > 0) & ((scores < 1) | (only != "predicted")))
    listed = listed[np.argsort(-scores[listed], kind="stable")[:count]].tolist()
    chains = [best_chain(tree, certain if scores[entity] == 1 else found, entity, known) for entity in listed]

    named: dict[str, list[Any]] = {"answer": listed}
    for variable in variables(query.group):
        if variable != query.selected:
            taken = variable in _COLUMNS or variable.endswith("_label")
            named["?" * taken + variable] = [_binding(variable, chain) for chain in chains]
    entities = lookup.entities
    names = {column: [None if id is None else entities.names[id] for id in ids] for column, ids in named.items()}
    steps = [[_step(run, link) for link in chain] for chain in chains]
    columns = {"answer": None, "score": scores[listed], "known": scores[listed] == 1, **names}
    columns |= {"chain": [_text(run.graph.labels, chain) for chain in steps], "steps": steps}
    if run.graph.labels:
        for column, ids in named.items():
            columns[f"{column}_label"] = [None if id is None else entities.label(id) for id in ids]
    frame = pd.DataFrame(columns)
    frame.attrs["known_answers"] = known_answers
    if by_probability:
        frame.attrs["probability"] = f"a predicted answer's score is its {run.calibration}"
    return frame


def _by_probability(run: Run, tree: Any, certain: Found, count: int) -> Found:
    values = certain.values + likeliest(run.scorer, run.calibration, [tree], count)
    return Found(values, certain.parts, np.full(values.shape, tree.source.id))


def _binding(variable: str, chain: list[Link]) -> int | None:
    """None for a variable of a union's other branch."""
    return next((link.head for link in chain if link.variable == variable and not link.against), None)


def _step(run: Run, link: Link) -> dict[str, Any]:
    head, tail = (link.tail, link.head) if is_backwards(link.relation) else (link.head, link.tail)
    return {
        "head": run.graph.entities[head],
        "relation": run.graph.relations[base_relation(link.relation)],
        "tail": run.graph.entities[tail],
        "known": bool(run.scorer.known.contains(*np.array([link[:3]]).T)[0]),
        "score": link.score,
        "against": link.against,
    }


def _text(labels: dict[str, str], steps: list[dict[str, Any]]) -> str:
    def written(step: dict[str, Any]) -> str:
        head, relation, tail = (labels.get(step[part], step[part]) for part in ("head", "relation", "tail"))
        mark = "known" if step["known"] else f"predicted {step['score']:.2g}"
        return f"{head} -[{relation}]-> {tail} ({mark})"

    support, objections = (", ".join(written(s) for s in steps if s["against"] == side) for side in (False, True))
    return f"{support}; unless {objections}" if objections else support
