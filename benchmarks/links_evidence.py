"""Neighbourhoods, time and text beside their peers. Ranks are worked out here, from `model.scores`."""

import argparse
import json
import string
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
from harness import TERCET, measure, save_result
from peers import alternating_least_squares, heuristics, recurrences
from sklearn.metrics import average_precision_score, roc_auc_score

import tercet

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def table(path, columns):
    return pd.read_csv(path, sep="\t", names=columns.split(), dtype=str, keep_default_na=False, quoting=3)


def disguises(count, rng):
    """Random strings in place of names, so that neither their words nor their order can help."""
    return np.array(["".join(letters) for letters in rng.choice(list(string.ascii_lowercase), (count, 10))])


def reciprocal_rank(scores, answer, others):
    """`others` are the question's true answers, which are no rivals. Ties get their mean rank."""
    rivals = np.delete(scores, [*others, answer])
    return 1 / (1 + (rivals > scores[answer]).sum() + (rivals == scores[answer]).sum() / 2)


def mrr(model, facts, true, among=None):
    """Over both directions. A fact about an unknown entity is a miss."""
    ids, answers, total = {name: at for at, name in enumerate(model.entities)}, defaultdict(list), 0
    outside = [] if among is None else [at for name, at in ids.items() if name not in among]
    for head, relation, tail in true:
        if head in ids and tail in ids:
            answers["heads", head, relation].append(ids[tail])
            answers["tails", tail, relation].append(ids[head])
    asked = [fact for fact in facts if fact[0] in ids and fact[2] in ids and fact[1] in model.relations]
    for side, given, wanted in (("heads", 0, 2), ("tails", 2, 0)):
        rows = model.scores(**{side: [fact[given] for fact in asked]}, relations=[fact[1] for fact in asked])
        for row, fact in zip(rows, asked, strict=True):
            if row[ids[fact[wanted]]] > -np.inf:
                total += reciprocal_rank(row, ids[fact[wanted]], outside + answers[side, fact[given], fact[1]])
    return total / (2 * len(facts))


def trained(data, *options):
    """The model that the whole command makes, and its seconds."""
    run = Path(tempfile.mkdtemp(dir=SCRATCH.name))
    seconds = measure([*TERCET, "train", data, "--out", run, *options]).seconds
    return tercet.load(run), seconds


def pairs(data, arguments):
    for graph in arguments.graphs or ("usair", "pb", "yeast", "power", "router"):
        edges = table(data / "pairs" / f"{graph}.tsv.gz", "a b").to_numpy(int)
        runs = pd.DataFrame([_split_of_pairs(edges, seed) for seed in range(arguments.seeds)]).mean()
        yield graph, runs.to_dict()


def _split_of_pairs(edges, seed):
    """Each peer gets the setting that is best on the test edges. Only edges between known entities are asked."""
    rng = np.random.default_rng(seed)
    test, train = np.split(rng.permutation(edges), [len(edges) // 10])
    nodes, train = np.unique(train, return_inverse=True)
    test = np.searchsorted(nodes, test[np.isin(test, nodes).all(1)])
    names, adjacency = disguises(len(nodes), rng), np.zeros((len(nodes), len(nodes)), np.float32)
    adjacency[train[:, 0], train[:, 1]] = adjacency[train[:, 1], train[:, 0]] = 1
    true = adjacency + np.eye(len(nodes)) > 0
    true[test[:, 0], test[:, 1]] = true[test[:, 1], test[:, 0]] = True
    drawn = rng.integers(len(nodes), size=(4 * len(test), 2))
    judged = np.concatenate([test, drawn[~true[drawn[:, 0], drawn[:, 1]]][: len(test)]])

    def ranked(scores):
        asked = np.concatenate([test, test[:, ::-1]])
        return np.mean([reciprocal_rank(scores[head], tail, np.flatnonzero(true[head])) for head, tail in asked])

    def auc(values):
        return roc_auc_score(np.arange(len(judged)) < len(test), values)

    model = tercet.train(pd.DataFrame(names[train], columns=["source", "target"]), undirected=True, seed=seed)
    columns = pd.Index(model.entities).get_indexer(names)
    result = {"mrr": ranked(model.scores(list(names), model.relations * len(names))[:, columns])}
    result["auc"] = auc(model.probability([(a, model.relations[0], b) for a, b in names[judged].tolist()]))
    for name, settings in heuristics(adjacency).items():
        each = [(ranked(scores), auc((scores + scores.T)[judged[:, 0], judged[:, 1]])) for scores in settings]
        result[f"{name} mrr"], result[f"{name} auc"] = np.max(each, axis=0)
    return result


def gowalla(data, arguments):
    folder, rng = data / "pairs" / "gowalla", np.random.default_rng(0)
    train, test = (table(folder / f"{part}.tsv.gz", "user item").to_numpy(int) for part in ("train", "test"))
    seen, wanted = (pd.Series(part[:, 1]).groupby(part[:, 0]).agg(list) for part in (train, test))
    users = rng.choice(wanted.index, 6000, replace=False)

    def recall(score):
        found = []
        for block in np.array_split(users, 12):
            for user, row in zip(block, score(block), strict=True):
                row[seen[user]] = -np.inf
                found.append(np.isin(wanted[user], np.argpartition(-row, 20)[:20]).mean())
        return float(np.mean(found))

    of_users, of_items, seconds = alternating_least_squares(train)
    yield "ALS", {"recall@20": recall(lambda block: of_users[block] @ of_items.T), "seconds": seconds}
    user_names, item_names = (disguises(count + 1, rng) for count in train.max(0))
    file = Path(SCRATCH.name) / "gowalla.csv"
    pd.DataFrame({"user": user_names[train[:, 0]], "item": item_names[train[:, 1]]}).to_csv(file, index=False)
    for effort in arguments.efforts:
        model, seconds = trained(file, "--kinds", "user", "item", "--effort", effort)
        items = pd.Index(model.entities).get_indexer([f"item:{name}" for name in item_names])

        def score(block, model=model, items=items):
            return model.scores(list(user_names[block]), model.relations * len(block))[:, items]

        result = {"recall@20": recall(score), "seconds": seconds}
        for end, names in (("head", user_names[users[:100]]), ("tail", rng.choice(item_names, 20))):
            result[f"predict by {end}"] = np.median([_seconds(model.predict, **{end: name}) for name in names])
        yield f"effort {effort}", result


def _seconds(call, *arguments, **options):
    start = time.perf_counter()
    call(*arguments, **options)
    return time.perf_counter() - start


def hetionet(data, arguments):
    """A fifth of "treats" is hidden. All other pairs of a compound and a disease that have a treatment are judged."""
    facts = pd.read_csv(data / "rdf" / "hetionet-sample.sif.gz", sep="\t")
    treats = facts[facts.metaedge == "CtD"]
    hidden = treats.sample(frac=0.2, random_state=0)
    known = facts.drop(hidden.index)
    model = tercet.train(known, holdout_relations=["CtD"], labels=data / "tables" / "hetionet-nodes.tsv.gz")
    compounds, diseases = (sorted(set(treats[end]) & set(model.entities)) for end in ("source", "target"))

    def matrix(rows, heads, tails):
        return pd.crosstab(rows.source, rows.target).reindex(index=heads, columns=tails, fill_value=0).to_numpy()

    treated, resembles = matrix(known[known.metaedge == "CtD"], compounds, diseases), known[known.metaedge == "CrC"]
    alike = matrix(resembles, compounds, compounds)
    votes = (alike | alike.T) @ treated
    shares = votes / (alike | alike.T).sum(1, keepdims=True).clip(min=1)
    asked = np.nonzero(treated == 0)
    truth = matrix(hidden, compounds, diseases)[asked]
    chances = model.probability([(compounds[i], "CtD", diseases[j]) for i, j in zip(*asked, strict=True)])
    peer = max(average_precision_score(truth, scores[asked]) for scores in (votes, shares))
    yield "treats", {"average_precision": average_precision_score(truth, chances), "resemblance": peer}


def new_entities(data, arguments):
    for folder in sorted((data / "new-entities").iterdir()):
        model = tercet.train([folder / f"{part}.tsv.gz" for part in ("train", "valid", "test")])
        known, *held = (table(folder / f"ind_{part}.tsv.gz", "h r t") for part in ("train", "valid", "test"))
        known, held = (list(part.itertuples(index=False, name=None)) for part in (known, pd.concat(held)))
        among = {name for fact in known for name in fact[::2]}
        yield folder.name, {"mrr": mrr(model.update(known), held, known + held, among)}


def _day_by_day(model, events):
    """The MRR of each day's distinct facts, asked before `update` adds them; and the median seconds of that."""
    total = count = 0
    seconds, lists = [], []
    for _, rows in events.groupby("day"):
        facts = list(dict.fromkeys(zip(rows.source, rows.relation, rows.target, strict=True)))
        total, count = total + len(facts) * mrr(model, facts, facts), count + len(facts)
        if len(seconds) % 5 == 0:
            best = model.discover(top=100)
            lists.append((best.probability.sum(), len(set(facts) & set(map(tuple, best.to_numpy()[:, :3])))))
        start = time.perf_counter()
        model = model.update(rows.drop(columns="day"))
        seconds.append(time.perf_counter() - start)
    expected, found = np.sum(lists, axis=0)
    return {"mrr": total / count, "update": np.median(seconds), "expected": expected, "found": found}


def _disguised(events, rng):
    codes, names = pd.factorize(events[["source", "target"]].to_numpy().ravel())
    return events.assign(
        **dict(zip(("source", "target"), disguises(len(names), rng)[codes].reshape(-1, 2).T, strict=True))
    )


def icews(data, arguments):
    parts = [
        table(data / "time" / "icews14" / f"{part}.tsv.gz", "source relation target time")
        for part in ("train", "valid", "test")
    ]
    events = _disguised(pd.concat(parts), np.random.default_rng(0)).astype({"time": int})
    file, start = Path(SCRATCH.name) / "icews.csv", int(parts[2].time.astype(int).min())
    events[events.time < start].to_csv(file, index=False)
    model, seconds = trained(file)
    later = events[events.time >= start]
    yield "icews14", _day_by_day(model, later.assign(day=later.time)) | {"seconds": seconds}


def messages(data, arguments):
    rows = table(data / "time" / "collegemsg.tsv.gz", "source target time").astype({"time": int})
    events = _disguised(rows, np.random.default_rng(0)).assign(relation="wrote_to", day=rows.time // 86_400)
    valid_from, test_from = events.day.quantile([0.7, 0.85], interpolation="lower")
    folder = Path(tempfile.mkdtemp(dir=SCRATCH.name))
    valid = events[events.day.between(valid_from, test_from - 1)].drop(columns="day")
    events[events.day < valid_from].drop(columns="day").to_csv(folder / "train.csv", index=False)
    valid.to_csv(folder / "valid.csv", index=False)
    model, seconds = trained(folder, "--step", "1d")
    yield "collegemsg", _day_by_day(model.update(valid), events[events.day >= test_from]) | {"seconds": seconds}

    codes, names = pd.factorize(events[["source", "target"]].to_numpy().ravel())
    coded, ranks = np.column_stack([codes.reshape(-1, 2), events.day]), defaultdict(list)
    for day in np.unique(events.day[events.day >= test_from]):
        today = np.unique(coded[coded[:, 2] == day, :2], axis=0)
        for name, counts, popularity in recurrences(coded[coded[:, 2] < day], day, len(names)):
            for matrix, facts in ((counts, today), (counts.T.tocsr(), today[:, ::-1])):
                for row, (given, wanted) in zip(matrix[facts[:, 0]].toarray() + popularity, facts, strict=True):
                    ranks[name].append(reciprocal_rank(row, wanted, facts[facts[:, 0] == given, 1]))
    best = max(ranks, key=lambda name: np.mean(ranks[name]))
    yield best, {"mrr": np.mean(ranks[best])}


def text(data, arguments):
    labels, shuffled = data / "tables" / "wn18rr-entities.csv.gz", Path(SCRATCH.name) / "shuffled.csv"
    rows = pd.read_csv(labels, dtype=str, keep_default_na=False)
    rows.assign(id=np.random.default_rng(0).permutation(rows.id.to_numpy())).to_csv(shuffled, index=False)
    variants = {"words": [labels], "shuffled": [shuffled], "encoder": [labels, "--text-model", ENCODER]}
    for name in arguments.graphs or variants:
        model, seconds = trained(data / "kg" / "wn18rr", "--labels", *variants[name])
        yield name, {"mrr": model.evaluate()["mrr"], "seconds": seconds}


def airports(data, arguments):
    """A tenth of the airports lose all their rows, and are asked for their routes to the others."""
    folder = data / "tables" / "air-routes"
    edges = pd.read_csv(folder / "edges.csv.gz", dtype=str).set_axis(
        ["id", "source", "target", "relation", "dist"], axis=1
    )
    routes = edges[edges.relation == "route"][["source", "relation", "target"]]
    new = set(routes.source.drop_duplicates().sample(frac=0.1, random_state=0))
    known = routes[~routes.source.isin(new) & ~routes.target.isin(new)]
    model = tercet.train(known, labels=folder / "nodes.csv.gz")
    ids = pd.Index(model.entities)
    answers = routes[routes.source.isin(new) & ~routes.target.isin(new)].groupby("source").target.agg(list)
    popularity, ranks = known.target.value_counts().reindex(ids, fill_value=0).to_numpy(), []
    for row, tails in zip(model.scores(list(answers.index), ["route"] * len(answers)), answers, strict=True):
        tails = ids.get_indexer(tails)
        ranks += [[reciprocal_rank(scores, tail, tails) for scores in (row, popularity)] for tail in tails]
    best = model.predict(questions=[(head, "route", None) for head in answers.index], top=5)
    found = sum(tail in answers[head] for head, tail in zip(best["head"], best["tail"], strict=True))
    result = dict(zip(("mrr", "popularity"), np.mean(ranks, axis=0), strict=True))
    yield "new airports", result | {"expected": best.probability.sum(), "found": found}


JOBS = {job.__name__: job for job in (pairs, gowalla, hetionet, new_entities, icews, messages, text, airports)}
SCRATCH = tempfile.TemporaryDirectory()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="+", choices=JOBS)
    parser.add_argument("--data", type=Path, required=True, help="the folder that has pairs, time, tables and so on")
    parser.add_argument("--graphs", nargs="+", help="some of the graphs of pairs, or of the variants of text")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--efforts", nargs="+", default=["1", "0.1"])
    arguments = parser.parse_args()
    for job in arguments.jobs:
        results = {}
        for name, result in JOBS[job](arguments.data, arguments):
            results[name] = {key: round(float(value), 4) for key, value in result.items()}
            print(name, json.dumps(results[name]), flush=True)
        save_result(f"evidence-{job}", results)


if __name__ == "__main__":
    main()
