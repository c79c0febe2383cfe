"""Splits a backward pass into the labelled rows' share and that of labels drawn for the other rows."""

from dataclasses import dataclass, field
from typing import Any, Literal
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.autograd.graph import GradientEdge, get_gradient_edge
from torch.utils._pytree import tree_flatten, tree_unflatten

from tercet.optim.hooks import Call

type Likelihood = Literal["softmax", "gaussian"]
type Shares = tuple[Tensor | None, Tensor | None]  # of a layer's output gradient: labelled, drawn


@dataclass(eq=False)
class LabelledPass:
    """One forward pass of the module, with the mask and the weight λ that it was made under."""

    labelled: Tensor
    unlabelled_weight: float
    likelihood: Likelihood
    generator: torch.Generator | None
    reached: bool = False  # by a backward pass, through the module's output
    probed: WeakKeyDictionary[Call, Shares] | None = field(default=None, repr=False)

    def shares(self, call: Call, gradient: Tensor) -> Shares:
        """Given the gradient that the real backward pass brings to a layer."""
        if self.probed is None:
            return gradient, None
        if call not in self.probed:
            raise ValueError(_REENTRANT)
        return self.probed.pop(call)

    def probe(self, layers: dict[Call, GradientEdge], outputs: list[_Output]) -> None:
        """Send each share back to the layers, unless the real pass is about to bring just the labelled one."""
        labelled = self.labelled.to(outputs[0].gradient.device)
        self.reached, self.probed = True, None
        if not self.unlabelled_weight and not any(output.gradient[~labelled].any() for output in outputs):
            return
        real = _sent_back(outputs, [output.gradient for output in outputs], labelled, layers)
        drawn: list[Tensor | None] = [None] * len(layers)
        if self.unlabelled_weight:
            if len(outputs) > 1:
                raise ValueError("with gamma, the loss must read just one of the module's outputs, to draw labels from")
            drawn = _sent_back(outputs, [self._drawn_gradient(outputs[0].values)], ~labelled, layers)
        self.probed = WeakKeyDictionary(zip(layers, zip(real, drawn, strict=True), strict=True))

    def _drawn_gradient(self, output: Tensor) -> Tensor:
        """√λ ∂lossᵢ/∂outputᵢ for a label drawn from the module's own prediction."""
        device = output.device if self.generator is None else self.generator.device
        if self.likelihood == "gaussian":
            noise = torch.randn(output.shape, generator=self.generator, dtype=output.dtype, device=device)
            return noise.to(output.device) * self.unlabelled_weight**0.5
        if output.dim() != 2 or output.shape[1] < 2:
            raise ValueError(
                "the softmax likelihood needs an output of shape (rows, classes); for least squares use 'gaussian'"
            )
        chances = output.softmax(1)
        finite = chances.nan_to_num(1.0).to(device)  # a NaN is reported by step()
        drawn = torch.multinomial(finite, 1, generator=self.generator).to(output.device)
        return (chances - torch.zeros_like(chances).scatter_(1, drawn, 1.0)) * self.unlabelled_weight**0.5


_REENTRANT = (
    "gamma, or a loss on unlabelled rows, needs a second backward pass, which reentrant checkpointing does not allow: "
    "call checkpoint(..., use_reentrant=False)"
)


@dataclass
class _Output:
    edge: GradientEdge
    values: Tensor
    gradient: Tensor


def _sent_back(
    outputs: list[_Output], gradients: list[Tensor], rows: Tensor, layers: dict[Call, GradientEdge]
) -> list[Tensor | None]:
    if not layers:
        return []
    masked = [torch.where(rows.view(-1, *[1] * (each.dim() - 1)), each, 0) for each in gradients]
    edges = [output.edge for output in outputs]
    try:
        return list(torch.autograd.grad(edges, list(layers.values()), masked, retain_graph=True, allow_unused=True))
    except RuntimeError as error:
        if "use_reentrant" in str(error):
            raise ValueError(_REENTRANT) from None
        raise


class _Gate(torch.autograd.Function):
    """The identity. Its backward step has the gradients of all the outputs at once, before any layer has its own."""

    @staticmethod
    def forward(context: Any, on_backward: Any, *outputs: Tensor) -> tuple[Tensor, ...]:
        context.set_materialize_grads(False)
        context.on_backward = on_backward
        return tuple(output.clone() for output in outputs)

    @staticmethod
    def backward(context: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        context.on_backward(gradients)
        return None, *gradients


class LabelledPasses:
    """Ties each call of a layer to the forward pass of the module that it belongs to."""

    def __init__(self) -> None:
        self._under_way: dict[Call, GradientEdge] = {}
        self._pass_of: WeakKeyDictionary[Call, LabelledPass] = WeakKeyDictionary()
        self._going_back: LabelledPass | None = None

    def clear(self) -> None:
        self._under_way, self._going_back = {}, None

    def add_call(self, call: Call, output: Tensor) -> None:
        self._under_way[call] = get_gradient_edge(output)

    def gated(self, module: nn.Module, output: Any, this_pass: LabelledPass) -> Any:
        """The module's output, of any nesting, with a gate on each tensor that has a row for each row of the mask."""
        layers, self._under_way = self._under_way, {}
        self._pass_of.update(dict.fromkeys(layers, this_pass))
        leaves, structure = tree_flatten(output)
        rows = this_pass.labelled.shape
        places = [i for i, leaf in enumerate(leaves) if isinstance(leaf, Tensor) and leaf.shape[:1] == rows]
        if layers and not places and module.training:
            raise ValueError(
                f"with `labelled`, the module must return a tensor with {rows[0]} rows, alone or in a tuple or "
                "dictionary; for an evaluation pass on other rows, use eval() or torch.no_grad()"
            )
        places = [i for i in places if leaves[i].requires_grad]
        if not places:
            return output
        sources = [(get_gradient_edge(leaves[i]), leaves[i].detach()) for i in places]

        def on_backward(gradients: tuple[Tensor | None, ...]) -> None:
            read = [_Output(*each, grad) for each, grad in zip(sources, gradients, strict=True) if grad is not None]
            if read:
                self._going_back = this_pass
                this_pass.probe(layers, read)

        for i, leaf in zip(places, _Gate.apply(on_backward, *(leaves[i] for i in places)), strict=True):
            leaves[i] = leaf
        return tree_unflatten(leaves, structure)

    def pass_of(self, call: Call) -> LabelledPass:
        """In a backward pass. Reentrant checkpointing makes its calls only then, outside any forward pass."""
        found = self._pass_of.get(call, self._going_back)
        if found is None or not found.reached:
            raise ValueError(
                "with `labelled`, the loss must be computed from an output that has one row for each row of the mask; "
                "call the module itself rather than its forward method"
            )
        return found
