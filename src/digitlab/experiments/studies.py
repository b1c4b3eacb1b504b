"""A study is a file of tasks and models to run as one experiment, and a table to fill in."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from digitlab.core.errors import DigitlabError, suggest, under_key
from digitlab.core.files import replacing, write_text
from digitlab.core.settings import build
from digitlab.evaluation.scores import COUNTS
from digitlab.experiments.revisions import Revision, read_revisions
from digitlab.experiments.runner import Experiment, run_experiments
from digitlab.project import outputs
from digitlab.project.pipeline.params import parse_yaml
from digitlab.reporting.text import markdown_table


@dataclass
class Row:
    what: str
    models: list[str]  # their figures are listed in this order
    show: Literal["accuracy", "mean", "counts", "auc"] = "accuracy"
    published: str = ""
    reason: str = ""


@dataclass
class Study:
    tasks: dict[str, Any]
    models: dict[str, Any]
    table: list[Any]


def run_studies(files: list[Path], reports: Path) -> str:
    """Run each study, copy its report into `reports`, and return one Markdown table."""
    studies = [read_study(file) for file in files]
    experiments = [
        Experiment(file.stem, file.name, overrides_of(study))
        for file, study in zip(files, studies, strict=True)
    ]
    names, failures = run_experiments(experiments)
    if failures:
        raise DigitlabError("\n".join(failures))
    rows = [["experiment", "published", "ours", "why they differ"]]
    for file, study, revision in zip(files, studies, read_revisions(names), strict=True):
        rows += [[row.what, row.published, _ours(row, revision), row.reason] for row in study.table]
        _copy_report(revision.name, reports / f"{file.stem}.html")
    table = markdown_table(rows) + "\n"
    write_text(reports / f"{'+'.join(file.stem for file in files)}.md", table)
    return table


def read_study(file: Path) -> Study:
    content = parse_yaml(file.read_bytes(), file)
    with under_key(f"{file}: "):
        study = build(Study, content)
        study.table = [build(Row, row) for row in study.table]
        for name in (name for row in study.table for name in row.models):
            if name not in study.models:
                raise DigitlabError(
                    f"table: there is no model {name}. {suggest(name, study.models)}"
                )
    return study


def overrides_of(study: Study) -> list[str]:
    headline = next(iter(study.models), None)
    tasks, models = _inline(study.tasks), _inline(study.models)
    return ["~tasks", "~models", f"+tasks={tasks}", f"+models={models}", f"headline={headline}"]


def _inline(value: Any) -> str:
    """As `-S` wants it: like JSON, but with bare keys."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_inline(item)}" for key, item in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)


def _ours(row: Row, revision: Revision) -> str:
    results = [revision.results[name][1] for name in row.models]
    if row.show == "counts":
        return ", ".join("/".join(str(each["counts"][name]) for name in COUNTS) for each in results)
    values = [each["scores"]["auc" if row.show == "auc" else "accuracy"] for each in results]
    listed = ", ".join("n/a" if value is None else f"{value:.4f}" for value in values)
    return f"{np.mean(values):.4f} ({listed})" if row.show == "mean" else listed


def _copy_report(experiment: str, target: Path) -> None:
    from dvc.api import read

    with replacing(target) as draft:
        draft.write_bytes(read(outputs.REPORT.as_posix(), rev=experiment, mode="rb"))
