"""Takes a random start out of a first layer whose inputs are too large for it.

Initialisers assume inputs of about unit size. Larger ones turn the random weights W₀ into noise that drowns what is
learned, and that no step sized by the outputs ever undoes. So W₀ shrinks, at each step at which that lowers the loss,
until its outputs are small; if they are far too large, it does so at once, in place of the first step. A wide
layer fits its labels along with the noise, so that the loss cannot tell: its W₀ shrinks at every step, and further.
A weight that no longer looks as an initialiser left it is never touched.
"""

from typing import Any

from torch import Tensor

from tercet.optim.eigenbasis import WIDEST_BASIS, root_mean_square
from tercet.optim.samples import Sample

_SMALL_OUTPUTS = 0.1
_SMALL_WIDE_OUTPUTS = 0.01
_FAR_TOO_LARGE = 2.0  # on inputs of unit size, no initialiser gives outputs above 1.5
_SHRINKING = 30.0  # the share of W₀ that one step removes, in units of lr
_LAST_STEP = 200
_FEWEST_ENTRIES = 32  # fewer cannot be told from trained ones, and are soon overwritten


def rescale_if_far_too_large(sample: Sample) -> bool:
    """Before the layer's first step. Whether it did, in which case the gradients at hand are of no more use."""
    size = _size_of_random_outputs(sample)
    if size > _FAR_TOO_LARGE:
        sample.layer.weight.mul_(_small_outputs(sample.layer.weight) / size)
    return size > _FAR_TOO_LARGE


def note_random_start(state: dict[str, Any], sample: Sample) -> None:
    """Before the layer's first step."""
    weight = sample.layer.weight
    excess = _size_of_random_outputs(sample) / _small_outputs(weight)
    if excess > 1:
        state.update(start=weight.to(sample.layer.dtype, copy=True), start_excess=excess)


def _is_wide(weight: Tensor) -> bool:
    return weight[0].numel() > WIDEST_BASIS


def _small_outputs(weight: Tensor) -> float:
    return _SMALL_WIDE_OUTPUTS if _is_wide(weight) else _SMALL_OUTPUTS


def _size_of_random_outputs(sample: Sample) -> float:
    """0 unless the layer reads data, and has not been trained."""
    weight = sample.layer.weight.flatten(1).to(sample.layer.dtype)
    if sample.inputs_are_learned or not _looks_untrained(weight):
        return 0.0
    return sample.output_size(weight, weight.new_zeros(len(weight)))


def _looks_untrained(weight: Tensor) -> bool:
    """Uniform, as PyTorch and PyG draw it, so that its largest entry is √3 times the typical one; within He's bound."""
    largest = float(weight.abs().max())
    bound = min(2 * root_mean_square(weight), (6 / weight.shape[1]) ** 0.5)
    return weight.numel() >= _FEWEST_ENTRIES and largest <= bound


def shrink_random_start(state: dict[str, Any], weight: Tensor, lr: float) -> None:
    if "start" not in state:
        return
    start = state["start"]
    if _is_wide(weight) or (weight.grad * start).sum() > 0:
        shrinking = min(_SHRINKING * lr, 1 - 1 / state["start_excess"])
        weight.sub_(start, alpha=shrinking)
        start.mul_(1 - shrinking)
        state["start_excess"] *= 1 - shrinking
    if state["start_excess"] < 1.01 or state["step"] >= _LAST_STEP:
        del state["start"], state["start_excess"]
