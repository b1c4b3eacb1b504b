"""The report's charts: training curves, confusion matrices, ROC curves and calibration curves.

Each function returns a matplotlib figure. figures.py chooses which are drawn.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from digitlab.core.files import Array
from digitlab.data.outcome import Curves
from digitlab.evaluation.scores import Record, ratio
from digitlab.reporting.canvas import log_scale, new_figure
from digitlab.reporting.text import short

_MOST_POINTS = 1000  # of one curve
_MOST_NAMED_LINES = 16  # a panel with more gets no legend
_MOST_CLASSES_WITH_COUNTS = 15  # a larger confusion matrix has only colours


def training_curves(
    name: str, fits: Sequence[Sequence[Curves]], finals: Mapping[str, tuple[str, float]]
) -> Any:
    """A model's training curves, with a panel for each quantity, such as the loss.

    `fits` has a list of panels for each fit of the model, such as one fit for each fold. The first
    fit is drawn with solid colours, and the other fits faintly. `finals` maps a quantity to the
    label and the value of a final score, which is marked at the right end of that quantity's panel.
    """
    # One-vs-all has a line for each class. Other fits' lines would then only clutter the panel.
    is_crowded = max(len(panel.lines) for panel in fits[0]) > 3
    right_margin = 1.15 if is_crowded else 0.15
    legend_position = {"loc": "center left", "bbox_to_anchor": (1, 0.5)} if is_crowded else {}
    other_fits = [] if is_crowded else fits[1:]
    figure, all_axes = new_figure(
        (3.65 + right_margin) * len(fits[0]), 3.3, len(fits[0]), (0.85, right_margin, 0.5, 0.35)
    )
    for index, (axes, panel) in enumerate(zip(all_axes, fits[0], strict=True)):
        colours = {}
        for key, values in panel.lines.items():
            colours[key] = _plot_curve(axes, values, label=short(key, 16)).get_color()
        for fit in other_fits:
            lines = fit[index].lines
            for key, colour in colours.items():
                if key in lines:
                    _plot_curve(axes, lines[key], color=colour, alpha=0.3, linewidth=0.8)
        if panel.quantity in finals:
            label, score = finals[panel.quantity]
            last_step = max(map(len, panel.lines.values()))
            axes.plot(last_step, score, "D", color="black", label=f"{label}: {score:.4f}")
        axes.set(title=f"{name}: {panel.quantity}", xlabel=panel.step, ylabel=panel.quantity)
        axes.locator_params(axis="x", integer=True, nbins=5, min_n_ticks=1)
        if panel.log_scale:
            log_scale(axes, "y")
        axes.grid()
        if len(panel.lines) <= _MOST_NAMED_LINES:
            axes.legend(**legend_position)
    return figure


def curves_together(title: str, fits: Mapping[str, Sequence[tuple[float, float]]]) -> Any:
    """One chart with a training curve of each of several experiments, for `digitlab compare`.

    `fits` has the (step, value) points of each curve, by its name in the legend.
    """
    legend_height = 0.6 + 0.18 * len(fits)
    figure, [axes] = new_figure(5.4, 2.9 + legend_height, 1, (0.7, 0.15, legend_height, 0.35))
    for name, points in fits.items():
        marker = "." if len(points) < 10 else ""
        axes.plot(*np.transpose(points), marker=marker, label=short(name, 78))
    axes.set(title=title, xlabel="epoch or iteration")
    axes.locator_params(axis="x", integer=True, nbins=6, min_n_ticks=1)
    lowest, highest = axes.dataLim.intervaly
    if lowest > 0 and highest > 20 * lowest:
        log_scale(axes, "y")
    axes.grid()
    figure.legend(loc="lower left")
    return figure


def _plot_curve(axes: Any, values: Array, **style: Any) -> Any:
    """Plot values against their steps, counted from 1, and return the line.

    A long curve is thinned to `_MOST_POINTS` evenly spaced points.
    """
    steps = np.unique(np.linspace(0, len(values) - 1, _MOST_POINTS).astype(int))
    [line] = axes.plot(steps + 1, values[steps], marker="." if len(steps) < 10 else "", **style)
    return line


def confusion_matrix(name: str, counts: Array, classes: Sequence[object]) -> Any:
    """Draw a model's confusion matrix, from `counts[true class, predicted class]`.

    Each cell is shaded by its share of its row.
    """
    size = len(classes)
    names = [short(label) for label in classes]
    longest_name = max(map(len, names))
    has_long_names = longest_name > 3  # long names are written vertically under the matrix
    side = min(1.8 + 0.2 * size, 6.5)
    left = 0.45 + 0.07 * longest_name
    bottom = left if has_long_names else 0.5
    figure, [axes] = new_figure(
        side + left + 0.5, side + bottom + 0.35, 1, (left, 0.5, bottom, 0.35)
    )
    shade = np.sqrt(ratio(counts, counts.sum(axis=1, keepdims=True)))  # so that rare errors show
    axes.imshow(shade, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    step = 1 + size // 50
    ticks = range(0, size, step)
    font_size = 9 if size <= 26 else 7
    axes.set_xticks(ticks, names[::step], rotation=90 if has_long_names else 0, size=font_size)
    axes.set_yticks(ticks, names[::step], size=font_size)
    axes.set(title=f"{name}: confusion", xlabel="predicted", ylabel="true")
    axes.spines[:].set_visible(False)
    if size <= _MOST_CLASSES_WITH_COUNTS:
        _write_counts(axes, counts, shade)
    return figure


def _write_counts(axes: Any, counts: Array, shade: Array) -> None:
    """Write each count into its cell of a confusion matrix.

    Zeros are left out, unless there are only two classes.
    """
    classes = len(counts)
    font_size = 10 if classes < 5 else min(7.5, 34 / len(str(counts.max())))
    for (row, column), count in np.ndenumerate(counts):
        if count or classes == 2:
            colour = "white" if shade[row, column] > 0.6 else "black"
            axes.text(column, row, count, ha="center", va="center", color=colour, size=font_size)


def roc_and_precision(curves: Mapping[str, Mapping[str, Array]], subject: str) -> Any:
    """The ROC curves of a task's models, beside their precision-recall curves.

    `curves` maps each model's legend entry to its arrays of "false_positive_rate", "recall" and
    "precision", which have a value for each threshold. `subject` goes into the titles.
    """
    figure, (roc, precision) = new_figure(7.6, 3.6, 2)
    rates = np.geomspace(1e-4, 1, _MOST_POINTS)
    for curve in curves.values():
        roc.plot(rates, np.interp(rates, curve["false_positive_rate"], curve["recall"]))
        # Thin the precision-recall curve to evenly spaced recalls, and keep its last point.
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
    """Draw a reliability diagram: each model's accuracy against its confidence.

    `models` maps a model's name to its predictions, binned by confidence. Each bin has a mean
    "confidence", an "accuracy" and a number of "rows". "error" is the mean gap between the first
    two.
    """
    figure, [axes] = new_figure(4.6, 3.8)
    axes.plot([0, 1], [0, 1], "-", color="#bbbbbb", linewidth=0.8)
    for name, bins in models.items():
        label = f"{name} (mean gap {bins['error']:.3f})"
        [line] = axes.plot(bins["confidence"], bins["accuracy"], label=label)
        areas = 4 + 70 * np.sqrt(np.divide(bins["rows"], sum(bins["rows"])))
        axes.scatter(bins["confidence"], bins["accuracy"], areas, line.get_color())
    axes.set(title="Calibration (larger dots hold more rows)", xlim=(0, 1.03), ylim=(0, 1.03))
    axes.set(xlabel="probability given to the predicted class", ylabel="accuracy")
    axes.legend(loc="lower right")
    axes.grid()
    return figure
