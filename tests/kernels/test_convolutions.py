"""The compiled convolution and pooling, against their definitions in float64."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from digitlab import DigitlabError
from digitlab.models.kernels.vocabulary import Window, in_turn, matrix, patches
from digitlab.models.neural.convolution import Convolve, Pool, Reshape, Shift
from digitlab.models.neural.parameters import Init
from digitlab.models.neural.stack import Stack

SIDES, WIDTHS = st.integers(2, 13), st.sampled_from([1, 3, 8, 16, 20, 70])


def step_for(W, b, window, channels):
    def step(x, d):
        flat = Reshape(d.shape[1])
        convolve, shift = (
            Convolve(window, channels, W.shape[1], Init(0)),
            Shift(W.shape[1], Init(0)),
        )
        layers = [Reshape(channels), convolve, Pool(window.places), shift, flat]
        z = Stack(layers).bind({"Convolve1.W": W, "Shift1.b": b}).forward(x)
        for layer in reversed(layers):
            d = layer.backward(d)
        return z, d, convolve.gradients["W"], shift.gradients["b"].reshape(1, -1)

    return step


@settings(max_examples=2)
@given(SIDES, SIDES, st.integers(1, 9), st.booleans(), WIDTHS, WIDTHS, st.integers(1, 19))
@example(9, 6, 3, True, 70, 20, 11)
@example(5, 8, 7, False, 3, 70, 3)
@example(4, 4, 9, True, 8, 3, 1)
@example(7, 13, 4, True, 1, 20, 2)
def test_a_block_and_its_gradients_match_numpy(down, across, k, padding, channels, filters, images):
    random, lost = np.random.default_rng(0), 0 if padding else k - 1
    window = Window((down + lost, across + lost), k, padding)
    sizes = np.prod(window.shape) * channels, (down // 2) * (across // 2) * filters
    x, d = (random.normal(size=(images, size)) for size in sizes)
    W, b = random.normal(size=(k * k * channels, filters)), random.normal(size=(1, filters))
    expected = step_for(W, b, window, channels)(x, d)
    found = in_turn(step_for(matrix(W), matrix(b), window, channels), images)
    for ours, exact in zip(found(x, d), expected, strict=True):
        np.testing.assert_allclose(ours, exact, atol=5e-5 * abs(exact).max())


def test_of_equal_pixels_only_the_first_gets_the_gradient():
    def step(x):
        pool = Pool((2, 2))
        return pool.backward(pool.forward(x.reshape(-1, 1))).reshape(x.shape)

    x = np.array([[3, 3, 3, 3], [0, 2, 2, 1], [0, 1, 5, 5]], np.float32)
    assert in_turn(step, 3)(x).tolist() == [[3, 0, 0, 0], [0, 2, 0, 0], [0, 0, 5, 0]]


def test_another_use_of_patches_is_refused_with_the_way_out():
    def step(x):
        return patches(x.reshape(-1, 1), Window((2, 2), 2, False)) * 2

    with pytest.raises(DigitlabError, match=r"(?s)only in patches @ W.*NUMBA_DISABLE_JIT"):
        in_turn(step, 3)(np.ones((3, 4)))
