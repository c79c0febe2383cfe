"""What the installer asks of pip on each kind of machine."""

import importlib.util
from pathlib import Path
from types import SimpleNamespace

import pytest

SPEC = importlib.util.spec_from_file_location("tasks", Path(__file__).parents[1] / "tasks.py")
tasks = importlib.util.module_from_spec(SPEC)
SPEC.loader.exec_module(tasks)


@pytest.fixture
def install(monkeypatch, tmp_path):
    """Gives the last word of each `pip install`. Those that end in a word among `failing` fail."""

    def pretend(platform, card=False, failing=()):
        asked = []

        def succeeds(*command, quiet=True):
            if "install" in command:
                asked.append(command[-1])
            return command[-1] not in failing

        machine = SimpleNamespace(**vars(tasks.sys) | {"platform": platform})
        monkeypatch.setattr(tasks, "sys", machine)
        monkeypatch.setattr(tasks.shutil, "which", lambda program: card)
        monkeypatch.setattr(tasks, "succeeds", succeeds)
        tasks.install(tmp_path, "", cuda=False)
        return asked

    return pretend


@pytest.mark.parametrize(("platform", "card"), [("darwin", False), ("win32", False), ("linux", True)])
def test_pypi_serves_where_it_brings_no_unwanted_cuda_and_only_once(install, platform, card):
    assert install(platform, card) == ["."]
    assert install(platform, card) == []


@pytest.mark.parametrize("reachable", [True, False])
def test_linux_without_a_card_gets_the_cpu_build_or_is_told_why_not(install, capsys, reachable):
    assert install("linux", failing=[] if reachable else [tasks.CPU_INDEX]) == [tasks.CPU_INDEX, "."]
    assert ("3 GB of CUDA" in capsys.readouterr().err) != reachable
