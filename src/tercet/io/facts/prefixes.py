"""Names with their kind in front, as in user:50."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tercet.io import headers
from tercet.io.facts.form import Form
from tercet.io.facts.precedent import Precedent
from tercet.io.tables.table import Table


class EndKinds(NamedTuple):
    """For the heads and for the tails, one kind for all rows or a column with null where it is unknown."""

    heads: str | pa.ChunkedArray
    tails: str | pa.ChunkedArray

    @property
    def names(self) -> set[str]:
        return {name for kind in self for name in ([kind] if isinstance(kind, str) else _distinct(kind))}


def _distinct(column: pa.ChunkedArray) -> list[str]:
    return pc.unique(column).drop_null().to_pylist()


def named_kinds(table: Table, form: Form, known: Sequence[str]) -> tuple[str, str] | None:
    """Of the kinds that other files have, those that this header names: user and user for `user_id, friend_id`."""
    if table.header is None:
        return None
    head, tail = (_thing(headers.title(table.header[end])) for end in (form.head, form.tail))
    kinds = (head or tail, tail or head)
    return kinds if set(kinds) <= set(known) else None


def _thing(title: headers.Title) -> str:
    no_things = {*headers.PARTS_PLAYED, "a", "b", "id"}
    return title.id_space or "_".join(word for word in title.words if word not in no_things and not word.isdecimal())


def end_kinds(
    table: Table, form: Form, relations: pa.DictionaryArray, like: Precedent | None, known: Sequence[str]
) -> EndKinds | None:
    """From the form, else from columns of types, else from the graph that the table continues."""
    if form.kinds is not None:
        return EndKinds(*form.kinds)
    if form.one_kind or (like is not None and not known):
        return None
    types = _types(table, form)
    if types is not None and (known or _ids_start_again(table, form, types)):
        return EndKinds(*(pc.replace_substring(column, ":", "_") for column in types))
    if like is None:
        return None
    by_relation = like.kinds_by_relation(relations.dictionary.to_pylist())
    return EndKinds(
        *(pa.chunked_array([pa.array(kinds, pa.string()).take(relations.indices)]) for kinds in by_relation)
    )


def _types(table: Table, form: Form) -> list[pa.ChunkedArray] | None:
    """Columns such as x_type and y_type, if both ends have one in every row."""
    if table.header is None:
        return None
    found = [headers.side_column(table.header, end, ("type", "kind")) for end in (form.head, form.tail)]
    columns = [table.text(at) for at in found if at is not None and not table.columns[at].null_count]
    return columns if len(columns) == 2 else None


def _ids_start_again(table: Table, form: Form, types: list[pa.ChunkedArray]) -> bool:
    """Whether some number is the id of things of different types."""
    ids = pa.chunked_array(table.text(form.head).chunks + table.text(form.tail).chunks)
    typed = pa.table({"id": ids, "type": pa.chunked_array(types[0].chunks + types[1].chunks)})
    distinct = typed.filter(pc.utf8_is_decimal(ids)).group_by(["id", "type"], use_threads=False).aggregate([])
    return len(distinct) > pc.count_distinct(distinct["id"]).as_py()


def prefixed(
    names: pa.ChunkedArray, kind: str | pa.ChunkedArray, kinds: Sequence[str], like: Precedent | None
) -> pa.ChunkedArray:
    """Each name in full. One stays as it is if it starts with one of the kinds, or is a label of the graph."""
    full = pc.binary_join_element_wise(kind, names, ":")
    if not isinstance(kind, str):
        full = pc.coalesce(full, names)
    if pc.any(pc.match_substring(names, ":")).as_py():
        full = pc.if_else(pc.match_substring_regex(names, f"^(?:{'|'.join(map(re.escape, kinds))}):"), names, full)
    if like is not None and like.graph.labels:
        is_label = pc.is_in(names, pa.array(list(like.graph.labels.values()), pa.string()))
        full = pc.if_else(pc.and_not(is_label, pc.is_in(full, like.entities)), names, full)
    return full


def kind_positions(entities: pa.Array, kinds: list[str]) -> np.ndarray:
    """int32: which of the kinds each name starts with, or −1."""
    starts = pc.list_element(pc.split_pattern(entities, ":", max_splits=1), 0)
    return pc.index_in(starts, pa.array(kinds, pa.string())).fill_null(-1).to_numpy().astype(np.int32)
