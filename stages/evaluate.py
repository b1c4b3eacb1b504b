"""Join the tasks' scores into the summary, the tables and the curves that DVC plots."""

from digitlab.core.files import read_json, write_json
from digitlab.evaluation import tables
from digitlab.project import outputs
from digitlab.project.leftovers import name_strays
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.params import Params
from digitlab.project.pipeline.stage import run_stage


def evaluate(params: Params) -> None:
    name_strays(params, paths.DATASETS, outputs.RESULTS, outputs.POINTS)
    tasks = tables.with_other_tests({t: read_json(outputs.results_file(t)) for t in params.tasks})
    points = [read_json(outputs.points_file(task)) for task in params.tasks]
    roc, training = ([p for task in points for p in task[curve]] for curve in ("roc", "training"))
    tables.write_tables(tasks, outputs.TABLES)
    tables.write_curves(tasks, roc, training, outputs.CURVES)
    write_json(outputs.SUMMARY, tables.summary(tasks, params.headline))


if __name__ == "__main__":
    run_stage(evaluate, check_params=False)
