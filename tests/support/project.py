"""A real DVC project on a small cut of MNIST, and the commands that users run in it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from ruamel.yaml import YAML

from digitlab.project.scaffold import make_project

MLP = {"task": "pair", "kind": "mlp", "hidden": [20], "epochs": 4, "batch_size": 16, "l2": 0.0}
PARAMS = {
    "seed": 0,
    "headline": "pair_mlp",
    "datasets": {"cut": {"path": "data/raw/cut.npz"}},
    "tasks": {
        "pair": {
            "dataset": "cut",
            "subset": {"digits": [3, 8], "binarize": True},
            "split": {"method": "kfold", "folds": 3, "holdout": 0.2},
        }
    },
    "models": {"pair_nb": {"task": "pair", "kind": "naive_bayes", "alpha": 1.0}, "pair_mlp": MLP},
}
ENVIRONMENT = {
    # Without PYTHONDONTWRITEBYTECODE, as users have it: __pycache__ must not change any hash.
    **{k: v for k, v in os.environ.items() if k not in ("PYTHONDONTWRITEBYTECODE", "PYTHONPATH")},
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
}


class Project:
    """A project's folder, with shortcuts to edit it and to run commands in it."""

    def __init__(self, folder):
        self.folder = folder

    @classmethod
    def create(cls, folder, mnist):
        make_project(folder)
        shutil.rmtree(folder / "data/raw/mnist")  # a project can do without it, and without ex3
        return cls(folder).fill(mnist)

    def fill(self, mnist):
        """Give a new project a git identity, 1,500 images of MNIST and the small PARAMS."""
        self.run("git", "config", "user.name", "Test")
        self.run("git", "config", "user.email", "test@example.org")
        np.savez(self.folder / "data/raw/cut.npz", X=mnist.images[:1500], y=mnist.labels[:1500])
        self.run("dvc", "add", "data/raw/cut.npz")
        self.set_params(PARAMS)
        return self

    def start(self, *command, **variables):
        """Start a command in the project, with extra environment `variables`."""
        return subprocess.Popen(
            command,
            cwd=self.folder,
            env=ENVIRONMENT | variables,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )

    def run(self, *command, fails=False, **variables):
        """Run a command, assert that it succeeds or `fails`, and return all that it printed."""
        process = self.start(*command, **variables)
        try:
            output = process.communicate(timeout=300)[0]
        finally:
            process.kill()
        assert bool(process.returncode) == fails, output
        assert "Traceback" not in output, output
        return output

    def run_by_hand(self, stage):
        """Run a stage's script for the task `pair`, without DVC."""
        self.run("python", "-m", f"stages.{stage}", "pair")

    def commit(self):
        self.run("git", "add", "--all")
        self.run("git", "commit", "--quiet", "--message", "A step")

    def set_params(self, params):
        YAML().dump(json.loads(json.dumps(params)), self.folder / "params.yaml")

    def set_models(self, **models):
        self.set_params(PARAMS | {"models": PARAMS["models"] | models})

    def edit(self, path, old, new):
        text = (self.folder / path).read_text()
        assert old in text
        (self.folder / path).write_text(text.replace(old, new))

    def json(self, path):
        return json.loads((self.folder / path).read_text())

    def outputs(self):
        """Map the path of every stage's output to its hash in dvc.lock."""
        stages = YAML(typ="safe").load(self.folder / "dvc.lock")["stages"]
        return {out["path"]: out["md5"] for stage in stages.values() for out in stage["outs"]}

    def comparison(self, *revisions):
        """Return the rows that `digitlab compare --format json` prints."""
        output = self.run("digitlab", "compare", *revisions, "--format", "json")
        return json.loads(output[output.index("[\n") :])


def stages_run(output):
    """List the stages that the output of `dvc repro` says were run."""
    return [line.split("'")[1] for line in output.splitlines() if line.startswith("Running stage")]
