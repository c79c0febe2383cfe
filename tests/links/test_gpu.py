"""On a CUDA card, or on a simulated one where there is none."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from link_graphs import COMPANY, named, triples_of
from simulated_card import simulated_card

import tercet
from tercet.graph.graph import Facts, Graph
from tercet.graph.split import TrainingSplit
from tercet.links import ranking
from tercet.links.embedding.recipes import choose_settings
from tercet.links.evidence import encoding, source
from tercet.links.evidence.catalogue import SOURCES
from tercet.links.options import TrainOptions
from tercet.links.scoring import blend_fitting, shares, sweep

SHOP, MEMBERS = COMPANY.parent / "shop", COMPANY.parent / "members"
QUICK = {"dim": 8, "epochs": 2}
DESCRIBED = {"labels": MEMBERS / "nodes.csv", "text_model": "mock"}
GRAPHS = {
    "facts": (COMPANY, {}, {"constants", "likeness", "walks", "nearness", "profiles", "text"}),
    "ratings": (SHOP / "ratings.csv", {}, {"tastes", "weights"}),
    "events": (SHOP / "orders.csv", {}, {"history"}),
    "attributes": (
        MEMBERS / "edges.csv",
        DESCRIBED,
        {"attributes", "sentences"},
    ),
}


@pytest.fixture
def every_source(monkeypatch, short_fits):
    def encode(texts, **_):
        return np.stack([np.random.default_rng(len(text)).normal(size=8) / 3 for text in texts])

    monkeypatch.setattr(blend_fitting, "_is_supported", lambda *_: True)
    monkeypatch.setattr(blend_fitting, "_is_clearly_worse", lambda *_: False)
    monkeypatch.setattr(encoding, "load_encoder", lambda *_: None)
    monkeypatch.setattr("tercet.text.encoder.load_encoder", lambda *_: SimpleNamespace(encode=encode))


def assert_answers_alike(model, cpu):
    facts = named(cpu.run.split, "test")[:8]
    questions = [question for h, r, t in facts for question in ((h, r, None), (None, r, t))]
    for call in (
        lambda each: each.score(facts)[["score", "probability"]],
        lambda each: each.predict(questions=questions, top=2, seen_in_role=True)[["probability"]],
        lambda each: each.predict(facts[0][0], None, facts[0][2], include_known=True)[["score"]],
        lambda each: each.discover(facts[0][1], top=5)[["probability"]],
    ):
        pd.testing.assert_frame_equal(call(model), call(cpu), atol=2e-3)
    assert model.evaluate(last=True)["mrr"] == pytest.approx(cpu.evaluate()["mrr"], abs=2e-3)


def test_a_run_scores_alike_on_either_device(company_run, card):
    cpu, gpu = (tercet.load(company_run, device) for device in ("cpu", "cuda"))
    facts = named(cpu.run.split, "test")
    np.testing.assert_allclose(gpu.probability(facts), cpu.probability(facts), atol=1e-4)
    assert gpu.evaluate(last=True)["mrr"] == pytest.approx(cpu.evaluate()["mrr"], abs=1e-3)


@pytest.mark.parametrize("graph", GRAPHS)
def test_a_run_from_a_card_answers_alike_on_the_cpu(graph, every_source, card, tmp_path):
    data, options, sources = GRAPHS[graph]
    model = tercet.train(data, out=tmp_path, device="cuda", effort=0.1, **QUICK, **options)
    assert sources <= {each.name for each in model.run.sources}
    assert_answers_alike(model, tercet.load(tmp_path, "cpu"))


def test_so_does_a_wide_graphs(monkeypatch, short_fits, card, tmp_path):
    monkeypatch.setattr(ranking, "_MOST_NARROW", 0)
    monkeypatch.setattr(source, "MOST_DENSE_ENTITIES", 0)
    monkeypatch.delitem(SOURCES, "nearness")
    monkeypatch.setattr(shares, "_SAMPLE_WIDTH", 16)
    monkeypatch.setattr(sweep, "_CARD_TILE_CELLS", 1 << 12)
    model = tercet.train(COMPANY, out=tmp_path, device="cuda", **QUICK)
    assert model.scorer.is_swept
    assert_answers_alike(model, tercet.load(tmp_path, "cpu"))


def test_queries_updates_and_exports_on_a_card(company_run, company, card, tmp_path):
    model, query = tercet.load(company_run, "cuda"), "SELECT ?x { <ada_lind> <lives_in> ?y . ?x <lives_in> ?y }"
    pd.testing.assert_frame_equal(model.query(query), company.query(query), atol=1e-3)
    for name, each in (("card.tsv", model), ("cpu.tsv", company)):
        each.export(tmp_path / name)
    assert (tmp_path / "card.tsv").read_bytes() == (tmp_path / "cpu.tsv").read_bytes()
    new = [("newcomer", "lives_in", company.predict("ada_lind", "lives_in")["tail"][0])]
    model.update(new).save(tmp_path / "run")
    assert tercet.load(tmp_path / "run", "cpu").score(new)["known"].all()


def test_doubts_and_the_best_recipe_on_a_card(every_source, card):
    chain = [(f"e{at}", f"r{step}", f"e{at + step}") for at in range(100) for step in (1, 2)]
    model = tercet.train(chain, device="cuda", recipe="best", effort=0.02, **QUICK)
    assert "learned_paths" in [each.name for each in model.run.sources]
    assert sorted(triples_of(model.doubts(folds=2))) == sorted(chain)


@pytest.mark.parametrize("strategy", ["1vsall", "sampled", "kvsall", "negative"])
def test_training_agrees_with_the_cpu(strategy, short_fits, card, tmp_path):
    options = QUICK | {"strategy": strategy, "optimizer": "adam", "bfloat16": False, "batch_size": 64, "paths": False}
    tercet.train(COMPANY, out=tmp_path, device="cuda", **options)
    cpu = tercet.train(COMPANY, device="cpu", **options)
    torch.testing.assert_close(
        tercet.load(tmp_path, "cpu").scorer.model.entities, cpu.scorer.model.entities, rtol=0, atol=1e-3
    )


def test_a_card_is_spared_the_savings_that_a_cpu_makes_on_a_large_graph():
    def sizes(facts):
        graph = Graph(list(map(str, range(2000))), ["r", "s"], Facts(np.broadcast_to(np.int32(0), (facts, 3))))
        chosen = (choose_settings(TrainOptions(), TrainingSplit(graph), torch.device(name)) for name in ("cpu", "cuda"))
        return [(each.batch_size, each.dim, each.negatives) for each in chosen]

    assert sizes(300_000) == [(736, 256, 80)] * 2
    assert sizes(4_000_000) == [(2048, 128, 32), (2656, 128, 80)]


def test_a_card_is_asked_for_the_memory_of_the_tables_that_stay_on_it():
    with simulated_card(free_bytes=5e6), pytest.raises(tercet.TercetError, match=r"cuda has 0.0 GB free.*--no-paths"):
        tercet.train(COMPANY, device="cuda", **QUICK)


def test_no_table_of_scores_or_masses_leaves_the_card(company_run):
    with simulated_card() as card:
        model = tercet.load(company_run, "cuda")
        assert model.scorer.is_dense
        model.evaluate()
        model.probability(named(model.run.split, "test")[:5])
    assert card.fetched
    assert not [shape for shape in card.fetched if len(shape) == 2 and len(model.entities) in shape]


@pytest.mark.parametrize(
    "mistake",
    [
        lambda host, there: there.numpy(),
        lambda host, there: host + there[:],
        lambda host, there: host[there.long()],
        lambda host, there: there.index_select(0, host.long()),
        lambda host, there: there.__setitem__(host.long(), host),
        lambda host, there: there.normal_(generator=torch.Generator()),
    ],
)
def test_the_simulated_card_refuses_what_cuda_does(mistake):
    mistake(torch.ones(2), torch.ones(2))
    with simulated_card(), pytest.raises((RuntimeError, TypeError), match=r"device|card"):
        mistake(torch.ones(2), torch.ones(2).to("cuda"))
