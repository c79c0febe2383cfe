"""Triples with their scores and probabilities, as the tables that users get."""

from typing import Any

import numpy as np
import pandas as pd

from tercet.graph.index import FactIndex, forwards
from tercet.links.given import Given
from tercet.links.lookup import PARTS, Lookup
from tercet.links.run import Run
from tercet.links.scoring.probabilities import unjudged


def triple_frame(run: Run, lookup: Lookup, triples: np.ndarray, **values: Any) -> pd.DataFrame:
    """Names, values and labels. A `problem` flags each triple about an entity of which nothing is known."""
    frame = pd.DataFrame(lookup.columns(triples) | values | lookup.label_columns(triples))
    if (unknown := unjudged(run.scorer, run.calibration, triples)).any():
        ends = np.where(unknown[:, 0], triples[:, 0], triples[:, 2])
        problems = [f"{run.graph.entities[end]!r} has no training fact, so this is a guess" for end in ends]
        frame["problem"] = pd.Series(problems).where(unknown.any(1))
    frame.attrs |= {"names": PARTS, "prefixes": run.graph.prefixes}
    if run.calibration is not None:
        frame.attrs["probability"] = str(run.calibration)
    return frame


def standing(run: Run, held_out: FactIndex, triples: np.ndarray) -> dict[str, np.ndarray]:
    known, held = (facts.contains(*forwards(triples).T) for facts in (run.scorer.known, held_out))
    if (turned_down := run.scorer.knowledge.turned_down) is not None:
        known |= turned_down.contains(*forwards(triples).T)
    return {"known": known, "held_out": held & ~known}


def with_unusable_rows(frame: pd.DataFrame, rows: np.ndarray, given: Given) -> pd.DataFrame:
    """The frame, whose entries are for these `rows`, with each other row as it was written and its `problem`.

    The index is then each entry's row.
    """
    frame = frame.set_axis(rows)
    if not (problems := given.placed_problems()):
        return frame
    written = zip(PARTS, (given.rows.heads, given.rows.relations, given.rows.tails), strict=True)
    unusable = pd.DataFrame({part: [names[row] for row in problems] for part, names in written}, list(problems))
    unusable["problem"] = list(problems.values())
    whole = pd.concat([frame.astype({"known": "boolean", "held_out": "boolean"}), unusable]).sort_index(kind="stable")
    whole.attrs = frame.attrs
    return whole
