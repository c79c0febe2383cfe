"""The sections of a node run's report."""

import numpy as np
import pandas as pd

from tercet.io.writing.results import records
from tercet.nodes.predictor import NodePredictor
from tercet.nodes.summaries import comparison, overall
from tercet.report import page

_SAMPLES, _NEIGHBOURS = 12, 3


def sections(model: NodePredictor) -> dict[str, list[str]]:
    frame = model.predict().assign(truth=model.labels.to_numpy())
    chances = frame.filter(regex="^probability_")
    probability = chances.max(axis=1)
    if model.task == "classification":  # a rare class may be predicted without being the likeliest
        probability = chances.to_numpy()[frame.index, pd.Index(model.classes).get_indexer(frame["prediction"])]
    frame = frame.drop(columns=chances.columns).assign(probability=probability)
    metrics = model.metrics
    split = list(metrics)[-1]
    counts = {name: value for name, value in model.reading.items() if not isinstance(value, list | dict)}
    by_class = metrics[split].get("by_class")
    return {
        "What was read": [page.table([counts]), *map(page.paragraph, model.reading.get("notes", []))],
        "Training": [_curves(model.history()), *_trials(model.trials)],
        "Accuracy": [
            page.table(list(map(overall, metrics.values()))),
            page.paragraph(f"Beside the baselines, on the {split} nodes:"),
            page.table(comparison(metrics[split])),
            *([page.paragraph(f"By class, on the {split} nodes:"), page.table(by_class)] if by_class else []),
        ],
        "Calibration": _calibration(model, frame[frame["split"] == split], split),
        "Map of the nodes": _map(model, frame),
        "Sample predictions": _samples(model, frame),
    }


def _curves(history: pd.DataFrame) -> str:
    panels: dict[str, dict] = {"loss": {"training": (history["epoch"], history["train_loss"])}}
    for column in history.filter(regex="valid_"):
        which, _, measure = column.partition("valid_")
        lines = panels.setdefault(f"validation {measure}", {})
        lines["ensemble" if which else "last iterate"] = history["epoch"], history[column]
    return page.curves({measure: dict(sorted(lines.items())) for measure, lines in panels.items()})


def _trials(trials: pd.DataFrame) -> list[str]:
    """The networks tried, the most used first, with the settings that they share apart."""
    varies = trials.nunique(dropna=False) > 1
    if not varies.any():
        return [page.table(records(trials))]
    tried = trials.loc[:, varies].iloc[:, ::-1].iloc[np.argsort(-trials["share"], kind="stable")]
    return [page.table(records(trials.loc[:0, ~varies])), page.paragraph("Networks tried:"), page.table(records(tried))]


def _calibration(model: NodePredictor, frame: pd.DataFrame, split: str) -> list[str]:
    if model.classes is None:
        frame = frame.head(page.MAP_POINTS)
        plot = page.agreement(frame["prediction"].to_numpy(float), frame["truth"].to_numpy(float), "predicted", "true")
        return [page.paragraph(f"On {len(frame):,} {split} nodes."), plot]
    if model.task == "multilabel":
        chances = model.predict().filter(regex="^probability_").to_numpy()[frame.index]
        known = np.isfinite(truth := model.run.targets[frame.index])
        scope = f"Each label's probability, on {len(frame):,} {split} nodes."
        return [page.paragraph(scope), *page.reliability(chances[known], truth[known] == 1)]
    right = (frame["prediction"] == frame["truth"]).fillna(False).to_numpy(bool)
    scope = f"The predicted class's probability, on {len(frame):,} {split} nodes."
    return [page.paragraph(scope), *page.reliability(frame["probability"].to_numpy(float), right)]


def _map(model: NodePredictor, frame: pd.DataFrame) -> list[str]:
    shown = frame.sample(min(len(frame), page.MAP_POINTS), random_state=0)
    groups = shown["prediction"] if model.classes else pd.qcut(shown["prediction"], 5, duplicates="drop")
    scope = f"The hidden representation of {len(shown):,} nodes, coloured by prediction. Point at one for its id."
    names = list(map(str, shown["id"]))
    return [page.paragraph(scope), page.embedding_map(model.embeddings()[shown.index], names, list(map(str, groups)))]


def _samples(model: NodePredictor, frame: pd.DataFrame) -> list[str]:
    taught, hidden = frame[frame["split"] == "train"], model.embeddings()
    others = frame[frame["split"].isna()] if frame["split"].isna().any() else frame[frame["split"] != "train"]
    chosen, rows = others.sample(min(len(others), _SAMPLES), random_state=0), []
    for at, row in zip(chosen.index, records(chosen.dropna(axis=1, how="all")), strict=True):
        distances = np.linalg.norm(hidden[taught.index] - hidden[at], axis=1)
        nearest = records(taught.iloc[np.argsort(distances)[:_NEIGHBOURS]])
        rows.append(row | {"most like": ", ".join(f"{node['id']} ({node['truth']})" for node in nearest)})
    scope = "“Most like” gives the training nodes whose hidden representations are nearest, with their true values."
    return [page.paragraph(scope), page.table(rows)] if rows else []
