import pyoxigraph as ox
import pytest

from tercet import InputError
from tercet.links.queries import store
from tercet.links.queries.store import Session

LEADS = "<gus_okafor> <leads> ?x"


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (f"SELECT ?x {{ SERVICE <urn:elsewhere> {{ {LEADS} }} }}", "SERVICE"),
        (f"SELECT ?x {{ {LEADS} FILTER EXISTS {{ service silent ?x {{ }} }} }}", "SERVICE"),
        (f"SELECT ?x FROM <urn:elsewhere> {{ {LEADS} }}", "FROM"),
        ("CONSTRUCT FROM NAMED <urn:elsewhere> WHERE { ?s ?p ?o }", "FROM"),
        ("INSERT DATA { <rust> <leads> <rust> }", "INSERT"),
        ("PREFIX : <urn:a> DELETE WHERE { ?s ?p ?o }", "DELETE"),
        ("LOAD <urn:elsewhere>", "LOAD"),
        ("clear all", "CLEAR"),
    ],
)
def test_other_graphs_and_updates_are_refused_before_oxigraph_sees_them(company, monkeypatch, text, named):
    monkeypatch.setattr(Session, "rows", None)
    with pytest.raises(InputError, match=f"{named} is refused"):
        company.query(text)


@pytest.mark.parametrize(
    "literal", [r'"\u0022 } SERVICE <urn:a> { "', r'"\\u0022 }"', "'''a \" # SERVICE\n'''", r'"\\"']
)
def test_a_literal_stays_text(company, literal):
    text = f"SELECT ?x {{ BIND({literal} AS ?x) }}"
    assert company.query(text)["answer"].tolist() == [row["x"].value for row in ox.Store().query(text)]


@pytest.mark.parametrize(
    ("group", "cause"),
    [
        ("<gus_okafo> <leads> ?x", "column 13.*unknown entity 'gus_okafo'; did you mean 'gus_okafor'"),
        ("<gus_okafor> <leeds> ?x", "unknown relation 'leeds'; did you mean 'leads'"),
        (f"{LEADS} FILTER(?x != <serch_team>)", "unknown entity 'serch_team'"),
        ("ex:gus <leads> ?x", "prefix ex: is not declared"),
        ("?x <leads> <search_team", "not closed"),
        (r'?x <leads> "\q"', "column 24.*not a valid literal"),
        (f"{LEADS} BIND(1 AS ?x)", "not valid SPARQL"),
        (f"{LEADS} FILTER(<urn:f>(?x))", "urn:f.*not supported"),
        ("?x <leads> '\udc80'", "not valid Unicode"),
    ],
)
def test_a_query_that_means_nothing_is_refused(company, group, cause):
    with pytest.raises(InputError, match=cause):
        company.query(f"SELECT ?x {{ {group} }}")


@pytest.mark.parametrize(
    ("text", "line", "place"),
    [
        ("SELECT ?x {\n  ?x <leads> ?y\n  ?y <runs> ?z }", 3, "column 3, at `?y <runs> ?z }`: syntax error: expected"),
        (
            "SELECT ?x { ?x leads ?y }",
            1,
            "column 16, at `leads ?y }`: syntax error: expected `!` or `(` or `^` or a <name>",
        ),
        ("SELECT ?x { ?x <leads> ?y \n", 1, "column 26, at the end: syntax error"),
        ("SELECT ?x { ?x <leads> ?y } LIMIT -1", 1, "column 35, at `-1`: syntax error: expected a whole number"),
        ("", 1, "column 1, at the end: syntax error: expected ASK or BASE or CONSTRUCT"),
    ],
)
def test_a_syntax_error_points_at_its_place(company, text, line, place):
    with pytest.raises(InputError) as refusal:
        company.query(text)
    assert refusal.value.line == line
    assert refusal.value.cause.startswith(place)


def test_damaged_text_gives_an_input_error_or_an_answer(company):
    text = (
        "PREFIX : <> SELECT ?x { {?x :leads/^:runs ?y} UNION {?x :speaks ?y} FILTER NOT EXISTS {?x :leads ?z} } LIMIT 2"
    )
    outcomes = set()
    for at in range(len(text)):
        for damaged in (text[:at], text[:at] + text[at + 1 :], text[:at] + "\\<{(\0"[at % 5] + text[at:]):
            try:
                outcomes.add(len(company.query(damaged, only="known")) >= 0)
            except InputError:
                outcomes.add("refused")
    assert outcomes == {True, "refused"}


@pytest.mark.parametrize(
    ("group", "limit"),
    [
        (" " * 200_000 + LEADS, "200,000 characters"),
        ("{" * 5000 + LEADS + "}" * 5000, "nested deeper than the limit of 64"),
        ("?x " + "(" * 5000 + "<leads>" + ")" * 5000 + " ?y", "nested deeper than the limit of 64"),
    ],
    ids=["length", "groups", "brackets"],
)
def test_a_query_past_a_limit_is_refused(company, group, limit):
    with pytest.raises(InputError, match=limit):
        company.query(f"SELECT ?x {{ {group} }}")


def test_a_query_that_runs_away_is_stopped_and_the_next_is_answered(company, monkeypatch):
    everything = "{ ?a ?b ?c . ?d ?e ?f . ?g ?h ?i . ?j ?k ?l }"
    with pytest.raises(InputError, match=r"limit of 0\.2 s"):
        company.query(f"SELECT (COUNT(*) AS ?n) {everything}", timeout=0.2)
    assert len(company.query("SELECT * { ?a ?b ?c } LIMIT 3")) == 3
    monkeypatch.setattr(store, "MAX_ROWS", 100)
    with pytest.raises(InputError, match="limit of 100 rows"):
        company.query("SELECT * { ?a ?b ?c }")


def test_too_many_alternatives_leave_the_known_rows(company):
    frame = company.query("SELECT ?x { <gus_okafor> " + "/".join(["(<leads>|^<leads>)"] * 7) + " ?x }")
    assert set(frame["answer"]) == set(company.query(f"SELECT ?x {{ {LEADS} }}", only="known")["answer"])
    assert any(note.startswith("nothing is predicted: the query has over 64") for note in frame.attrs["notes"])


def test_a_query_at_the_limits_is_answered(company):
    path = "/".join(["<speaks>", "^<speaks>"] * 8)
    frame = company.query("SELECT ?x { " + " . ".join(f"?x {path} ?y{n}" for n in range(4)) + " }", top=1)
    assert len(frame["steps"][0]) == 64


@pytest.mark.parametrize("options", [{"top": 0}, {"beam": 0}, {"method": "best"}, {"only": "new"}, {"timeout": 0}])
def test_a_bad_option_is_refused(company, options):
    with pytest.raises(InputError, match=next(iter(options))):
        company.query(f"SELECT ?x {{ {LEADS} }}", **options)
