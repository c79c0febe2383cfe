import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tercet import InputError
from tercet.io.inspection import describe_reading
from tercet.io.nodes.task import TEST, TRAIN, UNUSED, VALID, NodeGraph, simple_graph
from tercet.nodes import read_graph

CASES = Path(__file__).parents[1] / "cases" / "nodes"
EXPECTED = json.loads((CASES / "expected.json").read_text(encoding="utf-8"))
NODES = "id,x,label\na,1,p\nb,2,q\nc,3,p\n"


def named_edges(graph):
    weights = [1] * graph.edges.pairs.shape[1] if graph.edges.weights is None else graph.edges.weights
    key = tuple if graph.edges.directed else frozenset
    return {key(graph.ids[end] for end in pair): w for pair, w in zip(graph.edges.pairs.T, weights, strict=True)}


@pytest.mark.parametrize("name", EXPECTED)
def test_cases(name):
    expected = EXPECTED[name]
    if "error" in expected:
        with pytest.raises(InputError) as caught:
            read_graph(CASES / name, target=expected["target"])
        assert (caught.value.path.name, caught.value.line) == (expected["file"], expected["line"])
        assert expected["error"] in caught.value.cause.replace("'", "")
        return
    graph = read_graph(CASES / name / "nodes.csv", CASES / name / "edges.csv", target=expected["target"])
    assert (graph.ids, graph.task, graph.labels.count()) == (expected["nodes"], expected["task"], expected["labelled"])
    weights = expected.get("weights", [1] * len(expected["edges"]))
    ends = tuple if graph.typed else frozenset
    assert named_edges(graph) == dict(zip(map(ends, expected["edges"]), weights, strict=True))
    if "classes" in expected:
        assert sorted(graph.labels.dropna().unique()) == expected["classes"]
    assert {name: list(column.categories) for name, column in graph.categories.items()} == expected.get(
        "categories", {}
    )
    for column, values in expected.get("values", {}).items():
        read = graph.labels if column == graph.target else graph.numbers[:, graph.number_names.index(column)]
        np.testing.assert_array_equal(read, np.array(values, float))


@pytest.mark.parametrize(
    ("nodes", "edges", "file", "line", "cause"),
    [
        (NODES + "a,4,q\n", None, "nodes", 5, "repeated id 'a', first given in line 2"),
        (NODES + "d,inf,q\n", None, "nodes", 5, "column 'x' holds an infinite value"),
        (NODES + "d,1e300,q\n", None, "nodes", 5, "too large"),
        (NODES + "d,4 kg,q\n", None, "nodes", 5, "'4 kg' in column 'x' is not a number"),
        (NODES + ",4,q\n", None, "nodes", 5, "no id"),
        ("id,x,kind\na,1,p\n", None, "nodes", 1, "no column 'label'"),
        ("id,x,x,label\na,1,2,p\n", None, "nodes", None, "two columns"),
        ("id,label,split\na,p,train\nb,q,trian\n", None, "nodes", 3, "'trian'"),
        (NODES + "Total,6,\n", None, "nodes", 5, "row of totals"),
        ("id,label\n", None, "nodes", None, "no rows"),
        (NODES, "source,target\na,b\n\nb,\n", "edges", 4, "lacks one of its two nodes"),
        (NODES, "a,b\ny,z\n", "edges", 2, "unknown node 'y'"),
        (NODES, "source,target,weight\na,b,1\nb,c,\n", "edges", 3, "no weight"),
        (NODES, "source,target,weight\na,b,heavy\n", "edges", 2, "not a number"),
    ],
)
def test_bad_tables_name_file_line_and_cause(write_tables, nodes, edges, file, line, cause):
    with pytest.raises(InputError, match=cause) as caught:
        read_graph(*write_tables(nodes, edges or "source,target\na,b\n"), target="label")
    assert (caught.value.path.stem, caught.value.line) == (file, line)


@pytest.mark.parametrize(
    "edges",
    [
        "a b 2\nc b 3\n",
        "Weight,To,From\n2,b,a\n3,b,c\n",
        ",caller,callee,weight\n0,a,b,2\n1,c,b,3\n",
        "a b {'weight': 2}\nc b {'weight': 3}\n",
        "% asym positive\na b 2 7\nc b 3 8\n",
        "how,wer,wen,count\nx,a,b,2\ny,c,b,3\n",
        "subject,object,weight,negated\na,b,2,\nc,b,3,\na,c,1,True\n",
    ],
)
def test_edge_headers(write_tables, edges):
    graph = read_graph(*write_tables(NODES, edges), directed=True)
    assert named_edges(graph) == {("a", "b"): 2, ("c", "b"): 3}


def test_accents_match_however_they_are_stored(write_tables):
    nodes = "id,label\nZoë,café\nb,cafe\u0301\nc,Café\n"
    graph = read_graph(*write_tables(nodes, "Zoe\u0308,b\n"), target="label")
    assert (named_edges(graph), graph.labels.tolist()) == ({frozenset(["Zoë", "b"]): 1}, ["café", "café", "Café"])
    assert "look alike" in graph.notes[0]


def test_kinds_of_feature(write_tables):
    rows = [f"{n},n{n},note {n},0{n % 2}1,{'NA' if n == 3 else n / 2},{'4+' if n % 3 else 1},,p" for n in range(12)]
    nodes = "\n".join([",id,bio,postcode,height,rooms,empty,label", *rows])
    graph = read_graph(*write_tables(nodes, "n1,n2\n"), target="label")
    assert (graph.number_names, list(graph.categories)) == (["height"], ["postcode", "rooms"])
    assert np.flatnonzero(np.isnan(graph.numbers)).tolist() == [3]
    assert list(graph.attributes("text")) == ["bio"]
    stated = read_graph(*write_tables(nodes, "n1,n2\n"), target="label", ignore="rooms", categorical=["bio", "height"])
    assert (stated.number_names, list(stated.categories)) == ([], ["bio", "postcode", "height"])


@pytest.mark.parametrize(
    ("cells", "task", "labels"),
    [
        ("1 0 NA 1.0", "classification", ["1", "0", "1"]),
        ("NA EU NA EU", "classification", ["NA", "EU", "NA", "EU"]),
        ("oak NA none oak", "classification", ["oak", "none", "oak"]),
        ("1 unknown 2 1", "classification", ["1", "2", "1"]),
        ("oak unknown elm oak", "classification", ["oak", "unknown", "elm", "oak"]),
        ("10 250 31 7", "regression", [10, 250, 31, 7]),
        ("0.5 1.5 NA 0.5", "regression", [0.5, 1.5, 0.5]),
    ],
)
def test_the_target_settles_the_task(write_tables, cells, task, labels):
    nodes = "id,label\n" + "".join(f"{name},{cell}\n" for name, cell in zip("abcd", cells.split(), strict=True))
    graph = read_graph(*write_tables(nodes), target="label")
    assert (graph.task, graph.labels.dropna().tolist()) == (task, labels)


@pytest.mark.parametrize(("unlabelled", "labels"), [("", ["oak", "NA", "elm"]), (["elm", "NA"], ["oak"])])
def test_the_user_may_say_what_marks_no_label(write_tables, unlabelled, labels):
    graph = read_graph(*write_tables("id,label\na,oak\nb,NA\nc,elm\n"), target="label", unlabelled=unlabelled)
    assert graph.labels.dropna().tolist() == labels


def test_tables_become_the_graph_that_link_tasks_read(write_tables):
    tables = write_tables(NODES, "a knows b\nc likes b\n")
    typed = read_graph(*tables, target="label").graph
    assert (typed.named(typed.facts.triples), typed.undirected) == ([("a", "knows", "b"), ("c", "likes", "b")], ())
    graph = read_graph(*tables, target="label", columns=[0, 2]).graph
    assert graph.named(graph.facts.triples) == [("a", "linked_to", "b"), ("b", "linked_to", "c")]
    assert (graph.undirected, graph.attributes["x"].values.tolist()) == ((0,), [1, 2, 3])
    assert describe_reading(graph.reading).splitlines() == [
        "nodes.csv: id = id; number = x; target = label",
        "edges.csv: head = column 0; tail = column 2; undirected; columns not used: column 1",
        "first fact: (a, linked_to, b)",
    ]


def test_weights_can_be_turned_off(write_tables):
    assert (
        read_graph(*write_tables(NODES, "source,target,weight\na,b,-1\n"), weight_column="none").edges.weights is None
    )


def test_a_frame_may_keep_its_ids_in_the_index():
    nodes = pd.DataFrame({"x": [0.5, 0.7], "label": ["p", None], "split": ["Val", None]}, index=[7, 9])
    graph = read_graph(nodes, pd.DataFrame([(9, 7)]), target="label")
    assert (graph.ids, graph.number_names, graph.split.tolist()) == (["7", "9"], ["x"], [VALID, UNUSED])
    assert named_edges(graph) == {frozenset("79"): 1}


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5), st.integers(0, 3))), st.booleans())
def test_distinct_edges_match_a_dictionary(rows, directed):
    expected = {}
    for source, target, weight in rows:
        if source != target and weight:
            pair = (source, target) if directed else tuple(sorted((source, target)))
            expected[pair] = max(weight, expected.get(pair, 0))
    table = np.array(rows, int).reshape(-1, 3).T
    edges = NodeGraph(graph=simple_graph(list("abcdef"), table[:2], table[2], directed, [])).edges
    assert list(zip(map(tuple, edges.pairs.T), edges.weights, strict=True)) == sorted(expected.items())


ARRAYS = {
    "x": np.array([[1.0, 0], [0, 2], [3, 0]]),
    "edge_index": np.array([[0, 1, 1], [1, 0, 2]]),
    "y": np.array([0, -1, 2]),
    "train_mask": np.array([True, False, False]),
    "test_mask": np.array([False, False, True]),
}


@pytest.mark.parametrize("form", ["npz", "sparse npz", "pyg"])
def test_arrays(tmp_path, form):
    source = tmp_path / "graph.npz"
    if form == "pyg":
        torch = pytest.importorskip("torch")
        source = pytest.importorskip("torch_geometric.data").Data(**{k: torch.tensor(v) for k, v in ARRAYS.items()})
    elif form == "npz":
        np.savez(source, **ARRAYS)
    else:
        rest = {name: array for name, array in ARRAYS.items() if name != "x"}
        np.savez(source, x_data=[1, 2, 3], x_indices=[0, 1, 0], x_indptr=[0, 1, 2, 3], x_shape=[3, 2], **rest)
    graph = read_graph(source)
    np.testing.assert_array_equal(graph.numbers @ np.eye(2), ARRAYS["x"])
    assert (graph.labels.dropna().to_dict(), graph.split.tolist()) == ({0: 0, 2: 2}, [TRAIN, UNUSED, TEST])
    assert graph.edges.pairs.T.tolist() == [[0, 1], [1, 2]]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"edge_index": [[0], [3]]}, "unknown node 3"),
        ({"edge_index": [0, 1]}, "shape"),
        ({"x": [[0, 0], [0, np.inf], [0, 0]]}, "feature 1 of node 1 is infinite"),
        ({"y": [0, 1]}, "a row of labels, for each"),
        ({"val_mask": [True, False, False]}, "overlaps"),
        ({"edge_weight": [1, -1, 1]}, "edge_weight"),
        ({"y": np.array([{}, {}, {}])}, "not a readable"),
        ({"x_data": [1], "x_indices": [9], "x_indptr": [0, 1, 1, 1], "x_shape": [3, 2]}, "indices"),
    ],
)
def test_bad_arrays(tmp_path, change, cause):
    np.savez(tmp_path / "graph.npz", **ARRAYS | change)
    with pytest.raises(InputError, match=cause) as caught:
        read_graph(tmp_path / "graph.npz")
    assert caught.value.path == tmp_path / "graph.npz"


def test_a_folder_with_listed_features(tmp_path):
    (tmp_path / "target.csv").write_text("id,target\n0,171\n1,8089\n2,12\n")
    (tmp_path / "edges.csv").write_text("id1,id2\n2,0\n")
    (tmp_path / "features.json").write_text('{"2": [3, 0, 3], "0": [1]}')
    graph = read_graph(tmp_path)
    assert graph.numbers.toarray().tolist() == [[0, 1, 0, 0], [0, 0, 0, 0], [1, 0, 0, 1]]
    assert (graph.task, graph.labels.tolist()) == ("regression", [171, 8089, 12])
    (tmp_path / "features.json").write_text('{"2": [-1]}')
    with pytest.raises(InputError, match="whole numbers"):
        read_graph(tmp_path)


def test_public_graphs(shared_data):
    cora, chameleon = read_graph(shared_data / "nodes/cora.npz"), read_graph(shared_data / "nodes/chameleon")
    assert (cora.numbers.shape, cora.edges.pairs.shape[1], (cora.split == TRAIN).sum()) == ((2708, 1433), 5278, 140)
    assert (chameleon.numbers.shape, chameleon.task) == ((2277, 3132), "regression")
