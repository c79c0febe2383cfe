"""Tables that have typed, named columns of their own: Parquet files and DataFrames."""

from collections.abc import Sequence
from datetime import datetime, time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tercet.errors import InputError
from tercet.io.tables.layout import clean_text
from tercet.io.tables.numbers import widened
from tercet.io.tables.streams import check_unpacked_size, open_bytes

NamedColumns = list[tuple[str, pa.ChunkedArray]]


def parquet_columns(path: Path) -> NamedColumns:
    import pyarrow.parquet

    try:
        with open_bytes(path) as stream:
            file = pyarrow.parquet.ParquetFile(stream if stream.seekable() else pa.BufferReader(stream.read()))
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            check_unpacked_size(path, sum(max(group.total_byte_size, group.num_rows) for group in groups))
            table = file.read()
    except pa.ArrowException as error:
        raise InputError(f"not a readable Parquet file ({error})", path) from error
    named = zip(table.column_names, table.columns, strict=True)
    return [(name, _plain(column, name, path)) for name, column in named if not name.startswith("__index_level_")]


def frame_columns(frame: Any) -> NamedColumns:
    """A pandas index counts as a column if it has a name. Arrow and Polars tables work too."""
    if not hasattr(frame, "iloc"):
        table = pa.table(frame)
        return [(name, _plain(table.column(at), name)) for at, name in enumerate(table.column_names)]
    index = [(name, frame.index.get_level_values(at)) for at, name in enumerate(frame.index.names) if name is not None]
    named = [*((name, level) for name, level in index if name not in frame.columns), *frame.items()]
    dense = ((name, values.sparse.to_dense() if hasattr(values, "sparse") else values) for name, values in named)
    return [(str(name), python_column(values, str(name))) for name, values in dense]


def python_column(values: Sequence[Any] | np.ndarray, name: str, path: Path | None = None) -> pa.ChunkedArray:
    """Values of one type keep it, and a mixture becomes text."""
    try:
        try:
            column = pa.array(values, from_pandas=True)
        except pa.ArrowException, OverflowError, TypeError:
            import pandas as pd

            missing = pd.Series(list(values), dtype=object).isna()
            column = pa.array(["" if gap else cell_text(value) for value, gap in zip(values, missing, strict=True)])
    except UnicodeError:
        raise InputError(f"column {name!r} holds text that is not valid Unicode", path) from None
    return _plain(column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column]), name, path)


def cell_text(value: Any) -> str:
    """A typed cell as its author sees it: 7 rather than 7.0, and a date without a time of midnight."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    if isinstance(value, bytes):
        return value.decode()
    return str(value)


def as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_string(column.type):
        return column
    if pa.types.is_integer(column.type):
        return column.cast(pa.string())
    values = pc.unique(column).drop_null()
    plain = widened(values.to_numpy()).tolist() if pa.types.is_float32(values.type) else values.to_pylist()
    return pa.array(map(cell_text, plain), pa.string()).take(pc.index_in(column, values))


def is_numeric(column: pa.ChunkedArray) -> bool:
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(is_kind(column.type) for is_kind in kinds)


def is_dated(column: pa.ChunkedArray) -> bool:
    return pa.types.is_timestamp(column.type) or pa.types.is_date(column.type)


def _plain(column: pa.ChunkedArray, name: str, path: Path | None = None) -> pa.ChunkedArray:
    """Numbers, dates and lists as they are, with null for NaN; all else as trimmed text."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_floating(column.type):
        column = column.cast(pa.float32()) if pa.types.is_float16(column.type) else column
        return pc.if_else(pc.is_nan(column), None, column)
    if is_numeric(column) or is_dated(column) or pa.types.is_nested(column.type):
        return column
    try:
        return clean_text(as_text(column) if pa.types.is_temporal(column.type) else column.cast(pa.string()))
    except pa.ArrowException:
        raise InputError(f"column {name!r} holds {column.type}, which is neither text nor numbers", path) from None
