"""The process in which Oxigraph answers queries. Oxigraph cannot be interrupted, and a process can be ended.

This file is run as a script and imports nothing of tercet, so that it starts at once. Requests and replies are pickles
on its standard streams, and terms are N-Triples text.
"""

import faulthandler
import pickle
import sys
from contextlib import suppress
from itertools import islice
from typing import Any
from urllib.parse import unquote

from pyoxigraph import Literal, NamedNode, QueryBoolean, RdfFormat, Store, Triple, parse

NAME_FUNCTION, TERM_FUNCTION = "urn:tercet:function:name", "urn:tercet:function:term"


def serve() -> None:
    requests, replies = sys.stdin.buffer, sys.stdout.buffer
    statements, name_prefix, memory = pickle.load(requests)
    store = Store()
    store.extend(parse(statements, RdfFormat.N_TRIPLES, lenient=True))  # `load` would rename blank nodes
    del statements
    _limit_memory(memory)

    def name(term: Any) -> Any:
        """What STR is applied to, so that it gives a name as the user wrote it."""
        if type(term) is NamedNode and term.value.startswith(name_prefix):
            return Literal(unquote(term.value.removeprefix(name_prefix)))
        return term

    functions: Any = {NamedNode(NAME_FUNCTION): name, NamedNode(TERM_FUNCTION): _term}
    reply: Any = None
    while True:
        pickle.dump(reply, replies)
        replies.flush()
        text, base, columns, kept, counted, seconds = pickle.load(requests)
        faulthandler.dump_traceback_later(seconds, exit=True)  # needs neither the GIL nor a living parent
        try:
            reply = _rows(store.query(text, base_iri=base, custom_functions=functions), columns, kept, counted)
        except (SyntaxError, RuntimeError, ValueError, OSError) as error:
            reply = str(error)
        faulthandler.cancel_dump_traceback_later()


def _rows(results: Any, columns: list[str] | None, kept: int, counted: int) -> tuple[list[tuple], int]:
    """The first rows, and how many there are, up to `counted`. Without columns, the rows are triples."""
    if isinstance(results, QueryBoolean):
        results = [()] * bool(results)
        return results[:kept], len(results)
    if columns is None:
        results = _distinct(results)
    rows = [
        tuple(map(_text, row if columns is None else (row[column] for column in columns)))
        for row in islice(results, kept)
    ]
    return rows, len(rows) + sum(1 for _ in islice(results, counted - kept))


def _distinct(triples: Any) -> Any:
    seen = set()
    for triple in triples:
        if triple not in seen:
            seen.add(triple)
            yield triple


def _text(term: Any) -> str | None:
    if type(term) is Triple:
        return f"<<( {term} )>>"
    return None if term is None else str(term)


def _term(text: Literal) -> Any:
    """A query has no way to write a given blank node."""
    return next(parse(f"<a:> <a:> {text.value} .", RdfFormat.N_TRIPLES)).object


def _limit_memory(allowance: int) -> None:
    """So many bytes beyond what the store takes, where the system has such a limit."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        used = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_DATA, (used + allowance, used + allowance))


if __name__ == "__main__":
    serve()
