"""MRR and Hits on the hard answers of multi-hop queries, by shape."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tercet.errors import InputError
from tercet.io.betae import open_folder
from tercet.links.completion import cheap_shortlist
from tercet.links.lookup import Lookup
from tercet.links.queries.one_hop import goes_by_probability, likeliest
from tercet.links.queries.options import QuerySetOptions
from tercet.links.queries.published import align, read_cases
from tercet.links.queries.search import Search, choose_search
from tercet.links.queries.shapes import NEGATIVE, POSITIVE, SHAPES, Case, generate
from tercet.links.queries.tree import Node, Step, children
from tercet.links.ranking import metrics
from tercet.links.run import Run
from tercet.links.scoring.calibration import Calibration
from tercet.links.scoring.scorer import Scorer
from tercet.paths import PathLike
from tercet.progress import Progress

_GENERATED_PER_SHAPE, _LISTED = 500, 10
_CELLS_AT_ONCE = 1 << 23  # of one node's values


def evaluate_queries(
    run: Run,
    lookup: Lookup,
    folder: PathLike | None,
    split: str,
    last: bool,
    options: QuerySetOptions,
    progress: Progress,
) -> dict[str, Any]:
    """A query counts once, with the mean over its hard answers; a shape counts once, with the mean over its queries."""
    if split not in ("valid", "test"):
        raise InputError(f"queries are ranked on the valid or test split, got {split!r}")
    cases, candidates = _cases(run, lookup, folder, split, options)

    def measured(scorer: Scorer, calibration: Calibration | None = None) -> dict[str, Any]:
        search, by_shape = choose_search(run, scorer, options), []
        for shape, group in cases.items():
            progress.say(f"ranking {len(group):,} queries of shape {shape}")
            ordering = calibration if goes_by_probability(group[0].tree, calibration, options) else None
            by_query = [metrics(ranks) for ranks in hard_ranks(search, group, candidates, ordering)]
            by_shape.append({"shape": shape, "queries": len(group), **_mean(by_query)})
        families = {
            name: _mean(rows)
            for name, shapes in (("positive", POSITIVE), ("negation", NEGATIVE))
            if (rows := [row for row in by_shape if row["shape"] in shapes])
        }
        return {"method": options.method, "beam": search.beam, **_mean(by_shape), **families, "by_shape": by_shape}

    result: dict[str, Any] = {"split": split, "queries": sum(map(len, cases.values()))}
    result |= measured(run.measured_scorer, run.measured_calibration)
    result["shapes_without_queries"] = [shape for shape in options.shapes or SHAPES if shape not in cases]
    result["measured_before_refit"] = run.refit is not None
    if last:
        if run.measured_scorer.blend is not None:
            result["embedding"] = measured(Scorer(run.split.graph, run.measured_scorer.model))
        result["last_iterate"] = measured(Scorer(run.split.graph, run.embedding.last))
    return result


def hard_ranks(
    search: Search, cases: Sequence[Case], candidates: np.ndarray, calibration: Calibration | None = None
) -> list[np.ndarray]:
    """For queries of one shape, each hard answer's rank among the candidates (a mask) that are no answer at all.

    With a `calibration`, they are of one hop: the answers that `query` lists lead, in their order, and the rest follow.
    """
    ranks: dict[int, np.ndarray] = {}
    # Queries with the same relations tend to need the same rows.
    order = sorted(range(len(cases)), key=lambda number: _relations(cases[number].tree))
    size = max(1, _CELLS_AT_ONCE // len(candidates))
    for start in range(0, len(order), size):
        batch = order[start : start + size]
        trees = [cases[number].tree for number in batch]
        rows = np.array([search.scores(*pair) for pair in zip(trees, search(trees).values, strict=True)])
        if calibration is not None:
            listed = likeliest(search.atoms.scorer, calibration, trees, max(_LISTED, cheap_shortlist(len(candidates))))
            rows = np.where(rows == 1, 2, np.where(listed > 0, 1 + listed, rows))
        for number, scores in zip(batch, rows, strict=True):
            (*_, easy, hard), is_rival = cases[number], candidates.copy()
            is_rival[easy] = is_rival[hard] = False
            rivals = np.sort(scores[is_rival])
            behind, not_ahead = (np.searchsorted(rivals, scores[hard], side) for side in ("left", "right"))
            ranks[number] = 1 + len(rivals) - (behind + not_ahead) / 2
    return [ranks[number] for number in range(len(cases))]


def _cases(
    run: Run, lookup: Lookup, folder: PathLike | None, split: str, options: QuerySetOptions
) -> tuple[dict[str, list[Case]], np.ndarray]:
    """The queries by shape, and a mask of the entities that they rank."""
    graph, rng = run.split.graph, np.random.default_rng(options.seed)
    if unknown := [shape for shape in options.shapes or () if shape not in SHAPES]:
        raise InputError(f"unknown shape {unknown[0]!r}; the shapes are {' '.join(SHAPES)}")
    shapes = [shape for shape in SHAPES if shape in (options.shapes or SHAPES)]
    candidates = np.full(len(graph.entities), folder is None)
    if folder is not None:
        source = open_folder(folder)
        alignment = align(source, lookup, run.measured_scorer.known, split)
        cases = read_cases(source, split, alignment)
        candidates[alignment.entities] = True
    elif len(run.split.part(split)):
        cases = generate(run.split, split, shapes, options.per_shape or _GENERATED_PER_SHAPE, options.seed)
    else:
        raise InputError(f"the run has no {split} facts to make queries of")

    by_shape = {}
    for shape in shapes:
        if group := [case for case in cases if case.shape == shape]:
            by_shape[shape] = [group[number] for number in np.sort(rng.permutation(len(group))[: options.per_shape])]
    if not by_shape:
        raise InputError(f"there is no {split} query with a hard answer of the shapes {' '.join(shapes)}", folder)
    return by_shape, candidates


def _relations(node: Node) -> list[int]:
    below = [relation for child in children(node) for relation in _relations(child)]
    return [node.relation, *below] if isinstance(node, Step) else below


def _mean(rows: Sequence[dict[str, Any]]) -> dict[str, float]:
    return {name: float(np.mean([row[name] for row in rows])) for name in rows[0] if name not in ("shape", "queries")}
