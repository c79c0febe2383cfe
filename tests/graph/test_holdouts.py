from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from link_graphs import random_graph, random_split

from tercet import InputError
from tercet.graph.graph import Facts
from tercet.graph.holdouts import HoldoutRule, hold_out, split_folds
from tercet.graph.split import PARTS, Split


def rule(**given):
    return HoldoutRule(**{"share": 0.1, "limit": 10_000, "seed": 0} | given)


def as_sets(split):
    return [set(map(tuple, split.triples(part).tolist())) for part in PARTS]


def mirrored_split(seed):
    """r0 is symmetric, r3 is r1 backwards, and r2 is neither."""
    graph = random_graph(seed, entities=60, facts=200)
    images = graph.triples[graph.triples[:, 1] < 2, ::-1] * np.array([1, 3, 1], np.int32)
    facts = Facts(np.unique(np.vstack([graph.triples, images]), axis=0))
    return Split(replace(graph, relations=[*graph.relations, "r3"], facts=facts))


@given(st.integers(0, 1000), st.sampled_from([0.1, 0.45]))
def test_a_split_keeps_every_name_in_training_and_mirror_images_together(seed, share):
    split = mirrored_split(seed)
    train, valid, test = parts = as_sets(hold_out(split, rule(seed=seed, share=share)))
    whole = as_sets(split)[0]
    assert train | valid | test == whole
    assert sum(map(len, parts)) == len(whole)
    assert all(0.07 * len(whole) < len(part) <= share * len(whole) for part in (valid, test))
    assert {e for h, _, t in train for e in (h, t)} == {e for h, _, t in whole for e in (h, t)}
    assert {r for _, r, _ in train} == {0, 1, 2, 3}
    for part in parts:
        assert all((t, 3 * r, h) in part for h, r, t in part if r < 2)


def test_the_seed_alone_fixes_the_split():
    graph = mirrored_split(0).graph
    first, shuffled, other = (
        as_sets(hold_out(Split(graph.with_facts(train)), rule(seed=seed)))
        for train, seed in ((graph.facts, 1), (graph.facts[::-1], 1), (graph.facts, 2))
    )
    assert first == shuffled != other


def test_holdouts_can_be_capped_and_limited_to_relations():
    split = hold_out(mirrored_split(0), rule(share=0.4, limit=7, relations=["r2"]))
    assert split.valid.triples[:, 1].tolist() == split.test.triples[:, 1].tolist() == [2] * 7
    with pytest.raises(InputError, match="unknown relation 'r9'"):
        hold_out(mirrored_split(0), rule(relations=["r9"]))


def test_given_splits_stay_and_missing_validation_facts_come_from_training():
    split = random_split(0, facts=150, held=8)
    assert as_sets(hold_out(split, rule())) == as_sets(split)
    train, valid, test = as_sets(hold_out(replace(split, valid=split.valid[:0]), rule()))
    assert valid
    assert [train | valid, test] == as_sets(split)[::2]


def test_folds_test_each_fact_once():
    split = mirrored_split(0)
    whole, folds = as_sets(split)[0], [as_sets(fold) for fold in split_folds(split, rule(), 4)]
    assert sorted(triple for _, _, test in folds for triple in test) == sorted(whole)
    assert all(train | valid == whole - test and not train & valid for train, valid, test in folds)


def dated(times):
    graph = random_graph(0, entities=30, facts=400)
    return Split(replace(graph, facts=Facts(graph.triples[: len(times)], np.array(times, float)), clock="step"))


@given(st.lists(st.integers(0, 20), min_size=30, max_size=300).filter(lambda times: len(set(times)) > 2))
def test_a_dated_graph_is_split_by_time_and_no_moment_is_divided(times):
    split = hold_out(dated(times), rule())
    train, valid, test = (split.part(part).times for part in PARTS)
    assert train.max() < valid.min() <= valid.max() < test.min()
    assert sorted([*train, *valid, *test]) == sorted(times)


def test_a_split_by_time_holds_out_the_share_asked_for():
    split = hold_out(dated(np.arange(300) // 3), rule())
    assert (len(split.valid), len(split.test), split.holdout.by) == (30, 30, "time")
    assert len(hold_out(dated(np.arange(300)), rule(share=0)).graph.facts) == 300


def test_facts_that_all_have_one_time_are_split_by_seed():
    assert hold_out(dated([5] * 300), rule()).holdout.by == "seed"


def test_the_share_of_a_draw_counts_the_facts_that_were_put_back():
    leaves = np.arange(1, 2001, dtype=np.int32)
    graph = random_graph(0, entities=60, facts=2000)
    spokes = np.stack([leaves + 59, 0 * leaves, 0 * leaves], axis=1)
    graph = replace(graph, entities=list(map(str, range(2060))), facts=Facts(np.vstack([graph.triples, spokes])))
    split = hold_out(Split(graph), rule())
    assert split.holdout.valid_share == pytest.approx(len(split.valid) / (len(graph.facts) - 2000), rel=0.15)


def test_what_training_receives_cannot_reach_a_test_fact():
    split = hold_out(mirrored_split(0), rule())
    training = split.for_training()
    assert set(vars(training)) == {"graph", "valid", "holdout"}
    assert not as_sets(split)[2] & set(map(tuple, [*training.graph.triples.tolist(), *training.valid.triples.tolist()]))
