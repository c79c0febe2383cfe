"""Which columns of a table hold the head, the relation and the tail."""

import re
from collections.abc import Sequence

import pyarrow.compute as pc

from tercet.io.tables.layout import wrong_width
from tercet.io.tables.table import Table

ROLES = ("head", "relation", "tail")

# In order of preference: beside `subject`, a column `source` says where the fact came from.
_WORDS = (
    "head subject subj source src from start entity1 node1 sub h s x",
    "relation predicate relationship rel pred metaedge edge property interaction link type label r p",
    "tail object obj target dst destination to end entity2 node2 t o y",
)
_ENDINGS = ("", "id", "type", "name", "entity", "node", "uri", "iri", "label")
_RANKS = [
    {
        word + ending: rank
        for rank, (word, ending) in enumerate((word, ending) for word in words.split() for ending in _ENDINGS)
        if (ending != "type" or role == "relation") and (ending or word not in "xy")
    }
    for role, words in zip(ROLES, _WORDS, strict=True)
]
_USUAL_HEADERS = (ROLES, ("subject", "predicate", "object"))
_UNNAMED_FRAME = ["", "0", "1", "2"]
_RELATION_HEADINGS = ("relation", "predicate", "relationship", "relationtype")
_FACTS_PER_RELATION = 10
_CHOOSE = "choose the head, relation and tail columns with --columns"

Chosen = Sequence[str | int] | None


def header_word(cell: str) -> str:
    """A header's cell without case or punctuation: ":START_ID" is "startid"."""
    return re.sub(r"[\W_]", "", cell[:100].casefold())


def named_roles(cells: Sequence[str]) -> list[int | None]:
    """For each role, the position of the cell that names it best."""
    words = list(map(header_word, cells))
    found = ([(ranks[word], at) for at, word in enumerate(words) if word in ranks] for ranks in _RANKS)
    return [min(candidates)[1] if candidates else None for candidates in found]


def is_header(cells: list[str], chosen: Chosen) -> bool:
    names = {column.casefold() for column in chosen or () if isinstance(column, str) and not _is_position(column)}
    if names and names & {cell.casefold() for cell in cells}:
        return len(names & {cell.casefold() for cell in cells}) >= min(2, len(names))
    return cells == _UNNAMED_FRAME or None not in named_roles(cells)


def is_fact(cells: list[str], rows: list[list[str]]) -> bool:
    """`node1 link node2` reads like a header, until other rows turn out to have the relation `link` too."""
    at = named_roles(cells)[1]
    if at is None or any(set(usual) <= set(map(header_word, cells)) for usual in _USUAL_HEADERS):
        return False
    return any(row[at : at + 1] == [cells[at]] and _filled(row) != _filled(cells) for row in rows)


def _filled(row: list[str]) -> set[str]:
    return set(row) - {""}


def find_columns(table: Table, chosen: Chosen) -> list[int]:
    """The positions of head, relation and tail."""
    width = len(table.columns)
    if width < 3:
        raise table.error(wrong_width(width, 3), 0 if table.lines is not None and len(table) else None)
    if chosen:
        positions = [_position(table, column) for column in chosen]
        if len(set(positions)) < 3:
            raise table.error("--columns names one column twice")
        return positions
    if table.header is None:
        if width > 3:
            first = [table.text(at)[0].as_py() or "" for at in range(min(width, 8))]
            if first[1].startswith("<") and first[-1] == ".":
                raise table.error("this looks like N-Triples: give the file the extension .nt", 0)
            raise table.error(f"{width} columns and no known header ({', '.join(first)}): {_CHOOSE}", 0)
        return [0, 1, 2]
    if table.header == _UNNAMED_FRAME:
        return [1, 2, 3]
    roles = named_roles(table.header)
    if None not in roles:
        return [table.position(table.header[at]) for at in roles if at is not None]  # refuses a repeated name
    if width == 3 and all(at in (None, usual) for usual, at in enumerate(roles)):
        return [0, 1, 2]
    raise table.error(f"no {ROLES[roles.index(None)]} column among {', '.join(table.header[:20])}: {_CHOOSE}")


def _is_position(column: str | int) -> bool:
    return isinstance(column, int) or bool(re.fullmatch(r"-?[0-9]+", column))


def _position(table: Table, column: str | int) -> int:
    if not _is_position(column):
        if table.header is None:
            first = ", ".join(table.text(at)[0].as_py() or "" for at in range(min(len(table.columns), 20)))
            raise table.error(f"no column {column!r}; the first row is {first}", 0)
        return table.position(str(column))
    if not 0 <= int(column) < len(table.columns):
        raise table.error(f"no column {column}: positions run from 0 to {len(table.columns) - 1}")
    return int(column)


def doubt_first_row(table: Table, positions: list[int], *, refuse: bool) -> list[str]:
    """Notes on a first row that may be a header in unknown words, as none of its names occurs again.

    With `refuse`, strong signs are an error: the row has header words, or its relation alone is a rare one.
    """
    if table.header is not None or table.lines is None or len(table) < 3:
        return []
    heads, relations, tails = (table.text(at) for at in positions)
    first = [column[0].as_py() for column in (heads, relations, tails)]
    places = [(relations, first[1]), *((column, name) for column in (heads, tails) for name in first[::2])]
    if any(pc.index(column, name, start=1).as_py() >= 0 for column, name in places):
        return []
    counts = pc.value_counts(relations).field("counts").to_numpy()
    has_header_words = named_roles([name for name in first if len(name) > 1]).count(None) <= 1
    has_header_words |= header_word(first[1]) in _RELATION_HEADINGS
    stands_out = (counts == 1).sum() == 1 and len(table) >= _FACTS_PER_RELATION * len(counts)
    as_header = "--columns " + " ".join(f"'{name}'" if " " in name else name for name in first)
    if refuse and (has_header_words or stands_out):
        cause = f"this row ({', '.join(first)}) looks like a header, as none of its names occurs again"
        fixes = f"if it is one, name the head, relation and tail columns, as in {as_header}"
        raise table.error(f"{cause}; {fixes}; if it is a fact, pass --columns 0 1 2", 0)
    if has_header_words or 2 * len(counts) <= len(table) + 1:
        return [f"line {table.line(0)} was read as a fact; if it is a header, pass {as_header}"]
    return []
