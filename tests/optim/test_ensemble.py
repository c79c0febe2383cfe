import copy
import io

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from tercet import ParameterEnsemble


def wander(module, ensemble, updates, losses=None):
    """Gives the module new random weights before each update, and returns them all."""
    rng, seen = torch.Generator().manual_seed(0), []
    for update in range(updates):
        with torch.no_grad():
            module.weight.copy_(torch.randn(module.weight.shape, generator=rng))
        seen.append(module.weight.detach().double().clone())
        ensemble.update(**(losses[update] if losses else {}))
    return torch.stack(seen)


def weighted_sum(snapshots, weights):
    weights = torch.tensor(weights, dtype=torch.float64)
    return torch.tensordot(weights / weights.sum(), snapshots, 1)


@given(st.integers(0, 5), st.integers(1, 12), st.sampled_from([1, 1.1, 0.5, 3]), st.sampled_from([0, 1, 2, 0.5]))
def test_average_is_the_explicit_weighted_sum(start, members, growth, power):
    module = nn.Linear(3, 2).double()
    ensemble = ParameterEnsemble(module, start, growth, power=power)
    snapshots = wander(module, ensemble, start + members)
    weights = [0] * start + [growth**k * k**power for k in range(1, members + 1)]
    torch.testing.assert_close(ensemble.averaged().weight, weighted_sum(snapshots, weights), rtol=0, atol=1e-12)


def test_triggered_schedule_starts_after_the_first_wide_gap():
    module = nn.Linear(3, 2).double()
    ensemble = ParameterEnsemble(module, trigger=0.1)
    losses = [{"train_loss": 1.0, "valid_loss": 1.0 + gap} for gap in (0, 0.05, 0.2, 0, 0.3, 0)]
    snapshots = wander(module, ensemble, 6, losses)
    torch.testing.assert_close(ensemble.averaged().weight, snapshots[3:].mean(0))
    with pytest.raises(ValueError, match="valid_loss"):
        ParameterEnsemble(module, trigger=0.1).update()


def test_until_a_weight_is_positive_the_ensemble_is_the_live_module():
    module = nn.Linear(3, 2)
    ensemble = ParameterEnsemble(module, start=5)
    wander(module, ensemble, 5)
    assert torch.equal(ensemble.averaged().weight, module.weight)


def test_averaged_is_a_new_module_and_leaves_the_live_one_alone():
    module = nn.Linear(3, 2)
    ensemble = ParameterEnsemble(module)
    snapshots = wander(module, ensemble, 3)
    ensemble.averaged().weight.data.zero_()
    assert torch.equal(module.weight.double(), snapshots[-1])
    torch.testing.assert_close(ensemble.averaged().weight, snapshots.mean(0).float())


def test_growth_over_thousands_of_updates_does_not_overflow():
    module = nn.Linear(1, 1).double()
    ensemble = ParameterEnsemble(module, growth=2)
    snapshots = wander(module, ensemble, 1500)
    torch.testing.assert_close(ensemble.averaged().weight, weighted_sum(snapshots[-60:], [2.0**k for k in range(60)]))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_low_precision_weights_are_averaged_in_float32(dtype):
    module = nn.Linear(4, 4).to(dtype)
    ensemble = ParameterEnsemble(module)
    snapshots = wander(module, ensemble, 600)
    torch.testing.assert_close(ensemble.tensors()["weight"].double(), snapshots.mean(0), rtol=0, atol=1e-6)
    assert ensemble.averaged().weight.dtype == dtype


def test_buffers():
    module = nn.BatchNorm1d(2)
    module.register_buffer("mask", torch.tensor([0, -torch.inf]))
    module.register_buffer("cache", torch.zeros(1), persistent=False)
    ensemble, means = ParameterEnsemble(module), []
    for step in range(3):
        module(torch.randn(8, 2) + step)
        module.cache = torch.ones(step + 1)
        means.append(module.running_mean.clone())
        ensemble.update()
    averaged = ensemble.averaged()
    torch.testing.assert_close(averaged.running_mean, torch.stack(means).mean(0))
    assert averaged.num_batches_tracked.item() == 3
    assert averaged.mask.tolist() == [0, -torch.inf]
    assert averaged.cache.tolist() == [1, 1, 1]

    batches = [torch.randn(8, 2) + 5 for _ in range(4)]
    torch.testing.assert_close(ensemble.averaged(batches).running_mean, torch.cat(batches).mean(0))


def test_tied_weights_stay_tied():
    module = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    module[1].weight = module[0].weight
    ensemble = ParameterEnsemble(module)
    snapshots = wander(module[0], ensemble, 4)
    averaged = ensemble.averaged()
    assert averaged[0].weight is averaged[1].weight
    torch.testing.assert_close(averaged[1].weight, snapshots.mean(0).float())


def test_state_dict_resumes_exactly():
    module = nn.Linear(3, 2)
    ensemble = ParameterEnsemble(module, start=2, growth=1.1, power=1)
    wander(module, ensemble, 5)
    file = io.BytesIO()
    torch.save(ensemble.state_dict(), file)
    twin = copy.deepcopy(module)
    resumed = ParameterEnsemble(twin)
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    wander(module, ensemble, 3)
    wander(twin, resumed, 3)
    assert torch.equal(resumed.averaged().weight, ensemble.averaged().weight)
    with pytest.raises(ValueError, match="does not fit this module: weight"):
        ParameterEnsemble(nn.Linear(4, 2)).load_state_dict(ensemble.state_dict())


@pytest.mark.parametrize("bad", [{"start": -1}, {"growth": 0}, {"growth": float("nan")}, {"power": -1}])
def test_impossible_schedules_are_refused(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        ParameterEnsemble(nn.Linear(1, 1), **bad)
