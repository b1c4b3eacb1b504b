"""Time what users type, start-up included: python -m benchmarks.commands

The commands run in order in one new project, so a later one may use what an earlier one made. Each
is run once. The table is that of docs/performance.md.
"""

import os
import shlex
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from benchmarks import data
from benchmarks.timing import seconds_and_result
from digitlab.project.programs import git
from digitlab.project.scaffold import make_project


class Command(NamedTuple):
    title: str
    line: str  # for the shell
    before: str = ""  # a shell line that is run first, and is not timed


def python(title, program):
    """A Python program that is timed on its second run, when its kernels are cached."""
    line = f"python -c {shlex.quote(f'import digitlab; {program}')}"
    return Command(title, line, before=line)


def experiment(title, model, *settings):
    """A temporary DVC experiment, with these `key=value` settings for one model."""
    overrides = " ".join(f"-S ++models.{model}.{setting}" for setting in settings)
    return Command(title, f"dvc exp run --temp {overrides}")


SEED = "+models.mnist38_mlp.seed"
CNN = "data/models/mnist10/mnist10_cnn"
OWN_MODEL = "data/models/mnist38/mnist38_own"
COMMIT = "git add --all && git commit --message Results"
LOAD = "data = digitlab.load_dataset('data/raw/mnist'); X, y = data.images, data.labels"
ADD_OWN_MODEL = (
    "echo 'from sklearn.naive_bayes import BernoulliNB\nclass Own(BernoulliNB): pass'"
    " > custom/own.py"
    " && echo '  mnist38_own: {task: mnist38, kind: sklearn, estimator: custom.own.Own}'"
    " >> params.yaml"
)

PIPELINE = [
    Command("`dvc repro`, compiling the kernels", "dvc repro"),
    Command("`dvc repro --force`, with them cached", "dvc repro --force", before=COMMIT),
    Command("`dvc repro` with nothing to do", "dvc repro"),
    Command("the stage train@mnist38_mlp", "python -m stages.train mnist38_mlp"),
    Command("the stage train@mnist10_mlp", "python -m stages.train mnist10_mlp"),
    Command("the stage train@mnist10_cnn", "python -m stages.train mnist10_cnn"),
    Command("the stage evaluate", "python -m stages.evaluate"),
    Command("the stage plot@mnist38", "python -m stages.plot mnist38"),
    Command("the stage report", "python -m stages.report"),
]
EXPERIMENTS = [
    Command("`dvc exp run --temp` of mnist38_mlp", f"dvc exp run --temp -S {SEED}=1"),
    Command("`digitlab sweep` of it, two points", f"digitlab sweep {SEED}=2,3"),
    Command(
        "DVC's queue, two points", f"dvc exp run --queue -S {SEED}=4,5 && dvc exp run --run-all"
    ),
    Command("`dvc exp run` of it", f"dvc exp run -S {SEED}=6"),
    Command("`digitlab compare`, six experiments", "digitlab compare"),
    Command("the same, `--metric auc`", "digitlab compare --metric auc"),
    Command("the same, `--metric log_loss`", "digitlab compare --metric log_loss"),
    python("Python: `digitlab.results()` of them", "digitlab.results()"),
    # Status 1 is the gate's verdict "worse", and no failure of the command.
    Command("the gate", "digitlab compare HEAD workspace --fail-if-worse || test $? = 1"),
    experiment("`dvc exp run --temp` of ex3_mlp, `calibrate: false`", "ex3_mlp", "calibrate=false"),
    experiment(
        "the same, `batch_norm`, `gelu` and `cosine`",
        "ex3_mlp",
        "batch_norm=true",
        "activation=gelu",
        "schedule=cosine",
    ),
    experiment(
        "`dvc exp run --temp` of mnist38_ova, `class_weight` and `decision_threshold`",
        "mnist38_ova",
        "class_weight=balanced",
        "decision_threshold=0.3",
    ),
    Command(
        "`digitlab sweep` of two thresholds, by recall",
        "digitlab sweep +models.mnist38_ova.decision_threshold=0.2,0.8 --metric recall",
    ),
    Command(
        "`digitlab sweep` of `batch_norm` in ex3_mlp, three seeds, by log loss",
        "digitlab sweep +models.ex3_mlp.batch_norm=false,true --metric log_loss",
    ),
]
OWN_MODELS = [
    Command("`dvc repro` of a new model in `custom/`", "dvc repro", before=ADD_OWN_MODEL),
    Command("the same after an edit there", "dvc repro", before="echo '# Edit' >> custom/own.py"),
    Command("`digitlab predict` with it, the CSV", f"digitlab predict {OWN_MODEL} ../digits.csv"),
    python("Python: `load_model` of it", f"digitlab.load_model('{OWN_MODEL}')"),
]
COMMAND_LINE = [
    Command("`digitlab --help`", "digitlab --help"),
    Command(
        "`digitlab inspect`, a CSV of 70,000 rows",
        "digitlab inspect ../digits.csv --sheet ../a.png",
    ),
    Command("`digitlab inspect`, 10,000 PNGs", "digitlab inspect ../pictures --sheet ../b.png"),
    Command("`digitlab predict`, one picture", f"digitlab predict {CNN} ../photo.jpg"),
    Command("`digitlab predict`, 10,000 PNGs", f"digitlab predict {CNN} ../pictures"),
    Command("`digitlab predict`, the CSV", f"digitlab predict {CNN} ../digits.csv"),
    Command("`digitlab read`, a photo of a number", "digitlab read ../number.jpg"),
    Command("`digitlab read`, 10,000 PNGs", "digitlab read ../pictures || test $? = 1"),
    python("Python: `digitlab.read` of that photo", "digitlab.read('../number.jpg')"),
    Command("`digitlab export onnx`", f"digitlab export onnx {CNN} ../model.onnx"),
]
FITS = {
    "Python: load MNIST, 10 epochs of `MLP()`": "MLP(epochs=10)",
    "the same, `calibrate=False`": "MLP(epochs=10, calibrate=False)",
    "the same, deskewed and distorted": "MLP(epochs=10, deskew=True, elastic=1)",
    "the same, `batch_norm`": "MLP(epochs=10, batch_norm=True)",
    "the same, `gelu` and `cosine`": "MLP(epochs=10, activation='gelu', schedule='cosine')",
    "the same, `class_weight`": "MLP(epochs=10, class_weight='balanced')",
    "the same, `RNN()`": "RNN(epochs=10)",
}
LIBRARY = [
    *(python(title, f"{LOAD}; digitlab.{model}.fit(X, y)") for title, model in FITS.items()),
    python(
        "Python: load MNIST, `check_gradients` of `CNN()`",
        f"{LOAD}; digitlab.check_gradients(digitlab.CNN(), X, y)",
    ),
]
COMMANDS = [*PIPELINE, *EXPERIMENTS, *OWN_MODELS, *COMMAND_LINE, *LIBRARY]


def write_inputs(folder):
    """Write MNIST as a CSV, its test part as PNGs, and photos of one digit and of a number."""
    X, y, X_test, y_test = data.arrays("mnist")
    images, labels = np.concatenate([X, X_test]), np.append(y, y_test)
    np.savetxt(folder / "digits.csv", np.c_[labels, images.reshape(len(images), -1)], "%d", ",")
    for index, (image, label) in enumerate(zip(X_test, y_test, strict=True)):
        (folder / f"pictures/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"pictures/{label}/{index}.png")
    Image.fromarray(~X_test[0]).resize((3000, 3000)).save(folder / "photo.jpg")
    number_on_a_page = np.pad(np.hstack(X_test[:5]), ((61, 61), (30, 30)))
    Image.fromarray(~number_on_a_page).resize((4000, 3000)).save(folder / "number.jpg")


def time_commands(commands, project, cache):
    """Print a row for each command. One that fails does not stop the rest. Return how many did."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = os.environ | {"PATH": path, "DIGITLAB_CACHE": str(cache)}
    run = partial(
        subprocess.run, shell=True, cwd=project, env=variables, check=True, capture_output=True
    )
    print("| command | seconds |\n|---|---|")
    failures = 0
    for command in commands:
        try:
            run(command.before)
            seconds, _ = seconds_and_result(partial(run, command.line))
        except subprocess.CalledProcessError as error:
            failures += 1
            print(f"{error}\n{error.stderr.decode()}", file=sys.stderr)
        else:
            print(f"| {command.title} | {seconds:.1f} |", flush=True)
    return failures


def main():
    with tempfile.TemporaryDirectory() as scratch:
        write_inputs(Path(scratch))
        project = Path(scratch, "project")
        make_project(project)
        for key in ("user.name", "user.email"):
            git("config", key, "benchmark", folder=project)
        failures = time_commands(COMMANDS, project, Path(scratch, "cache"))
    if failures:
        sys.exit(f"{failures} of the commands failed.")


if __name__ == "__main__":
    main()
