"""Time one side on one row, in a process of its own: measure.py SIDE ROW ARRAYS

A side's function takes (X, y, **settings) and returns its variants by name. Each is a function
that does the timed work. That returns a function which predicts labels, or for the optimum the
weights with the intercepts in row 0. The fastest variant counts.
"""

import json
import os
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

import numpy as np

from benchmarks.rows import ROWS

CORES = len(os.sched_getaffinity(0))
REPEATS, ENOUGH_SECONDS = 7, 2


def timed(work, compiles):
    """The first run's seconds, the best of the later ones, and the result."""
    times = []
    while len(times) <= REPEATS and (
        sum(times[1:]) < ENOUGH_SECONDS and (compiles or sum(times[:1]) < 5 * ENOUGH_SECONDS)
    ):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return times[0], min(times[1:] or times), result


def over_folds(side, fits, at_once):
    side.use_threads(CORES // at_once)
    with ThreadPoolExecutor(at_once) as pool:
        futures = [pool.submit(fit) for fit in fits]
    return futures[0].result()


def cost(weights, X, y, l2):
    """The sum of the classes' J, in float64."""
    weights, classes = np.asarray(weights, float), np.arange(y.max() + 1)[-weights.shape[1] :]
    logits = X.reshape(len(X), -1) @ weights[1:] / (255 if X.dtype == np.uint8 else 1) + weights[0]
    losses = np.logaddexp(0, np.where(y[:, None] == classes, -logits, logits))
    return float((losses.sum() + l2 / 2 * (weights[1:] ** 2).sum()) / len(y))


def main(name, title, file):
    row = ROWS[title]
    if row.kind == "per_sample":  # JAX is up to three times faster without a second core
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    side = import_module(f"benchmarks.side_{name}")
    X, y, X_test, y_test = np.load(file).values()
    if row.kind == "predict":
        X, y = np.concatenate([X, X_test]), np.concatenate([y, y_test])
    if name != "digitlab":  # the peers' conversion is not timed
        X, X_test = (
            a.reshape(len(a), -1) / np.float32(255 if a.dtype == np.uint8 else 1)
            for a in (X, X_test)
        )
    parts = (
        [np.arange(len(y)) % row.folds != k for k in range(row.folds)]
        if row.folds > 1
        else [slice(None)]
    )
    folds = [getattr(side, row.kind)(X[part], y[part], **row.settings) for part in parts]
    variants = folds[0]
    if row.folds > 1:
        variants = {
            f"{variant}, {n} at once": lambda v=variant, n=n: over_folds(
                side, [f[v] for f in folds], n
            )
            for variant in variants
            for n in {1, CORES}
        }

    timings = {variant: timed(work, variant == "compiled") for variant, work in variants.items()}
    print({variant: round(found[1], 4) for variant, found in timings.items()}, file=sys.stderr)
    best = min(timings, key=lambda variant: timings[variant][1])
    first, seconds, result = timings[best]
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e6
    if row.kind in ("optimum", "descent"):
        quality = f"{cost(result, X[parts[0]], y[parts[0]], row.settings.get('l2', 1.0)):.5f}"
    else:
        quality = "" if result is None else f"{np.mean(np.asarray(result(X_test)) == y_test):.4f}"
    found = {"seconds": seconds, "warm_up": max(first - seconds, 0), "quality": quality}
    print(json.dumps(found | {"variant": best, "gigabytes": peak}))


if __name__ == "__main__":
    main(*sys.argv[1:])
