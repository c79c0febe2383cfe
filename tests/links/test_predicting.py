import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from link_graphs import COMPANY, named

import tercet
from tercet import LinkPredictor

EVERYTHING = 10**6


@pytest.mark.parametrize(
    ("question", "asked"),
    [
        ({"head": "mira_holt", "relation": "skilled_in"}, "tail"),
        ({"tail": "search_team", "relation": "member_of"}, "head"),
    ],
)
def test_predictions_are_the_likeliest_with_known_and_held_out_facts_marked(measured, question, asked):
    scores = measured.scores(**{f"{part}s": [name] for part, name in question.items()})[0]
    full = measured.predict(**question, top=EVERYTHING, include_known=True)
    assert list(full.columns) == ["head", "relation", "tail", "score", "probability", "known", "held_out"]
    assert sorted(full[asked]) == measured.entities
    assert full["probability"].is_monotonic_decreasing
    np.testing.assert_allclose(
        full["score"], scores[[measured.entities.index(name) for name in full[asked]]], atol=1e-5
    )

    split, triples = measured.run.split, list(zip(full["head"], full["relation"], full["tail"], strict=True))
    known, held = set(named(split, "train")), set(named(split, "valid") + named(split, "test"))
    assert full["known"].tolist() == [triple in known for triple in triples]
    assert full["held_out"].tolist() == [triple in held for triple in triples]
    assert full["known"].any()
    np.testing.assert_allclose(full["probability"], measured.probability(triples), atol=1e-5)
    assert measured.predict(**question, top=4)[asked].tolist() == full[~full["known"]][asked].head(4).tolist()


def test_the_relation_can_be_asked_for(measured):
    test = named(measured.run.split, "test")
    answers = measured.predict(questions=[(head, None, tail) for head, _, tail in test], top=1)
    assert np.mean(answers["relation"] == [relation for _, relation, _ in test]) > 0.8
    head, relation, tail = named(measured.run.split, "train")[0]
    assert relation not in measured.predict(head=head, tail=tail, top=EVERYTHING)["relation"].tolist()


def test_candidates_can_be_limited(company, company_run, cli, tmp_path):
    question = {"head": "mira_holt", "relation": "lives_in", "top": EVERYTHING}
    cities = {tail for _, relation, tail in named(company.run.split, "train") if relation == "lives_in"}
    assert set(company.predict(**question, seen_in_role=True)["tail"]) == cities
    assert company.predict(**question, candidates=["sql", "port_elwin"])["tail"].tolist() == ["port_elwin", "sql"]
    (tmp_path / "names.txt").write_bytes(b"\xef\xbb\xbfsql\r\n\r\n port_elwin\r\n")
    arguments = "--head", "mira_holt", "--relation", "lives_in", "--candidates-file", tmp_path / "names.txt", "--json"
    assert [row["tail"] for row in json.loads(cli("predict", company_run, *arguments).out)] == ["port_elwin", "sql"]


def test_labels_and_types(cli, tmp_path):
    rows = ["id,label,type", "mira_holt,Mira Holt,person", "port_elwin,Port Elwin,city", "saltmere,,city"]
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    model = tercet.train(COMPANY, out=tmp_path / "run", labels=tmp_path / "labels.csv", dim=16, epochs=3)
    answers = model.predict(head="Mira Holt", relation="lives_in", type="city")
    assert set(zip(answers["tail"], answers["tail_label"], strict=True)) == {
        ("port_elwin", "Port Elwin"),
        ("saltmere", "saltmere"),
    }
    shown = cli("predict", tmp_path / "run", "--head", "Mira Holt", "--relation", "lives_in", "--type", "city").out
    assert "Mira Holt  lives_in  Port Elwin" in shown


def test_the_last_part_of_an_iri_serves_as_its_name_if_it_is_unique():
    facts = [("http://a.org/mira", "http://a.org/terms#knows", f"http://{site}.org/noor") for site in "ab"]
    model = tercet.train(facts, dim=2, epochs=1)
    assert model.predict("mira", "knows").iloc[0, :2].tolist() == list(facts[0][:2])
    with pytest.raises(tercet.InputError, match="2 meanings"):
        model.predict("noor", "knows")


def test_a_file_of_questions_gets_the_answers_that_each_would_alone(company, company_run, cli, tmp_path):
    (tmp_path / "q.csv").write_text("head,relation,tail\nmira_holt,lives_in,?\n,leads,search_team\nmira_holt,,sql\n")
    assert (
        cli("predict", company_run, "--questions", tmp_path / "q.csv", "--top", 2, "--out", tmp_path / "a.csv").status
        == 0
    )
    written = pd.read_csv(tmp_path / "a.csv")
    questions = ("mira_holt", "lives_in", None), (None, "leads", "search_team"), ("mira_holt", None, "sql")
    alone = pd.concat(company.predict(*question, top=2) for question in questions)
    assert written["question"].tolist() == [1, 1, 2, 2, 3, 3]
    assert written[["head", "relation", "tail"]].to_numpy().tolist() == alone.iloc[:, :3].to_numpy().tolist()
    np.testing.assert_allclose(written["score"], alone["score"], atol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--head", "mira_hlot", "--relation", "lives_in"], "did you mean 'mira_holt'"),
        (["--head", "mira_holt", "--relation", "live_in"], "did you mean 'lives_in'"),
        (["--head", "mira_holt"], "exactly two"),
        (["--head", "mira_holt", "--relation", "speaks", "--tail", "sql"], "exactly two"),
        (["--head", "mira_holt", "--relation", "speaks", "--top", "0"], "top must be"),
        (["--head", "mira_holt", "--relation", "speaks", "--type", "city"], "no types"),
        (["--head", "mira_holt", "--relation", "speaks", "--out", "answers.doc"], "extension"),
    ],
    ids=str,
)
def test_a_bad_question_gets_one_error(cli, company_run, arguments, cause):
    outcome = cli("predict", company_run, *arguments)
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (1, "", 1)
    assert cause in outcome.err


def test_a_misspelt_keyword_is_refused(company):
    with pytest.raises(TypeError, match="splits"):
        company.evaluate(splits="valid")
    with pytest.raises(TypeError, match="candidate"):
        company.predict("mira_holt", "lives_in", candidate=["saltmere"])


def test_evaluate_reads_the_saved_holdout(cli, company, company_run):
    by_split, by_file = (
        json.loads(cli("evaluate", company_run, "--json", *more).out)
        for more in ([], ["--triples", company_run / "test.tsv"])
    )
    assert by_split == company.evaluate() == by_file | {"split": "test"}
    assert "reports_to" in cli("evaluate", company_run, "--by-relation", "--last").out


def test_score_reports_unknown_names_by_row_and_scores_the_rest(cli, company, company_run, tmp_path):
    good = [("mira_holt", "lives_in", "port_elwin"), ("mira_holt", "lives_in", "sql")]
    rows = [good[0], ("mira_hlot", "lives_in", "port_elwin"), good[1], good[0]]
    (tmp_path / "t.tsv").write_text("".join("\t".join(row) + "\n" for row in rows))
    outcome = cli("score", company_run, tmp_path / "t.tsv", "--json")
    scored = json.loads(outcome.out)
    assert outcome.status == 0
    assert "line 2: unknown entity 'mira_hlot'" in outcome.err
    assert [(row["head"], row["relation"], row["tail"]) for row in scored] == rows
    likely, unlikely = company.probability(good)
    assert [row["probability"] for row in scored] == pytest.approx([likely, None, unlikely, likely], abs=1e-5)
    assert likely > 0.5 > 0.1 > unlikely
    assert scored[0]["score"] == pytest.approx(company.predict("mira_holt", "lives_in")["score"][0], abs=1e-4)


def test_verified_false_triples_move_the_probabilities(company):
    split = company.run.split
    near_misses = company.predict(questions=[(h, r, None) for h, r, _ in named(split, "valid")], top=2).iloc[:, 1:4]
    calibrated = company.calibrated(near_misses)
    assert "verified" in calibrated.summary()["probability"]
    blind = LinkPredictor(replace(calibrated.run, refit=None))
    true, false = blind.probability(named(split, "test")), blind.probability(near_misses)
    assert abs(true.mean() + false.mean() - 1) < 0.15
    assert true.mean() > 0.7
    with pytest.raises(tercet.InputError, match="are facts of the graph"):
        company.calibrated(named(split, "train")[:50])
    with pytest.raises(tercet.InputError, match="calibration takes 30"):
        company.calibrated(near_misses[:3])


def test_planted_errors_are_among_the_most_doubtful():
    errors = [
        ("mira_holt", "lives_in", "sql"),
        ("mira_holt", "speaks", "ondaran"),
        ("saltmere", "member_of", "optics_team"),
    ]
    doubts = tercet.train([*tercet.read_triples(COMPANY), *errors], dim=32, epochs=10, holdout=0).doubts()
    assert doubts["score"].is_monotonic_increasing
    assert set(errors) <= set(doubts.head(len(doubts) // 10).iloc[:, :3].itertuples(index=False, name=None))


def test_export(cli, company, company_run, tmp_path):
    assert cli("export", company_run, "--out", tmp_path / "e.npz").status == 0
    saved = np.load(tmp_path / "e.npz")
    assert saved["names"].tolist() == company.entities
    assert np.array_equal(saved["embeddings"], company.scorer.model.entities.numpy())


def output_and_imports(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "tercet", *arguments]
    shown = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in shown.stderr.splitlines()}
    assert "tercet.errors" in imported
    return shown.stdout, imported


@pytest.mark.parametrize("command", [[], ["train"], ["predict"], ["nodes", "train"]], ids=str)
def test_help_does_not_import_pytorch(command):
    output, imported = output_and_imports(*command, "--help")
    assert "usage" in output
    assert "torch" not in imported


def test_predict_imports_no_slow_library_that_it_does_not_need(company, company_run):
    assert "likeness" in company.summary()["evidence"]["used"]
    output, imported = output_and_imports("predict", company_run, "--head", "mira_holt", "--relation", "lives_in")
    assert "port_elwin" in output
    assert not imported & {"sympy", "torch._dynamo", "matplotlib", "networkx"}
