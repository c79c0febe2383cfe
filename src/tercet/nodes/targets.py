"""What is learned from the target column. Test labels have no say in it."""

from dataclasses import replace

import numpy as np
import pandas as pd

from tercet.errors import InputError
from tercet.io.nodes.targets import are_class_codes, task_note
from tercet.io.nodes.task import TEST, TRAIN, VALID, NodeGraph
from tercet.nodes.objectives import Classification, Objective, Regression

_MANY_CLASSES, _NEARLY_ALL = 50, 0.9


def with_task_settled(graph: NodeGraph, labels: pd.Series, split: np.ndarray) -> NodeGraph:
    """The reader guesses the task before test nodes are drawn. This guesses again, from the other labels alone."""
    if not graph.task_is_guessed:
        return graph
    visible = labels[np.isin(split, (TRAIN, VALID))]
    numbers = pd.to_numeric(labels, errors="coerce").astype(np.float64)
    are_codes = graph.task == "classification" and visible.str.match(r"0\d+$").any()  # such as postcodes
    if are_codes or not np.isfinite(numbers[visible.index]).all():
        return graph
    is_classification = are_class_codes(numbers[visible.index].to_numpy())
    if is_classification == (graph.task == "classification"):
        return graph

    notes = [note for note in graph.notes if note != task_note(graph.target, graph.task)]
    if is_classification:
        classes = numbers.map("{:.15g}".format, na_action="ignore").astype(object)
        notes.append(task_note(graph.target, "classification"))
        return replace(graph, task="classification", labels=classes, notes=notes)
    if (stray := (split == TEST) & ~np.isfinite(numbers.to_numpy())).any():
        row = int(stray.argmax())
        cause = f"{labels.iloc[row]!r} in column {graph.target!r} is not a number, as the training labels are"
        raise InputError(f"{cause}: mend it, or set the task to classification", graph.path, graph.line(row))
    return replace(graph, task="regression", labels=numbers, notes=[*notes, task_note(graph.target, "regression")])


def choose_objective(graph: NodeGraph, labels: pd.Series, split: np.ndarray, log_target: bool) -> Objective:
    if graph.task == "regression":
        if log_target and (negative := (labels < 0).to_numpy()).any():
            cause = f"log_target needs targets of at least 0, and node {graph.ids[negative.argmax()]!r} has a lower one"
            raise InputError(cause, graph.path, graph.line(int(negative.argmax())))
        return Regression.of(labels[split == TRAIN], log_target)
    if log_target:
        raise InputError(f"log_target is for regression, and {graph.target!r} was read as classes", graph.path)
    taught = labels[split == TRAIN].unique().tolist()
    if len(taught) < 2:
        cause = f"the training nodes have a single class, {taught[0]!r}, in {graph.target!r}; at least two are needed"
        raise InputError(cause, graph.path, graph.line(int((split == TRAIN).argmax())))
    visible = labels[np.isin(split, (TRAIN, VALID))]
    classes = sorted(visible.unique().tolist())
    if len(classes) > max(_MANY_CLASSES, _NEARLY_ALL * len(visible)):
        cause = f"nearly every node has a value of its own in {graph.target!r}, such as {classes[0]!r}"
        raise InputError(f"{cause}: they are neither classes nor numbers", graph.path)
    return Classification(classes)
