"""Probabilities and planted errors on CoDEx-S, and adding held-back entities to FB15k-237."""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import save_result

import tercet


def read(folder, name):
    return list(tercet.read_triples(next(folder.glob(f"{name}.*"))))


def write_splits(folder, **splits):
    for name, triples in splits.items():
        (folder / f"{name}.tsv").write_text("".join("\t".join(triple) + "\n" for triple in triples), encoding="utf-8")
    return folder


def calibration_error(probabilities, labels, bins=10):
    """The mean gap between probability and frequency, over bins of equal width."""
    which = np.minimum((probabilities * bins).astype(int), bins - 1)
    return float(np.abs(np.bincount(which, probabilities - labels)).sum() / len(labels))


def best_threshold(probabilities, labels):
    levels = np.unique(probabilities)
    cuts = np.concatenate([[0, 0.5, 1], (levels[1:] + levels[:-1]) / 2])
    right = ((probabilities > cuts[:, None]) == labels).sum(1)
    return min(cuts[right == right.max()], key=lambda cut: abs(cut - 0.5))


def classification(data, scratch):
    folder = data / "codex-s"
    plain = tercet.train(folder)
    sets = {}
    for split in ("valid", "test"):
        true, false = read(folder, split), read(folder, f"{split}_negatives")
        sets[split] = true + false, np.arange(len(true) + len(false)) < len(true)
    result = {}
    for name, model in (("missing", plain), ("verified", plain.calibrated(read(folder, "valid_negatives")))):
        valid, test = (model.probability(triples) for triples, _ in sets.values())
        valid_relations, test_relations = (np.array([triple[1] for triple in triples]) for triples, _ in sets.values())
        thresholds = np.full(len(test), best_threshold(valid, sets["valid"][1]))
        for relation in np.unique(valid_relations):
            chosen = valid_relations == relation
            thresholds[test_relations == relation] = best_threshold(valid[chosen], sets["valid"][1][chosen])
        labels = sets["test"][1]
        accuracy = float(np.mean((test > thresholds) == labels))
        result[name] = {"accuracy": accuracy, "calibration_error": calibration_error(test, labels)}
    return result


def planted_errors(data, scratch):
    """A planted error swaps a fact's tail for that of another fact of the relation, so common tails stay common."""
    splits = {name: read(data / "codex-s", name) for name in ("train", "valid", "test")}
    train, rng = splits["train"], np.random.default_rng(0)
    true, tails, planted = {triple for triples in splits.values() for triple in triples}, {}, set()
    for _, relation, tail in train:
        tails.setdefault(relation, []).append(tail)
    for row in rng.permutation(len(train)):
        head, relation, _ = train[row]
        false = head, relation, tails[relation][rng.integers(len(tails[relation]))]
        if len(planted) < len(train) // 100 and false not in true and false not in planted:
            planted.add(false)
            train[row] = false
    doubts = tercet.train(write_splits(scratch, **splits)).doubts(top=len(train) // 10)
    found = [triple in planted for triple in zip(doubts["head"], doubts["relation"], doubts["tail"], strict=True)]
    return {"planted": len(planted), "in_top_1%": sum(found[: len(planted)]), "in_top_10%": sum(found)}


def timed(work):
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def update(data, scratch):
    folder = data / "fb15k-237"
    splits = {name: read(folder, name) for name in ("train", "valid", "test")}
    entities = sorted({name for head, _, tail in splits["train"] for name in (head, tail)})
    held = set(np.random.default_rng(0).choice(entities, len(entities) // 20, replace=False).tolist())

    def parted(triples):
        return [[triple for triple in triples if bool(held & set(triple[::2])) == new] for new in (False, True)]

    old, new = zip(*map(parted, splits.values()), strict=True)
    before = tercet.train(write_splits(scratch, **dict(zip(splits, old, strict=True))))
    after, update_seconds = timed(lambda: before.update(new[0]))
    full, full_seconds = timed(lambda: tercet.train(folder))

    # Each model is filtered by all true facts that it can name, whether or not its own splits hold them.
    def mrr(model, triples):
        names, everything = set(model.entities), {triple for part in splits.values() for triple in part}
        return ranked(model, triples, [triple for triple in everything if {triple[0], triple[2]} <= names])

    shared = set(after.entities)
    new_test = [triple for triple in new[2] if {triple[0], triple[2]} <= shared]
    return {
        "added_facts": len(new[0]),
        "new_mrr": {"updated": mrr(after, new_test), "retrained": mrr(full, new_test)},
        "old_mrr": {"before": mrr(before, old[2]), "updated": mrr(after, old[2]), "retrained": mrr(full, old[2])},
        "seconds": {"update": update_seconds, "retraining": full_seconds},
    }


def ranked(model, triples, true):
    """Filtered MRR from `scores`, with a filter of the caller's choosing."""
    ids, reciprocal = {name: at for at, name in enumerate(model.entities)}, []
    for side, given, asked in (("heads", 0, 2), ("tails", 2, 0)):
        answers = {}
        for triple in true:
            answers.setdefault((triple[given], triple[1]), []).append(ids[triple[asked]])
        for start in range(0, len(triples), 2000):
            part = triples[start : start + 2000]
            scores = model.scores(relations=[t[1] for t in part], **{side: [t[given] for t in part]})
            for row, triple in zip(scores, part, strict=True):
                own = row[ids[triple[asked]]]
                row[answers[triple[given], triple[1]]] = -np.inf
                reciprocal.append(1 / (1 + np.count_nonzero(row > own) + np.count_nonzero(row == own) / 2))
    return float(np.mean(reciprocal))


def main():
    parts = {part.__name__: part for part in (classification, planted_errors, update)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, required=True, help="a folder with codex-s (and its negatives) and fb15k-237"
    )
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    for name in arguments.parts:
        with tempfile.TemporaryDirectory() as scratch:
            result = parts[name](arguments.data, Path(scratch))
        print(name, json.dumps(result), flush=True)
        save_result(f"links-{name}", result)


if __name__ == "__main__":
    main()
