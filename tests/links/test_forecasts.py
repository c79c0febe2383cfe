"""Dated graphs: the next step, from earlier facts only."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tercet
from tercet.graph.forecasts import read_step, step_numbers, step_text, usual_step
from tercet.graph.graph import Facts, Forecast, Graph
from tercet.graph.index import both_directions
from tercet.links.evidence.history import HistoryEvidence
from tercet.links.evidence.inquiry import Inquiry, Questions
from tercet.links.evidence.knowledge import Knowledge
from tercet.links.evidence.source import Cells
from tercet.links.options import TrainOptions

DAY, START, DAYS = 86_400, pd.Timestamp("2024-01-01"), 70


def events(days, seed=0):
    """Each person writes to one partner, who changes every ten days or so and replies; and rates each film once."""
    rng, rows, rated = np.random.default_rng(seed), [], set()
    partners = rng.permutation(60)
    for day in range(days):
        partners = np.where(rng.random(60) < 0.1, rng.integers(60, size=60), partners)
        for person in np.flatnonzero((rng.random(60) < 0.4) & (partners != np.arange(60))):
            rows.append((f"p{person}", "asks", f"p{partners[person]}", day))
            rows.append((f"p{partners[person]}", "answers", f"p{person}", day + 1))
        for pair in set(zip(rng.integers(60, size=8), rng.geometric(0.05, size=8) % 50, strict=True)) - rated:
            rated.add(pair)
            rows.append((f"p{pair[0]}", "rates", f"film{pair[1]}", day))
    frame = pd.DataFrame(rows, columns=["head", "relation", "tail", "day"])
    return frame.assign(date=START + pd.to_timedelta(frame.pop("day"), "D"))


@pytest.fixture(scope="module")
def story():
    return events(DAYS + 12)


def on(story, first, stop=None):
    return story[
        story.date.between(START + pd.Timedelta(days=first), START + pd.Timedelta(days=(stop or first + 1) - 1))
    ]


def triples(frame):
    return set(zip(frame["head"], frame["relation"], frame["tail"], strict=True))


@pytest.fixture(scope="module")
def run(story, tmp_path_factory):
    folder = tmp_path_factory.mktemp("forecast") / "run"
    tercet.train(on(story, 0, DAYS), out=folder, dim=16, epochs=4)
    return folder


@pytest.fixture(scope="module")
def model(run):
    return tercet.load(run)


def test_the_summary_gives_the_step_and_what_does_not_recur(model):
    summary = model.summary()
    assert summary["forecast"] == {"step": "1d", "fitted_until": "2024-03-10", "once": ["rates"]}
    assert "happens within the step" in summary["probability"]
    assert summary["evaluation"]["comparison"]["better"]


def test_known_facts_are_forecast_only_where_they_recur(model):
    rows = model.predict(
        questions=[(f"p{at}", relation, None) for at in range(20) for relation in ("asks", "rates")], top=1
    )
    known = rows.groupby("relation")["known"].mean()
    assert known["rates"] == 0
    assert known["asks"] > 0.8


def test_what_follows_is_discovered_with_its_reason(model, story):
    best = model.discover(top=15)
    assert len(triples(best) & triples(on(story, DAYS))) >= 13
    reasons = model.explain(*best.iloc[0, :3])
    assert "succession" in set(reasons["rule"])
    assert "2024-03-10" in reasons["chain"][reasons["rule"] == "succession"].iloc[0]


def test_probabilities_add_up_to_what_happens_in_the_step(model, story):
    later, expected, found = model.update(on(story, DAYS, DAYS + 10)), 0, 0
    for day in range(DAYS, DAYS + 10):
        best = later.discover(top=80, at=START + pd.Timedelta(days=day))
        expected, found = expected + best["probability"].sum(), found + len(triples(best) & triples(on(story, day)))
    assert 1 / 1.2 < expected / found < 1.2


def test_changing_a_later_fact_changes_no_earlier_score(model, story):
    first, second = on(story, DAYS), on(story, DAYS + 1)
    changed = second.assign(tail=["newcomer", *second["tail"].to_numpy()[::-1][1:]])
    changed = pd.concat([changed, changed.tail(1).assign(relation="new_relation")])
    asked = {"heads": model.entities[-20:] * 3, "relations": np.repeat(model.relations, 20)}
    then, at = model.update(first), second.date.iloc[0]
    for later in (then.update(second), then.update(changed)):
        np.testing.assert_allclose(
            later.scores(**asked, at=at)[:, : len(then.entities)], then.scores(**asked), atol=1e-4
        )
        assert np.abs(later.scores(**asked)[:, : len(then.entities)] - then.scores(**asked)).max() > 1
        ours, theirs = later.predict("p3", "asks", at=at), then.predict("p3", "asks")
        pd.testing.assert_frame_equal(ours, theirs, rtol=1e-3)


def test_an_update_trains_nothing_and_a_newcomer_is_forecast(model, tmp_path):
    grown = model.update([("newcomer", "asks", "p1", "2024-03-11")])
    assert (grown.scorer.model.entities[:-1] == model.scorer.model.entities).all()
    grown.save(tmp_path)
    assert tercet.load(tmp_path).predict("p1", "answers")["tail"][0] == "newcomer"


@pytest.mark.parametrize(
    ("at", "cause"),
    [("2024-03-10", "fitted on facts up to 2024-03-10"), ("soon", "must be a date"), ("17", "must be a date")],
)
def test_a_time_that_cannot_be_asked_at_is_refused(cli, run, at, cause):
    outcome = cli("predict", run, "--head", "p1", "--relation", "asks", "--at", at)
    assert outcome.status
    assert cause in outcome.err


def test_without_paths_an_update_trains_and_so_moves_the_fitted_span(story):
    model = tercet.train(on(story, 0, DAYS), paths=False, dim=8, epochs=1).update(on(story, DAYS + 1))
    with pytest.raises(tercet.InputError, match="fitted on facts up to 2024-03-12"):
        model.as_of("2024-03-12")


def test_a_graph_without_times_refuses_them(company):
    with pytest.raises(tercet.InputError, match="makes no forecasts"):
        company.discover(at="2024-01-01")
    with pytest.raises(tercet.InputError, match="step does not apply"):
        tercet.train([("a", "r", "b")], step="1d")


def test_queries_doubts_and_the_report_serve_a_forecast(model, run):
    answers = model.query("SELECT ?x WHERE { <p1> <asks> ?x }", top=60)
    assert answers["score"].max() == 1
    assert 0 < answers["known"].sum() < len(answers)
    assert len(model.doubts(top=3, folds=2)) == 3
    tercet.write_report(run)


def test_a_longer_step_makes_events_likelier(story, model):
    weekly = tercet.train(on(story, 0, DAYS), step="1w", dim=16, epochs=4)
    daily, longer = (each.discover("asks", top=30)["probability"].mean() for each in (model, weekly))
    assert 1.3 * daily < longer < 1
    assert (
        len(
            set(step_numbers(weekly.run.split.valid.times, 7 * DAY))
            & set(step_numbers(weekly.run.split.test.times, 7 * DAY))
        )
        == 0
    )


@pytest.mark.usefixtures("short_calibration")
def test_a_graph_too_small_for_validation_still_learns_recency(story):
    small = on(story, 0, 40)
    small = small[small.relation == "asks"].iloc[:600]
    assert "history" in tercet.train(small, dim=16, epochs=4).summary()["evidence"]["used"]


def test_holdouts_from_the_same_span_make_no_forecast(story, tmp_path):
    story.iloc[::2].to_csv(tmp_path / "train.csv", index=False)
    story.iloc[1::20].to_csv(tmp_path / "valid.csv", index=False)
    assert "forecast" not in tercet.train(tmp_path, dim=8, epochs=1, paths=False).summary()


@pytest.mark.parametrize(
    ("times", "clock", "step"),
    [
        (np.arange(0, 90 * DAY, 700), "date", "1d"),
        (np.arange(0, 3 * DAY, 5), "date", "1h"),
        (np.arange(0, 7000 * DAY, DAY), "date", "1w"),
        (pd.date_range("2001", "2020", freq="MS").to_numpy("datetime64[s]").astype(float), "date", "30d"),
        (np.arange(1950, 2020), "step", "1"),
        (np.arange(100_000), "step", "50"),
    ],
)
def test_the_step_is_chosen_from_the_times(times, clock, step):
    assert step_text(usual_step(times.astype(float), clock), clock) == step


@pytest.mark.parametrize(("text", "clock"), [("1m", "date"), ("3", "date"), ("0d", "date"), ("1d", "step")])
def test_an_unclear_step_is_refused(text, clock):
    with pytest.raises(tercet.InputError, match="step must be"):
        read_step(text, clock)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 10**6))
def test_the_counts_and_what_follows_match_their_definitions(seed):
    rng = np.random.default_rng(seed)
    facts = Facts(
        rng.integers([6, 2, 6], size=(40, 3)).astype(np.int32), rng.integers(25, size=40).astype(float)
    ).distinct()
    knowledge = Knowledge(Graph(list("abcdef"), ["r", "s"], facts, clock="step", forecast=Forecast(1, (), 25)))
    source = HistoryEvidence.fit(knowledge, TrainOptions())
    past = [
        (*fact, time)
        for fact, time in zip(both_directions(facts.triples).tolist(), np.tile(facts.times, 2), strict=True)
    ]

    follows = np.zeros((4, 4))
    for h, earlier, t, time in past:
        for later in [r for h2, r, t2, then in past if (h2, t2) == (h, t) and 0 < then - time <= 7]:
            follows[later, earlier] += 1 / (10 + sum(r == earlier for _, r, _, _ in past))
    np.testing.assert_allclose(source.follows.toarray(), follows, rtol=1e-5)

    relations, heads = np.divmod(np.arange(24), 6)
    ids = np.arange(24 * 6)
    features = source.examine(Inquiry(knowledge, Questions(heads, relations), None)).features(
        Cells(ids, ids // 6, ids % 6, ids < 0)
    )
    plain = np.zeros((3, 24, 6))
    for h, r, t, time in past:
        weight = (1 + facts.times.max() - time) ** -0.8
        plain[0, 6 * r + h, t] += weight
        plain[1, heads == h, t] += weight
        plain[2, heads == h, t] += 10 * weight * follows[:, r]
    for name, values in zip(("same", "any", "follows"), plain, strict=True):
        np.testing.assert_allclose(
            features[f"history.{name}_slow"], np.log1p(100 * values.ravel()), rtol=1e-4, atol=1e-5
        )
