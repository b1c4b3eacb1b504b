"""Time every learner on the same pixels as bytes, floats and DataFrames.

Run `python -m benchmarks.forms`. Each time is the median of three fits and predictions, after one
that compiles.
"""

import timeit
import warnings

import numpy as np
import pandas as pd
from sklearn.model_selection import GridSearchCV

from benchmarks import data
from digitlab import CNN, MLP, RNN, NaiveBayes, OneVsAll

LEARNERS = {
    "one-vs-all": OneVsAll(),
    "Naive Bayes": NaiveBayes(),
    "MLP, 5 epochs": MLP(epochs=5),
    "CNN, 1 epoch": CNN(epochs=1),
    "RNN, 1 epoch": RNN(epochs=1),
    "GridSearchCV of one-vs-all, 3 x 3": GridSearchCV(OneVsAll(), {"l2": [1, 10, 100]}, cv=3),
    "GridSearchCV of the MLP, 3 x 3": GridSearchCV(MLP(epochs=2), {"l2": [0, 1e-5, 1e-4]}, cv=3),
}


def seconds(model, X, y):
    _, *times = timeit.repeat(lambda: model.fit(X, y).predict(X), number=1, repeat=4)
    return np.median(times)


def main():
    warnings.simplefilter("ignore")
    images, labels, *_ = data.arrays("mnist")
    pair = np.isin(labels, [3, 8])
    X, y = images[pair].reshape(-1, 784), labels[pair]
    forms = {"bytes": X, "float32": X / np.float32(255), "float64": X / 255}
    forms |= {"DataFrame": pd.DataFrame(X / 255), "of integers": pd.DataFrame(X.astype(int))}
    print(f"| | {' | '.join(forms)} |\n{'|---' * (1 + len(forms))}|")
    for title, model in LEARNERS.items():
        cells = (f"{seconds(model, pixels, y):.3f}" for pixels in forms.values())
        print(f"| {title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
