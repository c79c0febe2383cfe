"""The gradients that are spelt out for the blend and the probabilities, against autograd and PyTorch's Adam."""

import numpy as np
import pytest
import torch
from link_graphs import COMPANY
from torch.nn.functional import softplus

import tercet
from tercet.links.scoring import blend_descent, calibration_descent
from tercet.links.scoring.blend import Blend
from tercet.links.scoring.blend_table import Table
from tercet.links.scoring.calibration import Calibration
from tercet.optim.ensemble import ParameterEnsemble
from tercet.seeds import stream


def unfitted_blend():
    return Blend(["a", "b", "c"], dict.fromkeys("defgh", 1.0), directed_relations=4).double()


def plain_blend(table, taught, steps, seed):
    """The averaged blend, with the table whose standardised features it reads."""
    sample = table.network[table.vouchers > 0] if table.vouchers.any() else table.network.flatten(0, 1)
    table = table._replace(network=(table.network - sample.mean(0)) / (sample.std(0) + 0.1))
    blend, rng, batch = unfitted_blend(), stream(seed, "blend", 1), blend_descent._BATCH
    optimizer = torch.optim.Adam(blend.parameters(), blend_descent._RATE)
    ensemble = ParameterEnsemble(blend, power=2)
    for _ in range(steps):
        loss = blend_descent.losses(*table.scores(blend, taught[rng.integers(len(taught), size=batch)])).mean()
        for name, weight in blend.named_parameters():
            pull = blend_descent._OWN_PULL if name.startswith("own_") else blend_descent._SHARED_PULL
            loss = loss + pull / 2 * weight.square().sum() / len(taught)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        ensemble.update()
    return ensemble.averaged(), table


@pytest.mark.parametrize("vouched_share", [0, 0.2, 1])
def test_the_blend_is_that_of_autograd(vouched_share):
    rng = np.random.default_rng(0)
    columns = (
        rng.integers(4, size=90),
        rng.normal(size=(90, 7, 3)),
        rng.normal(2, 3, size=(90, 7, 5)),
        rng.integers(1, 8, size=(90, 7)) * (rng.random((90, 7)) < vouched_share),
        np.column_stack([np.zeros(90), np.where(rng.random((90, 6)) < 0.1, -np.inf, 3 * rng.random((90, 6)))]),
    )
    table, taught = Table(*map(torch.from_numpy, columns)), np.repeat(np.arange(90), np.arange(90) % 3)
    plain, standardised = plain_blend(table, taught, 12, seed=5)
    fast = blend_descent.descend(unfitted_blend(), table, taught, 12, seed=5)
    questions = np.arange(90)
    torch.testing.assert_close(table.scores(fast, questions), standardised.scores(plain, questions), rtol=0, atol=1e-9)


def plain_logits(raw, relations, relation_count, prior, loss):
    """The mean logits of the models, each trained apart from the others and averaged over its last steps."""
    sides = (raw - raw.mean((0, 1))) / raw.std((0, 1), correction=0).clamp(min=calibration_descent._LEAST_SCALE)
    width, units = len(prior), calibration_descent._HIDDEN
    shapes = {"linear": width, "bias": 1, "offsets": relation_count, "hidden_bias": units, "output": units}
    starts = torch.randn(calibration_descent._NETWORKS, 2 * width, units, generator=torch.Generator().manual_seed(0))

    def logits(model):
        total = raw.sum(0) @ prior + sides.sum(0) @ model["linear"] + model["bias"] + model["offsets"][relations]
        for order in (sides[0], sides[1]), (sides[1], sides[0]):
            total = total + (torch.cat(order, 1) @ model["hidden"] + model["hidden_bias"]).tanh() @ model["output"]
        return total

    members = []
    for start in starts / (2 * width) ** 0.5:
        model = torch.nn.ParameterDict({"hidden": start} | {name: torch.zeros(size) for name, size in shapes.items()})
        optimizer = torch.optim.Adam(model.double().parameters(), calibration_descent._RATE)
        ensemble = ParameterEnsemble(model, start=calibration_descent._STEPS - calibration_descent._AVERAGED_STEPS)
        pulls = {name: calibration_descent._PULLS.get(name, calibration_descent._NETWORK_PULL) for name in model}
        for _ in range(calibration_descent._STEPS):
            optimizer.zero_grad()
            (loss(logits(model)) + sum(pulls[name] / 2 * model[name].square().sum() for name in model)).backward()
            optimizer.step()
            ensemble.update()
        members.append(logits(ensemble.tensors()))
    return torch.stack(members).mean(0)


def test_the_calibration_is_that_of_autograd(monkeypatch):
    monkeypatch.setattr(calibration_descent, "_STEPS", 15)  # few, as each step magnifies float32's rounding
    monkeypatch.setattr(calibration_descent, "_AVERAGED_STEPS", 6)
    rng, start = np.random.default_rng(0), {"a": 0.3, "b": 0.0, "c": -0.1}
    raw, relations = rng.normal([1, -2, 0], [1, 3, 0.1], size=(2, 200, 3)), rng.integers(5, size=200)
    signs = torch.from_numpy(np.where(raw[0, :, 0] * raw[1, :, 0] + rng.normal(size=200) > relations, -1, 1))

    def loss(logits):
        return softplus(signs * logits).sum()

    measured = dict(zip(start, raw.transpose(2, 0, 1), strict=True))
    weights = calibration_descent.fit_weights(measured, relations, 5, start, loss)
    fast = Calibration(meaning="verified", missing=None, features=tuple(start), **weights).logits(measured, relations)
    plain = plain_logits(torch.from_numpy(raw), relations, 5, torch.tensor([*start.values()]).double(), loss)
    torch.testing.assert_close(fast, plain, rtol=0, atol=1e-4)


@pytest.mark.usefixtures("short_fits")
def test_short_fits_leave_no_stage_out():
    """Or the tests that use them would pass without a blend or probabilities to compare."""
    run = tercet.train(COMPANY, dim=8, epochs=2).run
    assert any(source.optional for source in run.sources)
    assert run.blend.output.any()
    assert run.calibration.output.any()
    assert not np.array_equal(run.calibration.output, run.measured_calibration.output)
