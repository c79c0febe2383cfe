"""Queries that are no trees: known rows against Oxigraph, and predicted rows against brute force."""

import math
import random
from collections import Counter
from itertools import product

import numpy as np
import pyoxigraph as ox
import pytest

from tercet.links.queries.atoms import CalibratedAtoms

VARIABLES = ("x", "y", "z")
FILTER = "FILTER(!BOUND(?z) || STR(?x) < STR(?z))"
NOTHING = frozenset()


class World:
    """Writes random patterns, each with all its solutions: (bindings, the facts that it assumes)."""

    def __init__(self, facts, model, seed):
        self.facts, self.entities, self.relations = set(facts), model.entities, model.relations
        self.rng = random.Random(seed)

    def link(self):
        relation = self.rng.choice(self.relations)
        triples = product(self.entities, [relation], self.entities)
        return f"<{relation}>", {(fact[0], fact[2], frozenset({fact} - self.facts)) for fact in triples}

    def path(self):
        kind, (text, pairs), (other, others) = self.rng.randrange(10), self.link(), self.link()
        if kind == 0:
            return f"^{text}", {(b, a, assumed) for a, b, assumed in pairs}
        if kind == 1:
            return f"{text}|{other}", pairs | others
        if kind == 2:
            return f"{text}/{other}", composed(pairs, others)
        if kind in (3, 4):
            itself, known = {(e, e, NOTHING) for e in self.entities}, {pair for pair in pairs if not pair[2]}
            closure = itself
            for _ in self.entities:
                closure = closure | composed(closure, known)
            some = composed(composed(closure, pairs), closure)
            return (f"{text}+", some) if kind == 3 else (f"{text}*", some | itself)
        return text, pairs

    def triple(self):
        head, tail = self.rng.sample([*VARIABLES, "x", self.rng.choice(self.entities)], 2)
        text, pairs = self.path()
        solutions = []
        for *ends, assumed in pairs:
            bindings = {name: name for name in self.entities}
            if all(bindings.setdefault(end, value) == value for end, value in zip((head, tail), ends, strict=True)):
                solutions.append(({name: bindings[name] for name in VARIABLES if name in bindings}, assumed))
        head, tail = (f"?{end}" if end in VARIABLES else f"<{end}>" for end in (head, tail))
        return f"{head} {text} {tail} .", solutions

    def group(self, depth, may_filter=True):
        text, solutions = self.triple()
        for _ in range(self.rng.choice([0, 1]) if depth == 0 else self.rng.choice([1, 2])):
            kind = self.rng.randrange(7) if depth else 0
            more, others = self.triple() if kind < 2 else self.group(0, may_filter=kind != 4)
            known = [other for other in others if not other[1]]
            if kind == 2:
                (second, seconds) = self.triple()
                more, others = f"{more} UNION {{ {second} }}", others + seconds
            elif kind == 3:
                name, values = self.rng.choice(VARIABLES), self.rng.sample(self.entities, 2)
                more = f"VALUES ?{name} {{ <{values[0]}> <{values[1]}> }}"
                others = [({name: value}, NOTHING) for value in values]
            if kind == 4:
                more, kept = (f"{more[:-1]} {FILTER} }}", filtered) if self.rng.random() < 0.5 else (more, list)
                unmatched = [each for each in solutions if not kept(joined([each], known))]
                text, solutions = f"{text} OPTIONAL {more}", unmatched + kept(joined(solutions, others))
            elif kind == 5:
                text = f"{text} MINUS {more}"
                solutions = [s for s in solutions if not joined([s], [k for k in known if s[0].keys() & k[0].keys()])]
            else:
                text, solutions = f"{text} {more}", joined(solutions, others)
        if may_filter and self.rng.random() < 0.25:
            text, solutions = f"{text} {FILTER}", filtered(solutions)
        return f"{{ {text} }}", solutions


def filtered(solutions):
    return [(b, assumed) for b, assumed in solutions if "z" not in b or b.get("x", "~") < b["z"]]


def composed(first, second):
    return {(a, d, one | two) for a, b, one in first for c, d, two in second if b == c}


def joined(left, right):
    return [(a | b, one | two) for a, one in left for b, two in right if a | b == b | a]


def fact_values(model):
    """What a run without probabilities makes of each triple."""
    atoms, size = CalibratedAtoms(model.scorer), len(model.entities)
    table = np.zeros((2 * len(model.relations), size, size))
    for relation in range(len(table)):
        for heads, rows in atoms.rows(np.arange(size), relation):
            table[relation, heads] = rows
    return {
        (model.entities[h], name, model.entities[t]): math.sqrt(table[2 * r, h, t] * table[2 * r + 1, t, h])
        for r, name in enumerate(model.relations)
        for h, t in product(range(size), repeat=2)
    }


def rows_of(frame, columns):
    return [tuple(cell if isinstance(cell, str) else None for cell in row) for row in frame[columns].to_numpy()]


@pytest.mark.parametrize("seed", range(3))
def test_rows_are_oxigraphs_and_then_those_of_brute_force(barely_trained, seed):
    ids = np.random.default_rng(seed).integers([4, 2, 4], size=(9, 3)).tolist()
    facts = sorted({(f"ex:e{head}", f"ex:r{relation}", f"ex:e{tail}") for head, relation, tail in ids})
    model, store = barely_trained(facts), ox.Store()
    store.extend(ox.Quad(*map(ox.NamedNode, fact)) for fact in facts)
    world, values, with_both = World(facts, model, seed), fact_values(model), 0
    for _ in range(30):
        group, solutions = world.group(1)
        text = f"SELECT ?x ?y {group}"
        frame = model.query(text, top=10_000)
        known, predicted = frame[frame["known"]], frame[~frame["known"]]
        exact = Counter(tuple(term and term.value for term in row) for row in store.query(text))
        assert Counter(rows_of(known, ["x", "y"])) == exact, text

        best = {}
        for bindings, assumed in solutions:
            if (row := (bindings.get("x"), bindings.get("y"))) not in exact:
                best[row] = max(best.get(row, 0), math.prod(values[fact] for fact in assumed))
        assert dict(zip(rows_of(predicted, ["x", "y"]), predicted["score"], strict=True)) == pytest.approx(
            best, rel=1e-4
        ), text
        assert frame["score"].is_monotonic_decreasing
        for row in frame.itertuples():
            assert row.score == pytest.approx(math.prod(step["score"] for step in row.steps))
            assert all(s["known"] == ((s["head"], s["relation"], s["tail"]) in world.facts) for s in row.steps)
        assert "*" in text or all(known["steps"]), text
        with_both += bool(len(known) and len(predicted))
    assert with_both > 10


def test_a_predicted_row_has_the_product_of_its_facts_probabilities(company):
    text = "SELECT ?who ?skill { <gus_okafor> <leads> ?team . ?who <member_of> ?team ; <skilled_in> ?skill }"
    frame = company.query(text, top=15, only="predicted")
    assert list(frame.columns) == ["who", "skill", "score", "known", "chain", "steps"]
    for row in frame.itertuples():
        assumed = [(step["head"], step["relation"], step["tail"]) for step in row.steps if not step["known"]]
        assert row.score == pytest.approx(company.probability(assumed).prod(), rel=1e-3)


def test_the_default_beam_finds_what_predict_does(company):
    best = company.predict(relation="skilled_in", tail="rust", top=5)
    frame = company.query("SELECT ?x { ?x <skilled_in> ?y VALUES ?y { <rust> } }", top=5, only="predicted")
    assert frame["answer"].tolist() == best["head"].tolist()
    assert set(frame["y"]) == {"rust"}


def test_a_narrow_beam_predicts_from_fewer_entities_and_loses_no_known_row(company):
    text = "SELECT ?x ?y { ?x <mentors> ?y }"
    narrow, wide = (company.query(text, top=300, beam=beam) for beam in (1, 100))
    assert narrow[narrow["known"]].equals(wide[wide["known"]])
    assert min(narrow[~narrow["known"]][end].nunique() for end in "xy") == 1
    assert min(wide[~wide["known"]][end].nunique() for end in "xy") > 5


@pytest.mark.parametrize("select", ["?x", "?x ?y"])
def test_offset_pages_through_the_known_rows_and_on_into_the_predicted_ones(company, select):
    text = f"SELECT {select} {{ <gus_okafor> <leads> ?y . ?x <member_of> ?y }}"
    whole = company.query(text + " LIMIT 24")["chain"].tolist()
    assert "predicted" not in whole[0]
    assert "predicted" in whole[-1]
    pages = [company.query(f"{text} OFFSET {start} LIMIT 8")["chain"].tolist() for start in (0, 8, 16)]
    assert [chain for page in pages for chain in page] == whole


def test_order_by_sorts_the_known_rows_and_then_the_likeliest_others(company):
    text = "SELECT ?x ?y { <gus_okafor> <leads> ?y . ?x <member_of> ?y }"
    plain, ordered = company.query(text, top=24), company.query(text + " ORDER BY DESC(?x)", top=24)
    expected = [sorted(plain["x"][plain["known"] == known], reverse=True) for known in (True, False)]
    assert ordered["x"].tolist() == expected[0] + expected[1]


def test_a_repeated_path_has_known_steps_around_one_predicted_step(barely_trained):
    model = barely_trained([("a", "r", "b"), ("b", "r", "c"), ("d", "r", "e"), ("e", "r", "f")])
    frame = model.query("SELECT ?x { <a> <r>+ ?x }").set_index("answer")
    assert frame["chain"]["c"] == "a -[r]-> b (known), b -[r]-> c (known)"
    assert set(frame.index[~frame["known"]]) == set("adef")
    for end, steps in frame["steps"][~frame["known"]].items():
        assert [step["head"] for step in steps] + [end] == ["a"] + [step["tail"] for step in steps]
        assert sum(not step["known"] for step in steps) == 1
    backwards = model.query("SELECT ?x { ?x <r>* <f> }", only="known").set_index("answer")["chain"]
    assert backwards["d"] == "d -[r]-> e (known), e -[r]-> f (known)"
