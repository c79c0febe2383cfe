import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from tercet import KFAC, NaturalGradient


def problem(kind, pyg, device, dtype):
    """A module, its arguments and labels. Each has a wide layer, and more rows than are sampled."""
    torch.manual_seed(0)
    if kind == "graph":
        module, y = pyg.GCN(600, 8, num_layers=2, out_channels=3, norm="batch_norm"), torch.arange(2500) % 3
        x, others = torch.randn(2500, 600) + torch.eye(3, 600)[y], [torch.randint(800, (2, 5000)) * 3]
    else:
        module = nn.Sequential(nn.Conv2d(2, 9, 3), nn.Tanh(), nn.Flatten(), nn.Linear(576, 3))
        y = torch.arange(60) % 3
        x, others = torch.randn(60, 2, 10, 10), []
    return module.to(device, dtype), [x.to(device, dtype), *(each.to(device) for each in others)], y.to(device)


@pytest.mark.parametrize("kind", ["graph", "images"])
@pytest.mark.parametrize("method", ["NaturalGradient", "KFAC", "labelled KFAC"])
def test_a_card_takes_the_steps_of_the_cpu(kind, method, pyg, card):
    def weights(device):
        module, arguments, y = problem(kind, pyg, device, torch.float64)
        labelled = torch.arange(len(y)) % 5 > 0
        if method == "NaturalGradient":
            steppers = [NaturalGradient(module)]
        else:
            kfac = KFAC(module, labelled=labelled if method == "labelled KFAC" else None, refresh=2)
            steppers = [kfac, torch.optim.SGD(module.parameters(), 0.01)]
        for _ in range(5):
            module.zero_grad()
            cross_entropy(module(*arguments)[labelled], y[labelled]).backward()
            for stepper in steppers:
                stepper.step()
        return nn.utils.parameters_to_vector(module.parameters()).cpu()

    torch.testing.assert_close(weights("cuda"), weights("cpu"), rtol=0, atol=1e-7)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")
@pytest.mark.parametrize("kind", ["graph", "images"])
def test_autocast_with_a_scaler_that_starts_too_high(kind, pyg):
    module, arguments, y = problem(kind, pyg, "cuda", torch.float32)
    optimizer, scaler, losses = NaturalGradient(module), torch.amp.GradScaler("cuda", init_scale=2.0**34), []
    for _ in range(60):
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.float16):
            loss = cross_entropy(module(*arguments), y)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        losses.append(loss.item())
    assert scaler.get_scale() < 2.0**34
    assert losses[-1] < losses[0] / 2
