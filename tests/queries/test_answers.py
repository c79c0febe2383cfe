"""What users see: the table of answers, in Python and on the command line."""

import io
import json
import subprocess
import sys
from dataclasses import replace

import pytest

import tercet

SPEAKERS = "SELECT ?x WHERE { ?x <speaks> ?language . <norvale> <has_language> ?language }"
COLLEAGUES = "SELECT ?x { <gus_okafor> <leads> ?team . ?x <member_of> ?team . ?x <skilled_in> ?skill }"


def facts_of(model, split):
    return set(model.run.graph.named(model.run.split.triples(split)))


def test_each_step_is_marked_by_whether_the_model_was_trained_on_it(company):
    frame, trained = company.query(COLLEAGUES, top=60), facts_of(company, "train")
    assert list(frame.columns) == ["answer", "score", "known", "team", "skill", "chain", "steps"]
    assert set(frame["known"]) == {True, False}
    for row in frame.itertuples():
        facts = [(step["head"], step["relation"], step["tail"]) for step in row.steps]
        expected = (
            ("gus_okafor", "leads", row.team),
            (row.answer, "member_of", row.team),
            (row.answer, "skilled_in", row.skill),
        )
        assert tuple(facts) == expected
        assert [step["known"] for step in row.steps] == [fact in trained for fact in facts]
        assert row.known == (set(facts) <= trained)
        assert row.chain.count("(known)") == sum(fact in trained for fact in facts) == 3 - row.chain.count("(predicted")


def test_a_held_out_fact_is_predicted_and_never_known(company):
    for head, relation, tail in sorted(facts_of(company, "test") | facts_of(company, "valid"))[::20]:
        frame = company.query(f"SELECT ?x {{ <{head}> <{relation}> ?x }}", top=len(company.entities))
        assert not frame.set_index("answer")["known"][tail]


def test_one_step_ranks_as_predict_does(company):
    predicted = company.predict(relation="skilled_in", tail="rust", top=8)
    queried = company.query("SELECT ?x { ?x <skilled_in> <rust> }", top=8, only="predicted")
    assert queried["answer"].tolist() == predicted["head"].tolist()


def test_top_limit_and_only(company):
    known = company.query(SPEAKERS, top=1000, only="known")
    assert known["known"].all()
    assert len(known) == company.query(SPEAKERS).attrs["known_answers"] > 15
    assert len(company.query(SPEAKERS)) == 10
    assert len(company.query(SPEAKERS + " LIMIT 15")) == 15
    assert len(company.query(SPEAKERS + " limit 15", top=4)) == len(company.query(SPEAKERS + " LIMIT 4", top=15)) == 4
    assert list(company.query(SPEAKERS + " LIMIT 0").columns) == list(known.columns)
    assert not set(company.query(SPEAKERS, top=1000, only="predicted")["answer"]) & set(known["answer"])


def test_a_negation_rules_out_by_known_facts_and_discounts_by_predicted_ones(company):
    company = tercet.LinkPredictor(replace(company.run, calibration=None))  # so that one hop is scored as a step is
    skilled, speaks = "?x <skilled_in> <rust>", "?x <speaks> <norvish>"
    positive, negated, both = (
        company.query(f"SELECT ?x {{ {group} }}", top=1000).set_index("answer")
        for group in (skilled, speaks, f"{skilled} FILTER NOT EXISTS {{ {speaks} }}")
    )
    assert set(both.index) == set(positive.index) - set(negated.index[negated["known"]])
    predicted = both[~both["known"]]
    expected = (positive["score"] * (1 - negated["score"]))[predicted.index]
    assert predicted["score"].tolist() == pytest.approx(expected.tolist(), rel=1e-4)
    doubted = predicted.index[predicted["chain"].str.contains("; unless .*speaks")]
    assert set(doubted) == set(negated.index[negated["score"] >= 0.01]) & set(predicted.index) != set()


def test_names_are_taken_as_written(barely_trained):
    model = barely_trained(
        [("Gene::A 1", "Gr>G", "b\\c"), ("b\\c", "is # in", "é {x}"), ("Gene::A 1", "is # in", "<d")]
    )
    assert model.query(r"SELECT ?x { <Gene::A 1> <Gr\>G>/<is # in> ?x }", only="known")["answer"].tolist() == ["é {x}"]
    assert model.query(r"SELECT ?x { ?x <Gr\>G> <b\\c> ; <is # in> <<d> }")["answer"][0] == "Gene::A 1"


def test_prefixes_labels_and_variables_named_like_columns(barely_trained, tmp_path):
    path = tmp_path / "facts.ttl"
    path.write_text(
        "@prefix : <http://e.org/> . @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .\n"
        ':ann :knows :b.o-b ; a :Person ; rdfs:label "Ann" . :b.o-b :knows :cy ; rdfs:label "Bob" .'
    )
    model = barely_trained(path)
    text = "PREFIX : <http://e.org/> SELECT ?x { ?score a :Person ; :knows ?x . { ?x :knows :cy. } UNION { ?x a ?t } }"
    row = model.query(text).iloc[0]
    assert row[["answer", "answer_label", "?score_label", "score"]].tolist() == ["http://e.org/b.o-b", "Bob", "Ann", 1]
    assert row.isna()["t"]
    assert "Ann -[" in row["chain"]
    assert model.query("PREFIX e: <http://e.org/> SELECT ?x { <Ann> e:knows ?x . e:b.o-b ^e:knows/e:knows ?x }")[
        "known"
    ][0]


def test_the_command_prints_what_python_gives(cli, company, company_run, monkeypatch):
    frame = company.query(COLLEAGUES, top=3, only="predicted")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(COLLEAGUES.encode())))
    rows = json.loads(cli("query", company_run, "-", "--top", 3, "--only", "predicted", "--json").out)
    assert [row["answer"] for row in rows] == frame["answer"].tolist()
    assert [row["steps"] for row in rows] == frame["steps"].tolist()

    table = cli("query", company_run, SPEAKERS)
    assert table.out.split("\n")[0].split() == ["answer", "score", "known", "language", "chain"]
    assert "10 of" in table.err


def test_the_command_refuses_in_one_line(cli, company_run):
    outcome = cli("query", company_run, "SELECT ?x {\n ?x <leeds> ?y }")
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (1, "", 1)
    assert "line 2: column 5" in outcome.err


def test_help_starts_without_torch():
    script = (
        "import sys\nfrom tercet.cli.main import main\n"
        "try: main(['query', '--help'])\nfinally: assert not {'torch', 'lark'} & set(sys.modules)"
    )
    assert "--beam" in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
