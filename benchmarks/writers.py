"""What fifty digits of other writers add to MNIST, by the weight that also_train gives them.

    python -m benchmarks.writers validation MODEL DATASET...   at each weight; an MLP is made small
    python -m benchmarks.writers test MODEL DATASET...         without them, and with them

Each dataset gives five images of each digit to also_train. Half of the rest is for validation, and
half for the test. MNIST is scored on validation rows, or on its test part.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from digitlab import load_dataset
from digitlab.core.seeds import stream
from digitlab.data.extras import TEST
from digitlab.data.outcome import Outcome
from digitlab.data.splits import SplitSettings, split
from digitlab.data.subset import Subset, shuffled_classes
from digitlab.mixing.extra_rows import choose_extras
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.params import read_params
from digitlab.training import folds

REPEATS = 1, 10, 50, 250
SMALL = {"hidden": [128], "epochs": 5, "seeds": 2}


def rows_of(data, rows):
    origins = data.origins._replace(file=data.origins.file[rows], row=data.origins.row[rows])
    images, labels, is_test = data.images[rows], data.labels[rows], np.zeros(len(rows), bool)
    return replace(data, images=images, labels=labels, is_test=is_test, origins=origins)


def accuracies(settings, task, rows, extras):
    """On MNIST, and on each dataset of also_test."""
    with tempfile.TemporaryDirectory() as folder:
        found = [(folds.train("net", settings, 0, task, rows, Path(folder), extras), task)]
        found += [(Outcome.open(Path(folder, e.folder)), e.subset) for e in extras if e.key == TEST]
    return [np.mean(subset.targets[each.row] == each.predicted) for each, subset in found]


def main(scored, model, *sources):
    tuning = scored == "validation"
    settings = read_params()["models"][model]
    settings |= SMALL if tuning and settings["kind"] == "mlp" else {}
    task = Subset(load_dataset(paths.MNIST), list(range(10)), None, None)
    rows = split(task.data, SplitSettings("official", holdout=0.1, validation=tuning), 0)
    pairs = []
    for source in sources:
        data = load_dataset(source)
        classes = shuffled_classes(data.labels, stream(0, "writers"))
        mine = np.concatenate([each[:5] for each in classes])
        theirs = np.concatenate([each[5:][int(tuning) :: 2] for each in classes])
        train, test = ({Path(source).stem: rows_of(data, part)} for part in (mine, theirs))
        pairs.append(choose_extras(task, replace(rows, scored_on="test"), train, test))

    print("| writers | images scored | repeats | their accuracy | MNIST's |\n|---|---|---|---|---|")
    mnist, *plain = accuracies(settings, task, rows, [test for _, test in pairs])
    for (train, test), theirs in zip(pairs, plain, strict=True):
        start = f"| {test.name} | {len(test.subset.data):,}"
        print(f"{start} | 0 | {theirs:.4f} | {mnist:.4f} |")
        for repeats in REPEATS if tuning else [train.repeats]:
            own, theirs = accuracies(settings, task, rows, [replace(train, repeats=repeats), test])
            print(f"{start} | {repeats} | {theirs:.4f} | {own:.4f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
