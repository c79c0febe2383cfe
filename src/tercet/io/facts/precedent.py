"""Reading a further file as a graph's own data was read."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tercet.graph.graph import Graph
from tercet.graph.index import directed_id
from tercet.graph.roles import Roles
from tercet.io.facts.by_header import is_truth, named_relation
from tercet.io.facts.by_values import with_measures
from tercet.io.facts.form import ROLES, Form, form_of
from tercet.io.facts.values import Values
from tercet.io.tables.layout import wrong_width
from tercet.io.tables.streams import bare_name
from tercet.io.tables.table import Table
from tercet.io.tables.times import Notation

Account = dict[str, Any]
_PLAIN = ("head", "relation", "tail")  # as tercet writes them, whatever --columns made of these words


class Precedent:
    """A graph, with the accounts of the files that it was read from."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        files = graph.reading.get("files", [])
        self.accounts: list[Account] = [file for file in files if file.get("split", "train") == "train"]

    @cached_property
    def entities(self) -> pa.Array:
        return pa.array(self.graph.entities, pa.string())

    @cached_property
    def relations(self) -> pa.Array:
        """Their names and their labels."""
        labels = [self.graph.labels[name] for name in self.graph.relations if name in self.graph.labels]
        return pa.array(self.graph.relations + labels, pa.string())

    @property
    def kinds(self) -> list[str]:
        return [] if self.graph.kinds is None else self.graph.kinds.names

    @property
    def headers(self) -> list[set[str]]:
        return [{name.casefold() for name in account["columns"]} for account in self.accounts if account["header"]]

    @property
    def notation(self) -> Notation | None:
        return next((account["time_notation"] for account in self.accounts if account.get("time_notation")), None)

    @property
    def weight_titles(self) -> list[str]:
        return [title for account in self.accounts for title, role in account.get("roles", []) if role == "weight"]

    @property
    def barred(self) -> set[str]:
        """The measures that the graph does without."""
        facts = self.graph.facts
        return {role for role, values in (("time", facts.times), ("weight", facts.weights)) if values is None}

    def accounts_for(self, table: Table) -> list[Account]:
        """Of the graph's files, those that this one may continue: the one with its name, or those with its header."""
        accounts = self.accounts
        if table.header:
            titles = {name.casefold() for name in table.header}
            accounts = [
                account
                for account in accounts
                if account["header"] and titles >= {name.casefold() for name in account["columns"]}
            ]
        name = table.path and bare_name(table.path)
        same_name = [account for account in accounts if account["path"] and bare_name(Path(account["path"])) == name]
        return same_name or accounts

    def form_by_header(self, table: Table, columns: list[Values]) -> Form | None:
        """If the table has the columns of one of the graph's files."""
        if not (accounts := self.accounts_for(table)):
            return None
        account, header = accounts[0], table.header or []
        roles = account.get("roles", [])
        is_plain = sorted(name.casefold() for name in account["columns"]) == sorted(_PLAIN)
        if [title for title, _ in roles] == header and not is_plain:
            return _own_form(account, {len(roles)})
        measures: dict[str, Any] = {role: table.find(title) for title, role in roles if role in ("time", "weight")}
        form = replace(form_of(list(map(table.position, _PLAIN if is_plain else account["columns"]))), **measures)
        if form.relation is not None:
            return form
        left_unused = {at for at, title in enumerate(header) if title in account["unused_columns"]}
        relation = named_relation(header, columns, {*form.roles, *left_unused})
        return form if relation is None or is_truth(columns[relation]) else replace(form, relation=relation)

    def form_by_names(self, table: Table, columns: list[Values]) -> Form:
        """For a table without a header: the form of the graph's own files, or plain triples or pairs."""
        plain = Form(head=0, relation=1, tail=2)
        widths = {len(columns), max((column.position + 1 for column in columns if column.count), default=0)}
        own = [form for account in self.accounts_for(table) if (form := _own_form(account, widths))]
        if table.format == "list":
            own = [form for form in own if form.relation is None]
        if len(columns) == 2:
            return own[0] if own else Form(head=0, tail=1)
        if not own and any(len(account["columns"]) == 2 for account in self.accounts):
            own = [Form(head=0, tail=1)]
        forms = [form for form in own if self._fits(form, columns)]
        if not forms:
            form = plain
        elif forms[0].relation is None and not self._known_relations(columns[1]):
            form = forms[0]
        else:  # of forms that explain as many names, the first wins
            form = max([*forms, plain], key=lambda form: self._known_share(form, columns))
        return self._with_further_columns(form, columns)

    def _fits(self, form: Form, columns: list[Values]) -> bool:
        """A pair table's third column holds no names, and its second does."""
        if any(columns[at].is_text for at in (form.time, form.weight) if at is not None):
            return False
        if form.relation is not None:
            return True
        further = [column for column in columns if column.position not in form.names]
        if len(columns) > 3:  # a column of text may be one that the graph's own files have too
            return len(form.roles) > 2 or not further[0].is_text
        asks_for_relation = columns[1].count == 0 or columns[1].is_within("?")
        is_word_among_ids = columns[1].is_text and columns[0].is_whole and self._has_only_numbers
        return not further[0].is_text and not (further[0].count and (asks_for_relation or is_word_among_ids))

    @property
    def _has_only_numbers(self) -> bool:
        return pc.all(pc.match_substring_regex(self.entities, r"(?:^|:)\d+$")).as_py()

    def _known_relations(self, column: Values) -> float:
        return _share_among(column.names, self.relations)

    def _known_share(self, form: Form, columns: list[Values]) -> float:
        shares = [_share_among(columns[end].names, self.bare_entities) for end in (form.head, form.tail)]
        return sum(shares) + (0 if form.relation is None else 2 * self._known_relations(columns[form.relation]))

    @cached_property
    def bare_entities(self) -> pa.Array:
        """Their names, with and without their kinds."""
        if self.graph.kinds is None:
            return self.entities
        return pa.concat_arrays([self.entities, pc.replace_substring_regex(self.entities, "^[^:]*:", "")])

    def _with_further_columns(self, form: Form, columns: list[Values]) -> Form:
        """A column that the graph's own files lack marks truth, or holds the measure that the graph has."""
        others = [column for column in columns if column.position not in form.roles]
        for column in others:
            is_marks = column.is_within("1", "-1") or (column.is_within("1", "0") and column.count == 2)
            if is_marks and column is columns[-1] and (form.weight is not None or "weight" in self.barred):
                return replace(form, truth=column.position)
        if len(self.barred) == 1 and len(others) == 1 and not others[0].is_text and len(form.roles) == len(form.names):
            at = others[0].position
            return replace(form, weight=at) if "time" in self.barred else replace(form, time=at)
        return with_measures(form, others, self.barred | {"truth"})[0]

    def relation_of_pairs(self, table: Table) -> str:
        names = {account.get("relation") for account in self.accounts_for(table)} - {None}
        if table.path and (name := bare_name(table.path)) in self.graph.relations:
            return name
        if not names:
            names = {account.get("relation") for account in self.accounts} - {None} or set(self.graph.relations)
        if len(names) == 1:
            return str(names.pop())
        cause = wrong_width(2, 3) if len(table.columns) == 2 else "no column holds the relation"
        raise table.error(f"{cause}, and the graph has several relations: name one with --relation", 0)

    def kinds_by_relation(self, relations: list[str]) -> list[list[str | None]]:
        """For the heads and for the tails, each relation's one kind, or None where it has several or is new."""
        stated = {tuple(account.get("kinds") or (None, None)) for account in self.accounts}
        if len(stated) == 1 and None not in (kinds := stated.pop()):
            return [[kind] * len(relations) for kind in kinds]
        roles, names = Roles.of(self.graph), self.kinds
        assert roles is not None
        ids = {name: at for at, name in enumerate(self.graph.relations)}

        def only_kind(relation: str, backwards: bool) -> str | None:
            if relation not in ids:
                return None
            fits = np.flatnonzero(roles.fits[directed_id(ids[relation], backwards=backwards)])
            return names[fits[0]] if len(fits) == 1 else None

        return [[only_kind(relation, backwards) for relation in relations] for backwards in (True, False)]


def _own_form(account: Account, widths: set[int]) -> Form | None:
    """The account's form, for a table without a header that has one of these widths."""
    if "roles" in account:
        roles = [role for _, role in account["roles"]]
        positions: dict[str, Any] = {role: at for at, role in enumerate(roles) if role in ROLES}
        return Form(**positions) if len(roles) in widths else None
    if account["header"] or len(account["columns"]) + len(account["unused_columns"]) not in widths:
        return None
    return form_of(list(map(int, account["columns"])))


def _share_among(names: pa.Array, known: pa.Array) -> float:
    # Hashing the few names and scanning the many known ones is the cheaper way round.
    return pc.count_distinct(known.filter(pc.is_in(known, names))).as_py() / max(len(names), 1)
