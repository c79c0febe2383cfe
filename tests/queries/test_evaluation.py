"""Generated queries, BetaE's format, and the metrics of both."""

import gzip
import json
import pickle
from collections import Counter, defaultdict
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

import tercet
from tercet import InputError
from tercet.graph.graph import Facts
from tercet.io.betae import open_folder, write_graph
from tercet.links.queries.published import Alignment, read_cases
from tercet.links.queries.shapes import SHAPES, generate
from tercet.links.queries.tree import And, Entity, Not, Or, Step, outline


def plain_answers(node, facts, size):
    match node:
        case Entity(id):
            return {id}
        case Step(source, relation):
            heads = plain_answers(source, facts, size)
            pairs = ((h, t)[:: -1 if relation % 2 else 1] for h, r, t in facts if r == relation // 2)
            return {tail for head, tail in pairs if head in heads}
        case Not(part):
            return set(range(size)) - plain_answers(part, facts, size)
    return (set.union if isinstance(node, Or) else set.intersection)(
        *(plain_answers(p, facts, size) for p in node.parts)
    )


def as_sparql(node, variable, model):
    match node:
        case Step(source, relation):
            anchored = isinstance(source, Entity)
            head = f"<{model.entities[source.id]}>" if anchored else f"{variable}y"
            step = f"{head} {'^' * (relation % 2)}<{model.relations[relation // 2]}> {variable} . "
            return step if anchored else step + as_sparql(source, head, model)
        case Not(part):
            return f"FILTER NOT EXISTS {{ {as_sparql(part, variable, model)} }} "
    parts = [as_sparql(part, variable, model) for part in node.parts]
    return "".join(parts) if isinstance(node, And) else " UNION ".join(f"{{ {part} }}" for part in parts)


def as_betae(node, ids):
    match node:
        case Entity(id):
            return ids[id]
        case Step(source) | Not(source):
            below, last = as_betae(source, ids), node.relation if isinstance(node, Step) else -2
            return (below[0], (*below[1], last)) if isinstance(source, Step) else (below, (last,))
    return (*(as_betae(part, ids) for part in node.parts), *([(-1,)] if isinstance(node, Or) else []))


@pytest.fixture(scope="module")
def cases(company):
    return generate(company.run.split, "test", list(SHAPES), 4, 0)


@pytest.fixture
def folder(company, cases, tmp_path):
    """The company's graph and generated queries in BetaE's format, with the entities numbered backwards."""
    graph, path = company.run.graph, tmp_path / "set"
    path.mkdir()
    ids = list(range(len(graph.entities)))[::-1]
    queries, easy, hard = defaultdict(set), defaultdict(set), defaultdict(set)
    for case in cases:
        queries[case.shape].add(query := as_betae(case.tree, ids))
        easy[query], hard[query] = ({ids[id] for id in answers} for answers in (case.easy, case.hard))
    pickles = {
        "id2ent": dict(zip(ids, graph.entities, strict=True)),
        "id2rel": dict(enumerate(sign + name for name in graph.relations for sign in "+-")),
        "test-queries": queries,
        "test-easy-answers": easy,
        "test-hard-answers": hard,
    }
    for name, value in pickles.items():
        (path / f"{name}.pkl.gz").write_bytes(gzip.compress(pickle.dumps(value)))
    for split in ("train", "valid", "test"):
        rows = ((ids[h], 2 * r, ids[t]) for h, r, t in company.run.split.triples(split))
        (path / f"{split}.txt").write_text("".join(f"{h}\t{r}\t{t}\n{t}\t{r + 1}\t{h}\n" for h, r, t in rows))
    return path


@pytest.mark.parametrize("split", ["valid", "test"])
def test_hard_answers_are_just_those_that_need_the_split(company, split):
    graph = company.run.graph
    earlier = [*graph.triples.tolist(), *(company.run.split.triples("valid").tolist() if split == "test" else [])]
    cases = generate(company.run.split, split, list(SHAPES), 5, 1)
    assert Counter(case.shape for case in cases) == dict.fromkeys(SHAPES, 5)
    assert len({case.tree for case in cases}) == len(cases)
    for shape, tree, easy, hard in cases:
        assert outline(tree) == outline(SHAPES[shape])
        assert set(easy) == plain_answers(tree, earlier, len(graph.entities))
        true = plain_answers(tree, earlier + company.run.split.triples(split).tolist(), len(graph.entities))
        assert set(hard) == true - set(easy) != set()


def test_validation_queries_depend_on_the_seed_and_not_on_the_test_split(company):
    def trees(split, seed):
        return [case.tree for case in generate(split, "valid", ["2p", "pin"], 5, seed)]

    split = company.run.split
    assert trees(split, 0) == trees(replace(split, test=Facts()), 0) != trees(split, 1)


@pytest.fixture(scope="module")
def generated(company):
    return company.evaluate_queries(per_shape=4)


def test_metrics_are_those_of_the_scores_that_query_gives(company, cases, generated):
    by_shape = defaultdict(list)
    for shape, tree, easy, hard in cases:
        frame = company.query(f"SELECT ?x {{ {as_sparql(tree, '?x', company)} }}", top=1000)
        scores = frame.set_index("answer")["score"].reindex(company.entities, fill_value=0).tolist()
        rivals = [score for id, score in enumerate(scores) if id not in {*easy, *hard}]
        ranks = [1 + sum((rival > scores[id]) + (rival == scores[id]) / 2 for rival in rivals) for id in hard]
        by_shape[shape].append([np.mean([1 / rank for rank in ranks]), np.mean([rank <= 3 for rank in ranks])])
    plain = np.array([np.mean(rows, 0) for rows in by_shape.values()])
    np.testing.assert_allclose([[row["mrr"], row["hits@3"]] for row in generated["by_shape"]], plain, atol=2e-3)
    means = [generated["mrr"], generated["positive"]["mrr"], generated["negation"]["mrr"]]
    assert means == pytest.approx([plain[:, 0].mean(), plain[:9, 0].mean(), plain[9:, 0].mean()], abs=1e-3)
    assert generated["mrr"] > 0.25


def test_a_folder_gives_the_metrics_of_the_same_queries_generated(company, folder, generated):
    read = company.evaluate_queries(folder)
    assert read["by_shape"] == [pytest.approx(row, abs=2e-3) for row in generated["by_shape"]]


def test_a_folders_graph_is_written_by_name_without_inverses(company, folder, tmp_path):
    write_graph(folder, tmp_path / "graph")
    for split in ("train", "valid", "test"):
        ids = company.run.split.triples(split)
        facts = {(company.entities[h], company.relations[r], company.entities[t]) for h, r, t in ids}
        assert set(tercet.read_triples(tmp_path / "graph" / f"{split}.tsv")) == facts
    with pytest.raises(InputError, match="new or empty"):
        write_graph(folder, tmp_path / "graph")


def test_a_run_trained_on_the_folder_as_it_is_can_be_ranked(folder):
    model = tercet.train(folder, dim=32, epochs=8, paths=False, device="cpu")
    assert model.evaluate_queries(folder)["mrr"] > 0.25
    (folder / "train.txt").write_text("0 0 0\n")
    with pytest.raises(InputError, match="other id triples"):
        model.evaluate_queries(folder)


def test_unions_restated_by_de_morgans_law_are_skipped(company, folder):
    neither = (0, (0, -2)), (1, (0, -2))
    queries = {(0, (0,)), (neither, (-2,)), (neither, (-2, 0))}
    (folder / "test-queries.pkl.gz").write_bytes(pickle.dumps({"shape": queries}))
    (folder / "test-hard-answers.pkl.gz").write_bytes(pickle.dumps({query: {5} for query in queries}))
    assert company.evaluate_queries(folder)["queries"] == 1


def test_a_run_that_knows_held_out_facts_or_lacks_names_is_refused(company, folder, barely_trained):
    graph = company.run.graph
    train, valid, test = (
        [(graph.entities[h], graph.relations[r], graph.entities[t]) for h, r, t in split]
        for split in map(company.run.split.triples, ("train", "valid", "test"))
    )
    for facts, cause in (
        (train + test[:2], "trained on 2 of the query set's held-out test facts"),
        (train + valid[:1], "trained on 1 of the query set's held-out valid facts"),
        ([fact for fact in train if "rust" not in fact], "lacks 1 of the query set's .* entities, such as 'rust'"),
        ([fact for fact in train if "mentors" not in fact], "lacks 1 .* relations, such as 'mentors'"),
    ):
        with pytest.raises(InputError, match=cause):
            barely_trained(facts).evaluate_queries(folder)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("test-queries", {"1p": {Fraction(1, 2)}}, "fractions.Fraction, and only plain data"),
        ("test-queries", [1], "must hold a dictionary"),
        ("test-queries", {"1p": {(0, ("r",))}}, "tuples of ids"),
        ("test-queries", {}, "no queries"),
        ("test-hard-answers", {}, "no hard answer"),
        ("id2ent", {1: "a"}, "ids from 0"),
        ("id2rel", {0: "+a", 1: "+b"}, "followed by its inverse"),
    ],
)
def test_a_damaged_pickle_is_refused(company, folder, name, value, cause):
    (folder / f"{name}.pkl.gz").write_bytes(pickle.dumps(value))
    with pytest.raises(InputError, match=cause) as refusal:
        company.evaluate_queries(folder)
    assert refusal.value.path.name == f"{name}.pkl.gz"


@pytest.mark.parametrize(
    ("query", "answer", "cause"),
    [
        ((0, (999,)), 0, "not a query over"),
        ((-3, (0,)), 0, "not a query over"),
        ((0, 1), 0, "not a query over"),
        ((0, (0, 0, 0, 0)), 0, "none of the 14"),
        ((0, (0,)), 10**6, "entity ids below"),
    ],
)
def test_a_query_that_makes_no_sense_is_refused(company, folder, query, answer, cause):
    (folder / "test-queries.pkl.gz").write_bytes(pickle.dumps({"shape": {query}}))
    (folder / "test-hard-answers.pkl.gz").write_bytes(pickle.dumps({query: {answer}}))
    with pytest.raises(InputError, match=cause):
        company.evaluate_queries(folder)


def test_a_damaged_or_incomplete_folder_is_refused(company, folder):
    with pytest.raises(InputError, match=r"lacks valid-queries\.pkl"):
        company.evaluate_queries(folder, split="valid")
    (folder / "valid.txt").write_text("0 0 1\n0 x 1\n")
    with pytest.raises(InputError, match="line 2: a line must hold the ids"):
        company.evaluate_queries(folder)


def test_the_published_set_has_all_fourteen_shapes(shared_data):
    source = open_folder(shared_data / "queries" / "wn18rr-qa")
    same = Alignment(np.arange(len(source.entities)), np.arange(2 * len(source.relations)))
    counts = Counter(case.shape for case in read_cases(source, "valid", same))
    assert counts == dict.fromkeys(SHAPES, 1000) | {"1p": 5202}


def test_a_graph_without_holdouts_or_without_a_shape_says_so(barely_trained):
    facts = [(f"e{number}", "next", f"e{(number + step) % 20}") for number in range(20) for step in (1, 2)]
    with pytest.raises(InputError, match="no test facts"):
        barely_trained(facts).evaluate_queries()
    star = [(f"e{number}", "likes", f"t{number % 10 + step}") for number in range(20) for step in (0, 1)]
    result = barely_trained(star, holdout=0.1).evaluate_queries(shapes=["1p", "2p"])
    assert result["shapes_without_queries"] == ["2p"]
    assert 0 < result["queries"] <= 8


def test_the_command(cli, company, company_run, folder):
    printed = json.loads(cli("evaluate", company_run, "--queries", folder, "--shapes", "2p", "pni", "--json").out)
    assert printed == company.evaluate_queries(folder, shapes=["2p", "pni"])
    table = cli("evaluate", company_run, "--queries", "--per-shape", 2, "--method", "paper", "--last").out
    assert table.startswith("28 test queries, paper method, beam 10")
    assert "Last iterate" in table
    for flags, cause in (
        (["--beam", 3], "only to --queries"),
        (["--queries", "--by-relation"], "not to --queries"),
        (["--queries", "--shapes", "4p"], "unknown shape"),
        (["--queries", "--split", "train"], "valid or test"),
        (["--queries", folder / "absent"], "no such folder"),
    ):
        assert cause in cli("evaluate", company_run, *flags).err
