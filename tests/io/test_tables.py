import datetime

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tercet import InputError, read_triples
from tercet.graph.arrays import distinct_rows
from tercet.io.facts.triples import read_rows
from tercet.io.tables.table import read_table

FACTS = [("NA", "code of", "007"), ("7", "differs from", "007")]
FRAME = pd.DataFrame(FACTS, columns=["head", "relation", "tail"])


def test_parquet_frames_and_lists_read_alike(tmp_path):
    shuffled = FRAME[["tail", "head", "relation"]].set_axis([5, 3]).assign(weight=0.5)
    shuffled.astype({"relation": "category"}).to_parquet(tmp_path / "a.parquet")
    sources = [tmp_path / "a.parquet", shuffled, FRAME.set_index("head"), pd.DataFrame(FACTS), pa.table(FRAME)]
    for source in [*sources, FACTS, iter(FACTS), np.array(FACTS), read_triples(FACTS)]:
        assert list(read_triples(source)) == FACTS


def test_typed_cells_become_the_names_that_their_author_sees():
    day = datetime.datetime(2024, 3, 4)
    frame = pd.DataFrame({"h": [7.0, 1e16, 2.5], "r": [1, "two", 3.0], "t": [day] * 3})
    assert read_rows(frame)[:3] == (["7", "10000000000000000", "2.5"], ["1", "two", "3"], ["2024-03-04"] * 3)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ([("a", "r", "b"), ("a", "r")], "row 2: a triple is"),
        (["abc"], "row 1: a triple is"),
        ([("a", "r", "b"), ("a", "r", None)], "row 2: the tail cell is empty"),
        ([("a", "r", ["b"])], "holds lists"),
        ([("a", "r", "\ud800")], "not valid Unicode"),
        (FRAME.assign(head=["a", np.nan]), "row 2: the head cell is empty"),
        (FRAME.set_axis(["weight", "source", "target"], axis=1).assign(weight="high"), "row 1: 'high' .* not a number"),
        (FRAME[:0], "no triples"),
        ([], "no triples"),
        (7, "got a int"),
    ],
)
def test_bad_data_from_python(source, cause):
    with pytest.raises(InputError, match=cause):
        read_triples(source)


@pytest.mark.parametrize(
    ("columns", "cause"),
    [("head", "three different"), ([0, 1, 3], "no column 3"), (["head", "verb", "tail"], "no column 'verb'")],
)
def test_a_bad_choice_of_columns(write, columns, cause):
    with pytest.raises(InputError, match=cause):
        read_triples(write("a.csv", FRAME.to_csv(index=False)), columns=columns)


def workbook(path, sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_workbook_with_a_cover_sheet_a_title_and_a_margin(tmp_path):
    rows = [[None, "Codes"], [], [None, "Head", "Relation", "Tail"], [None, *FACTS[0]], [None, 7, *FACTS[1][1:]]]
    path = workbook(tmp_path / "a.xlsx", {"cover": [["made by", "Mira"]], "facts": rows})
    assert list(read_triples(path)) == FACTS
    assert read_rows(path).lines == [4, 5]
    assert read_triples(path).reading["notes"] == ["read the sheet 'facts', and not 'cover'"]


def test_hidden_sheets_and_merged_cells_do_not_mislead(tmp_path):
    header = ["head", "relation", "tail"]
    rows = [["Staff"], header, ["mira", "knows", "noor"], [None, "advises", "ivo"], ["ivo", "same"]]
    book = openpyxl.load_workbook(workbook(tmp_path / "a.xlsx", {"old": [header, ["a", "r", "b"]], "new": rows}))
    book["old"].sheet_state = "hidden"
    for cells in ("A1:C1", "A3:A4", "B5:C5"):
        book["new"].merge_cells(cells)
    book.save(tmp_path / "a.xlsx")
    read = read_triples(tmp_path / "a.xlsx")
    assert list(read) == [("mira", "knows", "noor"), ("mira", "advises", "ivo"), ("ivo", "same", "same")]
    assert read.reading["notes"] == ["did not read the hidden sheet 'old'"]


def test_a_stray_cell_at_the_end_of_a_sheet_is_refused_before_it_fills_the_memory(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = "x"
    book.save(tmp_path / "far.xlsx")
    with pytest.raises(InputError, match="XFD1048576"):
        read_triples(tmp_path / "far.xlsx")


def test_questions_keep_their_order_repeats_and_lines(write):
    path = write("ask.tsv", "mira\tknows\t?\n\n\tknows\tnoor\nmira\tknows\nmira\t?\tnoor\n")
    assert list(zip(*read_rows(path, blanks=True)[:4], strict=True)) == [
        ("mira", "knows", None, 1),
        (None, "knows", "noor", 3),
        ("mira", "knows", None, 4),
        ("mira", None, "noor", 5),
    ]
    assert read_rows(write("tails.csv", "mira,knows,\n"), blanks=True)[:4] == (["mira"], ["knows"], [None], [1])


def test_a_header_below_titles_and_the_line_of_each_row(write):
    table = read_table(
        write("n.csv", 'Fields\nExported, 4 March\n\nID,soil,slope,crop\nf1,"wet\nclay",,oats\n\nf2,sand,3,\n')
    )
    assert (table.header, table.lines.tolist()) == (["ID", "soil", "slope", "crop"], [5, 8])
    assert table.skipped == {"title": 2, "blank": 1}
    assert table.text(table.position("id")).to_pylist() == ["f1", "f2"]
    assert table.blank(3).tolist() == [False, True]
    assert str(table.error("odd", 1)).endswith("n.csv, line 8: odd")


def test_edges_with_and_without_a_header(write):
    def read(text):
        return read_table(write("e.txt", text), header=lambda cells: "source" in cells, min_columns=2)

    assert read("source target\n1 2\n").header == ["source", "target"]
    plain = read("# Directed graph\n# From\tTo\n1\t2\n2\t3\n")
    assert (plain.header, plain.text(1).to_pylist(), plain.line(0)) == (None, ["2", "3"], 3)


@pytest.mark.parametrize(
    ("separator", "cells", "other", "expected"),
    [
        (";", ["54,5", "1.234,5", "-2", ""], "x", [54.5, 1234.5, -2, np.nan]),
        (";", ["1,234", "2,500"], "x", [1.234, 2.5]),
        (";", ["1.234", "2.500"], "0,5", [1234, 2500]),
        (";", ["1.234", "2.500"], "x", [1.234, 2.5]),
        ("\t", ["1,234", "2,500"], "0.5", [1234, 2500]),
        ("\t", ["1,234.5", "1e3", "n/a", "inf", "−4", "1 000"], "x", [1234.5, 1000, np.nan, np.inf, -4, 1000]),
    ],
)
def test_numbers_in_text(write, separator, cells, other, expected):
    text = "".join(f"{cell}{separator}{second}\n" for cell, second in [("a", "b"), *((cell, other) for cell in cells)])
    np.testing.assert_array_equal(read_table(write("n.txt", text)).numbers(0), expected)


def test_a_number_with_two_readings_is_refused(write):
    with pytest.raises(InputError, match=r"line 3: 1,234 in column 'size' may be 1234 or 1\.234"):
        read_table(write("n.tsv", "id\tsize\na\t7\nb\t1,234\n")).numbers(1)


def test_typed_numbers_are_not_made_text(tmp_path):
    values = np.array([0.1, np.nan, 1e-30], dtype=np.float32)
    pd.DataFrame({"x": values}).to_parquet(tmp_path / "n.parquet")
    table = read_table(tmp_path / "n.parquet")
    assert table.columns[0].type == pa.float32()
    np.testing.assert_array_equal(table.numbers(0), values)
    assert table.blank(0).tolist() == [False, True, False]


@given(st.lists(st.tuples(*[st.sampled_from([0, 1, 2, 2**31 - 1])] * 3), max_size=30))
def test_distinct_rows_are_the_first_occurrences(rows):
    ids = np.array(rows, dtype=np.int32).reshape(-1, 3)
    assert list(map(tuple, distinct_rows(ids).tolist())) == list(dict.fromkeys(rows))
