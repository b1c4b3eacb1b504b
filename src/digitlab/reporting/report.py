"""The results as one self-contained HTML page, as Markdown and as a table for the terminal."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from digitlab.data.copies import describe_copies
from digitlab.data.extras import TEST, TRAIN, plain_name
from digitlab.evaluation.scores import COUNTS, HEADLINE, ON_TRAINING_ROWS, SCORES, Record
from digitlab.evaluation.tables import Tasks, each_model
from digitlab.reporting import pages, text


def page(
    tasks: Tasks,
    params: Mapping[str, Any],
    task_figures: Mapping[str, Path],
    model_figures: Mapping[str, Path],
) -> str:
    """`params` are shown as written. Each task and each model has a folder of figures."""

    def figures(folder: Path) -> dict[str, bytes]:
        files = sorted(folder.glob("*.png"), key=lambda file: (file.stem != "samples", file.stem))
        return {file.stem: file.read_bytes() for file in files}

    return pages.render(
        "report.html",
        tasks=tasks,
        params=dict(params),
        task_figures={name: figures(folder) for name, folder in task_figures.items()},
        model_figures={name: figures(folder) for name, folder in model_figures.items()},
        task_settings=_task_settings,
        describe_copies=describe_copies,
        verdicts=_verdicts,
        notes=_notes,
        best=_best,
        counts=COUNTS,
        headline=HEADLINE,
        others=[name for name in SCORES if name != "accuracy"] + [ON_TRAINING_ROWS["accuracy"]],
    )


def _task_settings(params: Mapping[str, Any], name: str, task: Record) -> Record:
    """Those that have an effect."""
    entry = params["tasks"][name]
    subset, split = entry.get("subset") or {}, entry.get("split") or {}
    method, validation = split.get("method", "holdout"), task["scored_on"] == "validation"
    matters = {
        "positive": task["positive"] is not None,
        "threshold": task["threshold"] is not None,
        "folds": method == "kfold",
        "holdout": method == "holdout" or validation,
        "repeats": method in ("holdout", "kfold") or validation,
        **{key: bool(entry.get(key)) for key in (TRAIN, TEST)},
    }
    own = {key: value for key, value in entry.items() if key not in ("dataset", "subset", "split")}
    settings = params["datasets"][entry["dataset"]] | own | subset | split
    return {key: value for key, value in settings.items() if matters.get(key, True)}


def markdown(tasks: Tasks) -> str:
    parts = ["# Results"]
    for name, task in tasks.items():
        parts += [f"## {name}", f"{text.escape_markdown(text.describe_task(task))}."]
        parts.append(text.markdown_table(_table(task)))
        lines = [
            *_warnings({name: task}),
            *_verdicts(task, neighbours_only=True),
            *_notes(name, task),
        ]
        parts.append("\n".join(f"- {text.escape_markdown(line)}" for line in lines))
    return "\n\n".join(filter(None, parts)) + "\n"


def plain(tasks: Tasks) -> str:
    rows = [row for task in tasks.values() for row in _table(task)[1:]]
    header, *lines = text.plain_table([["model", *text.SCORE_COLUMNS, ""], *rows]).splitlines()
    shown, remaining = [f"  {header}"], iter(lines)
    for name, task in tasks.items():
        shown.append(f"{name}: {text.describe_task(task)}")
        shown += [f"  {next(remaining)}" for _ in task["models"]]
        shown += [f"  {line}" for line in _spreads(name, task)]
        shown += [f"  {note}" for note in task.get("extras", []) if note.startswith("warning")]
    return "\n".join(["", *shown, *_warnings(tasks)])


def _table(task: Record) -> list[list[str]]:
    rows = [
        [name, *text.score_cells(model), "best" * (name in _best(task))]
        for name, model in task["models"].items()
    ]
    return [["model", *text.SCORE_COLUMNS, ""], *rows]


def _best(task: Record) -> list[str]:
    """The models with the highest accuracy on held-out rows, if there are others."""
    accuracies = {name: model["scores"]["accuracy"] for name, model in task["models"].items()}
    top = [name for name, accuracy in accuracies.items() if accuracy == max(accuracies.values())]
    return top if task["scored_on"] != "training" and len(top) < len(accuracies) else []


def _spreads(task_name: str, task: Record) -> Iterator[str]:
    runs = "seeds" if task_name == plain_name(task_name) else "fits"
    for name, model in task["models"].items():
        if (count := model["seeds"]) > 1:
            spread = model["spreads"]["accuracy"]
            yield f"{name}: means of {count} {runs}. The accuracy's spread is {spread:.4f}."


def _notes(name: str, task: Record) -> Iterator[str]:
    yield from task.get("extras", [])
    yield from _spreads(name, task)
    single = [k for k, model in task["models"].items() if text.is_single_fit(model, model["seeds"])]
    if single and task["verdicts"]:
        yield text.single_fits(single)


def _warnings(tasks: Tasks) -> Iterator[str]:
    for names, _, model in each_model(tasks):
        yield from (f"warning: {names['model']}: {warning}" for warning in model["warnings"])


def _verdicts(task: Record, neighbours_only: bool = False) -> list[str]:
    """In order of rank. A model's neighbour is the next best one."""
    chosen: dict[object, Record] = {}
    for each in task["verdicts"]:
        chosen.setdefault(each["better"] if neighbours_only else len(chosen), each)
    return [text.verdict(each["better"], each["worse"], each) for each in chosen.values()]
