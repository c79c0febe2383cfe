import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from link_graphs import named, random_graph, random_split

from tercet import TercetError
from tercet.graph import index as facts
from tercet.graph.index import FactIndex
from tercet.graph.split import PARTS, Split
from tercet.links import ranking
from tercet.links.embedding.validation import Validator
from tercet.links.models import with_weights
from tercet.links.scoring.evaluation import evaluate
from tercet.links.scoring.metrics import Ranks, summarise
from tercet.links.scoring.scorer import Scorer


def brute_force(score_row, triples, true):
    """Each triple's tail rank, then its head rank, as the mean of its best and worst place."""
    ranks = []
    for h, r, t in triples:
        for given_end, backwards, answer in ((h, False, t), (t, True, h)):
            row = score_row(given_end, r, backwards)
            rivals = [score for e, score in row.items() if ((e, r, t) if backwards else (h, r, e)) not in true]
            best, worst = (1 + sum(s > row[answer] for s in rivals), 1 + sum(s >= row[answer] for s in rivals))
            ranks.append((best + worst) / 2)
    return np.array(ranks)


def assert_metrics(result, ranks):
    assert result["mrr"] == pytest.approx(np.mean(1 / ranks))
    for k in (1, 3, 10):
        assert result[f"hits@{k}"] == pytest.approx(np.mean(ranks <= k))


def tied_model(seed, graph):
    """Small whole numbers, so that scores are exact and often equal."""
    rng = torch.Generator().manual_seed(seed)
    sizes = {"entities": len(graph.entities), "relations": 2 * len(graph.relations)}
    return with_weights("distmult", {k: torch.randint(-1, 2, (n, 3), generator=rng).float() for k, n in sizes.items()})


@given(st.integers(0, 1000), st.sampled_from([1, 40, 1 << 26]))
def test_metrics_equal_brute_force_with_ties(seed, cells):
    split = random_split(seed, entities=14, facts=90, held=12)
    graph, everything = split.graph, split.triples(*PARTS)
    model = tied_model(seed, graph)
    true = set(map(tuple, everything.tolist()))

    def score_row(entity, relation, backwards):
        query = model.entities[entity] * model.relations[2 * relation + backwards]
        return dict(enumerate((model.entities @ query).tolist()))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ranking, "_MAX_CELLS", cells)
        patch.setattr(ranking, "_CHUNK_CELLS", cells)
        result = evaluate(Scorer(graph, model), split, split.test)
        steering = Validator(split.for_training(), 0).check(model)
        reported = Validator(split.for_training(), 0, also_true=split.test.triples).check(model)
    assert_metrics(result, brute_force(score_row, split.test.triples.tolist(), true))
    for row in result["by_relation"]:
        own = [triple for triple in split.test.triples.tolist() if graph.relations[triple[1]] == row["relation"]]
        assert row["triples"] == len(own)
        assert_metrics(row, brute_force(score_row, own, true))
    blind = true - set(map(tuple, split.test.triples.tolist()))
    for validated, filtered in ((reported, true), (steering, blind)):
        assert validated["mrr"] == pytest.approx(
            np.mean(1 / brute_force(score_row, split.valid.triples.tolist(), filtered))
        )


def test_evaluate_ranks_the_scores_that_users_get(measured):
    split = measured.run.split
    assert measured.run.blend is not None

    def score_row(entity, relation, backwards):
        row = measured.scores(relations=[relation], **{"tails" if backwards else "heads": [entity]})[0]
        return dict(zip(measured.entities, row.tolist(), strict=True))

    true = {triple for part in PARTS for triple in named(split, part)}
    assert_metrics(measured.evaluate(), brute_force(score_row, named(split, "test"), true))


def test_an_answer_that_is_ruled_out_is_a_miss_however_few_its_rivals():
    scores = torch.tensor([[-torch.inf] * 3, [-torch.inf, 1, -torch.inf], [0, 1, -torch.inf]])
    ranks = ranking.FilteredRanks(np.zeros(3, int), (np.arange(3), np.zeros(3, int))).ranks(scores)
    assert ranks.tolist() == [np.inf, np.inf, 2]
    one_question = Ranks(ranks, np.zeros(3, int), np.arange(3), np.full(3, 2), np.ones(3, bool), np.zeros(3, int))
    expected = {"mrr": 1 / 6, "hits@10": 1 / 3, "recall@10": 1 / 3, "auc": 1 / 6, "average_precision": 1 / 6}
    assert {name: summarise(one_question)[name] for name in expected} == pytest.approx(expected)


def test_a_nan_score_is_an_error():
    graph = random_graph(0)
    model = tied_model(0, graph)
    model.entities[3, 1] = torch.nan
    with pytest.raises(TercetError, match="NaN"):
        evaluate(Scorer(graph, model), Split(graph), graph.facts, of_training=True)


@given(st.integers(0, 1000), st.sampled_from([0, 1 << 24]))
def test_the_index_answers_like_a_set(seed, direct_keys):
    graph = random_graph(seed, facts=seed % 50)
    triples = graph.triples.tolist()
    plain = {(h, 2 * r, t) for h, r, t in triples} | {(t, 2 * r + 1, h) for h, r, t in triples}
    heads, relations = np.divmod(np.arange(11 * 6), 6)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(facts, "_MAX_DIRECT_KEYS", direct_keys)
        patch.setattr(facts, "_DIRECT_KEYS_PER_FACT", 0)
        index = FactIndex(np.concatenate([graph.triples, graph.triples[:3]]), 11, 3)
        asked, tails = index.answers(heads, relations)
    assert list(zip(heads[asked], relations[asked], tails, strict=True)) == sorted(plain)
    assert index.degrees.tolist() == [sum(h == e for h, _, _ in plain) for e in range(11)]
    assert index.role_counts(3).tolist() == [sum((r, t) == (3, e) for _, r, t in plain) for e in range(11)]
    assert index.contains(heads, relations, heads[::-1]).tolist() == [
        triple in plain for triple in zip(heads, relations, heads[::-1], strict=True)
    ]


@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from([0, 5, 40_000, 300_000])), max_size=60))
def test_blocks_hold_each_question_once_and_few_known_answers(questions):
    relations, answers = np.array(questions, np.int64).reshape(-1, 2).T
    planned = ranking.blocks(relations, 100_000, size=ranking.block_size(100_000, small=True), answers=answers)
    assert [number for block in planned for number in block] == np.argsort(relations, kind="stable").tolist()
    for block in planned:
        assert 0 < len(block) <= 32
        assert answers[block[1:]].sum() < ranking._MOST_ANSWERS
