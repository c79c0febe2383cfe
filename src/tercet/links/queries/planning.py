"""From a query's patterns to a tree that is rooted at the selected variable."""

from collections.abc import Iterable, Sequence
from itertools import count
from typing import NamedTuple

from tercet.errors import InputError
from tercet.graph.index import reverse
from tercet.links.queries.syntax import MAX_DEPTH, MAX_STEPS, Absent, Group, Pattern, Query, Union, is_hidden, refusal
from tercet.links.queries.tree import And, Anything, Entity, Node, Not, Or, Step

_TREES_ONLY = "only tree-shaped queries are answered"


class _Test(NamedTuple):
    """A FILTER NOT EXISTS on one variable. Its other variables are its own."""

    variable: str
    parts: list[_Part]
    at: int


class _Choice(NamedTuple):
    branches: list[list[_Part]]
    at: int


_Part = Pattern | _Test | _Choice


def plan(query: Query) -> Node:
    planner = _Planner(query.text)
    if query.selected not in _bound(query.group, always=True):
        where = "every branch of the UNION" if query.selected in _bound(query.group) else "a triple pattern"
        cause = f"?{query.selected} is unbound: it must occur in {where}, outside any FILTER"
        raise refusal(cause, query.text, query.at)
    return planner.grow(query.selected, planner.scoped(query.group, set(), set()), 0)


def variables(group: Group) -> list[str]:
    """The named variables that an answer may bind, in order of appearance."""
    found: list[str] = []
    for element in group:
        if isinstance(element, Pattern):
            found += [end for end in _ends(element) if not is_hidden(end)]
        elif isinstance(element, Union):
            found += [name for branch in element.branches for name in variables(branch)]
    return list(dict.fromkeys(found))


class _Planner:
    def __init__(self, text: str) -> None:
        self._text, self._steps = text, count(1)

    def scoped(self, group: Group, given: set[str], outside: set[str]) -> list[_Part]:
        """The group with each filter tied to its variable. A filter sees its own group's variables, and the `given`.

        SPARQL would take one from further `outside` for a new variable, which is never what the writer meant.
        """
        parts: list[_Part] = []
        for number, element in enumerate(group):
            around = outside | _bound(group[:number] + group[number + 1 :])
            if isinstance(element, Pattern):
                parts.append(element)
            elif isinstance(element, Union):
                branches = [self.scoped(branch, set(), around) for branch in element.branches]
                parts += branches[0] if len(branches) == 1 else [_Choice(branches, element.at)]
            else:
                named, visible = _named(element.group), given | _bound(group, always=True)
                if unbound := (named & around) - visible:
                    cause = f"{_listed(unbound)} may be unbound here: the FILTER's own group must always bind it"
                    raise self._refusal(cause, element)
                if not (shared := named & visible):
                    raise self._refusal("the FILTER is not connected: it shares no variable with its group", element)
                if len(shared) > 1:
                    raise self._refusal(f"the FILTER closes a cycle through {_listed(shared)}; {_TREES_ONLY}", element)
                parts.append(_Test(min(shared), self.scoped(element.group, shared, shared), element.at))
        return parts

    def grow(self, variable: str, parts: Sequence[_Part], depth: int) -> Node:
        """The entities that the parts allow for the variable, which lies `depth` steps from the answer."""
        limbs = tuple(self._limb(variable, limb, depth) for limb in _limbs(variable, parts))
        return And(limbs) if len(limbs) > 1 else limbs[0] if limbs else Anything()

    def _limb(self, variable: str, parts: list[_Part], depth: int) -> Node:
        joints = [part for part in parts if variable in _touched(part)]
        if not joints:
            raise self._refusal("this part is not connected to the selected variable by other variables", parts[0])
        joint = next((part for part in joints if isinstance(part, _Choice)), joints[0])
        rest = [part for part in parts if part is not joint]
        if isinstance(joint, _Choice):
            # What hangs on a union's other variables goes into each branch: (a or b) and c = (a and c) or (b and c).
            return Or(tuple(self.grow(variable, branch + rest, depth) for branch in joint.branches))
        if isinstance(joint, _Test):
            return Not(self.grow(variable, joint.parts, depth))
        if len(joints) > 1 or joint.head == joint.tail:
            names = _listed({variable}.union(*map(_touched, joints)))
            raise self._refusal(f"this pattern closes a cycle through {names or 'a path'}; {_TREES_ONLY}", joints[-1])
        if next(self._steps) > MAX_STEPS:
            cause = f"with each UNION spelled out, the query has more steps than the limit of {MAX_STEPS}"
            raise self._refusal(cause, joint)
        if depth >= MAX_DEPTH:
            raise self._refusal(f"the query is deeper than the limit of {MAX_DEPTH} steps from the answer", joint)
        source, relation = (
            (joint.head, joint.relation) if joint.tail == variable else (joint.tail, reverse(joint.relation))
        )
        if isinstance(source, int):
            return Step(Entity(source), relation)
        return Step(self.grow(source, rest, depth + 1), relation, None if is_hidden(source) else source)

    def _refusal(self, cause: str, part: _Part | Absent) -> InputError:
        return refusal(cause, self._text, part.at)


def _limbs(variable: str, parts: Sequence[_Part]) -> list[list[_Part]]:
    """The distinct parts, in groups that share no variable but this one."""
    distinct = [part for number, part in enumerate(parts) if part not in parts[:number]]
    limbs: list[tuple[set[str], list[int]]] = []
    for number, part in enumerate(distinct):
        names, numbers = _touched(part) - {variable}, [number]
        for limb in [limb for limb in limbs if limb[0] & names]:
            limbs.remove(limb)
            names, numbers = names | limb[0], numbers + limb[1]
        limbs.append((names, sorted(numbers)))
    return [[distinct[number] for number in numbers] for numbers in sorted(numbers for _, numbers in limbs)]


def _touched(part: _Part) -> set[str]:
    if isinstance(part, _Choice):
        return {name for branch in part.branches for inner in branch for name in _touched(inner)}
    return {part.variable} if isinstance(part, _Test) else set(_ends(part))


def _ends(pattern: Pattern) -> list[str]:
    return [end for end in (pattern.head, pattern.tail) if isinstance(end, str)]


def _bound(group: Group, always: bool = False) -> set[str]:
    """The variables that some solutions of the group bind, or that all do."""
    names: set[str] = set()
    for element in group:
        if isinstance(element, Pattern):
            names.update(_ends(element))
        elif isinstance(element, Union):
            names |= (set.intersection if always else set.union)(*(_bound(b, always) for b in element.branches))
    return names


def _named(group: Group) -> set[str]:
    """Every variable in the group, those of its filters too."""
    names = _bound(group)
    for element in group:
        if not isinstance(element, Pattern):
            names = names.union(*map(_named, element.branches if isinstance(element, Union) else [element.group]))
    return names


def _listed(names: Iterable[str]) -> str:
    return " and ".join(f"?{name}" for name in sorted(names) if not is_hidden(name))
