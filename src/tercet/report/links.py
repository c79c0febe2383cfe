"""The sections of a link run's report."""

from typing import Any

import numpy as np

from tercet.graph.arrays import sample_rows
from tercet.graph.index import base_relation, is_backwards
from tercet.io.inspection import short_summary
from tercet.io.writing.results import records
from tercet.links.figures import BEFORE_REFIT, LIST_METRICS, comparison_rows, metric_rows
from tercet.links.predictor import LinkPredictor
from tercet.links.scoring.evaluation import evaluate, measures_anything
from tercet.links.top_answers import check_top_answers
from tercet.report import page

_SCORES = 600_000_000  # that ranking for the report may work out
_SAMPLES = 12


def sections(model: LinkPredictor) -> dict[str, list[str]]:
    summary = model.summary()
    part = "test" if len(model.run.split.test) else "valid"
    updates = [page.paragraph("Added since:"), page.table(summary["updates"])] if "updates" in summary else []
    return {
        "What was read": [page.paragraph(short_summary(summary["inspection"])), *updates],
        "Training": _training(summary),
        "Accuracy": _accuracy(model, part, summary),
        "Calibration": _calibration(model, part),
        "Map of the entities": _map(model),
        "Sample predictions": _samples(model),
    }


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


def _accuracy(model: LinkPredictor, part: str, summary: dict[str, Any]) -> list[str]:
    run, facts = model.run, model.run.split.part(part)
    held = facts[sample_rows(np.arange(len(facts)), max(200, _SCORES // (2 * len(model.entities))), 0)]
    if measures_anything(run.measured_scorer, held):
        result = evaluate(run.measured_scorer, run.split, held, run.embedding.last)
        scope = f"{part} facts of {len(facts):,}"
        if run.refit is not None:
            scope += f", {BEFORE_REFIT}"
        if part == "valid":
            scope += ". The blend and the probabilities were fitted on these, so the figures are optimistic"
    elif "before_refit" in summary:
        result, scope = summary["before_refit"], "held-out facts, before the refit"
    else:
        return [page.paragraph("No facts are held out.")]

    parts = [
        page.paragraph(f"Filtered ranks in both directions, on {result['triples']:,} {scope}."),
        page.table(metric_rows(result)),
    ]
    if comparison := result.get("comparison"):
        parts += [page.paragraph("Each head's list of tails:"), page.table(metric_rows(result, LIST_METRICS))]
        parts += [page.paragraph(f"On {comparison['questions']:,} questions, {comparison['verdict']}.")]
        parts += [page.table(comparison_rows(result))]
    labels = run.graph.labels
    by_relation = [row | {"relation": labels.get(row["relation"], row["relation"])} for row in result["by_relation"]]
    return [*parts, page.table(by_relation)]


def _calibration(model: LinkPredictor, part: str) -> list[str]:
    run = model.run
    if run.calibration is None:
        return [page.paragraph("The graph is too small to calibrate, so there are no probabilities.")]
    meaning = page.paragraph(f"A {run.calibration}.")
    if (check := check_top_answers(run, part)) is None:
        return [
            meaning,
            page.paragraph("The run knows all of its facts, so none are left to check its probabilities on."),
        ]
    scope = f"The top answers to {check.questions:,} questions, from the model that never saw the holdouts. "
    if run.calibration.meaning == "missing":
        scope += f"The {part} facts play the missing ones, with the probabilities set to their share. "
    elif run.calibration.meaning == "forecast":
        scope += f"They forecast one step of the {part} facts, from all earlier ones. "
    else:
        scope += f"These probabilities are not meant for top answers, of which only the {part} facts count as true. "
    scope += f"They add up to {check.probabilities.sum():,.0f}, and {check.found.sum():,} answers are such facts."
    return [meaning, page.paragraph(scope), *page.reliability(check.probabilities, check.found)]


def _map(model: LinkPredictor) -> list[str]:
    known, lookup = model.scorer.known, model.lookup
    shown = np.argsort(-known.degrees, kind="stable")[: min(page.MAP_POINTS, np.count_nonzero(known.degrees))]
    groups = []
    for entity in shown:
        roles = known.keys_at(slice(*known.head_starts[entity : entity + 2]))[1]
        role = int(np.bincount(roles).argmax())
        groups.append(f"{'tail' if is_backwards(role) else 'head'} of {lookup.relations.label(base_relation(role))}")
    vectors = model.scorer.model.entities[shown].cpu().numpy()
    scope = f"The {len(shown):,} entities with most facts, coloured by their commonest role. Point at one for its name."
    return [page.paragraph(scope), page.embedding_map(vectors, [lookup.entities.label(at) for at in shown], groups)]


def _samples(model: LinkPredictor) -> list[str]:
    """The likeliest new tails for a sample of questions, one for each relation."""
    graph = model.run.graph
    questions = [
        (head, relation, None) for head, relation, _ in graph.named(sample_rows(graph.triples, 10 * _SAMPLES, 0))
    ]
    answers = model.predict(questions=list(dict.fromkeys(questions)), top=1).sort_values("probability", ascending=False)
    answers = answers.groupby("relation").head(-(-_SAMPLES // len(graph.relations))).head(_SAMPLES)
    rows = []
    for answer in records(answers):
        triple = answer["head"], answer["relation"], answer["tail"]
        chains = records(model.explain(*triple, top=1)) if model.run.sources else []
        reason = chains[0]["chain"] if chains else "no chain of facts"
        if chains and chains[0]["confidence"] is not None:
            reason += f" (confidence {chains[0]['confidence']:.2f})"
        names = {part: answer.get(f"{part}_label", answer[part]) for part in ("head", "relation", "tail")}
        rows.append(names | {"probability": answer["probability"], "reason": reason})
    return [page.paragraph("The best new tail for some heads and relations."), page.table(rows)] if rows else []
