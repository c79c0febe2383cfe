"""Delimited text: round trips through Python's csv module, and the fast parser against the plain one."""

import bz2
import csv
import gzip
import io
import lzma
import random
from unittest.mock import patch

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tercet import InputError, read_triples
from tercet.io.facts.triples import read_rows
from tercet.io.tables import delimited, streams
from tercet.io.tables.layout import SPACES
from tercet.io.writing.results import write_triples

AWKWARD = "ab1 ,;|\t\r\n\"'#\\=é\x00\x1b"
NAMES = st.one_of(st.text(AWKWARD, min_size=1, max_size=6), st.text(min_size=1, max_size=6))
NAMES = NAMES.map(lambda name: name.strip(SPACES) or "x")
ROWS = st.lists(st.tuples(NAMES, NAMES, NAMES), min_size=1, max_size=8)
FACTS = [("mira", "knows", "tobin"), ("tobin", "knows", "noor"), ("noor", "advises", "mira")]


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue().encode()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("round-trip")


@pytest.mark.parametrize(("name", "separator"), [("a.csv", ","), ("a.csv", ";"), ("a.tsv", "\t")])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@given(rows=ROWS)
def test_any_names_written_by_the_csv_module_read_back(folder, name, separator, quoting, rows):
    (folder / name).write_bytes(as_csv([("head", "relation", "tail"), *rows], delimiter=separator, quoting=quoting))
    assert list(read_triples(folder / name)) == list(dict.fromkeys(rows))


@given(rows=ROWS)
def test_any_names_read_back_without_a_header(folder, rows):
    assume(not rows[0][0].startswith("# "))  # a comment
    rows = rows + FACTS * len(rows)  # alone, a row such as 1,1;1,1 could as well be two decimals
    (folder / "b.csv").write_bytes(as_csv(rows))
    assert list(read_triples(folder / "b.csv")) == list(dict.fromkeys(rows))


def test_commas_that_fit_no_number_separate_cells(folder):
    (folder / "b.csv").write_text("1,2,3;4\n")
    assert list(read_triples(folder / "b.csv")) == [("1", "2", "3;4")]


@pytest.mark.parametrize("name", ["c.tsv", "c.csv", "c.tsv.gz"])
@given(rows=ROWS)
def test_write_triples_reads_back(folder, name, rows):
    write_triples(folder / name, rows)
    assert list(read_triples(folder / name)) == list(dict.fromkeys(rows))


@pytest.mark.parametrize(
    "rows",
    [
        [("head", "relation", "tail"), ("subject", "predicate", "object")],
        [("a", "relation", "b"), ("c", "predicate", "d")],
        [("a", "r", "b\nc\tr\td")],
        [('"a"', '"r"', '"b"')],
    ],
)
def test_write_triples_with_facts_that_resemble_structure(tmp_path, rows):
    write_triples(tmp_path / "held.tsv", rows)
    assert list(read_triples(tmp_path / "held.tsv")) == rows


@pytest.mark.parametrize("separator", [",", "\t"])
@pytest.mark.parametrize("block_bytes", [64, 300, 2**22])
def test_rows_and_lines_match_the_csv_module_however_blocks_fall(write, monkeypatch, separator, block_bytes):
    rng = random.Random(0)
    names = ["plain"] * 40 + ['12" disc', "a, b", "two\nlines", 'say ""\r\n"hi"', "é青", "a\tb"]
    rows = [[f"{rng.choice(names)}{rng.randrange(9)}" for _ in range(3)] if n % 17 else [] for n in range(1, 400)]
    content = as_csv([("head", "relation", "tail"), *[["a", "b", "c"]] * 60, *rows], delimiter=separator)
    reader, expected, line = csv.reader(io.StringIO(content.decode(), newline=""), delimiter=separator), [], 1
    for row in reader:
        if row:
            expected.append((*row, line))
        line = reader.line_num + 1

    monkeypatch.setattr(streams, "BLOCK_BYTES", block_bytes)
    path = write("rows.txt", content)
    assert list(zip(*read_rows(path)[:4], strict=True)) == expected[1:]
    with patch.object(delimited, "regular_columns", return_value=None):
        assert list(zip(*read_rows(path)[:4], strict=True)) == expected[1:]


@given(text=st.text('ab ,;\t"\r\n', max_size=25), separator=st.sampled_from(",;\t "))
def test_both_parsers_agree_on_any_text_or_both_refuse_it(folder, text, separator):
    def outcome():
        try:
            return read_rows(folder / "d.txt", blanks=True)[:4]
        except InputError as error:
            return str(error)

    (folder / "d.txt").write_bytes((separator.join(["head", "relation", "tail"]) + "\n" + text).encode())
    fast = outcome()
    with patch.object(delimited, "regular_columns", return_value=None):
        assert outcome() == fast


@pytest.mark.parametrize(
    "text",
    [
        "mira|knows|tobin\ntobin|knows|noor\nnoor|advises|mira\n",
        "mira,knows,tobin\rtobin,knows,noor\rnoor,advises,mira\r",
        "sep=;\nmira;knows;tobin\ntobin;knows;noor\nnoor;advises;mira\n",
        '"mira" , "knows" , "tobin"\n"tobin", "knows", "noor"\nnoor,advises,"mira" \n',
        '"mira"\t"knows"\t"tobin"\n"tobin"\t"knows"\t"noor"\n"noor"\t"advises"\t"mira"\n',
        "Staff\n\nmira\tknows\ttobin\ntobin\tknows\tnoor\nnoor\tadvises\tmira\n",
        "# staff of Kelp Labs\nmira\tknows\ttobin\ntobin\tknows\tnoor\nnoor\tadvises\tmira\n",
        "s,p,o\nmira,knows,tobin\n\ufeffs,p,o\ntobin,knows,noor\nnoor,advises,mira\n",
        ":START_ID,:END_ID,:TYPE\nmira,tobin,knows\ntobin,noor,knows\nnoor,mira,advises\n",
        "source,subject,predicate,object\nx,mira,knows,tobin\nx,tobin,knows,noor\ny,noor,advises,mira\n",
        ",0,1,2\n0,mira,knows,tobin\n1,tobin,knows,noor\n2,noor,advises,mira\n",
        "mira,knows,tobin,,\ntobin,knows,noor\nnoor,advises,mira,\n",
    ],
)
def test_ways_to_save_the_same_facts(write, text):
    assert list(read_triples(write("facts.txt", text))) == FACTS


@pytest.mark.parametrize(
    ("name", "text", "first"),
    [
        ("a.csv", "Doe, Jane;knows;Roe, Rick\nRoe, Rick;knows;Poe, Al\n", ("Doe, Jane", "knows", "Roe, Rick")),
        ("a.csv", 'shelf,made of,3/4" board\n"Weird" Al,sings,polka\n', ("shelf", "made of", '3/4" board')),
        ("a.txt", "Paris,_Texas in US\nAustin in US\nReno in US\n", ("Paris,_Texas", "in", "US")),
        ("a.txt", '"Port Elwin" in Norvale\nAshby in Norvale\n', ("Port Elwin", "in", "Norvale")),
        ("a.tsv", '"Heroes"\tby\tBowie\nLow\tby\tBowie\n', ('"Heroes"', "by", "Bowie")),
        ("a.tsv", 'a\tnamed\t"Untitled\nb\tsize\t12"\n', ("a", "named", '"Untitled')),
        ("a.tsv", 'a\t"r\tq"\tb,c,d\ne\tr\t"12"" disc"\n', ("a", "r\tq", "b,c,d")),
        ("a.tsv", "a,b,c\tr\td\ne,f,g\tr\th\n", ("a,b,c", "r", "d")),
        ("a.tsv", "node1\tlink\tnode2\nnode2\tlink\tnode3\n", ("node1", "link", "node2")),
    ],
)
def test_names_that_resemble_structure(write, name, text, first):
    triples = list(read_triples(write(name, text)))
    assert (triples[0], len(triples)) == (first, text.count("\n"))


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ('a,r,b\nc,r,"cut short\n', 2, "double quote"),
        ('"open,r,b\nc,r,12" disc\n', 1, "double quote"),
        ('a,r,"two\nlines"\nc,r\n', 3, "2 columns where 3"),
        ("a,r,b\nc,r,Doe, Jane\nd,r,e\n", 2, "4 columns where 3.*double quotes"),
        ("head,relation,tail,,\na,r,b,,\nc,r,Doe, Jane,\n", 3, "4 columns where 3"),
        ("date,head,relation,tail,weight\nmay,a,r,b,1\nc,r,d,1\n", 3, "4 columns where 5"),
        ("4\n0 1 0\n1 2 0\n2 0 1\n", 1, "1 column where 3.*number of rows"),
        ("a,r,b\nhead,relation,tail\nc,r,d\n", 2, "looks like a header"),
        ("<a:b> <a:c> <a:d> .\n", 1, "N-Triples"),
        ("head,relation,tail,tail\na,r,b,c\n", None, "2 columns are named 'tail'"),
        ("\n \n,,\n", None, "empty"),
    ],
)
def test_a_doubtful_file_is_refused(write, text, line, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        read_triples(write("bad.csv", text))
    assert refusal.value.line == line


def test_a_header_in_unknown_words_is_never_trained_on_silently(write):
    facts = "".join(f"drug{n},treats,illness{n % 4}\n" for n in range(30))
    path = write("drugs.csv", "compound,effect,condition\n" + facts)
    with pytest.raises(InputError, match="--columns compound effect condition"):
        read_triples(path)
    assert len(read_triples(path, columns=["compound", "effect", "condition"])) == 30
    assert len(read_triples(path, columns="0,1,2")) == 31
    few = read_triples(write("few.csv", "compound,effect,condition\na,treats,b\nc,treats,b\n"))
    assert "line 1 was read as a fact" in few.reading["notes"][0]


def test_utf16_needs_its_name(write):
    text = "".join("\t".join(fact) + "\r\n" for fact in FACTS)
    for encoding in ("utf-16", "utf-16-le"):
        path = write("wide.txt", text.encode(encoding))
        with pytest.raises(InputError, match="--encoding"):
            read_triples(path)
        assert list(read_triples(path, encoding=encoding)) == FACTS
    with pytest.raises(InputError, match="unknown encoding"):
        read_triples(path, encoding="base64")


def test_a_bad_byte_is_placed_in_a_later_block(write, monkeypatch):
    monkeypatch.setattr(streams, "BLOCK_BYTES", 50)
    with pytest.raises(InputError, match="not UTF-8") as refusal:
        read_triples(write("late.tsv", "é\tr\t青\r\n".encode() * 99 + b"caf\xe9\tr\tb\n"))
    assert refusal.value.line == 100


def test_limits(write, monkeypatch):
    with pytest.raises(InputError, match="line 2: a cell is longer"):
        read_triples(write("cell.tsv", "a\tr\tb\na\tr\t" + "x" * (streams.MAX_CELL_BYTES + 1) + "\n"))
    with pytest.raises(InputError, match="line is longer"):
        read_triples(write("line.tsv", "x" * (streams.MAX_LINE_BYTES + 1)))
    with pytest.raises(InputError, match="more columns"):
        read_triples(write("wide.tsv", "x\t" * 300_000))
    monkeypatch.setattr(streams, "FREELY_UNPACKED_BYTES", 2**20)
    with pytest.raises(InputError, match="unpacks to more than"):
        read_triples(write("bomb.tsv.gz", gzip.compress(b"a\tr\tb\n" * 10**6)))


def test_a_damaged_or_missing_file(write, tmp_path):
    with pytest.raises(InputError, match="cut short"):
        read_triples(write("cut.tsv.gz", gzip.compress(b"a\tr\tb\n" * 100)[:-10]))
    with pytest.raises(InputError, match="no such file"):
        read_triples(tmp_path / "absent.tsv")
    for name in ("bad.xlsx", "bad.parquet", "bad.zip", "bad.tsv.xz"):
        with pytest.raises(InputError, match=name):
            read_triples(write(name, "PK\x03\x04 not what its name says"))


@pytest.mark.parametrize(("suffix", "pack"), [(".gz", gzip.compress), (".bz2", bz2.compress), (".xz", lzma.compress)])
def test_compressed_files(write, suffix, pack):
    assert list(read_triples(write(f"a.csv{suffix}", pack(as_csv(FACTS))))) == FACTS
