"""What every source of facts is opened as."""

from dataclasses import dataclass, field

from tercet.io.entities.descriptions import Description
from tercet.io.facts.form import Form
from tercet.io.tables.table import Table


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
