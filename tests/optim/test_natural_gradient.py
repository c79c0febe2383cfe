import copy
import io
import pickle

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy, mse_loss
from torch.nn.utils import parameters_to_vector

from tercet import NaturalGradient, ParameterEnsemble

pytestmark = pytest.mark.usefixtures("seeded_float64")


def network():
    """The first bias has no gradient but for rounding, and the last layer's U is singular."""
    torch.manual_seed(0)
    layers = nn.Conv1d(2, 4, 3), nn.InstanceNorm1d(4, affine=True), nn.Tanh(), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(12, 7, bias=False), nn.ReLU(inplace=True), nn.Linear(7, 3))


def batch(step=0, rows=24):
    random = torch.Generator().manual_seed(step)
    return torch.randn(rows, 2, 5, generator=random), torch.randint(3, (rows,), generator=random)


def plain_pass(module, x, y):
    cross_entropy(module(x), y).backward()


def train(module, optimizer=None, steps=range(8), backward=plain_pass):
    """The weights afterwards."""
    optimizer = optimizer or NaturalGradient(module)
    for step in steps:
        optimizer.zero_grad()
        backward(module, *batch(step))
        optimizer.step()
    return weights(module)


def weights(module):
    return parameters_to_vector(module.parameters()).detach()


def close(actual, expected, tolerance=1e-8):
    torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("exponent", [-12, -3.3, 0.7, 12])
def test_the_scale_of_the_loss_does_not_matter(exponent):
    scaled = train(network(), backward=lambda module, x, y: (10**exponent * cross_entropy(module(x), y)).backward())
    close(scaled, train(network()))


@pytest.mark.parametrize("scale", [0.01, 100])
def test_the_scale_of_the_inputs_costs_under_a_point(scale):
    y = torch.arange(6000) % 4
    x = torch.randn(6000, 60) + 0.4 * torch.randn(4, 60)[y]

    def accuracy(x):
        torch.manual_seed(0)
        module = nn.Sequential(nn.Linear(60, 16), nn.ReLU(), nn.Linear(16, 4))
        optimizer, best = NaturalGradient(module), 0
        for _ in range(60):
            optimizer.zero_grad()
            cross_entropy(module(x[:1000]), y[:1000]).backward()
            optimizer.step()
            best = max(best, (module(x[1000:]).argmax(1) == y[1000:]).double().mean().item())
        return best

    assert accuracy(scale * x) > accuracy(x) - 0.01 > 0.85


def test_it_beats_adam_on_correlated_inputs_of_unlike_scales():
    x = 5 + torch.randn(200, 12) * torch.logspace(-2, 0, 12) @ torch.linalg.qr(torch.randn(12, 12)).Q
    y = (x - 5) @ torch.linalg.pinv(x - 5)[:, :3] * 50

    def final_loss(make_optimizer):
        torch.manual_seed(0)
        layer = nn.Linear(12, 3)
        train(layer, make_optimizer(layer), range(200), lambda layer, *_: mse_loss(layer(x), y).backward())
        return mse_loss(layer(x), y).item()

    adam = min(final_loss(lambda layer, lr=lr: torch.optim.Adam(layer.parameters(), lr)) for lr in (0.01, 0.1, 1))
    assert final_loss(NaturalGradient) < adam / 2


def test_accumulated_passes_equal_one_batch():
    def in_pieces(module, x, y):
        for rows in torch.arange(24).split([2, 15, 7]):
            (cross_entropy(module(x[rows]), y[rows], reduction="sum") / 24).backward()

    close(train(network(), backward=in_pieces), train(network()))


def test_clipping_is_a_scaling_of_that_steps_loss():
    def clipped(module, x, y):
        plain_pass(module, x, y)
        nn.utils.clip_grad_norm_(module.parameters(), 0.01)

    def scaled(module, x, y):
        loss = cross_entropy(module(x), y)
        norm = nn.utils.get_total_norm(torch.autograd.grad(loss, list(module.parameters()), retain_graph=True))
        (loss * 0.01 / (norm + 1e-6)).backward()

    close(train(network(), backward=clipped), train(network(), backward=scaled))


def test_autocast_with_a_scaler_that_skips_a_batch():
    def run(scaler, overflow_at=None):
        module = network().float()
        optimizer = NaturalGradient(module)
        for step in range(6):
            for factor in [torch.inf, 1] if step == overflow_at else [1]:
                x, y = batch(step)
                optimizer.zero_grad()
                with torch.autocast("cpu", torch.bfloat16):
                    loss = cross_entropy(module(x.float()), y)
                scaler.scale(factor * loss).backward()
                scaler.step(optimizer)
                scaler.update()
        return weights(module)

    unscaled = run(torch.amp.GradScaler("cpu", enabled=False))
    assert not unscaled.allclose(weights(network()).float(), atol=0.01)
    for overflow_at in (0, 1, 2):
        scaler = torch.amp.GradScaler("cpu", backoff_factor=0.25)  # a power of 4 has an exact root, so rounds alike
        close(run(scaler, overflow_at), unscaled, 1e-5)


@pytest.mark.parametrize("factor", [0, 0.5])
def test_a_scheduler_scales_the_step(factor):
    module = network()
    optimizer = NaturalGradient(module)
    torch.optim.lr_scheduler.LambdaLR(optimizer, lambda _: factor)
    start = weights(module)
    close(train(module, optimizer, [0]) - start, factor * (train(network(), steps=[0]) - start))


def test_a_scheduler_that_cycles_momentum():
    module = network()
    optimizer = NaturalGradient(module)
    scheduler, (x, y) = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=30), batch()
    for _ in range(30):
        train(module, optimizer, [0])
        scheduler.step()
    assert cross_entropy(module(x), y) < 0.3


@pytest.mark.parametrize("held", ["left out", "at rate 0", "frozen"])
@pytest.mark.parametrize("name", ["0.bias", "0.weight", "1.weight", "6.weight"])
def test_a_parameter_can_be_held_still(name, held):
    module = network()
    others = dict(module.named_parameters())
    still = others.pop(name).requires_grad_(held != "frozen")
    groups = [{"params": list(others.values())}]
    if held != "left out":
        groups.append({"params": [still], "lr": 0 if held == "at rate 0" else 0.01})
    train(module, NaturalGradient(module, params=groups))
    same = [key for key, start in network().named_parameters() if module.get_parameter(key).equal(start)]
    assert same == [name]


def test_a_layer_added_or_thawed_later_gets_its_factors():
    module = network()
    module[4].requires_grad_(False)
    optimizer = NaturalGradient(module, params=module[:5].parameters())
    train(module, optimizer)
    module.requires_grad_()
    assert optimizer.left_alone == ["1.weight", "1.bias", "4.weight", "6.weight", "6.bias"]
    optimizer.add_param_group({"params": module[6].parameters(), "lr": 0.001})
    train(module, optimizer)
    assert optimizer.left_alone == ["1.weight", "1.bias"]


def test_weight_decay_is_decoupled():
    module, start = network(), weights(network())
    optimizer = NaturalGradient(module, lr=0.1, weight_decay=0.5)
    close(train(module, optimizer, range(2), lambda module, x, _: (0 * module(x)).sum().backward()), 0.95**2 * start)


@pytest.mark.parametrize("sparse", [False, True])
def test_other_parameters_take_adams_step(sparse):
    module = nn.Sequential(nn.Embedding(3, 4, sparse=sparse), nn.LayerNorm(4))
    twin = copy.deepcopy(module)
    twin[0].sparse = False

    def backward(module, x, y):
        mse_loss(module(y), x[:, 0, :4]).backward()

    adam = torch.optim.AdamW(twin.parameters(), 0.01, weight_decay=0.1)
    close(
        train(module, NaturalGradient(module, 0.01, 0.1), backward=backward), train(twin, adam, backward=backward), 1e-5
    )


@pytest.mark.parametrize("kind", ["GATConv", "GATv2Conv"])
@pytest.mark.parametrize(("width", "rate"), [(2, 30), (16, 8), (200, 1)])
def test_an_attention_layers_short_vectors_take_adams_step_at_a_higher_rate(kind, width, rate, pyg):
    conv, norm = getattr(pyg, kind)(-1, width, heads=2), nn.LayerNorm(2 * width)
    module = nn.ModuleList([conv, norm])
    optimizer = NaturalGradient(module, lr=0.002)
    vectors = [*conv.parameters(recurse=False), norm.bias]
    twins = [each.detach().clone() for each in vectors]
    adam = torch.optim.Adam([{"params": twins[:-1], "lr": 0.002 * rate}, {"params": twins[-1:]}], 0.002)
    x, edges, y = 0.1 * torch.randn(40, 5), torch.randint(40, (2, 200)), torch.randn(40, 2 * width)
    for _ in range(3):
        optimizer.zero_grad()
        mse_loss(norm(conv(x, edges)), y, reduction="sum").backward()
        for twin, vector in zip(twins, vectors, strict=True):
            twin.grad = vector.grad = torch.randn_like(vector).sign() * (1 + torch.rand_like(vector))
        optimizer.step()
        adam.step()
    close(parameters_to_vector(vectors), parameters_to_vector(twins), 1e-5)


@pytest.mark.parametrize(("labels", "pace"), [(200, 1), (40, 1), (20, 0.5), (2, 0.1)])
def test_fewer_labels_than_inputs_slow_the_steps(labels, pace):
    """Every labelled row has an error of the same size, and the inputs' squares add up to 1 in each."""
    layer, x = nn.Linear(100, 3, bias=False), torch.eye(100).repeat(2, 1)
    nn.init.zeros_(layer.weight)
    optimizer = NaturalGradient(layer)
    cross_entropy(layer(x)[:labels], torch.arange(labels) % 100 % 3).backward()
    optimizer.step()
    state = optimizer.state[layer.weight]
    assert state["size"] * max(1, state["gain"]) == pytest.approx(15 * pace)


@pytest.mark.parametrize(("second_batch", "pace"), [(slice(0, 2), 0.1), (slice(2, 4), 1)])
def test_small_batches_of_other_rows_take_full_steps(second_batch, pace):
    layer, x = nn.Linear(100, 3, bias=False), torch.eye(100)
    nn.init.zeros_(layer.weight)
    optimizer = NaturalGradient(layer)
    for batch in (slice(0, 2), second_batch):
        optimizer.zero_grad()
        cross_entropy(layer(x[batch]), torch.arange(2)).backward()
        optimizer.step()
    state = optimizer.state[layer.weight]
    assert state["size"] * max(1, state["gain"]) == pytest.approx(15 * pace)


def test_a_wide_input_beside_a_narrow_one_slows_nothing():
    def step_of_narrow(other_width):
        torch.manual_seed(0)
        narrow, x, y = nn.Linear(4, 3), torch.randn(20, 4), torch.randn(20, 3)
        other = nn.Linear(other_width, 3, bias=False)
        nn.init.zeros_(other.weight)
        optimizer = NaturalGradient(nn.ModuleList([narrow, other]))
        mse_loss(narrow(x) + other(torch.randn(20, other_width)), y).backward()
        optimizer.step()
        return weights(narrow)

    close(step_of_narrow(1000), step_of_narrow(2))


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
@pytest.mark.parametrize("saved_at", [0, 1, 4])
@pytest.mark.parametrize("way", ["state_dict", "pickle"])
def test_a_saved_state_continues_exactly(saved_at, dtype, way):
    def backward(module, x, y):
        plain_pass(module, x.to(dtype), y)

    module = network().to(dtype)
    optimizer = NaturalGradient(module, lr=0.02, max_rows=20)
    train(module, optimizer, range(saved_at), backward)
    if way == "pickle":
        twin, resumed = pickle.loads(pickle.dumps((module, optimizer)))
    else:
        torch.save(optimizer.state_dict(), file := io.BytesIO())
        resumed = NaturalGradient(twin := copy.deepcopy(module), max_rows=20)
        resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    close(train(twin, resumed, backward=backward), train(module, optimizer, backward=backward), 0)


def test_with_an_ensemble():
    module = network()
    optimizer, ensemble, snapshots = NaturalGradient(module), ParameterEnsemble(module), []
    for step in range(8):
        snapshots.append(train(module, optimizer, [step]))
        ensemble.update()
        plain_pass(ensemble.averaged(), *batch(99))
    close(weights(ensemble.averaged()), torch.stack(snapshots).mean(0))
    close(snapshots[-1], train(network()), 0)


def test_a_closure():
    module, (x, y) = network(), batch()

    def closure():
        (loss := cross_entropy(module(x), y)).backward()
        return loss

    assert NaturalGradient(module).step(closure) == cross_entropy(network()(x), y)
    close(weights(module), train(network(), steps=[0]), 0)


@pytest.mark.parametrize("kind", ["GCN", "GraphSAGE", "GAT", "GIN"])
def test_stock_graph_networks_learn_from_few_labels(kind, pyg):
    y = torch.arange(300) % 3
    edges = torch.randint(100, (2, 1200)) * 3 + torch.arange(1200) % 3
    x = torch.randn(300, 10) + 2 * torch.eye(3, 10)[y]
    module = getattr(pyg, kind)(10 if kind == "GIN" else -1, 16, num_layers=2, out_channels=3)
    optimizer = NaturalGradient(module)
    train(module, optimizer, range(15), lambda *_: cross_entropy(module(x, edges)[:60], y[:60]).backward())
    assert (module(x, edges).argmax(1) == y).double().mean() > 0.85
    assert kind == "GAT" or optimizer.left_alone == []


@pytest.mark.parametrize("case", ["constant inputs", "zero inputs", "one row", "last layer at zero"])
def test_degenerate_factors_give_modest_steps_that_learn(case):
    module = nn.Sequential(nn.Linear(5, 6), nn.Tanh(), nn.Linear(6, 2))
    x = {"constant inputs": torch.ones(9, 5), "zero inputs": torch.zeros(9, 5), "one row": torch.randn(1, 5)}
    x = x.get(case, torch.randn(9, 5))
    if case == "last layer at zero":
        nn.init.zeros_(module[2].weight)
    optimizer, y = NaturalGradient(module), torch.ones(len(x), 2)
    assert train(module, optimizer, range(60), lambda *_: mse_loss(module(x), y).backward()).abs().max() < 5
    assert mse_loss(module(x), y) < 0.01
    assert optimizer.left_alone == []


def test_a_wide_layer_stores_nothing_square_in_its_width():
    layer = nn.Linear(20_000, 2)
    optimizer = NaturalGradient(layer)
    train(layer, optimizer, range(2), lambda *_: layer(torch.randn(8, 20_000)).square().mean().backward())
    held = sum(each.numel() for each in optimizer.state[layer.weight].values() if torch.is_tensor(each))
    assert held < 4 * layer.weight.numel()


def test_a_gradient_that_is_not_finite_is_an_error_that_changes_nothing():
    module = network()
    optimizer = NaturalGradient(module)
    train(module, optimizer, range(1))
    with pytest.raises(FloatingPointError, match=r"0\.weight is not finite"):
        train(module, optimizer, [0], lambda module, x, y: plain_pass(module, x * torch.nan, y))
    close(train(module, optimizer, range(1, 8)), train(network()), 0)


def test_misuse_is_explained():
    module = network()
    with pytest.raises(TypeError, match="the module itself"):
        NaturalGradient(module.parameters())
    for bad in ({"lr": -1}, {"weight_decay": float("nan")}, {"max_rows": 0}):
        with pytest.raises(ValueError, match=next(iter(bad))):
            NaturalGradient(module, **bad)
    plain_pass(module, *batch())
    with pytest.warns(UserWarning, match="saw no backward pass"):
        (optimizer := NaturalGradient(module)).step()
    train(module, optimizer)
    module[6] = nn.Linear(7, 4)
    with pytest.raises(ValueError, match="does not fit"):
        NaturalGradient(module).load_state_dict(optimizer.state_dict())
