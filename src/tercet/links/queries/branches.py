"""A query as alternatives without a UNION: each a list of steps that the model may take, and of parts for Oxigraph."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count

from tercet.links.queries.patterns import HIDDEN, Clause, End, Group, Path, Triple, Union

MAX_BRANCHES, MAX_PARTS = 64, 128


class TooComplex(Exception):
    pass


@dataclass(frozen=True, eq=False)
class Hop:
    """One fact, known or predicted."""

    head: End
    relation: int
    tail: End

    @property
    def binds(self) -> list[str]:
        return [end for end in (self.head, self.tail) if isinstance(end, str)]


@dataclass(frozen=True, eq=False)
class Match:
    """A triple pattern that the known statements must satisfy."""

    triple: Triple

    @property
    def binds(self) -> list[str]:
        return self.triple.variables


@dataclass(frozen=True, eq=False)
class Scoped:
    """A clause, with the parts whose variables it can see."""

    clause: Clause
    scope: tuple[Part, ...]

    @property
    def binds(self) -> list[str]:
        return list(self.clause.binds)

    @property
    def reads(self) -> list[str]:
        return sorted(self.clause.mentions & {name for part in self.scope for name in part.binds})


Part = Hop | Match | Scoped
Branch = list[Part]


def branches(group: Group, *, predicting: bool) -> list[Branch]:
    """When `predicting`, only those with a hop, and a repeated path has one among its known steps."""
    found = _Splitter(predicting).group(group, [])
    return [branch for branch in found if _has_hop(branch) or not predicting]


class _Splitter:
    def __init__(self, predicting: bool) -> None:
        self._predicting, self._stops = predicting, count(1)

    def group(self, group: Group, outside: Branch) -> list[Branch]:
        """Its filters come last, and those of an OPTIONAL see the parts `outside` it too."""
        filters = [element for element in group if isinstance(element, Clause) and element.kind == "filter"]
        found: list[Branch] = [[]]
        for element in group:
            if element not in filters:
                found = _limited(branch + more for branch in found for more in self._ways(element, branch))
        return [branch + [Scoped(each, (*outside, *branch)) for each in filters] for branch in found]

    def _ways(self, element: Triple | Union | Clause, before: Branch) -> Iterator[Branch]:
        if isinstance(element, Union):
            for branch in element.branches:
                yield from self.group(branch, [])
        elif isinstance(element, Clause):
            yield [Scoped(element, () if element.kind == "table" else tuple(before))]
            if element.kind == "optional":
                yield from filter(_has_hop, self.group(element.group or (), before))
        elif isinstance(element.path, str):
            yield [Match(element)]
        else:
            yield from self._path(element.head, element.path, element.tail)

    def _path(self, head: End, path: Path, tail: End) -> Iterator[Branch]:
        if path.operator == "^":
            yield from self._path(tail, path.parts[0], head)
        elif path.operator == "|":
            for part in path.parts:
                yield from self._path(head, part, tail)
        elif path.operator == "/":
            found: list[Branch] = [[]]
            for leg in self._legs(head, path.parts, tail):
                found = _limited(branch + more for branch in found for more in self._path(*leg))
            yield from found
        else:
            hops = list(self._one_hop(head, path, tail)) if self._predicting or path.operator == "link" else []
            if not hops or path.operator != "link" or path.has_literals:
                yield [Match(Triple(head, path, tail))]
            yield from hops

    def _one_hop(self, head: End, path: Path, tail: End) -> Iterator[Branch]:
        """The ways to walk the path with one hop, and known facts for the rest."""
        match path.operator:
            case "link":
                is_between_entities = all(isinstance(end, str) or end.id is not None for end in (head, tail))
                if path.relation is not None and is_between_entities:
                    yield [Hop(head, path.relation, tail)]
            case "^":
                yield from self._one_hop(tail, path.parts[0], head)
            case "|" | "?":
                for part in path.parts:
                    yield from self._one_hop(head, part, tail)
            case "/":
                legs = self._legs(head, path.parts, tail)
                for number in range(len(legs)):
                    yield from self._around(legs, number)
            case "*" | "+":
                any_number = Path("*", f"( {path.parts[0].text} * )", path.parts)
                yield from self._around(self._legs(head, (any_number, path.parts[0], any_number), tail), 1)

    def _around(self, legs: list[tuple[End, Path, End]], number: int) -> Iterator[Branch]:
        known: Branch = [Match(Triple(*leg)) for leg in legs]
        return (known[:number] + hop + known[number + 1 :] for hop in self._one_hop(*legs[number]))

    def _legs(self, head: End, paths: Sequence[Path], tail: End) -> list[tuple[End, Path, End]]:
        stops = [head, *(f"{HIDDEN}s{next(self._stops)}" for _ in paths[1:]), tail]
        return list(zip(stops, paths, stops[1:], strict=False))


def _has_hop(branch: Branch) -> bool:
    return any(isinstance(part, Hop) for part in branch)


def _limited(branches: Iterator[Branch]) -> list[Branch]:
    found = []
    for branch in branches:
        found.append(branch)
        if len(found) > MAX_BRANCHES or len(branch) > MAX_PARTS:
            raise TooComplex
    return found
