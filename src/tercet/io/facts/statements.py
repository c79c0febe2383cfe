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
from tercet.io.facts import kinds
from tercet.io.facts.account import account_of, time_text
from tercet.io.facts.by_header import FALSE_WORDS, TRUE_WORDS
from tercet.io.facts.finding import find_form
from tercet.io.facts.form import DEFAULT_RELATION, Form
from tercet.io.facts.opening import open_source, require_rows
from tercet.io.facts.precedent import Precedent
from tercet.io.facts.source import Source
from tercet.io.formulas import GUARDED_ROLES, unguarded
from tercet.io.options import NONE, FileOptions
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
    form, end_kinds, all_kinds = _kinds(table, form, source, options, like, relations, purpose)
    if end_kinds is not None:
        heads, tails = (
            _with_kind(names, kind, all_kinds, like) for names, kind in zip((heads, tails), end_kinds, strict=True)
        )
    statements = Statements(
        heads=heads,
        relations=relations,
        tails=tails,
        times=times and times.values,
        clock=times and clock_of(times.notation),
        weights=weights,
        both_ways=form.undirected or _marked_undirected(table, form),
        lines=table.lines,
        kinds=all_kinds,
        descriptions=source.descriptions + _side_descriptions(table, form, heads, tails),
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
        notes.append(f"facts without a time, taken as earliest: {blank.sum():,}")
    return times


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


def _kinds(
    table: Table,
    form: Form,
    source: Source,
    options: FileOptions,
    like: Precedent | None,
    relations: pa.DictionaryArray,
    purpose: Purpose,
) -> tuple[Form, list[Any] | None, list[str]]:
    """The form, each end's kind (one for all rows, or a column), and all the kinds that a name may start with."""
    known = list(like.graph.kinds.names if like and like.graph.kinds else purpose.kinds)
    if form.kinds is None and known and (things := kinds.named_things(table, form)) and set(things) <= set(known):
        form = replace(form, kinds=(things[0], things[1]))
    if form.kinds is not None:
        return form, list(form.kinds), sorted({*known, *form.kinds})
    if source.kinds_in_names or options.kinds == (NONE,):
        return form, None, sorted({*known, *source.kinds_in_names})
    if (like is None or known) and (columns := kinds.kinds_of_rows(table, form, always=bool(known))):
        return form, columns, sorted({*known, *(kind for column in columns for kind in pc.unique(column).to_pylist())})
    if like is None or not known:
        return form, None, known
    by_relation = like.kinds_by_relation(relations.dictionary.to_pylist())
    return form, [pa.chunked_array([pa.array(of, pa.string()).take(relations.indices)]) for of in by_relation], known


def _with_kind(names: pa.ChunkedArray, kind: Any, all_kinds: list[str], like: Precedent | None) -> pa.ChunkedArray:
    full = kinds.prefixed(names, kind, all_kinds)
    if like is None or not like.graph.labels:
        return full
    is_label = pc.is_in(names, pa.array(list(like.graph.labels.values()), pa.string()))
    return pc.if_else(pc.and_not(is_label, pc.is_in(full, like.entities)), names, full)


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
