"""Figures with axes: training curves, confusion matrices, ROC and precision-recall, calibration."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from digitlab.core.files import Array
from digitlab.data.outcome import Curves
from digitlab.evaluation.scores import Record, ratio
from digitlab.reporting.canvas import log_scale, new_figure
from digitlab.reporting.text import short

_MOST_POINTS = 1000
_MOST_NAMED_LINES = 16
_MOST_COUNTS_WRITTEN = 15  # classes


def training_curves(
    name: str, fits: Sequence[Sequence[Curves]], finals: Mapping[str, tuple[str, float]]
) -> Any:
    """A panel for each quantity. `finals` are labelled scores, by quantity, to mark at the end."""
    many = max(len(panel.lines) for panel in fits[0]) > 3
    right = 1.15 if many else 0.15
    figure, panels = new_figure(
        (3.65 + right) * len(fits[0]), 3.3, len(fits[0]), (0.85, right, 0.5, 0.35)
    )
    for index, (axes, panel) in enumerate(zip(panels, fits[0], strict=True)):
        drawn = {k: _line(axes, v, label=short(k, 16)) for k, v in panel.lines.items()}
        for fit in [] if many else fits[1:]:
            for key in (key for key in drawn if key in fit[index].lines):
                faint = {"color": drawn[key].get_color(), "alpha": 0.3, "linewidth": 0.8}
                _line(axes, fit[index].lines[key], **faint)
        if panel.quantity in finals:
            (label, score), end = finals[panel.quantity], max(map(len, panel.lines.values()))
            axes.plot(end, score, "D", color="black", label=f"{label}: {score:.4f}")
        axes.set(title=f"{name}: {panel.quantity}", xlabel=panel.step, ylabel=panel.quantity)
        axes.locator_params(axis="x", integer=True, nbins=5, min_n_ticks=1)
        if panel.log_scale:
            log_scale(axes, "y")
        axes.grid()
        if len(drawn) <= _MOST_NAMED_LINES:
            axes.legend(**{"loc": "center left", "bbox_to_anchor": (1, 0.5)} if many else {})
    return figure


def curves_together(title: str, fits: Mapping[str, Sequence[tuple[float, float]]]) -> Any:
    """One quantity of several named fits, each as its steps and values."""
    below = 0.6 + 0.18 * len(fits)
    figure, [axes] = new_figure(5.4, 2.9 + below, 1, (0.7, 0.15, below, 0.35))
    for name, points in fits.items():
        axes.plot(*np.transpose(points), marker="." * (len(points) < 10), label=short(name, 78))
    axes.set(title=title, xlabel="epoch or iteration")
    axes.locator_params(axis="x", integer=True, nbins=6, min_n_ticks=1)
    if 0 < 20 * axes.dataLim.y0 < axes.dataLim.y1:
        log_scale(axes, "y")
    axes.grid()
    figure.legend(loc="lower left")
    return figure


def _line(axes: Any, values: Array, **look: Any) -> Any:
    steps = np.unique(np.linspace(0, len(values) - 1, _MOST_POINTS).astype(int))
    return axes.plot(steps + 1, values[steps], marker="." if len(steps) < 10 else "", **look)[0]


def confusion_matrix(name: str, counts: Array, classes: Sequence[object]) -> Any:
    size, names = len(classes), [short(label) for label in classes]
    longest = max(map(len, names))
    side, margin = min(1.8 + 0.2 * size, 6.5), 0.45 + 0.07 * longest
    bottom = margin if longest > 3 else 0.5
    figure, [axes] = new_figure(
        side + margin + 0.5, side + bottom + 0.35, 1, (margin, 0.5, bottom, 0.35)
    )
    shade = np.sqrt(ratio(counts, counts.sum(axis=1, keepdims=True)))  # so that rare errors show
    axes.imshow(shade, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    step = 1 + size // 50
    ticks, small = range(0, size, step), 9 if size <= 26 else 7
    axes.set_xticks(ticks, names[::step], rotation=90 * (longest > 3), size=small)
    axes.set_yticks(ticks, names[::step], size=small)
    axes.set(title=f"{name}: confusion", xlabel="predicted", ylabel="true")
    axes.spines[:].set_visible(False)
    for (row, column), count in np.ndenumerate(counts if size <= _MOST_COUNTS_WRITTEN else []):
        if count or size == 2:
            colour = "white" if shade[row, column] > 0.6 else "black"
            points = 10 if size < 5 else min(7.5, 34 / len(str(counts.max())))
            axes.text(column, row, count, ha="center", va="center", color=colour, size=points)
    return figure


def roc_and_precision(curves: Mapping[str, Mapping[str, Array]], subject: str) -> Any:
    """All of a task's models together. `curves` are by legend entry."""
    figure, (roc, precision) = new_figure(7.6, 3.6, 2)
    rates = np.geomspace(1e-4, 1, _MOST_POINTS)
    for curve in curves.values():
        roc.plot(rates, np.interp(rates, curve["false_positive_rate"], curve["recall"]))
        points = np.searchsorted(curve["recall"], np.linspace(0, 1, _MOST_POINTS))
        points = np.append(points[points < len(curve["recall"])], -1)
        precision.plot(curve["recall"][points], curve["precision"][points], drawstyle="steps-pre")
    roc.set(title=f"ROC: {subject}", xlabel="false positive rate", ylabel="true positive rate")
    roc.set(xlim=(rates[0], 1), ylim=(0, 1.01))
    log_scale(roc, "x")
    roc.legend(roc.lines, list(curves), loc="lower right")
    precision.set(title=f"Precision-recall: {subject}", xlabel="recall", ylabel="precision")
    precision.set(xlim=(0, 1.01))
    for axes in (roc, precision):
        axes.grid()
    return figure


def calibration_curves(models: Mapping[str, Record]) -> Any:
    figure, [axes] = new_figure(4.6, 3.8)
    axes.plot([0, 1], [0, 1], "-", color="#bbbbbb", linewidth=0.8)
    for name, bins in models.items():
        label = f"{name} (mean gap {bins['error']:.3f})"
        [line] = axes.plot(bins["confidence"], bins["accuracy"], label=label)
        areas = 4 + 70 * np.sqrt(np.divide(bins["rows"], sum(bins["rows"])))
        axes.scatter(bins["confidence"], bins["accuracy"], areas, line.get_color())
    axes.set(title="Calibration (larger dots hold more rows)", xlim=(0, 1.03), ylim=(0, 1.03))
    axes.set(xlabel="probability given to the predicted class", ylabel="share that is correct")
    axes.legend(loc="lower right")
    axes.grid()
    return figure
