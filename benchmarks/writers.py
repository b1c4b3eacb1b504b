"""The figures of docs/writers.md: what other writers' digits add to MNIST, and finding copies.

    python -m benchmarks.writers test MODEL DATASET...         accuracy without them and with them
    python -m benchmarks.writers validation MODEL DATASET...   for several numbers of repeats
    python -m benchmarks.writers copies                        seconds to find near-duplicates

Each dataset gives five images of each digit to also_train. Half of the rest is for validation, and
half for the test. MNIST is scored on validation rows, or on its test part. For validation, an MLP
is made small.
"""

import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from digitlab import load_dataset
from digitlab.core.seeds import stream
from digitlab.data.extras import TEST, used
from digitlab.data.outcome import Outcome
from digitlab.data.splits import SplitSettings, split
from digitlab.data.subset import Subset, shuffled_classes
from digitlab.mixing.extra_rows import choose_extras
from digitlab.mixing.near_duplicates import find_near_duplicates
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.params import read_params
from digitlab.readers import ex3
from digitlab.training import folds

REPEATS = 1, 10, 50, 250
SMALL_MLP = {"hidden": [128], "epochs": 5, "seeds": 2}


def rows_of(data, rows):
    """Return a dataset of only these rows, without a test part."""
    origins = data.origins._replace(file=data.origins.file[rows], row=data.origins.row[rows])
    images, labels, is_test = data.images[rows], data.labels[rows], np.zeros(len(rows), bool)
    return replace(data, images=images, labels=labels, is_test=is_test, origins=origins)


def accuracy(outcome, subset):
    return np.mean(subset.targets[outcome.row] == outcome.predicted)


def accuracies(settings, task, task_split, extras):
    """Train a model, and return its accuracy on MNIST and then on each dataset of also_test."""
    with tempfile.TemporaryDirectory() as folder:
        outcome = folds.train("net", settings, 0, task, task_split, Path(folder), extras)
        on_others = [
            accuracy(Outcome.open(Path(folder, extra.folder)), extra.subset)
            for extra in used(extras, TEST)
        ]
    return [accuracy(outcome, task), *on_others]


def print_gains(scored_on, model, *sources):
    tuning = scored_on == "validation"
    settings = read_params()["models"][model]
    if tuning and settings["kind"] == "mlp":
        settings |= SMALL_MLP
    task = Subset(load_dataset(paths.MNIST), list(range(10)), None, None)
    task_split = split(task.data, SplitSettings("official", holdout=0.1, validation=tuning), 0)
    unsealed = replace(task_split, scored_on="test")  # or validation would seal also_test
    pairs = []
    for source in sources:
        data, name = load_dataset(source), Path(source).stem
        classes = shuffled_classes(data.labels, stream(0, "writers"))
        train = rows_of(data, np.concatenate([rows[:5] for rows in classes]))
        test = rows_of(data, np.concatenate([rows[5:][int(tuning) :: 2] for rows in classes]))
        pairs.append(choose_extras(task, unsealed, {name: train}, {name: test}))

    print("| writers | images scored | repeats | their accuracy | MNIST's |\n|---|---|---|---|---|")
    mnist_before, *others_before = accuracies(settings, task, task_split, [t for _, t in pairs])
    for (train, test), other_before in zip(pairs, others_before, strict=True):
        start = f"| {test.name} | {len(test.subset.data):,}"
        print(f"{start} | 0 | {other_before:.4f} | {mnist_before:.4f} |")
        for repeats in REPEATS if tuning else [train.repeats]:
            extras = [replace(train, repeats=repeats), test]
            on_mnist, on_other = accuracies(settings, task, task_split, extras)
            print(f"{start} | {repeats} | {on_other:.4f} | {on_mnist:.4f} |", flush=True)


def print_search_times():
    mnist = load_dataset(paths.MNIST)
    features, _ = ex3.rebuild(mnist)
    ex3_images = features.astype(np.float32).reshape(-1, ex3.SIDE, ex3.SIDE).swapaxes(1, 2).copy()
    searches = {
        "MNIST, for ex3": (mnist.images, ex3_images),
        "MNIST's test part, for its training part": (
            mnist.images[mnist.is_test],
            mnist.images[~mnist.is_test],
        ),
    }
    for name, (images, known) in searches.items():
        started = time.perf_counter()
        with threadpool_limits(1):
            copies = find_near_duplicates(
                images, np.arange(len(images)), known, np.arange(len(known))
            )
        print(f"{name}: {copies.sum():,} found in {time.perf_counter() - started:.1f} s")


if __name__ == "__main__":
    if sys.argv[1:] == ["copies"]:
        print_search_times()
    else:
        print_gains(*sys.argv[1:])
