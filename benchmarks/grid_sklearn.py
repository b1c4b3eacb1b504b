"""Run scikit-learn's GridSearchCV and print its best accuracy. benchmarks/sweeps.py times this.

    python -m benchmarks.grid_sklearn ARRAYS.npz GRID_AS_JSON VARIANT_AS_JSON

It has less to do than our sweep: it gets its pixels ready-made, keeps no models, and does not refit
the winner.
"""

import json
import sys

import numpy as np
from scipy.sparse import csr_array
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.neural_network import MLPClassifier

from benchmarks import side_sklearn  # noqa: F401  # it turns off scikit-learn's checks of input


def main(file, grid, variant):
    X, y = np.load(file).values()
    X = X.reshape(len(X), -1).astype(np.float32)
    kind = MLPClassifier if "hidden_layer_sizes" in grid else LogisticRegression
    search = GridSearchCV(
        kind(**variant["settings"]),
        grid,
        cv=StratifiedKFold(10, shuffle=True, random_state=0),
        n_jobs=-1,
        refit=False,
    )
    search.fit(csr_array(X) if variant["sparse"] else X, y)
    print(search.cv_results_["mean_test_score"].max())


if __name__ == "__main__":
    main(sys.argv[1], *map(json.loads, sys.argv[2:]))
