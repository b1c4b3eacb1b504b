"""A score against the params that differ: a heat map for a grid of two, or a figure for each."""

from typing import Any

import numpy as np

from digitlab.core.files import Array
from digitlab.core.seeds import stream
from digitlab.evaluation.runs import means_of
from digitlab.evaluation.scores import ON_TRAINING_ROWS, advantage
from digitlab.experiments.comparison import Group, natural_order
from digitlab.experiments.comparison_tables import column_names
from digitlab.reporting.canvas import COLOURS, DPI, log_scale, new_figure
from digitlab.reporting.text import short, show

Levels = tuple[list[Any], list[int]]  # a param's values in order, and each entry's place among them
_MARGINS = 0.95, 0.2, 0.9, 0.35
_MOST_TICKS = 12
_LETTER_WIDTH = 0.08  # inches
_MANY = 30  # entries, from which on their details would hide each other
_MOST_CELLS = 10  # along a side of a heat map


def score_figures(group: Group, score: str) -> list[Any]:
    values = {
        name: [entry.settings.get(key) for entry in group.entries]
        for name, key in zip(column_names(group), group.keys, strict=True)
    } or {"experiment": [entry.label for entry in group.entries]}
    levels = {name: _levels(each) for name, each in values.items()}
    title = f"{short(group.model, 24)}: {_kinds(group)} {score}"
    if _is_grid(list(levels.values())):
        figure, [axes] = new_figure(5.4, 3.8, 1, _MARGINS)
        _heat_map(axes, group, score, levels)
        axes.set(title=title)
        return [figure]
    figures = []
    for name, each in levels.items():
        figure, [axes] = new_figure(3.9 if len(levels) > 2 else 5.4, 3.8, 1, _MARGINS)
        joined = len(group.keys) == 1 and len(each[0]) == len(group.entries)
        _points(axes, group, score, each, joined)
        axes.set(title=title, xlabel=name, ylabel=f"{score}, with its 95% interval")
        figure.legend(
            loc="lower center", ncols=4, borderaxespad=0, columnspacing=0.8, handlelength=1.2
        )
        figures.append(figure)
    return figures


def _kinds(group: Group) -> str:
    return " and ".join(sorted({entry.task["scored_on"] for entry in group.entries}))


def _on_training_rows(group: Group, score: str) -> Array:
    """Far better than on held-out rows means over-fitted. Poor on both means too simple."""
    name = ON_TRAINING_ROWS.get(score, "")
    return np.array([entry.scores.get(name) for entry in group.entries], float)


def _levels(values: list[Any]) -> Levels:
    levels = sorted({show(value): value for value in values}.values(), key=natural_order)
    places = {show(level): place for place, level in enumerate(levels)}
    return levels, [places[show(value)] for value in values]


def _is_grid(params: list[Levels]) -> bool:
    """Two params whose combinations are mostly there, and none twice."""
    if len(params) != 2:
        return False
    (down, rows), (across, columns) = params
    filled = len(set(zip(rows, columns, strict=True)))
    small = max(len(down), len(across)) <= _MOST_CELLS
    return small and filled == len(rows) and 2 * filled > len(down) * len(across)


def _labels(levels: list[Any]) -> list[str]:
    return [short(f"{v:.4g}" if isinstance(v, float) else show(v), 16) for v in levels]


def _points(axes: Any, group: Group, score: str, param: Levels, joined: bool) -> None:
    (levels, places), entries = param, group.entries
    # Where entries share few values, each gets a place of its own around its value's tick.
    shared = len(levels) < len(entries) and len(levels) <= _MOST_CELLS
    numeric = not shared and all(type(level) in (int, float) for level in levels)
    ticks = np.array(levels if numeric else range(len(levels)))
    x, y = ticks[places], np.array([entry.scores[score] for entry in entries], float)
    if shared:
        x = x.astype(float)
        for place in ticks:
            among = np.equal(places, place)
            offsets = np.linspace(-0.35, 0.35, among.sum() + 2)[1:-1]
            x[among] += stream(0, "offsets").permutation(offsets)  # so as to show no trend
    order = np.argsort(x, stable=True)
    best = np.nan_to_num(advantage(score, 1) * y, nan=-np.inf).argmax()
    bounds = [entry.interval(score) or (np.nan, np.nan) for entry in entries]
    axes.vlines(x, *np.transpose(bounds), COLOURS[0], alpha=1 if len(x) < _MANY else 0.3)
    line = {"markersize": 4, "linestyle": "-" if joined else ""}
    axes.plot(
        x[order], y[order], marker="o", color=COLOURS[0], label=f"{_kinds(group)} rows", **line
    )
    if not np.isnan(trained := _on_training_rows(group, score)).all():
        axes.plot(
            x[order], trained[order], marker="s", color=COLOURS[2], label="training rows", **line
        )
    axes.plot(x[best], y[best], "o", color=COLOURS[1], label="best")
    seeds = [
        (at, means_of([run])[score])
        for at, entry in zip(x, entries, strict=True)
        for run in entry.runs
        if len(entry.runs) > 1 and len(x) < _MANY
    ]
    if seeds:
        axes.plot(*np.transpose(seeds), "_", color="#555555", markersize=7, label="one seed")
    axes.grid()
    if numeric:
        _numeric_axis(axes, levels)
    else:
        step = 1 + len(levels) // 20
        labels = _labels(levels)[::step]
        crowded = len(labels) * max(map(len, labels)) > 30
        slant = {"rotation": 25, "ha": "right", "size": 7} if crowded else {}
        axes.set_xticks(ticks[::step], labels, **slant)
        axes.margins(x=0.1)


def _numeric_axis(axes: Any, values: list[float]) -> None:
    """Logarithmic if the values span much, and then a 0 stands apart on the left."""
    positive = [value for value in values if value > 0]
    if values[0] >= 0 and positive and 20 * positive[0] < positive[-1]:
        log_scale(axes, "x")
        if values[0] == 0:
            axes.set_xscale("symlog", linthresh=positive[0], linscale=0.7)
            axes.xaxis.set_major_formatter("{x:g}")
            axes.minorticks_off()
    axes.margins(x=0.1)
    if len(values) > _MOST_TICKS:
        return

    # The values themselves are the ticks, but for those whose labels would touch the one before.
    axes.get_xlim()  # settles the limits
    dots = axes.transData.transform([(value, 0) for value in values])[:, 0]
    ticks, taken_up_to = {}, -np.inf
    for value, label, middle in zip(values, _labels(values), dots, strict=True):
        half_width = (len(label) + 1) * _LETTER_WIDTH * DPI / 2
        if middle - half_width >= taken_up_to:
            ticks[value], taken_up_to = label, middle + half_width
    axes.set_xticks(list(ticks), list(ticks.values()))


def _heat_map(axes: Any, group: Group, score: str, params: dict[str, Levels]) -> None:
    (down, rows), (across, columns) = params.values()
    grid = np.full((len(down), len(across)), np.nan)
    grid[rows, columns] = [entry.scores[score] for entry in group.entries]
    image = axes.imshow(grid, cmap="Blues", aspect="auto")
    cells = zip(rows, columns, group.entries, _on_training_rows(group, score), strict=True)
    for row, column, entry, trained in cells:
        colour = "white" if image.norm(grid[row, column]) > 0.6 else "black"
        spread = entry.spreads[score]
        label = f"{grid[row, column]:.4f}" + ("" if spread is None else f"\n±{spread:.4f}")
        label += "" if np.isnan(trained) else f"\ntrain {trained:.3f}"
        size = min(9, 48 / max(grid.shape))
        axes.text(column, row, label, ha="center", va="center", color=colour, size=size)
    axes.set_xticks(range(len(across)), _labels(across), size=min(9, 48 / len(across)))
    axes.set_yticks(range(len(down)), _labels(down))
    axes.set(**dict(zip(("ylabel", "xlabel"), params, strict=True)))
