"""Residual networks and what they read: structure, positions, relations and other nodes' labels."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tercet
from tercet.graph.graph import Facts, Graph
from tercet.nodes.inputs import structure
from tercet.nodes.inputs.operators import Operators
from tercet.nodes.inputs.positions import spectral_positions
from tercet.nodes.inputs.relations import Links, Relations
from tercet.nodes.optimizers import FusedAdam
from tercet.nodes.stopping import has_settled, is_weak
from tercet.nodes.trials import Problem

CPU = torch.device("cpu")
WITH_LABELS = {"target": "label", "epochs": 25, "neighbour_labels": "shown", "reads": "structure", "depth": 1}


def operators_of(graph):
    read = tercet.nodes.read_graph({"edge_index": np.array(graph.edges).T, "num_nodes": len(graph)})
    return Operators(read.edges, len(graph), 1.0, CPU)


def test_structure_matches_networkx(monkeypatch):
    monkeypatch.setattr(structure, "_WEDGES_AT_ONCE", 100)
    monkeypatch.setattr(structure, "_RANK_STEPS", 100)
    graph = nx.barabasi_albert_graph(60, 3, seed=0)
    degree, *_, least, most, rank, reach, triangles, clustering = structure._measures(
        operators_of(graph), True
    ).T.numpy()
    np.testing.assert_allclose(np.expm1(degree), [count for _, count in graph.degree], rtol=1e-5)
    around = [[graph.degree[other] for other in graph[node]] for node in graph]
    np.testing.assert_allclose(np.expm1([least, most]).T, [[min(each), max(each)] for each in around], rtol=1e-5)
    assert round(np.expm1(reach[-1])) == len({far for near in graph[59] for far in graph[near]})
    np.testing.assert_allclose(np.exp(rank) / 60, list(nx.pagerank(graph, tol=1e-10).values()), rtol=1e-4)
    np.testing.assert_allclose(np.expm1(triangles) / 2, list(nx.triangles(graph).values()), rtol=1e-5)
    np.testing.assert_allclose(clustering, list(nx.clustering(graph).values()), rtol=1e-5)


def test_positions_span_the_leading_eigenvectors():
    graph = nx.planted_partition_graph(4, 32, 0.4, 0.02, seed=0)
    adjacency = nx.to_numpy_array(graph, range(128))
    scale = (adjacency.sum(1) + 1) ** -0.5
    exact = np.linalg.eigh(scale[:, None] * adjacency * scale).eigenvectors[:, -4:]
    exact /= np.linalg.norm(exact, axis=1, keepdims=True)
    found = spectral_positions(operators_of(graph), 0)
    np.testing.assert_allclose(found @ found.T, exact @ exact.T, atol=1e-3)


@given(st.sets(st.tuples(st.integers(0, 4), st.integers(0, 2), st.integers(0, 4)), min_size=1))
def test_gathering_over_relations_matches_its_formula(triples):
    graph = Graph(list("abcde"), ["p", "new", "q"], Facts(np.array(sorted(triples), np.int32)))
    values, gates = torch.arange(10.0).view(5, 2), torch.arange(8.0).view(4, 2) - 3
    expected = torch.zeros(5, 2)
    for node in range(5):
        channels = [
            [(tail, head)[way] for head, r, tail in triples if r == relation and (head, tail)[way] == node]
            for relation in (2, 0)
            for way in (0, 1)
        ]
        terms = [gate * values[ends].mean(0) for gate, ends in zip(gates, channels, strict=True) if ends]
        expected[node] = sum(terms) / max(1, len(terms)) ** 0.5
    torch.testing.assert_close(Relations(graph, ["q", "p"], CPU).gather(values, gates), expected)


def test_a_shared_link_is_a_flag_under_any_numbering():
    def relations(names):
        triples = [[names.index(name), 0, names.index("Song")] for name in "abcde"] + [[names.index("a"), 0, 6]]
        return Relations(Graph(names, ["type"], Facts(np.array(triples, np.int32))), ["type"], CPU)

    links = Links.fit(relations([*"abcde", "Song", "Hit"]))
    encoded = links.encode(relations(["Song", *"edcba", "Hit"])).host.toarray()
    assert (links.neighbours, encoded[:, 2].tolist()) == (["Song"], [0, 1, 1, 1, 1, 1, 0])
    np.testing.assert_allclose(np.expm1(2 * encoded[:, :2]), [[0, 5], *[[1, 0]] * 4, [2, 0], [0, 1]], rtol=1e-5)


def test_neighbours_labels_are_read_and_a_nodes_own_never(planted, tmp_path):
    nodes, edges = planted(600, signal=0, homophily=0)
    nodes["split"] = np.array(["train", "train", "train", "valid", "test"])[np.arange(600) % 5]
    model = tercet.nodes.train(nodes, edges, **WITH_LABELS)
    assert model.evaluate()["accuracy"] > 0.8
    model.save(tmp_path / "run")
    loaded, before = tercet.nodes.load(tmp_path / "run"), model.predict().filter(like="probability")
    np.testing.assert_allclose(
        loaded.predict(nodes[::-1].drop(columns="label"), edges).iloc[::-1, 2:], before, atol=1e-5
    )
    loaded.run.model.train_targets[0] += 1
    changed = (loaded.predict(nodes, edges).filter(like="probability") - before).abs().max(axis=1)
    assert changed[0] < 1e-5 < 1e-2 < changed.max()


@pytest.mark.parametrize("split", ["valid", "test"])
def test_held_out_labels_are_no_inputs(planted, split):
    nodes, edges = planted()
    changed = nodes.assign(label=nodes["label"].mask(nodes["split"] == split, "oak"))
    options = WITH_LABELS | {"epochs": 10, "hidden": 8, "dropout": 0.1}
    first, second = (tercet.nodes.train(table, edges, **options).history(0) for table in (nodes, changed))
    assert first["train_loss"].equals(second["train_loss"])


def test_the_default_goes_deep_where_structure_decides():
    graph = nx.powerlaw_cluster_graph(900, 3, 0.6, seed=0)
    clustering = np.array(list(nx.clustering(graph).values()))
    noise = np.random.default_rng(0).standard_normal((900, 3))
    data = {"x": noise, "edge_index": np.array(graph.edges).T, "y": (clustering > np.median(clustering)).astype(int)}
    model = tercet.nodes.train(data, epochs=30)
    assert (model.chosen["layers"], model.evaluate()["accuracy"] > 0.9) == ("residual", True)
    assert min(model.history(trial)["epoch"].max() for trial in model.trials.index) < 30


def test_a_network_is_dropped_only_if_it_is_behind_and_slow():
    slow, fast = ({epoch: 2 - pace * epoch for epoch in (5, 10, 15)} for pace in (0.001, 0.03))
    assert (is_weak(slow, 1), is_weak(fast, 1), is_weak(slow, 2), is_weak({5: 9, 10: 9}, 1)) == (True, *[False] * 3)
    assert has_settled({5: 1, 40: 1})
    assert not has_settled({5: 1, 40: 0.9})


@pytest.mark.parametrize("layers", ["own", "convolution"])
@pytest.mark.parametrize("directed", [False, True])
def test_narrowing_to_the_labelled_nodes_changes_nothing(planted, monkeypatch, layers, directed):
    nodes, edges = planted()
    nodes.loc[30:, "split"] = "test"
    options = {"recipe": "paper", "preconditioner": "none", "layers": layers, "dropout": 0, "directed": directed}
    narrow = tercet.nodes.train(nodes, edges, target="label", epochs=10, **options).predict()
    monkeypatch.setattr(Problem, "narrowed", lambda problem, _: problem)
    whole = tercet.nodes.train(nodes, edges, target="label", epochs=10, **options).predict()
    pd.testing.assert_frame_equal(narrow, whole, atol=1e-5)


def test_fused_adam_takes_pytorchs_steps():
    results = []
    for kind in (FusedAdam, torch.optim.Adam):
        weight = torch.nn.Parameter(torch.arange(6.0).view(2, 3).T)
        optimizer = kind([{"params": [weight], "weight_decay": 0.3}], 0.1)
        for _ in range(4):
            weight.grad = None
            weight.sin().sum().backward()
            optimizer.step()
        results.append(weight)
    torch.testing.assert_close(*results)
