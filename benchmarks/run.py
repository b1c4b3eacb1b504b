"""Time every side on every row, in turn, and print a Markdown table. Linux only.

make bench                       all rows, which takes about 40 minutes
make bench ROWS='CNN predicts'   the rows whose titles hold one of these words
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import timeit
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks import data, sweeps
from benchmarks.rows import ALL, ROWS
from digitlab.core.machine import usable_cores
from digitlab.models.kernels.vocabulary import in_turn, matrix
from digitlab.project.programs import dvc
from digitlab.project.scaffold import make_project

PIPELINE = "cold dvc repro, without the CNN"
COLUMNS = {"work": 31, "ratio": 5, "ours": 6, "JAX": 6, "torch": 6, "sklearn": 7, "we get": 7}
COLUMNS["it gets"] = 7
AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi,+bmi2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
}


def peak_operations():
    """Per second on all cores: the best of a float32 product that stays in one core's cache."""
    a, b = matrix(np.ones((40, 64))), matrix(np.ones((64, 64)))
    out = matrix(np.zeros((40, 64)))

    def multiply(_):
        out[:] = a @ b

    run, steps = in_turn(multiply, 1), [np.zeros(1000)]  # a step too small for two threads
    seconds = min(timeit.repeat(lambda: run(numbers=steps), number=1, repeat=100)) / 1000
    return usable_cores() * 2 * 40 * 64 * 64 / seconds


@cache
def stored(name, scratch):
    np.savez(file := Path(scratch, f"{name}.npz"), *data.arrays(name))
    return file


def measure(python, side, title, file):
    variables = os.environ | (AVX2 if ROWS[title].avx2 else {})
    command = [python, "-m", "benchmarks.measure", side, title, file]
    found = json.loads(subprocess.check_output(command, env=variables).splitlines()[-1])
    print(title, side, found, file=sys.stderr)
    return found


def line(*cells):
    texts = (f"{cell:{width}}" for cell, width in zip(cells, COLUMNS.values(), strict=True))
    print(f"| {' | '.join(texts)} |", flush=True)


def report(title, ours, peers):
    """Each side's seconds, and what it reached."""
    fastest = min(peers.values(), key=lambda found: found["seconds"])
    ratio, sides = fastest["seconds"] / ours["seconds"], [ours, *map(peers.get, ALL)]
    seconds = (f"{found['seconds']:.3g}" if found else "" for found in sides)
    line(
        title.removeprefix("other: "), f"{ratio:.1f}", *seconds, ours["quality"], fastest["quality"]
    )


def time_row(title, python, sides, scratch):
    file = stored(ROWS[title].data, scratch)
    ours = measure(sys.executable, "digitlab", title, file)
    peers = [side for side in ROWS[title].peers if side in sides]
    report(title, ours, {side: measure(python, side, title, file) for side in peers})


def time_pipeline(python, scratch):
    """From nothing: no DVC cache and no compiled kernels. scikit-learn has no CNN."""
    make_project(project := Path(scratch, "project"))
    params = project / "params.yaml"
    params.write_text(params.read_text().split("  mnist10_cnn:")[0])
    arrays = stored("mnist", scratch), stored("ex3", scratch)
    start = time.perf_counter()
    dvc("repro", folder=project, variables={"DIGITLAB_CACHE": f"{scratch}/cache"})
    middle = time.perf_counter()
    scores = subprocess.check_output([python, "-m", "benchmarks.plain_sklearn", *arrays]).split()
    ours, theirs = middle - start, time.perf_counter() - middle
    summary = json.loads((project / "metrics/summary.json").read_text())
    report_runs(PIPELINE, (ours, summary["mnist10_mlp"]["accuracy"]), (theirs, float(scores[-1])))


def report_runs(title, *runs):
    ours, theirs = ({"seconds": seconds, "quality": f"{score:.4f}"} for seconds, score in runs)
    report(title, ours, {"sklearn": theirs})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--peers", required=True, help="the Python of the peers' environment")
    parser.add_argument("--sides", default="jax,torch,sklearn")
    options = parser.parse_args()
    titles = sorted([PIPELINE, *sweeps.GRIDS, *ROWS], key=lambda title: title.startswith("other"))
    print(f"Measured peak: {peak_operations() / 1e9:.0f} GFLOPS.\n")
    line(*COLUMNS)
    line(*("-" * width for width in COLUMNS.values()))
    with tempfile.TemporaryDirectory() as scratch:
        for title in titles:
            if not any(word in title for word in options.words or [""]):
                continue
            if title == PIPELINE:
                time_pipeline(options.peers, scratch)
            elif title in sweeps.GRIDS:
                report_runs(title, *sweeps.time_grid(title, options.peers, scratch))
            elif ROWS[title].data == "fashion" and not data.FASHION.exists():
                print(f"Skipped {title}: set FASHION_MNIST to its folder.", file=sys.stderr)
            else:
                time_row(title, options.peers, options.sides, scratch)


if __name__ == "__main__":
    main()
