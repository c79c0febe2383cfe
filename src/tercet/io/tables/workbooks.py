"""Spreadsheet files as rows of text."""

import io
import re
import zipfile
import zlib
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from tercet.errors import InputError
from tercet.io.tables.frames import cell_text
from tercet.io.tables.layout import SAMPLE_ROWS, HeaderTest, NoRows, Row, filled_width
from tercet.io.tables.streams import check_unpacked_size, format_suffix, open_bytes

_BYTES_PER_CELL = 8
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]{1,3})(\d+)"[^>]*(?<!/)>')


def sheet_rows(path: Path, header: HeaderTest) -> tuple[list[Row], list[str]]:
    """The rows of the first visible sheet with a known header, else of the first that holds a table; and notes."""
    with open_bytes(path) as stream:
        content = io.BytesIO(stream.read())
    try:
        _check_size(content, path)
        content.seek(0)
        book = CalamineWorkbook.from_filelike(content)
        hidden = [sheet.name for sheet in book.sheets_metadata if sheet.visible != SheetVisibleEnum.Visible]
        knows_merges = format_suffix(path) != ".ods"
        sheets = {name: _cells(book, name, knows_merges) for name in book.sheet_names if name not in hidden}
    except (CalamineError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"not a readable workbook ({error})", path) from error
    texts = {name: rows for name, rows in sheets.items() if rows}
    notes = [f"did not read the hidden sheet {name!r}" for name in hidden]
    if not texts:
        raise NoRows("; ".join(["the file is empty", *notes]), path)

    def merit(name: str) -> tuple[bool, bool]:
        start = texts[name][:SAMPLE_ROWS]
        known = callable(header) and any(header([cell.strip() for cell in row]) for row in start)
        return known, any(filled_width(row) > 1 for row in start)

    chosen = max(texts, key=merit)
    if others := ", ".join(repr(name) for name in texts if name != chosen):
        notes.append(f"read the sheet {chosen!r}, and not {others}")
    rows = texts[chosen]
    margin = next((at for at in range(len(rows[0])) if any(row[at].strip() for row in rows)), 0)
    return [(line, row[margin:]) for line, row in enumerate(rows, 1)], notes


def _cells(book: CalamineWorkbook, name: str, knows_merges: bool) -> list[list[str]]:
    """A merged cell counts for each cell that it covers, except that a title or heading is not spread sideways."""
    sheet = book.get_sheet_by_name(name, load_merged_cells=knows_merges)
    rows = [list(map(cell_text, row)) for row in sheet.to_python(skip_empty_area=False)]
    if not knows_merges:
        return rows
    first_full = next((at for at, row in enumerate(rows) if len(row) - row.count("") > 1), len(rows))
    for (top, left), (bottom, right) in sheet.merged_cell_ranges:
        if top >= len(rows) or left >= len(rows[top]):
            continue
        value = rows[top][left]
        in_table = top > first_full and any(rows[top][:left] + rows[top][right + 1 :])
        covered = slice(left, right + 1 if in_table else left + 1)
        for row in rows[top : bottom + 1]:
            row[covered] = [value] * len(row[covered])
    return rows


def _check_size(content: io.BytesIO, path: Path) -> None:
    """A sheet is held as a full rectangle, so one stray cell far from the rest can ask for gigabytes."""
    if not zipfile.is_zipfile(content):
        return
    with zipfile.ZipFile(content) as archive:
        check_unpacked_size(path, sum(member.file_size for member in archive.infolist()))
        for name in archive.namelist():
            if "worksheets/" in name and (cells := _FILLED_CELL.findall(archive.read(name))):
                letters = max({column for column, _ in cells}, key=lambda column: (len(column), column))
                columns = sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters)))
                rows = max(int(row) for _, row in cells)
                try:
                    check_unpacked_size(path, rows * columns * _BYTES_PER_CELL)
                except InputError:
                    cause = f"a sheet reaches to {letters.decode()}{rows} and is nearly empty: clear its stray cells"
                    raise InputError(cause, path) from None
