"""A machine unlike the developer's still works."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch

from tercet import InputError, devices


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine whose card cannot be used")
def test_a_card_that_is_listed_but_unusable_gives_way_to_the_cpu_unless_it_was_named(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    devices._say_once.cache_clear()
    assert devices.choose_device() == devices.choose_device() == torch.device("cpu")
    said = capsys.readouterr().err
    assert (said.startswith("using the CPU: device 'cuda'"), said.count("\n")) == (True, 1)
    with pytest.raises(InputError, match="not available"):
        devices.choose_device("cuda")


@pytest.mark.parametrize(
    "operators",
    [
        torch.ops.mkldnn,
        SimpleNamespace(),
        SimpleNamespace(_linear_pointwise=Mock(side_effect=RuntimeError("expected at most 5 arguments"))),
        SimpleNamespace(_linear_pointwise=lambda left, right, *_: left @ right.T + 1),
        SimpleNamespace(_linear_pointwise=lambda left, right, *_: left @ right.T),
    ],
    ids=["present", "absent", "another signature", "another meaning", "no bias"],
)
def test_the_fast_product_is_right_whatever_became_of_the_private_operator(monkeypatch, request, operators):
    monkeypatch.setattr(torch.ops, "mkldnn", operators)
    devices._has_onednn_product.cache_clear()
    request.addfinalizer(devices._has_onednn_product.cache_clear)
    generator = torch.Generator().manual_seed(0)
    left, right = torch.randn(70, 90, generator=generator), torch.randn(90, 110, generator=generator)
    torch.testing.assert_close(devices.product(left, right), left @ right, atol=1e-4, rtol=0)
    torch.testing.assert_close(devices.product(left, right, right[0]), left @ right + right[0], atol=1e-4, rtol=0)
