"""A benchmark goes on from its journal only while the code is the same."""

import importlib
from pathlib import Path
from types import SimpleNamespace


def test_a_change_to_the_code_is_measured_afresh(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    journal, source = importlib.import_module("journal"), tmp_path / "__init__.py"
    monkeypatch.setattr(journal, "RESULTS", tmp_path / "results")
    monkeypatch.setattr("harness.find_spec", lambda package: SimpleNamespace(origin=source))

    def measured(code, figure):
        source.write_text(code)
        return journal.Journal("accuracy", None).result({"seed": 0}, lambda: figure)

    assert [measured("old", 1), measured("old", 2), measured("new", 3)] == [1, 1, 3]
