"""The pieces of a report, as HTML. All text is escaped here, and the page holds no script."""

import base64
import io
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from tercet.messages import cell_text, is_number, printable

COLOURS = ("#2a6fb0", "#d9822b", "#3a9462", "#c0454e", "#8462ad", "#8a6647", "#cf6fae", "#2f9fa8", "#999a33", "#8b929a")
MAP_POINTS = 1500
_MAP_WIDTH, _MAP_HEIGHT, _MAP_NAMES, _NAME_LENGTH = 900, 560, 70, 28
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1d2329; background: #fff; max-width: 60rem; margin: 2rem auto;
       padding: 0 1rem }
h1 { margin-bottom: 0 } h2 { margin-top: 2.2rem; border-bottom: 1px solid #d8dde2 }
p { white-space: pre-line; overflow-wrap: anywhere } img, svg { max-width: 100% } svg { border: 1px solid #d8dde2 }
.table { max-height: 34rem; overflow: auto; margin: 1rem 0 } table { border-collapse: collapse }
th { position: sticky; top: 0; background: #eef1f4; text-align: left }
th, td { padding: .25rem .7rem; vertical-align: top } td { border-bottom: 1px solid #e8ebee }
td.long { overflow-wrap: anywhere; min-width: 11rem }
.number { text-align: right; font-variant-numeric: tabular-nums; white-space: nowrap }
svg text { font-size: 11px; paint-order: stroke; stroke: #fff; stroke-width: 3px; pointer-events: none }
circle:hover { stroke: #000; stroke-width: 2px } .key { margin-right: 1rem; display: inline-block }
"""


def document(title: str, sections: Mapping[str, Sequence[str]]) -> str:
    body = "".join(f"<h2>{_text(name)}</h2>\n" + "\n".join(parts) for name, parts in sections.items() if parts)
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; """
        """style-src 'unsafe-inline'">\n"""
        f"<title>{_text(title)}</title><style>{_STYLE}</style></head>\n"
        f"<body><h1>{_text(title)}</h1>\n{body}</body></html>\n"
    )


def paragraph(text: str) -> str:
    return f"<p>{_text(text)}</p>"


def table(rows: Sequence[Mapping[str, Any]]) -> str:
    names = list(dict.fromkeys(name for row in rows for name in row))
    kinds = {name: _column_class([row.get(name) for row in rows]) for name in names}
    lines = ["".join(f"<th{kinds[name]}>{_text(name)}</th>" for name in names)]
    lines += ["".join(f"<td{kinds[name]}>{_text(cell_text(row.get(name)))}</td>" for name in names) for row in rows]
    return '<div class="table"><table>' + "\n".join(f"<tr>{line}</tr>" for line in lines) + "</table></div>"


def _column_class(values: list[Any]) -> str:
    if all(map(is_number, values)):
        return ' class="number"'
    return ' class="long"' if any(len(str(value)) > _NAME_LENGTH for value in values) else ""


def curves(panels: Mapping[str, Mapping[str, tuple[Sequence[float], Sequence[float]]]]) -> str:
    """Side by side, a panel for each measure, with a line of (epochs, values) for each name."""
    figure = Figure(figsize=(9.4, 3.1), layout="constrained")
    for axes, (measure, lines) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        for colour, (name, (epochs, values)) in zip(COLOURS, lines.items(), strict=False):
            axes.plot(epochs, values, label=name, color=colour, marker="." if len(epochs) < 30 else "")
        axes.set(xlabel="epoch", ylabel=measure)
        axes.xaxis.get_major_locator().set_params(integer=True)
        axes.legend(frameon=False)
    return _image(figure, f"{' and '.join(panels)} by epoch")


def reliability(probabilities: np.ndarray, outcomes: np.ndarray) -> list[str]:
    """How often things came true against how likely they were said to be, in ten bins of equal width."""
    bins = np.minimum((probabilities * 10).astype(int), 9)
    counts, said, true = (np.bincount(bins, weights) for weights in (None, probabilities, outcomes.astype(float)))
    used = counts > 0
    error = np.abs(said - true).sum() / len(bins)
    plot = agreement(said[used] / counts[used], true[used] / counts[used], "probability", "share true", counts[used])
    return [plot, paragraph(f"Mean gap between probability and frequency: {error:.3f}. A dot's area is its cases.")]


def agreement(x: np.ndarray, y: np.ndarray, x_name: str, y_name: str, counts: np.ndarray | None = None) -> str:
    """Dots that should lie on the diagonal."""
    figure = Figure(figsize=(4.2, 3.8), layout="constrained")
    axes = figure.subplots()
    axes.axline((x.mean(), x.mean()), slope=1, color="#b8bfc6", zorder=0)
    axes.scatter(x, y, s=6 if counts is None else 8 + 400 * counts / counts.sum(), color=COLOURS[0])
    axes.set(xlabel=x_name, ylabel=y_name)
    return _image(figure, f"{y_name} against {x_name}")


def embedding_map(vectors: np.ndarray, names: Sequence[str], groups: Sequence[str]) -> str:
    """The two principal components of the vectors' directions. Earlier names are written first, where there is room."""
    directions = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    left = np.linalg.svd(directions - directions.mean(0), full_matrices=False)[0][:, :2]
    points = np.pad(left, ((0, 0), (0, 2 - left.shape[1])))
    points = (points - points.min(0)) / np.maximum(np.ptp(points, axis=0), 1e-12)
    points = 15 + points * [_MAP_WIDTH - 30, _MAP_HEIGHT - 30]
    distinct, counts = np.unique(np.array(groups, object), return_counts=True)
    keyed = distinct[np.argsort(-counts, kind="stable")][: len(COLOURS) - 1]
    colours = dict(zip(keyed, COLOURS, strict=False))

    texts: list[str] = []
    dots, taken = [], np.empty((0, 3))  # left, right, baseline
    for (x, y), name, group in zip(points.tolist(), names, groups, strict=True):
        colour, tip = colours.get(group, COLOURS[-1]), _text(f"{name} ({group})" if group else name)
        dots.append(
            f'<circle cx="{x:.0f}" cy="{y:.0f}" r="3.5" fill="{colour}" opacity=".75"><title>{tip}</title></circle>'
        )
        short = name if len(name) <= _NAME_LENGTH else "…" + name[1 - _NAME_LENGTH :]
        width = 6.3 * len(short)
        start = x + 6 if x + 6 + width < _MAP_WIDTH else x - 6 - width
        crowded = (taken[:, 0] < start + width + 8) & (taken[:, 1] > start - 8) & (abs(taken[:, 2] - y) < 18)
        if len(texts) < _MAP_NAMES and not crowded.any():
            texts.append(f'<text x="{start:.0f}" y="{y + 4:.0f}">{_text(short)}</text>')
            taken = np.vstack([taken, [start, start + width, y]])
    key = colours | ({"other": COLOURS[-1]} if len(distinct) > len(keyed) else {})
    legend = "".join(
        f'<span class="key"><b style="color:{c}">●</b> {_text(name)}</span>' for name, c in key.items() if name
    )
    picture = f'<svg role="img" viewBox="0 0 {_MAP_WIDTH} {_MAP_HEIGHT}">{"".join(dots[::-1] + texts)}</svg>'
    return f"{picture}<div>{legend}</div>"


def _image(figure: Figure, description: str) -> str:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    file = io.BytesIO()
    figure.savefig(file, format="svg", metadata={"Date": None, "Creator": None})
    return (
        f'<img alt="{_text(description)}" src="data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}">'
    )


def _text(value: Any) -> str:
    return escape(printable(str(value)))
