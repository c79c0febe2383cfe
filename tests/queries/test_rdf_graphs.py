"""Queries on RDF files: literals, prefixes and every form of query, against Oxigraph on the same file."""

import gc
import gzip
import json
import shutil
from collections import Counter
from dataclasses import replace

import pandas as pd
import psutil
import pyoxigraph as ox
import pytest

import tercet

EX = "http://example.org/"
LIBRARY = """
@prefix : <http://example.org/> . @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
@prefix xsd: <http://www.w3.org/2001/XMLSchema#> .
:b1 a :Book ; :author :ann, :cy ; :pages 120 ; :price 9.5 ; rdfs:label "Tides"@en, "Marés"@pt ; :cites :b2 .
:b2 a :Book ; :author "Bob" ; :pages 300 ; :out "2020-05-01"^^xsd:date ; :cites :b3 ; :parts ( :b1 :b3 ) .
:b3 a :Book ; :pages 45 ; :sold true ; :cites :b1 ; :review [ :by :ann ; :stars 4 ; :text "say \\"hi\\"\\n<b>" ] .
:ann a :Person ; rdfs:label "Ann" ; :knows :cy . :cy a :Person . :note :text "in no fact" .
"""
QUERIES = """
SELECT ?b { ?b a :Book FILTER NOT EXISTS { ?b :author ?a } }
SELECT ?b ?a { ?b :author ?a }
SELECT ?b ?n WHERE { ?b :pages ?n FILTER(?n<200&&?n>=45) } ORDER BY DESC(?n)
SELECT ?b ?n { ?b a :Book; :pages ?n. FILTER(?n -20 > 2*10+5 || !BOUND(?b)) } ORDER BY ?n OFFSET 1 LIMIT 1
select distinct ?p ?q { ?s ?p ?o ; ?q [] filter(isLiteral(?o)) } order by asc(str(?p)) ?q
SELECT ?b ?l { ?b rdfs:label ?l FILTER langMatches(lang(?l), 'PT') }
SELECT ?b ?a { ?b rdfs:label "Tides"@en ; :author ?a }
SELECT * { ?b :out ?d FILTER(?d > "2019-01-01"^^xsd:date && DATATYPE(?d)=xsd:date) <http://example.org/b1> :cites ?b }
SELECT ?b ?t { ?b :sold true ; :review [ :stars 4 ; :text ?t ] }
SELECT ?b ?x { ?b :parts ( ?x :b3 ) }
SELECT ?b ?x { ?b :parts/rdf:rest*/rdf:first ?x }
SELECT ?b ?x { ?b !(:cites|a|:parts|:review|^:author) ?x FILTER(?b IN (:b1, :ann) && ?x NOT IN (:b3)) FILTER isIRI(?x) }
SELECT ?x ?y { ?x :cites? ?y . ?y :cites+ :b1 }
SELECT ?t (COUNT(DISTINCT ?x) AS ?n) { ?x a ?t } GROUP BY ?t HAVING (COUNT(*) > 1) ORDER BY DESC(?n)
SELECT (SUM(?n) AS ?s) (GROUP_CONCAT(?k; separator="|") AS ?g) { ?b :pages ?n BIND("k" AS ?k) }
SELECT ?b (xsd:integer(?n / 2) AS ?half) { ?b :pages ?n OPTIONAL { ?b :price ?p } FILTER(!BOUND(?p)) }
SELECT ?b ?n { { SELECT ?b (COUNT(*) AS ?n) { ?b :author [] } GROUP BY ?b } ?b a :Book }
SELECT ?b ?a { ?b :author ?a } VALUES (?b ?a) { (:b1 UNDEF) (UNDEF "Bob") }
SELECT ?b ?e { ?b a :Book BIND(EXISTS { ?b :author _:a . _:a a :Person } AS ?e) }
SELECT ?t ?u { :note :text ?t OPTIONAL { :note :absent ?u } }
BASE <http://example.org/> SELECT ?a ?i { <b1> <author> ?a BIND(IRI("b2") AS ?i) }
SELECT ?b ?n { ?b a :Book MINUS { ?b :sold ?s } { ?b :pages ?n } UNION { ?b :price ?n } }
"""


@pytest.fixture(scope="module")
def run(barely_trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    (folder / "library.ttl").write_text(LIBRARY, encoding="utf-8")
    barely_trained(folder / "library.ttl", out=folder / "run")
    return folder / "run"


@pytest.fixture(scope="module")
def library(run):
    return tercet.load(run, "cpu")


def plain(value):
    if isinstance(value, ox.NamedNode | ox.Literal):
        value = value.value
    if pd.isna(value):
        return None
    try:
        return float(value)
    except ValueError:
        return {"true": 1.0, "false": 0.0}.get(value, value)


def assert_as_oxigraph(model, store, text):
    results, frame = store.query(text, prefixes=model.run.graph.prefixes), model.query(text, top=100_000, only="known")
    columns = [variable.value for variable in results.variables]
    found = [tuple(map(plain, row)) for row in frame[columns if len(columns) > 1 else ["answer"]].itertuples(False)]
    expected = [tuple(map(plain, row)) for row in results]
    assert expected
    assert found == expected if "ORDER" in text.upper() else Counter(found) == Counter(expected)


@pytest.mark.parametrize("text", QUERIES.strip().split("\n"))
def test_known_rows_are_oxigraphs_and_the_others_are_new(library, text):
    store = ox.Store()
    store.load(LIBRARY, ox.RdfFormat.TURTLE)
    assert_as_oxigraph(library, store, text)
    frame = library.query(text, top=100)
    rows = pd.Series([str(row) for row in frame.iloc[:, : frame.columns.get_loc("score")].itertuples(False)])
    assert set(rows[frame["known"]]).isdisjoint(rows[~frame["known"]])
    assert all("(predicted" in chain for chain in frame["chain"][~frame["known"]])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("music.ttl.gz", "SELECT ?p ?n { ?p <http://api.stardog.com/memberOf> [ ?q ?n ] FILTER isLiteral(?n) }"),
        ("pizza.owl.gz", "SELECT ?c ?l { ?c rdfs:subClassOf+ [ owl:onProperty [] ] ; rdfs:label ?l }"),
    ],
)
def test_published_files(shared_data, barely_trained, name, text):
    path, store = shared_data / "rdf" / name, ox.Store()
    syntax = ox.RdfFormat.TURTLE if ".ttl" in name else ox.RdfFormat.RDF_XML
    store.load(gzip.decompress(path.read_bytes()), syntax, base_iri="file:///")
    assert_as_oxigraph(barely_trained(path, epochs=1), store, text)


def test_literals_and_filters_narrow_the_predicted_rows(library):
    text = 'SELECT ?b ?n { ?a rdfs:label "Ann" . ?b :author ?a ; :pages ?n FILTER(?n > 100) }'
    frame = library.query(text)
    assert frame[["b", "n", "known"]].to_numpy().tolist() == [[f"{EX}b1", 120, True], [f"{EX}b2", 300, False]]
    assert frame["chain"][1].startswith(":b2 -[:author]-> Ann (predicted")


def test_a_blank_node_passes_between_the_search_and_oxigraph(library):
    frame = library.query("SELECT ?b ?stars { ?b :review ?r . ?r :stars ?stars }")
    assert set(frame["stars"]) == {4}
    assert frame["known"].tolist() == [True] + [False] * 7  # every other named entity
    blank = frame["steps"][0][0]["tail"]
    assert library.query(f"SELECT ?b {{ ?b :review <{blank}> }}")["answer"][0] == f"{EX}b3"
    with pytest.raises(tercet.InputError, match="blank node"):
        library.query(f"SELECT ?b ?p {{ ?b ?p <{blank}> }}")


def test_an_absent_iri_matches_nothing_and_gets_a_note(library):
    frame = library.query("SELECT ?b { ?b a :Boook }")
    assert frame.empty
    assert f"did you mean '{EX}Book'?" in frame.attrs["notes"][0]
    assert not any("nothing matches" in note for note in library.query("SELECT * { :note ?p ?o }").attrs["notes"])
    with pytest.raises(tercet.InputError, match="unknown entity 'Boook'"):
        library.query("SELECT ?b { ?b a <Boook> }")


def test_ask(library):
    assert library.query("ASK { :b1 :cites/:pages 300 }")["answer"].tolist() == [True]
    assert library.query("ASK { :b1 :cites :b1 }")["answer"].tolist() == [False]
    assert library.query("ASK { :b1 :cites :b2 }", only="predicted").empty


@pytest.mark.parametrize(
    "text",
    [
        "CONSTRUCT { ?a :wrote ?b . ?b :called ?l ; :size ?n } { ?b :author ?a ; rdfs:label ?l ; :pages ?n }",
        "CONSTRUCT WHERE { ?b :author ?a }",
        "DESCRIBE :b1 ?x { ?x :knows :cy }",
    ],
)
@pytest.mark.parametrize("format", ["nt", "ttl"])
def test_construct_asserts_just_what_oxigraph_gives(cli, run, library, text, format):
    store = ox.Store()
    store.load(LIBRARY, ox.RdfFormat.TURTLE)
    quads = list(ox.parse(cli("query", run, text, "--format", format).out, ox.RdfFormat.TURTLE))
    asserted = {quad.triple for quad in quads if not isinstance(quad.subject, ox.BlankNode)}
    assert asserted == set(store.query(text, prefixes=library.run.graph.prefixes))
    assert (len(quads) > len(asserted)) == text.startswith("CONSTRUCT")


def test_the_command_shows_prefixed_names_and_says_where_nothing_is_predicted(cli, run):
    text = "SELECT ?t (COUNT(*) AS ?n) { ?x a ?t } GROUP BY ?t ORDER BY ?t"
    outcome = cli("query", run, text)
    assert [line.split()[:2] for line in outcome.out.splitlines()[2:]] == [[":Book", "3"], [":Person", "2"]]
    assert "nothing is predicted for an aggregate" in outcome.err
    assert json.loads(cli("query", run, text, "--json").out)[0]["t"] == f"{EX}Book"


@pytest.mark.parametrize("relation", ["a", "rdf:type"])
def test_other_commands_take_and_show_prefixed_names(cli, run, relation):
    outcome = cli("predict", run, "--head", ":cy", "--relation", relation, "--type", ":Book", "--candidates", ":b2")
    assert outcome.out.splitlines()[2].split()[:3] == [":cy", "rdf:type", ":b2"]


def test_an_update_adds_literals_and_takes_prefixed_names(library, tmp_path):
    (tmp_path / "more.ttl").write_text(f"@prefix e: <{EX}> . e:b4 a e:Book ; e:pages 7 .")
    library.update(tmp_path / "more.ttl").update([(":b4", "a", "e:Person")]).save(tmp_path / "run")
    updated = tercet.load(tmp_path / "run")
    shutil.rmtree(tmp_path / "run", ignore_errors=True)
    text = "SELECT ?n { ?b a e:Book, :Person ; :pages ?n . :b3 :pages 45 }"
    assert updated.query(text, only="known")["answer"].tolist() == [7]


def test_a_table_of_labels_can_be_queried(barely_trained):
    towns = pd.DataFrame({"id": ["q 1", "q2"], "label": ["Elwin", "Orm"], "type": "town", "people": [5400, 90]})
    towns["founded"] = ["1871-05-02", "1990-01-01"]
    model = barely_trained([("q 1", "near", "q2"), ("q2", "near", "q3")], labels=towns)
    text = """SELECT ?x ?name ?l { ?x a <town> ; rdfs:label ?l ; <people> ?n ; <founded> ?d BIND(STR(?x) AS ?name)
              FILTER(?n > 100 && YEAR(?d) < 1900) }"""
    assert model.query(text)[["x", "name", "l"]].to_numpy().tolist() == [["q 1", "q 1", "Elwin"]]


def test_the_stores_process_ends_with_its_model(library):
    before = set(psutil.Process().children())
    split = library.run.split
    model = tercet.LinkPredictor(replace(library.run, split=replace(split, graph=replace(split.graph)), refit=None))
    model.query("ASK { ?s ?p ?o }")
    (started,) = set(psutil.Process().children()) - before
    del model
    gc.collect()
    assert not started.is_running()
