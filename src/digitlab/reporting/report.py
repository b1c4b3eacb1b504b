"""The report of all tasks' results, in three forms: an HTML page, Markdown and plain text.

The report stage writes the first two into plots/, and prints the last at the end of `dvc repro`. A
`task` here is the dictionary of one task's results, with an entry for each of its models. A
*verdict* is the result of a significance test between two models.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from digitlab.data.copies import describe_copies
from digitlab.data.extras import TEST, TRAIN, plain_name
from digitlab.evaluation.scores import COUNTS, HEADLINE, ON_TRAINING_ROWS, SCORES, Record
from digitlab.evaluation.tables import Tasks, each_model
from digitlab.reporting import pages, text

_HEADER = ["model", *text.SCORE_COLUMNS, ""]  # the last column marks the best model


def page(
    tasks: Tasks,
    params: Mapping[str, Any],
    task_figures: Mapping[str, Path],
    model_figures: Mapping[str, Path],
) -> str:
    """The HTML report, with all its figures embedded.

    `params` are shown as they were written. `task_figures` and `model_figures` give, by name, the
    folder of each task's and each model's PNG files.
    """

    def figures(folder: Path) -> dict[str, bytes]:
        """The folder's PNG files by name: the samples first, and then in alphabetical order."""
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
        verdicts=_verdict_lines,
        notes=_notes,
        best=_best_models,
        counts=COUNTS,
        headline=HEADLINE,
        others=[name for name in SCORES if name != "accuracy"] + [ON_TRAINING_ROWS["accuracy"]],
    )


def _task_settings(params: Mapping[str, Any], name: str, task: Record) -> Record:
    """The params of a task and of its dataset, as one flat dictionary for the report.

    Params that had no effect are left out, such as `folds` when the split is a holdout. `task` has
    the results of the task called `name`.
    """
    entry = params["tasks"][name]
    subset, split = entry.get("subset") or {}, entry.get("split") or {}
    method = split.get("method", "holdout")
    validation = task["scored_on"] == "validation"
    has_effect = {
        "positive": task["positive"] is not None,
        "threshold": task["threshold"] is not None,
        "folds": method == "kfold",
        "holdout": method == "holdout" or validation,
        "repeats": method in ("holdout", "kfold") or validation,
        **{key: bool(entry.get(key)) for key in (TRAIN, TEST)},
    }
    sections = "dataset", "subset", "split"
    top_level = {key: value for key, value in entry.items() if key not in sections}
    settings = params["datasets"][entry["dataset"]] | top_level | subset | split
    return {key: value for key, value in settings.items() if has_effect.get(key, True)}


def markdown(tasks: Tasks) -> str:
    """The report as Markdown: for each task, a table of scores and a list of remarks."""
    parts = ["# Results"]
    for name, task in tasks.items():
        parts += [f"## {name}", f"{text.escape_markdown(text.describe_task(task))}."]
        parts.append(text.markdown_table([_HEADER, *_score_rows(task)]))
        lines = [
            *_warning_lines({name: task}),
            *_verdict_lines(task, neighbours_only=True),
            *_notes(name, task),
        ]
        parts.append("\n".join(f"- {text.escape_markdown(line)}" for line in lines))
    return "\n\n".join(filter(None, parts)) + "\n"


def plain(tasks: Tasks) -> str:
    """The report for a terminal: one table of scores, with a heading line for each task."""
    # All tasks are laid out as one table, so that their columns line up.
    rows = [row for task in tasks.values() for row in _score_rows(task)]
    table_lines = iter(text.plain_table([_HEADER, *rows]).splitlines())
    lines = [f"  {next(table_lines)}"]
    for name, task in tasks.items():
        lines.append(f"{name}: {text.describe_task(task)}")
        lines += [f"  {next(table_lines)}" for _ in task["models"]]
        lines += [f"  {line}" for line in _spread_lines(name, task)]
        lines += [f"  {note}" for note in task.get("extras", []) if note.startswith("warning")]
    return "\n".join(["", *lines, *_warning_lines(tasks)])


def _score_rows(task: Record) -> list[list[str]]:
    """A table's row for each of the task's models, with the columns of `_HEADER`."""
    best = _best_models(task)
    return [
        [name, *text.score_cells(model), "best" if name in best else ""]
        for name, model in task["models"].items()
    ]


def _best_models(task: Record) -> list[str]:
    """The names of the models with the highest accuracy.

    The list is empty if all models are tied, or if they were scored on their training rows.
    """
    accuracies = {name: model["scores"]["accuracy"] for name, model in task["models"].items()}
    top = [name for name, accuracy in accuracies.items() if accuracy == max(accuracies.values())]
    return top if task["scored_on"] != "training" and len(top) < len(accuracies) else []


def _spread_lines(task_name: str, task: Record) -> Iterator[str]:
    """A sentence for each model with several seeds, on how much its accuracy varies among them."""
    # A name like task@dataset holds scores on an extra test dataset. The model of every fold is
    # scored on that whole dataset, so `seeds` then counts all those fits.
    unit = "seeds" if task_name == plain_name(task_name) else "fits"
    for name, model in task["models"].items():
        count, spread = model["seeds"], model["spreads"]["accuracy"]
        if count > 1:
            yield f"{name}: means of {count} {unit}. The accuracy's spread is {spread:.4f}."


def _notes(task_name: str, task: Record) -> Iterator[str]:
    """The remarks under a task's table, on its extra datasets and on its models' seeds."""
    yield from task.get("extras", [])
    yield from _spread_lines(task_name, task)
    models = task["models"].items()
    with_one_seed = [name for name, model in models if text.is_single_fit(model, model["seeds"])]
    if with_one_seed and task["verdicts"]:
        yield text.single_fits(with_one_seed)


def _warning_lines(tasks: Tasks) -> Iterator[str]:
    """A line for each warning that was raised while a model was fitted."""
    for names, _, model in each_model(tasks):
        yield from (f"warning: {names['model']}: {warning}" for warning in model["warnings"])


def _verdict_lines(task: Record, neighbours_only: bool = False) -> list[str]:
    """A sentence for each pair of the task's models, on whether one significantly beats the other.

    The task's verdicts are already sorted from the best model to the worst. With `neighbours_only`,
    only each model's first verdict is kept, which compares it with the next best model.
    """
    tests = task["verdicts"]
    if neighbours_only:
        first_test_of: dict[str, Record] = {}
        for test in tests:
            first_test_of.setdefault(test["better"], test)
        tests = first_test_of.values()
    return [text.verdict(test["better"], test["worse"], test) for test in tests]
