"""A graph's known statements in Oxigraph, and the limits within which it answers."""

import os
import pickle
import re
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyoxigraph

from tercet.errors import InputError, TercetError
from tercet.graph.graph import Graph
from tercet.graph.names import NAME_PREFIX
from tercet.io.terms import iri, node
from tercet.links.queries import store_process
from tercet.links.queries.descriptions import described_statements

MAX_ROWS, _MAX_GIGABYTES = 1_000_000, 4

Row = tuple[str | None, ...]  # terms as N-Triples writes them


class LimitError(InputError):
    """A query that would run away."""


class Store:
    """Its process starts with the first query, again after one was stopped, and ends with the graph."""

    def __init__(self, graph: Graph) -> None:
        self.entities = [str(node(name)) for name in graph.entities]
        self.relations = [str(iri(name)) for name in graph.relations]
        self.entity_ids = {text: id for id, text in enumerate(self.entities)}
        self.names = dict(zip(self.entities + self.relations, graph.entities + graph.relations, strict=True))
        self.owner, self.lock = os.getpid(), threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def start(self, graph: Graph) -> None:
        if self._process is not None:
            return
        entities, relations = self.entities, self.relations
        facts = (f"{entities[h]} {relations[r]} {entities[t]} .\n" for h, r, t in graph.triples.tolist())
        statements = "".join([*facts, *described_statements(graph)]).encode()
        if graph.rdf is not None and graph.rdf.literals is not None:
            statements += graph.rdf.literals()
        self._process = subprocess.Popen(
            [sys.executable, "-P", store_process.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": str(Path(pyoxigraph.__file__).parents[1])},
        )
        self._stop = weakref.finalize(self, _end, self._process, self.owner)
        try:
            self.exchange((statements, NAME_PREFIX, _MAX_GIGABYTES << 30))
        except EOFError:
            raise TercetError("the process that holds the known facts for Oxigraph ended as it loaded them") from None

    def exchange(self, request: tuple) -> Any:
        """Raises EOFError if the process ends."""
        process: Any = self._process
        try:
            pickle.dump(request, process.stdin)
            process.stdin.flush()
            return pickle.load(process.stdout)
        except BaseException as error:  # after an interrupt too, its reply would be taken for the next one's
            self._stop()
            self._process = None
            if isinstance(error, OSError | pickle.UnpicklingError):
                raise EOFError from None
            raise


def _end(process: subprocess.Popen[bytes], owner: int) -> None:
    if os.getpid() == owner:
        process.kill()
        with suppress(OSError), process:  # closes the pipes, and waits
            pass


_STORES: weakref.WeakKeyDictionary[Graph, Store] = weakref.WeakKeyDictionary()


class Session:
    """One query's use of a graph's store. Its time starts once the store is loaded."""

    def __init__(self, graph: Graph, seconds: float, base: str | None) -> None:
        if (store := _STORES.get(graph)) is None or store.owner != os.getpid():  # a fork needs its own
            store = _STORES[graph] = Store(graph)
        self.store, self._graph, self._seconds, self._base = store, graph, seconds, base
        with self.store.lock:
            self.store.start(graph)
        self._deadline = time.monotonic() + seconds

    def rows(self, text: str, columns: Sequence[str] | None, kept: int = MAX_ROWS) -> tuple[list[Row], int]:
        """So many of the rows, and the number of all. Without columns, they are triples."""
        with self.store.lock:
            self.store.start(self._graph)
            request = (text, self._base, columns, min(kept, MAX_ROWS), MAX_ROWS + 1, self.time_left())
            try:
                reply = self.store.exchange(request)
            except EOFError:
                self.time_left()
                cause = f"Oxigraph ran out of stack, or reached the limit of {_MAX_GIGABYTES} GB of memory"
                raise LimitError(f"the query was stopped: {cause}") from None
        if isinstance(reply, str):
            raise InputError(f"the query is not valid SPARQL: {_cause(reply)}")
        if reply[1] > MAX_ROWS:
            raise LimitError(f"the query was stopped at the limit of {MAX_ROWS:,} rows: narrow it, or give a LIMIT")
        return reply

    def time_left(self) -> float:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise LimitError(f"the query was stopped at the limit of {self._seconds:g} s, which --timeout raises")
        return left


def _cause(message: str) -> str:
    """Oxigraph's positions are in a text that the user never saw, and its reasons hide among expected tokens."""
    if not message.startswith("error at"):
        return message
    reasons = re.findall(r"[A-Z][a-z]+(?: [\w*'-]+){3,}", message)
    return "; ".join(reasons) or "check the arguments of its functions, and what BIND, AS and GROUP BY may bind"
