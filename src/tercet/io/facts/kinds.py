"""Whether a table's ends are different things: user 50 is not item 50."""

import pyarrow.compute as pc

from tercet.io import headers
from tercet.io.facts.form import Form
from tercet.io.facts.values import Values
from tercet.io.tables.table import Table

_ALWAYS_A_KIND = ("user", "customer")
_FEWEST_COUNTED = 20
_ASK = "if they are different things, name them, as in --kinds {} {}; if they are the same, pass --kinds none"


def implied_kinds(table: Table, form: Form, columns: list[Values], *, chosen: bool) -> tuple[str, str] | None:
    """The two kinds that a header implies. Ends that may be either one kind or two are refused.

    chosen: the user named the columns, and so has seen them.
    """
    head, tail = columns[form.head], columns[form.tail]
    titles = [headers.title(table.header[end]) for end in (form.head, form.tail)] if table.header else []
    if titles and titles[0].id_space and titles[1].id_space:
        return None if titles[0].id_space == titles[1].id_space else (titles[0].id_space, titles[1].id_space)
    if titles and _name_one_kind(table.header or [], form):
        return None
    shared = head.shared(tail)
    shares_numbers = len(shared) > 0 and pc.all(pc.utf8_is_decimal(shared)).as_py()
    if len(shared) and not shares_numbers:
        return None  # two things are not both called "mira" by chance
    things = [title.thing for title in titles]
    is_implied = all(things) and bool(titles) and (all(title.is_id for title in titles) or things[0] in _ALWAYS_A_KIND)
    if is_implied and (form.relation is None or shares_numbers):
        return things[0], things[1]
    if form.relation is not None or form.undirected or not shares_numbers:
        return None
    if titles and all(len(thing) > 1 for thing in things) and not chosen:
        cause = f"columns {table.title(form.head)!r} and {table.title(form.tail)!r} share ids, such as {shared[0]}"
        raise table.error(f"{cause}; {_ASK.format(*things)}")
    if _are_counted_apart(table, form, head, tail):
        cause = f"each end is numbered on its own, so {shared[0]} may mean one thing as a head and another as a tail"
        raise table.error(f"{cause}; {_ASK.format('user', 'item')}")
    return None


def _name_one_kind(header: list[str], form: Form) -> bool:
    titles = [header[form.head], header[form.tail]]
    head, tail = (set(headers.title(cell).thing.split("_")) for cell in titles)
    return bool(headers.named_ends(titles) or head & tail or (head | tail) & set(headers.PARTS_PLAYED))


def _are_counted_apart(table: Table, form: Form, head: Values, tail: Values) -> bool:
    """Both ends count up without gaps, to different totals, and some row has the same number twice."""
    if head.numbers is None or tail.numbers is None:
        return False
    totals = sorted([head.numbers.max(), tail.numbers.max()])
    if not _FEWEST_COUNTED <= totals[0] < 0.95 * totals[1]:
        return False
    ends = [table.text(form.head), table.text(form.tail)]
    if not pc.any(pc.equal(*ends)).as_py():
        return False
    smaller = ends[0] if head.numbers.max() == totals[0] else ends[1]
    return pc.count_distinct(smaller).as_py() >= 0.95 * totals[0]
