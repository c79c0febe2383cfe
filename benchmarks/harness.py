"""What the benchmarks share: timing a process, describing the machine and saving results."""

import hashlib
import json
import os
import platform
import re
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import psutil

RESULTS = Path(__file__).parent / "results"
TERCET = (sys.executable, "-m", "tercet")


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_bytes: int
    stdout: str


def measure(command: Sequence[Any], env: Mapping[str, str] | None = None) -> Measurement:
    """Wall time, peak resident memory and output of a command. `env` adds to the environment.

    On Linux a child's peak starts from the caller's own, so keep the calling process small.
    """
    arguments = list(map(str, command))
    start = time.perf_counter()
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True, env={**os.environ, **(env or {})}) as process:
        stdout = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    seconds = time.perf_counter() - start
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, arguments, stdout)
    return Measurement(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), stdout)


def hardware() -> dict[str, Any]:
    """The processor, its cores and vector instructions, the memory, and the versions that matter."""
    info = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    model = re.search(r"model name\s*: (.*)", info)
    versions = {"python": platform.python_version()}
    for package in ("tercet", "torch", "numpy", "pandas", "pyarrow", "pykeen", "torch-geometric"):
        try:
            versions[package] = version(package)
        except PackageNotFoundError:
            continue
    return {
        "cpu": model[1] if model else platform.processor(),
        "cores": len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count(),
        "instructions": [flag for flag in ("avx2", "avx512f", "avx512_bf16", "amx_bf16") if flag in info.split()],
        "memory_gb": round(psutil.virtual_memory().total / 1e9, 1),
        "versions": versions,
    }


def code_fingerprint() -> str:
    """Of the tercet that would be imported, committed or not, the benchmarks, the libraries and the machine."""
    digest = hashlib.sha256(json.dumps(hardware()).encode())
    for folder in (Path(find_spec("tercet").origin).parent, Path(__file__).parent):
        for path in sorted(folder.rglob("*.py")):
            digest.update(path.relative_to(folder).as_posix().encode() + path.read_bytes())
    return digest.hexdigest()[:12]


def save_result(name: str, result: Mapping[str, Any]) -> Path:
    """Write results/NAME.json, with the command and the hardware."""
    RESULTS.mkdir(exist_ok=True)
    path = RESULTS / f"{name}.json"
    about = {"command": sys.argv, "hardware": hardware(), "code": code_fingerprint()}
    path.write_text(json.dumps(about | dict(result), indent=1) + "\n")
    return path
