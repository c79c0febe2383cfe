"""The answers to a query that is a tree."""

from typing import Any

import numpy as np
import pandas as pd

from tercet.graph.index import as_triples
from tercet.links.queries.chains import Link, best_chain, proofs
from tercet.links.queries.one_hop import goes_by_probability, likeliest
from tercet.links.queries.options import SearchOptions
from tercet.links.queries.patterns import Query, variables
from tercet.links.queries.search import Found, choose_search
from tercet.links.queries.table import Step, answer_frame, column_names, step
from tercet.links.queries.tree import Node
from tercet.links.run import Run
from tercet.links.suggestions import blank_nodes


def tree_answers(
    run: Run, query: Query, tree: Node, count: int, only: str | None, options: SearchOptions
) -> pd.DataFrame:
    known, search = run.scorer.known, choose_search(run, run.scorer, options, traced=True)
    count += query.offset
    found = certain = proofs(tree, known)
    known_answers = int(np.count_nonzero(certain.values))
    by_probability = goes_by_probability(tree, run.calibration, options)
    if only == "predicted" or (only is None and known_answers < count):
        found = _by_probability(run, tree, certain, count) if by_probability else search([tree])
    scores = search.scores(tree, found.values[0])
    is_predicted = (scores > 0) & (scores < 1) & ~run.scorer.knowledge.derived(blank_nodes)
    listed = np.flatnonzero(is_predicted | (scores >= 1) & (only != "predicted"))
    listed = listed[np.argsort(-scores[listed], kind="stable")[query.offset : count]].tolist()
    chains = [best_chain(tree, certain if scores[entity] == 1 else found, entity, known) for entity in listed]

    names = run.graph.entities
    further = {}
    for variable, column in column_names(query.selected, variables(query.group))[1].items():
        ids = (_binding(variable, chain) for chain in chains)
        further[column] = [None if id is None else names[id] for id in ids]
    steps = [[_step(run, link) for link in chain] for chain in chains]
    frame = answer_frame(run.graph, {"answer": [names[id] for id in listed]}, scores[listed], further, steps)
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


def _step(run: Run, link: Link) -> Step:
    directed = np.array([link[:3]])
    is_known = bool(run.scorer.known.contains(*directed.T)[0])
    return step(run.graph, as_triples(directed)[0].tolist(), is_known, link.score, link.against)
