"""The results as one self-contained HTML page, as Markdown and as a table for the terminal."""

import base64
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jinja2

from digitlab.evaluation.scores import COUNTS, HEADLINE, Record
from digitlab.evaluation.tables import Tasks, each_model
from digitlab.reporting import text


def html(tasks: Tasks, params: Any, figures: Path) -> str:
    models = {name: figures / model["task"] / name for name, model in params["models"].items()}
    return page(tasks, params, {name: figures / name for name in tasks}, models)


def page(
    tasks: Tasks, params: Any, task_figures: Mapping[str, Path], model_figures: Mapping[str, Path]
) -> str:
    """The figures are taken from a folder for each task and one for each model."""

    def embedded(folder: Path) -> dict[str, str]:
        return {
            file.stem: f"data:image/png;base64,{base64.b64encode(file.read_bytes()).decode()}"
            for file in sorted(folder.glob("*.png"))
        }

    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters["score"] = lambda value: "n/a" if value is None else f"{value:.4f}"
    pages.filters["count"] = "{:,}".format
    pages.filters["setting"] = lambda value: value if isinstance(value, str) else json.dumps(value)
    return pages.get_template("report.html").render(
        tasks=tasks,
        params=params,
        embedded=embedded,
        task_figures=task_figures,
        model_figures=model_figures,
        text=text,
        verdicts=_verdicts,
        counts=COUNTS,
        headline=HEADLINE,
        zip=zip,
    )


def markdown(tasks: Tasks) -> str:
    parts = ["# Results"]
    for name, task in tasks.items():
        parts += [f"## {name}", f"{text.escape_markdown(text.describe_task(task))}."]
        parts.append(text.markdown_table(_table(task)))
        lines = [*_warnings({name: task}), *_verdicts(task, neighbours_only=True)]
        parts.append("\n".join(f"- {text.escape_markdown(line)}" for line in lines))
    return "\n\n".join(filter(None, parts)) + "\n"


def plain(tasks: Tasks) -> str:
    rows = [row for task in tasks.values() for row in _table(task)[1:]]
    header, *lines = text.plain_table([["model", *text.SCORE_COLUMNS], *rows]).splitlines()
    shown, remaining = [f"  {header}"], iter(lines)
    for name, task in tasks.items():
        shown.append(f"{name}: {text.describe_task(task)}")
        shown += [f"  {next(remaining)}" for _ in task["models"]]
    return "\n".join(["", *shown, *_warnings(tasks)])


def _table(task: Record) -> list[list[str]]:
    rows = [[name, *text.score_cells(model)] for name, model in task["models"].items()]
    return [["model", *text.SCORE_COLUMNS], *rows]


def _warnings(tasks: Tasks) -> Iterator[str]:
    for names, _, model in each_model(tasks):
        yield from (f"warning: {names['model']}: {warning}" for warning in model["warnings"])


def _verdicts(task: Record, neighbours_only: bool = False) -> list[str]:
    """In order of rank. A model's neighbour is the next best one."""
    chosen: dict[object, Record] = {}
    for each in task["verdicts"]:
        chosen.setdefault(each["better"] if neighbours_only else len(chosen), each)
    return [text.verdict(each["better"], each["worse"], each) for each in chosen.values()]
