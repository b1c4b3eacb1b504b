"""Time `digitlab sweep` from start to end, with recording, on 3 vs 8 with ten folds.

python -m benchmarks.sweeps --peers .venv-peers/bin/python    against GridSearchCV
python -m benchmarks.sweeps --points 200                      the time per point of a long sweep
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np

from digitlab.data.subset import Subset
from digitlab.project.pipeline import paths
from digitlab.project.programs import dvc, git
from digitlab.project.scaffold import make_project

PENALTIES = 0.1, 0.3, 2, 3, 10, 30, 100, 300
UNITS, RATES, EPOCHS, BATCH = (32, 64, 128), (0.0003, 0.001, 0.003, 0.01), 10, 128


@dataclass(frozen=True)
class Grid:
    """The same grid of settings, written for each side."""

    sweep_arguments: list
    sklearn_grid: dict
    sklearn_variants: list  # ways to set up scikit-learn's estimator. The fastest one counts


def with_commas(values):
    return ",".join(map(str, values))


def variant(sparse=False, **settings):
    """Describe one setup of scikit-learn: sparse or dense input, and its estimator's arguments."""
    return {"sparse": sparse, "settings": settings}


NETWORK = {
    "activation": "relu",
    "loss": "cross_entropy",
    "optimizer": "adam",
    "schedule": "constant",
    "batch_size": BATCH,
    "epochs": EPOCHS,
    "error_bound": 0,
    "hidden": with_commas([units] for units in UNITS),
    "learning_rate": with_commas(RATES),
}
GRIDS = {
    "sweep, 8 logistic points": Grid(
        [f"models.mnist38_ova.l2={with_commas(PENALTIES)}"],
        {"C": [1 / l2 for l2 in PENALTIES]},
        # Each runs to its own tolerance. Dense input, liblinear and newton-cholesky are slower.
        [variant(True, solver=solver, max_iter=10000) for solver in ("newton-cg", "lbfgs")],
    ),
    "sweep, 12 MLP points": Grid(
        [f"models.mnist38_mlp.{key}={value}" for key, value in NETWORK.items()],
        {"hidden_layer_sizes": UNITS, "learning_rate_init": RATES},
        [variant(alpha=0, batch_size=BATCH, max_iter=EPOCHS, random_state=0)],
    ),
}


@cache
def finished_project(scratch):
    """Make the default project, and run `dvc repro` in it, which also compiles the kernels."""
    project = Path(scratch, "swept")
    make_project(project)
    for key in ("user.name", "user.email"):
        git("config", key, "benchmark", folder=project)
    dvc("repro", folder=project)
    git("add", "--all", folder=project)
    git("commit", "--message", "Results", folder=project)
    return project


def time_command(project, *arguments):
    """Run `digitlab`. Return its seconds, and (seconds so far, accuracy) for each of its points."""
    start, points = time.perf_counter(), []
    command = [sys.executable, "-m", "digitlab", *arguments]
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=project, **streams) as process:
        for line in process.stderr:
            if match := re.search(r"\) accuracy ([\d.]+)$", line):
                points.append((time.perf_counter() - start, float(match[1])))
    if process.returncode:
        raise RuntimeError(line)
    return time.perf_counter() - start, points


def fresh_copy(project, scratch):
    """Copy the project, so that a sweep finds none of an earlier sweep's results in its cache."""
    return shutil.copytree(project, Path(tempfile.mkdtemp(dir=scratch), "project"))


def time_grid(title, python, scratch):
    """Time one grid. Return (seconds, best accuracy) for digitlab, and then for scikit-learn."""
    grid, project = GRIDS[title], finished_project(scratch)
    seconds, points = time_command(fresh_copy(project, scratch), "sweep", *grid.sweep_arguments)

    data = Subset.open(project / paths.subset_folder("mnist38")).data
    file = Path(scratch, "swept.npz")
    np.savez(file, data.images > 0, data.labels)
    sklearn_results = []
    for setup in grid.sklearn_variants:
        arguments = file, json.dumps(grid.sklearn_grid), json.dumps(setup)
        command = [python, "-m", "benchmarks.grid_sklearn", *arguments]
        start = time.perf_counter()
        accuracy = float(subprocess.check_output(command, stderr=subprocess.DEVNULL))
        sklearn_results.append((time.perf_counter() - start, accuracy))
        print(title, setup, sklearn_results[-1], file=sys.stderr)
    return (seconds, max(score for _, score in points)), min(sklearn_results)


def time_long_sweep(count, scratch):
    """Print the seconds per point in each quarter of a sweep of `count` points.

    The model is Naive Bayes, whose fits are quick and all alike, so that the engine's cost shows.
    """
    project = fresh_copy(finished_project(scratch), scratch)
    seconds, points = time_command(
        project, "sweep", f"models.mnist38_nb.alpha=range(2,{count + 2})"
    )
    print(f"{count} points in {seconds:.1f} s, the first after {points[0][0]:.1f} s\n")
    print("| points | seconds each |\n|---|---|")
    for first, last in pairwise(np.linspace(0, count - 1, 5).astype(int)):
        per_point = (points[last][0] - points[first][0]) / (last - first)
        print(f"| {first + 2} to {last + 1} | {per_point:.3f} |")
    print(f"\n`digitlab compare` on them: {time_command(project, 'compare')[0]:.1f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", help="the Python of the peers' environment")
    parser.add_argument("--points", type=int)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for title in GRIDS if options.peers else []:
            (ours, our_best), (theirs, their_best) = time_grid(title, options.peers, scratch)
            print(
                f"{title}: {ours:.1f} s ({our_best:.4f}) against {theirs:.1f} s "
                f"({their_best:.4f}): {theirs / ours:.1f} times as fast"
            )
        if options.points:
            time_long_sweep(options.points, scratch)


if __name__ == "__main__":
    main()
