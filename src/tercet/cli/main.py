"""The entry point: finds the command, and turns a failure into one line and an exit status."""

import atexit
import gc
import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import tyro

from tercet.errors import TercetError, is_lack_of_memory
from tercet.messages import note

# Command: (module under tercet.cli, summary). The function has the command's last word as its name.
COMMANDS = {
    "train": ("training", "learn from a file of facts and save a run"),
    "evaluate": ("evaluation", "rank held-out facts or multi-hop queries"),
    "predict": ("links", "complete a fact of which two parts are given"),
    "discover": ("links", "list the likeliest missing facts of the whole graph"),
    "query": ("queries", "answer a multi-hop question, written in SPARQL"),
    "score": ("links", "give the score and probability of each triple in a file"),
    "explain": ("links", "show the chains of known facts that support a triple"),
    "doubts": ("links", "list the known facts that are most likely to be errors"),
    "update": ("training", "add facts to a run without starting over"),
    "cross-validate": ("training", "measure a set of options by k-fold cross-validation"),
    "inspect": ("data", "show what was read from a file, what was skipped, and why"),
    "export": ("data", "write a run's embeddings, with their names"),
    "report": ("report", "write a link or node run as one HTML page"),
    "nodes train": ("nodes", "learn a column of a node table from features and edges"),
    "nodes evaluate": ("nodes", "measure a node run on labelled nodes"),
    "nodes predict": ("nodes", "predict for the run's graph or for a new one"),
    "nodes explain": ("nodes", "show the features and neighbours behind a node's prediction"),
}

_STYLE = (tyro.conf.OmitArgPrefixes, tyro.conf.DisallowNone, tyro.conf.FlagCreatePairsOff)


def start() -> None:
    """The process's entry point."""
    # Collecting cycles among PyTorch's objects, as they load and again at exit, would add a third to a short command.
    gc.set_threshold(200_000)
    atexit.register(_skip_last_collection)
    # Between operations OpenMP's threads spin for milliseconds, which on a busy machine starves the one they wait for.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "2000")
    main()


def _skip_last_collection() -> None:
    if "triton" not in sys.modules:  # which CUDA builds of PyTorch load, and which lists all that is left as a leak
        gc.freeze()


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        _run(list(sys.argv[1:] if arguments is None else arguments))
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (TercetError, OSError) as error:
        _fail(str(error), 1)
    except (MemoryError, RuntimeError) as error:
        if not is_lack_of_memory(error):
            raise
        _fail("out of memory", 1)
    except KeyboardInterrupt as interrupt:
        _fail("; ".join(["interrupted", *getattr(interrupt, "__notes__", [])]), 130)


def _run(arguments: list[str]) -> None:
    for command, (module, _) in COMMANDS.items():
        words = command.split()
        if arguments[: len(words)] == words:
            function: Callable[..., Any] = getattr(import_module(f"tercet.cli.{module}"), words[-1].replace("-", "_"))
            tyro.cli(function, args=arguments[len(words) :], prog=f"tercet {command}", config=_STYLE)
            sys.stdout.flush()
            return
    if arguments == ["--version"]:
        from importlib.metadata import version

        print(f"tercet {version('tercet')}")
    elif set(arguments) <= {"nodes", "-h", "--help"}:
        print(_overview())
    else:
        unknown = " ".join(arguments[: 2 if arguments[0] == "nodes" else 1])
        _fail(f"no command {unknown!r}; `tercet --help` lists them", 2)


def _overview() -> str:
    rows = "\n".join(f"  {command:<16}{summary}" for command, (_, summary) in COMMANDS.items())
    return f"usage: tercet COMMAND ...\n\n{rows}\n\n`tercet COMMAND --help` lists a command's options."


def _fail(message: str, status: int) -> None:
    note(f"error: {message}")
    sys.exit(status)
