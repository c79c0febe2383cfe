"""The time that a user asks a forecast at."""

from typing import Any

import numpy as np
import pyarrow as pa

from tercet.errors import InputError
from tercet.graph.graph import Graph
from tercet.io.facts.account import time_text
from tercet.io.tables.table import Table
from tercet.io.tables.times import clock_of, read_times


def read_moment(at: Any, graph: Graph) -> float:
    """It is written as the graph's own times may be. One that the model has seen past is refused."""
    if graph.forecast is None or graph.clock is None:
        raise InputError("at does not apply here: the run makes no forecasts")
    example = "a date such as 2024-03-31" if graph.clock == "date" else "a number, as the times are"
    try:
        table = Table([pa.chunked_array([[str(at).strip()]])], ["at"], format="list")
        (time,), notation = read_times(table, 0, "steps" if graph.clock == "step" else None)
    except InputError:
        time, notation = np.nan, "steps"
    if not np.isfinite(time) or clock_of(notation) != graph.clock:
        raise InputError(f"at must be {example}, got {str(at)!r}")
    if time <= (last := graph.forecast.fitted_until):
        raise InputError(
            f"the model was fitted on facts up to {time_text(last, graph.clock)}, so at must be later, got {at}"
        )
    return float(time)
