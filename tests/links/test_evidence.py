"""Walks, weights, text and attributes."""

import string
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from link_graphs import COMPANY

import tercet
from tercet.graph.arrays import occur_in
from tercet.graph.graph import Facts, Graph
from tercet.graph.split import TrainingSplit
from tercet.links.evidence import encoding
from tercet.links.evidence.catalogue import SOURCES
from tercet.links.evidence.inquiry import EntityRows, Inquiry, Questions, largest
from tercet.links.evidence.knowledge import Knowledge
from tercet.links.evidence.nearness import NearnessEvidence
from tercet.links.evidence.profiles import ProfileEvidence
from tercet.links.evidence.source import Cells
from tercet.links.evidence.spectrum import leading_directions
from tercet.links.evidence.tastes import TasteEvidence
from tercet.links.evidence.text import TextEvidence
from tercet.links.evidence.walks import WalkEvidence
from tercet.links.models import with_weights
from tercet.links.options import TrainOptions
from tercet.links.scoring.exercises import even_folds, with_folds
from tercet.links.scoring.scorer import Scorer
from tercet.sparse import SparseMatrix
from tercet.text.words import Texts, words

QUICK = {"dim": 8, "epochs": 2}
seeded = settings(max_examples=20, deadline=None, derandomize=True)


def random_model(graph):
    generator = torch.Generator().manual_seed(0)
    tables = {"entities": len(graph.entities), "relations": 2 * len(graph.relations)}
    return with_weights("distmult", {name: torch.randn(rows, 4, generator=generator) for name, rows in tables.items()})


def features_of(source, graph, heads, relations):
    model, entities = random_model(graph), len(graph.entities)
    ids = np.arange(len(heads) * entities)
    inquiry = Inquiry(Knowledge(graph), Questions(heads, relations), EntityRows(model))
    findings = source.examine(inquiry)
    features = findings.features(Cells(ids, *np.divmod(ids, entities), np.isin(ids, inquiry.settled_cells)))
    for name, rows in findings.linear_rows().items():
        np.testing.assert_allclose(rows.flatten(), features[name], rtol=1e-5)
    return {name: values.reshape(len(heads), entities) for name, values in features.items()}


def small_graph(seed, undirected=()):
    """With its facts as an array over (directed relation, head, tail), and every question."""
    triples = np.random.default_rng(seed).integers([9, 2, 9], size=(14, 3)).astype(np.int32)
    graph = Graph(list("abcdefghi"), ["r", "s"], Facts(triples).distinct(undirected), undirected)
    facts = np.zeros((4, 9, 9))
    for head, relation, tail in graph.triples:
        facts[2 * relation, head, tail] = facts[2 * relation + 1, tail, head] = 1
    relations, heads = np.divmod(np.arange(36), 9)
    return graph, facts, heads, relations


def normalised(linked):
    return linked / np.sqrt(np.outer(linked.sum(1), linked.sum(1))).clip(min=1)


def made_up_words(count, rng):
    return ["".join(letters) for letters in rng.choice(list(string.ascii_lowercase), (count, 7))]


@seeded
@given(st.integers(0, 10**6), st.integers(1, 900), st.booleans())
def test_the_largest_values_are_those_of_a_sort(seed, width, transposed):
    values = torch.rand(width, 3, generator=torch.Generator().manual_seed(seed)).T
    found, places = largest(values if transposed else values.contiguous(), 5)
    assert torch.equal(found, values.sort(descending=True).values[:, :5])
    assert torch.equal(values.gather(1, places), found)


@seeded
@given(st.integers(0, 10**6))
def test_walks_match_powers_of_the_matrix(seed):
    graph, facts, heads, relations = small_graph(seed)
    step = normalised(facts.max(0))
    answers = facts[relations, heads] / facts[relations, heads].sum(1, keepdims=True).clip(min=1)
    plain = {count: np.linalg.matrix_power(step, count)[heads] for count in range(2, 6)}
    plain |= {"near_answers": answers @ step, "like_answers": answers @ step @ step}
    plain["alike"] = np.einsum("qe,qet->qt", plain[2], facts[relations])
    plain["alike_back"] = np.einsum("qe,qte->qt", plain[2], facts[relations])
    features = features_of(WalkEvidence(5), graph, heads, relations)
    for name, masses in plain.items():
        np.testing.assert_allclose(features[f"walks.{name}"], np.log1p(masses / 1e-5), rtol=1e-4)


@seeded
@given(st.integers(0, 10**6))
def test_walks_between_two_sides_match_products_of_the_matrix(seed):
    triples = np.random.default_rng(seed).integers([0, 0, 4], [4, 1, 9], size=(12, 3)).astype(np.int32)
    graph, linked = Graph(list("abcdefghi"), ["r"], Facts(triples).distinct()), np.zeros((9, 9))
    linked[triples[:, 0], triples[:, 2]] = linked[triples[:, 2], triples[:, 0]] = 1
    step, degrees, others = normalised(linked), linked.sum(1).clip(min=1), 1 - np.eye(9)
    peers = step @ step * others
    plain = {"3": peers @ step, "5": peers @ step @ step @ step, "picky": 5 * peers / np.sqrt(degrees) @ step}
    plain["even"] = (linked / degrees[:, None] @ step * others) @ step
    source = TasteEvidence.fit(Knowledge(graph), TrainOptions())
    features = features_of(source, graph, np.arange(9), (np.arange(9) >= 4).astype(int))
    for name, masses in plain.items():
        np.testing.assert_allclose(features[f"tastes.{name}"], np.log1p(masses / 1e-5), rtol=1e-4)
    for name, alone in features_of(source, graph, np.array([2]), np.array([0])).items():
        np.testing.assert_allclose(alone[0], features[name][2], rtol=1e-4, atol=1e-5)
    assert TasteEvidence.fit(Knowledge(small_graph(seed)[0]), TrainOptions()) is None


def test_more_directions_than_the_links_have_still_span_them():
    links = np.kron(np.eye(2, dtype=np.float32), np.full((50, 200), 0.01, np.float32))
    basis = leading_directions(SparseMatrix(links), 100).numpy()
    np.testing.assert_allclose(links @ basis @ basis.T, links, atol=1e-4)


def test_tastes_match_the_singular_vectors_and_the_cosines_with_other_known_answers():
    rng = np.random.default_rng(0)
    liked = rng.random((40, 30)) < np.where(np.arange(40)[:, None] % 3 == np.arange(30) % 3, 0.8, 0.02)
    users, items = np.nonzero(liked)
    graph = Graph(
        [f"e{n}" for n in range(70)], ["r"], Facts(np.stack([users, 0 * users, 40 + items], 1, dtype=np.int32))
    )
    features = features_of(TasteEvidence(3, one_sided=True), graph, np.arange(40), np.zeros(40, int))

    roots = np.sqrt(liked.sum(0))
    basis = np.linalg.svd(liked / np.sqrt(liked.sum(1))[:, None] / roots)[2][:3]
    smooth = liked / roots @ (basis.T @ basis * (1 - np.eye(30))) * roots
    np.testing.assert_allclose(0.02 * np.sinh(features["tastes.smooth"][:, 40:]), smooth, atol=2e-3)

    rows = random_model(graph).entities[40:].double().numpy()
    lengths = np.linalg.norm(rows, axis=1)
    cosines = 8 * rows @ rows.T / np.outer(lengths, lengths)
    compared = np.where(liked[:, None] & ~np.eye(30, dtype=bool), cosines, -np.inf)
    plain = {"closest": compared.max(2).clip(min=0), "crowd": np.log1p(np.exp(compared).sum(2))}
    for name, values in (plain | {"length": np.tile(lengths, (40, 1))}).items():
        np.testing.assert_allclose(features[f"tastes.{name}"][:, 40:], values, atol=1e-4)


@seeded
@given(st.integers(0, 10**6))
def test_nearness_matches_pagerank_and_counts_of_paths(seed):
    graph, facts, heads, relations = small_graph(seed)
    linked = facts.max(0)
    step, degrees = normalised(linked), linked.sum(1).clip(min=1)
    plain = {
        "common": linked @ linked,
        "paths": linked @ linked @ linked,
        "allocation": linked / degrees @ linked / 0.01,
    }
    for name, damping in (("short", 0.5), ("long", 0.95)):
        plain[name] = np.linalg.solve(np.eye(9) - damping * step, damping**2 * step @ step).clip(min=0) / 1e-8
    plain["company"] = np.tile(linked @ degrees / degrees, (9, 1))
    plain["head_company"] = plain["company"].T
    features = features_of(NearnessEvidence(300), graph, heads, relations)
    for name, values in plain.items():
        np.testing.assert_allclose(features[f"nearness.{name}"], np.log1p(values[heads]), rtol=1e-4, atol=1e-6)


@seeded
@given(st.integers(0, 10**6), st.sampled_from([(), (0,)]))
def test_profiles_match_a_ridge_regression_of_each_column_on_the_others(seed, undirected):
    graph, facts, heads, relations = small_graph(seed, undirected)
    kept = [0, 2, 3] if undirected else [0, 1, 2, 3]
    profiles = np.hstack(facts[kept])
    shared, sizes = profiles @ profiles.T, profiles.sum(1)
    overlap = (shared / (sizes[:, None] + sizes - shared).clip(min=1)) ** 2 * (1 - np.eye(9))
    features = features_of(ProfileEvidence(), graph, heads, relations)

    def check(name, forth):
        back = forth[[1, 0, 3, 2]].transpose(0, 2, 1)
        for way, values in (("forth", forth), ("back", back)):
            np.testing.assert_allclose(features[f"profiles.{name}_{way}"], values[relations, heads], atol=2e-3)

    check("votes", np.log1p(overlap @ facts / 0.03))
    penalty, fitted = 4 * sizes[sizes > 0].mean(), np.zeros_like(profiles)
    for column, target in enumerate(profiles.T):
        rest = np.delete(profiles, column, axis=1)
        fitted[:, column] = rest @ np.linalg.solve(rest.T @ rest + penalty * np.eye(len(rest.T)), rest.T @ target)
    by_relation = fitted.reshape(9, -1, 9).transpose(1, 0, 2)[[0, 0, 1, 2] if undirected else slice(None)]
    check("ease", np.arcsinh(by_relation / 0.02))


def test_a_loaded_model_inverts_nothing_until_its_facts_change(company_run, monkeypatch):
    model, inverted, work_out = tercet.load(company_run), [], ProfileEvidence.work_out
    monkeypatch.setattr(ProfileEvidence, "work_out", lambda *given: inverted.append(1) or work_out(*given))
    (source,) = [each for each in model.run.sources if isinstance(each, ProfileEvidence)]
    model.predict("mira_holt", "speaks")
    assert not inverted
    graph = model.run.graph
    for knowledge in (model.scorer.knowledge, Knowledge(graph.with_facts(graph.facts[1:]))):
        np.testing.assert_allclose(source.digest(knowledge)["kernel"], work_out(source, knowledge)["kernel"], atol=1e-6)
    assert len(inverted) == 1


def test_text_similarity_is_the_cosine_of_tf_idf():
    names = ["red fox", "red wolf", "grey wolf", "grey red hen", "grey fox"]
    graph = Graph(names, ["r"], Facts(np.array([[0, 0, 1]], np.int32)))
    counts = np.array([[word in name.split() for word in ("red", "fox", "wolf", "grey", "hen")] for name in names])
    vectors = counts * np.log(5 / counts.sum(0).clip(min=2))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    features = features_of(TextEvidence.fit(Knowledge(graph), TrainOptions()), graph, np.arange(5), np.zeros(5, int))
    np.testing.assert_allclose(features["text.whole"], np.log1p(vectors[:, :4] @ vectors[:, :4].T / 0.03), rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *[(code, "") for code in ("00123", "user_17", "/m/02mjmr", "Q42", "JFK", "_:b", "http://a.org/item/9")],
        ("http://a.org/Johnny_Cash", "johnny cash"),
        ("hasBaseTopping", "has base topping"),
        ("Café no. 12b", "cafe no"),
        ("東京都", "東京 京都 都"),
    ],
)
def test_numbers_and_codes_are_no_text(name, text):
    assert " ".join(words(Texts.of(Graph([name], ["r"], Facts())).names[0])) == text


@pytest.fixture(scope="module")
def ring():
    rng = np.random.default_rng(0)
    starts = rng.integers(600, size=1500)
    edges = pd.DataFrame({"source": starts, "target": (starts + rng.integers(1, 12, 1500)) % 600})
    with pytest.MonkeyPatch.context() as patched:
        for name in ("nearness", "profiles"):  # which say much the same as walks, and would hide their gain
            patched.delitem(SOURCES, name)
        return edges, tercet.train(edges, undirected=True, **QUICK)


def test_a_small_plain_graph_is_ranked_without_its_embedding_by_a_blend_of_all_facts(ring, tmp_path):
    model, question = ring[1], (np.arange(5), np.zeros(5, int))
    scores = model.scorer.scores(*question)
    assert not model.summary()["evidence"]["reads_embedding"]
    assert torch.equal(replace(model.scorer, model=random_model(model.run.graph)).scores(*question), scores)
    assert not torch.equal(replace(model.scorer, blend=model.run.blend).scores(*question), scores)
    assert torch.equal(next(model.scorer.blocks(*question)).embedding, model.scorer.model.scores(*question))
    model.save(tmp_path)
    torch.testing.assert_close(tercet.load(tmp_path).scorer.scores(*question), scores)
    assert len(model.update([("3", "met", "5")]).predict("3", "met")) == 10


def test_even_folds_hide_their_own_facts_and_together_ask_nearly_all(ring):
    scorer = ring[1].scorer
    folds = even_folds(scorer, TrainOptions())
    assert not any(occur_in(fold.triples, fold.scorer.graph.triples).any() for fold in folds)
    asked = np.concatenate([fold.triples for fold in folds])
    assert len(np.unique(asked, axis=0)) == len(asked) > 0.95 * len(scorer.graph.facts)


@pytest.mark.usefixtures("short_calibration")
def test_walks_lift_a_poor_embedding_and_no_paths_turns_them_off(ring):
    edges, blended = ring
    plain = tercet.train(edges, undirected=True, paths=False, **QUICK)
    assert blended.summary()["evidence"]["gains"]["walks"] > 0.05
    assert blended.evaluate()["comparison"]["better"]
    assert plain.summary()["evidence"]["used"] == []


@pytest.mark.parametrize(
    ("relations", "facts", "held_out", "folds"),
    [(1, 4000, 400, 6), (2, 4000, 400, 0), (2, 40_000, 60, 1), (2, 40_000, 0, 0), (1, 40_000, 4000, 0)],
)
def test_folds_make_up_for_few_validation_facts_and_hide_their_own(relations, facts, held_out, folds):
    drawn = np.random.default_rng(0).integers([900, relations, 900], size=(2 * facts, 3)).astype(np.int32)
    drawn, trained_on = Facts(drawn).distinct(), []
    graph = Graph([f"e{n}" for n in range(900)], ["r", "s"][:relations], drawn[:facts])
    split = TrainingSplit(graph, drawn[facts : facts + held_out])
    _, *found = with_folds(Scorer(graph, None), split, TrainOptions(), lambda _, rest: trained_on.append(rest), 1.0)
    assert len(found) == folds
    for fold, rest in zip(found, trained_on, strict=True):
        assert fold.scorer.graph is rest
        assert len(fold.triples) > 400
        assert len(rest.facts) + len(fold.triples) == facts + held_out
        assert not occur_in(fold.triples, rest.triples).any()


@pytest.fixture(scope="module")
def library():
    """Each book has one fact that its neighbours cannot tell: the topic that its blurb names. Twenty have no facts."""
    rng = np.random.default_rng(0)
    topics, fillers, topic_of = made_up_words(30, rng), made_up_words(50, rng), rng.integers(30, size=720)
    blurbs = [" ".join(rng.permutation([topics[topic], *rng.choice(fillers, 3)])) for topic in topic_of]
    facts = [(f"b{book}", "about", f"t{topic_of[book]}") for book in range(700)]
    facts += [(f"b{book}", "shelf", f"s{rng.integers(5)}") for book in range(700)]
    return facts, pd.DataFrame({"id": [f"b{book}" for book in range(720)], "blurb": blurbs}), topic_of, topics


def test_descriptions_predict_explain_and_survive_saving(library, tmp_path):
    facts, labels, topic_of, topics = library
    tercet.train(facts, labels=labels, holdout_relations=["about"], holdout=0.2, out=tmp_path, **QUICK)
    model = tercet.load(tmp_path)
    assert model.evaluate()["tails"]["mrr"] > 0.8
    best = model.predict(questions=[(f"b{book}", "about", None) for book in range(700, 720)], top=1)
    assert np.mean(best["tail"] == [f"t{topic}" for topic in topic_of[700:]]) >= 0.8
    assert "problem" not in best
    assert best["probability"].between(0, 1).all()
    assert topics[topic_of[700]] in model.explain("b700", "about", f"t{topic_of[700]}")["chain"][0]
    assert len(model.update([("b900", "new_relation", "t1")]).predict("b900", "about")) == 10


@pytest.mark.usefixtures("short_calibration")
def test_text_that_validation_does_not_support_is_dropped(library):
    facts, labels, *_ = library
    shuffled = labels.assign(blurb=np.random.default_rng(0).permutation(labels["blurb"].to_numpy()))
    model = tercet.train(facts, labels=shuffled, **QUICK)
    assert "text" in model.summary()["evidence"]["dropped"]
    assert "text" not in [source.name for source in model.run.sources]


def test_a_text_model_is_needed_only_for_training_and_new_texts(library, tmp_path, monkeypatch):
    facts, labels, topic_of, _ = library
    rng = np.random.default_rng(0)
    meanings = rng.standard_normal((31, 16))
    blurbs = made_up_words(len(labels), rng)  # no two share a word, so only the encoder can tell
    meaning_of = dict(zip(blurbs, topic_of, strict=True))

    def encode(texts, **_):
        vectors = meanings[[meaning_of.get(text, 30) for text in texts]]
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    with monkeypatch.context() as patched:
        patched.setattr(encoding, "load_encoder", lambda *_: None)
        patched.setattr("tercet.text.encoder.load_encoder", lambda *_: SimpleNamespace(encode=encode))
        grown = tercet.train(facts, labels=labels.assign(blurb=blurbs), text_model="mock", **QUICK)
        grown.update([("a new book", "shelf", "s1")]).save(tmp_path)
    model = tercet.load(tmp_path)
    assert model.predict("b705", "about")["tail"][0] == f"t{topic_of[705]}"
    assert "like meaning" in model.explain("b705", "about", f"t{topic_of[705]}")["chain"][0]


def test_a_text_model_without_text_or_files_is_refused_before_training(tmp_path):
    with pytest.raises(tercet.InputError, match="numbers or codes"):
        tercet.train([("1", "r", "2")], text_model="any")
    with pytest.raises(tercet.InputError, match=r"cannot be loaded|tercet\[text\]"):
        tercet.train(COMPANY, text_model=str(tmp_path), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_numbers_and_categories_place_an_entity_that_has_no_facts(tmp_path):
    rng = np.random.default_rng(0)
    towns = pd.DataFrame(
        {"id": range(440), "km": rng.random(440), "gauge": rng.choice(["wide", "narrow"], 440), "age": rng.random(440)}
    )
    gaps = np.abs(towns.km.to_numpy()[:, None] - towns.km.to_numpy()) + (
        towns.gauge.to_numpy()[:, None] != towns.gauge.to_numpy()
    )
    linked = (gaps < 0.02) & np.triu(rng.random((440, 440)) < 0.6, 1)
    edges = pd.DataFrame(np.argwhere(linked[:400, :400]), columns=["source", "target"])
    tercet.train(edges, undirected=True, labels=towns, out=tmp_path, **QUICK)
    model = tercet.load(tmp_path)
    best = model.predict(questions=[(str(town), "linked_to", None) for town in range(400, 440)], top=5)
    heads, tails = best["head"].astype(int), best["tail"].astype(int)
    assert (gaps[heads, tails] < 0.02).mean() > 0.7
    assert 1 / 1.4 < best["probability"].sum() / (linked | linked.T)[heads, tails].sum() < 1.4
    assert "km " in model.explain(*best.iloc[0, 1:4])["chain"][0]


@pytest.fixture(scope="module")
def ratings():
    """People watch both genres alike, and like one of them."""
    rng = np.random.default_rng(0)
    users, films = np.nonzero(rng.random((120, 60)) < 0.35)
    stars = np.where(users % 2 == films % 2, rng.integers(4, 6, len(users)), 1)
    return pd.DataFrame({"userId": users, "movieId": films, "rating": stars})


def test_a_poor_rating_is_neither_a_link_nor_recommended(ratings, tmp_path):
    tercet.train(ratings, out=tmp_path, **QUICK)
    model, poor = tercet.load(tmp_path), ratings[ratings.rating == 1]
    assert f"{len(poor):,} rows that weigh under 3" in model.summary()["weights"]
    listed = model.predict(questions=[(str(user), "linked_to", None) for user in range(120)], top=60)
    listed = listed.assign(**{end: listed[end].str.partition(":")[2].astype(int) for end in ("head", "tail")})
    assert not set(zip(listed["head"], listed["tail"], strict=True)) & set(
        zip(ratings.userId, ratings.movieId, strict=True)
    )
    best = listed.groupby("question").head(5)
    assert (best["head"] % 2 == best["tail"] % 2).mean() > 0.95
    row = model.score([(str(poor.userId.iloc[0]), "linked_to", str(poor.movieId.iloc[0]))]).iloc[0]
    assert (row["known"], row["probability"]) == (True, 0)

    disliked = (
        best.iloc[[0]].rename(columns={"head": "userId", "tail": "movieId"})[["userId", "movieId"]].assign(rating=1)
    )
    assert f"movie:{disliked.movieId.iloc[0]}" not in set(model.update(disliked).predict("user:0", top=60)["tail"])


def test_the_training_rows_decide_which_relations_have_weights(tmp_path):
    def rows(*facts):
        return pd.DataFrame(facts, columns=["head", "relation", "tail", "rating"])

    rated = [(f"u{n}", relation, f"f{n % 3}", 1 + n % 5) for n in range(10) for relation in ("saw", "bought")]
    later = rows(("u1", "saw", "f0", 1), ("u2", "bought", "f0", 5), ("u3", "knows", "u1", 1))
    rows(*rated, ("u1", "knows", "u2", 1)).to_csv(tmp_path / "train.csv", index=False)
    updated = tercet.train(tmp_path / "train.csv", holdout=0, paths=False, **QUICK).update(later).run.graph
    later.to_csv(tmp_path / "valid.csv", index=False)
    split = tercet.train(tmp_path, paths=False, **QUICK).run.split
    links = {("u2", "bought", "f0"), ("u3", "knows", "u1")}
    assert set(split.graph.named(split.valid.triples)) == links
    assert set(updated.named(updated.triples)) - set(split.graph.named(split.graph.triples)) == links
    assert ("u1", "saw", "f0") in updated.named(updated.light.triples)


@pytest.mark.usefixtures("short_calibration")
def test_weights_count_where_validation_supports_them():
    rng = np.random.default_rng(0)
    users, items = np.nonzero(
        rng.random((300, 200)) < np.where(np.arange(300)[:, None] % 10 == np.arange(200) % 10, 0.2, 0.04)
    )
    plays = pd.DataFrame({"userId": users, "songId": items, "weight": np.where(users % 10 == items % 10, 50, 1)})
    options = QUICK | {"effort": 0.002}  # the trials then read hundreds of facts, not thousands
    assert "count for more" in tercet.train(plays, **options).summary()["weights"]
    plays["weight"] = rng.permutation(plays["weight"].to_numpy())
    assert "did not help" in tercet.train(plays, **options).summary()["weights"]


@pytest.mark.usefixtures("short_calibration")
def test_min_weight_is_refused_where_it_cannot_apply(ratings):
    with pytest.raises(tercet.InputError, match="heaviest row weighs 5"):
        tercet.train(ratings, min_weight=6)
    with pytest.raises(tercet.InputError, match="no weights"):
        tercet.train(ratings, weight="none", min_weight=2)
    assert len(tercet.train(ratings, min_weight=0, paths=False, **QUICK).run.graph.facts) == len(ratings)
