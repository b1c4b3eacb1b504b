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
    ours: list
    theirs: dict
    variants: list  # of scikit-learn's settings. The fastest counts


def listed(values):
    return ",".join(map(str, values))


def variant(sparse=False, **settings):
    return {"sparse": sparse, "settings": settings}


NETWORK = {
    "activation": "relu",
    "loss": "cross_entropy",
    "optimizer": "adam",
    "schedule": "constant",
}
NETWORK |= {"batch_size": BATCH, "epochs": EPOCHS, "error_bound": 0}
NETWORK |= {"hidden": listed([n] for n in UNITS), "learning_rate": listed(RATES)}
GRIDS = {
    "sweep, 8 logistic points": Grid(
        [f"models.mnist38_ova.l2={listed(PENALTIES)}"],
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
    """The default project after `dvc repro`, which also compiles the kernels."""
    make_project(project := Path(scratch, "swept"))
    for key in ("user.name", "user.email"):
        git("config", key, "benchmark", folder=project)
    dvc("repro", folder=project)
    git("add", "--all", folder=project)
    git("commit", "--message", "Results", folder=project)
    return project


def digitlab(project, *arguments):
    """The seconds until it ended, and until each point was recorded, with that point's score."""
    start, points = time.perf_counter(), []
    command = [sys.executable, "-m", "digitlab", *arguments]
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=project, **streams) as process:
        for line in process.stderr:
            if found := re.search(r"\) accuracy ([\d.]+)$", line):
                points.append((time.perf_counter() - start, float(found[1])))
    if process.returncode:
        raise RuntimeError(line)
    return time.perf_counter() - start, points


def untried(project, scratch):
    """A copy whose cache has none of a sweep's results."""
    return shutil.copytree(project, Path(tempfile.mkdtemp(dir=scratch), "project"))


def time_grid(title, python, scratch):
    """Ours and then scikit-learn's: the seconds and the best accuracy."""
    grid, project = GRIDS[title], finished_project(scratch)
    seconds, points = digitlab(untried(project, scratch), "sweep", *grid.ours)

    data = Subset.open(project / paths.subset_folder("mnist38")).data
    np.savez(file := Path(scratch, "swept.npz"), data.images > 0, data.labels)
    theirs = []
    for each in grid.variants:
        command = [
            python,
            "-m",
            "benchmarks.grid_sklearn",
            file,
            *map(json.dumps, (grid.theirs, each)),
        ]
        start = time.perf_counter()
        accuracy = float(subprocess.check_output(command, stderr=subprocess.DEVNULL))
        theirs.append((time.perf_counter() - start, accuracy))
        print(title, each, theirs[-1], file=sys.stderr)
    return (seconds, max(score for _, score in points)), min(theirs)


def time_long_sweep(count, scratch):
    """Of Naive Bayes, whose fits are quick and all alike, so that any other cost shows."""
    project = untried(finished_project(scratch), scratch)
    seconds, points = digitlab(project, "sweep", f"models.mnist38_nb.alpha=range(2,{count + 2})")
    print(f"{count} points in {seconds:.1f} s, the first after {points[0][0]:.1f} s\n")
    print("| points | seconds each |\n|---|---|")
    for first, last in pairwise(np.linspace(0, count - 1, 5).astype(int)):
        each = (points[last][0] - points[first][0]) / (last - first)
        print(f"| {first + 2} to {last + 1} | {each:.3f} |")
    print(f"\n`digitlab compare` on them: {digitlab(project, 'compare')[0]:.1f} s")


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
