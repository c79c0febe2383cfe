from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from link_graphs import random_graph

from tercet import InputError
from tercet.links.options import TrainOptions
from tercet.links.splitting import hold_out, split_folds


def as_sets(graph):
    return [set(map(tuple, split.tolist())) for split in (graph.train, graph.valid, graph.test)]


def mirrored_graph(seed):
    """r0 is symmetric, r3 is r1 backwards, and r2 is neither."""
    graph = random_graph(seed, entities=60, facts=200)
    images = graph.train[graph.train[:, 1] < 2, ::-1] * np.array([1, 3, 1], np.int32)
    return replace(graph, relations=[*graph.relations, "r3"], train=np.unique(np.vstack([graph.train, images]), axis=0))


@given(st.integers(0, 1000), st.sampled_from([0.1, 0.45]))
def test_a_split_keeps_every_name_in_training_and_mirror_images_together(seed, share):
    graph = mirrored_graph(seed)
    train, valid, test = parts = as_sets(hold_out(graph, TrainOptions(seed=seed, holdout=share)))
    whole = as_sets(graph)[0]
    assert train | valid | test == whole
    assert sum(map(len, parts)) == len(whole)
    assert all(0.07 * len(whole) < len(part) <= share * len(whole) for part in (valid, test))
    assert {e for h, _, t in train for e in (h, t)} == {e for h, _, t in whole for e in (h, t)}
    assert {r for _, r, _ in train} == {0, 1, 2, 3}
    for part in parts:
        assert all((t, 3 * r, h) in part for h, r, t in part if r < 2)


def test_the_seed_alone_fixes_the_split():
    graph = mirrored_graph(0)
    first, shuffled, other = (
        as_sets(hold_out(replace(graph, train=train), TrainOptions(seed=seed)))
        for train, seed in ((graph.train, 1), (graph.train[::-1], 1), (graph.train, 2))
    )
    assert first == shuffled != other


def test_holdouts_can_be_capped_and_limited_to_relations():
    graph = hold_out(mirrored_graph(0), TrainOptions(holdout=0.4, holdout_limit=7, holdout_relations=["r2"]))
    assert graph.valid[:, 1].tolist() == graph.test[:, 1].tolist() == [2] * 7
    with pytest.raises(InputError, match="unknown relation 'r9'"):
        hold_out(mirrored_graph(0), TrainOptions(holdout_relations=["r9"]))


def test_given_splits_stay_and_missing_validation_facts_come_from_training():
    graph = random_graph(0, facts=150, held=8)
    assert as_sets(hold_out(graph, TrainOptions())) == as_sets(graph)
    train, valid, test = as_sets(hold_out(replace(graph, valid=graph.valid[:0]), TrainOptions()))
    assert valid
    assert [train | valid, test] == as_sets(graph)[::2]


def test_folds_test_each_fact_once():
    graph = mirrored_graph(0)
    whole, folds = as_sets(graph)[0], [as_sets(fold) for fold in split_folds(graph, TrainOptions(), 4)]
    assert sorted(triple for _, _, test in folds for triple in test) == sorted(whole)
    assert all(train | valid == whole - test and not train & valid for train, valid, test in folds)
