"""The evaluate command, and the tables of metrics that it shares with train."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

from tyro.conf import Positional, arg

import tercet
from tercet.cli.links import Reading
from tercet.cli.output import print_json, print_table, print_text
from tercet.errors import InputError
from tercet.links.figures import BEFORE_REFIT, LIST_METRICS, RANK_METRICS, comparison_rows, metric_rows
from tercet.links.queries.options import QuerySetOptions


def evaluate(
    run: Positional[Path],
    reading: Reading,
    query_set: Annotated[QuerySetOptions, arg(name="")],
    split: Literal["train", "valid", "test"] = "test",
    triples: Path | None = None,
    queries: tuple[Path, ...] | None = None,
    by_relation: bool = False,
    last: bool = False,
    device: str | None = None,
    json: bool = False,
) -> None:
    """Rank held-out facts in both directions, beside cheap baselines.

    Args:
        run: The folder that `tercet train` wrote.
        split: The facts to rank.
        triples: A file of facts to rank in place of a split.
        queries: Rank multi-hop queries: generated from the split, or read from this folder in BetaE's format.
        by_relation: Also print each relation's metrics. JSON always has them.
        last: Also rank with the last iterate, for comparison with the ensemble.
        device: cpu, cuda and so on. Unset, the best one present.
        json: Print one JSON object.
    """
    if queries is not None:
        if triples is not None or by_relation or reading.stated():
            raise InputError("--triples, --by-relation and the options for reading apply to facts, not to --queries")
        _evaluate_queries(tercet.load(run, device), queries, split, last, query_set, json)
        return
    if query_set.stated():
        raise InputError("--method, --beam, --shapes, --per-shape and --seed apply only to --queries")
    from tercet.devices import choose_device
    from tercet.links.shards import join_job

    with join_job(choose_device(device)) as shards:
        model = tercet.load(run, device)
        result = model.evaluate(split, triples, last, shards=shards, progress=shards.leads, **asdict(reading))
    if not shards.leads:
        return
    if json:
        print_json(result)
        return
    print_table(metric_rows(result, RANK_METRICS), f"{result['triples']:,} {result['split'] or 'given'} facts")
    print_table(metric_rows(result, LIST_METRICS), "\nEach head's list of tails")
    print_comparison(result)
    if by_relation:
        print_table(result["by_relation"], "\nBy relation")
    for remark in _remarks(model, result):
        print_text(remark)


def print_comparison(result: Mapping[str, Any]) -> None:
    comparison = result["comparison"]
    title = f"\nBeside baselines, on {comparison['questions']:,} questions about {result['split'] or 'given'} facts"
    print_table(comparison_rows(result), title)
    print_text(comparison["verdict"])


def _remarks(model: tercet.LinkPredictor, result: Mapping[str, Any]) -> list[str]:
    remarks = [BEFORE_REFIT] if result["measured_before_refit"] else []
    if unseen := result.get("triples_with_unseen_entities"):
        remarks.append(f"{unseen:,} of the facts name an entity that never occurs in training; they are counted")
    if result["split"] == "train":
        remarks.append("the model has learned these facts, so this shows its fit, and not how well it predicts")
    elif learned := result.get("triples_in_train"):
        remarks.append(f"{learned:,} of the facts also occur in training; they are left out")
    if result["split"] == "valid" and model.run.blend is not None:
        remarks.append("the blend was fitted on validation facts, so its figures here are optimistic")
    return remarks


def _evaluate_queries(
    model: tercet.LinkPredictor, folders: Sequence[Path], split: str, last: bool, options: QuerySetOptions, json: bool
) -> None:
    if len(folders) > 1:
        raise InputError(f"--queries takes one folder, or none to generate queries, got {len(folders)}")
    result = model.evaluate_queries(*folders, split=split, last=last, progress=sys.stderr.isatty(), **asdict(options))
    if json:
        print_json(result)
        return
    title = f"{result['queries']:,} {split} queries, {result['method']} method, beam {result['beam']:,}"
    _print_shapes(result, title)
    for part, title in (("embedding", "\nEmbedding alone"), ("last_iterate", "\nLast iterate")):
        if part in result:
            _print_shapes(result[part], title)
    if absent := result["shapes_without_queries"]:
        print_text(f"no query with a hard answer was found of shape {' '.join(absent)}")
    for remark in _remarks(model, result):
        print_text(remark)


def _print_shapes(result: Mapping[str, Any], title: str) -> None:
    means = [{"shape": f"mean, {family}", **result[family]} for family in ("positive", "negation") if family in result]
    print_table([*result["by_shape"], *means], title)
