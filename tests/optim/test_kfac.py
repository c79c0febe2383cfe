import copy
import io
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.functional import cross_entropy, one_hot

from tercet import KFAC, ParameterEnsemble
from tercet.optim import kfac_factor
from tercet.optim.kfac_factor import CurvatureError

pytestmark = pytest.mark.usefixtures("seeded_float64")


def joined(weight, bias):
    """A layer's gradient as (inputs + 1, outputs)."""
    return weight.grad.T.clone() if bias is None else torch.cat([weight.grad.T, bias.grad[None]])


def with_ones(rows):
    return torch.cat([rows, torch.ones(len(rows), 1)], dim=1)


def kronecker_solve(inputs, row_gradients, gradient, damping, weights=None):
    weights = torch.ones(len(inputs)) if weights is None else weights
    v = inputs.T @ torch.diag(weights) @ inputs / weights.sum()
    u = row_gradients.T @ row_gradients / weights.sum()
    fisher = torch.kron(*[(factor + damping**0.5 * torch.eye(len(factor))).contiguous() for factor in (v, u)])
    return torch.linalg.solve(fisher, gradient.flatten()).view_as(gradient)


def close(actual, expected, tolerance=1e-10):
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)


def network():
    return nn.Sequential(nn.Linear(5, 7), nn.ReLU(inplace=True), nn.Linear(7, 3))


def gradients(module):
    return [parameter.grad.clone() for parameter in module.parameters()]


@given(st.integers(1, 12), st.integers(1, 9), st.integers(2, 7), st.booleans(), st.sampled_from([1e-4, 0.1, 1.0]))
def test_step_equals_the_explicit_kronecker_solve(rows, width, classes, bias, damping):
    layer, x, y = nn.Linear(width, classes, bias=bias), torch.randn(rows, width), torch.randint(classes, (rows,))
    kfac = KFAC(layer, damping)
    logits = layer(x)
    cross_entropy(logits, y).backward()
    errors = logits.detach().softmax(1) - one_hot(y, classes)
    expected = kronecker_solve(with_ones(x) if bias else x, errors, joined(layer.weight, layer.bias), damping)
    kfac.step()
    close(joined(layer.weight, layer.bias), expected)


def test_factors_equal_the_empirical_fisher_where_kfac_is_exact():
    """With every input paired with every residual, inputs and gradients are independent."""
    layer, damping = nn.Linear(3, 2), 1e-2
    x, residuals = torch.randn(6, 3).repeat_interleave(5, 0), torch.randn(5, 2).repeat(6, 1)
    y = layer(x).detach() - residuals
    fisher = 0
    for row, target in zip(x, y, strict=True):
        layer.zero_grad()
        ((layer(row) - target).square().sum() / 2).backward()
        score = joined(layer.weight, layer.bias).flatten()
        fisher += torch.outer(score, score) / len(x)

    kfac = KFAC(layer, damping)
    ((layer(x) - y).square().sum(1) / 2).mean().backward()
    kfac.step()
    inverses = [solver["inverse"] for solver in kfac.state_dict()["layers"][""]["solvers"]]
    v, u = ((torch.linalg.inv(each) - damping**0.5 * torch.eye(len(each))).contiguous() for each in inverses)
    close(torch.kron(v, u), fisher)


@pytest.mark.parametrize("shape", [(12, 5), (4, 3, 5)])
def test_hidden_layer_under_an_in_place_activation(shape):
    model, x, y = network(), torch.randn(shape), torch.randint(3, (12,))
    hidden = model[0](x.view(12, 5))
    (errors,) = torch.autograd.grad(cross_entropy(model[2](hidden.relu()), y, reduction="sum"), hidden)
    kfac = KFAC(model, 0.1)
    cross_entropy(model(x).view(12, 3), y).backward()
    expected = kronecker_solve(with_ones(x.view(12, 5)), errors, joined(model[0].weight, model[0].bias), 0.1)
    kfac.step()
    close(joined(model[0].weight, model[0].bias), expected)


@pytest.mark.parametrize("loss_scale", [1, 1024])
def test_accumulated_passes_equal_one_batch(loss_scale):
    whole, x, y = network(), torch.randn(13, 5), torch.randint(3, (13,))
    pieces = copy.deepcopy(whole)
    at_once, in_pieces = KFAC(whole), KFAC(pieces)
    cross_entropy(whole(x), y).backward()
    for rows in torch.arange(13).split([2, 7, 4]):
        (loss_scale * cross_entropy(pieces(x[rows]), y[rows], reduction="sum") / 13).backward()
    at_once.step()
    in_pieces.step(loss_scale)
    close([each / loss_scale for each in gradients(pieces)], gradients(whole))


@pytest.mark.parametrize(("rows", "width", "held"), [(30, 6, "inverse"), (6, 30, "rows inverse"), (30, 40, "rows")])
def test_each_form_of_the_solve_on_sparse_input(rows, width, held, monkeypatch):
    monkeypatch.setattr(kfac_factor, "LARGEST_DIRECT_SPARSE", 10)
    layer, y = nn.Linear(width, 3), torch.randn(rows, 3)
    x = torch.randn(rows, width) * (torch.rand(rows, width) < 0.3)
    kfac = KFAC(layer, 0.01)
    errors = layer(x.to_sparse()) - y
    (errors.square().sum(1) / 2).mean().backward()
    expected = kronecker_solve(with_ones(x), errors.detach(), joined(layer.weight, layer.bias), 0.01)
    kfac.step()
    close(joined(layer.weight, layer.bias), expected, 1e-7)
    state = kfac.state_dict()["layers"][""]["solvers"][0]
    assert [part for part in ("rows", "inverse") if state[part] is not None] == held.split()
    close(
        kfac_factor.Solver.from_state_dict(state, x.device, x.dtype).solve(expected),
        kfac._solvers[""][0].solve(expected),
    )


def test_a_wide_layer_stores_nothing_square_in_its_width():
    layer = nn.Linear(50_000, 2)
    kfac = KFAC(layer)
    layer(torch.randn(8, 50_000)).square().mean().backward()
    kfac.step()
    assert kfac.state_dict()["layers"][""]["solvers"][0]["inverse"].shape == (8, 8)


def test_factors_are_kept_until_the_refresh():
    layer, batches = nn.Linear(4, 2, bias=False), torch.randn(4, 9, 4)
    kfac = KFAC(layer, 0.1, refresh=3)
    for x, source in zip(batches, batches[[0, 0, 0, 3]], strict=True):
        layer.zero_grad()
        (layer(x).square().sum(1) / 2).mean().backward()
        with torch.no_grad():
            expected = kronecker_solve(source, layer(source), joined(layer.weight, None), 0.1)
        layer(torch.randn(5, 4))  # a forward pass with no backward leaves no trace
        kfac.step()
        close(joined(layer.weight, None), expected)


def test_relative_damping_ignores_the_scale_of_the_inputs():
    x, results = torch.randn(9, 4), []
    for scale in (1, 1000):
        layer = nn.Linear(4, 1, bias=False)
        kfac = KFAC(layer, 0.1, relative=True)
        layer(x * scale).mean().backward()
        kfac.step()
        results.append(layer.weight.grad * scale)
    close(*results)


@given(st.integers(1, 12), st.integers(1, 9), st.booleans(), st.booleans())
def test_the_scale_free_step_equals_its_explicit_solve(rows, width, bias, sparse):
    layer, x, errors = nn.Linear(width, 3, bias=bias), torch.randn(rows, width), torch.randn(rows, 3)
    kfac = KFAC(layer)
    layer(x.to_sparse() if sparse else x).backward(errors / rows)
    inputs = with_ones(x) if bias else x
    v, u = inputs.T @ inputs / rows, errors.T @ errors / rows
    shifts = torch.tensor([x.square().sum() / rows] * width + [1] * bias) / 10
    fisher = torch.kron(v + shifts.diag(), u + u.trace() / 3 * torch.eye(3))
    gradient = joined(layer.weight, layer.bias)
    expected = 10 * (u.trace() / 3).sqrt() * torch.linalg.solve(fisher, gradient.flatten()).view_as(gradient)
    kfac.step()
    close(joined(layer.weight, layer.bias), expected)


@given(st.floats(-3, 3), st.floats(-6, 6))
def test_without_a_damping_the_units_of_inputs_and_loss_do_not_change_what_a_step_does(input_digits, loss_digits):
    x, errors = torch.randn(9, 4), torch.randn(9, 3)

    def change_of_outputs(x, errors):
        layer = nn.Linear(4, 3)
        kfac = KFAC(layer)
        layer(x).backward(errors)
        kfac.step()
        return with_ones(x) @ joined(layer.weight, layer.bias)

    close(change_of_outputs(x * 10**input_digits, errors * 10**loss_digits), change_of_outputs(x, errors))


def test_a_layer_whose_first_gradient_is_zero_is_looked_at_again():
    model, x, y = network(), torch.randn(6, 5), torch.randint(3, (6,))
    nn.init.zeros_(model[2].weight)
    kfac = KFAC(model)
    cross_entropy(model(x), y).backward()
    kfac.step()
    assert [layer["due"] for layer in kfac.state_dict()["layers"].values()] == [True, False]


@pytest.mark.filterwarnings("ignore:Sparse")
def test_with_its_defaults_the_stock_gcn_learns_cora_by_sgd(pyg, shared_data):
    torch.set_default_dtype(torch.float32)
    cora = {name: torch.tensor(array) for name, array in np.load(shared_data / "nodes/cora.npz").items()}
    x = torch.sparse_csr_tensor(cora["x_indptr"], cora["x_indices"], cora["x_data"]).to_dense()
    x, edges, y = x / x.sum(1, keepdim=True), cora["edge_index"].long(), cora["y"]
    train, test = ~(cora["val_mask"] | cora["test_mask"]), cora["test_mask"]
    model = pyg.GCN(1433, 16, num_layers=2, out_channels=7, dropout=0.5)
    kfac, optimizer = KFAC(model), torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
    for _ in range(100):
        optimizer.zero_grad()
        cross_entropy(model(x, edges)[train], y[train]).backward()
        kfac.step()
        optimizer.step()
    assert (model.eval()(x, edges).argmax(1) == y)[test].float().mean() > 0.85


class Mixing(nn.Module):
    """Each output row depends on every row of the layer's output, as in a graph network."""

    def __init__(self):
        super().__init__()
        self.layer, self.mix = nn.Linear(4, 3), torch.randn(10, 10) / 3

    def forward(self, x):
        return self.mix @ self.layer(x)


@pytest.mark.parametrize("passes", [1, 2])
@pytest.mark.parametrize(("likelihood", "gamma"), [("softmax", None), ("softmax", 2), ("gaussian", 2)])
def test_semi_supervised_weighting(likelihood, gamma, passes):
    model, x, y, labelled = Mixing(), torch.randn(10, 4), torch.randint(3, (10,)), torch.arange(10) % 3 == 0
    weights = torch.where(labelled, 1.0, 0.0 if gamma is None else (3 / 4) ** gamma)

    def row_losses(output, targets):
        if likelihood == "softmax":
            return cross_entropy(output, targets, reduction="none")
        return (output - targets).square().sum(1) / 2

    hidden = model.layer(x)
    output = model.mix @ hidden
    torch.manual_seed(1)
    if likelihood == "softmax":
        targets = torch.where(labelled, y, torch.multinomial(output.softmax(1), 1)[:, 0])
    else:
        targets = torch.where(labelled[:, None], y := one_hot(y, 3).double(), output.detach() - torch.randn(10, 3))
    (errors,) = torch.autograd.grad((weights.sqrt() * row_losses(output, targets)).sum(), hidden)

    kfac = KFAC(model, 0.1, labelled=labelled, gamma=gamma, total_steps=4, likelihood=likelihood)
    kfac.steps = 3
    for _ in range(passes):
        torch.manual_seed(1)
        output = model(x)
        self_training = output[~labelled].square().mean()  # changes the gradient, and must not change U
        ((row_losses(output, y)[labelled].mean() + self_training) / passes).backward()
    expected = kronecker_solve(with_ones(x), errors, joined(model.layer.weight, model.layer.bias), 0.1, weights)
    kfac.step()
    close(joined(model.layer.weight, model.layer.bias), expected)


@pytest.mark.parametrize("likelihood", ["softmax", "gaussian"])
def test_a_generator_draws_the_labels_and_spares_the_global_one(likelihood):
    layer, x, labelled = nn.Linear(4, 3), torch.randn(10, 4), torch.arange(10) < 4
    before = torch.get_rng_state()

    def step(seed):
        generator = torch.Generator().manual_seed(seed)
        kfac = KFAC(layer, labelled=labelled, gamma=0, total_steps=1, likelihood=likelihood, generator=generator)
        layer.zero_grad()
        layer(x)[labelled].square().mean().backward()
        kfac.step()
        kfac.remove()
        return layer.weight.grad

    assert step(0).equal(step(0))
    assert not step(0).allclose(step(1))
    assert torch.get_rng_state().equal(before)


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("form", ["edges", "reversed flow", "sparse matrix", "batch"])
@pytest.mark.parametrize("bias", [True, False])
def test_gcnconv_is_preconditioned_with_aggregated_inputs(pyg, form, bias):
    adjacency = torch.rand(8, 8) * (torch.rand(8, 8) < 0.4) * (1 - torch.eye(8))  # target by source
    target, source = adjacency.nonzero().T
    looped = adjacency + torch.eye(8)
    normalised = looped / looped.sum(1).sqrt()[:, None] / looped.sum(1).sqrt()
    flow = "target_to_source" if form == "reversed flow" else "source_to_target"
    edges = torch.stack([target, source] if form == "reversed flow" else [source, target])
    graph = (adjacency.to_sparse_csr(),) if form == "sparse matrix" else (edges, adjacency[target, source])
    conv, x = pyg.GCNConv(5, 3, bias=bias, flow=flow), torch.randn((2, 8, 5) if form == "batch" else (8, 5))
    kfac = KFAC(conv, 0.1)
    output = conv(x, *graph).view(-1, 3)
    conv(x, edges[:, :2])  # a later call on another graph must not replace this one's
    (output.square().sum(1) / 2).mean().backward()
    inputs = (normalised @ x).view(-1, 5)
    expected = kronecker_solve(
        with_ones(inputs) if bias else inputs, output.detach(), joined(conv.lin.weight, conv.bias), 0.1
    )
    kfac.step()
    close(joined(conv.lin.weight, conv.bias), expected)
    assert kfac.left_alone == []


@pytest.mark.parametrize(("kind", "alone"), [("SAGEConv", []), ("GATConv", ["att_src", "att_dst", "bias"])])
def test_layers_built_on_pygs_linear(pyg, kind, alone):
    conv = getattr(pyg, kind)(-1, 3)  # its weights do not exist until the first call
    kfac = KFAC(conv)
    conv(torch.randn(8, 5), torch.randint(8, (2, 20))).square().mean().backward()
    before = gradients(conv)
    kfac.step()
    same = [name for (name, each), old in zip(conv.named_parameters(), before, strict=True) if each.grad.equal(old)]
    assert same == kfac.left_alone == alone


def test_it_names_what_it_leaves_alone():
    model = nn.ModuleDict({"words": nn.Embedding(6, 4), "attend": nn.MultiheadAttention(4, 1), "mix": nn.Linear(4, 4)})
    model["read"] = nn.Linear(4, 6, bias=False)
    model["read"].weight = model["words"].weight
    kfac = KFAC(model)
    x = model["words"](torch.arange(6))
    model["read"](model["mix"](model["attend"](x, x, x)[0])).square().mean().backward()
    kfac.step()
    assert {name for name, _ in model.named_parameters()} - set(kfac.left_alone) == {"mix.weight", "mix.bias"}


def test_a_saved_state_continues_exactly():
    model, x, y = network(), torch.randn(6, 5), torch.randint(3, (6,))

    def advance(module, kfac, steps):
        optimizer = torch.optim.SGD(module.parameters(), 0.05)
        for _ in range(steps):
            optimizer.zero_grad()
            cross_entropy(module(x), y).backward()
            kfac.step()
            optimizer.step()

    kfac = KFAC(model, 0.01, refresh=3)
    advance(model, kfac, 2)
    torch.save(kfac.state_dict(), saved := io.BytesIO())
    resumed = copy.deepcopy(model)
    other = KFAC(resumed)
    other.load_state_dict(torch.load(io.BytesIO(saved.getvalue()), weights_only=True))
    advance(model, kfac, 3)
    advance(resumed, other, 3)
    close(list(resumed.parameters()), list(model.parameters()), 0)
    with pytest.raises(ValueError, match="does not fit"):
        KFAC(nn.Sequential(nn.Linear(4, 7), nn.ReLU(), nn.Linear(7, 3))).load_state_dict(kfac.state_dict())


def test_copies_of_the_module_do_not_reach_the_preconditioner():
    model, x = network(), torch.randn(6, 5)
    twin = copy.deepcopy(model)
    kfac, twin_kfac, ensemble = KFAC(model), KFAC(twin), ParameterEnsemble(model)
    ensemble.update()
    for other in (ensemble.averaged(), pickle.loads(pickle.dumps(model))):
        other(torch.randn(4, 5)).sum().backward()
    for module, preconditioner in ((model, kfac), (twin, twin_kfac)):
        module(x).square().mean().backward()
        preconditioner.step()
    close(gradients(model), gradients(twin), 0)
    kfac.remove()
    assert not any(module._forward_hooks for module in model.modules())


@pytest.mark.parametrize("good_steps", [0, 1])
def test_nan_is_an_error_and_training_can_go_on(good_steps):
    model = network()
    kfac = KFAC(model)

    def step(x):
        model.zero_grad()
        model(x).square().mean().backward()
        kfac.step()

    for _ in range(good_steps):
        step(torch.randn(6, 5))
    with pytest.raises(CurvatureError, match=r"layer '0'.*not finite"):
        step(torch.full((6, 5), torch.nan))
    step(torch.randn(6, 5))
    assert all(each.isfinite().all() for each in gradients(model))


def test_misuse_is_explained():
    with pytest.raises(RuntimeError, match="no gradients"):
        KFAC(network()).step()
    with pytest.raises(ValueError, match="no trainable layer"):
        KFAC(nn.Embedding(3, 3))
    with pytest.raises(ValueError, match="damping"):
        KFAC(network(), 0)
    with pytest.raises(ValueError, match="needs labelled"):
        KFAC(network(), gamma=1)
    kfac = KFAC(network(), labelled=torch.ones(4, dtype=torch.bool))
    with pytest.raises(ValueError, match="4 rows"):
        kfac.module(torch.randn(5, 5))
