"""Time one side on one row of rows.py: measure.py SIDE TITLE ARRAYS [SECONDS OF THE FASTEST PEER]

run.py starts this in a process of its own, and reads a `Timing` as JSON from its last line.

The row names a function in the side's module. That function takes (X, y, **settings), prepares
what is not timed, and returns the side's variants by name: its different ways to do the work.
The fastest variant counts. A variant is a function that does the timed work, and returns:

- for a network or Naive Bayes, a function from images to labels;
- for logistic regression, the weights, with the intercepts in row 0;
- for prediction, None.
"""

import json
import math
import os
import re
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np

from benchmarks.rows import ROWS
from benchmarks.timing import OUT_OF_THE_RACE, Timing, median_seconds, seconds_and_result

CORES = len(os.sched_getaffinity(0))
MOST_RUNS, ENOUGH_SECONDS = 9, 1.5
LONG_RUN_SECONDS = 10  # a first run that takes longer is mostly work, and is not repeated
# How much longer than a later run a side's first run may take, for compiling and starting threads.
WARM_UP_SECONDS = {"digitlab": 5, "jax": 5, "torch": 3, "sklearn": 3}


class OutOfTime(BaseException):
    """Stops a slow run. It is no `Exception`, so that the side's library does not catch it."""


@contextmanager
def stopped_after(seconds):
    """Raise `OutOfTime` in the block once it has run so long."""

    def stop(*_):
        raise OutOfTime

    signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, seconds if math.isfinite(seconds) else 0)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def time_variant(work, warm_up, fastest_peer, fastest_variant):
    """The median of the runs after the first, as a `Timing`, and what the work returned.

    The first run is stopped once it cannot count, even with `warm_up` seconds taken off: when it
    is out of the race against the fastest peer, or slower than this side's fastest variant.
    """
    limit = min(OUT_OF_THE_RACE * fastest_peer, fastest_variant)
    try:
        with stopped_after(limit + warm_up):
            seconds, result = seconds_and_result(work)
    except OutOfTime:
        return Timing(limit, stopped=True), None
    print(f"  first run: {seconds:.3g} s", file=sys.stderr)
    if seconds < LONG_RUN_SECONDS or math.isinf(warm_up):
        to_beat = min(fastest_peer, fastest_variant)
        seconds, result = median_seconds(work, MOST_RUNS, ENOUGH_SECONDS, to_beat)
    return Timing(seconds), result


def fit_folds(side, fits, at_once):
    """Run the folds' fits, this many at once with the cores divided. Return the first's result."""
    side.use_threads(CORES // at_once)
    with ThreadPoolExecutor(at_once) as pool:
        futures = [pool.submit(fit) for fit in fits]
    return futures[0].result()


def training_rows(count, folds, fold):
    """Which of `count` rows a fold trains on."""
    return np.arange(count) % folds != fold if folds > 1 else slice(None)


def variants_of(side, row, X, y):
    """The side's ways to do the row's work, by name. Folds may run in turn or side by side."""
    by_fold = []
    for fold in range(row.folds):
        rows = training_rows(len(y), row.folds, fold)
        by_fold.append(getattr(side, row.kind)(X[rows], y[rows], **row.settings))
    if row.folds == 1:
        return by_fold[0]
    variants = {}
    for name in by_fold[0]:
        fits = [variants_of_fold[name] for variants_of_fold in by_fold]
        for at_once in {1, CORES}:
            title = f"{name} {at_once} folds at once".strip()
            variants[title] = partial(fit_folds, side, fits, at_once)
    return variants


def as_floats(images):
    """Unrolled float32 pixels of 0..1, which is how the peers get their images."""
    return images.reshape(len(images), -1) / np.float32(255 if images.dtype == np.uint8 else 1)


def logistic_cost(weights, X, y, l2):
    """The cost J of one-vs-all logistic regression, summed over the classes, in float64."""
    weights = np.asarray(weights, float)
    classes = np.arange(y.max() + 1)[-weights.shape[1] :]  # two classes have one column
    full_ink = 255 if X.dtype == np.uint8 else 1
    logits = X.reshape(len(X), -1) @ weights[1:] / full_ink + weights[0]
    losses = np.logaddexp(0, np.where(y[:, None] == classes, -logits, logits))
    return float((losses.sum() + l2 / 2 * (weights[1:] ** 2).sum()) / len(y))


def quality_of(result, row, X, y, X_test, y_test):
    """The cost J or the test accuracy that a variant's result has, as text for the table."""
    if result is None:
        return ""
    if row.kind in ("optimum", "descent"):
        rows = training_rows(len(y), row.folds, 0)
        return f"{logistic_cost(result, X[rows], y[rows], row.settings.get('l2', 1.0)):.5f}"
    return f"{np.mean(np.asarray(result(X_test)) == y_test):.4f}"


def peak_gigabytes():
    status = Path("/proc/self/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1e6


def main(side_name, title, file, fastest_peer="inf"):
    row, fastest_peer = ROWS[title], float(fastest_peer)
    if row.kind == "per_sample":  # JAX is up to three times faster without a second core
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    side = import_module(f"benchmarks.side_{side_name}")
    X, y, X_test, y_test = np.load(file).values()
    if row.kind == "predict":
        X, y = np.concatenate([X, X_test]), np.concatenate([y, y_test])
    if side_name != "digitlab":  # the peers' conversion is not timed
        X, X_test = as_floats(X), as_floats(X_test)

    print(f"{title}: {side_name}", file=sys.stderr)
    fastest, fastest_result = Timing(math.inf), None
    for name, work in variants_of(side, row, X, y).items():
        # torch.compile may take a minute, which says nothing about the runs after it.
        # Folds run in threads, which cannot be stopped, and would slow the next variant.
        runs_to_its_end = name == "compiled" or row.folds > 1
        warm_up = math.inf if runs_to_its_end else WARM_UP_SECONDS[side_name]
        timing, result = time_variant(work, warm_up, fastest_peer, fastest.seconds)
        if timing.seconds < fastest.seconds:
            fastest, fastest_result = timing, result
        ending = "stopped beyond" if timing.stopped else "median"
        print(f"  {name or 'its one variant'}: {ending} {timing.seconds:.3g} s", file=sys.stderr)
    print(f"  peak memory: {peak_gigabytes():.2f} GB", file=sys.stderr)

    if fastest.seconds < fastest_peer:  # the table shows no slower peer's quality
        fastest = fastest._replace(quality=quality_of(fastest_result, row, X, y, X_test, y_test))
    print(json.dumps(fastest._asdict()))


if __name__ == "__main__":
    main(*sys.argv[1:])
