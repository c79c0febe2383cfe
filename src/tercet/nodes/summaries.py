"""An evaluation as rows of a table. Light enough to import for `--help`."""

from typing import Any


def overall(measures: dict[str, Any]) -> dict[str, Any]:
    row = {name: value for name, value in measures.items() if not isinstance(value, list | dict)}
    return {name: value for name, value in row.items() if value or name != "unseen_class_nodes"}


def comparison(measures: dict[str, Any]) -> list[dict[str, Any]]:
    """The model, the ends of its intervals, and the baselines."""
    names = next(iter(measures["baselines"].values()))
    ends = {name: measures["intervals"].get(name, (None, None)) for name in names}
    rows = {
        "tercet": {name: measures[name] for name in names},
        "  95% interval, from": {name: low for name, (low, _) in ends.items()},
        "  to": {name: high for name, (_, high) in ends.items()},
    }
    return [{"model": name, **row} for name, row in (rows | measures["baselines"]).items()]
