"""A few held-out facts must not decide more than they can show."""

import numpy as np
import pytest
import torch

from tercet.graph.graph import Facts, Graph
from tercet.graph.split import TrainingSplit
from tercet.links.embedding.validation import Validator
from tercet.links.scoring.blend_fitting import _is_clearly_worse, _Trial


@pytest.mark.parametrize(("repeats", "is_dropped"), [(15, False), (1500, True)])
def test_a_blend_that_ranks_a_twentieth_worse_is_dropped_only_on_enough_questions(repeats, is_dropped):
    blend, embedding = (
        _Trial(None, 1 / torch.tensor(ranks * repeats))
        for ranks in ([1, 2, 1, 3, 2, 4, 1, 2], [2, 1, 2, 1, 1, 4, 2, 1.5])
    )
    assert 0.9 < blend.reciprocal_ranks.mean() / embedding.reciprocal_ranks.mean() < 0.97
    assert _is_clearly_worse(blend, embedding) == is_dropped


@pytest.mark.parametrize(("new", "used"), [(2, 52), (30, 30)])
def test_events_that_recur_are_validated_on_only_where_new_ones_are_too_few(new, used):
    pairs = np.array([(user, 0, 100 + user % 7) for user in range(50 + new)], np.int32)
    graph = Graph([str(at) for at in range(107)], ["buys"], Facts(pairs[:50], np.zeros(50)))
    assert len(Validator(TrainingSplit(graph, Facts(pairs, np.ones(len(pairs)))), 0).triples) == used
