"""Draws a model's score against the params that differ, for `compare --plot` and the HTML page.

A *comparison* holds several *settings* of one model's params, each with its scores. If the settings
form a grid over two params, they are drawn as a heat map. Otherwise each param gets its own figure.
"""

from typing import Any, NamedTuple

import numpy as np

from digitlab.core.files import Array
from digitlab.core.seeds import stream
from digitlab.evaluation.runs import means_of
from digitlab.evaluation.scores import ON_TRAINING_ROWS, advantage
from digitlab.experiments.comparison import ModelComparison, natural_order
from digitlab.experiments.comparison_tables import column_names
from digitlab.reporting.canvas import COLOURS, DPI, log_scale, new_figure
from digitlab.reporting.text import short, short_in_title, show

# Sizes are in inches. Figures are narrow if there are more than two, to fit side by side.
_WIDTH, _NARROW_WIDTH, _HEIGHT = 5.4, 3.9, 3.8
_MARGINS = 0.95, 0.2, 0.9, 0.35  # left, right, bottom and top
_LONGEST_TICK_LABEL = 16  # in characters
_MOST_TICKS = 12  # with more values than this, Matplotlib chooses the ticks of a numeric axis
_MOST_CATEGORY_LABELS = 20
_MOST_LEVEL_LETTERS = 30  # tick labels that need more room than this many letters are slanted
_LOG_SCALE_RATIO = 20
_JITTER = 0.35  # the furthest that a point may move from its tick. Ticks are 1 apart
_LETTER_WIDTH = 0.08  # inches
_CROWDED = 30  # with this many settings, error bars are faint and single seeds are left out
_MOST_CELLS = 10  # along a side of a heat map
_DARK_CELL = 0.6  # above this fraction of the colour scale, a cell's text is white


class _ParamValues(NamedTuple):
    """The values that one param takes in a comparison."""

    distinct: list[Any]  # in order
    indices: list[int]  # for each compared setting, the index of its value in `distinct`

    @classmethod
    def of(cls, values: list[Any]) -> "_ParamValues":
        # Values are told apart by their text, since a list cannot be a dict's key.
        distinct = sorted({show(value): value for value in values}.values(), key=natural_order)
        index_of = {show(value): index for index, value in enumerate(distinct)}
        return cls(distinct, [index_of[show(value)] for value in values])


def score_figures(comparison: ModelComparison, score: str) -> list[Any]:
    """Return Matplotlib figures of one model's `score` against the params that differ."""
    settings = comparison.settings
    params = {
        name: _ParamValues.of([setting.params.get(key) for setting in settings])
        for name, key in zip(column_names(comparison), comparison.differing_keys, strict=True)
    }
    if not params:
        params = {"experiment": _ParamValues.of([setting.label for setting in settings])}
    title = f"{short_in_title(comparison.model)}: {_scored_on(comparison)} {score}"
    if _is_grid(list(params.values())):
        figure, [axes] = new_figure(_WIDTH, _HEIGHT, margins=_MARGINS)
        _draw_heat_map(axes, comparison, score, params)
        axes.set(title=title)
        return [figure]
    figures = []
    for name, values in params.items():
        width = _NARROW_WIDTH if len(params) > 2 else _WIDTH
        figure, [axes] = new_figure(width, _HEIGHT, margins=_MARGINS)
        _draw_against_param(axes, comparison, score, values)
        axes.set(title=title, xlabel=name, ylabel=f"{score}, with its 95% interval")
        figure.legend(
            loc="lower center", ncols=4, borderaxespad=0, columnspacing=0.8, handlelength=1.2
        )
        figures.append(figure)
    return figures


def _scored_on(comparison: ModelComparison) -> str:
    """Say which rows the settings were scored on, such as "test" or "test and validation"."""
    return " and ".join(sorted({setting.task["scored_on"] for setting in comparison.settings}))


def _training_scores(comparison: ModelComparison, score: str) -> Array:
    """Return each setting's score on its own training rows, or NaN where none is stored."""
    name = ON_TRAINING_ROWS.get(score, "")
    return np.array([setting.scores.get(name) for setting in comparison.settings], float)


def _is_grid(params: list[_ParamValues]) -> bool:
    """Return whether the settings form a grid that can be drawn as a heat map.

    There must be exactly two params, each with few values. More than half of the grid's cells must
    have a setting, and no cell may have two.
    """
    if len(params) != 2:
        return False
    down, across = params
    filled_cells = len(set(zip(down.indices, across.indices, strict=True)))
    is_small = max(len(down.distinct), len(across.distinct)) <= _MOST_CELLS
    has_no_repeats = filled_cells == len(down.indices)
    is_mostly_filled = 2 * filled_cells > len(down.distinct) * len(across.distinct)
    return is_small and has_no_repeats and is_mostly_filled


def _tick_labels(values: list[Any]) -> list[str]:
    texts = [f"{value:.4g}" if isinstance(value, float) else show(value) for value in values]
    return [short(text, _LONGEST_TICK_LABEL) for text in texts]


def _draw_against_param(
    axes: Any, comparison: ModelComparison, score: str, param: _ParamValues
) -> None:
    """Draw each setting's score at its value of one param, on a numeric or a categorical axis."""
    values = param.distinct
    # Settings with the same value would hide each other, so they are spread sideways (jittered).
    shares_values = len(values) < len(comparison.settings)
    needs_jitter = shares_values and len(values) <= _MOST_CELLS
    is_numeric = not needs_jitter and all(type(value) in (int, float) for value in values)
    ticks = np.array(values if is_numeric else range(len(values)))
    x = _jittered(param.indices) if needs_jitter else ticks[param.indices]

    is_curve = len(comparison.differing_keys) == 1 and not shares_values
    _draw_scores(axes, comparison, score, x, joined=is_curve)
    axes.grid()
    if is_numeric:
        _format_numeric_axis(axes, values)
    else:
        _format_categorical_axis(axes, values)


def _jittered(indices: list[int]) -> Array:
    """Return an x position for each setting, given the index of the tick that it belongs to.

    Settings that belong to the same tick are spread evenly around it, so that they do not overlap.
    """
    x = np.array(indices, float)
    for tick in set(indices):
        at_tick = np.equal(indices, tick)
        offsets = np.linspace(-_JITTER, _JITTER, at_tick.sum() + 2)[1:-1]
        x[at_tick] += stream(0, "offsets").permutation(offsets)  # shuffled, to suggest no trend
    return x


def _draw_scores(
    axes: Any, comparison: ModelComparison, score: str, x: Array, joined: bool
) -> None:
    """Draw each setting's score at its position in `x`, with its confidence interval.

    The best score is highlighted. Scores on the training rows and the scores of single seeds are
    added where they exist. If `joined` is set, a line connects the settings.
    """
    settings = comparison.settings
    is_crowded = len(settings) >= _CROWDED
    intervals = [setting.interval(score) or (np.nan, np.nan) for setting in settings]
    axes.vlines(x, *np.transpose(intervals), COLOURS[0], alpha=0.3 if is_crowded else 1)

    order = np.argsort(x, stable=True)
    style = {"markersize": 4, "linestyle": "-" if joined else ""}
    held_out = np.array([setting.scores[score] for setting in settings], float)
    label = f"{_scored_on(comparison)} rows"
    axes.plot(x[order], held_out[order], marker="o", color=COLOURS[0], label=label, **style)
    training = _training_scores(comparison, score)
    if not np.isnan(training).all():
        label = "training rows"
        axes.plot(x[order], training[order], marker="s", color=COLOURS[2], label=label, **style)
    sign = advantage(score, 1)  # -1 for a loss, where lower is better
    best = np.nan_to_num(sign * held_out, nan=-np.inf).argmax()
    axes.plot(x[best], held_out[best], "o", color=COLOURS[1], label="best")

    single_seeds = [
        (position, means_of([run])[score])
        for position, setting in zip(x, settings, strict=True)
        if len(setting.runs) > 1 and not is_crowded
        for run in setting.runs
    ]
    if single_seeds:
        axes.plot(*np.transpose(single_seeds), "_", color="#555555", markersize=7, label="one seed")


def _format_categorical_axis(axes: Any, values: list[Any]) -> None:
    """Label the x positions 0, 1, 2 and so on with the values. Long labels are slanted."""
    step = 1 + len(values) // _MOST_CATEGORY_LABELS
    labels = _tick_labels(values)[::step]
    are_long = len(labels) * max(map(len, labels)) > _MOST_LEVEL_LETTERS
    slant = {"rotation": 25, "ha": "right", "size": 7} if are_long else {}
    axes.set_xticks(np.arange(0, len(values), step), labels, **slant)
    axes.margins(x=0.1)


def _format_numeric_axis(axes: Any, values: list[float]) -> None:
    """Choose the scale and the ticks of the x axis for these sorted values.

    The scale is logarithmic if no value is negative and the positive values span more than a factor
    of 20. A log scale cannot show 0, so if 0 is among the values, the axis starts out linear.
    """
    positive = [value for value in values if value > 0]
    if values[0] >= 0 and positive and _LOG_SCALE_RATIO * positive[0] < positive[-1]:
        log_scale(axes, "x")
        if values[0] == 0:
            axes.set_xscale("symlog", linthresh=positive[0], linscale=0.7)
            axes.xaxis.set_major_formatter("{x:g}")
            axes.minorticks_off()
    axes.margins(x=0.1)
    if len(values) > _MOST_TICKS:
        return

    # Each value gets a tick, unless its label would touch the one before.
    axes.get_xlim()  # this makes Matplotlib fix the limits, which the transform needs
    centres = axes.transData.transform([(value, 0) for value in values])[:, 0]  # in pixels
    ticks = {}
    previous_label_end = -np.inf
    for value, label, centre in zip(values, _tick_labels(values), centres, strict=True):
        half_width = (len(label) + 1) * _LETTER_WIDTH * DPI / 2
        if centre - half_width >= previous_label_end:
            ticks[value] = label
            previous_label_end = centre + half_width
    axes.set_xticks(list(ticks), list(ticks.values()))


def _font_size(cells: int) -> float:
    """Return a font size, in points, at which text fits a heat map that is `cells` cells wide."""
    return min(9, 48 / cells)


def _draw_heat_map(
    axes: Any, comparison: ModelComparison, score: str, params: dict[str, _ParamValues]
) -> None:
    """Draw a heat map of the score, with one of the two `params` on each axis.

    Each cell shows its score. Where they exist, it also shows the standard deviation over the seeds
    and the score on the training rows.
    """
    (y_name, (y_values, rows)), (x_name, (x_values, columns)) = params.items()
    grid = np.full((len(y_values), len(x_values)), np.nan)
    grid[rows, columns] = [setting.scores[score] for setting in comparison.settings]
    image = axes.imshow(grid, cmap="Blues", aspect="auto")

    font_size = _font_size(max(grid.shape))
    training_scores = _training_scores(comparison, score)
    cells = zip(rows, columns, comparison.settings, training_scores, strict=True)
    for row, column, setting, training_score in cells:
        lines = [f"{grid[row, column]:.4f}"]
        if (spread := setting.spreads[score]) is not None:
            lines.append(f"±{spread:.4f}")
        if not np.isnan(training_score):
            lines.append(f"train {training_score:.3f}")
        colour = "white" if image.norm(grid[row, column]) > _DARK_CELL else "black"
        label = "\n".join(lines)
        axes.text(column, row, label, ha="center", va="center", color=colour, size=font_size)
    axes.set_xticks(range(len(x_values)), _tick_labels(x_values), size=_font_size(len(x_values)))
    axes.set_yticks(range(len(y_values)), _tick_labels(y_values))
    axes.set(xlabel=x_name, ylabel=y_name)
