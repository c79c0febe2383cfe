import dataclasses
import json
import subprocess
import sys
import unicodedata

import numpy as np
import pytest

import tercet
from tercet import InputError
from tercet.graph.names import Names
from tercet.io.inspection import find_mirrors, short_summary
from tercet.io.options import ReadOptions
from tercet.io.sources import read_split


def named(graph, ids):
    return [(graph.entities[h], graph.relations[r], graph.entities[t]) for h, r, t in ids]


@pytest.fixture
def folder(write):
    pairs = [("a", "b"), ("b", "c"), ("c", "d")]
    mirrored = "".join(f"{h}\tparent\t{t}\n{t}\tchild\t{h}\n" for h, t in pairs)
    write("data/dev.txt", "a\tchild\tnew\n")
    write("data/TEST.csv", "head,relation,tail\na,parent,b\nnew,likes,A\n")
    write("data/entity2id.txt", "a\t0\n")
    return write("data/train.txt", mirrored + "\na\tparent\tb\n").parent


def test_a_folder_shares_one_numbering(folder):
    split = read_split(folder)
    graph = split.graph
    assert (graph.entities, graph.relations) == (["A", "a", "b", "c", "d", "new"], ["child", "likes", "parent"])
    assert named(graph, graph.triples)[:2] == [("a", "parent", "b"), ("b", "child", "a")]
    assert named(graph, split.valid.triples) == [("a", "child", "new")]
    assert named(graph, split.test.triples) == [("a", "parent", "b"), ("new", "likes", "A")]
    assert graph.triples.dtype == split.test.triples.dtype == np.int32


def test_inspect_accounts_for_everything(folder, cli):
    report = json.loads(cli("inspect", folder, "--json").out)
    assert report == tercet.inspect(folder)
    assert short_summary(report).splitlines() == [
        "9 triples (6 train, 1 valid, 2 test), 6 entities, 3 relations",
        "train.txt: head = column 0; relation = column 1; tail = column 2",
        "first fact: (a, parent, b)",
        "TEST.csv: head = head; relation = relation; tail = tail",
        "first fact: (a, parent, b)",
        "left out: 1 duplicate, 1 row (blank)",
        "entities seen only in validation or test: 2, in 2 triples",
        "relations seen only in validation or test: 1",
        "test triples that also occur in training: 1",
        "relations that mirror each other: child / parent",
        "names that look alike and were kept apart: 'A' / 'a'",
        "not read: entity2id.txt",
    ]
    assert short_summary(report) in cli("inspect", folder).out


def test_inspect_takes_the_reading_options(write, cli):
    path = write("a.csv", "run,who,how,whom\n1,Renée,knows,Al\n".encode("cp1252"))
    outcome = cli("inspect", path, "--columns", "who", "how", "whom", "--encoding", "cp1252")
    assert "columns not used: run" in outcome.out
    failure = cli("inspect", path)
    assert (failure.status, failure.out) == (1, "")
    assert failure.err.startswith(f"error: {path}, line 2: the file is not UTF-8")


def test_the_training_file_is_never_guessed(write):
    with pytest.raises(InputError, match=r"no training file.*facts\.tsv"):
        read_split(write("one/facts.tsv", "a\tr\tb\n").parent)
    write("two/train.txt", "a\tr\tb\n")
    with pytest.raises(InputError, match=r"both train\.csv and train\.txt"):
        read_split(write("two/train.csv", "a,r,b\n").parent)


def test_held_out_files_may_be_absent_or_empty(write):
    write("data/valid.txt", "")
    write("data/test.txt", "head\trelation\ttail\n")
    split = read_split(write("data/train.txt", "a\tr\tb\n").parent)
    graph = split.graph
    assert (len(graph.triples), split.valid.triples.shape, split.test.triples.shape) == (1, (0, 3), (0, 3))
    assert len(graph.reading["notes"]) == 2


def test_one_name_in_two_unicode_forms_is_one_entity():
    apart, alone = (unicodedata.normalize("NFD", name) for name in ("Zoë", "Noël"))
    graph = read_split([("Zoë", "r", alone), (apart, "r", alone), (alone, "r", apart)]).graph
    assert named(graph, graph.triples) == [("Zoë", "r", alone), (alone, "r", "Zoë")]
    assert Names(graph.entities).ids([apart, "Noël"]).tolist() == [1, 0]


def test_labels_and_types_from_a_table(write):
    path = write("labels.csv", "kind,id,name\nTown,Q1,Ashby\nPort,Q1,Ashby\nTown,Q2,\n,P1,near\nTown,Q9,Elsewhere\n")
    options = ReadOptions(labels=path, columns=[0, 1, 2])
    assert ReadOptions(**json.loads(json.dumps(dataclasses.asdict(options)))) == options
    graph = read_split([("Q1", "P1", "Q2")], options).graph
    assert (graph.labels, graph.types) == ({"Q1": "Ashby", "P1": "near"}, {"Town": ["Q1", "Q2"], "Port": ["Q1"]})
    assert graph.reading["labels"]["unknown_ids"] == 1
    assert read_split([("Q1", "P1", "Q2")], ReadOptions(labels=write("l.tsv", "Q2\tElwin\n"))).graph.labels == {
        "Q2": "Elwin"
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,label\nQ1,a\nQ1,b\n", "line 3: 'Q1' has two labels"),
        ("id,label\nX,a\n", "none of the ids"),
        ("Q1\n", "header"),
    ],
)
def test_a_bad_table_of_labels(write, text, cause):
    with pytest.raises(InputError, match=cause):
        read_split([("Q1", "P1", "Q2")], ReadOptions(labels=write("labels.csv", text)))


def test_mirrors_match_a_plain_count():
    rng = np.random.default_rng(0)
    facts = {tuple(row) for row in rng.integers([30, 4, 30], size=(300, 3)).tolist()}
    facts |= {
        (t, {0: 0, 1: 4, 2: 5}[r], h) for h, r, t in sorted(facts) if r < 3 and rng.random() < (0.5 if r == 2 else 0.9)
    }
    expected = set()
    for relation, mirror in np.ndindex(6, 6):
        found = [(t, mirror, h) in facts for h, r, t in facts if r == relation and h != t]
        if sum(found) >= 0.8 * len(found):
            expected.add((relation, mirror, sum(found) / len(found)))
    assert {pair[:2] for pair in expected} == {(0, 0), (1, 4), (4, 1), (5, 2)}
    assert set(find_mirrors(np.array(sorted(facts), dtype=np.int32), 30)) == expected


def test_the_published_facts_about_nell(shared_data):
    report = tercet.inspect(shared_data / "kg" / "nell-995-h50")
    assert (report["entities"], report["relations"], report["files"][0]["rows"]) == (34_667, 86, 72_767)
    assert (report["splits"]["train"], report["test_in_train"]) == (72_551, 33)


NAMES = Names(["Q1", "Q2", "Q3", "Paris", "http://e.org/aspirin", "=sum"], {"Q1": "Ashby", "Q2": "Ford", "Q3": "Ford"})


def test_names_and_labels_give_ids():
    assert NAMES.ids(["Q2", "Ashby", "<http://e.org/aspirin>", "'=sum", "urn:tercet:%3Dsum"]).tolist() == [
        1,
        0,
        4,
        5,
        5,
    ]
    assert [NAMES.label(0), NAMES.label(3), NAMES.find("Ford"), NAMES.find("Rome")] == ["Ashby", "Paris", None, None]
    assert Names(["a", "b"], {"b": "a"}).id("a") == 0


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Ford", "2 meanings; name one of 'Q2', 'Q3'"),
        ("paris", "unknown entity 'paris'; did you mean 'Paris'"),
        ("Ashbee", "did you mean 'Ashby'"),
        ("asprin", "did you mean 'http://e.org/aspirin'"),
        ("zzzz", "the choices are 'Q1'"),
    ],
)
def test_a_wrong_name_gets_help(name, message):
    with pytest.raises(InputError, match=message):
        NAMES.id(name)


def test_what_a_saved_run_needs_imports_nothing_heavy():
    modules = "tercet.graph.graph, tercet.graph.names, tercet.io.inspection, tercet.io.writing.results, tercet.cli.data"
    code = f"import sys, {modules}; print(sorted({{'torch', 'pandas', 'pyarrow', 'pooch'}} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"
