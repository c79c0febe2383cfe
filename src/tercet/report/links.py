"""The sections of a link run's report."""

import itertools
from typing import Any

import numpy as np

from tercet.graph.arrays import sample_rows
from tercet.io.inspection import short_summary
from tercet.io.writing.results import records
from tercet.links.predictor import LinkPredictor
from tercet.links.ranking import METRICS
from tercet.links.scoring.calibration import corrupt, plausibility
from tercet.report import page

_SCORES = 600_000_000  # that ranking for the report may work out
_SAMPLES = 12


def sections(model: LinkPredictor) -> dict[str, list[str]]:
    summary, graph = model.summary(), model.run.graph
    split = "test" if len(model.run.split.test) else "valid"
    held = sample_rows(model.run.split.part(split).triples, max(200, _SCORES // (2 * len(graph.entities))), 0)
    result = model.evaluate(triples=_named(model, held), last=True) if len(held) else summary.get("before_refit")
    scope = (
        f"{split} facts of {len(model.run.split.part(split).triples):,}"
        if len(held)
        else "held-out facts, before the refit"
    )
    if len(held) and split == "valid":
        scope += ". The blend and the probabilities were fitted on these, so the figures are optimistic"
    updates = [page.paragraph("Added since:"), page.table(summary["updates"])] if "updates" in summary else []
    return {
        "What was read": [page.paragraph(short_summary(summary["inspection"])), *updates],
        "Training": _training(summary),
        "Accuracy": _accuracy(model, result, scope) if result else [page.paragraph("No facts are held out.")],
        "Calibration": _calibration(model, held[:1000], split),
        "Map of the entities": _map(model),
        "Sample predictions": _samples(model, held if len(held) else graph.triples),
    }


def _named(model: LinkPredictor, triples: np.ndarray) -> list[tuple[str, str, str]]:
    return [(model.entities[h], model.relations[r], model.entities[t]) for h, r, t in triples.tolist()]


def _training(summary: dict[str, Any]) -> list[str]:
    history = summary.get("history_before_refit", summary["history"])

    def line(key: str) -> tuple[list[float], list[float]]:
        entries = [entry for entry in history if key in entry]
        return [entry["epoch"] for entry in entries], [entry[key] for entry in entries]

    panels = {"loss": {"training": line("loss")}}
    if line("mrr")[0]:
        panels["validation MRR"] = {"ensemble": line("mrr"), "last iterate": line("last_mrr")}
    chosen = {name: summary[name] for name in ("model", "dim", "epochs", "rules", "blended")}
    chosen |= {name: summary["settings"][name] for name in ("strategy", "ensemble", "rate", "seed")}
    return [
        page.table([chosen]),
        page.curves(panels),
        *([page.table(summary["trials"])] if "trials" in summary else []),
    ]


def _accuracy(model: LinkPredictor, result: dict[str, Any], scope: str) -> list[str]:
    rows = {"delivered": result, "embedding alone": result["embedding"], "its last iterate": result["last_iterate"]}
    labels = model.run.graph.labels
    return [
        page.paragraph(f"Filtered ranks in both directions, on {result['triples']:,} {scope}."),
        page.table([{"": name} | {metric: row[metric] for metric in METRICS} for name, row in rows.items()]),
        page.table([row | {"relation": labels.get(row["relation"], row["relation"])} for row in result["by_relation"]]),
    ]


def _calibration(model: LinkPredictor, true: np.ndarray, split: str) -> list[str]:
    if model.run.calibration is None:
        return [page.paragraph("The graph is too small to calibrate, so there are no probabilities.")]
    if not len(true):
        return [page.paragraph("The run knows all of its facts, so none are left to check its probabilities on.")]
    triples = np.concatenate(
        [true, corrupt(model.scorer, model.run.split.triples("valid"), true, np.random.default_rng(0))]
    )
    probabilities = model.run.calibration.probability(plausibility(model.scorer, triples), triples)
    scope = f"On {len(true):,} {split} facts and {len(triples) - len(true):,} copies with the head or tail swapped."
    if model.run.record["options"]["false_facts"]:
        scope += " The run was calibrated against verified false triples, which these are not."
    return [page.paragraph(scope), *page.reliability(probabilities, np.arange(len(triples)) < len(true))]


def _map(model: LinkPredictor) -> list[str]:
    known, lookup = model.scorer.known, model.lookup
    shown = np.argsort(-known.degrees, kind="stable")[: min(page.MAP_POINTS, np.count_nonzero(known.degrees))]
    groups = []
    for entity in shown:
        roles = known.keys_at(slice(*known.head_starts[entity : entity + 2]))[1]
        relation, is_tail = divmod(int(np.bincount(roles).argmax()), 2)
        groups.append(f"{'tail' if is_tail else 'head'} of {lookup.relations.label(relation)}")
    vectors = model.scorer.model.entities[shown].cpu().numpy()
    scope = f"The {len(shown):,} entities with most facts, coloured by their commonest role. Point at one for its name."
    return [page.paragraph(scope), page.embedding_map(vectors, [lookup.entities.label(at) for at in shown], groups)]


def _samples(model: LinkPredictor, facts: np.ndarray) -> list[str]:
    facts = facts[np.random.default_rng(0).permutation(len(facts))]
    varied = facts[np.sort(np.unique(facts[:, 1], return_index=True)[1])][:_SAMPLES]
    rows = []
    answers = (records(model.predict(head, relation, top=1)) for head, relation, _ in _named(model, varied))
    for answer in itertools.chain.from_iterable(answers):
        triple = answer["head"], answer["relation"], answer["tail"]
        chains = [] if model.run.rules is None else records(model.explain(*triple, top=1))
        reason = f"{chains[0]['chain']} (confidence {chains[0]['confidence']:.2f})" if chains else "no chain of facts"
        names = {part: answer.get(f"{part}_label", answer[part]) for part in ("head", "relation", "tail")}
        rows.append(names | {"probability": answer["probability"], "held out": answer["held_out"], "reason": reason})
    scope = "The best new tail for some heads and relations. “Held out” marks a true fact that training never saw."
    return [page.paragraph(scope), page.table(rows)] if rows else []
