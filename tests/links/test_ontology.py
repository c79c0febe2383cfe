"""Rules with a constant, type errors, and suggestions that respect an ontology."""

from collections import defaultdict
from itertools import product

import numpy as np
import pytest
import torch
from link_graphs import random_graph, triples_of

import tercet
from tercet.graph import ontology
from tercet.graph.graph import Facts, Graph
from tercet.graph.index import both_directions
from tercet.graph.ontology import DISJOINT, DOMAIN, OWL, RANGE, SUBCLASS
from tercet.graph.rdf import RDF, RDF_TYPE
from tercet.links.evidence import constant_rules
from tercet.links.evidence.constants import ConstantEvidence
from tercet.links.evidence.inquiry import Inquiry, Questions
from tercet.links.evidence.knowledge import Knowledge
from tercet.links.evidence.source import Cells
from tercet.links.lookup import Lookup
from tercet.links.suggestions import are_implied, hide_implied
from tercet.links.type_errors import type_errors


def graph_of(facts, entities=()):
    entities = sorted({*entities, *(name for fact in facts for name in fact[::2])})
    relations = sorted({fact[1] for fact in facts})
    ids = [(entities.index(h), relations.index(r), entities.index(t)) for h, r, t in facts]
    return Graph(entities, relations, Facts(np.array(ids, np.int32)).distinct())


def ids_of(graph, facts):
    return np.array([Lookup(graph).triple(*fact) for fact in facts])


def errors_in(facts):
    graph = graph_of(facts)
    named = graph.named(graph.facts.triples)
    return {named[fact]: fault.reason for fact, fault in type_errors(graph, Lookup(graph)).items()}


def music():
    facts = [(f"song{n}", RDF_TYPE, "Song") for n in range(120)] + [(f"band{n}", RDF_TYPE, "Band") for n in range(8)]
    facts += [(f"person{n}", RDF_TYPE, "Person") for n in range(70)]
    facts += [(f"person{n}", "memberOf", f"band{n % 8}") for n in range(40, 70)]
    return facts + [(f"person{n % 48}" if n < 96 else f"band{n % 8}", "sings", f"song{n}") for n in range(120)]


MUSIC_SCHEMA = [("memberOf", DOMAIN, "Person"), ("memberOf", RANGE, "Band"), ("sings", RANGE, "Song")]


def plain_confidences(facts, entities, entity, relation, constant):
    """Of each rule that concludes the directed fact, by counting entities."""
    links = {each: {(r, t) for h, r, t in facts if h == each and t != h} for each in range(entities)}
    roles = {each: {r for r, _ in links[each]} for each in links}
    holders = {each for each in links if (relation, constant) in links[each]}

    def confidence(cases, left_out=0):
        support = len(cases & holders) - left_out
        return share if support >= 3 and (share := support / (len(cases) + 3)) >= 0.05 else 0

    general = {role: {each for each in links if role in roles[each]} for role in roles[entity]}
    bodies = [cases for role, cases in general.items() if role != relation]
    bodies.append({each for each in links if roles[each] == roles[entity] | {relation}})
    for link in links[entity] - {(relation, constant)}:
        cases = {each for each in links if link in links[each]}
        if link[0] == relation or confidence(cases) > confidence(general[link[0]]):
            bodies.append(cases)
    return [confidence(cases, entity in holders) for cases in bodies]


@pytest.mark.parametrize("seed", range(2))
def test_rules_with_a_constant_match_plain_counting(seed, monkeypatch):
    monkeypatch.setattr(constant_rules, "RULES_PER_CONSTANT", 1000)
    graph, size = random_graph(seed, entities=13, relations=2, facts=75), 13
    graph = graph.with_facts(graph.facts[graph.triples[:, 0] != graph.triples[:, 2]])
    facts = both_directions(graph.triples).tolist()
    relations, heads = np.divmod(np.arange(4 * size), size)
    ids = np.arange(len(heads) * size)
    inquiry = Inquiry(Knowledge(graph), Questions(heads, relations), None)
    found = ConstantEvidence().examine(inquiry).features(Cells(ids, *np.divmod(ids, size), None))
    cells = [(head, relation, tail) for relation, head, tail in product(range(4), range(size), range(size))]
    for side, asked in (("answer", cells), ("head", [(t, r ^ 1, h) for h, r, t in cells])):
        plain = [plain_confidences(facts, size, *cell) for cell in asked]
        assert sum(map(any, plain)) > 50
        np.testing.assert_allclose(found[f"constants.{side}_best"], [4 * max(each) for each in plain], atol=1e-5)
        np.testing.assert_allclose(found[f"constants.{side}_total"], np.log1p(list(map(sum, plain))), atol=1e-5)


def test_an_undirected_edge_is_no_reason_for_itself():
    graph = graph_of([("hub", "knows", f"leaf{n}") for n in range(9)])
    graph = Graph(graph.entities, graph.relations, graph.facts, undirected=(0,))
    assert ConstantEvidence().reasons(Knowledge(graph), Lookup(graph), [1, 0, 0], 5) == []


def closed(facts):
    """Each class's superclasses, and each individual's types."""
    above, types = defaultdict(set), defaultdict(set)
    for name in {name for fact in facts for name in fact[::2]}:
        above[name] = {name}
        while more := {t for h, r, t in facts if r == SUBCLASS and h in above[name]} - above[name]:
            above[name] |= more
    for head, relation, tail in facts:
        if relation == RDF_TYPE:
            types[head] |= above[tail]
        for stated, kind, wanted in facts:
            if stated == relation and kind in (DOMAIN, RANGE):
                types[head if kind == DOMAIN else tail] |= above[wanted]
    return above, types


def is_consistent(facts):
    above, types = closed(facts)
    if any(r == SUBCLASS and h != t and h in above[t] for h, r, t in facts):
        return False
    pairs = [{h, t} for h, r, t in facts if r == DISJOINT]
    return not any(pair <= classes for pair in pairs for classes in [*above.values(), *types.values()])


def follows(facts, triple):
    (above, types), (head, relation, tail) = closed(facts), triple
    if relation == DISJOINT:
        return any(r == DISJOINT and {h, t} == {a, b} for h, r, t in facts for a in above[head] for b in above[tail])
    return tail in {SUBCLASS: above[head] | {head}, RDF_TYPE: types[head]}.get(relation, ())


@pytest.mark.parametrize("seed", range(4))
def test_consequences_match_a_plain_reasoner(seed, monkeypatch):
    monkeypatch.setattr(ontology, "_FEWEST_KEEPING", 1000)
    classes, things, rng = [f"C{n}" for n in range(8)], [f"x{n}" for n in range(6)], np.random.default_rng(seed)
    kinds = [product(classes, [relation], classes) for relation in (DISJOINT, SUBCLASS)]
    kinds += [product(things, [RDF_TYPE], classes), product(things, ["likes"], things)]
    kinds = [[fact for fact in kind if fact[0] != fact[2]] for kind in kinds]
    facts = [("likes", DOMAIN, "C0"), ("likes", RANGE, "C1"), ("C0", DISJOINT, "C2"), ("C1", DISJOINT, "C3")]
    for kind, count in zip(kinds, (2, 6, 5, 4), strict=True):
        for at in rng.choice(len(kind), count, replace=False):
            facts += [kind[at]] * is_consistent([*facts, kind[at]])
    graph, new = graph_of(facts, classes + things), [fact for kind in kinds for fact in kind if fact not in facts]
    knowledge, triples = Knowledge(graph), ids_of(graph, new)
    admitted, implied = [is_consistent([*facts, fact]) for fact in new], [follows(facts, fact) for fact in new]
    assert not all(admitted)
    assert any(implied)
    assert knowledge.admit(triples).tolist() == admitted
    assert are_implied(knowledge, triples).tolist() == implied

    heads, relations, tails = both_directions(triples).T
    scores, cells = torch.zeros(len(heads), len(graph.entities)), (np.arange(len(heads)), tails)
    restricted, columns = knowledge.restrict(scores.clone(), heads, relations), np.arange(1, len(graph.entities), 2)
    assert (restricted[cells] == 0).tolist() == 2 * admitted
    assert torch.equal(knowledge.restrict(scores[:, columns], heads, relations, columns), restricted[:, columns])
    hide_implied(knowledge, scores, heads, relations)
    assert scores[cells].isinf().tolist() == 2 * implied


def test_a_list_of_disjoint_classes_is_read():
    facts = [("_:all", RDF_TYPE, f"{OWL}AllDisjointClasses"), ("_:all", f"{OWL}members", "_:0"), ("x", RDF_TYPE, "C0")]
    for n in range(3):
        facts += [(f"_:{n}", f"{RDF}first", f"C{n}"), (f"_:{n}", f"{RDF}rest", f"_:{n + 1}")]
    graph = graph_of(facts, ["C3", "y"])
    asked = ids_of(graph, [("x", RDF_TYPE, "C2"), ("x", RDF_TYPE, "C3"), ("y", RDF_TYPE, "C0")])
    assert Knowledge(graph).admit(asked).tolist() == [False, True, True]


def test_a_domain_constrains_only_where_the_data_keeps_to_it():
    def admits(facts, *triples):
        graph = graph_of(facts)
        return Knowledge(graph).admit(ids_of(graph, triples)).tolist()

    asked = ("song0", "memberOf", "band0"), ("person0", "memberOf", "band0"), ("new", RDF_TYPE, "Song")
    facts = [*music(), *MUSIC_SCHEMA, ("new", "memberOf", "band1")]
    assert admits(facts, *asked) == [False, True, False]
    assert admits(facts + [(f"song{n}", "memberOf", "band2") for n in range(1, 20)], *asked) == [True] * 3


@pytest.mark.parametrize("schema", [[], MUSIC_SCHEMA], ids=["by counts", "by statements"])
def test_the_fact_at_fault_is_blamed_and_not_its_neighbours(schema):
    assert errors_in(music() + schema) == {}
    planted = [("person1", RDF_TYPE, "Song"), ("song7", "memberOf", "band0"), ("song9", RDF_TYPE, "Person")]
    planted.append(("song20", "sings", "person20"))
    replaced = [("person1", RDF_TYPE, "Person"), ("song9", RDF_TYPE, "Song"), ("person20", "sings", "song20")]
    found = errors_in([fact for fact in music() if fact not in replaced] + planted + schema)
    assert set(found) == set(planted)
    assert ("[memberOf rdfs:domain Person]" in found[planted[1]]) == bool(schema)


def test_a_broken_disjointness_is_named_however_small_the_graph():
    facts = [("Cat", SUBCLASS, "Animal"), ("Animal", DISJOINT, "Plant"), ("grows", RANGE, "Plant")]
    facts += [("tom", RDF_TYPE, "Cat"), ("tom", "chases", "jerry"), ("ann", "grows", "tom")]
    (reason,) = errors_in(facts).values()
    assert reason.endswith("breaks [grows rdfs:range Plant] with [Plant owl:disjointWith Animal]")
    empty = [("Catnip", SUBCLASS, "Cat"), ("Catnip", SUBCLASS, "Plant")]
    assert set(errors_in([*facts[:2], *empty, ("WildCatnip", SUBCLASS, "Catnip")])) == set(empty)


@pytest.fixture(scope="module")
def musician(tmp_path_factory):
    """person3 sings, person60 is in a band, neither has a type, and song7 is a band's member."""
    facts = [fact for fact in music() if fact[0] not in ("person3", "person60") or fact[1] != RDF_TYPE]
    facts += [*MUSIC_SCHEMA, ("song7", "memberOf", "band0"), ("person5", "sings", "_:b"), ("_:b", RDF_TYPE, "Song")]

    def term(name):
        return name if name.startswith("_:") else f"<{name}>" if ":" in name else f":{name}"

    path = tmp_path_factory.mktemp("music") / "music.ttl"
    lines = [" ".join(map(term, fact)) + " ." for fact in facts]
    path.write_text("\n".join(["@prefix : <http://example.org/> .", *lines]))
    return tercet.train(path, dim=16, epochs=10)


def short(names):
    return [name.removeprefix("http://example.org/") for name in names]


def test_a_singer_is_a_person_for_a_reason(musician, tmp_path):
    musician.save(tmp_path / "run")
    model = tercet.load(tmp_path / "run")
    assert short(model.predict(":person3", "a", top=1)["tail"]) == ["Person"]
    reasons = model.explain(":person3", "a", ":Person").set_index("rule")
    row = reasons.loc[":sings something, and nothing else => rdf:type :Person"]
    assert row["support"] == 39
    assert short(row["facts"][0][:2]) == ["person3", "sings"]


def test_suggestions_are_new_named_and_possible(musician):
    assert not {"Person", "Song"} & set(short(musician.predict(":person60", "a", top=500)["tail"]))
    assert "Person" in short(musician.predict(":person60", "a", top=500, include_known=True)["tail"])
    possible, impossible = musician.probability([(":person60", "a", ":Person"), (":song1", ":memberOf", ":band1")])
    assert possible > 0.1
    assert impossible == 0
    songs = short(musician.predict(":person6", ":sings", top=500)["tail"])
    assert "song1" in songs
    assert not {"_:b", "person1", "band1"} & set(songs)
    found = [tuple(short(triple)) for triple in triples_of(musician.discover(top=30, candidates=[":Person", "_:b"]))]
    assert ("person3", RDF_TYPE, "Person") in found
    assert ("person60", RDF_TYPE, "Person") not in found
    assert not any("_:b" in triple for triple in found)


def test_queries_predict_what_follows_but_no_blank_node(musician):
    assert "Person" in short(musician.query("SELECT ?t { :person60 a ?t }", top=3)["answer"])
    for text in ("SELECT ?s { :person6 :sings ?s }", "SELECT ?s ?t { :person6 :sings ?s . ?s a ?t }"):
        answers = short(musician.query(text, top=2000).iloc[:, 0])
        assert "song1" in answers
        assert "_:b" not in answers
    assert "_:b" in musician.query("SELECT ?s { :person5 :sings ?s }")["answer"].tolist()


def test_doubts_begin_with_the_type_error_and_give_every_fact_a_reason(musician):
    doubts = musician.doubts(folds=2)
    assert short(triples_of(doubts)[0]) == ["song7", "memberOf", "band0"]
    assert doubts["reason"][0].endswith("breaks [:memberOf rdfs:domain :Person]")
    assert doubts["score"].is_monotonic_increasing
    assert doubts["reason"].str.len().all()


@pytest.mark.parametrize("options", [{}, {"method": "paper", "beam": 200}], ids=["default", "paper"])
def test_a_question_whose_every_answer_is_ruled_out_has_none(musician, options):
    assert musician.predict(":song1", ":memberOf").empty
    assert musician.query("SELECT ?s { :song1 :memberOf ?b . ?b :sings ?s }", **options).empty
    bands = musician.query("SELECT ?b { :person6 :sings ?s . ?s :memberOf ?b }", **options)
    assert "band0" in short(bands["answer"])
    assert bands["score"].between(0, 1).all()
