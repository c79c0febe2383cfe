import gc
import os
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings
from shortcuts import shortened_calibration, shortened_fits

from tercet.cli.main import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# The tensors are too small to share out, and idle threads spin. PyTorch reads these as it loads, in any process.
os.environ |= {"OMP_NUM_THREADS": "1", "GOMP_SPINCOUNT": "2000"}


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk through all that the libraries have loaded


@pytest.fixture
def two_threads():
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def card():
    """Makes the device "cuda" work: a real card if there is one, and else a simulated one."""
    import torch
    from simulated_card import simulated_card

    with nullcontext() if torch.cuda.is_available() else simulated_card():
        yield


@pytest.fixture
def short_calibration():
    with shortened_calibration():
        yield


@pytest.fixture
def short_fits():
    with shortened_fits():
        yield


@pytest.fixture(scope="session")
def shared_data():
    """The public data sets, which are kept beside the checkout."""
    path = Path(__file__).parents[2] / "shared" / "data"
    if not path.is_dir():
        pytest.skip("the public data sets are absent")
    return path


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """Runs a command in this process."""

    def run(*arguments):
        capsys.readouterr()
        try:
            main([str(argument) for argument in arguments])
            status = 0
        except SystemExit as stop:
            status = stop.code or 0
        return Outcome(status, *capsys.readouterr())

    return run
