"""NaturalGradient's factors against the dense Fisher block and the plain sums."""

import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from torch import nn

from tercet.optim.hooks import Watch
from tercet.optim.kfac_layers import find_linear_maps
from tercet.optim.samples import Sample

pytestmark = [pytest.mark.usefixtures("seeded_float64"), pytest.mark.filterwarnings("ignore:Sparse|Using padding")]


class Sampler:
    """Samples the first layer of a module in every backward pass."""

    def __init__(self, module, max_rows=None):
        self.layer, self._max_rows = next(iter(find_linear_maps(module).values())), max_rows
        self._sample, self._watch = Sample(self.layer), Watch(self.layer, self._observe)

    def _observe(self, _watch, call, gradient):
        self._sample.add(call, gradient, self._max_rows, turn=1)

    def sample(self):
        assert self._sample.close(None)
        return self._sample


def layer_and_arguments(kind, pyg):
    """Each has three outputs."""
    edges = torch.randint(6, (2, 14))
    return {
        "Linear": (nn.Linear(4, 3), [torch.randn(2, 3, 4)]),
        "Conv1d": (nn.Conv1d(2, 3, 3, stride=2, padding=1), [torch.randn(2, 2, 7)]),
        "Conv2d": (nn.Conv2d(2, 3, (2, 3), padding=1, dilation=(2, 1)), [torch.randn(2, 2, 3, 4)]),
        "Conv2d without bias": (nn.Conv2d(2, 3, 2, bias=False), [torch.randn(2, 2, 3, 4)]),
        "GCNConv": (pyg.GCNConv(4, 3), [torch.randn(6, 4), edges, torch.rand(14)]),
        "cached GCNConv": (pyg.GCNConv(4, 3, cached=True, improved=True), [torch.randn(6, 4), edges]),
        "raw GCNConv": (pyg.GCNConv(4, 3, normalize=False), [torch.randn(6, 4), edges]),
        "SAGEConv": (pyg.SAGEConv(4, 3), [torch.randn(6, 4), edges]),
    }[kind]


@pytest.mark.parametrize(
    "kind",
    ["Linear", "Conv1d", "Conv2d", "Conv2d without bias", "GCNConv", "cached GCNConv", "raw GCNConv", "SAGEConv"],
)
def test_factors_give_the_dense_fisher_block_where_that_is_exact(kind, pyg):
    """An example is one position or node with one error. Every pair occurs, so inputs and gradients are independent."""
    module, arguments = layer_and_arguments(kind, pyg)
    sampler = Sampler(module)
    output = module(*arguments)
    rows = (output.movedim(1, -1) if kind.startswith("Conv") else output).reshape(-1, 3)
    errors, fisher = torch.randn(4, 3), 0
    for row in rows:
        for error in errors:
            parts = torch.autograd.grad(row @ error, sampler.layer.parameters, retain_graph=True)
            score = torch.cat([part.reshape(3, -1) for part in parts], dim=1).flatten()
            fisher += torch.outer(score, score)
            (row @ error).backward(retain_graph=True)
    sample = sampler.sample()
    kronecker = torch.kron(sample.gradient_factor(), sample.input_factor())
    torch.testing.assert_close(kronecker * errors.square().sum() * len(rows), fisher, rtol=1e-10, atol=1e-10)


@given(
    axes=st.sampled_from([1, 2]),
    kernel=st.tuples(st.integers(1, 3), st.integers(1, 3)),
    stride=st.integers(1, 3),
    dilation=st.integers(1, 2),
    padding=st.sampled_from([0, 1, 2, "same", "valid"]),
    mode=st.sampled_from(["zeros", "reflect", "replicate", "circular"]),
    batched=st.booleans(),
)
def test_patches_times_the_kernel_are_the_convolution(axes, kernel, stride, dilation, padding, mode, batched):
    assume(padding != "same" or stride == 1)
    conv = [nn.Conv1d, nn.Conv2d][axes - 1](2, 3, kernel[:axes], stride, padding, dilation, padding_mode=mode)
    x = torch.randn((4, 2, 6, 7)[1 - batched : 2 + axes])
    layer = find_linear_maps(conv)[""]
    patches = layer.inputs((x,), {})
    outputs = layer.output_rows(conv(x))
    torch.testing.assert_close(patches(None) @ conv.weight.flatten(1).T + conv.bias, outputs)
    keep = torch.randperm(len(outputs))[:5]
    torch.testing.assert_close(patches(keep), patches(None)[keep])


@given(st.integers(1, 12), st.integers(1, 9), st.booleans())
def test_each_statistic_is_its_weighted_sum_whether_rows_or_their_product_are_held(rows, width, sparse):
    layer, x, gradients = nn.Linear(width, 3), torch.randn(rows, width), torch.randn(rows, 3)
    gradients[1::2] = 0  # as on unlabelled nodes
    sampler = Sampler(layer)
    layer(x.to_sparse() if sparse else x).backward(gradients)
    sample, weights = sampler.sample(), gradients.norm(dim=1) / gradients.norm(dim=1).sum()
    extended = torch.cat([x, torch.ones(rows, 1)], dim=1)
    factor = extended.T @ weights.diag() @ extended
    torch.testing.assert_close(sample.input_factor(), factor)
    torch.testing.assert_close(sample.input_squares(), factor.diagonal())
    torch.testing.assert_close(sample.input_mean(), weights @ x)
    torch.testing.assert_close(sample.gradient_factor(), gradients.T @ gradients / gradients.square().sum())
    assert sample.effective_rows() == pytest.approx(1 / float(weights.square().sum()))
    with torch.no_grad():
        expected = float(weights @ layer(x).square().mean(1)) ** 0.5
        assert sample.output_size(layer.weight, layer.bias) == pytest.approx(expected)


@pytest.mark.parametrize("labelled", [20, 20_000])
def test_a_draw_of_rows_estimates_the_factors_of_all(labelled):
    layer, x = nn.Linear(4, 3), torch.randn(20_000, 4) @ torch.randn(4, 4)
    gradients = torch.randn(20_000, 3) * x[:, :1].exp().clamp_max(5) * (torch.randperm(20_000) < labelled)[:, None]
    drawn, whole = Sampler(layer, max_rows=2000), Sampler(layer)
    generator = torch.get_rng_state()
    layer(x).backward(gradients)
    assert torch.get_rng_state().equal(generator)  # or the model's dropout would depend on the optimizer
    for factor in (Sample.input_factor, Sample.gradient_factor):
        estimate, exact = factor(drawn.sample()), factor(whole.sample())
        assert 0 < (estimate - exact).norm() < 0.07 * exact.norm()
    assert drawn.sample().effective_rows() == pytest.approx(whole.sample().effective_rows())
