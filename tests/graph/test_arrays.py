import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tercet.graph.arrays import occur_in


@given(st.integers(0, 99), st.integers(0, 8), st.sampled_from([0, 5, 200]))
def test_a_row_occurs_in_a_few_others_or_in_far_more_just_if_it_is_one_of_them(seed, count, other_count):
    rng = np.random.default_rng(seed)
    triples, others = (rng.integers([12, 3, 6], size=(rows, 3)) for rows in (count, other_count))
    assert occur_in(triples, others).tolist() == [row in others.tolist() for row in triples.tolist()]
