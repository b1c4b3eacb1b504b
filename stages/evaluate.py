"""The stage `evaluate`: join all tasks' scores into the summary, tables and curves in metrics/."""

from digitlab.core.files import read_json, write_json
from digitlab.evaluation import tables
from digitlab.project import outputs
from digitlab.project.leftovers import warn_of_stray_files
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.params import Params
from digitlab.project.pipeline.stage import run_stage


def evaluate(params: Params) -> None:
    """Write metrics/summary.json, the CSV tables, and the curves that `dvc plots` draws."""
    warn_of_stray_files(params, paths.DATASETS, outputs.RESULTS, outputs.POINTS)
    results_by_task = {task: read_json(outputs.results_file(task)) for task in params.tasks}
    results = tables.with_other_tests(results_by_task)
    curves_by_task = [read_json(outputs.points_file(task)) for task in params.tasks]
    roc_points = [point for curves in curves_by_task for point in curves["roc"]]
    training_points = [point for curves in curves_by_task for point in curves["training"]]

    tables.write_tables(results, outputs.TABLES)
    tables.write_curves(results, roc_points, training_points, outputs.CURVES)
    write_json(outputs.SUMMARY, tables.summary(results, params.headline))


if __name__ == "__main__":
    run_stage(evaluate, check_params=False)
