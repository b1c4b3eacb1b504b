"""A score against the params that differ: a curve for one param, a heat map for two."""

from pathlib import Path
from typing import Any

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.experiments.comparison import Group, natural_order
from digitlab.experiments.comparison_tables import column_names, show
from digitlab.reporting.canvas import log_scale, new_figure, save
from digitlab.reporting.text import short


def draw_comparison(groups: list[Group], score: str, target: Path) -> None:
    """A panel for each model in which one or two params differ."""
    if not (shown := [group for group in groups if len(group.keys) in (1, 2)]):
        raise DigitlabError(
            "--plot needs experiments that differ in one or two params. Name the ones to compare."
        )
    figure, panels = new_figure(4.6 * len(shown), 3.6, len(shown), (0.95, 0.2, 0.55, 0.35))
    for axes, group in zip(panels, shown, strict=True):
        kinds = " and ".join(sorted({entry.task["scored_on"] for entry in group.entries}))
        axes.set(title=f"{group.model}: {kinds} {score}", xlabel=column_names(group)[-1])
        (_curve if len(group.keys) == 1 else _heat_map)(axes, group, score)
    save(figure, target)


def _levels(group: Group, key: str) -> tuple[list[Any], list[int]]:
    """The key's values in order, and each entry's place among them."""
    values = [entry.settings.get(key) for entry in group.entries]
    levels = sorted({show(value): value for value in values}.values(), key=natural_order)
    return levels, [levels.index(value) for value in values]


def _labels(levels: list[Any]) -> list[str]:
    return [short(show(level)) for level in levels]


def _curve(axes: Any, group: Group, score: str) -> None:
    levels, places = _levels(group, group.keys[0])
    numeric = all(type(level) in (int, float) for level in levels)
    order = np.argsort(places, stable=True)
    x = np.array(levels if numeric else range(len(levels)))[np.sort(places)]
    models = [group.entries[index].model for index in order]
    [line] = axes.plot(x, [model["scores"][score] for model in models], "o-")
    if score == "accuracy":
        axes.vlines(
            x, *zip(*(model["interval"] for model in models), strict=True), line.get_color()
        )
    axes.set(ylabel="accuracy, with its 95% interval" if score == "accuracy" else score)
    axes.grid()
    if numeric and 0 < 20 * x[0] < x[-1]:
        log_scale(axes, "x")
    if not numeric or len(levels) <= 6:
        axes.set_xticks(np.unique(x), _labels(levels))


def _heat_map(axes: Any, group: Group, score: str) -> None:
    (down, rows), (across, columns) = (_levels(group, key) for key in group.keys)
    grid = np.full((len(down), len(across)), np.nan)
    grid[rows, columns] = [entry.model["scores"][score] for entry in group.entries]
    image = axes.imshow(grid, cmap="Blues", aspect="auto")
    for row, column in set(zip(rows, columns, strict=True)):
        colour = "white" if image.norm(grid[row, column]) > 0.6 else "black"
        axes.text(column, row, f"{grid[row, column]:.4f}", ha="center", va="center", color=colour)
    axes.set_xticks(range(len(across)), _labels(across))
    axes.set_yticks(range(len(down)), _labels(down))
    axes.set(ylabel=column_names(group)[0])
