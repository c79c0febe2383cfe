import pytest
from link_graphs import COMPANY

import tercet


@pytest.fixture(scope="session")
def company_run(tmp_path_factory):
    run = tmp_path_factory.mktemp("company") / "run"
    tercet.train(COMPANY, out=run, dim=64)
    return run


@pytest.fixture(scope="session")
def company(company_run):
    return tercet.load(company_run)
