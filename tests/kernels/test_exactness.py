"""What docs/compiler.md says of how exact the arithmetic is, and cases that are easily wrong."""

import copy
from unittest import mock

import numpy as np
import pytest
from scipy import special

from digitlab.models.kernels import vocabulary
from digitlab.models.kernels.vocabulary import erf, in_turn, matrix, row_by_row

TINY = 3e-38
EDGES = np.float32(
    [0, 1, -1, 2, -2, 3, -3, 0.5, 41, 1e-8, 88.7, -87, 3e38, np.inf, -np.inf, np.nan]
)


def numbers_of_all_sizes(count, seed=0):
    random = np.random.default_rng(seed)
    sizes = np.r_[10 ** random.uniform(-37, 38.5, count // 2), random.uniform(0, 90, count // 4)]
    sizes = np.r_[sizes, random.uniform(0, 3, count // 4)]
    return np.r_[np.float32(sizes * random.choice([-1, 1], count)), EDGES].reshape(-1, 16)


def assert_within(error, found, function, *operands):
    with np.errstate(all="ignore"):
        exact = function(*(np.float64(each) for each in operands))
        exact = np.where(np.isinf(np.float32(exact)), np.float32(exact), exact)
    np.testing.assert_allclose(found, exact, rtol=error, atol=TINY)


@pytest.mark.parametrize("function", [np.exp, np.expm1, np.log, np.log1p, np.tanh, erf])
def test_functions_are_exact_to_six_digits_everywhere(function):
    x = numbers_of_all_sizes(64_000)
    assert_within(1e-6, row_by_row(function, 100)(x), function, x)


def test_powers_are_exact_to_seven_digits_and_have_numpys_special_cases():
    x = numbers_of_all_sizes(64_000)
    y = np.float32(np.random.default_rng(0).uniform(-3, 3, x.shape))
    y[::2] = np.round(y[::2])
    x, y = (
        np.r_[each, edges] for each, edges in zip((x, y), np.meshgrid(EDGES, EDGES), strict=True)
    )
    assert_within(2e-7, row_by_row(np.power, 100)(x, y), np.power, x, y)
    assert_within(2e-7, row_by_row(lambda x: x**4, 100)(x), lambda x: x**4, x)
    whole = np.arange(15, dtype=np.float32)[None]
    assert (row_by_row(lambda k: (-3) ** k, 1)(whole) == (-3) ** np.arange(15)).all()


def test_dividing_by_a_number_gives_numpys_bits():
    x, divisors = numbers_of_all_sizes(16_000), numbers_of_all_sizes(160, seed=1).ravel()
    X = matrix(x)
    found = in_turn(lambda divisor: X / divisor, 1)(numbers=[divisors]).reshape(-1, *x.shape)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(found, x / divisors[:, None, None], rtol=0, atol=TINY)


def an_old_transpose(x, W):
    old = W.T.copy()
    W[:] = W + 1
    return x @ old


def an_old_slice(x, W):
    old = copy.copy(W[:, 1:3])
    W[:] = W + 1
    return x @ old


def an_old_sum_of_one_row(x, W):
    old = W[:1].sum(axis=0)
    W[:] = W + 1
    return x + old


def a_view_that_sees_a_change(x, W):
    view = W.T
    W *= 2
    return x @ view


def a_change_through_a_view(x, W):
    column = W[:, 0:1]
    column *= 3
    return x @ W


def a_change_by_its_own_column(x, W):
    W -= W[:, :1]
    return W


def a_change_under_another_name(x, W):
    same, number = x, x.max()
    other = number
    x *= 2
    number += 1
    return same + other


def a_matrix_made_in_the_step(x, W):
    total = matrix(np.ones((1, 20)))
    total += x[:1]
    return total


def a_changed_reshape(x, W):
    pixels = x.reshape(-1, 1)
    pixels *= 2
    return pixels


def a_swap(x, W):
    W[:, :1], W[:, 1:2] = W[:, 1:2].copy(), W[:, :1].copy()


SMALL = np.float32([[2.75, -2.75, 0, 41, 82, 1e-8, np.nan, -np.inf, 3e38, 3]])
CASES = [
    *(an_old_transpose, an_old_slice, an_old_sum_of_one_row, a_view_that_sees_a_change),
    *(a_change_through_a_view, a_change_by_its_own_column, a_change_under_another_name),
    *(a_matrix_made_in_the_step, a_changed_reshape, a_swap),
    lambda x, W: ((x / 4).astype(int), x.astype(bool), (x > 0).astype(int) + (x > 1)),
    lambda x, W: (x.mean(axis=0).mean(axis=0), x.sum(axis=1), x.sum(axis=1)[:, None] + x),
    lambda x, W: (x.var(), x.std(axis=0), x.var(axis=1, ddof=1), x.min(), x.min(axis=0), x.clip(0)),
    lambda x, W: (np.linalg.norm(x), np.linalg.norm(x, axis=1), np.linalg.norm(x[0], np.inf)),
    lambda x, W: (special.erf(x), ~(x > 0), (x > 0) * (x > 0) + (x > 0), (x > 0) @ (W > 0)),
    lambda x, W: (x @ W[0], W[0] @ W, x[0] @ W[1], x.reshape(15, 4), np.vstack([x, W[0]])),
    lambda x, W: (x,),
]


def both_ways(work):
    with mock.patch.object(vocabulary, "COMPILED", False), np.errstate(all="ignore"):
        expected = work()
    return work(), expected


@pytest.mark.parametrize("step", CASES)
def test_views_copies_types_and_shapes_are_numpys(step):
    def work():
        random = np.random.default_rng(0)
        W, x = matrix(random.integers(-9, 9, (20, 20))), random.integers(-9, 9, (6, 20))
        results = in_turn(lambda x: step(x, W), 3)(x)
        return type(results), [np.array(W), *([] if results is None else results)]

    (kind, found), (expected_kind, expected) = both_ways(work)
    assert kind is expected_kind
    for ours, numpys in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, numpys, rtol=1e-6, strict=True)


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: ((-2) ** x, np.log(x), np.logaddexp(x, x), np.tanh(x) / x, np.floor(x / 41)),
        lambda x: (np.maximum(0, x), np.minimum(x, 0), x >= 0, x <= 0, np.sign(x), 0 * x),
        lambda x: (x.max(axis=1, keepdims=True), x.min(axis=1, keepdims=True), np.exp(x)),
    ],
)
def test_extreme_values_give_numpys_answers(formula):
    found, expected = both_ways(lambda: in_turn(formula, 1)(SMALL))
    for ours, numpys in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, numpys, rtol=1e-6, atol=TINY)


def test_a_matrix_outside_a_formula_gives_its_values_as_they_are_then():
    W = matrix([[1, 2], [3, 4]])
    doubled, view = W * 2, W.T
    W[0] = 0
    W += 1
    assert doubled.tolist() == [[2, 4], [6, 8]] and W.sum() == 11
    assert in_turn(lambda: view, 1)().tolist() == [[1, 4], [1, 5]]
