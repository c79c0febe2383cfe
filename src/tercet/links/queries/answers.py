"""From the text of a query to a table of its answers, by name."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from tercet.errors import InputError
from tercet.links.queries.chains import Link, best_chain, proofs
from tercet.links.queries.options import SearchOptions
from tercet.links.queries.planning import plan, variables
from tercet.links.queries.search import choose_search
from tercet.links.queries.syntax import parse

if TYPE_CHECKING:
    from tercet.links.predictor import LinkPredictor

_DEFAULT_TOP = 10
_COLUMNS = ("answer", "score", "known", "chain", "steps")


def answer(
    model: "LinkPredictor", text: str, top: int | None, only: str | None, options: SearchOptions
) -> pd.DataFrame:
    """The best answers, the known ones first. `attrs["known_answers"]` counts those, listed or not."""
    if only not in (None, "known", "predicted"):
        raise InputError(f"only must be known or predicted, got {only!r}")
    query, known = parse(text, model.lookup), model.scorer.known
    tree, search = plan(query), choose_search(model.run, model.scorer, options, traced=True)
    count = min((limit for limit in (top, query.limit) if limit is not None), default=_DEFAULT_TOP)

    found = certain = proofs(tree, known)
    known_answers = int(np.count_nonzero(certain.values))
    if only == "predicted" or (only is None and known_answers < count):
        found = search([tree])
    scores = search.scores(tree, found.values[0])
    listed = np.flatnonzero((scores > 0) & ((scores < 1) | (only != "predicted")))
    listed = listed[np.argsort(-scores[listed], kind="stable")[:count]].tolist()
    chains = [best_chain(tree, certain if scores[entity] == 1 else found, entity, known) for entity in listed]

    named: dict[str, list[Any]] = {"answer": listed}
    for variable in variables(query.group):
        if variable != query.selected:
            taken = variable in _COLUMNS or variable.endswith("_label")
            named["?" * taken + variable] = [_binding(variable, chain) for chain in chains]
    entities = model.lookup.entities
    names = {column: [None if id is None else entities.names[id] for id in ids] for column, ids in named.items()}
    steps = [[_step(model, link) for link in chain] for chain in chains]
    columns = {"answer": None, "score": scores[listed], "known": scores[listed] == 1, **names}
    columns |= {"chain": [_text(model.run.graph.labels, chain) for chain in steps], "steps": steps}
    if model.run.graph.labels:
        for column, ids in named.items():
            columns[f"{column}_label"] = [None if id is None else entities.label(id) for id in ids]
    frame = pd.DataFrame(columns)
    frame.attrs["known_answers"] = known_answers
    return frame


def _binding(variable: str, chain: list[Link]) -> int | None:
    """None for a variable of a union's other branch."""
    return next((link.head for link in chain if link.variable == variable and not link.against), None)


def _step(model: "LinkPredictor", link: Link) -> dict[str, Any]:
    head, tail = (link.tail, link.head) if link.relation % 2 else (link.head, link.tail)
    return {
        "head": model.entities[head],
        "relation": model.relations[link.relation // 2],
        "tail": model.entities[tail],
        "known": bool(model.scorer.known.contains(*np.array([link[:3]]).T)[0]),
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
