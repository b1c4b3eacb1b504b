"""The work that is timed. Every side gets the same arrays and the same settings."""

from dataclasses import dataclass, field
from typing import NamedTuple

ALL = ("jax", "torch", "sklearn")


class Blocks(NamedTuple):
    channels: tuple = ()
    convolutions: int = 1
    kernel: int = 5
    padding: bool = False


@dataclass(frozen=True)
class Row:
    kind: str  # the function of each side that does this work
    data: str
    settings: dict = field(default_factory=dict)
    peers: tuple = ALL
    folds: int = 1
    avx2: bool = False


def adam(data="mnist", peers=ALL, folds=1, avx2=False, **settings):
    usual = {"hidden": (256,), "blocks": Blocks(), "batch": 128, "epochs": 2, "rate": 0.004}
    usual |= {"warp": 0, "fade": 0.0, "smoothing": 0.0, "decay": 0.0}
    return Row("adam", data, usual | settings, peers, folds, avx2)


def cnn(blocks, data="mnist 5,000", **settings):
    usual = {"hidden": (128,), "epochs": 1, "smoothing": 0.1, "decay": 0.05}
    return adam(data, ALL[:2], blocks=blocks, **usual | settings)


def predict(images, calls, blocks):
    hidden, peers = ((128,), ALL[:2]) if blocks.channels else ((256,), ALL)
    settings = {"images": images, "calls": calls, "hidden": hidden, "blocks": blocks}
    return Row("predict", "mnist", settings, peers)


def per_sample(data, epochs, units=100):
    return Row("per_sample", data, {"epochs": epochs, "units": units})


def optimum(data, l2, solver, tolerance, peers=("sklearn",), **row):
    """`solver` and `tolerance` are scikit-learn's fastest that end within 1e-5 of the optimum."""
    return Row("optimum", data, {"l2": l2, "solver": solver, "tol": tolerance}, peers, **row)


DEFAULT, RECORD = Blocks((16, 32)), Blocks((32, 64), 2, 3)
DISTORTED = {"warp": 0.5, "smoothing": 0.1, "decay": 0.05}
ROWS = {
    "optimum, MNIST": optimum("mnist", 1.0, "newton-cg", 1e-5),
    "optimum, Fashion-MNIST": optimum("fashion", 1.0, "newton-cg", 1e-5),
    "optimum, ex3, l2 1": optimum("ex3", 1.0, "newton-cg", 3e-5, ("jax", "sklearn")),
    "optimum, ex3, l2 0.1": optimum("ex3", 0.1, "newton-cg", 1e-5, ("jax", "sklearn")),
    "optimum, 3 vs 8, 10 folds": optimum("pair", 1.0, "newton-cg", 1e-4, folds=10),
    "descent, 2,000 steps": Row("descent", "ex3", {"steps": 2000}, ("jax", "torch")),
    "Naive Bayes": Row("naive_bayes", "mnist"),
    "per sample, 3 vs 8": per_sample("pair", 2),
    "per sample, 4 vs 9 as floats": per_sample("4 vs 9", 2, units=120),
    "per sample, ten digits": per_sample("mnist 20,000", 1),
    "MLP to 98%": adam(epochs=4),
    "MLP to 99.2%, distorted": adam(hidden=(512,), epochs=12, peers=ALL[:2], **DISTORTED),
    "MLP, 10 folds": adam(epochs=1, folds=10),
    "MLP predicts 1 image": predict(1, 2000, Blocks()),
    "MLP predicts 70,000": predict(70000, 1, Blocks()),
    "CNN to 99%": cnn(Blocks((8, 16)), "mnist", batch=64, epochs=2, rate=0.008, warp=0.2),
    "CNN to 99.5%": cnn(DEFAULT, "mnist", batch=64, epochs=8, warp=0.6, fade=0.8),
    "CNN, an epoch": cnn(DEFAULT, "mnist", batch=64),
    "record's CNN, 10,000 images": cnn(RECORD, "mnist 10,000", hidden=(256,)),
    "CNN predicts 1 image": predict(1, 2000, DEFAULT),
    "CNN predicts 70,000": predict(70000, 1, DEFAULT),
    "other: optimum, 200 rows": optimum("200 rows", 1.0, "newton-cg", 3e-5),
    "other: optimum, 8x8": optimum("8x8", 1.0, "newton-cholesky", 1e-4),
    "other: optimum, 47 classes": optimum("47 classes", 1.0, "newton-cg", 1e-5),
    **{f"other: MLP, {units} units": adam(hidden=(units,)) for units in (30, 100, 1000)},
    "other: MLP, two layers": adam(hidden=(300, 100)),
    "other: MLP, batch 16": adam(batch=16, epochs=1, rate=0.001),
    "other: MLP, batch 512": adam(batch=512),
    "other: MLP, dense pixels": adam("dense"),
    "other: MLP, 8x8": adam("8x8"),
    "other: MLP, 64x64": adam("64x64"),
    "other: MLP, 200 rows": adam("200 rows", epochs=20),
    "other: MLP, 47 classes": adam("47 classes"),
    "other: MLP, AVX2 only": adam(avx2=True),
    "other: CNN, 8 and 8 channels": cnn(Blocks((8, 8), kernel=3)),
    "other: CNN, 64 and 128 channels": cnn(Blocks((64, 128), kernel=3)),
    "other: CNN, kernel 7": cnn(Blocks((24, 48), kernel=7)),
    "other: CNN, padded, three blocks": cnn(Blocks((16, 32, 64), kernel=5, padding=True)),
    "other: CNN, 16x16": cnn(Blocks((20, 40), 2, 3, padding=True), "16x16 5,000"),
    "other: CNN, 64x64": cnn(Blocks((16, 32, 32), kernel=5), "64x64 5,000"),
}
