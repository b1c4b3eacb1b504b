"""Time digitlab and its peers on the same work, and print the tables of docs/performance.md.

make bench                       all rows, which takes about 25 minutes
make bench ROWS='CNN predicts'   the rows whose titles hold one of these words

Each row is printed as soon as it is known. The details of each side's runs go to stderr. A time
such as "> 12" is of a peer that was stopped because another peer was much faster. Linux only.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
import timeit
import traceback
from functools import cache, partial
from pathlib import Path

import numpy as np

from benchmarks import data, own_models, sweeps
from benchmarks.rows import FIRST_FITS, MAIN_ROWS, PEERS, ROWS, UNTUNED_ROWS
from benchmarks.timing import Timing, seconds_and_result, time_process
from digitlab.core.machine import usable_cores
from digitlab.models.kernels.vocabulary import in_turn, matrix
from digitlab.project.programs import dvc
from digitlab.project.scaffold import make_project

COLUMN_WIDTHS = {
    "work": 36,
    "ratio": 5,
    "ours": 6,
    "JAX": 7,
    "torch": 7,
    "sklearn": 7,
    "we get": 7,
    "it gets": 7,
}
# The environment variables that keep each side's libraries from using AVX-512.
AVX2_ONLY = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi,+bmi2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
}


def peak_operations():
    """The most float32 operations per second that our kernels reach, times the number of cores.

    It is measured on a matrix product that stays in one core's cache.
    """
    a, b = matrix(np.ones((40, 64))), matrix(np.ones((64, 64)))
    product = matrix(np.zeros((40, 64)))

    def multiply(_):
        product[:] = a @ b

    steps = 1000
    run = partial(in_turn(multiply, 1), numbers=[np.zeros(steps)])  # too small for two threads
    seconds = min(timeit.repeat(run, number=1, repeat=100)) / steps
    return usable_cores() * 2 * 40 * 64 * 64 / seconds


@cache
def arrays_file(name, scratch):
    """An .npz file of `data.arrays(name)`, which the peers can read without digitlab."""
    file = Path(scratch, f"{name}.npz")
    np.savez(file, *data.arrays(name))
    return file


class Benchmark:
    """Times the rows. Each `time_...` method returns a `Timing` for each side, by its name."""

    def __init__(self, peers_python, wanted_peers, scratch):
        self.peers_python, self.wanted_peers, self.scratch = peers_python, wanted_peers, scratch

    def tables(self):
        """Each table's heading, and for each title in it the function that times that row."""
        main_table = {"cold dvc repro, without the CNN": self.time_pipeline}
        main_table |= {title: partial(self.time_sweep, title) for title in sweeps.GRIDS}
        main_table |= {title: partial(self.time_row, title) for title in MAIN_ROWS}
        if not data.FASHION.exists():
            print("To time Fashion-MNIST too, set FASHION_MNIST to its folder.", file=sys.stderr)
            del main_table["optimum, Fashion-MNIST"]
        return {
            "The main rows:": main_table,
            "The first fit ever, in a new process with no cache:": {
                f"first fit, {name}": partial(self.time_first_fit, name) for name in FIRST_FITS
            },
            "Five folds of a model of `kind: sklearn`, in a new process:": {
                f"kind sklearn, {name}": partial(self.time_own_model, name)
                for name in own_models.ESTIMATORS
            },
            "These are shapes that the kernels were not tuned for:": {
                title: partial(self.time_row, title) for title in UNTUNED_ROWS
            },
        }

    def race(self, peers, time_side):
        """Time digitlab and then each peer, with `time_side(python, side, fastest_peer)`.

        `fastest_peer` is the seconds of the fastest peer so far. A much slower one is cut short.
        """
        timings = {"digitlab": time_side(sys.executable, "digitlab", math.inf)}
        fastest_peer = math.inf
        for peer in peers:
            if peer in self.wanted_peers:
                timings[peer] = time_side(self.peers_python, peer, fastest_peer)
                fastest_peer = min(fastest_peer, timings[peer].seconds)
        return timings

    def time_row(self, title):
        row = ROWS[title]
        file = arrays_file(row.data, self.scratch)
        variables = os.environ | (AVX2_ONLY if row.avx2 else {})

        def time_side(python, side, fastest_peer):
            command = [python, "-m", "benchmarks.measure", side, title, file, str(fastest_peer)]
            last_line = subprocess.check_output(command, env=variables).splitlines()[-1]
            return Timing(**json.loads(last_line))

        return self.race(row.peers, time_side)

    def time_first_fit(self, learner):
        row = FIRST_FITS[learner]
        file = arrays_file(row.data, self.scratch)

        def with_empty_cache():
            return os.environ | {"DIGITLAB_CACHE": tempfile.mkdtemp(dir=self.scratch)}

        def time_side(python, side, fastest_peer):
            command = [python, "-m", "benchmarks.first_fit", side, learner, file]
            return time_process(command, with_empty_cache, fastest_peer)

        return self.race(row.peers, time_side)

    def time_own_model(self, name):
        folder = own_models.prepared_folder(self.scratch)

        def time_side(python, side, _fastest_peer):
            return own_models.time_folds(side, name, folder, python=python)

        return self.race(["sklearn"], time_side)

    def time_sweep(self, title):
        timings = sweeps.time_grid(title, self.peers_python, self.scratch)
        return {
            side: Timing(seconds, f"{accuracy:.4f}")
            for side, (seconds, accuracy) in zip(("digitlab", "sklearn"), timings, strict=True)
        }

    def time_pipeline(self):
        """Time `dvc repro` with no DVC cache and no compiled kernels, beside plain_sklearn.py."""
        project = Path(self.scratch, "project")
        make_project(project)
        params = project / "params.yaml"
        without_cnn = params.read_text().split("  mnist10_cnn:")[0]  # scikit-learn has none
        params.write_text(without_cnn)
        no_kernels = {"DIGITLAB_CACHE": f"{self.scratch}/cache"}
        seconds, _ = seconds_and_result(lambda: dvc("repro", folder=project, variables=no_kernels))
        summary = json.loads((project / "metrics/summary.json").read_text())

        files = [arrays_file(name, self.scratch) for name in ("mnist", "ex3")]
        return {
            "digitlab": Timing(seconds, f"{summary['mnist10_mlp']['accuracy']:.4f}"),
            "sklearn": time_process([self.peers_python, "-m", "benchmarks.plain_sklearn", *files]),
        }


def print_cells(cells):
    widths = COLUMN_WIDTHS.values()
    padded = [cell.ljust(width) for cell, width in zip(cells, widths, strict=True)]
    print(f"| {' | '.join(padded)} |", flush=True)


def seconds_cell(timing):
    if timing is None:
        return ""
    return f"> {timing.seconds:.3g}" if timing.stopped else f"{timing.seconds:.3g}"


def print_row(title, timings):
    """Print the ratio, each side's seconds, and the quality of ours and of the fastest peer."""
    ours = timings["digitlab"]
    peers = [timings[peer] for peer in PEERS if peer in timings]
    ratio = peers_quality = ""
    if peers:
        fastest = min(peers, key=lambda timing: timing.seconds)
        ratio, peers_quality = f"{fastest.seconds / ours.seconds:.1f}", fastest.quality
    seconds = [seconds_cell(timings.get(side)) for side in ("digitlab", *PEERS)]
    print_cells([title, ratio, *seconds, ours.quality, peers_quality])


def print_table(heading, rows):
    """Time and print the rows. One that fails does not stop the rest. Return the failed titles."""
    print(f"\n{heading}\n")
    print_cells(COLUMN_WIDTHS)
    print_cells("-" * width for width in COLUMN_WIDTHS.values())
    failed = []
    for title, time_it in rows.items():
        try:
            seconds, timings = seconds_and_result(time_it)
        except Exception:
            traceback.print_exc()
            failed.append(title)
        else:
            print_row(title, timings)
            print(f"{title}: this row took {seconds:.0f} s", file=sys.stderr)
    return failed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--peers", required=True, help="the Python of the peers' environment")
    parser.add_argument("--sides", default=",".join(PEERS), help="the peers to time")
    options = parser.parse_args()
    start, failed = time.perf_counter(), []
    print(f"Measured peak: {peak_operations() / 1e9:.0f} GFLOPS.")
    with tempfile.TemporaryDirectory() as scratch:
        benchmark = Benchmark(options.peers, options.sides.split(","), scratch)
        for heading, rows in benchmark.tables().items():
            titles = [title for title in rows if any(word in title for word in options.words)]
            if titles:
                failed += print_table(heading, {title: rows[title] for title in titles})
    print(f"\nThis took {(time.perf_counter() - start) / 60:.1f} minutes.")
    if failed:
        sys.exit(f"These rows failed: {'; '.join(failed)}")


if __name__ == "__main__":
    main()
