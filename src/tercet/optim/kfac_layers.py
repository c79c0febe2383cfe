"""The layers that K-FAC understands, each seen as Z = [X̃, 1] W."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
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


class LinearMap:
    """`torch.nn.Linear`, PyG's `Linear`, or a layer that states its own X̃ through a `kfac_inputs` method."""

    def __init__(self, module: nn.Module, weight: nn.Parameter, bias: Any) -> None:
        self.module, self.weight = module, weight
        self.bias = bias if isinstance(bias, nn.Parameter) and bias.requires_grad else None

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
        return partial(self._as_rows, values)

    def output_rows(self, values: Tensor) -> Tensor:
        """Z or its gradient as (rows, outputs), in the order of X̃'s rows."""
        return values.reshape(-1, len(self.weight))

    def design(self, rows: Rows, weights: Tensor | None) -> Rows:
        """diag(√w) [X̃, 1], as a copy, since the caller may reuse its input's memory."""
        is_large = isinstance(rows, Tensor) and min(rows.shape) > LARGEST_DIRECT_SPARSE
        if is_large and rows.count_nonzero() < _SPARSE_BELOW * rows.numel():
            rows = _to_scipy(rows)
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

    def _as_rows(self, values: Tensor, keep: Tensor | None = None) -> Rows:
        values = values.detach()
        if values.layout != torch.strided:
            return select_rows(_to_scipy(values.to(self.dtype)), keep)
        return select_rows(values.reshape(-1, values.shape[-1]), keep).to(self.dtype)


class Convolution(LinearMap):
    """`Conv1d` and `Conv2d`. A row of X̃ is the patch under the kernel at one position (Grosse and Martens 2016)."""

    def inputs(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> LazyRows:
        return partial(self._patches, arguments[0] if arguments else keywords["input"])

    def output_rows(self, values: Tensor) -> Tensor:
        return super().output_rows(self._batched(values).movedim(1, -1))

    def _batched(self, values: Tensor) -> Tensor:
        return values if values.dim() == self.weight.dim() else values[None]

    def _patches(self, values: Tensor, keep: Tensor | None) -> Tensor:
        conv: Any = self.module
        mode = "constant" if conv.padding_mode == "zeros" else conv.padding_mode
        windows = nn.functional.pad(self._batched(values.detach()), conv._reversed_padding_repeated_twice, mode)
        for axis, (size, stride, dilation) in enumerate(zip(conv.kernel_size, conv.stride, conv.dilation, strict=True)):
            windows = windows.unfold(2 + axis, (size - 1) * dilation + 1, stride)[..., ::dilation]
        axes = len(conv.kernel_size)
        windows = windows.movedim(1, 1 + axes)  # a view, (batch, *positions, channels, *kernel)
        if keep is not None:
            windows = windows[torch.unravel_index(keep.to(values.device), windows.shape[: 1 + axes])]
        return windows.reshape(-1, self.weight[0].numel()).to(self.dtype)


class GraphConvolution(LinearMap):
    """PyG's `GCNConv`. It computes Ã (X W) + b and never forms X̃ = Ã X, so Ã is rebuilt from its arguments.

    PyG's own hooks would give Ã, but it skips them under `torch.compile`.
    """

    def __init__(self, module: Any) -> None:
        super().__init__(module, module.lin.weight, module.bias)

    def inputs(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> LazyRows:
        given = dict(zip(("x", "edge_index", "edge_weight"), arguments, strict=False)) | keywords
        conv: Any = self.module
        edges, weights = given["edge_index"], given.get("edge_weight")
        normalised: tuple[Any, Tensor | None] | None
        if not conv.normalize:
            normalised = edges, weights
        elif isinstance(edges, Tensor):
            normalised = conv._cached_edge_index
        else:
            normalised = None if conv._cached_adj_t is None else (conv._cached_adj_t, None)

        def rows(keep: Tensor | None) -> Rows:
            values, nodes = given["x"], given["x"].shape[-2]
            links, strengths = normalised or self._normalise(edges, weights, nodes)
            adjacency = self._adjacency(links, strengths, nodes)
            if values.dim() > 2:  # a batch of signals on one graph
                adjacency = scipy.sparse.block_diag([adjacency] * values.shape[:-2].numel(), format="csr")
            return aggregated(select_rows(adjacency, keep), self._as_rows(values))

        return rows

    def _normalise(self, edges: Any, weights: Tensor | None, nodes: int) -> tuple[Any, Tensor | None]:
        conv: Any = self.module
        gcn_norm = sys.modules["torch_geometric.nn.conv.gcn_conv"].gcn_norm
        normalised = gcn_norm(edges, weights, nodes, conv.improved, conv.add_self_loops, conv.flow, self.dtype)
        return normalised if isinstance(edges, Tensor) else (normalised, None)

    def _adjacency(self, edges: Any, weights: Tensor | None, nodes: int) -> scipy.sparse.csr_array:
        if not isinstance(edges, Tensor):
            edges = edges.to_torch_sparse_coo_tensor()
        if edges.layout != torch.strided:
            return _to_scipy(edges.detach().to(self.dtype))
        source, target = edges.cpu().numpy()[:: 1 if self.module.flow == "source_to_target" else -1]
        values = (torch.ones(len(source)) if weights is None else weights.detach()).to("cpu", self.dtype).numpy()
        return scipy.sparse.csr_array((values, (target, source)), shape=(nodes, nodes))


def aggregated(operator: scipy.sparse.csr_array, rows: Rows) -> Rows:
    """`operator @ rows`, sparse if the rows are."""
    return SparseMatrix(operator, rows.device) @ rows if isinstance(rows, Tensor) else operator @ rows


def find_linear_maps(root: nn.Module) -> dict[str, LinearMap]:
    """By module name. A weight that is computed, or shared with another module has no block of its own."""
    owners = Counter(parameter for module in root.modules() for parameter in module.parameters(recurse=False))
    found = {}
    for name, layer in _candidates(root):
        if all(owners[parameter] == 1 for parameter in layer.parameters):
            found[name] = layer
    return found


def left_alone(root: nn.Module, layers: Iterable[LinearMap]) -> list[str]:
    """The names of the trainable parameters outside these layers."""
    handled = {parameter for layer in layers for parameter in layer.parameters}
    return [name for name, each in root.named_parameters() if each.requires_grad and each not in handled]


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
        elif forward in (nn.Conv1d.forward, nn.Conv2d.forward) and module.groups == 1:
            yield name, Convolution(module, module.weight, module.bias)


def select_rows(rows: Rows, keep: Tensor | None) -> Rows:
    if keep is None:
        return rows
    return rows[keep.to(rows.device)] if isinstance(rows, Tensor) else rows[keep.cpu().numpy()]


def _to_scipy(matrix: Tensor) -> scipy.sparse.csr_array:
    if matrix.layout == torch.sparse_csr:
        parts = matrix.values(), matrix.col_indices(), matrix.crow_indices()
        return scipy.sparse.csr_array(tuple(part.cpu().numpy() for part in parts), shape=matrix.shape)
    entries = matrix.cpu().to_sparse().coalesce()
    return scipy.sparse.csr_array((entries.values().numpy(), tuple(entries.indices().numpy())), shape=matrix.shape)
