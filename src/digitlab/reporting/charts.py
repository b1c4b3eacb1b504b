"""Figures with axes: training curves, confusion matrices, ROC and precision-recall, calibration."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from digitlab.core.files import Array
from digitlab.evaluation.scores import Record, ratio
from digitlab.reporting.canvas import COLOURS, log_scale, new_figure
from digitlab.reporting.text import short

_MOST_POINTS = 1000
_MOST_FITS = 10
_MOST_COUNTS_WRITTEN = 15  # classes


def cost_curves(name: str, costs: Array, classes: Sequence[object]) -> Any:
    """costs[iteration, classifier], of the first fold."""
    figure, [axes] = new_figure(5.6, 3.6, 1, (0.7, 1.15, 0.5, 0.35))
    steps = np.unique(np.linspace(0, len(costs) - 1, _MOST_POINTS).astype(int))
    lines = axes.plot(
        steps + 1, np.maximum(costs[steps], 1e-12), marker="." if len(steps) < 30 else ""
    )
    axes.set(title=f"{name}: cost by class", xlabel="iteration", ylabel="cost J")
    axes.locator_params(axis="x", integer=True, nbins=5)
    log_scale(axes, "y")
    axes.grid()
    if len(classes) <= 16:
        axes.legend(lines, list(map(short, classes)), loc="center left", bbox_to_anchor=(1, 0.5))
    return figure


def training_curves(name: str, histories: Sequence[Mapping[str, Array]]) -> Any:
    """The loss and the accuracy by epoch, with a line for each fit."""
    figure, panels = new_figure(7.6, 3.2, 2, (0.85, 0.1, 0.5, 0.35))
    for axes, key in zip(panels, ("loss", "accuracy"), strict=True):
        for index, history in enumerate(histories[:_MOST_FITS]):
            for rows, column, colour in (
                ("training", key, 0),
                ("validation", f"validation_{key}", 1),
            ):
                if column in history:
                    values = history[column]
                    look: Record = (
                        {"label": rows} if index == 0 else {"alpha": 0.3, "linewidth": 0.8}
                    )
                    look["marker"] = "." if len(values) == 1 else ""
                    axes.plot(
                        np.arange(len(values)) + 1, values, "-", color=COLOURS[colour], **look
                    )
        axes.set(title=f"{name}: {key}", xlabel="epoch", ylabel=key)
        axes.locator_params(axis="x", integer=True, nbins=6)
        axes.grid()
    panels[1].legend(loc="lower right")
    return figure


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
