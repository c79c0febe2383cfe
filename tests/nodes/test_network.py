import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st

from tercet import KFAC
from tercet.io.nodes.task import NodeGraph, simple_graph
from tercet.nodes import read_graph
from tercet.nodes.inputs.blocks import Inputs
from tercet.nodes.inputs.features import Encoder
from tercet.nodes.inputs.operators import Operators
from tercet.nodes.measures import measure
from tercet.nodes.network import Architecture, GraphLayer, Network, _dropout_mask
from tercet.nodes.objectives import Classification
from tercet.sparse import SparseMatrix

CPU = torch.device("cpu")


def random_graph(directed, nodes=9):
    """The adjacency matrix, target by source, with an isolated last node; and its operators."""
    random = np.random.default_rng(0)
    adjacency = random.random((nodes, nodes)) * (random.random((nodes, nodes)) < 0.4) * (1 - np.eye(nodes))
    adjacency[-1] = adjacency[:, -1] = 0
    adjacency = adjacency if directed else np.maximum(adjacency, adjacency.T)
    target, source = adjacency.nonzero()
    graph = simple_graph(
        list(map(str, range(nodes))), np.stack([source, target]), adjacency[target, source], directed, []
    )
    edges = NodeGraph(graph=graph).edges
    return torch.tensor(adjacency).float(), Operators(edges, nodes, 1.0, CPU)


def row_mean(matrix):
    return (matrix / matrix.sum(1, keepdim=True)).nan_to_num()


@given(st.integers(1, 8), st.integers(1, 8), st.integers(1, 20), st.floats(0, 1))
def test_sparse_product_and_its_gradient(rows, columns, width, density):
    matrix = scipy.sparse.random_array((rows, columns), density=density, rng=0)
    x, weights = torch.randn(columns, width, dtype=torch.float64, requires_grad=True), torch.randn(rows, width)
    results = [left @ x for left in (SparseMatrix(matrix), torch.from_numpy(matrix.toarray()))]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad((result * weights).sum(), x) for result in results))


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("directed", [False, True])
def test_layer_and_gcnconv_agree_in_output_and_preconditioned_gradient(sparse, directed):
    torch.manual_seed(0)
    conv = pytest.importorskip("torch_geometric.nn").GCNConv(5, 3)
    adjacency, operators = random_graph(directed)
    target, source = adjacency.nonzero().T
    layer, x, y = GraphLayer(5, 3, ("convolution",)), torch.randn(9, 5).relu(), torch.arange(9) % 3
    layer.load_state_dict({"weight": conv.lin.weight, "bias": torch.nn.init.normal_(conv.bias)})
    labelled, results = torch.arange(9) < 4, []
    for module, weight, arguments in (
        (layer, layer.weight, (SparseMatrix(x.numpy()) if sparse else x, operators)),
        (conv, conv.lin.weight, (x, torch.stack([source, target]), adjacency[target, source])),
    ):
        kfac = KFAC(module, 0.01, labelled=labelled)
        output = module(*arguments)
        torch.nn.functional.cross_entropy(output[labelled], y[labelled]).backward()
        kfac.step()
        results.append((output, weight.grad, module.bias.grad))
    torch.testing.assert_close(*results)
    assert layer.weight.grad.stride() == layer.weight.stride()  # or fused Adam goes wrong in silence


@pytest.mark.parametrize("sparse", [False, True])
def test_network_matches_its_formula(sparse):
    adjacency, operators = random_graph(directed=True)
    names = ("own", "incoming", "outgoing")
    shape = Architecture(
        reads="features", inputs=5, hidden=4, outputs=2, operators=names, depth=3, propagation="average"
    )
    network, x = Network(shape, 0.5, 0.5).eval(), torch.randn(9, 5)
    network.initialise(torch.Generator().manual_seed(0))
    features = SparseMatrix(x.numpy()) if sparse else x

    inputs = Inputs({"features": lambda: features}, operators)

    def gathered(values):
        return torch.cat([values, row_mean(adjacency) @ values, row_mean(adjacency.T) @ values], dim=1)

    def through(layer, values):
        return gathered(values) @ layer.weight.T + torch.nn.init.normal_(layer.bias)

    start = through(network.second, through(network.first, x).relu())
    step = row_mean(torch.maximum(adjacency, adjacency.T) + torch.eye(9))
    torch.testing.assert_close(network(inputs), sum(step.matrix_power(k) @ start for k in range(4)) / 4)
    stated = network.first.kfac_inputs(features, operators, rows=torch.tensor([1, 6]))
    torch.testing.assert_close(torch.tensor(stated.toarray()) if sparse else stated, gathered(x)[[1, 6]])


@pytest.mark.parametrize("rate", [0.25, 0.5, 0.99])
def test_dropout_has_its_rate_and_keeps_the_mean(rate):
    mask = _dropout_mask((100_001, 3), rate, torch.empty(0), torch.Generator().manual_seed(0))
    assert (mask == 0).float().mean() == pytest.approx(rate, abs=0.005)
    assert mask.mean() == pytest.approx(1, abs=0.05)


def test_a_new_table_is_encoded_with_the_old_statistics():
    edges = pd.DataFrame({"source": ["a"], "target": ["b"]})
    old = read_graph(pd.DataFrame({"id": list("abc"), "size": [1, 3, None], "soil": ["clay", "peat", "clay"]}), edges)
    new = read_graph(pd.DataFrame({"id": list("abc"), "size": [4, None, 1e9], "soil": ["peat", "sand", "peat"]}), edges)
    expected = torch.tensor([[2.0, 0, 0, 1], [0, 1, 0, 0], [6, 0, 0, 1]])  # size, its blank flag, clay, peat
    torch.testing.assert_close(Encoder.fit(old).encode(new, CPU), expected / 2**0.5)


def test_words_stay_sparse_and_an_age_among_them_is_standardised():
    random = np.random.default_rng(0)
    words, age = random.random((50, 40)) < 0.1, random.integers(20, 70, 50)
    graph = read_graph({"x": np.column_stack([words, age]), "edge_index": [[0], [1]]})
    encoded = Encoder.fit(graph, as_published=True).encode(graph, CPU).host.toarray()
    np.testing.assert_allclose(encoded[:, :40], words / words.sum(1, keepdims=True).clip(1), atol=1e-6)
    np.testing.assert_allclose(encoded[:, 40], (age - age.mean()) / age.std(), atol=1e-5)


def test_calibration_recovers_a_known_temperature():
    torch.manual_seed(0)
    logits = torch.randn(5000, 4) * 2
    labels = torch.multinomial(logits.softmax(1), 1)[:, 0]
    assert Classification.of(list("abcd"), labels.numpy()).calibrated(logits / 3, labels)[1] == pytest.approx(
        3, rel=0.06
    )


def test_class_measures_by_hand():
    measures = measure(Classification(["a", "b"], (0.5, 0.5)), np.eye(2)[[0, 0, 1, 1, 1]], np.array([0, 1, 1, 1, -1]))
    assert (measures["accuracy"], measures["unseen_class_nodes"]) == (0.6, 1)
    assert measures["by_class"][0] == {"class": "a", "nodes": 1, "precision": 0.5, "recall": 1, "f1": 2 / 3}
    assert measures["macro_f1"] == pytest.approx(2 / 3)
