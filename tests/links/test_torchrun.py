"""Real processes, on the loopback interface."""

import json
import subprocess
import sys
import time

import psutil
import pytest
import torch
from link_graphs import COMPANY

import tercet


def torchrun(processes, *arguments, command="train"):
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    line = [*launcher, "-m", "tercet", command, *map(str, arguments), "--device", "cpu"]
    return subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def finish(job):
    out, err = job.communicate(timeout=300)
    assert job.returncode == 0, err
    return out


@pytest.fixture(autouse=True)
def loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")


@pytest.mark.parametrize(
    "options",
    [{"strategy": "sampled", "negatives": 16, "optimizer": "adam", "refit": True}, {"recipe": "paper", "rate": 0.01}],
    ids=str,
)
def test_three_processes_do_the_arithmetic_of_one(tmp_path, options):
    flags = [word for name, value in options.items() for word in (f"--{name}", value) if word is not True]
    job = torchrun(3, COMPANY, "--out", tmp_path, "--dim", 8, "--epochs", 2, "--no-bfloat16", "--json", *flags)
    summary, alone = json.loads(finish(job)), tercet.train(COMPANY, dim=8, epochs=2, bfloat16=False, **options)
    torch.testing.assert_close(
        tercet.load(tmp_path).scorer.model.entities, alone.scorer.model.entities, rtol=0, atol=1e-3
    )
    assert summary["validation"]["ensemble"] == pytest.approx(alone.summary()["validation"]["ensemble"], abs=0.005)


@pytest.mark.parametrize("processes", [2, 4])
def test_umls_matches_one_process(shared_data, tmp_path, processes):
    umls = shared_data / "kg" / "umls"
    finish(torchrun(processes, umls, "--out", tmp_path, "--epochs", 20, "--no-paths"))
    alone = tercet.train(umls, epochs=20, paths=False)
    assert tercet.load(tmp_path).evaluate()["mrr"] == pytest.approx(alone.evaluate()["mrr"], abs=0.01)


def test_processes_share_the_ranking(company, company_run):
    shared, alone = (
        json.loads(finish(torchrun(2, company_run, "--last", "--json", command="evaluate"))),
        company.evaluate(last=True),
    )
    assert shared["mrr"] == pytest.approx(alone["mrr"])
    assert shared["last_iterate"] == pytest.approx(alone["last_iterate"])


def test_a_killed_worker_ends_the_job_which_resumes_on_another_number_of_processes(tmp_path):
    options = {"dim": 8, "epochs": 12, "optimizer": "adam", "rate": 0.003, "bfloat16": False}
    job = torchrun(
        2, COMPANY, "--out", tmp_path, "--dim=8", "--epochs=12", "--optimizer=adam", "--rate=0.003", "--no-bfloat16"
    )
    manifest = tmp_path / "run.json"
    while job.poll() is None and not (manifest.exists() and "checkpoint-" in manifest.read_text()):
        time.sleep(0.005)
    psutil.Process(job.pid).children()[-1].kill()
    job.communicate(timeout=120)
    assert job.returncode != 0
    assert not json.loads(manifest.read_text())["complete"]

    finish(torchrun(3, COMPANY, "--out", tmp_path, "--resume"))
    alone = tercet.train(COMPANY, **options)
    torch.testing.assert_close(
        tercet.load(tmp_path).scorer.model.entities, alone.scorer.model.entities, rtol=0, atol=1e-3
    )
