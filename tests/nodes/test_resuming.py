"""`nodes train` keeps its work, and says how it is going, as `train` does."""

import re

import pytest

import tercet
from tercet.nodes.training import Training
from tercet.runs import checkpoints

QUICK = {"target": "label", "epochs": 12, "hidden": 4}
PAPER = QUICK | {"recipe": "paper", "damping": 0.1}


@pytest.fixture
def passes(monkeypatch):
    """The passes run so far. Ctrl-C is pressed once, when there have been `passes.limit`."""
    monkeypatch.setattr(checkpoints, "_LEAST_WAIT", 0)
    monkeypatch.setattr(checkpoints, "_WAIT_PER_WRITE", 0)
    run_pass = Training.run_pass

    class Passes:
        count, limit = 0, None

    def counted(training):
        if Passes.count == Passes.limit:
            Passes.limit = None
            raise KeyboardInterrupt
        Passes.count += 1
        run_pass(training)

    monkeypatch.setattr(Training, "run_pass", counted)
    return Passes


def contents(run):
    return [(run / name).read_bytes() for name in ("weights.safetensors", "nodes.safetensors", "model.json")]


@pytest.mark.parametrize(
    ("options", "stop_after"),
    [
        (QUICK | {"reads": "features", "layers": "separate", "depth": 0, "self_training": 1, "damping": 1}, 21),
        (PAPER | {"gamma": 1, "self_training": 1, "averaging": "ensemble"}, 5),
        (PAPER | {"optimizer": "sgd", "reads": "ids", "directed": True}, 9),
        (QUICK | {"neighbour_labels": "shown", "reads": "ids", "depth": 2, "dropout": 0.2}, 8),
    ],
    ids=["search", "semi-supervised", "sgd", "residual"],
)
def test_a_resumed_run_equals_an_unbroken_one_and_repeats_no_work(planted, passes, tmp_path, options, stop_after):
    tables = planted(90)
    tercet.nodes.train(*tables, **options).save(tmp_path / "whole")
    unbroken, passes.count, passes.limit = passes.count, 0, stop_after
    with pytest.raises(KeyboardInterrupt) as interrupt:
        tercet.nodes.train(*tables, out=tmp_path / "broken", **options)
    assert "--resume" in interrupt.value.__notes__[0]
    with pytest.raises(tercet.InputError, match="--resume"):
        tercet.nodes.load(tmp_path / "broken")
    for _ in range(2):  # the second finds it complete
        tercet.nodes.train(*tables, out=tmp_path / "broken", resume=True)
    assert (contents(tmp_path / "broken"), passes.count) == (contents(tmp_path / "whole"), unbroken)
    assert not list((tmp_path / "broken").glob("checkpoint*"))


def test_resuming_refuses_other_data_or_options_and_passes_over_damage(planted, passes, tmp_path):
    (nodes, edges), run = planted(90), tmp_path / "broken"
    passes.limit = 5
    with pytest.raises(KeyboardInterrupt):
        tercet.nodes.train(nodes, edges, out=run, **PAPER)
    with pytest.raises(tercet.InputError, match="began with hidden 4"):
        tercet.nodes.train(nodes, edges, out=run, resume=True, hidden=8)
    for tables in ((nodes, edges[1:]), (nodes.assign(x1=nodes["x2"]), edges)):
        with pytest.raises(tercet.InputError, match="started on other"):
            tercet.nodes.train(*tables, out=run, resume=True)
    next(run.glob("checkpoint*")).write_bytes(b"")
    tercet.nodes.train(nodes, edges, out=run, resume=True)
    tercet.nodes.train(nodes, edges, **PAPER).save(tmp_path / "whole")
    assert contents(run) == contents(tmp_path / "whole")


def test_the_command_checks_out_first_shows_progress_and_resumes(cli, planted, passes, write_tables, tmp_path):
    command = ("nodes", "train", *write_tables(*planted(90)), "--target", "label", "--recipe", "paper", "--epochs", 2)
    assert "nodes.csv: a file is in the way" in cli(*command, "--out", tmp_path / "nodes.csv" / "run").err
    assert passes.count == 0
    assert "diverged" in cli(*command, "--out", tmp_path / "run", "--optimizer", "sgd", "--learning-rate", 1e38).err
    passes.limit = passes.count + 4
    assert cli(*command, "--out", tmp_path / "run").status == 130
    outcome = cli(*command, "--out", tmp_path / "run", "--resume")
    assert outcome.status == 0
    assert re.search(r"network 5: epoch 2/2, loss [\d.]+, validation loss", outcome.err)
