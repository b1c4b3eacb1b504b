"""Digits on their side or under shifted labels stop the reading, and the named hint mends them."""

import re

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from sklearn.datasets import load_digits
from test_readers import assert_same, idx

from digitlab.core.errors import DigitlabError
from digitlab.readers import load_dataset
from digitlab.readers.resemblance import MNIST_MEANS, mean_digit


@pytest.fixture(scope="module", params=["mnist", "other writers at 8x8", "cropped"])
def digits(request, mnist):
    if request.param == "other writers at 8x8":
        return np.uint8(15 * load_digits().images), load_digits().target
    edge = 4 * (request.param == "cropped")
    return mnist.images[-500:, :, edge : 28 - edge], mnist.labels[-500:]


def test_the_constants_are_mnists_means(mnist):
    for digit, mean in enumerate(MNIST_MEANS):
        levels = 15 * mean_digit(mnist.images[(mnist.labels == digit) & ~mnist.is_test])
        assert "".join(f"{round(level):x}" for level in levels.flat) == mean.replace(" ", "")


@pytest.mark.parametrize(
    ("turned", "stored", "hints"),
    [
        (True, range(10), {"orientation": "columns"}),
        (False, range(1, 11), {"zero_label": 1}),
        (False, [9, *range(9)], {"zero_label": 9}),  # one-hot, or an axis, that ends with 0
        (True, range(1, 11), {"orientation": "columns", "zero_label": 1}),
        (True, [10, *range(1, 10)], {"orientation": "columns", "zero_label": 10}),
    ],
)
def test_the_error_names_the_hints_that_give_the_digits(digits, tmp_path, turned, stored, hints):
    x, y = digits
    images, labels, file = (
        x.swapaxes(1, 2) if turned else x,
        np.array(stored)[y],
        tmp_path / "a.npz",
    )
    np.savez(file, X=images, y=labels)
    advice = " and ".join(f"{key} to {value}" for key, value in hints.items())
    with pytest.raises(DigitlabError, match=re.escape(f"only if you set {advice}. To keep")):
        load_dataset(file)
    assert_same(load_dataset(file, **hints), x, y)
    assert_same(load_dataset(file, orientation="rows", zero_label=0), images, labels)


@pytest.mark.parametrize("classes", [range(10), [2, 3], [3, 6, 9]])
def test_upright_digits_pass_and_turned_ones_do_not(digits, tmp_path, classes):
    x, y = (each[np.isin(digits[1], classes)] for each in digits)
    (folder := tmp_path / "emnist").mkdir()
    (folder / "labels.gz").write_bytes(idx(y))
    (folder / "images.gz").write_bytes(idx(x))
    assert_same(load_dataset(folder), x, y)
    (folder / "images.gz").write_bytes(idx(x.swapaxes(1, 2)))
    with pytest.raises(DigitlabError, match="if you set orientation to columns"):
        load_dataset(folder)


def test_upright_digits_under_emnists_name_are_not_turned_in_silence(digits, tmp_path):
    np.savez(tmp_path / "emnist.npz", X=digits[0], y=digits[1])
    with pytest.raises(DigitlabError, match="if you set orientation to rows"):
        load_dataset(tmp_path)


@pytest.mark.parametrize("symbols", ["ABCDEFGHIJ", "klmnopqrst", "+-*/=<>()%", "   "])
@pytest.mark.parametrize("start", [0, 1])
def test_other_symbols_are_read_as_stored(tmp_path, symbols, start):
    pictures = [Image.new("L", (28, 28)) for _ in symbols]
    for picture, symbol in zip(pictures, symbols, strict=True):
        ImageDraw.Draw(picture).text((14, 14), symbol, 255, ImageFont.load_default(24), "mm")
    x, y = np.array(pictures), start + np.arange(len(symbols))
    np.savez(tmp_path / "a.npz", X=x, y=y)
    assert_same(load_dataset(tmp_path), x, y)
