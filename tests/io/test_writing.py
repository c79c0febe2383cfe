import csv
import json
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pytest

from tercet import InputError, TercetError, read_triples
from tercet.cli.output import print_json, print_table, show_frame
from tercet.io.writing.embeddings import export_embeddings
from tercet.io.writing.results import write_frame
from tercet.messages import note

FRAME = pd.DataFrame(
    {
        "head": ["=SUM(A1)", "http://e.org/é", "-5"],
        "relation": ["@likes", "http://e.org/r", 'a "b",\rc'],
        "tail": ["Port Elwin", "_:b1", "+x"],
        "score": np.array([-0.1, np.nan, 2], dtype=np.float32),
        "known": [True, False, False],
    }
)
NAMES = ["Port Elwin", "Port%20Elwin", "two\nlines"]
VECTORS = np.random.default_rng(0).normal(size=(3, 4)).astype(np.float32)


@pytest.mark.parametrize(("name", "separator"), [("a.csv", ","), ("a.tsv", "\t")])
def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path, name, separator):
    write_frame(FRAME, tmp_path / name)
    with (tmp_path / name).open(newline="", encoding="utf-8") as file:
        assert list(csv.reader(file, delimiter=separator)) == [
            list(FRAME.columns),
            ["'=SUM(A1)", "'@likes", "Port Elwin", "-0.1", "True"],
            ["http://e.org/é", "http://e.org/r", "_:b1", "", "False"],
            ["-5", 'a "b",\rc', "'+x", "2.0", "False"],
        ]


def test_json_and_parquet_keep_names_exactly(tmp_path):
    write_frame(FRAME, tmp_path / "a.json")
    rows = json.loads((tmp_path / "a.json").read_bytes())
    assert rows[0] == {"head": "=SUM(A1)", "relation": "@likes", "tail": "Port Elwin", "score": -0.1, "known": True}
    assert rows[1]["score"] is None
    write_frame(FRAME, tmp_path / "a.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "a.parquet"), FRAME)


def test_n_triples_are_valid_for_any_names(tmp_path):
    write_frame(FRAME, tmp_path / "a.nt")
    read = list(read_triples(tmp_path / "a.nt"))
    assert read[1] == ("http://e.org/é", "http://e.org/r", "_:b1")
    assert [[unquote(name.removeprefix("urn:tercet:")) for name in row] for row in read] == FRAME.iloc[
        :, :3
    ].values.tolist()


def test_a_failed_write_leaves_the_old_file(write, tmp_path):
    path = write("a.nt", "old")
    with pytest.raises(InputError, match="head, relation and tail"):
        write_frame(FRAME[["score"]], path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
    with pytest.raises(InputError, match="extension"):
        write_frame(FRAME, tmp_path / "a.doc")
    with pytest.raises(TercetError, match="cannot write"):
        write_frame(FRAME, tmp_path / "absent" / "a.csv")


def test_names_print_as_text(capsys):
    name = "\x1b[31m[bold]red[/bold]\x9b\u202e\n" + "x" * 300
    print_table([{"name": name, "score": 0.5}, {"name": "青川", "score": None}], title="\x1b]0;title")
    print_json({"name": name, "score": np.float32("nan")})
    note(name)
    printed = capsys.readouterr()
    assert all(char.isprintable() or char == "\n" for char in printed.out + printed.err)
    assert r"\x1b[31m[bold]red[/bold]\x9b\u202e\n" + "x" * 300 + "  0.5000\n" in printed.out
    assert json.loads(printed.out[printed.out.index("{") :]) == {"name": name, "score": None}


def test_a_frame_prints_or_goes_to_a_file(capsys, tmp_path):
    frame = pd.DataFrame({"tail": ["青川", "b"], "rank": [1, 10], "known": [True, False]})
    show_frame(frame, "table")
    assert capsys.readouterr().out == "tail  rank  known\n----  ----  -----\n青川     1  yes\nb       10  no\n"
    show_frame(frame, "csv")
    show_frame(frame, "table", tmp_path / "a.csv")
    assert capsys.readouterr().out == (tmp_path / "a.csv").read_text(encoding="utf-8")


def test_parquet_and_npz_embeddings(tmp_path):
    for name in ("e.parquet", "e.npz"):
        export_embeddings(tmp_path / name, NAMES, VECTORS, {"two\nlines": "Two"})
    frame = pd.read_parquet(tmp_path / "e.parquet")
    with np.load(tmp_path / "e.npz", allow_pickle=False) as arrays:
        assert frame["name"].tolist() == arrays["names"].tolist() == NAMES
        assert frame["label"].tolist() == arrays["labels"].tolist() == [*NAMES[:2], "Two"]
        np.testing.assert_array_equal(arrays["embeddings"], VECTORS)
    np.testing.assert_array_equal(np.stack(frame["embedding"]), VECTORS)


def test_word2vec_names_hold_no_spaces_and_stay_distinct(tmp_path):
    export_embeddings(tmp_path / "e.txt", NAMES, VECTORS)
    size, *rows = (line.split() for line in (tmp_path / "e.txt").read_text().splitlines())
    assert (size, [unquote(row[0]) for row in rows]) == (["3", "4"], NAMES)
    np.testing.assert_array_equal(np.array([row[1:] for row in rows], dtype=np.float32), VECTORS)


def test_the_projector_gets_a_line_per_vector_and_a_header_only_with_labels(tmp_path):
    vectors, metadata, _ = export_embeddings(tmp_path / "e.tsv", NAMES, VECTORS)
    np.testing.assert_array_equal(np.loadtxt(vectors, dtype=np.float32, delimiter="\t"), VECTORS)
    assert metadata.read_text() == "Port Elwin\nPort%20Elwin\ntwo lines\n"
    for _ in range(2):
        _, metadata, config = export_embeddings(tmp_path / "r.tsv", ["P1"], VECTORS[:1], {"P1": "near"})
    assert metadata.read_text() == "name\tlabel\nP1\tnear\n"
    assert [config.read_text().count(f'tensor_path: "{name}"') for name in ("e.tsv", "r.tsv")] == [1, 1]


def test_export_refuses_an_unknown_extension_before_loading_the_run(cli):
    outcome = cli("export", "no-such-run", "--out", "vectors.bin")
    assert outcome.status == 1
    assert "extension must be one of .parquet" in outcome.err
