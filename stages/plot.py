"""Draw one task's figures."""

from typing import Any

from digitlab.core.files import new_folder, read_json
from digitlab.data.subset import Subset
from digitlab.project import outputs
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.stage import run_stage
from digitlab.reporting.task_figures import draw_task
from digitlab.training.outcome import Outcome


def plot(_params: Any, task: str) -> None:
    results = read_json(outputs.results_file(task))
    outcomes = [Outcome.open(paths.MODELS / task / name) for name in results["models"]]
    with new_folder(outputs.FIGURES / task) as folder:
        draw_task(results, Subset.open(paths.subset_folder(task)), outcomes, folder)


if __name__ == "__main__":
    run_stage(plot)
