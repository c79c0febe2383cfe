"""Files for update, score, evaluate and predict are read as the run's own data was."""

import json
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tercet import InputError
from tercet.io.facts.triples import read_rows
from tercet.io.inspection import describe_reading
from tercet.io.options import FileOptions, ReadOptions
from tercet.io.sources import read_additions, read_split

STAFF = "head,relation,tail\nada,member_of,optics\nbram,member_of,search\nada,knows,bram\n"
RATINGS = "userId,movieId,rating,timestamp\n1,1,4,964982703\n1,2,5,964982709\n2,1,3,964982803\n"


@pytest.fixture
def graph_of(write):
    """The graph of a file, with its account as a saved run gives it back."""

    def read(text, name="own.csv", **options):
        graph = read_split(write(name, text), ReadOptions(**options)).graph
        return replace(graph, reading=json.loads(json.dumps(graph.reading)))

    return read


def rows(source, like, **more):
    return list(zip(*read_rows(source, FileOptions(), like, **more)[:3], strict=True))


def added(source, like, **options):
    graph = read_additions(source, FileOptions(**options), like)
    return graph.named(graph.facts.triples)


def test_the_runs_own_header_words_and_columns(graph_of, write):
    like = graph_of("study,whom,who,how\n1,flu,velamide,treats\n", columns=["who", "how", "whom"])
    fact = [("torexin", "causes", "cough")]
    assert added(write("a.csv", "How,Who,Whom\ncauses,torexin,cough\n"), like) == fact
    assert added(write("b.csv", "2,cough,torexin,causes\n"), like) == fact
    assert added(write("c.csv", "torexin,causes,cough\n"), like) == fact
    assert added(write("d.csv", "tail,head,relation\ncough,torexin,causes\n"), like) == fact


@pytest.mark.parametrize("columns", [["head", "tail"], ["tail", "relation", "head"]])
def test_plain_triples_are_read_plainly_whatever_the_run_made_of_those_words(graph_of, write, columns):
    like = graph_of(",".join(sorted(columns)) + "\n" + ",".join("abc"[: len(columns)]) + "\n", columns=columns)
    assert added(write("test.tsv", "head\trelation\ttail\nx\tlikes\ty\n"), like) == [("x", "likes", "y")]


def test_known_names_tell_the_runs_order_from_the_plain_one(graph_of, write):
    like = graph_of("ada,bram,knows\nbram,cleo,likes\n", columns=[0, 2, 1])
    fact = [("cleo", "knows", "ada")]
    assert (
        rows(write("own.txt", "cleo,ada,knows\n"), like) == rows(write("plain.txt", "cleo,knows,ada\n"), like) == fact
    )
    assert rows(fact, like) == fact


def test_a_run_of_the_first_version_knows_its_columns_too(graph_of, write):
    for text, columns in (("who,whom,how\n", ["who", "how", "whom"]), ("", [0, 2, 1])):
        like = graph_of(text + "ada,bram,knows\n", columns=columns)
        old = ("split", "path", "format", "header", "columns", "unused_columns", "rows", "skipped", "notes")
        like = replace(like, reading={"files": [{key: like.reading["files"][0][key] for key in old}]})
        assert added(write("new.csv", text + "bram,cleo,knows\n"), like) == [("bram", "knows", "cleo")]
        assert describe_reading(like.reading) == ""


def test_a_header_in_new_words_is_never_learned(graph_of, write):
    like, facts = graph_of(STAFF), "tove,member_of,search\nulf,member_of,optics\n"
    assert [head for head, _, _ in added(write("a.csv", "employee,role,team\n" + facts), like)] == ["tove", "ulf"]
    path = write("b.csv", "wer,wie,wo\n" + facts)
    with pytest.raises(InputError, match=r"--columns wer wie wo; if it is a fact, pass --columns 0 1 2"):
        added(path, like)
    assert len(added(path, like, columns=["wer", "wie", "wo"])) == 2
    assert len(added(path, like, columns=[0, 1, 2])) == 3
    assert len(added(write("c.csv", "tove,mentors,ada\n" + facts), like)) == 3


@pytest.mark.parametrize(
    "text",
    [
        "userId,movieId,rating,timestamp\n2,9,1,964990000\n",
        "movieId,timestamp,userId,rating\n9,964990000,2,1\n",
        "2,9,1,964990000\n",
        "head\trelation\ttail\ttime\tweight\nuser:2\tlinked_to\tmovie:9\t2000-07-30T20:46:40\t1\n",
    ],
)
def test_kinds_times_and_weights_carry_over(graph_of, write, text):
    graph = read_additions(write("new.csv", text), FileOptions(), graph_of(RATINGS))
    assert graph.named(graph.facts.triples) == [("user:2", "linked_to", "movie:9")]
    assert (graph.facts.times.tolist(), graph.facts.weights.tolist(), graph.clock) == ([964990000], [1], "date")
    assert [graph.kinds.names[kind] for kind in graph.kinds.of_entity] == ["movie", "user"]


def test_pairs_and_triples_by_bare_or_full_names(graph_of, write):
    like, fact = graph_of(RATINGS), [("user:2", "linked_to", "movie:2")]
    sources = [[(2, 2)], [("2", "linked_to", "2")], fact, pd.DataFrame({"userId": [2], "movieId": [2]})]
    sources += [write("a.txt", "2 2\n"), write("b.txt", "user:2 linked_to movie:2\n"), write("c.txt", "2 2 5\n")]
    sources += [write("d.csv", "head,relation,tail,score,probability\nuser:2,linked_to,movie:2,-3.5,0.1\n")]
    for source in sources:
        assert rows(source, like) == fact


def test_a_new_relation_between_numbered_entities_is_not_taken_for_a_weighted_pair(graph_of):
    like = graph_of("source,target,weight\n1,2,3\n2,3,1\n")
    assert added([(1, "likes", 3)], like) == [("1", "likes", "3")]
    assert added([(1, 9, 3)], like) == [("1", "linked_to", "9")]


def test_questions_about_pairs(graph_of, write):
    like = graph_of(RATINGS)
    asked = [("user:1", "linked_to", None), (None, "linked_to", "movie:2")]
    for text in ("1,?\n?,2\n", "1 ?\n? 2\n", "userId,movieId\n1,\n,2\n", "user:1,linked_to\n?,linked_to,movie:2\n"):
        assert rows(write("ask.csv", text), like, blanks=True) == asked
    assert rows([("user:1", None, "movie:2")], like, blanks=True) == [("user:1", None, "movie:2")]


def test_a_label_is_not_given_a_kind(graph_of, write):
    like = graph_of(RATINGS, labels=write("movies.csv", "movieId,title\n2,Tides\n"))
    assert rows([("2", "Tides")], like) == [("user:2", "linked_to", "Tides")]


def test_a_negative_weight_is_the_other_relation_here_too(graph_of, write):
    like = graph_of("source,target,weight\na,b,2\nb,c,-1\n")
    assert added(write("new.txt", "c a -4\n"), like) == [("c", "linked_to_negative", "a")]
    assert added([("c", "a")], like) == [("c", "linked_to", "a")]


def test_a_measure_that_the_run_does_without_is_not_read(graph_of, write):
    like = graph_of("source,target,weight,date\na,b,-2,2024-01-01\n", time="none", weight="none")
    graph = read_additions(write("new.csv", "source,target,weight,date\nb,c,-1,soon\n"), FileOptions(), like)
    assert (graph.relations, graph.facts.times, graph.facts.weights) == (["linked_to"], None, None)


def test_times_are_read_in_the_runs_notation(graph_of, write):
    like = graph_of("source,target,date\na,b,31/01/1970\n")
    graph = read_additions(write("new.csv", "b,c,01/02/1970\nc,d,\n"), FileOptions(), like)
    assert (graph.facts.times / 86400).tolist() == [31, 30]
    with pytest.raises(InputError, match="holds steps, and the graph's times are dates"):
        added(write("steps.csv", "b,c,7\n"), like)


def test_the_relation_of_pairs_among_several(write):
    like = read_split([write("likes.csv", "a,b\n"), write("knows.csv", "b,c\n")]).graph
    assert added(write("later/knows.csv", "c,a\n"), like) == [("c", "knows", "a")]
    with pytest.raises(InputError, match="--relation"):
        added(write("new.csv", "c,a\n"), like)
    assert added(write("new.csv", "c,a\n"), like, relation="likes") == [("c", "likes", "a")]


def test_an_undirected_edge_is_added_once(graph_of):
    graph = read_additions([("c", "b"), ("b", "c")], FileOptions(), graph_of("a,b\nb,d\n", undirected=True))
    assert (graph.named(graph.facts.triples), graph.undirected) == ([("c", "linked_to", "b")], (0,))


@pytest.mark.parametrize("columns", [None, [0, 1, 2]])
def test_rows_marked_false_are_never_facts(write, columns):
    test = write("data/test.tsv", "ada\tknows\tcleo\t1\nada\tknows\tdov\t-1\n")
    split = read_split(write("data/train.tsv", "ada\tknows\tbram\n").parent, ReadOptions(columns=columns))
    assert split.graph.named(split.test.triples) == rows(test, split.graph) == [("ada", "knows", "cleo")]
    assert split.graph.reading["files"][1]["skipped"] == {"marked as false": 1}
    assert rows(test, split.graph, keep="false") == [("ada", "knows", "dov")]
    assert len(rows(test, split.graph, keep="all")) == 2


def test_pairs_marked_false_are_never_facts(graph_of, write):
    like = graph_of("source,target\na,b\n")
    for header in ("source,target,label\n", ""):
        assert added(write("new.csv", header + "a,c,1\nb,c,0\n"), like) == [("a", "linked_to", "c")]


CELLS = ["a", "b", "c", "0", "1", "2", "7", "-1", "0.5", "1,234", "007", "NA", "?", "1999", "1700000000"]
CELLS += ["2024-03-04", "01/02/2024", "user:1", "linked_to", "knows"]
TITLES = ["source", "target", "head", "relation", "tail", "userId", "movieId", "type", "label", "weight", "date"]
TITLES += ["id", "name", "negated", "x_id", "y_id"]
TABLES = st.integers(1, 5).flatmap(
    lambda width: st.tuples(
        st.lists(st.lists(st.sampled_from(TITLES), min_size=width, max_size=width), max_size=1),
        st.lists(st.lists(st.sampled_from([*CELLS, ""]), min_size=width, max_size=width), max_size=4),
    )
)


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("any-table")


@settings(max_examples=80)
@given(own=st.sampled_from([STAFF, RATINGS, "a,b,0.5\nb,c,-1\n"]), table=TABLES, as_frame=st.booleans())
def test_any_table_is_read_or_refused_with_a_cause(scratch, own, table, as_frame):
    (scratch / "own.csv").write_text(own)
    (source := scratch / "any.tsv").write_text("".join("\t".join(row) + "\n" for part in table for row in part))
    if as_frame and table[1]:
        source = pd.DataFrame(table[1], columns=table[0][0] if table[0] else None)
    like = read_split(scratch / "own.csv").graph
    readers = [
        lambda: read_split(source).graph.reading,
        lambda: read_split(scratch / "own.csv", ReadOptions(labels=source)).graph.reading,
        lambda: read_additions(source, FileOptions(), like).reading,
        lambda: read_rows(source, FileOptions(), like, blanks=True).reading,
    ]
    for read in readers:
        with suppress(InputError):
            assert "first fact" in describe_reading(json.loads(json.dumps(read(), allow_nan=False)))


def test_the_account_of_rows(graph_of, write):
    read = read_rows(write("new.csv", "2,9,1.5,964990000\n"), FileOptions(), graph_of(RATINGS))
    np.testing.assert_array_equal(read.times, [964990000])
    assert describe_reading(read.reading).splitlines() == [
        "new.csv: head = column 0; tail = column 1; weight = column 2; time = column 3",
        "first fact: (user:2, linked_to, movie:9), weight 1.5, time 2000-07-30 20:46:40",
    ]
