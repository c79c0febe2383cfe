"""The path network: its search and messages against plain loops, and what it learns."""

from collections import Counter, defaultdict

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tercet
from tercet.graph.graph import Facts, Graph
from tercet.links.evidence.catalogue import SOURCES
from tercet.links.evidence.frontier import Frontier
from tercet.links.evidence.inquiry import Questions
from tercet.links.evidence.knowledge import Knowledge
from tercet.links.evidence.path_network import PathNetwork, trained

CHAIN = 5


def plain_scores(network, graph, head, asked):
    """One question, one state and one fact at a time. A state is (entity, reached by a known answer's own fact)."""
    facts = defaultdict(list)
    for first, relation, second in graph.triples.tolist():
        facts[first].append((2 * relation, second))
        facts[second].append((2 * relation + 1, first))
    vectors, scores, width = {(head, False): network.asked_start[asked]}, {(head, False): 0.0}, int(network.width)
    for hop in range(len(network.mixing)):
        left, inboxes = width, defaultdict(list)
        for state in sorted(scores, key=lambda at: (round(100 * (np.log1p(len(facts[at[0]])) / 2 - scores[at])), at)):
            if left <= 0:
                break
            own = sorted(facts[state[0]])
            count = min(len(own), width)
            own, left = [own[step * len(own) // count] for step in range(count)], left - count
            own = [(step - step % 2 * (step // 2 in graph.undirected), end) for step, end in own]
            for step, end in own:
                attention = network.asked_attention[asked] @ network.followed_attention[step, hop]
                gate = 2 * torch.sigmoid(attention + scores[state] / 2) / Counter(s for s, _ in own)[step] ** 0.25
                message = vectors[state] * network.followed_scale[step] * network.followed_hop_scale[step, hop]
                inboxes[end, (state[0], step) == (head, asked)].append(gate * (message + network.followed_shift[step]))
        for state, messages in inboxes.items():
            sizes = torch.tensor([np.log1p(len(facts[state[0]])) - 1.5, np.log(len(messages)), 1]).float()
            news = sum(messages) / len(messages) ** 0.5 @ network.mixing[hop] + sizes @ network.counting[hop]
            vector = vectors.get(state, 0) + (news + network.asked_bias[asked]).relu()
            vectors[state] = vector / (vector.square().mean() + 1).sqrt()
            output = network.output + network.asked_output[asked]
            scores[state] = float(2 * vectors[state] @ output + 4 * network.output_bias)
    return {entity: score for (entity, is_answer), score in sorted(scores.items()) if not is_answer}


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(1, 12), st.sampled_from([(), (1,)]))
def test_a_block_of_questions_matches_plain_loops(seed, width, undirected):
    rng = np.random.default_rng(seed)
    triples = rng.integers([8, 2, 8], size=(14, 3)).astype(np.int32)
    graph = Graph(list("abcdefghi"), ["r", "s"], Facts(triples).distinct(undirected), undirected)
    network = PathNetwork(4, 3, width, seed).requires_grad_(False)
    for weight in network.parameters():
        weight += 0.1 * torch.from_numpy(rng.standard_normal(weight.shape, np.float32))
    questions = Questions(np.array([8, *rng.integers(8, size=3)]), np.array([0, 0, 1, 2]))
    cells, scores = network(Frontier(Knowledge(graph)), questions)
    for row, question in enumerate(zip(*questions, strict=True)):
        plain = plain_scores(network, graph, *question)
        assert (cells[cells // 9 == row] % 9).tolist() == list(plain)
        np.testing.assert_allclose(scores[cells // 9 == row], list(plain.values()), atol=1e-4)


def chains(count, closed):
    """Chains of relation 0 or 1, with a last step of the other. So many have relation 2 from end to end."""
    triples = []
    for number in range(count):
        first = number * (CHAIN + 1)
        triples += [(first + step, int(step == CHAIN - 1), first + step + 1) for step in range(CHAIN)]
        triples += [(first, 2, first + CHAIN)] * (number < closed)
    return np.array(triples, np.int32)


def graph_of(triples):
    return Graph([str(name) for name in range(triples.max() + 1)], ["next", "last", "ends_at"], Facts(triples))


def test_it_learns_a_chain_too_long_for_a_rule_and_finds_it_among_new_entities_known_or_not():
    network = trained(PathNetwork(6, CHAIN, 20), graph_of(chains(70, 70)), 60, np.random.default_rng(0))
    heads, size = np.array([0, CHAIN + 1]), 2 * (CHAIN + 1)
    cells, scores = network(Frontier(Knowledge(graph_of(chains(2, 1)))), Questions(heads, np.array([4, 4])))
    table = torch.full((2 * size,), -torch.inf).index_copy(0, torch.from_numpy(cells), scores).view(2, size)
    assert table.argmax(1).tolist() == (heads + CHAIN).tolist()


def test_the_best_recipe_uses_it_and_keeps_it_through_saving_and_a_new_relation(monkeypatch, tmp_path):
    for name in SOURCES.keys() - {"counts", "learned_paths"}:
        monkeypatch.delitem(SOURCES, name)
    triples = chains(200, 200)
    is_held = (triples[:, 1] == 2) & (triples[:, 0] < 100 * (CHAIN + 1))
    for part, rows in (("train", triples[~is_held]), ("valid", triples[is_held])):
        np.savetxt(tmp_path / f"{part}.tsv", rows, "e%d\tr%d\te%d")
    model = tercet.train(tmp_path, recipe="best", dim=4, epochs=1, effort=0.2)
    assert model.summary()["evidence"]["gains"]["learned_paths"] > 0.1
    model.save(tmp_path / "run")
    question = ["e0", "e6"], ["r2", "r2"]
    np.testing.assert_allclose(tercet.load(tmp_path / "run").scores(*question), model.scores(*question), atol=1e-5)
    answers = model.update([("e0", "met", "new"), ("e6", "met", "e7")]).predict("e1", "met")
    assert np.isfinite(answers.score).sum() == 10
