"""The folds of `kind: sklearn` models, against scikit-learn's `cross_val_predict`.

Run `python -m benchmarks.own_models [ESTIMATOR ...]` on an idle machine. Each time is the best of
three, and that of a whole new process, imports included. All sides get the same five folds of
MNIST's 3s and 8s. Ours also saves the model and the held-out predictions.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from pkgutil import resolve_name

import numpy as np

ESTIMATORS = {
    "sklearn.naive_bayes.BernoulliNB": {},
    "sklearn.linear_model.LogisticRegression": {"max_iter": 300},
    "sklearn.ensemble.RandomForestClassifier": {"n_estimators": 50},
    "sklearn.svm.SVC": {},
}
ROWS, REPEATS, CORES = 10_000, 3, 2


def prepare(folder):
    from digitlab import load_dataset
    from digitlab.data.splits import SplitSettings, split
    from digitlab.data.subset import Subset, SubsetSettings, write_subset

    for name in ("subset", "split", "model"):
        (folder / name).mkdir()
    settings = SubsetSettings(digits=[3, 8], max_rows=ROWS)
    write_subset(load_dataset("data/raw/mnist"), settings, 0, folder / "subset")
    data = Subset.open(folder / "subset").data
    rows = split(data, SplitSettings(method="kfold", folds=5), 0)
    rows.save(folder / "split")
    fold_of = np.empty(len(data), int)
    for fold in range(len(rows)):
        fold_of[rows.scored(fold)] = fold
    np.savez(folder / "arrays.npz", data.images, data.labels, fold_of)


def ours(estimator, folder):
    from digitlab.data.splits import Split
    from digitlab.data.subset import Subset
    from digitlab.training.folds import train

    settings = {"kind": "sklearn", "estimator": estimator, "arguments": ESTIMATORS[estimator]}
    subset, rows = Subset.open(folder / "subset"), Split.open(folder / "split")
    train("own", settings, 0, subset, rows, folder / "model")


def theirs(estimator, folder):
    """Like ours, it gets each row's probabilities, or else its score."""
    from sklearn.model_selection import PredefinedSplit, cross_val_predict

    images, labels, fold_of = np.load(folder / "arrays.npz").values()
    X = images.reshape(len(images), -1) / np.float32(255)
    model = resolve_name(estimator)(**ESTIMATORS[estimator])
    method = "predict_proba" if hasattr(model, "predict_proba") else "decision_function"
    cross_val_predict(model, X, labels, cv=PredefinedSplit(fold_of), n_jobs=CORES, method=method)


def seconds(side, estimator, folder, workers=CORES):
    command = sys.executable, "-m", "benchmarks.own_models", "--side", side, estimator, folder
    environment = os.environ | {"DIGITLAB_WORKERS": str(workers), "OPENBLAS_NUM_THREADS": "1"}
    start = time.perf_counter()
    subprocess.run(command, env=environment, check=True, capture_output=True)
    return time.perf_counter() - start


def main(wanted):
    print(f"{'seconds':24}{'1 worker':>10}{f'{CORES} workers':>11}{'sklearn':>9}{'ratio':>7}")
    with tempfile.TemporaryDirectory() as folder:
        prepare(Path(folder))
        for estimator in ESTIMATORS:
            name = estimator.rpartition(".")[2]
            if wanted and name not in wanted:
                continue
            sides = ("ours", 1), ("ours", CORES), ("theirs", CORES)
            runs = [
                [seconds(side, estimator, folder, workers) for side, workers in sides]
                for _ in range(REPEATS)
            ]
            alone, shared, peer = np.min(runs, axis=0)
            print(
                f"{name:24}{alone:10.2f}{shared:11.2f}{peer:9.2f}{peer / shared:7.2f}", flush=True
            )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--side"]:
        side, estimator, folder = sys.argv[2:]
        {"ours": ours, "theirs": theirs}[side](estimator, Path(folder))
    else:
        main(sys.argv[1:])
