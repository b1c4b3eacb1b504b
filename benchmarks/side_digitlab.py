"""Our side of the benchmarks, through the public estimators and from the raw bytes.

measure.py says what each function takes and returns. No peer calibrates its probabilities, so our
networks do not either.
"""

import os
import warnings

from digitlab import CNN, MLP, RNN, FitWarning, NaiveBayes, OneVsAll

warnings.simplefilter("ignore", FitWarning)


def use_threads(count):
    os.environ["DIGITLAB_WORKERS"] = str(count)


def per_sample(X, y, epochs, units):
    rule = {"activation": "sigmoid", "loss": "squared_error", "optimizer": "sgd", "batch_size": 1}
    rule |= {"learning_rate": 0.5, "schedule": "constant"}
    model = MLP(hidden=(units,), **rule, epochs=epochs, calibrate=False)
    return {"": lambda: model.fit(X, y).predict}


def optimum(X, y, l2, **_):
    return {"": lambda: OneVsAll(l2=l2).fit(X, y).weights_[0]}


def descent(X, y, steps):
    model = OneVsAll(solver="gd", learning_rate=0.5, iterations=steps)
    return {"": lambda: model.fit(X, y).weights_[0]}


def _network(blocks, **settings):
    settings["calibrate"] = False
    return CNN(**blocks._asdict(), **settings) if blocks.channels else MLP(**settings)


def adam(X, y, hidden, blocks, batch_norm, batch, epochs, rate, warp, fade, smoothing, decay):
    model = _network(blocks, hidden=hidden, batch_size=batch, epochs=epochs, learning_rate=rate)
    model.set_params(deskew=warp > 0, affine=warp, elastic=warp, fade=fade)
    model.set_params(label_smoothing=smoothing, weight_decay=decay, batch_norm=batch_norm)
    return {"": lambda: model.fit(X, y).predict}


def gru(X, y, units, batch, epochs, rate):
    model = RNN(hidden=units, batch_size=batch, epochs=epochs, learning_rate=rate, calibrate=False)
    return {"": lambda: model.fit(X, y).predict}


def predict(X, y, images, calls, hidden, blocks):
    model = _network(blocks, hidden=hidden, epochs=1).fit(X[:1000], y[:1000])

    def work():
        for call in range(calls):
            model.predict(X[call : call + images])

    return {"": work}


def naive_bayes(X, y):
    def work():
        model = NaiveBayes().fit(X, y)
        model.predict(X)
        return model.predict

    return {"": work}
