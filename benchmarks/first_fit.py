"""One side's first fit ever: first_fit.py SIDE LEARNER ARRAYS

run.py times this whole process, with an empty cache. So the time includes the imports and any
compiling, as a newcomer's first script would. It fits, labels 1,000 test images, and prints its
accuracy on them. Each side imports only what it needs.
"""

import sys
import warnings
from importlib import import_module

import numpy as np

from benchmarks.rows import FIRST_FITS

TEST_ROWS = 1000


def sklearn_model(learner):
    """The scikit-learn estimator that a newcomer would use in place of this learner of ours."""
    if learner == "MLP":
        from sklearn.neural_network import MLPClassifier

        return MLPClassifier(max_iter=20, random_state=0)
    if learner == "NaiveBayes":
        from sklearn.naive_bayes import BernoulliNB

        return BernoulliNB(binarize=0.5)
    from sklearn.linear_model import LogisticRegression
    from sklearn.multiclass import OneVsRestClassifier

    return OneVsRestClassifier(LogisticRegression(solver="newton-cg"))


def predicted_labels(side, learner, X, y, X_test):
    """Fit one side's counterpart of the learner on X and y, and return its labels for X_test."""
    if side == "digitlab":
        import digitlab

        return getattr(digitlab, learner)().fit(X, y).predict(X_test)
    X, X_test = (images.reshape(len(images), -1) / np.float32(255) for images in (X, X_test))
    if side == "sklearn":
        return sklearn_model(learner).fit(X, y).predict(X_test)
    row = FIRST_FITS[learner]
    variants = getattr(import_module(f"benchmarks.side_{side}"), row.kind)(X, y, **row.settings)
    fit = next(iter(variants.values()))  # the first variant is the plainest, and compiles soonest
    return fit()(X_test)


def main(side, learner, file):
    warnings.simplefilter("ignore")  # scikit-learn's MLP warns that 20 epochs do not converge
    X, y, X_test, y_test = np.load(file).values()
    labels = predicted_labels(side, learner, X, y, X_test[:TEST_ROWS])
    print(np.mean(np.asarray(labels) == y_test[:TEST_ROWS]))


if __name__ == "__main__":
    main(*sys.argv[1:])
