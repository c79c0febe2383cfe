"""The record of how a table was read."""

from typing import Any

import numpy as np

from tercet.graph.graph import Clock
from tercet.io.facts.form import Form
from tercet.io.tables.table import Table


def account_of_roles(table: Table, roles: dict[int, str]) -> dict[str, Any]:
    """JSON values; docs/inspecting.md lists the keys."""
    titles = [table.title(at) for at in range(len(table.columns))]
    return {
        "path": None if table.path is None else str(table.path),
        "format": table.format,
        "header": table.header is not None,
        "roles": [[title, roles.get(at, "unused")] for at, title in enumerate(titles)],
        "unused_columns": [title for at, title in enumerate(titles) if at not in roles],
        "rows": len(table),
        "skipped": table.skipped,
    }


def account_of(table: Table, form: Form, further_roles: dict[int, str] | None = None) -> dict[str, Any]:
    account = account_of_roles(table, form.roles | (further_roles or {}))
    return account | {"columns": list(map(table.title, form.names)), "kinds": form.kinds and list(form.kinds)}


def time_text(time: float, clock: Clock) -> str:
    if clock == "step":
        return f"{time:.15g}"
    moment = str(np.datetime64(round(time * 1e6), "us")).replace("T", " ")
    return moment.removesuffix(".000000").removesuffix(" 00:00:00")
