import csv
import gzip
import io
import json
import os
import stat
import subprocess
import sys
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyoxigraph
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import tercet
from tercet import InputError, TercetError, read_triples
from tercet.cli.output import print_json, print_table, show_frame
from tercet.io.writing.embeddings import export_embeddings
from tercet.io.writing.files import text_file
from tercet.io.writing.results import dump_frame, write_frame, write_triples
from tercet.messages import note

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs permissions, pipes and limits")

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


@given(st.lists(st.text(min_size=1) | st.text("_:a.-é%#<>/", min_size=1).map("_:{}".format), min_size=3, max_size=3))
@example(["_:a:b", "_:a", "_:a."])
def test_n_triples_parse_for_every_name(names):
    text = io.StringIO()
    dump_frame(pd.DataFrame([names], columns=["head", "relation", "tail"]), text, "nt")
    assert len(list(pyoxigraph.parse(text.getvalue(), pyoxigraph.RdfFormat.N_TRIPLES))) == 1


def test_a_name_that_ends_in_gz_is_gzipped_or_refused(tmp_path):
    export_embeddings(tmp_path / "e.parquet.gz", NAMES, VECTORS)
    write_frame(FRAME, tmp_path / "a.parquet.gz")
    for path in tmp_path.iterdir():
        assert len(pd.read_parquet(io.BytesIO(gzip.decompress(path.read_bytes())))) == 3
    for name, reader in (("e.tsv.gz", "TensorBoard"), ("e.npz.gz", "NumPy")):
        with pytest.raises(InputError, match=f"{reader} cannot read"):
            export_embeddings(tmp_path / name, NAMES, VECTORS)
    with pytest.raises(InputError, match="extension says npz"):
        export_embeddings(tmp_path / "e.npz", NAMES, VECTORS, format="parquet")


def test_one_long_name_does_not_swell_an_npz_export(tmp_path):
    names = ["x" * 20_000, *map(str, range(300))]
    export_embeddings(tmp_path / "e.npz", names, np.ones((301, 2)))
    assert (tmp_path / "e.npz").stat().st_size < 50_000
    with np.load(tmp_path / "e.npz") as arrays:
        assert arrays["names"].tolist() == names
    with pytest.raises(InputError, match=r"1,000,000 characters long.*parquet"):
        export_embeddings(tmp_path / "e.npz", ["x" * 10**6, *names[1:]], np.ones((301, 2)))


def test_the_projectors_metadata_holds_no_formula(tmp_path):
    _, metadata, _ = export_embeddings(tmp_path / "e.tsv", ["=1+1", '"=1+1"', "-5"], VECTORS, {"-5": "@x"})
    assert metadata.read_text() == "name\tlabel\n'=1+1\t'=1+1\n'\"=1+1\"\t'\"=1+1\"\n-5\t'@x\n"


@pytest.mark.parametrize("exported_before", [False, True])
@pytest.mark.parametrize("side_file", ["e.metadata.tsv", "projector_config.pbtxt"])
def test_a_side_file_of_the_users_stays(tmp_path, side_file, exported_before):
    if exported_before:
        export_embeddings(tmp_path / "e.tsv", NAMES, VECTORS)
    (tmp_path / side_file).write_text("my own notes\n")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(InputError, match=side_file):
        export_embeddings(tmp_path / "e.tsv", NAMES, -VECTORS)
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}


def test_an_export_replaces_its_own_side_files_and_keeps_other_entries(tmp_path):
    other = 'embeddings {\n  tensor_path: "mine.tsv"\n}'
    (tmp_path / "projector_config.pbtxt").write_text(other)
    for names in (NAMES, ["a", "b", "c"]):
        _, metadata, config = export_embeddings(tmp_path / "e.tsv", names, VECTORS)
    assert metadata.read_text() == "a\nb\nc\n"
    assert config.read_text().startswith(other + "\n")
    assert (config.read_text().count("embeddings {"), config.read_text().count("#")) == (2, 1)


def test_two_writers_of_one_path_leave_one_whole_file(tmp_path):
    path = tmp_path / ("long" * 60 + ".txt")
    with text_file(path) as slow:
        slow.write("slow" * 10_000)
        slow.flush()
        with text_file(path) as quick:
            quick.write("quick")
        assert path.read_text() == "quick"
        slow.write(".")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["slow" * 10_000 + "."]


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    write_frame(FRAME, "~/a.csv")
    export_embeddings("~/e.tsv", NAMES, VECTORS)
    assert len(list(tmp_path.iterdir())) == 4


@posix_only
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_a_replaced_file_keeps_its_permissions_and_a_link_stays_a_link(tmp_path, mode):
    (tmp_path / "a.csv").touch()
    (tmp_path / "a.csv").chmod(mode)
    (tmp_path / "link.csv").symlink_to("a.csv")
    write_frame(FRAME, tmp_path / "link.csv")
    assert (tmp_path / "link.csv").is_symlink()
    assert (stat.S_IMODE((tmp_path / "a.csv").stat().st_mode), len(pd.read_csv(tmp_path / "a.csv"))) == (mode, 3)


@posix_only
@pytest.mark.parametrize(("name", "start"), [("e.txt", b"3 4\n"), ("e.npz", b"PK"), ("e.parquet", b"PAR1")])
def test_a_fifo_stays_a_fifo_and_gets_the_content(tmp_path, name, start):
    os.mkfifo(tmp_path / name)
    with open(tmp_path / name, "rb+", buffering=0) as pipe:
        export_embeddings(tmp_path / name, NAMES, VECTORS)
        assert pipe.read(100).startswith(start)
    assert (tmp_path / name).is_fifo()


@posix_only
@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_short_write_to_standard_output_is_one_error(tmp_path, unbuffered):
    code = """if True:
        import resource
        from tercet.cli import main, output
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))  # like a full disk
        main._run = lambda arguments: output.print_text("x" * 2000)
        main.main([])
    """
    with (tmp_path / "answers.csv").open("w") as file:
        environment = os.environ | {"PYTHONUNBUFFERED": unbuffered, "PYTHONDONTWRITEBYTECODE": "1"}
        done = subprocess.run([sys.executable, "-c", code], stdout=file, stderr=subprocess.PIPE, env=environment)
    assert (done.returncode, done.stderr) == (1, b"error: cannot write to standard output: File too large\n")


FORMULAS = st.text("'=+-@5x\"", min_size=1, max_size=4)


@given(st.lists(st.tuples(FORMULAS, FORMULAS, FORMULAS), min_size=1, max_size=5, unique=True))
def test_written_facts_hold_no_formula_and_read_back_as_they_were(tmp_path_factory, facts):
    folder = tmp_path_factory.mktemp("facts")
    write_triples(folder / "test.tsv", facts)
    with (folder / "test.tsv").open(newline="") as file:
        cells = [cell for row in csv.reader(file, delimiter="\t") for cell in row]
    assert not [cell for cell in cells if cell.startswith(("=", "@", "+x", "-x"))]
    assert list(read_triples(folder / "test.tsv")) == facts


def test_a_runs_holdout_is_text_and_measures_as_the_split_does(tmp_path):
    ring = [(f"=1+{at}", "@next", f"=1+{(at + step) % 30}") for at in range(30) for step in (1, 2, 3)]
    model = tercet.train(ring, out=tmp_path, epochs=1, dim=4, paths=False)
    assert (tmp_path / "test.tsv").read_text().splitlines()[1].startswith("'=1+")
    assert set(read_triples(tmp_path / "test.tsv")) < set(ring)
    assert model.evaluate(triples=tmp_path / "test.tsv")["mrr"] == model.evaluate()["mrr"]
