import pytest

from tercet import InputError

LEADS = "<gus_okafor> <leads> ?x"


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (f"SELECT ?x {{ {LEADS} OPTIONAL {{ ?x <runs> ?y }} }}", "OPTIONAL"),
        (f"SELECT ?x {{ {LEADS} . minus {{ ?x <runs> ?y }} }}", "MINUS"),
        (f"SELECT ?x {{ {LEADS} }} ORDER  BY ?x", "ORDER BY"),
        (f"SELECT ?x {{ {LEADS} }} LIMIT 3 OFFSET 2", "OFFSET"),
        (f"SELECT ?x {{ VALUES ?x {{ <a> }} {LEADS} }}", "VALUES"),
        (f"SELECT ?x {{ SERVICE <elsewhere> {{ {LEADS} }} }}", "SERVICE"),
        (f"SELECT ?x FROM <g> {{ {LEADS} }}", "FROM"),
        (f"ASK {{ {LEADS} }}", "ASK"),
        (f"SELECT ?x {{ {LEADS} FILTER (?x != <a>) }}", "a FILTER other than"),
        (f"SELECT ?x {{ {LEADS} FILTER EXISTS {{ ?x <runs> ?y }} }}", "a FILTER other than"),
        (f"SELECT * {{ {LEADS} }}", "SELECT *"),
        (f"SELECT DISTINCT * {{ {LEADS} }}", "SELECT *"),
        (f"SELECT (COUNT(?x) AS ?n) {{ {LEADS} }}", "an aggregate"),
        (f"SELECT DISTINCT (?x AS ?n) {{ {LEADS} }}", "an expression"),
        (f"SELECT ?x ?y {{ {LEADS} . ?x <runs> ?y }}", "more than one variable"),
        (f"SELECT ?x {{ {{ SELECT ?x {{ {LEADS} }} }} }}", "a subquery"),
        ("SELECT ?x { <gus_okafor> ?r ?x }", "a variable in place of a relation"),
        ("SELECT ?x { <gus_okafor> <leads>|<runs> ?x }", "alternatives"),
        ("SELECT ?x { <gus_okafor> <leads>+ ?x }", "repeated"),
        ("SELECT ?x { <gus_okafor> <leads>* ?x }", "repeated"),
        ("SELECT ?x { <gus_okafor> <leads>? ?x }", "optional path"),
        ("SELECT ?x { <gus_okafor> !<leads> ?x }", "negated path"),
        ('SELECT ?x { ?x <speaks> "norvish" }', "a literal"),
        ("SELECT ?x { ?x <speaks> 7 }", "a literal"),
        ("SELECT ?x { ?x <speaks> [] }", "a blank node"),
        ("SELECT ?x { ?x <speaks> _:b }", "a blank node"),
    ],
)
def test_sparql_outside_the_subset_is_named(company, text, named):
    with pytest.raises(InputError, match="outside the supported subset") as refusal:
        company.query(text)
    assert named in refusal.value.cause.partition("`: ")[2]


@pytest.mark.parametrize(
    ("group", "cause"),
    [
        ("?x <mentors> ?y . ?y <reports_to> ?x", r"cycle through \?x and \?y"),
        ("?x <mentors> ?x", r"cycle through \?x"),
        ("?x <mentors>/<mentors> ?x", r"cycle through \?x"),
        ("?x <leads> ?a . ?a <runs> ?b . ?b <needs> ?c . ?c <needs> ?a", "cycle"),
        ("?x <mentors> ?y FILTER NOT EXISTS { ?y <reports_to> ?x }", "FILTER closes a cycle"),
        ("?x <mentors> ?y { ?x <speaks> <norvish> } UNION { ?y <reports_to> ?x }", "cycle"),
        ("?y <leads> ?z", r"\?x is unbound"),
        ("FILTER NOT EXISTS { ?x <leads> ?z }", r"\?x is unbound"),
        ("{ ?x <leads> ?y } UNION { ?z <runs> ?y }", "every branch"),
        ("{ ?x <leads> ?y } UNION { ?x <runs> ?z } FILTER NOT EXISTS { ?y <runs> ?w }", r"\?y may be unbound"),
        ("?x <leads> ?team . ?teem <runs> <project_anchor>", "not connected"),
        ("?x <leads> ?y . <gus_okafor> <leads> <search_team>", "not connected"),
        ("?x <leads> ?y FILTER NOT EXISTS { ?z <runs> ?w }", "not connected"),
        ("?x <leads> ?y FILTER NOT EXISTS { }", "empty"),
        ("<gus_okafo> <leads> ?x", "column 13.*unknown entity 'gus_okafo'; did you mean 'gus_okafor'"),
        ("<gus_okafor> <leeds> ?x", "unknown relation 'leeds'; did you mean 'leads'"),
        ("ex:gus <leads> ?x", "prefix ex: is not declared"),
        ("?x <leads> <search_team", "not closed"),
    ],
)
def test_a_query_that_cannot_be_answered_whole_is_refused(company, group, cause):
    with pytest.raises(InputError, match=cause):
        company.query(f"SELECT ?x {{ {group} }}")


@pytest.mark.parametrize(
    ("text", "line", "place"),
    [
        ("SELECT ?x {\n  ?x <leads> ?y\n  ?y <runs> ?z }", 3, "column 3, at `?y <runs> ?z }`: syntax error: expected"),
        ("SELECT ?x { ?x leads ?y }", 1, "column 16, at `leads ?y }`: syntax error: expected `(` or `^` or a <name>"),
        ("SELECT ?x { ?x <leads> ?y \n", 1, "column 26, at the end: syntax error"),
        ("SELECT ?x { ?x <leads> ?y } LIMIT -1", 1, "column 35, at `-1`: syntax error: expected a whole number"),
        ("", 1, "column 1, at the end: syntax error: expected PREFIX or SELECT"),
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
        (" " * 20_000 + LEADS, "20,000 characters"),
        ("{" * 5000 + LEADS + "}" * 5000, "nested deeper than the limit of 16"),
        ("?x " + "(" * 5000 + "<leads>" + ")" * 5000 + " ?y", "nested deeper than the limit of 16"),
        ("?x " + "/".join(["<mentors>"] * 17) + " ?y", "limit of 16 steps from the answer"),
        (" . ".join(f"?x <mentors> ?y{n}" for n in range(65)), "more steps than the limit of 64"),
        (
            " ".join(f"{{?x{n or ''} <mentors> ?x{n + 1}}} UNION {{?x{n or ''} <leads> ?x{n + 1}}}" for n in range(15)),
            "spelled out.*limit of 64",
        ),
    ],
    ids=["length", "groups", "brackets", "path", "steps", "unions"],
)
def test_a_query_past_a_limit_is_refused(company, group, limit):
    with pytest.raises(InputError, match=limit):
        company.query(f"SELECT ?x {{ {group} }}")


def test_a_query_at_the_limits_is_answered(company):
    path = "/".join(["<speaks>", "^<speaks>"] * 8)
    frame = company.query("SELECT ?x { " + " . ".join(f"?x {path} ?y{n}" for n in range(4)) + " }", top=1)
    assert len(frame["steps"][0]) == 64


@pytest.mark.parametrize("options", [{"top": 0}, {"beam": 0}, {"method": "best"}, {"only": "new"}])
def test_a_bad_option_is_refused(company, options):
    with pytest.raises(InputError, match=next(iter(options))):
        company.query(f"SELECT ?x {{ {LEADS} }}", **options)
