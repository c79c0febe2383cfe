"""Models, losses and update rules against plain versions in float64."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from link_graphs import random_graph
from torch.nn import functional

from tercet.devices import product
from tercet.graph.index import FactIndex
from tercet.graph.split import TrainingSplit
from tercet.links.embedding import losses
from tercet.links.embedding.batches import CandidateSampler, FactBatches, KeyBatches
from tercet.links.embedding.objective import Objective
from tercet.links.embedding.optimizer import RowOptimizer
from tercet.links.embedding.recipes import choose_settings
from tercet.links.models import MODELS
from tercet.links.options import TrainOptions
from tercet.links.shards import ALONE

EXACT = {"rtol": 0, "atol": 1e-10}


def complex_score(h, r, t, _):
    (a, b), (c, d), (e, f) = (row.view(-1, 2).T for row in (h, r, t))
    return (a * c * e + a * d * f + b * c * f - b * d * e).sum()


def quaternion_score(h, r, t, _):
    (a, b, c, d), (p, q, u, v), (w, x, y, z) = (row.view(-1, 4).T for row in (h, r, t))
    return (
        (a * p - b * q - c * u - d * v) * w
        + (a * q + b * p + c * v - d * u) * x
        + (a * u - b * v + c * p + d * q) * y
        + (a * v + b * u - c * q + d * p) * z
    ).sum()


PLAIN = {
    "distmult": lambda h, r, t, _: (h * r * t).sum(),
    "complex": complex_score,
    "qmult": quaternion_score,
    "rescal": lambda h, r, t, _: h @ r.view(len(h), len(t)) @ t,
    "tucker": lambda h, r, t, model: torch.einsum("ijk,i,j,k", model.core, h, r, t),
}


def random_model(name, entities, relations, layer_norm=False):
    torch.manual_seed(0)
    model = MODELS[name](entities, relations, 8, layer_norm).double()
    for weight in model.parameters():
        weight.data.normal_(std=0.6)
    return model


def test_every_model_has_a_plain_formula():
    assert set(PLAIN) == set(MODELS)


@pytest.mark.parametrize("name", MODELS)
def test_scores_match_the_definition(name):
    model = random_model(name, 5, 3)
    heads, relations = np.array([4, 0, 2]), np.array([1, 2, 1])
    plain = [
        [PLAIN[name](model.entities[h], model.relations[r], tail, model).item() for tail in model.entities]
        for h, r in zip(heads, relations, strict=True)
    ]
    torch.testing.assert_close(model.scores(heads, relations), torch.tensor(plain, dtype=torch.float64), **EXACT)


def plain_loss(name, model, settings, batch, graph):
    """The whole objective, one score at a time, for autograd to differentiate."""
    entities, relations = model.entities, model.relations
    entity_ids, relation_ids = (
        list(range(len(table))) if rows.ids is None else rows.ids.tolist()
        for table, rows in ((entities, batch.entity_rows), (relations, batch.relation_rows))
    )
    true = {(h, 2 * r, t) for h, r, t in graph.triples.tolist()} | {
        (t, 2 * r + 1, h) for h, r, t in graph.triples.tolist()
    }
    count, main, extra = len(batch.heads), 0, 0

    def score(h, r, t):
        return PLAIN[name](model.head_norm(entities[h]), model.relation_norm(relations[r]), entities[t], model)

    def corrections(rows, ids, exempt):
        values = [0.0] * len(ids) if rows.correction is None else rows.correction.tolist()
        return torch.tensor([0 if at in exempt else c for at, c in zip(ids, values, strict=True)], dtype=torch.float64)

    for question in range(count):
        h, r = entity_ids[batch.heads[question]], relation_ids[batch.relations[question]]
        scores, used = torch.stack([score(h, r, e) for e in entity_ids]), [entities[h], relations[r]]
        if settings.strategy == "kvsall":
            labels = torch.tensor([(h, r, e) in true for e in entity_ids], dtype=torch.float64)
            main += functional.binary_cross_entropy_with_logits(scores, labels)
        else:
            t = entity_ids[batch.heads[(question + count // 2) % count]]
            assert (h, r, t) in true
            used.append(entities[t])
            answer = entity_ids.index(t)
            if settings.strategy == "negative":
                weights = corrections(batch.entity_rows, entity_ids, ()).exp() * settings.negatives / len(entities)
                weights[answer] = 0
                main += -functional.logsigmoid(scores[answer]) - (weights * functional.logsigmoid(-scores)).sum()
            else:
                main += -(scores + corrections(batch.entity_rows, entity_ids, (h, t))).log_softmax(0)[answer]
            if question < count // 2:
                scores = torch.stack([score(h, other, t) for other in relation_ids])
                shares = (scores + corrections(batch.relation_rows, relation_ids, (r,))).log_softmax(0)
                extra += -2 * settings.relation_weight * shares[relation_ids.index(r)]
        extra += settings.n3 * sum(row.abs().pow(3).sum() for row in used)
    return main, main + extra


@pytest.mark.parametrize("strategy", ["kvsall", "1vsall", "sampled", "negative"])
@pytest.mark.parametrize("name", MODELS)
def test_loss_and_gradients_match_autograd_of_the_formula(name, strategy):
    graph = random_graph(0, entities=13, relations=40 if name == "distmult" else 3)
    sizes = len(graph.entities), len(graph.relations)
    options = TrainOptions(model=name, dim=8, strategy=strategy, n3=0.03, negatives=3, bfloat16=False)
    settings = replace(
        choose_settings(options, TrainingSplit(graph)), relation_weight=0 if strategy == "kvsall" else 0.7
    )
    model = random_model(name, sizes[0], 2 * sizes[1], layer_norm=strategy == "kvsall")
    if strategy == "kvsall":
        batches = KeyBatches(graph.triples, FactIndex(graph.triples, *sizes), 5)
    else:
        batches = FactBatches(graph.triples, *sizes, 3, None if strategy == "1vsall" else 3)
    batch = next(batches.epoch(np.random.default_rng(0), ALONE))
    touched = {"entities": batch.entity_rows.ids, "relations": batch.relation_rows.ids}
    rows = [getattr(model, table).data[slice(None) if ids is None else ids] for table, ids in touched.items()]
    fast = Objective(model, settings, sizes[0])(batch, *rows, measure=True)

    reported, total = plain_loss(name, model.requires_grad_(), settings, batch, graph)
    total.backward()
    tolerance = EXACT if strategy != "negative" else {"rtol": 1e-6, "atol": 1e-6}  # its weights are float32
    torch.testing.assert_close(fast.loss, reported.detach(), **tolerance)
    for key, weight in model.named_parameters():
        gradient = fast.by_name[key]
        if touched.get(key) is not None:
            gradient = torch.zeros_like(weight).index_copy_(0, touched[key], gradient)
        torch.testing.assert_close(gradient, weight.grad, **tolerance)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.bfloat16, 1e-2)])
def test_kvsall_in_tiles_equals_kvsall_whole(monkeypatch, dtype, tolerance):
    monkeypatch.setattr(losses, "_TILE_CELLS", 1)
    torch.manual_seed(0)
    queries, candidates = (torch.randn(n, 6, dtype=torch.float64, requires_grad=True) for n in (7, 600))
    labels = torch.rand(7, 600) < 0.05
    columns, rows = labels.T.nonzero().T.numpy()
    plain = functional.binary_cross_entropy_with_logits(queries @ candidates.T, labels.double()) * 7
    fast = losses.multilabel_loss(queries.detach(), candidates.detach(), (rows, columns), dtype=dtype, measure=True)
    expected = plain.detach(), *torch.autograd.grad(plain, [queries, candidates])
    for got, wanted in zip(fast, expected, strict=True):
        assert (got - wanted).norm() <= tolerance * wanted.norm()


def test_offsets_shift_the_scores_of_the_softmax():
    torch.manual_seed(0)
    queries, candidates = (torch.randn(n, 4, dtype=torch.float64, requires_grad=True) for n in (3, 5))
    offsets, answers = torch.randn(3, 5, dtype=torch.float64), torch.tensor([4, 0, 2])
    plain = functional.cross_entropy(queries @ candidates.T + offsets, answers, reduction="sum")
    with torch.no_grad():
        fast = losses.softmax_loss(queries, candidates, answers, offsets=offsets, dtype=torch.float64, measure=True)
    torch.testing.assert_close(tuple(fast), (plain, *torch.autograd.grad(plain, [queries, candidates])), **EXACT)


def test_corrections_make_sampled_rows_stand_for_all_rows():
    rng = np.random.default_rng(0)
    occurrences = np.maximum(200 // np.arange(1, 61), 1)
    sampler, totals = CandidateSampler(occurrences, draws=8, size=20), np.zeros(60)
    for _ in range(4000):
        sampler.shuffle(rng)
        named = rng.choice(60, 8, p=occurrences / occurrences.sum())
        candidates, positions = sampler(named, rng)
        assert len(set(candidates.ids.tolist())) == 20
        assert candidates.ids[positions].tolist() == named.tolist()
        totals[candidates.ids] += candidates.correction.exp().numpy()
    np.testing.assert_allclose(totals / 4000, 1, atol=0.1)


@pytest.mark.parametrize("rows", [None, torch.tensor([4, 0, 2])])
@pytest.mark.parametrize("kind", ["adagrad", "adam"])
def test_row_updates_equal_pytorchs_even_for_transposed_gradients(kind, rows):
    torch.manual_seed(0)
    table = torch.randn(5, 19, dtype=torch.float64)
    expected = table.clone()
    part = slice(None) if rows is None else rows
    plain = table[part].clone().requires_grad_()
    theirs = {"adagrad": torch.optim.Adagrad, "adam": torch.optim.Adam}[kind]([plain], lr=0.3)
    ours = RowOptimizer({"table": table}, kind, 0.3, batch_size=1)
    for step in range(4):
        gradient = torch.randn(19, len(plain), dtype=torch.float64).T
        ours.step("table", gradient, step, rows)
        plain.grad = gradient.contiguous()
        theirs.step()
    expected[part] = plain.detach()
    torch.testing.assert_close(table, expected, **EXACT)


@pytest.mark.parametrize("rows", [0, 1, 70])
def test_the_fast_product_takes_any_layout(rows):
    torch.manual_seed(0)

    def layouts(n, m):
        return torch.randn(n, m), torch.randn(m, n).T, torch.randn(n, 2 * m)[:, ::2], torch.randn(n, m + 3)[:, 3:]

    for left in layouts(rows, 130):
        for right in layouts(130, 4100):
            torch.testing.assert_close(product(left, right).double(), left.double() @ right.double(), rtol=0, atol=1e-3)
