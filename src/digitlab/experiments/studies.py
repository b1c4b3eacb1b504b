"""`digitlab study`: runs the files in studies/, and sets their results beside published ones.

A *study* repeats the experiments of a published tutorial or paper. Its YAML file lists tasks and
models, which run together as one DVC experiment. It also describes the rows of a table that
compares our scores with the published scores.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from digitlab.core.errors import DigitlabError, suggest, under_key
from digitlab.core.files import replacing, write_text
from digitlab.core.settings import build
from digitlab.evaluation.scores import COUNTS
from digitlab.experiments.engine.startup import open_runner
from digitlab.experiments.engine.sweep_runner import Point, SweepRunner
from digitlab.experiments.revisions import Revision, read_revisions
from digitlab.experiments.sweep import checked_params, with_progress
from digitlab.project import outputs
from digitlab.project.pipeline.params import WrittenParams
from digitlab.project.pipeline.yaml_parser import parse_yaml
from digitlab.reporting.text import markdown_table


@dataclass
class StudyRow:
    """One row of a study's table, as the study file describes it."""

    what: str  # the row's title
    models: list[str]  # their scores are listed in this order
    show: Literal["accuracy", "mean", "counts", "auc"] = "accuracy"
    published: str = ""  # the result that the study's author gave
    reason: str = ""  # why ours differs from that


@dataclass
class Study:
    """The content of a study file. `tasks` and `models` are written as in params.yaml."""

    tasks: dict[str, Any]
    models: dict[str, Any]
    table: list[Any]


def run_studies(files: list[Path], reports: Path) -> str:
    """Run each study, copy its report into `reports`, and return one Markdown table."""
    studies = [read_study(file) for file in files]
    with open_runner() as runner:
        points = [_point(runner, file, study) for file, study in zip(files, studies, strict=True)]
        runner.check(points)
        runs = list(with_progress(runner.run(points), len(points), "study"))
    if failures := [f"{run.point.label}: {run.failure}" for run in runs if run.failure]:
        raise DigitlabError("\n".join(failures))
    revisions = [read_revisions([run.name])[0] for run in runs]
    rows = [["experiment", "published", "ours", "why they differ"]]
    for file, study, revision in zip(files, studies, revisions, strict=True):
        for row in study.table:
            rows.append([row.what, row.published, _our_result(row, revision), row.reason])
        _copy_report(revision.name, reports / f"{file.stem}.html")
    table = markdown_table(rows) + "\n"
    write_text(reports / f"{'+'.join(file.stem for file in files)}.md", table)
    return table


def read_study(file: Path) -> Study:
    """Read a study file, and check that its table names only its own models."""
    content = parse_yaml(file.read_bytes(), file)
    with under_key(f"{file}: "):
        study = build(Study, content)
        study.table = [build(StudyRow, row) for row in study.table]
        for name in (name for row in study.table for name in row.models):
            if name not in study.models:
                raise DigitlabError(
                    f"table: there is no model {name}. {suggest(name, study.models)}"
                )
    return study


def params_for(study: Study, base: WrittenParams) -> WrittenParams:
    """Return the project's params `base`, with their tasks and models replaced by the study's."""
    first_model = next(iter(study.models), None)
    return {**base, "tasks": study.tasks, "models": study.models, "headline": first_model}


def _point(runner: SweepRunner, file: Path, study: Study) -> Point:
    """Describe the experiment that runs a study. It has the name of `file`, and draws figures."""
    params = checked_params(params_for(study, runner.params), [], file.name)
    return Point(file.stem, file.name, params, notes=[], figures=True)


def _our_result(row: StudyRow, revision: Revision) -> str:
    """Return the text for the column "ours" in one row of a study's table.

    `row.show` chooses what is listed for each of the row's models: its accuracy, its AUC, or its
    confusion counts. With "mean", the mean accuracy comes first, as in "0.9500 (0.9400, 0.9600)".
    """
    results = [revision.results[name].model for name in row.models]
    if row.show == "counts":
        counts = ["/".join(str(result["counts"][name]) for name in COUNTS) for result in results]
        return ", ".join(counts)
    metric = "auc" if row.show == "auc" else "accuracy"
    scores = [result["scores"][metric] for result in results]
    listed = ", ".join("n/a" if score is None else f"{score:.4f}" for score in scores)
    return f"{np.mean(scores):.4f} ({listed})" if row.show == "mean" else listed


def _copy_report(experiment: str, target: Path) -> None:
    """Copy an experiment's HTML report out of DVC's cache."""
    from dvc.api import read

    with replacing(target) as draft:
        draft.write_bytes(read(outputs.REPORT.as_posix(), rev=experiment, mode="rb"))
