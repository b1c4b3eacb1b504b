"""The formulas of one training step, against finite differences, SciPy and the textbook."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, signal
from scipy.special import expit, log_softmax, ndtr

from digitlab import CNN, MLP, RNN, DigitlabError
from digitlab.core.seeds import derive_seed
from digitlab.models.kernels.vocabulary import row_by_row, uniform
from digitlab.models.neural import activations, augmentation, network

# Written independently. An activation that is not here is still checked in test_gradients.py.
FUNCTIONS = {
    "sigmoid": expit,
    "tanh": np.tanh,
    "relu": lambda z: np.maximum(z, 0),
    "leaky_relu": lambda z: np.where(z > 0, z, z / 100),
    "gelu": lambda z: z * ndtr(z),
}
pytestmark = pytest.mark.filterwarnings("ignore:it predicts one class only")
ONE_STEP = {"optimizer": "sgd", "schedule": "constant", "epochs": 1, "batch_size": 100}


def layer(inputs, weights):
    return inputs @ weights[1:] + weights[0]


def features(model, weights, X):
    """The textbook's order: convolution, bias, activation, pooling."""
    h, k = X[..., None], model.kernel
    margins = ((k - 1) // 2, k // 2) if model.padding else (0, 0)
    for n, w in enumerate(weights, 1):
        h = np.pad(h, [(0, 0), margins, margins, (0, 0)])
        maps = [signal.correlate(h, f.reshape(1, k, k, -1), "valid", "direct") for f in w[1:].T]
        h = FUNCTIONS[model.activation](np.concatenate(maps, axis=3) + w[0])
        if n % model.convolutions == 0:
            h = np.lib.stride_tricks.sliding_window_view(h, (2, 2), (1, 2))[:, ::2, ::2].max((4, 5))
    return h


def logits(model, weights, X):
    """The network's forward pass, written independently in plain NumPy."""
    if isinstance(model, RNN):
        h = np.zeros((len(X), model.hidden))
        for row in X.swapaxes(0, 1):
            a, b = np.hsplit(layer(row, weights[0]), 3), np.hsplit(layer(h, weights[1]), 3)
            r, z = expit(a[0] + b[0]), expit(a[1] + b[1])
            h = (1 - z) * np.tanh(a[2] + r * b[2]) + z * h
    else:
        first = len(model.channels) * model.convolutions if isinstance(model, CNN) else 0
        h = (features(model, weights[:first], X) if first else X).reshape(len(X), -1)
        for n, hidden in enumerate(weights[first:-1], 1):
            h = FUNCTIONS[model.activation](layer(h, hidden))
            if model.dropout:  # as in the first step
                draws = uniform(h.shape, derive_seed(model.seed, "dropout", 2 * n), 1)
                h = np.where(draws < model.dropout, 0, h / (1 - model.dropout))
    return layer(h, weights[-1])


def mean_loss(model, weights, X, y):
    z, classes = logits(model, weights, X), y.max() + 1
    targets = np.eye(classes)[y] * (1 - model.label_smoothing) + model.label_smoothing / classes
    if model.loss == "squared_error":
        losses = (expit(z) - targets[:, -z.shape[1] :]) ** 2 / 2
    else:
        losses = -targets * log_softmax(np.c_[0 * z, z] if classes == 2 else z, axis=1)
    return losses.sum() / len(y) + model.l2 / 2 * sum((w[1:] ** 2).sum() for w in weights)


def gradients(model, weights, X, y):
    """The gradient of `mean_loss` for each array of weights, by central differences in float64."""
    weights = [w.astype(float) for w in weights]
    found = [np.zeros_like(w) for w in weights]
    for w, gradient in zip(weights, found, strict=True):
        for place in np.ndindex(w.shape):
            for sign in (1, -1):
                w[place] += sign * 1e-6
                gradient[place] += sign * mean_loss(model, weights, X, y) / 2e-6
                w[place] -= sign * 1e-6
    return found


def random_problem(classes, density=1.0):
    """Thirteen 3x4 images, in which about the fraction `density` of the pixels has ink."""
    random = np.random.default_rng(classes)
    return random.random((13, 3, 4)) * (random.random((13, 3, 4)) < density), np.arange(
        13
    ) % classes


def initial_weights(model, X, y):
    return replace(model, learning_rate=1e-30, epochs=1).fit(X, y).weights_


@pytest.mark.parametrize("loss", ["squared_error", "cross_entropy"])
@pytest.mark.parametrize(("classes", "density"), [(2, 1.0), (3, 0.3)])
@pytest.mark.parametrize(
    "model",
    [
        *(MLP(hidden=(18, 5), activation=name) for name in FUNCTIONS),
        MLP(hidden=(9, 5), activation="tanh", dropout=0.3, shuffle=False),
        RNN(hidden=5),
    ],
)
def test_a_step_follows_the_gradient(model, loss, classes, density):
    X, y = random_problem(classes, density)
    X[:, 0, 0] = 0.5  # a blank image would sit on relu's kink
    model = replace(model, loss=loss, label_smoothing=0.1, l2=0.01, learning_rate=1.0, **ONE_STEP)
    before, after = initial_weights(model, X, y), model.fit(X, y).weights_
    for old, new, gradient in zip(before, after, gradients(model, before, X, y), strict=True):
        np.testing.assert_allclose(old - new, gradient, atol=1e-6, rtol=1e-3)
    assert model.history_["loss"][0] == pytest.approx(
        mean_loss(replace(model, l2=0), before, X, y), 1e-5
    )


@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ((9, 12), {"channels": (3, 2), "kernel": 2, "activation": "relu"}),
        ((9, 12), {"channels": (3, 2), "kernel": 2, "activation": "gelu"}),
        ((7, 8), {"channels": (2,), "convolutions": 2, "kernel": 3}),
        ((5, 6), {"channels": (1, 3), "kernel": 4, "padding": True, "dropout": 0.3}),
    ],
)
def test_a_cnn_step_follows_the_gradient(shape, settings):
    X, y = np.random.default_rng(0).random((5, *shape)), np.arange(5) % 3
    model = CNN(hidden=(4,), activation="tanh", learning_rate=1.0, shuffle=False, **ONE_STEP)
    before = initial_weights(model.set_params(**settings), X, y)
    after = model.fit(X, y).weights_
    for old, new, gradient in zip(before, after, gradients(model, before, X, y), strict=True):
        assert abs(gradient).max() > 1e-3
        np.testing.assert_allclose(old - new, gradient, atol=1e-5, rtol=1e-3)
    expected = logits(replace(model, dropout=0), after, X)
    np.testing.assert_allclose(model.logits(X), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("shape", "channels", "remedy"),
    [
        ((8, 8), (4, 4), "block 2 .* 8x8. Keep the first 1 of channels, or set padding to true"),
        ((4, 5), (4,), "block 1 .* Set padding to true, or lower kernel"),
        ((30,), (4,), r"Pass X as \(n, height, width\)"),
    ],
)
def test_a_cnn_too_deep_for_its_images_is_refused(shape, channels, remedy):
    with pytest.raises(DigitlabError, match=remedy):
        CNN(channels=channels).fit(np.ones((4, *shape)), [0, 1, 0, 1])


@pytest.mark.parametrize(
    ("f", "early"),
    [
        (lambda z: np.clip(z, 0, 3), True),
        (lambda z: z / (1 + np.exp(-z)), False),
        (abs, False),
        (lambda z: np.where(z > 20, 0, z), False),
        (lambda z: z - z.mean(axis=1, keepdims=True), False),
    ],
)
def test_a_cnn_pools_early_only_where_that_is_the_same(f, early, monkeypatch):
    edited = activations.ACTIVATIONS["relu"]._replace(value=f)
    monkeypatch.setitem(activations.ACTIVATIONS, "relu", edited)
    order = [str(layer) for layer in CNN(channels=(4,)).layers((8, 8), 3)]
    assert (order.index("Pool") < order.index("Activate(relu)")) == early


@pytest.mark.parametrize("optimizer", ["adam", "momentum"])
def test_optimizers_follow_their_formulas(optimizer):
    X, y = random_problem(3)
    settings = ONE_STEP | {"optimizer": optimizer, "epochs": 4, "schedule": "inverse_sqrt"}
    model = MLP(hidden=(70,), activation="tanh", learning_rate=0.01, weight_decay=0.5, **settings)
    weights = [w.astype(float) for w in initial_weights(model, X, y)]
    means, squares = ([0 * w for w in weights] for _ in range(2))
    for t in range(1, 5):
        for w, g, m, v in zip(
            weights, gradients(model, weights, X, y), means, squares, strict=True
        ):
            m[:], v[:] = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
            adam = m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
            w[1:] *= 1 - 0.01 / t**0.5 * 0.5
            w -= 0.01 / t**0.5 * (adam if optimizer == "adam" else m)
    for found, expected in zip(model.fit(X, y).weights_, weights, strict=True):
        np.testing.assert_allclose(found, expected, atol=2e-5)


def test_the_per_sample_update_follows_an_edit_to_the_one_rule(mnist, monkeypatch):
    X, y = mnist.images[:50], mnist.labels[:50]
    model = MLP(optimizer="sgd", batch_size=1, schedule="constant", epochs=1, learning_rate=0.01)
    halved = replace(model, learning_rate=0.005).fit(X, y).coef_
    decayed = replace(model, weight_decay=0.5).fit(X, y).coef_
    descend = network.descend
    monkeypatch.setattr(network, "descend", lambda w, d, rate, _: descend(w, d / 2, rate, 0))
    np.testing.assert_allclose(model.fit(X, y).coef_, halved, atol=1e-6)
    monkeypatch.setattr(  # so that the weights of blank pixels change too
        network, "descend", lambda w, d, rate, _: descend(w, d, rate, 0.5 * (len(w) > 1))
    )
    assert (model.fit(X, y).coef_ == decayed).all()


def test_dropout_acts_in_training_only(mnist):
    X, y = mnist.images[:300], mnist.labels[:300]
    model = MLP(dropout=0.5).fit(X, y)
    assert model.history_["loss"][-1] > 1.5 * MLP().fit(X, y).history_["loss"][-1]
    expected = logits(replace(model, dropout=0), model.weights_, X / 255)
    np.testing.assert_allclose(model.logits(X), expected, atol=1e-4)


def warped(images, deskew, *mixes):
    shape = images.shape[1:]
    warp = row_by_row(lambda x, *mixes: augmentation.warp(x, shape, deskew, *mixes), 4)
    return warp(images.reshape(len(images), -1), *mixes).reshape(images.shape)


@given(st.integers(2, 30), st.integers(2, 30), st.floats(0, 10))
def test_an_affine_warp_is_scipys(height, width, strength):
    random = np.random.default_rng(0)
    images = random.random((7, height, width), np.float32)
    mixes = augmentation.random_mixes(random, 7, (height, width), strength, 0)
    y, x = np.indices((height, width))
    fields = np.array([x**0, x - (width - 1) / 2, y - (height - 1) / 2])
    for image, mix, found in zip(images, mixes, warped(images, False, mixes), strict=True):
        dx, dy = np.tensordot(mix.reshape(2, -1)[:, :3], fields, 1)
        expected = ndimage.map_coordinates(image, [y + dy, x + dx], order=1, mode="grid-constant")
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_deskewing_stands_a_slanted_stroke_up_in_the_centre():
    image = np.zeros((21, 21), np.float32)
    image[np.arange(2, 13), np.arange(3, 14)] = 1
    assert warped(image[None], True)[0, 5:16, 10] == pytest.approx(1, abs=0.01)
