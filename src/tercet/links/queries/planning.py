"""From a query's patterns to a tree that is rooted at the selected variable, if they form one."""

from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

from tercet.graph.index import directed_id, reverse
from tercet.links.queries.patterns import HIDDEN, End, Group, Path, Query, Triple, Union, is_hidden
from tercet.links.queries.tree import And, Anything, Entity, Node, Not, Or, Step

_MAX_STEPS, _MAX_DEPTH = 64, 16


class _NoTree(Exception):
    pass


class _Fact(NamedTuple):
    """Each end is a variable's name or an entity's id."""

    head: str | int
    relation: int
    tail: str | int


class _Test(NamedTuple):
    """A FILTER NOT EXISTS on one variable. Its other variables are its own."""

    variable: str
    parts: list[_Part]


class _Choice(NamedTuple):
    branches: list[list[_Part]]


_Part = _Fact | _Test | _Choice


def plan(query: Query) -> Node | None:
    if query.form != "select" or len(query.selected) != 1 or query.aggregates or query.order is not None:
        return None
    planner, (selected,) = _Planner(), query.selected
    try:
        _require(selected in _bound(query.group, always=True))
        return planner.grow(selected, planner.scoped(query.group, set(), set()), 0)
    except _NoTree:
        return None


def _require(condition: object) -> None:
    if not condition:
        raise _NoTree


class _Planner:
    def __init__(self) -> None:
        self._written, self._steps, self._stops = count(1), count(1), count(1)

    def scoped(self, group: Group, given: set[str], outside: set[str]) -> list[_Part]:
        """The group with each filter tied to its variable. A filter sees its own group's variables, and the `given`."""
        _require(0 < len(group) <= _MAX_STEPS)
        parts: list[_Part] = []
        for number, element in enumerate(group):
            around = outside | _bound(group[:number] + group[number + 1 :])
            if isinstance(element, Triple):
                parts += self._facts(_end(element.head), element.path, _end(element.tail))
            elif isinstance(element, Union):
                branches = [self.scoped(branch, set(), around) for branch in element.branches]
                parts += branches[0] if len(branches) == 1 else [_Choice(branches)]
            else:
                _require(element.kind == "filter" and element.group)
                visible = given | _bound(group, always=True)
                shared = set(element.mentions) & visible
                _require(len(shared) == 1 and element.mentions & around <= visible)
                parts.append(_Test(min(shared), self.scoped(element.group or (), shared, shared)))
        return parts

    def _facts(self, head: str | int, path: Path | str, tail: str | int) -> list[_Fact]:
        """Always forwards, so that the same pattern written both ways is seen to be the same."""
        match path:
            case Path("link", relation=int(relation), has_literals=False):
                _require(next(self._written) <= _MAX_STEPS)
                return [_Fact(head, directed_id(relation), tail)]
            case Path("^", parts=parts):
                return self._facts(tail, parts[0], head)[::-1]
            case Path("/", parts=parts):
                stops = [head, *(f"{HIDDEN}s{next(self._stops)}" for _ in parts[1:]), tail]
                return [fact for leg in zip(stops, parts, stops[1:], strict=False) for fact in self._facts(*leg)]
        raise _NoTree

    def grow(self, variable: str, parts: Sequence[_Part], depth: int) -> Node:
        """The entities that the parts allow for the variable, which lies `depth` steps from the answer."""
        limbs = tuple(self._limb(variable, limb, depth) for limb in _limbs(variable, parts))
        return And(limbs) if len(limbs) > 1 else limbs[0] if limbs else Anything()

    def _limb(self, variable: str, parts: list[_Part], depth: int) -> Node:
        joints = [part for part in parts if variable in _touched(part)]
        _require(joints)
        joint = next((part for part in joints if isinstance(part, _Choice)), joints[0])
        rest = [part for part in parts if part is not joint]
        if isinstance(joint, _Choice):
            # What hangs on a union's other variables goes into each branch: (a or b) and c = (a and c) or (b and c).
            return Or(tuple(self.grow(variable, branch + rest, depth) for branch in joint.branches))
        if isinstance(joint, _Test):
            return Not(self.grow(variable, joint.parts, depth))
        _require(len(joints) == 1 and joint.head != joint.tail)  # else it closes a cycle
        _require(next(self._steps) <= _MAX_STEPS and depth < _MAX_DEPTH)
        source, relation = (
            (joint.head, joint.relation) if joint.tail == variable else (joint.tail, reverse(joint.relation))
        )
        if isinstance(source, int):
            return Step(Entity(source), relation)
        return Step(self.grow(source, rest, depth + 1), relation, None if is_hidden(source) else source)


def _end(end: End) -> str | int:
    if isinstance(end, str):
        return end
    if end.id is None:
        raise _NoTree
    return end.id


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
    return {part.variable} if isinstance(part, _Test) else {end for end in part[::2] if isinstance(end, str)}


def _bound(group: Group, always: bool = False) -> set[str]:
    """The variables that some solutions of the group bind, or that all do."""
    names: set[str] = set()
    for element in group:
        if isinstance(element, Triple):
            names.update(element.variables)
        elif isinstance(element, Union):
            names |= (set.intersection if always else set.union)(*(_bound(b, always) for b in element.branches))
    return names
