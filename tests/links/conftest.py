from dataclasses import replace

import pytest
from link_graphs import COMPANY

import tercet


@pytest.fixture(scope="session")
def company_run(tmp_path_factory):
    run = tmp_path_factory.mktemp("company") / "run"
    tercet.train(COMPANY, out=run, dim=64)
    return run


@pytest.fixture(scope="session")
def measured(company):
    """The company's model that never saw the holdouts, as `refit=False` delivers it."""
    return tercet.LinkPredictor(replace(company.run, refit=None, calibration=company.run.measured_calibration))


@pytest.fixture(scope="session")
def company(company_run):
    return tercet.load(company_run)
