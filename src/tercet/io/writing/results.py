"""Results and triples as files: CSV, TSV, JSON, Parquet and RDF."""

import csv
import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from tercet.errors import InputError
from tercet.io.formulas import GUARDED_ROLES, guarded, is_formula
from tercet.io.writing.files import binary_file, format_suffix, text_file
from tercet.paths import PathLike

if TYPE_CHECKING:
    import pandas as pd

_RDF_FORMATS = ("nt", "ttl", "trig")
FRAME_FORMATS = {f".{name}": name for name in ("csv", "tsv", "json", "parquet", *_RDF_FORMATS)} | {".txt": "tsv"}
_ROWS_AT_ONCE = 2**16
_TRIPLE = ("head", "relation", "tail")


def frame_format(path: PathLike, format: str | None = None) -> str:
    """The format given, or else that of the extension. Call it before long work, to refuse a bad name early."""
    named = FRAME_FORMATS.get(format_suffix(path))
    if format is None and named is None:
        raise InputError(f"the extension must be one of {', '.join(FRAME_FORMATS)}", path)
    if format and named and format != named and format_suffix(path) != ".txt":  # any text may be called .txt
        raise InputError(f"the extension says {named}, and the format asked for is {format}: change one", path)
    return format or str(named)


def write_frame(frame: pd.DataFrame, path: PathLike, format: str | None = None) -> None:
    """Write a table without its index, in the format given or else that of the extension."""
    format = frame_format(path, format)
    if format == "parquet":
        with binary_file(path) as file:
            file.write(frame.to_parquet(index=False))
    else:
        with text_file(path) as file:
            dump_frame(frame, file, format)


def dump_frame(frame: pd.DataFrame, file: IO[str], format: str) -> None:
    """Write a table as text: "csv", "tsv", "json", "nt", "ttl" or "trig"."""
    if format == "json":
        file.write(json_text(records(frame)) + "\n")
    elif format in _RDF_FORMATS:
        from tercet.io.writing.statements import rdf_text

        file.write(rdf_text(list(frame.columns), records(frame), format, frame.attrs))
    else:
        writer = csv.writer(_LineFeeds(file), delimiter="\t" if format == "tsv" else ",")
        writer.writerow(guarded(str(name)) for name in frame.columns)
        writer.writerows(_rows(frame, for_spreadsheets=True))


def write_triples(path: PathLike, triples: Iterable[Sequence[str]], times: Sequence[str] | None = None) -> None:
    """Write facts under a header so that `read_triples` gives the same names back: CSV for .csv, else TSV."""
    header: tuple[str, ...] = _TRIPLE
    rows = list(map(tuple, triples))
    while header in rows:  # such a fact would pass for a repeated header
        header = tuple(f"{role}_" for role in header)
    if any(is_formula(name) for row in rows for name in row):
        header = (*header, GUARDED_ROLES)
        rows = [(*map(guarded, row), _roles_with_formulas(row)) for row in rows]
    if times is not None:
        header, rows = (*header, "time"), [(*row, time) for row, time in zip(rows, times, strict=True)]
    rows.insert(0, header)
    separator = "," if ".csv" in Path(path).name.lower() else "\t"
    plain = not any(re.search(f'[{separator}"\r\n]', "".join(row)) for row in rows)
    with text_file(path) as file:
        for row in rows:
            cells = row if plain else ['"' + name.replace('"', '""') + '"' for name in row]
            file.write(separator.join(cells) + "\n")


def _roles_with_formulas(triple: Sequence[str]) -> str:
    return " ".join(role for role, name in zip(_TRIPLE, triple, strict=True) if is_formula(name)) or "none"


def records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """One dictionary of plain Python values per row, with None for what is missing."""
    names = list(map(str, frame.columns))
    return [dict(zip(names, row, strict=True)) for row in _rows(frame)]


def json_text(value: Any) -> str:
    """Strict JSON: NaN and infinity become null, and control characters are escaped."""
    text = json.dumps(_plain(value), indent=1, ensure_ascii=False, allow_nan=False)
    return re.sub(r"[^ -~\n]", _escaped_unless_printable, text)


def _escaped_unless_printable(found: re.Match[str]) -> str:
    character = found[0]
    return character if character.isprintable() else json.dumps(character).strip('"')


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, str | int | None) else str(value)


def _rows(frame: pd.DataFrame, for_spreadsheets: bool = False) -> Iterator[tuple[Any, ...]]:
    from tercet.io.tables.numbers import widened

    for start in range(0, len(frame), _ROWS_AT_ONCE):
        columns = []
        for _, column in frame.iloc[start : start + _ROWS_AT_ONCE].items():
            values = (widened(column.to_numpy()) if column.dtype == "float32" else column).tolist()
            if for_spreadsheets and column.dtype.kind not in "biuf":
                values = [guarded(value) if isinstance(value, str) else value for value in values]
            if column.hasnans:
                values = [None if gap else value for value, gap in zip(values, column.isna().tolist(), strict=True)]
            columns.append(values)
        yield from zip(*columns, strict=True)


class _LineFeeds:
    """The csv module quotes both CR and LF only if it ends its rows with both; this takes the CR off again."""

    def __init__(self, file: IO[str]) -> None:
        self._file = file

    def write(self, row: str) -> None:
        self._file.write(row[:-2] + "\n")
