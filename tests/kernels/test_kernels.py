"""Compiled code against the NumPy that defines it."""

import ctypes
import mmap
import sys
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from random_programs import on_threads

from digitlab.models.kernels import vocabulary
from digitlab.models.kernels.pixels import Pixels
from digitlab.models.kernels.vocabulary import in_turn, matrix, neighbours, row_by_row, uniform

sizes = st.sampled_from([1, 2, 5, 15, 16, 17, 47, 63, 64, 65, 100, 129, 200])
seeds = st.integers(0, 1000)


def check(work, **tolerance):
    """`work()` gives what its NumPy gives, and the same bits on one thread and on three."""
    with mock.patch.object(vocabulary, "COMPILED", False):
        expected = work()
    runs = []
    for count in (1, 3):
        with on_threads(count):
            runs.append([np.array(each) for each in work()])
    for alone, together, wanted in zip(*runs, expected, strict=True):
        np.testing.assert_allclose(alone, wanted, **{"rtol": 1e-4, "atol": 1e-4} | tolerance)
        assert alone.shape == wanted.shape and alone.tobytes() == together.tobytes()


def drawn(seed, *shape, nonzero=1.0):
    random = np.random.default_rng([seed, *shape])
    return np.float32(random.normal(size=shape) * (random.random(shape) < nonzero))


@settings(max_examples=60)
@given(sizes, sizes, sizes, st.sampled_from([0.1, 1.0]), st.sampled_from([0.0, 0.1]), seeds)
def test_products_and_updates(batch, inputs, units, nonzero, decay, seed):
    rows = 2 * batch + seed % batch

    def work():
        W, b = matrix(drawn(seed, inputs, units) / inputs), matrix(drawn(seed, 1, units))

        def step(x, d, rate):
            z, back = x @ W + b, d @ W.T
            W[:] = (1 - rate * decay) * W - rate * (x.T @ d)
            b[:] -= rate * d.sum(axis=0)
            return z, back

        given = drawn(seed, rows, inputs, nonzero=nonzero), drawn(seed + 1, rows, units)
        return *in_turn(step, batch)(*given, numbers=[[0.01, 0.02, 0.03]]), W, b

    check(work)


@given(sizes, sizes, sizes, st.sampled_from([1, 255]), st.sampled_from([-np.inf, 0, 0.4]), seeds)
def test_pixels_as_an_input_and_as_a_design(rows, columns, outputs, full, threshold, seed):
    random = np.random.default_rng(seed)
    stored = np.uint8(random.integers(256, size=(rows, columns)) * (drawn(seed, rows, columns) > 1))
    chosen = random.integers(rows, size=rows)
    pixels = Pixels(stored if full > 1 else np.float32(stored / 255), chosen, full, threshold)

    def work():
        X, W = vocabulary.design(pixels), matrix(drawn(seed, columns, outputs))
        both = in_turn(lambda w, e: (w @ X.T, e @ X, X.T @ e.T), outputs)
        return (
            *both(drawn(seed, outputs, 1 + columns), drawn(seed, outputs, rows)),
            *row_by_row(lambda x: (x @ W, x), 12)(pixels),
        )

    check(work)


@given(sizes, sizes, seeds)
def test_sums_slices_stacks_and_broadcasts(rows, columns, seed):
    def function(x):
        a, b, c = np.hsplit(x, 3)
        scaled = (a - a.max(axis=1, keepdims=True)) * np.arange(columns) / (1 + (b * b).sum())
        return np.hstack([c, scaled, b.mean(axis=1, keepdims=True)]), a.T + 1, c.mean(axis=0) + b

    check(lambda: in_turn(function, rows)(drawn(seed, rows, 3 * columns)))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (np.exp(x), np.tanh(x), np.expm1(x / 10), 0.9**x, x**3, np.square(x)),
        lambda x: (np.log(abs(x)), np.log1p(abs(x)), np.logaddexp(0, x), np.sqrt(abs(x)), 1 / x),
        lambda x: (np.floor(x), np.sign(x), np.clip(x, -1, 2), np.where((x >= 1) & (x < 3), x, 7)),
        lambda x: (x**2.0, x**-1, x.clip(None, 1).copy(), (x > 1) + (x > 0), (x > 1) | (x < 0)),
        lambda x: (x.max(axis=-1, keepdims=True), np.mean(x > 0, -1, keepdims=True).astype(float)),
        lambda x: (x <= 0, x == 0, x != 0, np.zeros_like(x), np.ones_like(x) * 2, -x),
    ],
)
def test_elementwise_functions(function):
    x = np.r_[drawn(0, 50, 70) * np.float32(np.geomspace(1e-4, 10, 70)), np.zeros((1, 70), "f4")]
    with np.errstate(divide="ignore"):
        check(lambda: [1.0 * each for each in row_by_row(function, 20)(x)], rtol=3e-6, atol=3e-7)


@given(sizes, sizes.filter(lambda n: n > 1), sizes, seeds)
def test_neighbours_stay_inside_their_row(rows, columns, wanted, seed):
    places = np.floor(drawn(seed, rows, wanted) * columns)
    places[0, 0] = np.nan
    pick = lambda x, at: tuple(neighbours(x, at))  # noqa: E731
    check(lambda: row_by_row(pick, 7)(drawn(seed, rows, columns), places), rtol=0, atol=0)


def test_uniform_numbers_are_numpys_and_new_in_each_step():
    def work():
        return [in_turn(lambda t: uniform((50, 70), 3, t), 1)(numbers=[np.arange(1, 41)])]

    check(work, rtol=0, atol=0)
    draws = work()[0].reshape(40, -1)
    assert np.histogram(draws, 10, (0, 1))[0] == pytest.approx(draws.size / 10, rel=0.04)
    assert np.abs(np.corrcoef(draws) - np.eye(40)).max() < 0.08


@given(st.integers(1, 20), st.integers(1, 40), seeds)
def test_orthonormal(count, length, seed):
    check(lambda: [vocabulary.orthonormal(drawn(seed, count, length))])


def test_a_product_reads_a_matrix_as_it_was_when_written():
    def work():
        A = matrix(drawn(0, 70, 70) / 9)

        def step():
            before, copy = A @ A.T, A + 0.0
            A[:] = A @ A + A.T
            return before, copy, 2 * A

        return in_turn(step, 1)()

    check(work)


def test_rows_beyond_an_array_are_not_read():
    found = row_by_row(lambda x: x, 4)(Pixels(np.eye(3, dtype="f4"), np.array([-(10**12), 10**12])))
    assert found.tolist() == [[1, 0, 0], [0, 0, 1]]


@pytest.mark.skipif(sys.platform == "win32", reason="it needs mprotect")
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("columns", [1, 5, 16, 70])
def test_an_input_may_end_where_readable_memory_ends(dtype, columns):
    pages = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), np.uint8)
    second_page = ctypes.c_void_p(pages.ctypes.data + mmap.PAGESIZE)
    assert ctypes.CDLL(None).mprotect(second_page, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    x = pages[: mmap.PAGESIZE].view(dtype)[-7 * columns :].reshape(7, columns)
    x[:] = np.arange(x.size).reshape(x.shape) % 251
    assert (row_by_row(lambda x: x + 1, 7)(x) == x + 1).all()


@given(sizes, sizes, seeds)
def test_a_right_factor_can_then_be_read_in_any_other_way(rows, columns, seed):
    def function(x):
        h = np.tanh(x)
        return x.T @ h, h @ x.T, h.T + 1, h[:, -1:] * 2, h.max(axis=1, keepdims=True), h

    check(lambda: in_turn(function, rows)(drawn(seed, rows, columns)))


def test_the_callers_denormals_survive():
    in_turn(lambda x: x + 1, 1)(np.ones((1, 1)))
    assert np.float32(1e-30) * np.float32(1e-10) > 0
