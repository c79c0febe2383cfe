"""Known answers against Oxigraph's, on random graphs and queries."""

import random
from itertools import count

import pyoxigraph as ox
import pytest

from tercet.links.queries.planning import plan
from tercet.links.queries.syntax import parse

GRAPHS = range(6)


class Writer:
    """Random queries over a model's names."""

    def __init__(self, model, seed):
        self.model, self.rng, self.numbers = model, random.Random(seed), count()

    def name(self, names):
        name = self.rng.choice(names)
        return self.rng.choice([f"<{name}>", name.replace("ex:", "p:")])

    def path(self, depth=0):
        kind = self.rng.random() if depth < 2 else 1
        if kind < 0.15:
            return f"{self.path(depth + 1)}/{self.path(depth + 1)}"
        if kind < 0.25:
            return f"^({self.path(depth + 1)})"
        return self.rng.choice(["", "^"]) + self.name(self.model.relations)

    def triple(self, *ends):
        head, tail = self.rng.sample(ends, 2)
        return f"{head} {self.path()} {tail} ."

    def tree(self, variable, depth, bound=False):
        """Patterns that form a tree below the variable, in any order."""
        parts = []
        for number in range(self.rng.choice([0, 1, 1, 2] if bound else [1, 1, 2])):
            kind, other = self.rng.random() if depth else 1, f"?v{next(self.numbers)}"
            if kind < 0.15:
                parts.append(" UNION ".join(self.group(variable, depth - 1) for _ in range(self.rng.choice([1, 2, 3]))))
            elif kind < 0.3:
                ways = f"{{ {self.triple(variable, other)} }} UNION {{ {self.triple(variable, other)} }}"
                parts += [ways, *self.tree(other, depth - 1, bound=True)]
            elif kind < 0.55 and (bound or number):
                parts.append(f"FILTER NOT EXISTS {self.group(variable, depth - 1, bound=self.rng.random() < 0.2)}")
            elif kind < 0.8:
                parts += [self.triple(variable, other), *self.tree(other, depth - 1, bound=True)]
            else:
                parts.append(self.triple(variable, self.name(self.model.entities)))
        return self.rng.sample(parts, len(parts))

    def group(self, variable, depth, bound=False):
        return "{ " + " ".join(self.tree(variable, depth, bound) or self.tree(variable, 0)) + " }"

    def jumble(self, depth=2):
        """Patterns over a few variables, with no regard for shape or scope."""
        parts = []
        for _ in range(self.rng.choice([1, 2, 2, 3])):
            kind = self.rng.random() if depth else 1
            if kind < 0.2:
                parts.append(" UNION ".join(self.jumble(depth - 1) for _ in range(self.rng.choice([1, 2]))))
            elif kind < 0.4:
                parts.append(f"FILTER NOT EXISTS {self.jumble(depth - 1)}")
            else:
                ends = ["?x", "?x", "?y", "?y", "?z", *(self.name(self.model.entities) for _ in range(2))]
                parts.append(self.triple(*self.rng.sample(sorted(set(ends)), 2)))
        return "{ " + " ".join(parts) + " }"


def store_of(facts):
    store = ox.Store()
    store.extend(ox.Quad(*map(ox.NamedNode, fact)) for fact in facts)
    return store


def assert_same_answers(model, store, group, **options):
    text = f"PREFIX p: <ex:> SELECT DISTINCT ?x WHERE {group}"
    frame = model.query(text, top=len(model.entities), beam=1, **options)
    known = frame[frame["known"]]
    assert set(known["answer"]) == {row["x"].value for row in store.query(text)}, text
    assert (frame["known"] == (frame["score"] == 1)).all()
    assert frame["score"].between(0, 1).all()
    assert frame["score"].is_monotonic_decreasing
    assert all(step["known"] and not step["against"] for steps in known["steps"] for step in steps), text
    return len(known)


@pytest.mark.parametrize("seed", GRAPHS)
def test_any_tree_is_answered_as_oxigraph_does_even_with_a_beam_of_one(random_model, seed):
    facts, model = random_model(seed)
    store, writer = store_of(facts), Writer(model, seed)
    counts = [
        assert_same_answers(model, store, writer.group("?x", 2), method=method) for method in ("default", "paper") * 30
    ]
    assert sum(0 < answers < len(model.entities) for answers in counts) > 10


@pytest.mark.parametrize("seed", GRAPHS)
def test_a_jumble_of_patterns_is_taken_for_a_tree_only_if_it_is_one(random_model, seed):
    facts, model = random_model(seed)
    store, writer, trees = store_of(facts), Writer(model, seed), 0
    for _ in range(200):
        group = writer.jumble()
        if plan(parse(f"PREFIX p: <ex:> SELECT ?x {group}", model.lookup)) is not None:
            assert_same_answers(model, store, group, only="known")
            trees += 1
    assert 10 < trees < 190


@pytest.mark.parametrize(
    "group",
    [
        "{ ?x p:r0 ?y, ?z ; p:r1 ?w ; . ?y p:r2 p:e1 }",
        "{ ?x p:r0 ?y . ?y ^p:r0 ?x }",
        "{ ?x p:r0 ?a FILTER NOT EXISTS { ?x p:r1 ?z } FILTER NOT EXISTS { ?z p:r2 ?x } }",
        "{ ?x p:r0 ?y FILTER NOT EXISTS { FILTER NOT EXISTS { ?y p:r1 p:e1 } } }",
        "{ { ?x p:r0 ?y } UNION { ?x p:r1 p:e1 FILTER NOT EXISTS { ?x p:r2 ?y } } }",
        "{ $x p:r0 p:e1. # a comment\n p:e2 p:r1/p:r1 ?x. }",
    ],
)
def test_shorthands_and_reused_variables(random_model, group):
    for facts, model in map(random_model, GRAPHS[:3]):
        assert_same_answers(model, store_of(facts), group)
