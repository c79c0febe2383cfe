"""Install tercet into .venv, and run the demo, the tests or the linters. It needs only Python, on any platform."""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
CONSTRAINTS = ROOT / "constraints.txt"
CPU_INDEX = "https://download.pytorch.org/whl/cpu"
LEAST_PYTHON = (3, 14)

# Task: (the extras that it needs, the arguments of each Python process that it runs)
TASKS = {
    "install": ("", []),
    "demo": ("", [["examples/demo.py"]]),
    "test": ("dev,pyg", [["-m", "pytest"]]),
    "lint": ("dev,pyg", [["-m", "ruff", "check", "."], ["-m", "ruff", "format", "--check", "."], ["-m", "mypy"]]),
    "benchmark-setup": ("benchmarks", []),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--cuda", action="store_true", help="on Linux, take PyPI's PyTorch even without an NVIDIA card")
    arguments = parser.parse_args()
    extras, commands = TASKS[arguments.task]
    python = install(ROOT / ".venv", extras, cuda=arguments.cuda)
    for command in commands:
        run(python, *command)


def install(environment: Path, extras: str, *, cuda: bool) -> Path:
    """The environment's Python. Nothing is installed again until the requirements change."""
    python = environment / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    stamp = environment / f"installed-{extras or 'tercet'}"
    changed = max(path.stat().st_mtime for path in (ROOT / "pyproject.toml", CONSTRAINTS))
    if stamp.exists() and stamp.stat().st_mtime >= changed:
        return python
    if not python.exists() or not succeeds(python, "-m", "pip", "--version"):
        if sys.version_info < LEAST_PYTHON:
            sys.exit("error: tercet needs Python 3.14 or later: run this with one, or give make PYTHON=python3.14")
        run(sys.executable, "-m", "venv", environment)
    print(f"installing into {environment}", file=sys.stderr)
    # PyPI's PyTorch for Linux brings gigabytes of CUDA. For macOS and Windows it has none.
    if sys.platform == "linux" and not (cuda or shutil.which("nvidia-smi")):
        install_cpu_torch(python)
    run(*pip_install(python), "--editable", f".[{extras}]" if extras else ".")
    stamp.touch()
    return python


def install_cpu_torch(python: Path) -> None:
    """From PyTorch's own index. Behind a mirror of PyPI that is out of reach, and PyPI's build serves."""
    if not succeeds(*pip_install(python), "--retries", 1, "--no-deps", "torch", "--index-url", CPU_INDEX):
        print(f"{CPU_INDEX} gave no CPU build of PyTorch, so PyPI's is taken, with 3 GB of CUDA", file=sys.stderr)


def pip_install(python: Path) -> list:
    return [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--constraint", CONSTRAINTS]


def succeeds(*command: object, quiet: bool = True) -> bool:
    return subprocess.run(list(map(str, command)), cwd=ROOT, capture_output=quiet).returncode == 0


def run(*command: object) -> None:
    if not succeeds(*command, quiet=False):
        sys.exit(1)


if __name__ == "__main__":
    main()
