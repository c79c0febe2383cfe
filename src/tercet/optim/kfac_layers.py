"""The layers that K-FAC understands, each seen as Z = [X̃, 1] W, and the hooks that watch them."""

import sys
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor, nn

from tercet.optim.kfac_factor import LARGEST_DIRECT_SPARSE, Rows
from tercet.sparse import SparseMatrix

LazyRows = Callable[[Tensor | None], Rows]  # from the positions of the rows wanted, or None for all

_SPARSE_BELOW = 0.1  # share of non-zero entries


class Hook:
    """Calls a method without keeping its owner alive. In a copy or a pickle of the module, it does nothing."""

    def __init__(self, method: Callable[..., Any] | None = None) -> None:
        self._method = None if method is None else weakref.WeakMethod(method)

    def __call__(self, *arguments: Any) -> Any:
        method = self._method and self._method()
        return method(*arguments) if method else None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Hook, ()


class LinearMap:
    """`torch.nn.Linear`, PyG's `Linear`, or a layer that states its own X̃ through a `kfac_inputs` method."""

    def __init__(self, module: nn.Module, weight: nn.Parameter, bias: Any) -> None:
        self.module, self.weight = module, weight
        self.bias = bias if isinstance(bias, nn.Parameter) and bias.requires_grad else None
        self.handles: list[Any] = []

    @property
    def parameters(self) -> list[nn.Parameter]:
        return [self.weight] if self.bias is None else [self.weight, self.bias]

    @property
    def dtype(self) -> torch.dtype:
        return torch.promote_types(self.weight.dtype, torch.float32)

    def inputs(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> LazyRows:
        """X̃ for the call just made. It is formed only if a backward pass follows."""
        module: Any = self.module
        if hasattr(module, "kfac_inputs"):
            return lambda keep: module.kfac_inputs(*arguments, **keywords, rows=keep)
        values = arguments[0] if arguments else next(iter(keywords.values()))
        return lambda keep: select_rows(self._as_rows(values), keep)

    def design(self, rows: Rows, weights: Tensor | None) -> Rows:
        """diag(√w) [X̃, 1], as a copy, since the caller may reuse its input's memory."""
        if isinstance(rows, Tensor):
            ones = rows.new_ones(len(rows), int(self.bias is not None))
            rows = torch.cat([rows, ones], dim=1).to(self.dtype)
            return rows if weights is None else rows.mul_(weights.sqrt().to(rows)[:, None])
        if self.bias is not None:
            rows = scipy.sparse.hstack([rows, scipy.sparse.csr_array(np.ones((rows.shape[0], 1), rows.dtype))], "csr")
        if weights is not None:
            rows = scipy.sparse.diags_array(weights.sqrt().cpu().numpy().astype(rows.dtype)) @ rows
        return scipy.sparse.csr_array(rows, copy=True)

    def gradient(self) -> Tensor:
        """(inputs, with one more for a bias; outputs)."""
        parts = [torch.zeros_like(part) if part.grad is None else part.grad for part in self.parameters]
        return torch.cat([part.reshape(len(self.weight), -1).T for part in parts]).to(self.dtype)

    def set_gradient(self, gradient: Tensor) -> None:
        """Written in place: fused optimizers need a gradient to keep its parameter's strides."""
        for part, values in zip(self.parameters, gradient.split(self.weight.shape[1]), strict=False):
            if part.grad is not None:
                part.grad.copy_(values.T.reshape(part.shape))

    def _as_rows(self, values: Tensor) -> Rows:
        values = values.detach().to(self.dtype)
        if values.layout != torch.strided:
            return _to_scipy(values)
        values = values.reshape(-1, values.shape[-1])
        if min(values.shape) > LARGEST_DIRECT_SPARSE and values.count_nonzero() < _SPARSE_BELOW * values.numel():
            return _to_scipy(values)
        return values


class GraphConvolution(LinearMap):
    """PyG's `GCNConv`. It computes Ã (X W) + b and never forms X̃ = Ã X, so Ã is rebuilt from what it propagates."""

    def __init__(self, module: Any) -> None:
        super().__init__(module, module.lin.weight, module.bias)
        self._edges: tuple[Any, Tensor | None] = (None, None)
        self.handles.append(module.register_propagate_forward_pre_hook(Hook(self._note_edges)))

    def _note_edges(self, _: nn.Module, inputs: tuple[Any, Any, dict[str, Any]]) -> None:
        weights = inputs[2].get("edge_weight")
        self._edges = inputs[0], None if weights is None else weights.detach()

    def inputs(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> LazyRows:
        return partial(self._aggregated, arguments[0] if arguments else keywords["x"], *self._edges)

    def _aggregated(self, values: Tensor, edges: Any, weights: Tensor | None, keep: Tensor | None) -> Rows:
        adjacency = self._adjacency(edges, weights, values.shape[-2])
        if values.dim() > 2:  # a batch of signals on one graph
            adjacency = scipy.sparse.block_diag([adjacency] * values.shape[:-2].numel(), format="csr")
        return aggregated(select_rows(adjacency, keep), self._as_rows(values))

    def _adjacency(self, edges: Any, weights: Tensor | None, nodes: int) -> scipy.sparse.csr_array:
        if not isinstance(edges, Tensor):
            edges = edges.to_torch_sparse_coo_tensor()
        if edges.layout != torch.strided:
            return _to_scipy(edges.detach().to(self.dtype))
        source, target = edges.cpu().numpy()[:: 1 if self.module.flow == "source_to_target" else -1]
        values = (torch.ones(len(source)) if weights is None else weights).to("cpu", self.dtype).numpy()
        return scipy.sparse.csr_array((values, (target, source)), shape=(nodes, nodes))


def aggregated(operator: scipy.sparse.csr_array, rows: Rows) -> Rows:
    """`operator @ rows`, sparse if the rows are."""
    return SparseMatrix(operator, rows.device) @ rows if isinstance(rows, Tensor) else operator @ rows


def find_linear_maps(root: nn.Module) -> dict[str, LinearMap]:
    """By module name. A weight that is frozen, computed, or shared with another module has no block of its own."""
    owners = Counter(parameter for module in root.modules() for parameter in module.parameters(recurse=False))
    found = {}
    for name, layer in _candidates(root):
        if all(owners[parameter] == 1 for parameter in layer.parameters) and layer.weight.requires_grad:
            found[name] = layer
    return found


def _candidates(root: nn.Module) -> Iterator[tuple[str, LinearMap]]:
    pyg: Any = sys.modules.get("torch_geometric.nn")  # a module that holds PyG's layers has imported it already
    plain = (nn.Linear.forward, pyg and pyg.Linear.forward)
    inner = set()
    module: Any
    for name, module in root.named_modules():
        forward = type(module).forward
        if pyg and forward is pyg.GCNConv.forward and module.aggr in ("add", "sum"):
            inner.add(module.lin)
            yield name, GraphConvolution(module)
        elif (forward in plain and module not in inner) or hasattr(module, "kfac_inputs"):
            yield name, LinearMap(module, module.weight, module.bias)


def select_rows(rows: Rows, keep: Tensor | None) -> Rows:
    if keep is None:
        return rows
    return rows[keep.to(rows.device)] if isinstance(rows, Tensor) else rows[keep.cpu().numpy()]


def _to_scipy(matrix: Tensor) -> scipy.sparse.csr_array:
    entries = matrix.cpu().to_sparse().coalesce()
    return scipy.sparse.csr_array((entries.values().numpy(), tuple(entries.indices().numpy())), shape=matrix.shape)
