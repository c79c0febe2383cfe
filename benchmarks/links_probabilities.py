"""Hide a share of a graph's facts, each with its mirror, train on the rest, and hold the probabilities against them."""

import argparse
import time
from pathlib import Path

import numpy as np
from harness import save_result
from journal import print_row

import tercet
from tercet.graph.graph import Facts
from tercet.graph.holdouts import pooled, priorities
from tercet.graph.mirrors import mirror_families
from tercet.io.sources import read_split
from tercet.links.scoring.evaluation import evaluate

GRAPHS = {
    "codex-s": "kg/codex-s",
    "nell-995-h100": "kg/nell-995-h100",
    "air-routes": "tables/air-routes/edges.csv.gz",
    "hetionet": "rdf/hetionet-sample.sif.gz",
    "fb15k-237": "kg/fb15k-237",
}
QUESTIONS, RANKED = 4000, 10_000


def hide(source, share, seed):
    """The facts that are left, and those that are hidden, by name."""
    graph = pooled(read_split(source))
    hidden = priorities(graph, mirror_families(graph), seed, "intervals") < share * 2**63
    return graph.named(graph.facts.triples[~hidden]), graph.named(graph.facts.triples[hidden])


def questions_of(facts, seed):
    """From the facts that the model knows, since a question that only a hidden fact supplies gives it away."""
    asked = sorted({question for h, r, t in facts for question in ((h, r, "?"), ("?", r, t))})
    return [asked[at] for at in np.random.default_rng(seed).permutation(len(asked))[:QUESTIONS]]


def triples_of(frame):
    return list(zip(frame["head"], frame["relation"], frame["tail"], strict=True))


def account(frame, hidden):
    chances = frame["probability"].to_numpy().clip(1e-9, 1 - 1e-9)
    found = np.array([triple in hidden for triple in triples_of(frame)])

    def log_loss(said):
        return float(-np.mean(np.where(found, np.log(said), np.log1p(-said))))

    error = abs(chances.sum() - found.sum()) / np.sqrt((chances * (1 - chances)).sum())
    return {
        "said": float(chances.sum()),
        "found": int(found.sum()),
        "holds": bool(1 / 1.3 <= chances.sum() / max(found.sum(), 1) <= 1.3 or error <= 3),
        "log_loss": log_loss(chances),
        "constant_log_loss": log_loss(np.clip(found.mean(), 1e-9, 1 - 1e-9)),
    }


def check(model, facts, hidden, seed):
    hidden = set(hidden)
    answers = model.predict(questions=questions_of(facts, seed), top=5).dropna(subset="probability")
    lists = {"top five": answers, "best 500": answers.nlargest(500, "probability")}
    start = time.perf_counter()
    lists["discover"] = model.discover(top=1000)
    seconds = time.perf_counter() - start
    return {name: account(frame, hidden) for name, frame in lists.items()} | {"discover_seconds": seconds}


def orders(model, hidden, seed, count=3000, top=20):
    """MRR of hidden facts among the first answers to their questions, by probability and by score."""
    names, known = set(model.entities), set(hidden)
    usable = [fact for fact in hidden if fact[0] in names and fact[2] in names and fact[1] in model.relations]
    chosen = [usable[at] for at in np.random.default_rng(seed).permutation(len(usable))[:count]]
    questions = [(h, r, "?") if row % 2 else ("?", r, t) for row, (h, r, t) in enumerate(chosen)]
    answers, totals = model.predict(questions=questions, top=top), {"probability": 0.0, "score": 0.0}
    for number, listed in answers.groupby("question"):
        for order, frame in (("probability", listed), ("score", listed.sort_values("score", ascending=False))):
            rivals = [triple for triple in triples_of(frame) if triple == chosen[number - 1] or triple not in known]
            if chosen[number - 1] in rivals:
                totals[order] += 1 / (1 + rivals.index(chosen[number - 1])) / len(chosen)
    return totals


def hidden_mrr(model, facts, hidden):
    """Of the delivered model, filtered by all the facts, whether it knows them or not."""
    entities, relations = ({name: at for at, name in enumerate(names)} for names in (model.entities, model.relations))

    def ids(triples):
        usable = [(h, r, t) for h, r, t in triples if h in entities and r in relations and t in entities]
        return np.array([(entities[h], relations[r], entities[t]) for h, r, t in usable], np.int32)

    return evaluate(model.scorer, ids(facts + hidden), Facts(ids(hidden)[:RANKED]))["mrr"]


def refits(facts, hidden, options):
    """Seconds to train, and MRR on the hidden facts, for each way to deliver a model. Also the default's model."""
    result, models = {}, {}
    hidden = [hidden[at] for at in np.random.default_rng(0).permutation(len(hidden))]
    tercet.train(facts[:2000], epochs=1)  # loads the libraries
    for refit in (False, None, True):
        start = time.perf_counter()
        models[refit] = tercet.train(facts, refit=refit, **options)
        result[str(refit)] = {"seconds": time.perf_counter() - start, "mrr": hidden_mrr(models[refit], facts, hidden)}
    return result, models[None]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds kg/, tables/ and rdf/")
    parser.add_argument("--graphs", nargs="+", default=list(GRAPHS))
    parser.add_argument("--missing", type=float, default=0.1)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--refits", action="store_true", help="also train with --no-refit and with --refit")
    arguments = parser.parse_args()
    for name in arguments.graphs:
        facts, hidden = hide(arguments.data / GRAPHS[name], arguments.missing, arguments.seed)
        options, result = {"missing": arguments.missing, "seed": arguments.seed}, {}
        if arguments.refits:
            result["refits"], model = refits(facts, hidden, options)
            print_row(name, *("{mrr:.3f} in {seconds:.0f} s".format_map(each) for each in result["refits"].values()))
        else:
            model = tercet.train(facts, **options)
        result |= check(model, facts, hidden, arguments.seed) | {"orders": orders(model, hidden, arguments.seed)}
        save_result(f"links-probabilities-{name}-{arguments.missing}", result)
        cells = [
            f"{each['said']:.0f} / {each['found']}{'' if each['holds'] else ' (off)'}"
            f", {each['constant_log_loss'] - each['log_loss']:+.3f}"
            for each in (result[part] for part in ("top five", "best 500", "discover"))
        ]
        mrr = "{probability:.3f} / {score:.3f}".format_map(result["orders"])
        print_row(name, *cells, mrr, f"{result['discover_seconds']:.0f} s")


if __name__ == "__main__":
    main()
