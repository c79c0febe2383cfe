"""The search against plain references."""

import math
from itertools import product

import numpy as np
import pytest

from tercet.links.queries.atoms import Atoms, CalibratedAtoms
from tercet.links.queries.search import Search
from tercet.links.queries.shapes import SHAPES, generate
from tercet.links.queries.tree import And, Anything, Entity, Not, Or, Step


def plain_atoms(model, head, relation):
    """One row of the default method's values, from the formula and public scores."""
    graph, size = model.run.graph, len(model.entities)
    pairs = [(h, t)[:: -1 if relation % 2 else 1] for h, r, t in graph.triples.tolist() if r == relation // 2]
    counts = [sum(h == entity for h, _ in pairs) for entity in range(size)]
    count, known = counts[head], [t for h, t in pairs if h == head]
    promise = count
    if count < 4:
        promise = (
            (count + 1) * (counts.count(count + 1) + 0.5) / (counts.count(count) + (count + 1) / max(2 * count, 0.2))
        )
    given = {"tails" if relation % 2 else "heads": [model.entities[head]]}
    weights = np.exp(model.scores(relations=[model.relations[relation // 2]], **given)[0].astype(float))
    new = np.where(np.isin(np.arange(size), known), 0, weights)
    shares = new / new.sum()
    odds = 0.01 * promise * (new.sum() / weights.sum()) ** 0.2 / (1.001 - shares.max()) ** 0.35 * shares**0.55
    return np.where(new == 0, 1, 0.9999 * odds / (1 + odds))


def atom_table(atoms):
    """(directed relations, heads, tails), all computed beforehand."""
    known = atoms.scorer.known
    table = np.zeros((known.directed_relations, known.entities, known.entities))
    for relation in range(len(table)):
        for heads, rows in atoms.rows(np.arange(known.entities), relation):
            table[relation, heads] = rows
    for head, relation, tail in atoms.scorer.graph.triples if atoms.trusts_known else ():
        table[2 * relation, head, tail] = table[2 * relation + 1, tail, head] = 1
    return table


def brute_force(node, entity, table):
    match node:
        case Entity(id):
            return float(id == entity)
        case Anything():
            return 1.0
        case Step(source, relation):
            return max(brute_force(source, h, table) * table[relation, h, entity] for h in range(table.shape[1]))
        case And(parts):
            return math.prod(brute_force(part, entity, table) for part in parts)
        case Or(parts):
            return 1 - math.prod(1 - brute_force(part, entity, table) for part in parts)
        case Not(part):
            return 1 - brute_force(part, entity, table)


def random_tree(rng, entities, depth):
    kind = rng.integers(5) if depth else None
    if kind is None:
        return Step(Entity(rng.integers(entities)) if rng.random() < 0.8 else Anything(), rng.integers(6))
    first, second = (random_tree(rng, entities, depth - 1) for _ in range(2))
    step = Step(first, rng.integers(6))
    return [step, step, And((first, second)), Or((first, second)), And((first, Not(second)))][kind]


def test_default_atoms_match_their_formula(company):
    rng = np.random.default_rng(0)
    table = atom_table(CalibratedAtoms(company.scorer))
    facts = company.run.graph.triples[rng.integers(len(company.run.graph.triples), size=10)].tolist()
    keys = [(h, 2 * r) for h, r, _ in facts] + [(t, 2 * r + 1) for _, r, t in facts]
    for head, relation in keys + rng.integers(table.shape[1::-1], size=(10, 2)).tolist():
        np.testing.assert_allclose(table[relation, head], plain_atoms(company, head, relation), rtol=2e-3, atol=1e-8)


@pytest.mark.parametrize("kind", [Atoms, CalibratedAtoms])
@pytest.mark.parametrize("seed", range(3))
def test_a_beam_as_wide_as_the_graph_equals_brute_force(random_model, kind, seed):
    _, model = random_model(seed)
    atoms, size, rng = kind(model.scorer), len(model.entities), np.random.default_rng(seed)
    table = atom_table(atoms)
    for _ in range(20):
        tree = random_tree(rng, size, rng.integers(4))
        plain = [brute_force(tree, entity, table) for entity in range(size)]
        np.testing.assert_allclose(Search(atoms, size)([tree]).values[0], plain, rtol=1e-4, atol=1e-6)


def test_a_score_is_that_of_the_best_assignment_of_all_variables(random_model):
    _, model = random_model(1)
    table, size = atom_table(CalibratedAtoms(model.scorer)), len(model.entities)
    first, other = model.entities[:2]
    text = f"SELECT ?x {{ <{first}> <ex:r0> ?a . ?b <ex:r1> ?a . ?b <ex:r2> <{other}> . ?b <ex:r0> ?x }}"
    frame = model.query(text, top=size, beam=size)
    assert len(frame) == size

    def value(a, b, x):
        return table[0, 0, a] * table[3, a, b] * table[5, 1, b] * table[0, b, x]

    for row in frame.itertuples():
        a, b, x = map(model.entities.index, (row.a, row.b, row.answer))
        best = max(value(*pair, x) for pair in product(range(size), repeat=2))
        assert row.score == pytest.approx(best, rel=1e-4) == value(a, b, x)
        assert row.score == pytest.approx(math.prod(step["score"] for step in row.steps), rel=1e-4)


def test_the_papers_method_keeps_ten_substitutions_of_sigmoids(barely_trained):
    rng = np.random.default_rng(0)
    facts = [(f"e{h}", f"r{r}", f"e{t}") for h, r, t in rng.integers([40, 2, 40], size=(150, 3))]
    model = barely_trained(facts, recipe="paper", model="distmult")

    def atoms(heads, relation):
        return 0.9999 / (1 + np.exp(-model.scores(heads=heads, relations=[relation] * len(heads)).astype(float)))

    first = atoms(["e1"], "r0")[0]
    kept = np.argsort(-first)[:10]
    plain = (first[kept, None] * atoms([model.entities[id] for id in kept], "r1")).max(0)
    frame = model.query("SELECT ?x { <e1> <r0>/<r1> ?x }", top=40, method="paper", only="predicted")
    assert len(frame) > 10
    np.testing.assert_allclose(frame["score"], plain[list(map(model.entities.index, frame["answer"]))], rtol=1e-4)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_batch_gives_what_each_query_gives_alone(company, shape):
    trees = [case.tree for case in generate(company.run.split, "test", [shape], 6, 0)]
    search = Search(CalibratedAtoms(company.scorer), 3)
    alone = np.concatenate([search([tree]).values for tree in trees])
    np.testing.assert_allclose(search(trees).values, alone, rtol=1e-3, atol=1e-7)


def test_a_head_that_has_every_tail_leaves_nothing_to_predict(barely_trained):
    model = barely_trained([("a", "r", "a"), ("a", "r", "b"), ("b", "s", "a")])
    frame = model.query("SELECT ?x { <a> <r>/<s> ?x }")
    assert frame["answer"].tolist() == ["a", "b"]
    assert frame["known"].tolist() == [True, False]
    assert 0 < frame["score"][1] < 1
