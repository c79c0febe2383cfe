"""Results as Turtle and TriG, and labels by language."""

import json

import pandas as pd
import pyoxigraph as ox
import pytest
import rdflib
from shortcuts import shortened_fits

import tercet
from tercet import InputError, read_triples
from tercet.io.writing.results import write_frame
from tercet.links.languages import in_language

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:rdflib")

DESCRIBED = """
    PREFIX rdf: <http://www.w3.org/1999/02/22-rdf-syntax-ns#> PREFIX tercet: <urn:tercet:vocabulary#>
    SELECT ?s ?p ?o ?probability ?reason { ?statement a rdf:Statement ; rdf:subject ?s ; rdf:predicate ?p ;
        rdf:object ?o ; tercet:probability ?probability OPTIONAL { ?statement tercet:reason ?reason } }"""
PIZZAS = """@prefix : <http://e.org/> . @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
:Fish a :Topping ; rdfs:label "Peixe"@pt . :Q42 a :Topping ; rdfs:label "Queijo"@pt .
:Ham a :Topping ; rdfs:label "Presunto"@pt-BR, "Fiambre"@pt-PT, "Cooked ham"@en .
:Egg a :Topping ; rdfs:label "Eggs"@en ."""


def loaded(path):
    """The described statements according to Oxigraph and to rdflib, and the predicates that are asserted."""
    store, dataset = ox.Store(), rdflib.Dataset(default_union=True)
    store.load(path=path)
    dataset.parse(path)
    ours = [[term and term.value for term in row] for row in store.query(DESCRIBED, use_default_graph_as_union=True)]
    theirs = [[None if term is None else str(term) for term in row] for row in dataset.query(DESCRIBED)]
    rows = [{(*row[:3], float(row[3]), row[4]) for row in rows} for rows in (ours, theirs)]
    assert rows[0] == rows[1]
    return rows[0], {quad.predicate.value for quad in store}


@pytest.mark.parametrize("suffix", ["ttl", "trig"])
@pytest.mark.parametrize("ends", [("A_(b)", "a/b#c", "%22", "-1", "é", "a'b,c", "", ".a.b"), ("No_I.D.",)])
def test_awkward_names_and_reasons_come_back_from_both_libraries(tmp_path, suffix, ends):
    names = [f"http://e.org/{end}" for end in ends]
    reason = 'a "b" \\ """ > .\n<urn:a> <urn:b> <urn:c> . # \u2028'
    frame = pd.DataFrame({"head": names, "relation": "http://e.org/r", "tail": "Port <Elwin>", "probability": 1e-7})
    frame = frame.assign(reason=reason)
    frame.attrs["prefixes"] = {"": "http://e.org/", "not a prefix": "urn:tercet:"}
    write_frame(frame, tmp_path / f"out.{suffix}")
    rows, asserted = loaded(tmp_path / f"out.{suffix}")
    assert rows == {(name, "http://e.org/r", "urn:tercet:Port%20%3CElwin%3E", 1e-7, reason) for name in names}
    assert asserted.isdisjoint({"http://e.org/r", "urn:b"})


@pytest.fixture(scope="module")
def run(tmp_path_factory, request):
    run = tmp_path_factory.mktemp("rdf") / "run"
    with shortened_fits():
        tercet.train(request.config.rootpath / "examples" / "company.tsv", out=run, dim=8, epochs=2, device="cpu")
    return run


@pytest.mark.parametrize(
    ("command", "suffix"),
    [
        (("predict", "--head", "mira_holt", "--relation", "skilled_in"), "ttl"),
        (("discover", "--relation", "mentors"), "trig"),
        (("doubts", "--folds", 2), "ttl"),
    ],
)
@pytest.mark.usefixtures("short_fits")
def test_commands_describe_their_rows_and_assert_none(cli, run, tmp_path, command, suffix):
    arguments = (command[0], run, *command[1:], "--top", 4)
    expected = json.loads(cli(*arguments, "--json").out)
    cli(*arguments, "--out", tmp_path / f"out.{suffix}")
    rows, asserted = loaded(tmp_path / f"out.{suffix}")
    assert len(rows) == 4
    for row in expected:
        triple = [f"urn:tercet:{row[part]}" for part in ("head", "relation", "tail")]
        assert (*triple, row["probability"], row.get("reason")) in rows
        assert triple[1] not in asserted


@pytest.mark.parametrize(
    ("language", "labels"),
    [
        (None, {"Q42": "Queijo", "Ham": "Cooked ham", "Egg": "Eggs"}),
        ("pt-PT", {"Fish": "Peixe", "Q42": "Queijo", "Ham": "Fiambre"}),
        ("de", {"Q42": "Queijo"}),
    ],
)
def test_a_label_in_another_language_never_hides_a_readable_name(write, language, labels):
    graph = read_triples(write("a.ttl", PIZZAS), language=language).graph
    assert graph.labels == {f"http://e.org/{name}": label for name, label in labels.items()}
    assert ("no label is in the language de" in graph.reading["notes"]) == (language == "de")


def test_a_label_that_is_not_shown_can_still_be_typed_or_asked_for(cli, write, tmp_path):
    tercet.train(write("a.ttl", PIZZAS), out=tmp_path / "run", dim=4, epochs=1, device="cpu")
    assert tercet.load(tmp_path / "run").predict("Peixe", "a")["head"][0] == "http://e.org/Fish"
    for flags, shown in (((), ":Fish"), (("--language", "pt"), "Peixe")):
        table = cli("predict", tmp_path / "run", "--head", ":Fish", "--relation", "a", *flags).out
        assert table.splitlines()[2].split()[0] == shown


def test_a_language_that_cannot_apply_is_refused(write):
    with pytest.raises(InputError, match="a tag such as"):
        read_triples(write("a.ttl", PIZZAS), language="Portuguese")
    with pytest.raises(InputError, match="language does not apply"):
        read_triples([("a", "r", "b")], language="pt")


def test_a_saved_run_is_shown_in_another_language_as_if_trained_in_it(write, tmp_path):
    path, table = write("a.ttl", PIZZAS), pd.DataFrame({"id": ["http://e.org/Egg"], "label": ["Mine"]})
    run = tercet.train(path, labels=table, dim=4, epochs=1, device="cpu").run
    assert in_language(run, "pt-PT").graph.labels == read_triples(path, labels=table, language="pt-PT").labels
    assert in_language(in_language(run, "pt"), "en").graph.labels == run.graph.labels
    with pytest.raises(InputError, match="languages are: en, pt, pt-br, pt-pt"):
        in_language(run, "de")
