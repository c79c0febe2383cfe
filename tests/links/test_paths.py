"""Rules, evidence, the blend and explanations."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from link_graphs import COMPANY, named, random_graph

import tercet
from tercet.graph.index import FactIndex, both_directions
from tercet.links.evidence import rules
from tercet.links.evidence.catalogue import SOURCES
from tercet.links.evidence.counts import CountEvidence
from tercet.links.evidence.inquiry import Questions
from tercet.links.evidence.mining import MiningBudget, mine_rules
from tercet.links.evidence.rule_evidence import RuleEvidence
from tercet.links.evidence.rules import find_hits
from tercet.links.evidence.source import Cells, Findings, Source
from tercet.links.scoring.blend_table import tabulate
from tercet.links.scoring.exercises import validation_exercise

AMPLE = MiningBudget(steps=3, walks=3000, rules=12, counted_paths=10**8, question_paths=10**6)


def plain_paths(edges, head, body):
    """Every path along the body that visits no entity twice."""
    paths = [(head,)]
    for step in body[body >= 0]:
        paths = [(*path, t) for path in paths for h, r, t in edges if (h, r) == (path[-1], step) and t not in path]
    return paths


def asking(known, heads, relations):
    return SimpleNamespace(known=known, questions=Questions(heads, relations))


def cells_of(ids, entities):
    return Cells(ids, *np.divmod(ids, entities), known=np.zeros(len(ids), bool))


def mined(seed):
    graph = random_graph(seed, entities=9, relations=2, facts=36)
    facts = FactIndex(graph.triples, 9, 2)
    return (
        set(map(tuple, both_directions(graph.triples).tolist())),
        facts,
        mine_rules(graph.triples, facts, AMPLE, seed),
    )


@pytest.mark.parametrize("seed", range(5))
def test_support_and_pairs_equal_a_plain_count(seed):
    edges, _, found = mined(seed)
    assert len(found) > 10
    for relation, body, support, pairs in zip(found.relations, found.bodies, found.support, found.pairs, strict=True):
        heads = {h for h, r, _ in edges if r == relation}
        joined = {(h, path[-1]) for h in heads for path in plain_paths(edges, h, body)}
        assert (pairs, support) == (len(joined), sum((h, relation, t) in edges for h, t in joined))
        assert body[body >= 0].tolist() != [relation]


@given(st.integers(0, 1000))
def test_evidence_equals_its_definition(seed):
    edges, facts, found = mined(seed)
    head, relation = seed % 9, seed % 4
    confidence = found.confidence
    ends = {
        rule: Counter(path[-1] for path in plain_paths(edges, head, found.bodies[rule]))
        for rule in np.flatnonzero(found.relations == relation)
    }
    findings = RuleEvidence(found, 2).examine(asking(facts, np.array([0, head]), np.array([0, relation])))
    reached = sorted({end for counts in ends.values() for end in counts})
    assert (findings.cells[findings.cells >= 9] - 9).tolist() == reached
    for entity in reached:
        features = findings.features(cells_of(np.array([9 + entity]), 9))
        fired = [rule for rule in ends if entity in ends[rule]]
        best = [*sorted(confidence[fired], reverse=True), 0]
        local = [
            (sum((head, relation, e) in edges for e in ends[rule] if e != entity) + 3 * confidence[rule])
            / (len(ends[rule]) - 1 + 3)
            for rule in fired
        ]
        logged = [
            *best[:2],
            -np.log(np.prod(1 - confidence[fired].astype(float))),
            max(local),
            sum(local),
            sum(confidence[rule] * ends[rule][entity] for rule in fired),
            sum(confidence[rule] * ends[rule][entity] / ends[rule].total() for rule in fired),
            len(fired),
        ]
        direct = max([0, *(1 + confidence[rule] for rule in fired if found.bodies[rule, 1] < 0)])
        expected = [*np.log(np.add(logged, 1e-3)), best[0], direct]
        np.testing.assert_allclose([features[name][0] for name in RuleEvidence.network], expected, atol=2e-5)


def test_a_hub_cannot_multiply_paths_without_bound(monkeypatch):
    monkeypatch.setattr(rules, "MAX_WAYS", 50)
    spokes = [(spoke, 0, hub) for hub, members in ((0, range(2, 200)), (1, range(2, 12))) for spoke in members]
    tree = rules.RuleTree(np.array([2]), np.array([[0, 1]]), 4)
    hits = find_hits(tree, 1, FactIndex(np.array(spokes), 200, 2), np.array([2]), np.array([2]))
    assert hits.entities.tolist() == list(range(3, 12))


def test_the_blend_that_scores_is_the_blend_that_was_fitted(measured):
    scorer = measured.scorer
    exercise = validation_exercise(scorer, measured.run.split.for_training())
    facts = both_directions(exercise.triples).astype(np.int64)
    table = tabulate(scorer, facts, exercise.true, rivals=5, seed=0)
    fitted, _ = table.scores(scorer.blend, np.arange(len(facts)))
    delivered = scorer.scores(facts[:, 0], facts[:, 1])
    torch.testing.assert_close(fitted[:, 0], delivered[np.arange(len(facts)), facts[:, 2]], rtol=0, atol=1e-4)


def test_an_entity_that_no_source_proposes_gets_the_score_that_it_would_as_a_candidate(company):
    scorer, entities = company.scorer, len(company.entities)
    questions = Questions(np.array([3, 50, 7]), np.array([0, 5, 5]))
    (every_cell,) = scorer.gather([questions], [np.arange(3 * entities)])
    (proposed,) = scorer.gather([questions])
    assert len(proposed.cells.ids) < 2 * entities
    plain = scorer.score(every_cell).of_cells.reshape(3, entities)
    np.testing.assert_allclose(scorer.scores(*questions), plain, atol=1e-4)


@pytest.mark.usefixtures("short_calibration")
def test_a_new_source_is_blended_saved_and_loaded_by_the_names_of_its_features(monkeypatch, tmp_path):
    class Successors(Findings):
        def __init__(self, known, questions):
            self.cells = np.arange(len(questions.heads)) * known.entities + (questions.heads + 1) % known.entities
            self.chances = np.full(len(self.cells), 0.5, np.float32)

        def features(self, cells):
            return {"successor.is_next": 4.0 * np.isin(cells.ids, self.cells)}

    class Successor(Source):
        name, linear = "successor", ("successor.is_next",)

        def examine(self, inquiry):
            return Successors(inquiry.known, inquiry.questions)

    monkeypatch.setitem(SOURCES, "successor", Successor)
    facts = [(f"e{at:04}", "before", f"e{at + 1:04}") for at in range(1500)]
    facts += [(f"e{at:04}", "in", f"g{at % 7}") for at in range(1501)]
    model = tercet.train(facts, out=tmp_path / "run", dim=2, epochs=1, holdout_relations=["before"])
    assert model.evaluate()["tails"]["mrr"] > 0.9
    assert tercet.load(tmp_path / "run").evaluate() == model.evaluate()


@pytest.mark.usefixtures("short_calibration")
def test_to_counts_and_rules_a_known_fact_is_not_evidence_for_itself(monkeypatch):
    for name in [name for name, source in SOURCES.items() if source.presumed or source.dense]:
        monkeypatch.delitem(SOURCES, name)
    company = tercet.train(COMPANY, dim=16, epochs=5)
    graph, scorer = company.run.graph, company.scorer
    for row in range(0, len(graph.triples), 97):
        head, relation, tail = graph.triples[row]
        others = graph.with_facts(graph.facts[np.arange(len(graph.facts)) != row])
        without = type(scorer)(others, scorer.model, scorer.sources, scorer.blend)
        question = np.array([head]), np.array([2 * relation])
        torch.testing.assert_close(scorer.scores(*question)[0, tail], without.scores(*question)[0, tail])


def test_ties_are_the_head_and_its_neighbours_by_other_relations():
    edges, facts, _ = mined(0)
    relations, heads = np.divmod(np.arange(9 * 4), 9)
    expected = [set(), set(), set()]
    for question, (head, relation) in enumerate(zip(heads, relations, strict=True)):
        expected[0].add(9 * question + head)
        for h, r, t in edges:
            if h == head and r != relation:
                expected[1 + (r + relation) % 2].add(9 * question + t)
    findings = CountEvidence().examine(asking(facts, heads, relations))
    features = findings.features(cells_of(np.arange(9 * 4 * 9), 9))
    assert [set(np.flatnonzero(features[f"ties.{name}"])) for name in ("self", "same_way", "other_way")] == expected
    assert set(findings.cells) == set.union(*expected)


@pytest.mark.usefixtures("short_calibration")
def test_rules_find_what_a_poor_embedding_cannot():
    rng = np.random.default_rng(0)
    parent = {f"p{child}": f"p{rng.integers(child)}" for child in range(1, 900)}
    facts = [(child, "parent", of) for child, of in parent.items()]
    facts += [(child, "grandparent", parent[of]) for child, of in parent.items() if of in parent]
    model = tercet.train(facts, dim=4, epochs=2, holdout=0.2, holdout_relations=["grandparent"], refit=False)
    result = model.evaluate()
    assert result["embedding"]["mrr"] < 0.3
    assert result["mrr"] > 0.95
    head, relation, tail = named(model.run.split, "test")[0]
    assert model.explain(head, relation, tail).iloc[0]["facts"] == [
        (head, "parent", parent[head]),
        (parent[head], "parent", tail),
    ]


def test_every_explanation_is_a_chain_of_known_facts(measured):
    known, shown = set(named(measured.run.split, "train")), 0
    for head, relation, tail in named(measured.run.split, "test")[:40] + sorted(known)[::40]:
        chains = measured.explain(head, relation, tail, top=20)
        assert chains["chain"].is_unique
        for facts, confidence, support in zip(chains["facts"], chains["confidence"], chains["support"], strict=True):
            assert set(facts) <= known - {(head, relation, tail)}
            at = head
            for h, _, t in facts:
                at = {h: t, t: h}[at]
            assert at == tail
            assert 0 < confidence < 1 < support
            shown += 1
    assert shown > 100


def test_explain_says_when_there_is_no_chain(cli, company_run):
    outcome = cli("explain", company_run, "norvish", "leads", "sql")
    assert (outcome.status, outcome.out[:8]) == (0, "no chain")


@pytest.mark.parametrize("returned", [0.95, 0.6])
@pytest.mark.parametrize("mirror", ["friend_of", "befriended_by"])
def test_a_missing_mirror_image_is_predicted_although_the_split_never_holds_one_out(mirror, returned):
    rng = np.random.default_rng(0)
    pairs = [(f"p{a}", f"p{b}") for a, b in rng.integers(500, size=(1200, 2)) if a < b]
    mutual, one_sided = pairs[: int(returned * len(pairs))], pairs[int(returned * len(pairs)) :]
    facts = [(a, "friend_of", b) for a, b in pairs] + [(b, mirror, a) for a, b in mutual]
    facts += [(f"p{a}", "lives_in", f"town{a % 9}") for a in range(500)]
    model = tercet.train(facts, dim=32, epochs=10)
    known = set(named(model.run.split, "train"))
    missing = [(b, mirror, a) for a, b in one_sided if (a, "friend_of", b) in known]
    assert model.evaluate(triples=missing)["hits@3"] > 0.8
    mirrored = len(mutual) / len(pairs) if mirror != "friend_of" else 2 * len(mutual) / (len(mutual) + len(pairs))
    if mirror == "friend_of" or returned > 0.8:
        plain = min(1, 0.1 * mirrored / (0.9 * (1 - mirrored))) / 3
        np.testing.assert_allclose(model.probability(missing), plain, rtol=0.1)
        assert all(model.predict(b, mirror, top=3)["tail"].eq(a).any() for b, _, a in missing[:10])
