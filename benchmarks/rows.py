"""The work that is timed. Every side gets the same arrays and the same settings."""

from dataclasses import dataclass, field

import numpy as np

ALL = ("jax", "torch", "sklearn")


@dataclass(frozen=True)
class Row:
    kind: str  # the function of each side that does this work
    data: str
    goal: float  # times the fastest peer
    settings: dict = field(default_factory=dict)
    peers: tuple = ALL
    folds: int = 1
    avx2: bool = False


def adam(data="mnist", goal=1, hidden=(256,), batch=128, epochs=2, rate=0.004, more=None, **row):
    settings = {"hidden": hidden, "batch": batch, "epochs": epochs, "rate": rate}
    recipe = {"warp": 0, "smoothing": 0.0, "decay": 0.0} | (more or {})
    return Row("adam", data, goal, settings | recipe, **row)


def optimum(data, goal, l2, solver, tolerance, peers=("sklearn",), **row):
    """`solver` and `tolerance` are scikit-learn's fastest that end within 1e-5 of the optimum."""
    return Row("optimum", data, goal, {"l2": l2, "solver": solver, "tol": tolerance}, peers, **row)


AUGMENTED = {"warp": 0.5, "smoothing": 0.1, "decay": 0.05}
ROWS = {
    "per-sample 784-100-1": Row("per_sample", "pair", 4, {"epochs": 2}),
    "per-sample 784-100-10": Row("per_sample", "mnist 20,000", 4, {"epochs": 1}),
    "optimum, MNIST": optimum("mnist", 10, 1.0, "newton-cg", 1e-5),
    "optimum, ex3, l2 1": optimum("ex3", 2, 1.0, "newton-cg", 3e-5, ("jax", "sklearn")),
    "optimum, ex3, l2 0.1": optimum("ex3", 2, 0.1, "newton-cg", 1e-5, ("jax", "sklearn")),
    "optimum, 3/8, 10 folds": optimum("pair", 2, 1.0, "newton-cg", 1e-4, folds=10),
    "optimum, Fashion-MNIST": optimum("fashion", 2, 1.0, "newton-cg", 1e-5),
    "descent, 2,000 steps": Row("descent", "ex3", 2, {"steps": 2000}, ("jax", "torch")),
    "Adam 784-256-10": adam(goal=2, epochs=5),
    "Adam, 10 folds": adam(goal=2, epochs=1, folds=10),
    "to 98%": adam(goal=2, epochs=4),
    "to 99.2%": adam(goal=2, hidden=(512,), epochs=12, more=AUGMENTED, peers=ALL[:2]),
    "predict 1 image": Row("predict", "mnist", 2, {"images": 1, "calls": 2000}),
    "predict 70,000": Row("predict", "mnist", 2, {"images": 70000, "calls": 1}),
    "Naive Bayes": Row("naive_bayes", "mnist", 2),
    **{f"other: {units} units": adam(hidden=(units,)) for units in (30, 100, 300, 1000)},
    "other: two layers": adam(hidden=(300, 100)),
    "other: batch 16": adam(batch=16, epochs=1, rate=0.001),
    "other: batch 512": adam(batch=512),
    "other: dense pixels": adam("dense"),
    "other: 8x8": adam("8x8"),
    "other: 64x64": adam("64x64"),
    "other: 200 rows": adam("200 rows", epochs=20),
    "other: 47 classes": adam("47 classes"),
    "other: AVX2 only": adam(avx2=True),
    "other: optimum, 200 rows": optimum("200 rows", 1, 1.0, "newton-cg", 3e-5),
    "other: optimum, 8x8": optimum("8x8", 1, 1.0, "newton-cholesky", 1e-4),
    "other: optimum, 47 classes": optimum("47 classes", 1, 1.0, "newton-cg", 1e-5),
}


def operations(row, X, y):
    """The floating-point operations of the work done densely, if their number is fixed."""
    pixels, classes, settings = X[0].size, y.max() + 1, row.settings
    if row.kind == "descent":
        return 4 * len(X) * pixels * classes * settings["steps"]
    if row.kind == "predict":
        return 2 * settings["images"] * settings["calls"] * 256 * (pixels + classes)
    if "epochs" not in settings:
        return None
    sizes = np.array([pixels, *settings.get("hidden", [100]), classes])
    weights = sizes[:-1] * sizes[1:]
    rows = len(X) * max(1, row.folds - 1) * settings["epochs"]
    return int(rows * (6 * weights.sum() - 2 * weights[0]))
