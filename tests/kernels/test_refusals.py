"""What the compiler cannot do as NumPy does, it refuses with the line and a substitute."""

import itertools
import math
import re

import numpy as np
import pytest
from scipy import special

from digitlab import DigitlabError
from digitlab.models.kernels.pixels import as_pixels
from digitlab.models.kernels.trace.elementwise import primitive
from digitlab.models.kernels.vocabulary import design, in_turn, matrix, row_by_row

X = np.ones((6, 4), np.float32)


def assert_refused(run, line, remedy):
    with pytest.raises(DigitlabError) as caught:
        run(X)
    place, source, cause, way_out = str(caught.value).splitlines()
    assert re.search(r"test_refusals.py, line \d+$", place) and line in source
    assert remedy in cause and "NUMBA_DISABLE_JIT=1" in way_out


@pytest.mark.parametrize(
    ("formula", "line", "remedy"),
    [
        (lambda x: print(x), "print(x)", "no values that Python could print"),
        (lambda x: x if x > 0 else 0, "if x > 0", "Use np.where"),
        (lambda x: np.sort(x), "np.sort", "np.sort is not compiled. Write it with the operations"),
        (lambda x: np.linalg.inv(x), "inv", "np.linalg.inv is not compiled"),
        (lambda x: x.argmax(axis=1), "argmax", "Use x == x.max(axis=1, keepdims=True)"),
        (lambda x: x // 2, "x // 2", "Use np.floor(x / y)"),
        (lambda x: x[x > 0], "x[x > 0]", "np.where(mask"),
        (lambda x: x[:, ::2], "::2", "np.eye(n)[:, picks]"),
        (lambda x: x.reshape(3, 2, 2), "reshape", "Use one or two axes"),
        (lambda x: x.astype(np.uint8), "uint8", "Use .astype(float)"),
        (lambda x: x.astype(np.float16), "float16", "Use np.float32"),
        (lambda x: x.astype(int) & 1, "& 1", "Compare first"),
        (lambda x: (x > 0) - (x > 1), "(x > 0)", "logical_xor"),
        (lambda x: np.add(x, 1, where=x > 0), "where=", "np.where"),
        (lambda x: x.sum(dtype=float), "dtype=", "Leave it out"),
        (lambda x: np.linalg.norm(x, 2), "norm", "Leave ord out"),
        (lambda x: np.asarray(x), "asarray", "as it is"),
        (lambda x: np.float32(x.sum()), "float32", "as it is"),
        (lambda x: np.array([x.sum(), x.max()]), "array", "np.stack"),
        (lambda x: math.sqrt(x.sum()), "sqrt", "np.sqrt"),
        (lambda x: min(1, x.sum()), "min", "np.minimum"),
        (lambda x: print([x.sum()]), "print", "could print"),
        (lambda x: np.round(x, 2), "round", "10**decimals"),
        (lambda x: round(x.sum()), "round", "10**decimals"),
        (lambda x: x[np.arange(3), [0, 1, 0]], "arange", "(z * y).sum(axis=1)"),
        (lambda x: x.flatten("F"), "flatten", "x.T.reshape"),
        (lambda x: x.reshape(4, 3, order="F"), "reshape", "x.T.reshape"),
        (lambda x: x[:1, :1].squeeze(), "squeeze", "x.sum()"),
        (lambda x: x.shpe, "shpe", "no attribute shpe. Did you mean shape?"),
        (lambda x: x.sum().item(), "item", "the array itself"),
        (lambda x: setattr(x, "shape", (4, 3)), "setattr", "x.reshape"),
        (lambda x: np.add(X[:3], x, out=np.zeros((3, 4))), "out=", "np.zeros_like(x)"),
        (lambda x: special.softmax(x), "softmax", "divide e by its sum"),
        (lambda x: x @ x, "x @ x", "(3, 4) cannot be multiplied by one of (3, 4)"),
        (lambda x: x * np.random.default_rng().random(x.shape), "random", "`uniform`"),
        (lambda x, calls=itertools.count(): x * next(calls), "next(calls)", "step's number"),  # noqa: B008
    ],
)
def test_an_operation(formula, line, remedy):
    assert_refused(in_turn(formula, 3), line, remedy)


def test_state_in_a_dict_even_after_the_same_graph_was_accepted():
    def step_for(keeps):
        running = {"mu": 0.0}

        def step(x):
            mu = 0.9 * running["mu"] + 0.1 * x.mean(axis=0)
            running.update({"mu": mu} if keeps else {})
            return x - mu

        return in_turn(step, 3)

    step_for(keeps=False)(X)
    assert_refused(step_for(keeps=True), 'running["mu"]', "w = matrix(...)")


def test_an_array_that_another_formula_kept():
    kept = []
    with pytest.raises(DigitlabError, match="`kept`"):
        in_turn(lambda x: kept.append(x.mean(axis=0)), 3)(X)
    assert_refused(row_by_row(lambda x: x - kept[0], 3), "x - kept[0]", "w = matrix(...)")


@pytest.mark.parametrize("attempt", [lambda x: np.median(x), lambda x: x.argmax()])
def test_a_refusal_that_the_formula_catches(attempt):
    def step(x):
        try:
            return attempt(x)
        except Exception:
            return x

    assert_refused(in_turn(step, 3), "np.median(x)", "is not compiled")


def test_a_primitive_without_machine_code():
    with pytest.raises(DigitlabError, match='Add "cbrt" to PRIMITIVES'):
        in_turn(lambda x: primitive("cbrt", x), 3)(X)


def test_state_in_a_plain_array():
    running = np.zeros(4)

    def step(x):
        running[:] += x.mean(axis=0)

    assert_refused(in_turn(step, 3), "running[:] +=", "w = matrix(...)")


def test_a_reshape_that_numpy_might_have_made_a_view():
    def changes_the_base(x):
        flat = x.reshape(-1)
        x *= 2
        return flat + 1

    def changes_the_reshape(x):
        flat = x.reshape(-1)
        flat *= 2
        return x + 1

    assert_refused(in_turn(changes_the_base, 3), "flat + 1", ".copy()")
    assert_refused(in_turn(changes_the_reshape, 3), "x + 1", ".copy()")


def test_the_design_matrix_outside_a_product():
    images = design(as_pixels(X))
    assert_refused(in_turn(lambda x: images + 1, 3), "images + 1", "matrix(...)")


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize(
    ("formula", "line"),
    [
        (lambda x: x - x.mean(axis=0), "x.mean"),
        (lambda x: x / x.max(), "x.max"),
        (lambda x: x - x[0], "x[0]"),
        (lambda x: x @ x.T @ x, "x.T"),
    ],
)
def test_a_prediction_that_mixes_rows(formula, line, size):
    assert_refused(row_by_row(formula, size), line, "axis=1")


@pytest.mark.parametrize("size", [1, 3])
def test_a_prediction_may_turn_its_rows_around(size):
    found = row_by_row(lambda x: (x.T / x.sum(axis=1)).T + x[:, 0].reshape(-1, 1), size)(X)
    assert (found == 1.25).all()


def test_a_prediction_that_changes_a_matrix_or_gives_no_rows():
    W = matrix(np.zeros((1, 4)))
    assert_refused(row_by_row(lambda x: np.add(W, 1, out=W), 3), "out=W", "in_turn")
    assert_refused(row_by_row(lambda x: x.sum(axis=1), 3), "x.sum", "keepdims=True")


def test_inputs_and_numbers_of_other_lengths():
    with pytest.raises(DigitlabError, match="6 and 5 rows"):
        in_turn(np.add, 3)(X, X[:5])
    with pytest.raises(DigitlabError, match="all 2 steps"):
        in_turn(np.add, 3)(X, numbers=[[1]])
