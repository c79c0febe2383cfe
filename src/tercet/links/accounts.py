"""What a training says of how it will use the data, and of the evidence that it kept."""

from collections.abc import Mapping, Sequence
from typing import Any

from tercet.graph.forecasts import step_text
from tercet.graph.graph import Graph
from tercet.graph.split import Split
from tercet.io.facts.account import time_text
from tercet.links.evidence.source import MOST_DENSE_ENTITIES, MOST_DENSE_FACTS, Source, fits_dense
from tercet.links.options import TrainOptions
from tercet.links.scoring.blend import Blend

_FEW_RELATIONS = 5


def account_of_evidence(
    graph: Graph, sources: Sequence[Source], blend: Blend | None, gains: Mapping[str, float]
) -> dict[str, Any]:
    """JSON values for the summary."""
    used = [source.name for source in sources] if blend is not None else []
    evidence: dict[str, Any] = {
        "used": used,
        "dropped": [name for name in gains if name not in used],
        "gains": dict(gains),
    }
    evidence |= {"reads_embedding": blend is None or blend.reads_embedding}
    account: dict[str, Any] = {"evidence": evidence | {"too_large_for_walks": not fits_dense(graph)}}
    if graph.facts.weights is not None:
        use = "heavier facts count for more" if "weights" in used else "all facts count alike"
        if "weights" in evidence["dropped"]:
            use += ", as weighing them did not help on validation facts"
        account["weights"] = f"{_light_note(graph)}; {use}" if len(graph.light) else use
    return account


def account_of_forecast(graph: Graph) -> dict[str, Any]:
    """Empty for a graph that is not forecast."""
    if graph.forecast is None or graph.clock is None:
        return {}
    step, last = step_text(graph.forecast.step, graph.clock), time_text(graph.forecast.fitted_until, graph.clock)
    once = [graph.relations[relation] for relation in graph.forecast.once]
    return {"forecast": {"step": step, "fitted_until": last, "once": once}}


def describe_evidence(record: Mapping[str, Any], rules: int) -> str:
    evidence = record["evidence"]
    if not evidence["used"]:
        return f"{rules:,} rules, for explanations only: the held-out facts support no blend"
    others = ", ".join(name for name in evidence["used"] if name != "rules")
    lines = [f"{rules:,} rules, blended with the embedding and with {others}"]
    if not evidence.get("reads_embedding", True):
        lines = [f"{rules:,} rules, blended with {others}; a small plain graph is ranked without the embedding"]
    if evidence["dropped"]:
        lines.append(f"left out, as they did not help on validation facts: {', '.join(evidence['dropped'])}")
    if evidence["too_large_for_walks"]:
        limits = f"{MOST_DENSE_ENTITIES:,} entities and {MOST_DENSE_FACTS:,} facts"
        lines.append(f"walks, weights, text and attributes serve graphs of up to {limits}, and are left out")
    return "\n".join([*lines, f"weights: {record['weights']}"] if "weights" in record else lines)


def describe_split(split: Split, options: TrainOptions) -> str:
    graph, lines = split.graph, [_holdout_note(split, options)]
    if len(graph.light):
        lines.append(_light_note(graph) + ("; --min-weight sets that limit" if options.min_weight is None else ""))
    if graph.forecast is not None:
        once = [graph.relations[relation] for relation in graph.forecast.once]
        lines.append(f"forecasts are for a step of {step_text(graph.forecast.step, graph.clock)}")
        if once:
            named = ", ".join(once) if len(once) <= _FEW_RELATIONS else f"{len(once):,} of the relations"
            lines[-1] += f"; facts do not recur in {named}, so known ones are not forecast"
    return "\n".join(lines)


def _light_note(graph: Graph) -> str:
    return f"{len(graph.light):,} rows that weigh under {graph.min_weight:g} are never recommended, and are not links"


def _holdout_note(split: Split, options: TrainOptions) -> str:
    if split.holdout is None:
        return "the data's own validation and test facts " + (
            "are learned at the end" if options.refit else "stay held out"
        )
    if len(split.valid):
        how = "the latest facts" if split.holdout.by == "time" else "facts drawn by seed"
        then = (
            "the delivered model never sees them" if options.refit is False else "the delivered model then learns them"
        )
        return f"{how} are held out to tune and measure by; {then}"
    if not options.holdout:
        cause = "holdout is 0"
    elif int(options.holdout * len(split.graph.facts)) == 0:
        cause = "there are too few facts"
    else:
        cause = "nearly every fact is the only one of its head, tail or relation, which could then not be learned"
    return f"nothing is held out, as {cause}; so training cannot stop by itself, and nothing measures the predictions"
