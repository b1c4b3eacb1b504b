"""Time commands and stages, start-up included: python -m benchmarks.commands"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import data
from digitlab.project.programs import git
from digitlab.project.scaffold import make_project

SEED = "+models.mnist38_mlp.seed"
MODEL = "data/models/mnist10/mnist10_cnn"
FIT = """python -c 'import digitlab
data = digitlab.load_dataset("data/raw/mnist")
digitlab.{}.fit(data.images, data.labels)'"""
COMMANDS = {
    "`dvc repro`, compiling the kernels": "dvc repro",
    "`dvc repro --force`, with them cached": "dvc repro --force",
    "`dvc repro` with nothing to do": "dvc repro",
    "the stage train@mnist38_mlp": "python -m stages.train mnist38_mlp",
    "the stage train@mnist10_mlp": "python -m stages.train mnist10_mlp",
    "the stage train@mnist10_cnn": "python -m stages.train mnist10_cnn",
    "the stage evaluate": "python -m stages.evaluate",
    "the stage plot@mnist38": "python -m stages.plot mnist38",
    "the stage report": "python -m stages.report",
    "`dvc exp run --temp` of mnist38_mlp": f"dvc exp run --temp -S {SEED}=1",
    "`digitlab sweep` of it, two points": f"digitlab sweep {SEED}=2,3",
    "DVC's queue, two points": f"dvc exp run --queue -S {SEED}=4,5; dvc exp run --run-all",
    "`dvc exp run` of it": f"dvc exp run -S {SEED}=6",
    "`digitlab --help`": "digitlab --help",
    "`digitlab compare`, six experiments": "digitlab compare",
    "`digitlab inspect`, a CSV of 70,000 rows": "digitlab inspect ../digits.csv --sheet ../a.png",
    "`digitlab inspect`, 10,000 PNGs": "digitlab inspect ../pictures --sheet ../b.png",
    "`digitlab predict`, one picture": f"digitlab predict {MODEL} ../large.jpg",
    "`digitlab predict`, 10,000 PNGs": f"digitlab predict {MODEL} ../pictures",
    "`digitlab predict`, the CSV": f"digitlab predict {MODEL} ../digits.csv",
    "`digitlab export onnx`": f"digitlab export onnx {MODEL} ../model.onnx",
    "Python: load MNIST, 10 epochs of `MLP()`": FIT.format("MLP(epochs=10)"),
    "the same, deskewed and distorted": FIT.format("MLP(epochs=10, deskew=True, elastic=1)"),
    "the same, `RNN()`, compiling it": FIT.format("RNN(epochs=10)"),
}


def write_inputs(folder):
    X, y, X_test, y_test = data.arrays("mnist")
    table = np.c_[np.append(y, y_test), np.concatenate([X, X_test]).reshape(70000, -1)]
    np.savetxt(folder / "digits.csv", table, "%d", ",")
    for index, (image, label) in enumerate(zip(X_test, y_test, strict=True)):
        (folder / f"pictures/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"pictures/{label}/{index}.png")
    Image.fromarray(~X_test[0]).resize((3000, 3000)).save(folder / "large.jpg")


def main():
    with tempfile.TemporaryDirectory() as scratch:
        write_inputs(Path(scratch))
        make_project(project := Path(scratch, "project"))
        for key in ("user.name", "user.email"):
            git("config", key, "benchmark", folder=project)
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        variables = os.environ | {"PATH": path, "DIGITLAB_CACHE": f"{scratch}/cache"}
        print("| command | seconds |\n|---|---|")
        for title, command in COMMANDS.items():
            start = time.perf_counter()
            subprocess.run(
                command, shell=True, cwd=project, env=variables, check=True, capture_output=True
            )
            print(f"| {title} | {time.perf_counter() - start:.1f} |", flush=True)
            if "compiling the kernels" in title:
                git("add", "--all", folder=project)
                git("commit", "--message", "Results", folder=project)


if __name__ == "__main__":
    main()
