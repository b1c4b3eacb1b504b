"""The folds of `kind: sklearn` models, against scikit-learn's `cross_val_predict`.

`make bench` has these rows. `python -m benchmarks.own_models [ESTIMATOR ...]` also times them with
one worker. A time is that of a whole new process, imports included. Both sides get the same five
folds of MNIST's 3s and 8s. Ours also saves the model and the held-out predictions.

Each side imports its libraries inside its function, so that it does not pay for the other's.
"""

import os
import sys
import tempfile
from functools import cache
from pathlib import Path
from pkgutil import resolve_name

import numpy as np

from benchmarks.timing import time_process

# By name: the estimator's import path, and its arguments.
ESTIMATORS = {
    "BernoulliNB": ("sklearn.naive_bayes.BernoulliNB", {}),
    "LogisticRegression": ("sklearn.linear_model.LogisticRegression", {"max_iter": 300}),
    "RandomForestClassifier": ("sklearn.ensemble.RandomForestClassifier", {"n_estimators": 50}),
    "SVC": ("sklearn.svm.SVC", {}),
}
ROWS, CORES = 10_000, 2


@cache
def prepared_folder(scratch):
    """A folder with the images and their folds, both as our stages and as NumPy store them."""
    from benchmarks.data import MNIST, load
    from digitlab.data.splits import SplitSettings, split
    from digitlab.data.subset import Subset, SubsetSettings, write_subset

    folder = Path(scratch, "own-models")
    for name in ("subset", "split", "model"):
        (folder / name).mkdir(parents=True)
    write_subset(load(MNIST), SubsetSettings(digits=[3, 8], max_rows=ROWS), 0, folder / "subset")
    data = Subset.open(folder / "subset").data
    folds = split(data, SplitSettings(method="kfold", folds=5), 0)
    folds.save(folder / "split")
    fold_of_row = np.empty(len(data), int)
    for fold in range(len(folds)):
        fold_of_row[folds.scored(fold)] = fold
    np.savez(folder / "arrays.npz", data.images, data.labels, fold_of_row)
    return folder


def digitlab_accuracy(estimator, arguments, folder):
    """Fit the folds as the train stage does, and return the held-out accuracy."""
    from digitlab.data.splits import Split
    from digitlab.data.subset import Subset
    from digitlab.training.folds import train

    settings = {"kind": "sklearn", "estimator": estimator, "arguments": arguments}
    subset, folds = Subset.open(folder / "subset"), Split.open(folder / "split")
    outcome = train("own", settings, 0, subset, folds, folder / "model")
    return np.mean(outcome.predicted == subset.targets[outcome.row])


def sklearn_accuracy(estimator, arguments, folder):
    """Get each held-out row's probabilities or score, as ours does, and return the accuracy."""
    from sklearn.model_selection import PredefinedSplit, cross_val_predict

    images, labels, fold_of_row = np.load(folder / "arrays.npz").values()
    X = images.reshape(len(images), -1) / np.float32(255)
    model, folds = resolve_name(estimator)(**arguments), PredefinedSplit(fold_of_row)
    method = "predict_proba" if hasattr(model, "predict_proba") else "decision_function"
    scores = cross_val_predict(model, X, labels, cv=folds, n_jobs=CORES, method=method)
    says_eight = scores[:, 1] > 0.5 if method == "predict_proba" else scores > 0
    return np.mean(says_eight == (labels == 8))


SIDES = {"digitlab": digitlab_accuracy, "sklearn": sklearn_accuracy}


def time_folds(side, name, folder, workers=CORES, python=sys.executable):
    """The `Timing` of a new process in which one side fits all folds of the named estimator."""
    command = [python, "-m", "benchmarks.own_models", "--side", side, name, folder]
    variables = os.environ | {"DIGITLAB_WORKERS": str(workers), "OPENBLAS_NUM_THREADS": "1"}
    return time_process(command, lambda: variables)


def main(names):
    print(f"| estimator | 1 worker | {CORES} workers | `cross_val_predict` | ratio |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = prepared_folder(scratch)
        for name in names or ESTIMATORS:
            one_worker = time_folds("digitlab", name, folder, workers=1).seconds
            ours = time_folds("digitlab", name, folder).seconds
            peer = time_folds("sklearn", name, folder).seconds
            cells = [f"{value:.1f}" for value in (one_worker, ours, peer, peer / ours)]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--side"]:
        side, name, folder = sys.argv[2:]
        print(SIDES[side](*ESTIMATORS[name], Path(folder)))
    else:
        main(sys.argv[1:])
