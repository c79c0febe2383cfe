"""Where entities are many, rows are swept in tiles and shares are estimated. Here small graphs pass for such."""

import itertools
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from link_graphs import COMPANY, triples_of

import tercet
from tercet.graph.index import both_directions
from tercet.links import completion, ranking
from tercet.links.evidence import source
from tercet.links.evidence.catalogue import SOURCES
from tercet.links.scoring import shares, sweep
from tercet.links.scoring.calibration_examples import _Noise
from tercet.links.scoring.scorer import Scorer


@pytest.fixture(scope="module", autouse=True)
def _every_graph_is_wide():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ranking, "_MOST_NARROW", 0)
        patch.setattr(source, "MOST_DENSE_ENTITIES", 0)
        for name in ("nearness", "profiles"):
            patch.delitem(SOURCES, name)
        patch.setattr(completion, "_SHORTLIST_SCORES", 0)
        patch.setattr(shares, "_SAMPLE_WIDTH", 16)
        patch.setattr(sweep, "_TILE_CELLS", 1 << 12)
        yield


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    run = tmp_path_factory.mktemp("wide") / "run"
    tercet.train(COMPANY, out=run, dim=16, epochs=10)
    model = tercet.load(run)
    assert model.scorer.is_swept
    assert model.run.blend is not None
    assert model.run.calibration.width == 16
    return model


@given(st.integers(0, 99), st.integers(1, 12), st.integers(1, 9))
def test_the_best_of_the_tiles_are_the_best_of_the_rows(seed, count, width):
    rng = np.random.default_rng(seed)
    scores = np.where(rng.random((5, 30)) < rng.random((5, 1)), -np.inf, rng.normal(size=(5, 30))).astype(np.float32)
    best = sweep.Best(5, count)
    for columns in np.split(np.arange(30), range(width, 30, width)):
        best.add(torch.from_numpy(scores[:, columns]), columns)
    plain = [(row, at) for row in range(5) for at in np.argsort(-scores[row])[:count] if scores[row, at] > -np.inf]
    rows, entities, values = best.result()
    assert list(zip(rows, entities, strict=True)) == plain
    np.testing.assert_array_equal(values, scores[rows, entities])


@given(st.integers(0, 99), st.integers(1, 9))
def test_ranks_counted_by_tile_are_those_of_whole_rows_with_ties_and_misses(seed, width):
    rng = np.random.default_rng(seed)
    scores = torch.from_numpy(rng.choice([-np.inf, 0, 1, 2], (4, 20)).astype(np.float32))
    true = np.nonzero(rng.random((4, 20)) < 0.3)
    rows, tails = (each[::2] for each in true)
    tally = ranking.Tally(scores[rows, tails], rows, true)
    for first in range(0, 20, width):
        tally.add(scores[:, first : first + width].clone(), first)
    np.testing.assert_array_equal(tally.ranks(), ranking.FilteredRanks(tails, true, rows).ranks(scores))


@pytest.mark.parametrize("data", ["company.tsv", "shop/ratings.csv", "shop/orders.csv"])
def test_a_sweep_gives_the_figures_and_answers_of_whole_rows(data, wide, monkeypatch):
    model = wide if data == COMPANY.name else tercet.train(COMPANY.parent / data, dim=8, epochs=3)
    plain = tercet.LinkPredictor(replace(model.run, calibration=None))
    facts = model.run.graph.named(model.run.graph.triples[::7])
    questions = [question for h, r, t in facts for question in ((h, r, None), (None, r, t))]
    limits = [{}, {"include_known": True}, {"seen_in_role": True}, {"candidates": model.entities[::3]}]

    def results():
        answers = [plain.predict(questions=questions, top=4, **each) for each in limits]
        return model.evaluate(last=True), answers

    monkeypatch.setattr(sweep, "_TILE_CELLS", 1 << 10)
    figures, answers = results()
    monkeypatch.setattr(Scorer, "is_swept", False)
    whole_figures, whole_answers = results()
    for part in ("heads", "tails", "embedding", "last_iterate"):
        assert figures[part] == pytest.approx(whole_figures[part], abs=1e-6)
    for swept, whole in zip(answers, whole_answers, strict=True):
        assert triples_of(swept) == triples_of(whole)
        np.testing.assert_allclose(swept["score"], whole["score"], atol=1e-4)


@pytest.mark.parametrize("blended", [True, False])
def test_the_tiles_above_some_floors_have_every_score_that_passes_and_spare_other_entities(wide, blended, monkeypatch):
    monkeypatch.setattr(sweep, "_TILE_CELLS", 24)
    scorer = wide.scorer if blended else wide.scorer.varied(blend=None)
    heads, relations = np.array([3, 40, 7]), np.array([0, 0, 5])
    whole = scorer.scores(heads, relations).numpy()
    floors = np.sort(whole)[:, -25:-23].mean(1)
    ((_, swept),) = sweep.sweeps(scorer, heads, relations)
    tiles = list(swept.above(floors))
    columns = np.concatenate([tile.columns for tile in tiles])
    (evidence,) = scorer.gather([shares.Questions(heads, relations)])
    in_any_case = {*range(8), *(evidence.cells.entities if blended else ())}
    assert sorted(columns) == sorted({*np.nonzero(whole > floors[:, None])[1], *in_any_case})
    assert len(in_any_case) < len(columns) < len(wide.entities)
    np.testing.assert_allclose(torch.cat([tile.scores for tile in tiles], 1), whole[:, columns], atol=1e-4)


def test_a_triple_has_one_score_and_probability_whatever_is_asked_with_it(wide):
    triples = list(itertools.product(wide.entities[:40:4], ["skilled_in"], wide.entities))
    together = wide.score(triples).iloc[::37].dropna(subset="probability")
    assert len(together) > 20
    for row, (head, relation, tail) in zip(together.itertuples(), triples_of(together), strict=True):
        forwards = wide.predict(head, relation, candidates=[tail], include_known=True)
        backwards = wide.predict(None, relation, tail, candidates=[head], include_known=True)
        chances = [wide.probability([(head, relation, tail)])[0], *forwards["probability"], *backwards["probability"]]
        assert chances == pytest.approx([row.probability] * 3, rel=1e-3)
        assert forwards["score"][0] == pytest.approx(row.score, abs=1e-4)


def test_an_estimated_share_is_the_softmax_over_the_candidates_the_weighted_sample_and_itself(wide):
    scorer = wide.scorer
    triples = np.array([(3, 1, tail) for tail in range(len(wide.entities))])
    (evidence,) = scorer.gather([shares.Questions(np.array([3]), np.array([2]))])
    sample, odds = shares.Columns.of(scorer.known, 2, 16), scorer.scores(np.array([3]), np.array([2]))[0].double().exp()
    counts = np.zeros(len(odds))
    counts[sample.entities] = np.exp(sample.log_weights)
    counts[evidence.cells.entities] = ~evidence.cells.known
    plain = [odds[tail] / (odds.numpy() @ np.where(np.arange(len(odds)) == tail, 1, counts)) for tail in triples[:, 2]]
    assert set(np.sign(counts - 1)) == {-1, 0, 1}
    np.testing.assert_allclose(shares.measure(scorer, triples, 16)["log_share_of_new"][0], np.log(plain), atol=2e-3)


def test_draws_from_tiles_come_at_their_stated_rates(wide):
    scorer = wide.scorer
    noise = _Noise(scorer, (0, 1), questions=4000, draws=2)
    counts = Counter(map(tuple, noise.draw(np.random.default_rng(0)).tolist()))
    triples = np.array(list(itertools.product(range(len(wide.entities)), [0, 1], range(len(wide.entities)))))
    triples = triples[~scorer.known.contains(*both_directions(triples)[: len(triples)].T)]
    rates = np.exp(noise.log_rates(triples, shares.measure(scorer, triples, 16)))
    drawn, order = np.array([counts[triple] for triple in map(tuple, triples.tolist())]), np.argsort(rates)
    by_rate = np.split(order, np.searchsorted(rates[order].cumsum(), rates.sum() * np.array([1, 2]) / 3))
    by_tail = np.array_split(np.argsort(triples[:, 2]), 2)
    for chosen in by_rate + by_tail:
        assert drawn[chosen].sum() == pytest.approx(rates[chosen].sum(), rel=0.08)
