"""Formatting scores, tables and test results as text, for the terminal and for Markdown.

The report and `digitlab compare` share these functions, so that both use the same words. A
*verdict* says whether one model's lead over another is significant. A `test` is the dictionary that
records that significance test.
"""

import json
import re
from collections.abc import Sequence
from typing import Any

from digitlab.core.errors import listed
from digitlab.evaluation.scores import HEADLINE, Record

Rows = Sequence[Sequence[object]]
SCORE_COLUMNS = [*HEADLINE, "95% interval"]
SCORED_ON = {
    "test": "scored on held-out test rows",
    "validation": "scored on validation rows only",
    "training": "scored on its own TRAINING rows, which flatters every model",
}


def number(value: float | None) -> str:
    """A score to four decimals, or "n/a" if there is none."""
    return "n/a" if value is None else f"{value:.4f}"


def span(bounds: Sequence[float] | None) -> str:
    """An interval as text, such as "0.9746-0.9847", or "n/a" if there is none."""
    return "-".join(map(number, bounds)) if bounds else "n/a"


def score_cells(model: Record) -> list[str]:
    """A model's results as the cells of a table's row, in the order of `SCORE_COLUMNS`."""
    return [*(number(model["scores"][name]) for name in HEADLINE), span(model["interval"])]


def show(value: Any) -> str:
    """A param's value as text, in the form that `dvc exp run -S` takes."""
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def plain_table(rows: Rows) -> str:
    """The rows as lines of text, with each column padded to its widest cell."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def markdown_table(rows: Rows) -> str:
    """The rows as a Markdown table. The first row is the header."""
    header, *body = ([escape_markdown(cell) for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *body])


def escape_markdown(text: object) -> str:
    """The text on one line, with a backslash before each character that Markdown treats as markup.

    An underscore inside a word, as in mnist38_mlp, is not markup and is left alone.
    """
    one_line = " ".join(str(text).split())
    symbol = r"[\\`*\[\]<>|~&$@#]"
    letter_or_digit = r"[^\W_]"
    outer_underscore = rf"(?<!{letter_or_digit})_|_(?!{letter_or_digit})"
    return re.sub(f"{symbol}|{outer_underscore}", r"\\\g<0>", one_line)


def short_in_title(name: object) -> str:
    """Shorten a model's or a dataset's name, so that it fits into a figure's title."""
    return short(name, most=24)


def short(name: object, most: int = 12) -> str:
    """Shorten a name to `most` characters, by replacing its middle with an ellipsis.

    The end is kept because names often differ only there.
    """
    text = str(name)
    tail = most // 3
    return text if len(text) <= most else f"{text[: most - tail - 1]}…{text[-tail:]}"


def p_value(p: float) -> str:
    return "p < 0.0001" if p < 1e-4 else f"p = {p:.2g}"


def basis(test: Record) -> str:
    """The name of a significance test and its Holm-corrected p-value, in brackets."""
    return f"({test['test']}, {p_value(test['p_holm'])})"


def verdict(better: str, worse: str, test: Record) -> str:
    """A sentence that says whether the better model's lead is significant, from its `test`."""
    points = f"{abs(test['difference']) * 100:.2f} points"
    if test["real"]:
        return f"{better} beats {worse} by {points} {basis(test)}."
    return f"{better} and {worse} cannot be told apart: {points} could be chance {basis(test)}."


def is_single_fit(model: Record, seeds: int) -> bool:
    """Whether a model's training is random, and it was fitted with only one seed on only one fold.

    A significance test then cannot tell how much the model's score varies from seed to seed.
    """
    return seeds == len(model["folds"]) == 1 and bool(model.get("is_random", True))


def single_fits(names: Sequence[str]) -> str:
    """A remark that these models had only one seed, and that another may change a verdict."""
    return (
        f"Fitted with one seed: {listed(names)}. A verdict speaks only of that fit, and another "
        "seed may change it. To judge its settings, give the model seeds: 3."
    )


def describe_task(task: Record) -> str:
    """One line on a task's classes, its split, and which rows its models were scored on."""
    classes = task["classes"]
    what = f"{len(classes)} classes"
    if task["positive"] is not None:
        what = f"{classes[0]} vs {classes[1]} ({task['positive']} is positive)"
    return f"{what}, {task['split']}, {SCORED_ON[task['scored_on']]}"
