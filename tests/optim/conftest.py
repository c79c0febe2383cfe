import pytest
import torch


@pytest.fixture
def seeded_float64():
    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.fixture(scope="session")
def pyg():
    return pytest.importorskip("torch_geometric.nn")
