"""`digitlab export`: a saved model's content, for other programs."""

from pathlib import Path
from typing import Any

import typer

from digitlab.cli.options import Force, ModelFolder, tell, writing
from digitlab.core.errors import DigitlabError

app = typer.Typer(
    help="""Write a model's weights, data or answers for R, Octave, Kaggle or ONNX.

    \b
    Examples:
      digitlab export theta data/models/ex3/ex3_ova theta.csv
      digitlab export subset data/models/mnist38/mnist38_mlp mnist38.mat
      digitlab export kaggle data/models/mnist10/mnist10_cnn test.csv submission.csv
      digitlab export onnx data/models/mnist10/mnist10_cnn digits.onnx
    """,
    no_args_is_help=True,
)
# The help text of each subcommand that takes just a model and an output file.
_DESCRIPTIONS = {
    "theta": "One-vs-all weights as CSV: the intercepts, then a row per pixel.",
    "cost": "One-vs-all costs as CSV: a row per iteration, a column per class.",
    "weights": "The layers as a .mat file: W1, b1, W2, b2 and so on.",
    "subset": "The model's task as a .mat file: train and test, the label last.",
    "mistakes": "The misclassified held-out images as a .mat file.",
    "onnx": "The model, its preprocessing included, as ONNX.",
}


def _task_of(model: Path) -> tuple[Any, Any]:
    """Open the Subset and the Split of the task that a model was trained on.

    The task is known from the model's path, which must be data/models/<task>/<model> in a project.
    """
    from digitlab.data.splits import Split
    from digitlab.data.subset import Subset
    from digitlab.project.pipeline import paths
    from digitlab.project.places import project_of

    project, parent = project_of(model), model.resolve().parent
    if not project or parent.parent != (project / paths.MODELS).resolve():
        raise DigitlabError(f"{model} is not a project's {paths.MODELS}/<task>/<model> folder.")
    subset, split = paths.subset_folder(parent.name), paths.split_folder(parent.name)
    return Subset.open(project / subset), Split.open(project / split)


def _add_command(name: str, description: str) -> None:
    """Add the subcommand that calls the function of this name in serving/exports.py."""

    @app.command(name, help=description)
    def export(model: ModelFolder, out: Path, force: Force = False) -> None:
        from digitlab.serving import exports

        with writing(out, force) as draft:
            # These two exports hold images, and so need the task's data as well as the model.
            task = _task_of(model) if name in ("subset", "mistakes") else ()
            getattr(exports, name)(model, *task, draft)


for _entry in _DESCRIPTIONS.items():
    _add_command(*_entry)


@app.command()
def kaggle(model: ModelFolder, test: Path, out: Path, force: Force = False) -> None:
    """Kaggle's submission file, ImageId and Label, for the images in TEST."""
    from digitlab.serving import exports

    with writing(out, force) as draft:
        for note in exports.kaggle(model, test, draft):
            tell(note)
