"""Hooks that show a layer's inputs and output gradients, for just those backward passes that a step will use."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import Node, get_gradient_edge
from torch.nn.parallel import DistributedDataParallel
from torch.utils.hooks import RemovableHandle

from tercet.optim.kfac_layers import LazyRows, LinearMap


class Hook:
    """Calls a method without keeping its owner alive. In a copy or a pickle of the module, it does nothing."""

    def __init__(self, method: Callable[..., Any] | None = None) -> None:
        self._call = None
        if method is not None:
            self._call = torch.compiler.disable(partial(_call_if_alive, weakref.WeakMethod(method)))

    def __call__(self, *arguments: Any) -> Any:
        return None if self._call is None else self._call(*arguments)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Hook, ()


def _call_if_alive(reference: weakref.WeakMethod, *arguments: Any) -> Any:
    method = reference()
    return None if method is None else method(*arguments)


@dataclass(eq=False)
class Call:
    """One call of a layer in a forward pass."""

    inputs: LazyRows
    rows: int
    inputs_are_learned: bool


class Watch[EvidenceT]:
    """Keeps what backward passes have shown of one layer, for as long as their gradients stay in its `grad`.

    While `due` is set, `on_backward(watch, call, gradient)` gets the gradient of each call's output, and adds what it
    needs to `evidence`. `on_forward(call, output)` sees each such call as it is made.
    """

    def __init__(
        self,
        layer: LinearMap,
        on_backward: Callable[[Any, Call, Tensor], None],
        on_forward: Callable[[Call, Tensor], None] | None = None,
    ) -> None:
        self.layer = layer
        self.due = True
        self.evidence: EvidenceT | None = None
        self._on_backward, self._on_forward = Hook(on_backward), Hook(on_forward)
        self._left_a_gradient: Tensor | None = None  # None until the evidence's own pass has reached the weight
        self._handle = layer.module.register_forward_hook(Hook(self._after_forward), with_kwargs=True)
        self._weight_handle: RemovableHandle | None = None

    def take(self) -> EvidenceT | None:
        """The evidence, which is then forgotten."""
        self._drop_if_discarded()
        evidence, self.evidence, self._left_a_gradient = self.evidence, None, None
        return evidence

    def remove(self) -> None:
        self._handle.remove()
        if self._weight_handle is not None:
            self._weight_handle.remove()

    def _after_forward(
        self, module: nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any], output: Tensor
    ) -> Tensor | None:
        weight = self.layer.weight
        if not (self.due and module is self.layer.module and output.requires_grad and weight.requires_grad):
            return None
        if self._weight_handle is None:  # not sooner, since a lazy layer has no weight to hook
            self._weight_handle = weight.register_post_accumulate_grad_hook(Hook(self._after_accumulation))
        if output._base is not None:
            output = output.clone()  # an in-place activation would cut a view's hook out of the graph
        learned = any(isinstance(each, Tensor) and each.requires_grad for each in (*arguments, *keywords.values()))
        call = Call(self.layer.inputs(arguments, keywords), output.numel() // len(weight), learned)
        output.register_hook(partial(self._after_backward, call, get_gradient_edge(weight).node))
        self._on_forward(call, output)
        return output

    def _after_backward(self, call: Call, accumulator: Node, gradient: Tensor | None) -> None:
        if gradient is None or not call.rows or not _will_accumulate(accumulator):
            return
        self._drop_if_discarded()
        with torch.no_grad(), torch.autocast(gradient.device.type, enabled=False):
            self._on_backward(self, call, gradient)

    def _after_accumulation(self, weight: Tensor) -> None:
        if self.evidence is not None and weight.grad is not None:
            self._left_a_gradient = _any_nonzero(weight.grad)

    def _drop_if_discarded(self) -> None:
        """`zero_grad` in any of its forms discards a batch, and then its evidence goes too."""
        if self._left_a_gradient is None:
            return
        gradient = self.layer.weight.grad
        if gradient is None or (self._left_a_gradient and not _any_nonzero(gradient)):
            self.evidence = None
        self._left_a_gradient = None


def _any_nonzero(values: Tensor) -> Tensor:
    return values.abs().amax() != 0  # several times as fast as `any`, and true of a NaN too


def _will_accumulate(accumulator: Node) -> bool:
    """Whether the backward pass under way adds to a weight's `grad`. That of `torch.autograd.grad` never does."""
    try:
        return torch._C._will_engine_execute_node(accumulator)
    except RuntimeError:  # PyTorch's answer when torch.autograd.grad was asked for this very weight
        return False


def active_process_group() -> Any:
    """That of the `DistributedDataParallel` whose forward pass is under way, if it spans several processes."""
    wrapper = DistributedDataParallel._get_active_ddp_module()
    return None if wrapper is None or wrapper.process_group.size() == 1 else wrapper.process_group
