"""Graphs of NetworkX, PyG and SciPy, as objects and as files."""

import networkx as nx
import numpy as np
import pytest
import scipy.io
import scipy.sparse

from tercet import InputError, read_triples

WRITERS = {"graphml": nx.write_graphml, "gexf": nx.write_gexf, "gml": nx.write_gml, "graphml.gz": nx.write_graphml}


def saved(graph, folder, form):
    if form == "object":
        return graph
    WRITERS[form](graph, folder / f"graph.{form}")
    return folder / f"graph.{form}"


@pytest.mark.parametrize("form", ["object", *WRITERS])
def test_relations_weights_and_node_data(tmp_path, form):
    graph = nx.MultiDiGraph()
    graph.add_nodes_from([("mira", {"age": 31, "type": "person"}), ("noor", {"age": 25}), "alone"])
    graph.add_edges_from([("mira", "noor", {"relation": "knows", "weight": 2}), ("mira", "noor", {"weight": 0.5})])
    read = read_triples(saved(graph, tmp_path, form))
    assert list(read) == [("mira", "knows", "noor"), ("mira", "linked_to", "noor")]
    assert (read.graph.facts.weights.tolist(), read.graph.undirected) == ([2, 0.5], ())
    assert (read.graph.attributes["age"].values.tolist(), read.types) == ([31, 25], {"person": ["mira"]})
    assert read.reading["skipped"] == {"node without a link": 1}


@pytest.mark.parametrize("form", ["object", *WRITERS])
def test_an_undirected_graph_gives_each_edge_once(tmp_path, form):
    graph = nx.karate_club_graph()
    read = read_triples(saved(graph, tmp_path, form))
    assert {frozenset((int(head), int(tail))) for head, _, tail in read} == set(map(frozenset, graph.edges))
    assert (len(read), read.relations, read.graph.undirected) == (78, ["linked_to"], (0,))
    assert read.graph.attributes["club"].texts == ("Mr. Hi", "Officer")


def test_keys_tuples_and_lists_of_edges():
    graph = nx.MultiDiGraph([((0, 1), "b", "likes", {"source": "survey"})])
    assert list(read_triples(graph)) == [("(0, 1)", "likes", "b")]
    assert read_triples(nx.Graph([(1, 2, {"weight": 3})]).edges(data=True)).graph.facts.weights.tolist() == [3]


def test_gml_with_numbers_for_names_and_repeated_edges(write):
    text = "graph [ directed 1 node [ id 1 ] node [ id 2 ] edge [ source 1 target 2 ] edge [ source 1 target 2 ] ]"
    read = read_triples(write("a.gml", text))
    assert (list(read), read.duplicates) == ([("1", "linked_to", "2")], 1)


def test_matrices(tmp_path):
    square = scipy.sparse.csr_array(np.array([[0, 2.0, 0], [2, 0, 1], [0, 1, 0]]))
    read = read_triples(square)
    assert ([fact[::2] for fact in read][:2], read.graph.facts.weights.tolist()) == (
        [("0", "1"), ("1", "0")],
        [2, 2, 1, 1],
    )
    assert next(iter(read_triples(square[:2]))) == ("row:0", "linked_to", "column:1")
    assert next(iter(read_triples(square, kinds=("user", "item")))) == ("user:0", "linked_to", "item:1")
    scipy.io.mmwrite(tmp_path / "a.mtx", square, symmetry="symmetric", field="pattern")
    read = read_triples(tmp_path / "a.mtx")
    assert ([fact[::2] for fact in read], read.graph.undirected) == ([("2", "1"), ("3", "2")], (0,))


def test_pyg():
    torch, data = pytest.importorskip("torch"), pytest.importorskip("torch_geometric.data")
    graph = data.HeteroData()
    graph["user", "rates", "film"].edge_index = torch.tensor([[0, 1], [0, 0]])
    graph["user", "rates", "film"].edge_weight = torch.tensor([4.0, 5.0])
    graph["user", "follows", "user"].edge_index = torch.tensor([[0], [1]])
    read = read_triples(graph)
    assert list(read) == [("user:0", "rates", "film:0"), ("user:1", "rates", "film:0"), ("user:0", "follows", "user:1")]
    assert (read.graph.kinds.names, read.graph.facts.weights.tolist()) == (["film", "user"], [4, 5, 1])
    plain = data.Data(edge_index=torch.tensor([[0, 1], [1, 2]]), edge_type=torch.tensor([1, 0]))
    assert list(read_triples(plain)) == [("0", "1", "1"), ("1", "0", "2")]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.graphml", "<graphml><graph>", "not valid XML"),
        ("a.graphml", "<html/>", "not valid GraphML"),
        ("a.gexf", '<!DOCTYPE a [<!ENTITY e SYSTEM "other.xml">]><gexf/>', "outside the file"),
        ("a.gml", "graph [ edge [ source 1 target 2 ] ]", "not valid GML"),
        ("a.gml", "graph [ node [ id 1 ] ]", "no triples"),
        ("a.mtx", "1 2\n", "not valid Matrix Market"),
        ("a.mtx", "%%MatrixMarket matrix coordinate real general\n4 4 9000000000\n1 2 1\n", "too short"),
        ("a.edgelist", "a b {'weight': 1}\nb c {'weight': f(1)}\n", "line 2: an edge's data"),
        ("a.sif", "a pp b\nb pp\n", "line 2: 2 columns where 3"),
        ("a.jsonld", '{"@context": "other.jsonld", "@id": "a:x", "p": {"@id": "a:y"}}', "not valid JSON-LD"),
    ],
)
def test_a_bad_file(write, name, text, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        read_triples(write(name, text))
    assert refusal.value.path.name == name
