"""The commands for node tasks: train, evaluate, predict and explain."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

from tyro.conf import Positional, arg

import tercet
from tercet.cli.output import output_format, print_json, print_table, print_text, show_frame
from tercet.io.nodes.options import GraphOptions
from tercet.messages import cell_text, note
from tercet.nodes.options import NodeOptions
from tercet.nodes.summaries import comparison, overall

_Run = Annotated[Positional[Path], arg(metavar="RUN")]
_Nodes = Annotated[Positional[str], arg(metavar="NODES")]
_OtherNodes = Annotated[Positional[str | None], arg(metavar="NODES")]
_Edges = Annotated[Positional[tuple[str, ...]], arg(metavar="EDGES")]
_TRIAL_COLUMNS = (
    "reads",
    "neighbour_labels",
    "layers",
    "depth",
    "weight_decay",
    "self_training",
    "damping",
    "averaging",
    "epoch",
)


def train(
    nodes: _Nodes,
    out: Path,
    reading: Annotated[GraphOptions, arg(name="")],
    options: Annotated[NodeOptions, arg(name="")],
    edges: _Edges = (),
    resume: bool = False,
    json: bool = False,
) -> None:
    """Learn a column of a node table from features and edges, and save a run.

    Args:
        nodes: The node table; or in place of both tables a folder, an .npz file or a data set's name.
        edges: Pairs of ids with an optional weight, or any facts that `tercet train` reads.
        out: A new or empty folder for the run.
        resume: Continue the run in that folder from its last checkpoint.
        json: Print one JSON object.
    """
    predictor = tercet.nodes.train(
        nodes, edges or None, out=out, resume=resume, progress=True, **asdict(reading), **asdict(options)
    )
    trials, metrics = predictor.trials.to_dict("records"), predictor.metrics
    if json:
        about = {"run": str(out), "target": predictor.target, "task": predictor.task, "reading": predictor.reading}
        print_json(about | {"chosen": predictor.chosen, "trials": trials, "metrics": metrics})
    else:
        print_table([_trial_row(trial) for trial in trials], "Networks tried, and each one's share of the result")
        print_text("")
        print_table([overall(measures) for measures in metrics.values()])
        print_text("")
        _print_comparison(list(metrics.values())[-1])
    note(f"wrote {out / 'predictions.csv'}")


def evaluate(
    run: _Run,
    nodes: _OtherNodes = None,
    edges: _Edges = (),
    split: Literal["train", "valid", "test"] | None = None,
    encoding: str | None = None,
    device: str | None = None,
    json: bool = False,
) -> None:
    """Measure a node run on labelled nodes.

    Args:
        run: The folder that `tercet nodes train` wrote.
        nodes: Another graph, given as to `train`, in place of the run's own.
        edges: Its edge table.
        split: The nodes to measure on. Unset, the test nodes, or all labelled ones of a graph without splits.
        encoding: Of the tables, if it is not UTF-8.
        device: Such as cpu or cuda:0.
        json: Print one JSON object.
    """
    measures = tercet.nodes.load(run, device).evaluate(nodes, edges or None, split=split, encoding=encoding)
    if json:
        print_json(measures)
        return
    print_table([overall(measures)])
    print_text("")
    _print_comparison(measures)
    if "by_class" in measures:
        print_text("")
        print_table(measures["by_class"])


def predict(
    run: _Run,
    nodes: _OtherNodes = None,
    edges: _Edges = (),
    id: tuple[str, ...] = (),
    out: Path | None = None,
    format: Literal["table", "csv", "json"] = "table",
    encoding: str | None = None,
    device: str | None = None,
    json: bool = False,
) -> None:
    """Predict for the run's graph, or for a graph with new nodes.

    Args:
        run: The folder that `tercet nodes train` wrote.
        nodes: Another graph, given whole as to `train`. It needs no labels.
        edges: Its edge table.
        id: Only these nodes.
        out: Write to this .csv, .tsv, .json or .parquet file.
        format: How to print the predictions.
        encoding: Of the tables, if it is not UTF-8.
        device: Such as cpu or cuda:0.
        json: The same as --format json.
    """
    from tercet.graph.names import Names
    from tercet.nodes.files import protect_output

    chosen_format = output_format(format, json, out)
    predictor = tercet.nodes.load(run, device)
    protect_output(predictor.run, out, nodes, edges)
    predictions = predictor.predict(nodes, edges or None, encoding=encoding)
    if id:
        predictions = predictions.iloc[Names(predictions["id"].astype(str).tolist(), kind="node").ids(id)]
    show_frame(predictions, chosen_format, out)


def explain(
    run: _Run,
    id: Annotated[Positional[str], arg(metavar="ID")],
    nodes: _OtherNodes = None,
    edges: _Edges = (),
    top: int = 5,
    label: str | None = None,
    encoding: str | None = None,
    device: str | None = None,
    json: bool = False,
) -> None:
    """Show the features and neighbours that moved a node's prediction most, each checked by removing it.

    Args:
        run: The folder that `tercet nodes train` wrote.
        id: The node.
        nodes: Another graph, given whole as to `train`, in place of the run's own.
        edges: Its edge table.
        top: How many features, and how many neighbours.
        label: The class to explain, in place of the predicted one.
        encoding: Of the tables, if it is not UTF-8.
        device: Such as cpu or cuda:0.
        json: Print JSON.
    """
    frame = tercet.nodes.load(run, device).explain(id, nodes, edges or None, top=top, label=label, encoding=encoding)
    if json:
        show_frame(frame, "json")
    elif frame.empty:
        print_text(f"no feature or neighbour of {id} changes its prediction")
    else:
        first = frame.iloc[0]
        about = f"the prediction is {cell_text(first.get('prediction'))}"
        if "label" in frame:
            about = f"the probability of {first['label']} is {first['probability']:.3f}"
        reasons = frame[["kind", "name", "value", "without", "effect"]].to_dict("records")
        print_table(reasons, f"{id}: {about}")


def _print_comparison(measures: dict[str, Any]) -> None:
    print_table(comparison(measures), f"Beside the baselines, on {measures['nodes']:,} nodes ({measures['split']})")


def _trial_row(trial: dict[str, Any]) -> dict[str, Any]:
    row = {name: trial.get(name) for name in _TRIAL_COLUMNS}
    for name in ("weight_decay", "self_training", "damping"):
        is_on = (row[name] or 0) > 0  # a DataFrame has NaN for None
        row[name] = f"{row[name]:g}" if is_on else "-"
    row |= {name: value for name, value in trial.items() if name.startswith("valid_")}
    return row | {"share": f"{trial['share']:.0%}" if trial["share"] else ""}
