"""Adam on the blend's weights. The gradient is spelt out, so that the network reads only the cells that it scores."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from tercet.graph.arrays import spread
from tercet.links.scoring.blend import Blend
from tercet.links.scoring.blend_table import Table
from tercet.links.scoring.descent import Descent
from tercet.seeds import stream

_BATCH, _RATE = 128, 0.02
_OWN_PULL, _SHARED_PULL = 16.0, 2.0  # precisions of the Gaussian priors on the weights
_HOPELESS = 0.003  # an answer far less likely than this is no longer worth the effort
_STANDARDISED_ON = 2_000  # questions


def losses(scores: Tensor, log_weights: Tensor) -> Tensor:
    """(questions, cells) -> (questions,). The answer is the first cell."""
    return -((scores + log_weights).softmax(1)[:, 0] + _HOPELESS).log()


@torch.no_grad()
def descend(blend: Blend, table: Table, taught: np.ndarray, steps: int, seed: int) -> Blend:
    """`blend`, changed to the mean of its weights over the steps, in which step k counts k² times.

    The network's features are standardised meanwhile.
    """
    centres, scales = _moments(table)
    rng, cells = stream(seed, "blend", 1), _VouchedCells.of(table, centres, scales)
    parameters = dict(blend.requires_grad_(False).named_parameters())
    pulls = {name: _OWN_PULL if name.startswith("own_") else _SHARED_PULL for name in parameters}
    descent = Descent(parameters, pulls, _RATE, _BATCH)
    for step in range(1, steps + 1):
        questions, repeats = np.unique(taught[rng.integers(len(taught), size=_BATCH)], return_counts=True)
        gradients = _gradients(blend, table, cells, questions, repeats)
        descent.step(gradients, data_share=_BATCH / len(taught), counted=step**2)
    descent.finish()
    blend.hidden.div_(scales[:, None])
    blend.hidden_bias.sub_(centres @ blend.hidden)
    return blend


def _moments(table: Table) -> tuple[Tensor, Tensor]:
    """The centre and scale of each of the network's features."""
    rows = slice(None, None, 1 + len(table.network) // _STANDARDISED_ON)
    is_vouched = table.vouchers[rows] > 0
    sample = table.network[rows][is_vouched] if is_vouched.sum() > 1 else table.network[rows].flatten(0, 1)
    return sample.mean(0), sample.std(0) + 0.1


class _VouchedCells(NamedTuple):
    """The cells of a table that a source vouches for, question by question."""

    network: Tensor
    """(cells, network features), standardised."""
    columns: np.ndarray
    starts: np.ndarray
    """(questions + 1,)."""

    @staticmethod
    def of(table: Table, centres: Tensor, scales: Tensor) -> _VouchedCells:
        questions, columns = np.nonzero(table.vouchers.numpy())
        network = table.network.flatten(0, 1).index_select(
            0, torch.from_numpy(questions * table.vouchers.shape[1] + columns)
        )
        starts = np.searchsorted(questions, np.arange(len(table.vouchers) + 1))
        return _VouchedCells(network.sub_(centres).div_(scales), columns, starts)

    def at(self, questions: np.ndarray) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """These questions' cells: their features, rows and columns, and where each row's cells start."""
        counts = self.starts[questions + 1] - self.starts[questions]
        (rows, cells), starts = spread(self.starts[questions], counts), counts.cumsum() - counts
        features = self.network.index_select(0, torch.from_numpy(cells))
        return features, torch.from_numpy(rows), torch.from_numpy(self.columns[cells]), torch.from_numpy(starts)


def _gradients(
    blend: Blend, table: Table, vouched: _VouchedCells, questions: np.ndarray, repeats: np.ndarray
) -> dict[str, Tensor]:
    """Of Σ repeats · losses, by the name of each weight."""
    relations, linear, log_weights = (
        part.index_select(0, torch.from_numpy(questions)) for part in (table.relations, table.linear, table.log_weights)
    )
    features, rows, columns, starts = vouched.at(questions)
    places, cell_relations = rows * log_weights.shape[1] + columns, relations.index_select(0, rows)
    output = (blend.output + blend.own_output).index_select(0, cell_relations)  # (cells, units)
    hidden = (blend.hidden_bias + blend.own_hidden_bias).index_select(0, cell_relations)
    hidden.addmm_(features, blend.hidden).relu_()
    scores = torch.baddbmm(log_weights[:, None], blend.weights(relations)[:, None], linear.mT)[:, 0]
    scores.view(-1).index_add_(0, places, torch.linalg.vecdot(hidden, output))

    # With p the answer's share, ∂loss/∂scores = p / (p + _HOPELESS) · (shares − [is the answer]).
    shares = scores.softmax(1)
    answer = shares[:, :1]
    hope = torch.from_numpy(repeats)[:, None] * answer / (answer + _HOPELESS)
    answer -= 1
    by_score = shares.mul_(hope)
    by_bonus, cells = by_score.take(places), torch.arange(len(places))
    by_question = {"linear": (by_score[:, None] @ linear)[:, 0]}
    by_question["output"] = embedding_bag(cells, hidden, starts, mode="sum", per_sample_weights=by_bonus)
    by_hidden = hidden.sign_().mul_(output).mul_(by_bonus[:, None])
    by_question["hidden_bias"] = embedding_bag(cells, by_hidden, starts, mode="sum")

    gradients = {"hidden": features.T @ by_hidden}
    for name, parts in by_question.items():
        own = parts.new_zeros(len(blend.own_linear), parts.shape[1]).index_add_(0, relations, parts)
        gradients |= {name: parts.sum(0), f"own_{name}": own}
    return gradients
