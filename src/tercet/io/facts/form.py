"""What each column of a table of facts is for."""

import shlex
from dataclasses import dataclass

from tercet.io.tables.table import Table

DEFAULT_RELATION = "linked_to"
ROLES = ("head", "relation", "tail", "time", "weight", "truth", "negated", "direction")


@dataclass(frozen=True, kw_only=True)
class Form:
    """A position for each of ROLES that the table has, and what holds for all its rows."""

    head: int
    tail: int
    relation: int | None = None
    time: int | None = None
    weight: int | None = None
    truth: int | None = None
    """1 for a fact, and 0 or −1 for a triple that is false."""
    negated: int | None = None
    """True for a triple that is false."""
    direction: int | None = None
    """Gephi's Directed or Undirected."""

    relation_name: str | None = None
    kinds: tuple[str, str] | None = None
    one_kind: bool = False
    """The user says so, whatever the table suggests."""
    undirected: bool = False

    @property
    def roles(self) -> dict[int, str]:
        return {at: role for role in ROLES if (at := getattr(self, role)) is not None}

    @property
    def names(self) -> list[int]:
        """As --columns lists them."""
        return [self.head, self.tail] if self.relation is None else [self.head, self.relation, self.tail]

    def as_options(self, table: Table) -> str:
        """What a user types to have the table read in this form."""
        words = ["--columns", *map(table.title, self.names)]
        for flag, at in (("--weight", self.weight), ("--time", self.time)):
            if at is not None:
                words += [flag, table.title(at)]
        return " ".join(word if word.isalnum() else shlex.quote(word) for word in words)


def form_of(names: list[int]) -> Form:
    """From the positions of head, relation and tail, or of head and tail."""
    return Form(head=names[0], tail=names[-1], relation=names[1] if len(names) == 3 else None)


def choices(table: Table, forms: list[Form]) -> str:
    """The options for each form, and what tells it from the others."""
    clauses = []
    for form in forms:
        differing = [
            f"column {table.title(at)} is the {role}"
            for at, role in sorted(form.roles.items())
            if role not in ("head", "tail") and not all(other.roles.get(at) == role for other in forms if other != form)
        ]
        middle = "" if form.relation is None else f"column {table.title(form.relation)} is the relation"
        ends = f"the links run from column {table.title(form.head)} to column {table.title(form.tail)}"
        clauses.append(f"if {' and '.join(differing) or middle or ends}, pass {form.as_options(table)}")
    return "; ".join(clauses)
