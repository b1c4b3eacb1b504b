"""scikit-learn's side of the benchmarks, in float32 and with its checks of the input turned off.

measure.py says what each function takes and returns. scikit-learn's MLP has no one-cycle schedule,
so it trains at half of the peak rate throughout.
"""

import warnings

import numpy as np
import sklearn
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import BernoulliNB
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits

warnings.simplefilter("ignore")
sklearn.set_config(assume_finite=True, skip_parameter_validation=True)
use_threads = threadpool_limits


def per_sample(X, y, epochs, units):
    rule = {"activation": "logistic", "solver": "sgd", "batch_size": 1, "momentum": 0, "alpha": 0}
    model = MLPClassifier(
        (units,), **rule, learning_rate_init=0.05, max_iter=epochs, random_state=0
    )
    return {"": lambda: model.fit(X, y).predict}


def optimum(X, y, l2, solver, tol):
    def fit(jobs):
        one = LogisticRegression(C=1 / l2, solver=solver, tol=tol, max_iter=10000)
        models = OneVsRestClassifier(one, n_jobs=jobs).fit(X, y).estimators_
        return np.array([np.append(model.intercept_, model.coef_) for model in models]).T

    variants = {}
    if y.max() > 1:
        variants[f"{solver}, classes in parallel"] = lambda: fit(jobs=-1)
    return variants | {solver: lambda: fit(jobs=1)}


def adam(X, y, hidden, batch, epochs, rate, **_):
    settings = {"batch_size": batch, "learning_rate_init": rate / 2, "max_iter": epochs}
    model = MLPClassifier(hidden, alpha=0, n_iter_no_change=epochs, random_state=0, **settings)
    return {"": lambda: model.fit(X, y).predict}


def predict(X, y, images, calls, hidden, **_):
    model = MLPClassifier(hidden, max_iter=1).fit(X[:1000], y[:1000])

    def work():
        for call in range(calls):
            model.predict(X[call : call + images])

    return {"": work}


def naive_bayes(X, y):
    def work():
        model = BernoulliNB(binarize=0.5).fit(X, y)
        model.predict(X)
        return model.predict

    return {"": work}
