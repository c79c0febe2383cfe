"""Whatever else a training loop does, a step uses the passes that made its gradients, and no others."""

import copy
import gc
import weakref

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.checkpoint import checkpoint

from tercet import KFAC, NaturalGradient

RANDOM = torch.Generator().manual_seed(0)
X, Y = torch.randn(40, 8, generator=RANDOM), torch.randint(3, (40,), generator=RANDOM)
LINKS, OTHER_LINKS = torch.randint(40, (2, 2, 160), generator=RANDOM)
LABELLED = torch.arange(40) < 15


class Network(nn.Module):
    def __init__(self, wrap=lambda logits, hidden: logits, checkpointed=None, reentrant=True):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.second = nn.Linear(8, 16), nn.Linear(16, 3)
        self.wrap, self.checkpointed, self.reentrant = wrap, checkpointed, reentrant

    def forward(self, x):
        hidden = self._call("first", x).tanh()
        return self.wrap(self._call("second", hidden), hidden)

    def _call(self, name, x):
        layer = getattr(self, name)
        return checkpoint(layer, x, use_reentrant=self.reentrant) if name == self.checkpointed else layer(x)


def with_gamma(module):
    kfac = KFAC(module, 0.1, labelled=LABELLED, gamma=1, total_steps=2)
    kfac.steps = 1
    return kfac


LABELLED_METHODS = {"labelled": lambda module: KFAC(module, 0.1, labelled=LABELLED), "gamma": with_gamma}
METHODS = {"KFAC": lambda module: KFAC(module, 0.1), "scale-free": KFAC, "NaturalGradient": NaturalGradient}
METHODS |= LABELLED_METHODS
every_method = pytest.mark.parametrize("method", METHODS)


def one_step(method, module, forward=None, before=None, after=None):
    """What one batch does to the gradients or the weights. `before` and `after` go around that batch's pass."""
    stepper = METHODS[method](module)
    start = nn.utils.parameters_to_vector(module.parameters()).detach()
    if before:
        before(module)
    torch.manual_seed(1)
    logits = forward(module) if forward else module(X.clone().requires_grad_())
    cross_entropy(logits[LABELLED], Y[LABELLED]).backward()
    if after:
        after(module)
    stepper.step()
    if method == "NaturalGradient":
        return nn.utils.parameters_to_vector(module.parameters()).detach() - start
    return torch.cat([parameter.grad.flatten() for parameter in module.parameters()])


def assert_same_step(step, right):
    error = float((step - right).norm() / right.norm())
    assert error < 1e-3, f"the step is {error:.0%} off"


def saliency_map(module):
    x = X.clone().requires_grad_()
    torch.autograd.grad(module(x)[:, 0].sum(), x)


def backward_to_the_inputs(module):
    x = X.clone().requires_grad_()
    module(x)[:, 0].sum().backward(inputs=[x])


def weights_gradient(module):
    torch.autograd.grad(module(3 * X).square().sum(), list(module.parameters()))


def evaluation_on_other_rows(module):
    module.eval()(X[:30])
    module.train()


@every_method
@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("aside", [saliency_map, backward_to_the_inputs, weights_gradient, evaluation_on_other_rows])
def test_a_pass_that_leaves_no_gradient_leaves_no_trace(method, when, aside):
    assert_same_step(one_step(method, Network(), **{when: aside}), one_step(method, Network()))


DISCARDS = {
    "set to None": lambda module: module.zero_grad(),
    "set to zero": lambda module: module.zero_grad(set_to_none=False),
    "through data": lambda module: [parameter.grad.data.zero_() for parameter in module.parameters()],
}


@every_method
@pytest.mark.parametrize("discard", DISCARDS)
@pytest.mark.parametrize("factor", [1, torch.inf], ids=["skipped", "overflowed"])
def test_a_discarded_batch_leaves_no_trace(method, discard, factor):
    def discarded_batch(module):
        (factor * cross_entropy(module(10 * X), Y)).backward()
        DISCARDS[discard](module)

    assert_same_step(one_step(method, Network(), before=discarded_batch), one_step(method, Network()))


@every_method
def test_gradients_may_be_zeroed_between_the_forward_and_the_backward_pass(method):
    def forward(module):
        logits = module(X)
        module.zero_grad()
        return logits

    step = one_step(method, Network(), forward, before=lambda module: cross_entropy(module(10 * X), Y).backward())
    assert_same_step(step, one_step(method, Network(), lambda module: module(X)))


@every_method
@pytest.mark.parametrize("layer", ["first", "second"])
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(method, layer, reentrant):
    module = Network(checkpointed=layer, reentrant=reentrant)
    if reentrant and method == "gamma":
        with pytest.raises(ValueError, match="use_reentrant=False"):
            one_step(method, module)
    else:
        assert_same_step(one_step(method, module), one_step(method, Network()))


@pytest.mark.parametrize("method", LABELLED_METHODS)
@pytest.mark.parametrize(
    ("wrap", "unwrap"),
    [
        (lambda logits, hidden: {"hidden": hidden, "logits": logits}, lambda output: output["logits"]),
        (lambda logits, hidden: (logits, None), lambda output: output[0]),
        (
            lambda logits, hidden: [hidden.sum(), {"all": (logits, logits.argmax(1))}],
            lambda output: output[1]["all"][0],
        ),
    ],
    ids=["dictionary", "tuple", "nested"],
)
def test_labelled_finds_the_output_that_the_loss_reads(method, wrap, unwrap):
    step = one_step(method, Network(wrap), lambda module: unwrap(module(X)))
    assert_same_step(step, one_step(method, Network()))


@pytest.mark.parametrize("method", LABELLED_METHODS)
@pytest.mark.parametrize(
    "forward", [lambda module: module.forward(X), lambda module: module.eval()(X.repeat(2, 1))[:40]]
)
def test_labelled_refuses_a_loss_on_rows_that_it_cannot_place(method, forward):
    with pytest.raises(ValueError, match="one row for each row of the mask"):
        one_step(method, Network(), forward)


@pytest.mark.parametrize("method", ["KFAC", "gamma", "NaturalGradient"])
@pytest.mark.parametrize("cached", [False, True])
def test_a_compiled_graph_network(method, cached, pyg):
    def step(prepare):
        torch.manual_seed(0)
        module = pyg.GCN(8, 5, num_layers=2, out_channels=3, cached=cached)
        evaluate = torch.no_grad()(lambda module: module(X, OTHER_LINKS))
        return one_step(method, module, lambda module: prepare(module)(X, LINKS), before=evaluate)

    torch.compiler.reset()
    assert_same_step(step(lambda module: torch.compile(module, backend="aot_eager")), step(lambda module: module))


@every_method
def test_a_copy_of_the_module_is_not_watched(method):
    def train_a_copy(module):
        cross_entropy(copy.deepcopy(module)(10 * X), Y).backward()

    assert_same_step(one_step(method, Network(), before=train_a_copy), one_step(method, Network()))


@every_method
def test_nothing_outlives_its_use(method):
    module, x = Network(), X.clone()
    stepper = METHODS[method](module)
    references = weakref.ref(x), weakref.ref(stepper)
    cross_entropy(module(x), Y).backward()
    stepper.step()
    del x
    assert references[0]() is None
    del stepper
    gc.collect()
    assert references[1]() is None
    module(X).sum().backward()
