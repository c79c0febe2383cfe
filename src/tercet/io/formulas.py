"""Keeping names from being run as formulas when a spreadsheet opens a table."""

import re
from typing import TYPE_CHECKING

from tercet.graph.names import FORMULA_SIGNS

if TYPE_CHECKING:
    import pyarrow as pa

# A column of a file of facts. It lists the roles, such as "head tail", whose names were given an apostrophe.
GUARDED_ROLES = "apostrophe_added_to"
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")


def is_formula(text: str) -> bool:
    return text.startswith(FORMULA_SIGNS) and not _NUMBER.fullmatch(text)


def guarded(text: str) -> str:
    """With an apostrophe in front of a formula."""
    return f"'{text}" if is_formula(text) else text


def unguarded(names: pa.ChunkedArray, role: str, guarded_roles: pa.ChunkedArray) -> pa.ChunkedArray:
    """Without the apostrophes that were added. A spreadsheet may have saved the file without them already."""
    import pyarrow.compute as pc

    was_added = pc.and_(pc.match_substring(guarded_roles.fill_null(""), role), pc.starts_with(names, "'"))
    return pc.if_else(was_added, pc.utf8_slice_codeunits(names, 1), names)
