"""What every source of facts is opened as."""

from dataclasses import dataclass, field
from typing import NamedTuple

from tercet.graph.rdf import Rdf
from tercet.io.entities.descriptions import Description
from tercet.io.entities.languages import Label
from tercet.io.facts.form import Form
from tercet.io.tables.table import Table


class Document(NamedTuple):
    """Of an RDF file. Its labels are chosen once all files are read."""

    rdf: Rdf
    labels: list[Label]


@dataclass(frozen=True, eq=False)
class Source:
    """A table, with whatever its format settles."""

    table: Table
    form: Form | None = None
    descriptions: list[Description] = field(default_factory=list)
    undirected: bool = False
    kinds: tuple[str, str] | None = None
    kinds_in_names: tuple[str, ...] = ()
    """The kinds, if each name has its own in front already."""
    takes_columns: bool = True
    is_counted: bool = False
    """Whether its first line is the number of rows."""
    document: Document | None = None
