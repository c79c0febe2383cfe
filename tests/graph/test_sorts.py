import itertools

import numpy as np
import pytest
from link_graphs import random_graph

from tercet.graph.index import FactIndex, both_directions
from tercet.graph.sorts import Sorts


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("sample", [7, 30])
def test_an_entity_suits_a_role_that_some_entity_has_beside_one_of_its_own(seed, sample, monkeypatch):
    monkeypatch.setattr("tercet.graph.sorts._SAMPLE", sample)
    graph = random_graph(seed, entities=30, relations=7, facts=20)
    roles = [{role for head, role, _ in both_directions(graph.triples) if head == entity} for entity in range(30)]
    pairs = list(itertools.product(range(30), range(14)))
    plain = [any(role in other and other & roles[entity] for other in roles) for entity, role in pairs]
    sorts = Sorts(FactIndex.of(graph))
    assert sorts.suit(*np.array(pairs).T).tolist() == plain
    assert np.stack([sorts.suited_to(role) for role in range(14)], axis=1).ravel().tolist() == plain
