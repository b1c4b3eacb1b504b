"""The rows of the table that `make bench` prints: the work that each one times, and its settings.

A side is digitlab or one of its peers: JAX, PyTorch and scikit-learn. Each side has a module,
side_<name>.py. All sides of a row get the same arrays and the same settings.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

PEERS = ("jax", "torch", "sklearn")


class Blocks(NamedTuple):
    """The convolutional part of a network, as `digitlab.CNN` takes it. An MLP has no channels."""

    channels: tuple = ()
    convolutions: int = 1
    kernel: int = 5
    padding: bool = False


@dataclass(frozen=True)
class Row:
    kind: str  # the name of the function, in each side's module, that does this work
    data: str  # a name that `data.arrays` knows
    settings: dict = field(default_factory=dict)  # that function's keyword arguments
    peers: tuple = PEERS  # the likely fastest comes first, so that the others can be stopped early
    folds: int = 1
    avx2: bool = False  # whether all sides are kept from using AVX-512


def mlp(data="mnist", peers=PEERS, folds=1, avx2=False, **settings):
    """Training a network with Adam, on a one-cycle schedule that peaks at `rate`."""
    defaults = {
        "hidden": (256,),
        "blocks": Blocks(),
        "batch_norm": False,
        "batch": 128,
        "epochs": 2,
        "rate": 0.004,
        "warp": 0,  # the strength of the random distortions. Above 0, images are also deskewed
        "fade": 0.0,
        "smoothing": 0.0,  # label smoothing
        "decay": 0.0,  # weight decay
    }
    return Row("adam", data, defaults | settings, peers, folds, avx2)


def cnn(blocks, data="mnist 5,000", peers=("torch", "jax"), **settings):
    """Training a convolutional network, which scikit-learn does not have."""
    defaults = {"hidden": (128,), "epochs": 1, "smoothing": 0.1, "decay": 0.05}
    return mlp(data, peers, blocks=blocks, **defaults | settings)


def rnn(data, epochs):
    """Training a GRU that reads an image row by row, with the defaults of `digitlab.RNN`."""
    settings = {"units": 64, "batch": 128, "epochs": epochs, "rate": 0.01}
    return Row("gru", data, settings, ("jax", "torch"))


def predict(images, calls, blocks):
    """Labelling `images` images in each of `calls` calls."""
    hidden, peers = ((128,), ("jax", "torch")) if blocks.channels else ((256,), PEERS)
    settings = {"images": images, "calls": calls, "hidden": hidden, "blocks": blocks}
    return Row("predict", "mnist", settings, peers)


def per_sample(data, epochs, units=100):
    """Training a sigmoid network by Study B's rule, with an update after every image."""
    return Row("per_sample", data, {"epochs": epochs, "units": units})


def optimum(data, l2, solver, tolerance, peers=("sklearn",), folds=1):
    """Fitting one-vs-all logistic regression to its optimum.

    `solver` and `tolerance` are scikit-learn's fastest that end within 1e-5 of the optimum.
    """
    return Row("optimum", data, {"l2": l2, "solver": solver, "tol": tolerance}, peers, folds)


SHIPPED_BLOCKS = Blocks((16, 32))  # those of mnist10_cnn, and of `CNN()`
RECORD_BLOCKS = Blocks((32, 64), convolutions=2, kernel=3)  # those of studies/record.yaml
DISTORTED = {"warp": 0.5, "smoothing": 0.1, "decay": 0.05}

MAIN_ROWS = {
    "optimum, MNIST": optimum("mnist", 1.0, "newton-cg", 1e-5),
    "optimum, Fashion-MNIST": optimum("fashion", 1.0, "newton-cg", 1e-5),
    "optimum, ex3, l2 1": optimum("ex3", 1.0, "newton-cg", 3e-5, ("jax", "sklearn")),
    "optimum, ex3, l2 0.1": optimum("ex3", 0.1, "newton-cg", 1e-5, ("jax", "sklearn")),
    "optimum, 3 vs 8, 10 folds": optimum("3 vs 8", 1.0, "newton-cg", 1e-4, folds=10),
    "descent, 2,000 steps": Row("descent", "ex3", {"steps": 2000}, ("jax", "torch")),
    "Naive Bayes": Row("naive_bayes", "mnist"),
    "per sample, 3 vs 8": per_sample("3 vs 8", 2),
    "per sample, 4 vs 9 as floats": per_sample("4 vs 9", 2, units=120),
    "per sample, ten digits": per_sample("mnist 20,000", 1),
    "MLP to 98%": mlp(epochs=4),
    "MLP to 99.2%, distorted": mlp(hidden=(512,), epochs=12, peers=("jax", "torch"), **DISTORTED),
    "MLP, 10 folds": mlp(epochs=1, folds=10),
    "MLP, batch norm": mlp(batch_norm=True, peers=("jax", "torch")),
    "MLP predicts 1 image": predict(1, 2000, Blocks()),
    "MLP predicts 70,000": predict(70000, 1, Blocks()),
    "CNN to 99%": cnn(Blocks((8, 16)), "mnist", batch=64, epochs=2, rate=0.008, warp=0.2),
    # JAX would take over a minute here. The next row shows it behind PyTorch on the same network.
    "CNN to 99.5%": cnn(
        SHIPPED_BLOCKS, "mnist", ("torch",), batch=64, epochs=8, warp=0.6, fade=0.8
    ),
    "CNN, an epoch": cnn(SHIPPED_BLOCKS, "mnist", batch=64),
    "CNN, batch norm, 10,000 images": cnn(
        SHIPPED_BLOCKS, "mnist 10,000", batch=64, batch_norm=True
    ),
    "record's CNN, 10,000 images": cnn(RECORD_BLOCKS, "mnist 10,000", hidden=(256,)),
    "CNN predicts 1 image": predict(1, 2000, SHIPPED_BLOCKS),
    "CNN predicts 70,000": predict(70000, 1, SHIPPED_BLOCKS),
    "RNN, 20,000 images": rnn("mnist 20,000", epochs=1),
}

# Shapes that the kernels were not tuned for.
UNTUNED_ROWS = {
    "optimum, 200 rows": optimum("mnist 200", 1.0, "newton-cg", 3e-5),
    "optimum, 8x8": optimum("8x8", 1.0, "newton-cholesky", 1e-4),
    "optimum, 47 classes": optimum("47-classes 20,000", 1.0, "newton-cg", 1e-5),
    **{f"MLP, {units} units": mlp(hidden=(units,)) for units in (30, 100, 1000)},
    "MLP, two layers": mlp(hidden=(300, 100)),
    "MLP, batch 16": mlp(batch=16, epochs=1, rate=0.001),
    "MLP, batch 512": mlp(batch=512),
    "MLP, dense pixels": mlp("dense"),
    "MLP, 8x8": mlp("8x8"),
    "MLP, 64x64": mlp("64x64 20,000"),
    "MLP, 200 rows": mlp("mnist 200", epochs=20),
    "MLP, 47 classes": mlp("47-classes 20,000"),
    "MLP, AVX2 only": mlp(avx2=True),
    "CNN, 8 and 8 channels": cnn(Blocks((8, 8), kernel=3)),
    "CNN, 64 and 128 channels": cnn(Blocks((64, 128), kernel=3)),
    "CNN, kernel 7": cnn(Blocks((24, 48), kernel=7)),
    "CNN, padded, three blocks": cnn(Blocks((16, 32, 64), kernel=5, padding=True)),
    "CNN, 16x16": cnn(Blocks((20, 40), convolutions=2, kernel=3, padding=True), "16x16 5,000"),
    "CNN, 64x64": cnn(Blocks((16, 32, 32), kernel=5), "64x64 5,000"),
}
ROWS = MAIN_ROWS | UNTUNED_ROWS

# The rows of first_fit.py, by our learner's class. Ours runs with its defaults, and these
# settings give JAX and PyTorch the same work.
FIRST_FIT_DATA = "mnist 2,000"
FIRST_FITS = {
    "OneVsAll": Row("optimum", FIRST_FIT_DATA, peers=("sklearn",)),
    "NaiveBayes": Row("naive_bayes", FIRST_FIT_DATA, peers=("sklearn", "jax", "torch")),
    "MLP": mlp(FIRST_FIT_DATA, ("sklearn", "jax", "torch"), hidden=(100,), epochs=20),
    "CNN": cnn(
        SHIPPED_BLOCKS, FIRST_FIT_DATA, batch=64, epochs=6, rate=0.005, smoothing=0.0, decay=0.0
    ),
    "RNN": rnn(FIRST_FIT_DATA, epochs=10),
}
