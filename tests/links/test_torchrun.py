"""Real processes, on the loopback interface."""

import json
import socket
import subprocess
import sys
import time

import psutil
import pytest
import torch
from link_graphs import COMPANY, named

import tercet
from tercet.links.embedding.validation import Validator

ONE_NODE = "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"


def torchrun(processes, *arguments, command="train", meeting=ONE_NODE):
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
    launcher += [*meeting, "--local-addr=127.0.0.1"]
    line = [*launcher, "-m", "tercet", command, *map(str, arguments), "--device", "cpu"]
    return subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def finish(job):
    out, err = job.communicate(timeout=300)
    assert job.returncode == 0, err
    return out


@pytest.fixture(autouse=True)
def loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")


SAMPLED = {"strategy": "sampled", "dim": 32, "epochs": 12, "paths": False}
SAMPLED_FLAGS = "--strategy=sampled", "--dim=32", "--epochs=12", "--no-paths"


def test_two_nodes_reach_the_accuracy_of_one_process(shared_data, tmp_path):
    umls = shared_data / "kg" / "umls"
    with socket.create_server(("127.0.0.1", 0)) as free:
        meeting = "--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"
    # Only the first process reads the data.
    nodes = [
        torchrun(1, data, "--out", tmp_path, *SAMPLED_FLAGS, meeting=[*meeting, f"--node-rank={node}"])
        for node, data in enumerate([umls, "absent"])
    ]
    assert [bool(finish(node)) for node in nodes] == [True, False]
    alone = tercet.train(umls, **SAMPLED)
    assert tercet.load(tmp_path).evaluate()["mrr"] == pytest.approx(alone.evaluate()["mrr"], abs=0.03)


def test_what_cannot_be_shared_is_trained_by_the_first_process(tmp_path):
    finish(torchrun(2, COMPANY, "--out", tmp_path, "--dim=8", "--epochs=2", "--recipe=paper", "--rate=0.01"))
    alone = tercet.train(COMPANY, dim=8, epochs=2, recipe="paper", rate=0.01)
    torch.testing.assert_close(
        tercet.load(tmp_path).scorer.model.entities, alone.scorer.model.entities, rtol=0, atol=1e-3
    )


def test_processes_share_the_ranking(company, company_run):
    shared, alone = (
        json.loads(finish(torchrun(2, company_run, "--last", "--json", command="evaluate"))),
        company.evaluate(last=True),
    )
    assert shared["mrr"] == pytest.approx(alone["mrr"])
    assert shared["last_iterate"] == pytest.approx(alone["last_iterate"])


def test_a_killed_worker_ends_the_job_which_resumes_on_another_number_of_processes(tmp_path):
    job = torchrun(2, COMPANY, "--out", tmp_path, *SAMPLED_FLAGS)
    manifest = tmp_path / "run.json"
    while job.poll() is None and not (manifest.exists() and "checkpoint-" in manifest.read_text()):
        time.sleep(0.005)
    psutil.Process(job.pid).children()[-1].kill()
    job.communicate(timeout=120)
    assert job.returncode != 0
    stopped = json.loads(manifest.read_text())
    assert not stopped["complete"]

    summary = json.loads(finish(torchrun(3, COMPANY, "--out", tmp_path, "--resume", "--json")))
    model, before = tercet.load(tmp_path), stopped["checkpoints"]["training"]["history"]
    history = model.run.embedding.members[0].history
    assert history[: len(before)] == before
    assert len(before) < len(history) == 12
    # The processes' own check is that of the table that they delivered.
    assert history[-1]["mrr"] == pytest.approx(
        Validator(model.run.split.for_training(), 0).check(model.run.embedding.model)["mrr"], abs=1e-4
    )
    alone = tercet.train(COMPANY, **SAMPLED)
    assert summary["evaluation"]["mrr"] > 0.85 * alone.evaluate()["mrr"]
    held_out = named(model.run.split, "test")
    assert model.score(held_out)["score"].mean() > 0.85 * alone.score(held_out)["score"].mean()
