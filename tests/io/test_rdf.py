import tarfile

import pyoxigraph as ox
import pytest

from tercet import InputError, read_triples
from tercet.io.facts.rdf import read_rdf

XML = """<?xml version="1.0"?>
<!DOCTYPE rdf:RDF [{}]>
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns:ex="http://example.org/">
<rdf:Description rdf:about="&ex;mira"><ex:knows rdf:resource="&ex;noor"/></rdf:Description>
</rdf:RDF>
"""
ENTITY = '<!ENTITY ex "http://example.org/">'


def test_labels_and_types(write):
    turtle = """@prefix : <http://e.org/> . @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
    :a a :Town ; rdfs:label "Hafen"@de, "Port"@en-GB . :b a :Town, :Ford ; rdfs:label "Gué"@fr ."""
    triples = read_triples(write("a.ttl", turtle))
    assert triples.labels == {"http://e.org/a": "Port", "http://e.org/b": "Gué"}
    assert triples.types == {
        "http://e.org/Town": ["http://e.org/a", "http://e.org/b"],
        "http://e.org/Ford": ["http://e.org/b"],
    }
    assert (len(triples), triples.skipped_literals) == (3, 3)


def test_unlabelled_nodes_get_the_same_names_each_time(write):
    path = write("a.ttl", "<a:x> <a:p> [ <a:q> ( <a:y> ) ] , _:mine .")
    assert list(read_triples(path)) == list(read_triples(path))
    assert sum(name.startswith("_:") for name in read_triples(path).entities) == 3


def test_xml_with_entities_and_turtle_under_the_same_extension(write):
    fact = tuple(f"http://example.org/{name}" for name in ("mira", "knows", "noor"))
    assert list(read_triples(write("a.owl", XML.format(ENTITY)))) == [fact]
    assert list(read_triples(write("b.owl", "<{}> <{}> <{}> .".format(*fact)))) == [fact]


@pytest.mark.parametrize(
    ("name", "text"), [("a.nq", "<a:x> <a:p> <a:y> <a:g> ."), ("a.trig", "<a:g> {<a:x> <a:p> <a:y>}")]
)
def test_graph_names_are_ignored(write, name, text):
    assert list(read_triples(write(name, text))) == [("a:x", "a:p", "a:y")]


LAUGHS = '<!ENTITY e0 "ha">' + "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))


@pytest.mark.parametrize(
    ("name", "text", "line", "cause"),
    [
        ("a.nt", "<a:x> <a:p> <a:y> .\n<a:x> <a:p> oops .\n", 2, "not valid N-Triples"),
        ("a.ttl", "\n\nex:a ex:b ex:c .", 3, "prefix"),
        ("a.nt", '<a:x> <a:p> "only text" .\n', None, "literal"),
        ("a.rdf", XML.format(ENTITY).removesuffix("</rdf:RDF>\n"), 5, "not valid XML"),
        ("a.rdf", XML.format('<!ENTITY ex SYSTEM "other.xml">'), 2, "outside the file"),
        ("a.rdf", XML.format(ENTITY + LAUGHS), 2, "longer than the limit"),
    ],
)
def test_bad_rdf(write, name, text, line, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        read_triples(write(name, text))
    assert refusal.value.line == line


@pytest.mark.parametrize(("name", "count"), [("mutagenesis", 55_023), ("carcinogenesis", 63_382)])
def test_published_ontologies(shared_data, name, count):
    triples = read_triples(shared_data / "rdf" / f"{name}.owl.gz")
    assert len(triples) == count
    assert set(triples) == set(read_triples(shared_data / "kg" / name / "train.tsv.gz"))


@pytest.mark.parametrize(
    ("name", "rows", "literals"),
    [
        ("pizza.owl.gz", 3053, 122),
        ("schemaorg-29.4.ttl.gz", 17_823, 5940),
        ("music.ttl.gz", 18_157, 8737),
        ("hetionet-sample.sif.gz", 99_676, 0),
    ],
)
def test_every_statement_of_a_published_file_is_accounted_for(shared_data, name, rows, literals):
    triples = read_triples(shared_data / "rdf" / name)
    assert (len(triples) + triples.duplicates + triples.skipped_literals, triples.skipped_literals) == (rows, literals)


def canonical(path):
    """The facts of a file, with blank nodes named by their place in the graph, and its count of literals."""
    table = read_rdf(path).table
    rows = zip(*(column.to_pylist() for column in table.columns), strict=True)
    terms = ([ox.BlankNode(name[2:]) if name[:2] == "_:" else ox.NamedNode(name) for name in row] for row in rows)
    facts = ox.Dataset(ox.Quad(*row) for row in terms)
    facts.canonicalize(ox.CanonicalizationAlgorithm.UNSTABLE)
    return set(facts), table.skipped


@pytest.mark.parametrize(("suite", "counts"), [("n-triples", (41, 29, 0)), ("turtle", (74, 94, 145))])
def test_w3c_suite(shared_data, tmp_path, suite, counts):
    with tarfile.open(shared_data / "rdf" / f"w3c-rdf-{suite}.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    folder, tests = tmp_path / f"rdf-{suite}", {}
    for test, field, value in read_triples(folder / "manifest.ttl"):
        tests.setdefault(test, {})[field.rpartition("#")[2]] = value.removeprefix("file:///")
    good, bad, compared = (
        [test for test in tests.values() if test.get("type", "").endswith(kind)]
        for kind in ("PositiveSyntax", "NegativeSyntax", "Eval")
    )
    assert (len(good), len(bad), len(compared)) == counts
    for test in good:
        read_rdf(folder / test["action"])
    for test in bad:
        with pytest.raises(InputError, match="not valid"):
            read_rdf(folder / test["action"])
    for test in compared:  # the expected results assume that each file lies at its public address
        action = folder / test["action"]
        base = f"@base <https://w3c.github.io/rdf-tests/rdf/rdf11/rdf-turtle/{action.name}> .\n"
        action.write_bytes(base.encode() + action.read_bytes())
        assert canonical(action) == canonical(folder / test["result"]), action.name
