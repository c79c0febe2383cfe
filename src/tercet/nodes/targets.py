"""What is learned from the target column. Test labels have no say in it."""

from dataclasses import replace

import numpy as np
import pandas as pd

from tercet.errors import InputError
from tercet.io.nodes.targets import are_class_codes, task_note
from tercet.io.nodes.task import LABEL_SEPARATORS, TEST, TRAIN, VALID, Labels, NodeGraph
from tercet.nodes.objectives import Classification, MultiLabel, Objective, Regression
from tercet.nodes.objectives.multilabel import listed_labels, yes_or_no

_MANY_CLASSES, _NEARLY_ALL = 50, 0.9
_MOST_LABELS = 5000


def with_task_settled(graph: NodeGraph, labels: Labels, split: np.ndarray) -> NodeGraph:
    """The reader guesses the task before test nodes are drawn. This guesses again, from the other labels alone."""
    if not graph.task_is_guessed or graph.task == "multilabel":
        return graph
    visible = labels[np.isin(split, (TRAIN, VALID))]
    if graph.task == "classification" and any(_lists_labels(visible, separator) for separator in LABEL_SEPARATORS):
        note = f"the cells of {graph.target!r} were taken for lists of labels; set the task to classification if not"
        return replace(graph, task="multilabel", notes=[*graph.notes, note])
    numbers = pd.to_numeric(labels, errors="coerce").astype(np.float64)
    are_codes = graph.task == "classification" and visible.str.match(r"0\d+$").any()  # such as postcodes
    if are_codes or not np.isfinite(numbers[visible.index]).all():
        return graph
    is_classification = are_class_codes(numbers[visible.index].to_numpy())
    if is_classification == (graph.task == "classification"):
        return graph

    notes = [note for note in graph.notes if note != task_note(str(graph.target), graph.task)]
    if is_classification:
        classes = numbers.map("{:.15g}".format, na_action="ignore").astype(object)
        notes.append(task_note(str(graph.target), "classification"))
        return replace(graph, task="classification", labels=classes, notes=notes)
    if (stray := (split == TEST) & ~np.isfinite(numbers.to_numpy())).any():
        row = int(stray.argmax())
        cause = f"{labels.iloc[row]!r} in column {graph.target!r} is not a number, as the training labels are"
        raise InputError(f"{cause}: mend it, or set the task to classification", graph.path, graph.line(row))
    return replace(graph, task="regression", labels=numbers, notes=[*notes, task_note(str(graph.target), "regression")])


def _lists_labels(cells: pd.Series, separator: str) -> bool:
    """Unlike the parts of a class such as "Paris, Texas", labels occur both alone and with others."""
    cells = pd.Series(cells.unique())
    labels = listed_labels(cells, separator)
    is_listed = labels.index.duplicated(keep=False)
    also_alone = labels[is_listed].isin(labels[~is_listed])
    return bool(is_listed.any() and also_alone.mean() > 0.5)


def choose_objective(graph: NodeGraph, labels: Labels, split: np.ndarray, log_target: bool) -> Objective:
    if graph.task == "regression":
        if log_target and (negative := (labels < 0).to_numpy()).any():
            cause = f"log_target needs targets of at least 0, and node {graph.ids[negative.argmax()]!r} has a lower one"
            raise InputError(cause, graph.path, graph.line(int(negative.argmax())))
        return Regression.of(labels[split == TRAIN], log_target)
    if log_target:
        raise InputError(f"log_target is for regression, and {graph.target!r} was read as classes", graph.path)
    if graph.task == "multilabel":
        return _several_labels(graph, labels, split)
    taught = labels[split == TRAIN].unique().tolist()
    if len(taught) < 2:
        cause = f"the training nodes have a single class, {taught[0]!r}, in {graph.target!r}; at least two are needed"
        raise InputError(cause, graph.path, graph.line(int((split == TRAIN).argmax())))
    visible = labels[np.isin(split, (TRAIN, VALID))]
    classes = sorted(visible.unique().tolist())
    if len(classes) > max(_MANY_CLASSES, _NEARLY_ALL * len(visible)):
        cause = f"nearly every node has a value of its own in {graph.target!r}, such as {classes[0]!r}"
        raise InputError(f"{cause}: they are neither classes nor numbers", graph.path)
    return Classification.of(classes, pd.Index(classes).get_indexer(labels[split == TRAIN]))


def _several_labels(graph: NodeGraph, labels: Labels, split: np.ndarray) -> MultiLabel:
    visible = labels[np.isin(split, (TRAIN, VALID))]
    if isinstance(labels, pd.DataFrame):
        classes, separator = labels.columns.tolist(), LABEL_SEPARATORS[0]
        if len(never_no := visible.columns[~(visible == 0).any()]):
            cause = f"no node to learn from has a no for {never_no[0]!r}: a blank is unknown, so write 0 for no"
            raise InputError(cause, graph.path)
    else:
        separator = max(LABEL_SEPARATORS, key=lambda sign: visible.astype(str).str.contains(sign, regex=False).sum())
        classes = sorted(listed_labels(visible, separator).unique().tolist())
        if not 0 < len(classes) <= _MOST_LABELS:
            raise InputError(
                f"{graph.target!r} must list 1 to {_MOST_LABELS:,} labels, and has {len(classes):,}", graph.path
            )
    return MultiLabel.of(classes, yes_or_no(labels[split == TRAIN], classes, separator), separator)
