"""Keeping names from being run as formulas when a spreadsheet opens a table."""

import re

from tercet.graph.names import FORMULA_SIGNS

_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")


def is_formula(text: str) -> bool:
    return text.startswith(FORMULA_SIGNS) and not _NUMBER.fullmatch(text)


def guarded(text: str) -> str:
    """With an apostrophe in front of a formula."""
    return f"'{text}" if is_formula(text) else text
