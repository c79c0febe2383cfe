"""The rows of one source as columns of names, times and weights, with an account of how they were read."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tercet.graph.graph import Clock
from tercet.io import headers
from tercet.io.entities.columns import read_numbers
from tercet.io.entities.descriptions import Description
from tercet.io.facts import prefixes
from tercet.io.facts.account import account_of, time_text
from tercet.io.facts.by_header import FALSE_WORDS, TRUE_WORDS
from tercet.io.facts.finding import find_form
from tercet.io.facts.form import DEFAULT_RELATION, Form
from tercet.io.facts.opening import open_source, require_rows
from tercet.io.facts.precedent import Precedent
from tercet.io.facts.source import Document
from tercet.io.formulas import GUARDED_ROLES, unguarded
from tercet.io.options import FileOptions
from tercet.io.tables.layout import NoRows
from tercet.io.tables.numbers import widened
from tercet.io.tables.table import Table
from tercet.io.tables.times import Times, clock_of, read_times

Keep = Literal["true", "false", "all"]
NEGATIVE = "_negative"  # ends the name of the relation that a negative weight states
MARKED_FALSE = "marked as false"


@dataclass(eq=False)
class Statements:
    """Every row in its order. Heads and tails are in full, with their kinds."""

    heads: pa.ChunkedArray
    relations: pa.DictionaryArray
    tails: pa.ChunkedArray
    times: np.ndarray | None
    """NaN where the cell is blank."""
    clock: Clock | None
    weights: np.ndarray | None
    both_ways: np.ndarray | bool
    lines: np.ndarray | None
    kinds: list[str]
    descriptions: list[Description]
    document: Document | None
    account: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Purpose:
    learned: bool = True
    """The rows become facts of a graph. Otherwise they are looked up in one."""
    blanks: bool = False
    """A name may be empty or `?`."""
    keep: Keep = "true"
    """Which rows count, if a column marks them as true or false."""
    default_relation: str = DEFAULT_RELATION
    kinds: tuple[str, ...] = ()
    """Those of the other files that are read with this one."""


def read_statements(data: Any, options: FileOptions, like: Precedent | None, purpose: Purpose) -> Statements:
    source = open_source(data, options, like.headers if like else (), pad=purpose.blanks)
    require_rows(source.table)
    table, form = find_form(source, options, like, learned=purpose.learned)
    table = kept_rows(table, form, purpose.keep)
    notes = list(table.notes)
    heads, relations, tails = _names(table, form, purpose)
    times = _times(table, form, like, notes)
    weights = None if form.weight is None else _weights(table, form.weight, notes)
    if weights is not None and (negative := weights < 0).any():
        relations = _with_negatives(relations, negative, notes)
        weights = np.abs(weights)
    kinds = sorted({*source.kinds_in_names, *(like.kinds if like else purpose.kinds)})
    if form.kinds is None or purpose.kinds:
        form = replace(form, kinds=prefixes.named_kinds(table, form, kinds) or form.kinds)
    if (of_ends := prefixes.end_kinds(table, form, relations, like, kinds)) is not None:
        kinds = sorted({*kinds, *of_ends.names})
        heads = prefixes.prefixed(heads, of_ends.heads, kinds, like)
        tails = prefixes.prefixed(tails, of_ends.tails, kinds, like)
    statements = Statements(
        heads=heads,
        relations=relations,
        tails=tails,
        times=times and times.values,
        clock=times and clock_of(times.notation),
        weights=weights,
        both_ways=form.undirected or _marked_undirected(table, form),
        lines=table.lines,
        kinds=kinds,
        descriptions=source.descriptions + _side_descriptions(table, form, heads, tails),
        document=source.document,
        account={},
    )
    statements.account = _account(table, form, statements, times, notes, purpose)
    return statements


def kept_rows(table: Table, form: Form, keep: Keep) -> Table:
    if keep == "all" or (form.truth is None and form.negated is None):
        return table
    false = np.zeros(len(table), bool)
    for at, words in ((form.truth, FALSE_WORDS), (form.negated, TRUE_WORDS)):
        if at is not None:
            false |= pc.is_in(pc.utf8_lower(table.text(at)), pa.array(words)).to_numpy()
    kept = table.only(~false, MARKED_FALSE) if keep == "true" else table.only(false, "marked as true")
    if not len(kept):
        raise NoRows(f"no triples: none is marked as {keep}", table.path)
    return kept


def _names(table: Table, form: Form, purpose: Purpose) -> tuple[pa.ChunkedArray, pa.DictionaryArray, pa.ChunkedArray]:
    texts = {at: table.text(at) for at in form.names}
    if (marks := table.find(GUARDED_ROLES)) is not None:
        texts = {at: unguarded(names, form.roles[at], table.text(marks)) for at, names in texts.items()}
    if form.relation is not None and form.direction is not None:  # Gephi's edges need no label
        texts[form.relation] = texts[form.relation].fill_null(purpose.default_relation)
    if purpose.blanks:
        texts = {at: pc.if_else(pc.equal(column, "?"), None, column) for at, column in texts.items()}
    elif gaps := [(int(table.blank(at).argmax()), at) for at, column in texts.items() if column.null_count]:
        row, at = min(gaps)
        raise table.error(f"the {form.roles[at]} cell is empty", row)
    if form.relation is None:
        texts = {at: _without_point_zero(column) for at, column in texts.items()}
        name = form.relation_name or purpose.default_relation
        relations = pa.DictionaryArray.from_arrays(np.zeros(len(table), np.int32), [name])
    else:
        relations = pc.dictionary_encode(texts[form.relation]).combine_chunks()
    return texts[form.head], relations, texts[form.tail]


def _without_point_zero(ids: pa.ChunkedArray) -> pa.ChunkedArray:
    """pandas writes the ids of a column that ever had a gap as 7.0, and those of the other column as 7."""
    for part in (ids[:1], ids):
        if not pc.all(pc.match_substring_regex(part, r"^\d+\.0$")).as_py():
            return ids
    return pc.utf8_slice_codeunits(ids, 0, -2)


def _times(table: Table, form: Form, like: Precedent | None, notes: list[str]) -> Times | None:
    if form.time is None:
        return None
    times = read_times(table, form.time, like.notation if like else None)
    blank = np.isnan(times.values)
    if blank.all():
        return None
    if like and like.graph.clock not in (None, clock := clock_of(times.notation)):
        cause = f"column {table.title(form.time)!r} holds {clock}s, and the graph's times are {like.graph.clock}s"
        raise table.error(cause, int(blank.argmin()))
    if blank.any():
        notes.append(undated_note(int(blank.sum())))
    return times


def undated_note(count: int) -> str:
    return f"facts without a time, taken as earliest: {count:,}"


def _weights(table: Table, position: int, notes: list[str]) -> np.ndarray:
    weights = read_numbers(table, position, advice="mend it, or pass --weight none").astype(np.float32)
    if (blank := np.isnan(weights)).any():
        notes.append(f"facts without a weight, given 1: {blank.sum():,}")
        weights[blank] = 1
    return weights


def _with_negatives(relations: pa.DictionaryArray, negative: np.ndarray, notes: list[str]) -> pa.DictionaryArray:
    """Distrust is not a weak kind of trust, so it gets a relation of its own."""
    names = relations.dictionary.to_pylist()
    codes = pc.add(relations.indices, pa.array(negative.astype(np.int32) * len(names)))
    doubled = pa.array(names + [name + NEGATIVE for name in names])
    relations = pc.dictionary_encode(doubled.take(codes))
    example = relations[int(negative.argmax())].as_py()
    notes.append(f"facts with a negative weight have a relation of their own, such as {example}: {negative.sum():,}")
    return relations


def _marked_undirected(table: Table, form: Form) -> np.ndarray | bool:
    if form.direction is None:
        return False
    return pc.is_in(pc.utf8_lower(table.text(form.direction)), pa.array(["undirected", "mutual"])).to_numpy()


def _side_descriptions(table: Table, form: Form, *ends: pa.ChunkedArray) -> list[Description]:
    """From columns such as x_name and x_type beside x_index."""
    descriptions = []
    for end, names in zip((form.head, form.tail), ends, strict=True):
        for role, at in _side_columns(table, form, end).items():
            pairs = pa.table([names, table.text(at)], names=["id", role])
            distinct = pairs.group_by(["id", role], use_threads=False).aggregate([])
            descriptions.append(Description.by_header(Table(distinct.columns, distinct.column_names), id=0))
    return descriptions


def _side_columns(table: Table, form: Form, end: int) -> dict[str, int]:
    if table.header is None:
        return {}
    endings = {"label": ("label", "name"), "type": ("type", "kind")}
    found = {role: headers.side_column(table.header, end, words) for role, words in endings.items()}
    return {role: at for role, at in found.items() if at is not None and at not in form.roles}


def _account(
    table: Table, form: Form, statements: Statements, times: Times | None, notes: list[str], purpose: Purpose
) -> dict[str, Any]:
    ends = {"head": form.head, "tail": form.tail}
    sides = {at: f"{end}'s {role}" for end in ends for role, at in _side_columns(table, form, ends[end]).items()}
    first = {"head": statements.heads, "relation": statements.relations, "tail": statements.tails}
    first_fact = {part: column[0].as_py() for part, column in first.items()}
    if statements.weights is not None:
        first_fact["weight"] = float(widened(statements.weights[:1])[0])
    if times is not None and not np.isnan(times.values[0]):
        first_fact["time"] = time_text(float(times.values[0]), clock_of(times.notation))
    return account_of(table, form, sides) | {
        "relation": None if form.relation is not None else form.relation_name or purpose.default_relation,
        "undirected": bool(np.all(statements.both_ways)),
        "time_notation": times and times.notation,
        "first_fact": first_fact,
        "notes": notes,
    }
