"""Time every side on every row, in turn, and print a Markdown table. Linux only.

make bench                       all rows, which takes about half an hour
make bench ROWS='Adam predict'   the rows whose titles hold one of these words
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
from benchmarks.rows import ROWS, operations
from digitlab.core.machine import usable_cores
from digitlab.models.kernels.vocabulary import in_turn, matrix
from digitlab.project.programs import dvc
from digitlab.project.scaffold import make_project

PIPELINE = "cold dvc repro"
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


def cell(found):
    if not found:
        return ""
    warm_up = f" +{found['warm_up']:.1f}" if found["warm_up"] >= 0.05 else ""
    facts = filter(None, [found["quality"], f"{found['gigabytes']:.1f} GB"])
    return f"{found['seconds']:.3g}{warm_up} ({', '.join(facts)})"


def line(title, ratio, goal, *cells):
    print(f"| {title} | **{ratio:.1f}** | {' | '.join(cells)} |", flush=True)
    if ratio < goal:
        print(f"{title}: short of {goal} times the fastest peer", file=sys.stderr)


def time_row(title, python, sides, peak, scratch):
    row = ROWS[title]
    file = stored(row.data, scratch)
    ours = measure(sys.executable, "digitlab", title, file)
    peers = {side: measure(python, side, title, file) for side in row.peers if side in sides}
    ratio = min((found["seconds"] for found in peers.values()), default=0) / ours["seconds"]
    count = operations(row, *list(np.load(file).values())[:2])
    share = f"{count / ours['seconds'] / peak:.0%}" if count else ""
    others = (cell(peers.get(side)) for side in ("jax", "torch", "sklearn"))
    line(title, ratio, row.goal, cell(ours), share, *others)


def time_pipeline(python, scratch):
    """From nothing: no DVC cache and no compiled kernels."""
    make_project(project := Path(scratch, "project"))
    script = [
        python,
        "-m",
        "benchmarks.plain_sklearn",
        stored("mnist", scratch),
        stored("ex3", scratch),
    ]
    start = time.perf_counter()
    dvc("repro", folder=project, variables={"DIGITLAB_CACHE": f"{scratch}/cache"})
    middle = time.perf_counter()
    their_scores = subprocess.check_output(script, text=True).strip()
    ours, theirs = middle - start, time.perf_counter() - middle
    models = list(json.loads((project / "metrics/summary.json").read_text()).values())[4:]
    scores = " ".join(f"{model['accuracy']:.3f}" for model in models)
    cells = f"{ours:.0f} ({scores})", "", "", "", f"{theirs:.0f} ({their_scores})"
    line(PIPELINE, theirs / ours, 2, *cells)


def time_sweep(title, python, scratch):
    ours, theirs = sweeps.time_grid(title, python, scratch)
    first, last = (f"{seconds:.1f} ({best:.4f})" for seconds, best in (ours, theirs))
    line(title, theirs[0] / ours[0], sweeps.GOAL, first, "", "", "", last)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--peers", required=True, help="the Python of the peers' environment")
    parser.add_argument("--sides", default="jax,torch,sklearn")
    options = parser.parse_args()
    titles = [
        t
        for t in [*ROWS, PIPELINE, *sweeps.GRIDS]
        if any(word in t for word in options.words or [""])
    ]
    peak = peak_operations()
    print(f"Measured peak: {peak / 1e9:.0f} GFLOPS. Seconds +warm-up (quality, peak memory).\n")
    print("| work | ratio | digitlab | of peak | JAX | PyTorch | scikit-learn |")
    print("|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for title in titles:
            if title == PIPELINE:
                time_pipeline(options.peers, scratch)
            elif title in sweeps.GRIDS:
                time_sweep(title, options.peers, scratch)
            elif ROWS[title].data == "fashion" and not data.FASHION.exists():
                print(f"Skipped {title}: set FASHION_MNIST to its folder.", file=sys.stderr)
            else:
                time_row(title, options.peers, options.sides, peak, scratch)


if __name__ == "__main__":
    main()
