"""From the rows that `KFAC` has seen of one layer to the damped inverses of its two factors."""

from torch import Tensor

from tercet.optim.kfac_factor import Factor, Rows, Solver
from tercet.optim.kfac_layers import LinearMap

# The scale-free form, chosen on validation nodes for SGD at rate 0.01 with momentum 0.9.
_SHARE_OF_INPUT_TRACE = 0.1  # with less, a wide layer memorises its labels
_SMALLEST_HIDDEN = 0.3  # hidden units may start near zero, but grow to about this before the next estimate
_GAIN = 10.0


class Evidence:
    """What the backward passes since the last step showed of one layer."""

    def __init__(self, layer: LinearMap) -> None:
        self._layer = layer
        self.inputs, self.gradients = Factor(layer.weight.device), Factor(layer.weight.device)
        self.inputs_are_learned = False
        self._loss_rows, self._total_weight = 0, 0.0
        self._mixed: list[list[Tensor]] = []

    def add(self, inputs: Rows, gradients: list[Tensor], loss_rows: int, total_weight: float) -> None:
        """`gradients` holds that of the mean loss, and then that of the drawn labels if there are any."""
        self.inputs.add(inputs)
        self._loss_rows += loss_rows
        self._total_weight += total_weight
        if len(gradients) == 1:
            self.gradients.add(gradients[0])
        else:  # the mean's scale is known only once the last pass is in
            self._mixed.append(gradients)

    def solvers(self, loss_scale: float, damping: float | None, *, relative: bool) -> list[Solver]:
        """For V and for U."""
        undo_mean = self._loss_rows / loss_scale
        for real, drawn in self._mixed:
            self.gradients.add(real + drawn / undo_mean)
        input_scale, gradient_scale = 1 / self._total_weight, undo_mean**2 / self._total_weight
        if damping is None:
            return [self._scale_free_inputs(input_scale), self._scale_free_gradients(gradient_scale)]
        return [
            factor.solver(scale, damping**0.5 * (_mean_eigenvalue(factor, scale) if relative else 1), self._layer.dtype)
            for factor, scale in ((self.inputs, input_scale), (self.gradients, gradient_scale))
        ]

    def _scale_free_inputs(self, scale: float) -> Solver:
        """The bias's column of ones has a unit of its own, so it is damped by the same share of its own entry, 1."""
        width = self._layer.weight.shape[1]
        trace = scale * float(self.inputs.diagonal()[:width].sum())
        if self.inputs_are_learned:
            trace = max(trace, width * _SMALLEST_HIDDEN**2)
        trace = trace or 1.0
        last_unit = 1.0 if self._layer.bias is None else trace**0.5
        return self.inputs.solver(scale, _SHARE_OF_INPUT_TRACE * trace, self._layer.dtype, last_unit)

    def _scale_free_gradients(self, scale: float) -> Solver:
        """(U + u I) / (gain · √u), which has the unit of the gradient that it divides."""
        mean = _mean_eigenvalue(self.gradients, scale)
        unit = _GAIN * mean**0.5
        return self.gradients.solver(scale / unit, mean / unit, self._layer.dtype)


def _mean_eigenvalue(factor: Factor, scale: float) -> float:
    """1 for a factor of zeros."""
    return scale * float(factor.diagonal().mean()) or 1.0
