import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from tercet import NaturalGradient

pytestmark = pytest.mark.usefixtures("seeded_float64")


def steps(module, x, y, count, **options):
    optimizer = NaturalGradient(module, **options)
    for _ in range(count):
        optimizer.zero_grad()
        cross_entropy(module(x), y).backward()
        optimizer.step()


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(30, 8), nn.ReLU(), nn.Linear(8, 3))


def test_far_too_large_inputs_train_the_same_function_at_any_scale():
    x, y, outputs = torch.randn(50, 30), torch.arange(50) % 3, []
    for scale in (1e4, 1e8):
        module = network()
        steps(module, scale * x, y, 10)
        outputs.append(module(scale * x))
    torch.testing.assert_close(*outputs, rtol=0, atol=1e-8)
    assert cross_entropy(outputs[0], y) < 0.5


def test_noise_from_the_start_fades_in_directions_that_no_label_reaches():
    module, x, y = network(), torch.randn(50, 30), torch.arange(50) % 3
    x[:, 0] = 0
    start = module[0].weight[:, 0].clone()
    steps(module, x, y, 10)
    shares = module[0].weight[:, 0] / start
    torch.testing.assert_close(shares, shares[:1].expand(8))
    assert 0.1 < shares[0] < 0.9


def test_a_wide_layers_start_fades_until_its_outputs_are_a_hundredth():
    layer, x, y = nn.Linear(400, 3, bias=False), torch.randn(30, 400), torch.arange(30) % 3
    x[:, 0] = 0
    start = layer.weight.detach().clone()
    steps(layer, x, y, 20)
    left = layer.weight[0, 0].item() / start[0, 0].item()
    assert left * (x @ start.T).square().mean().sqrt().item() == pytest.approx(0.01, rel=0.2)


@pytest.mark.parametrize("scale", [1, 100])
def test_a_trained_layer_is_never_shrunk(scale):
    module, x, y = network(), torch.randn(50, 30), torch.arange(50) % 3
    x[:, 0] = 0
    steps(module, x, y, 30)
    unreached = module[0].weight[:, 0].clone()
    steps(module, scale * x, y.roll(1), 10)
    torch.testing.assert_close(module[0].weight[:, 0], unreached)


def test_at_rate_zero_nothing_is_rescaled():
    module = network()
    steps(module, 100 * torch.randn(50, 30), torch.arange(50) % 3, 2, lr=0)
    assert module[0].weight.equal(network()[0].weight)
