"""A study is a file of tasks and models to run as one experiment, and a table to fill in."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from digitlab.core.errors import DigitlabError, suggest, under_key
from digitlab.core.files import replacing, write_text
from digitlab.core.settings import build
from digitlab.evaluation.scores import COUNTS
from digitlab.experiments.engine.opening import open_runner
from digitlab.experiments.engine.sweep_runner import Point, SweepRunner
from digitlab.experiments.revisions import Revision, read_revisions
from digitlab.experiments.sweep import checked_params, reported
from digitlab.project import outputs
from digitlab.project.pipeline.params import Written
from digitlab.project.pipeline.yaml_parser import parse_yaml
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
    with open_runner() as runner:
        points = [_point(runner, file, study) for file, study in zip(files, studies, strict=True)]
        runner.check(points)
        finished = list(reported(runner.run(points), len(points), "study"))
    if failures := [f"{each.point.label}: {each.failure}" for each in finished if each.failure]:
        raise DigitlabError("\n".join(failures))
    revisions = [read_revisions([each.name])[0] for each in finished]
    rows = [["experiment", "published", "ours", "why they differ"]]
    for file, study, revision in zip(files, studies, revisions, strict=True):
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


def params_for(study: Study, base: Written) -> Written:
    own = {"tasks": study.tasks, "models": study.models, "headline": next(iter(study.models), None)}
    return {**base, **own}


def _point(runner: SweepRunner, file: Path, study: Study) -> Point:
    params = checked_params(params_for(study, runner.params), [], file.name)
    return Point(file.stem, file.name, params, [], figures=True)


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
