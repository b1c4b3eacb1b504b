"""The stage `plot`. Draw a task's figures, and those of each of its models that has changed.

A task's `also_test` lists extra datasets on which its models are scored. Each gets figures too.
"""

import json
import shutil
from pathlib import Path

from digitlab.core.files import digest, new_folder, read_json, source_digest, write_text
from digitlab.data.extras import TEST, TRAIN, open_extras, tested_on, used
from digitlab.data.outcome import Outcome
from digitlab.data.subset import Subset
from digitlab.evaluation.scores import Record
from digitlab.project import outputs
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.params import Params
from digitlab.project.pipeline.stage import run_stage
from digitlab.reporting.figures import draw_extras, draw_model, draw_task

# Each model's folder of figures has this file, with a hash of the figures and of their inputs.
_STAMP = "drawn_from.txt"
_DRAWING_LAYERS = "core", "data", "evaluation", "reporting"  # the code that figures depend on


def plot(_params: Params, task: str) -> None:
    """Write the figures of a task, and of each dataset in its also_test, to plots/tasks/<task>."""
    results = read_json(outputs.results_file(task))
    subset = Subset.open(paths.subset_folder(task))
    extras = open_extras(paths.split_folder(task))
    model_folders = [paths.model_folder(task, name) for name in results["models"]]
    with new_folder(outputs.FIGURES / task) as folder:
        outcomes = [Outcome.open(model) for model in model_folders]
        draw_task(results, subset, outcomes, folder)
        draw_extras(used(extras, TRAIN), folder)
        _draw_models(task, results, subset, outcomes, folder)
        for extra in used(extras, TEST):
            extra_results = results[TEST][extra.name]
            outcomes = [Outcome.open(model / extra.folder) for model in model_folders]
            draw_task(extra_results, extra.subset, outcomes, folder / tested_on("", extra.name))
            _draw_models(task, extra_results, extra.subset, outcomes, folder)


def _draw_models(
    task: str, results: Record, subset: Subset, outcomes: list[Outcome], folder: Path
) -> None:
    """Put each model's figures into a subfolder of `folder`. `outcomes` has their predictions.

    Drawing is slow, so the previous run's figures are copied where they are still valid. Their
    stamp file tells that: it must still match the figures, the model's results and the drawing
    code.
    """
    task_inputs = [source_digest(*_DRAWING_LAYERS)]
    task_inputs += [results[key] for key in ("scored_rows", "threshold", "positive")]
    for outcome in outcomes:
        inputs = json.dumps([task_inputs, results["models"][outcome.name]])
        old, new = outputs.FIGURES / task / outcome.name, folder / outcome.name
        if (old / _STAMP).exists() and (old / _STAMP).read_text("utf-8") == _stamp(old, inputs):
            shutil.copytree(old, new)
            print(f"{outcome.name}: unchanged, so its figures are kept")
        else:
            draw_model(subset, outcome, new)
            write_text(new / _STAMP, _stamp(new, inputs))


def _stamp(folder: Path, inputs: str) -> str:
    """Hash the figures in `folder` together with the `inputs` that they were drawn from."""
    return digest(inputs, *(file.read_bytes() for file in sorted(folder.glob("*.png"))))


if __name__ == "__main__":
    run_stage(plot, check_params=False)
