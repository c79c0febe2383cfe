"""Models, losses and update rules against plain versions in float64."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from link_graphs import random_graph
from torch.nn import functional

from tercet.devices import product
from tercet.graph.split import TrainingSplit
from tercet.links.embedding import losses, recipes
from tercet.links.embedding.batches import Batch, RelationSampler
from tercet.links.embedding.course import Course
from tercet.links.embedding.groups import plan_groups
from tercet.links.embedding.objective import RELATION_STRIDE, Objective, Oversampling
from tercet.links.embedding.optimizer import RowOptimizer
from tercet.links.embedding.partition import Bucket, Partition
from tercet.links.embedding.recipes import choose_settings
from tercet.links.models import MODELS
from tercet.links.options import TrainOptions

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


@pytest.mark.parametrize("name", sorted(set(MODELS) - {"tucker"}))
def test_a_reciprocal_gives_a_fact_turned_round_the_same_score(name):
    model = random_model(name, 2, 1)
    (h, t), (r,) = model.entities, model.relations
    torch.testing.assert_close(PLAIN[name](t, model.reciprocal(r), h, model), PLAIN[name](h, r, t, model), **EXACT)


def plain_loss(name, model, settings, batch, graph, oversampling, warmth):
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

    def rivals(question, t):
        """Each with the log of how many entities it stands for."""
        if batch.groups is None:
            return [(e, 0.0) for e in entity_ids if e != t]
        places, correction = (each[question * len(each) // count].tolist() for each in batch.groups)
        return [(entity_ids[at], c) for at, c in zip(places, correction, strict=True) if entity_ids[at] != t]

    def head_start(h, e):
        return oversampling.log_factor if oversampling and h < oversampling.first <= e else 0.0

    stride = 1 if batch.groups is None else RELATION_STRIDE
    for question in range(count):
        h, r = entity_ids[batch.heads[question]], relation_ids[batch.relations[question]]
        extra += settings.n3 * (entities[h].abs().pow(3).sum() + warmth * relations[r].abs().pow(3).sum())
        if settings.strategy == "kvsall":
            labels = torch.tensor([(h, r, e) in true for e in entity_ids], dtype=torch.float64)
            main += functional.binary_cross_entropy_with_logits(
                torch.stack([score(h, r, e) for e in entity_ids]), labels
            )
            continue
        t = entity_ids[batch.heads[(question + count // 2) % count]]
        assert (h, r, t) in true
        extra += settings.n3 * entities[t].abs().pow(3).sum()
        if settings.strategy == "negative":
            others = sum(math.exp(c) * functional.logsigmoid(-score(h, r, e)) for e, c in rivals(question, t))
            main -= functional.logsigmoid(score(h, r, t)) + others * settings.negatives / len(entities)
        else:
            itself = [(h, 0.0)] if batch.groups is not None and h != t else []
            scores = [score(h, r, e) + c + head_start(h, e) for e, c in [(t, 0.0), *rivals(question, t), *itself]]
            main -= torch.stack(scores).log_softmax(0)[0]
        if question in range(0, count // 2, stride):
            given = batch.relation_rows.correction
            corrections = [0.0] * len(relation_ids) if given is None else given.tolist()
            scores = [score(h, other, t) + c * (other != r) for other, c in zip(relation_ids, corrections, strict=True)]
            extra -= 2 * stride * settings.relation_weight * torch.stack(scores).log_softmax(0)[relation_ids.index(r)]
    return main, main + extra


@pytest.mark.parametrize("strategy", ["kvsall", "1vsall", "sampled", "negative"])
@pytest.mark.parametrize("name", MODELS)
def test_loss_and_gradients_match_autograd_of_the_formula(name, strategy, monkeypatch):
    monkeypatch.setattr(recipes, "_GROUP", 3)  # so that a small batch has several groups
    graph = random_graph(0, entities=13, relations=40 if name == "distmult" else 3)
    options = TrainOptions(model=name, dim=8, strategy=strategy, n3=0.03, negatives=3, batch_size=6, bfloat16=False)
    settings = replace(
        choose_settings(options, TrainingSplit(graph)), relation_weight=0 if strategy == "kvsall" else 0.7
    )
    model = random_model(name, len(graph.entities), 2 * len(graph.relations), layer_norm=strategy == "kvsall")
    epoch = Course.of(TrainingSplit(graph), settings).batches.epoch(np.random.default_rng(0))
    batch = max((each for each in epoch if isinstance(each, Batch)), key=lambda each: len(each.heads))
    touched = {"entities": batch.entity_rows.ids, "relations": batch.relation_rows.ids}
    objective = Objective(model, settings, len(graph.entities))
    objective.oversampling, objective.warmth = Oversampling(7, 0.9) if name == "complex" else None, 0.6
    fast = objective(batch, measure=True)

    reported, total = plain_loss(name, model.requires_grad_(), settings, batch, graph, objective.oversampling, 0.6)
    total.backward()
    torch.testing.assert_close(fast.loss, reported.detach(), **EXACT)
    for key, weight in model.named_parameters():
        gradient = fast.by_name[key]
        if touched.get(key) is not None:
            gradient = torch.zeros_like(weight).index_copy_(0, touched[key], gradient)
        torch.testing.assert_close(gradient, weight.grad, **EXACT)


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


def test_corrections_make_sampled_relations_stand_for_all():
    rng = np.random.default_rng(0)
    uses = np.maximum(200 // np.arange(1, 61), 1)
    sampler, totals = RelationSampler(uses, draws=8, most=8), np.zeros(120)
    for _ in range(1500):
        named = rng.choice(120, 8, p=uses.repeat(2) / (2 * uses.sum()))
        candidates, positions = sampler(named, rng)
        assert len(set(candidates.ids.tolist())) == 72
        assert candidates.ids[positions].tolist() == named.tolist()
        totals[candidates.ids] += candidates.correction.exp().numpy()
    np.testing.assert_allclose(totals / 1500, 1, atol=0.1)


def test_corrections_make_a_groups_rivals_stand_for_all_entities():
    rng = np.random.default_rng(0)
    heads, tails = rng.zipf(1.5, 48_000) % 30, 20 + rng.zipf(2, 48_000) % 5
    triples = np.stack([heads, rng.permutation(48_000) % 2, tails], 1)
    rivals, corrections, relations = plan_groups(Bucket(triples), 8, 6, Partition(30), rng)
    for relation in range(4):
        chosen = relations[..., 0] == relation
        totals = np.bincount(rivals[chosen].ravel(), np.exp(corrections[chosen]).ravel())
        np.testing.assert_allclose(totals / chosen.sum(), np.ones(30), atol=0.15)


def test_adagrad_by_row_divides_by_the_root_of_a_rows_mean_squares():
    torch.manual_seed(0)
    table, rows = torch.randn(5, 19, dtype=torch.float64), torch.tensor([4, 0, 2])
    expected, squares = table.clone(), 0.2
    optimizer = RowOptimizer({"table": table}, "adagrad", 0.3, batch_size=1, by_row={"table": 0.2})
    for step in range(4):
        gradient = torch.randn(3, 19, dtype=torch.float64)
        squares = squares + (gradient**2).mean(1, keepdim=True)
        expected[rows] -= 0.3 * gradient / squares.sqrt()
        optimizer.step("table", gradient, step, rows)
    torch.testing.assert_close(table, expected, **EXACT)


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
