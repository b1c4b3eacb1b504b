"""The images and labels that the benchmarks run on. Nearly all are made from MNIST."""

import os
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from digitlab import load_dataset
from digitlab.readers.ex3 import rebuild

MNIST = Path(__file__).parents[1] / "data/raw/mnist"
FASHION = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
load = cache(load_dataset)


def arrays(name):
    """The training images, their labels, the test images and their labels.

    The name is "ex3", "3 vs 8", "4 vs 9", or a form of the images that may be followed by a
    number of training rows, as in "mnist 5,000". The forms are "mnist", "fashion", "dense",
    "47-classes", and a size such as "8x8".
    """
    data = load(FASHION if name == "fashion" else MNIST)
    if name == "ex3":  # it has no test part
        features, digits = rebuild(data)
        images, labels = features.astype(np.float32).reshape(-1, 20, 20), digits % 10
        return images, labels, images, labels
    if name == "3 vs 8":  # binarized bytes
        rows = np.isin(data.labels, [3, 8])
        images, labels = np.uint8(255) * (data.images[rows] > 0), data.labels[rows] // 8
    elif name == "4 vs 9":  # floats of 0..1
        rows = np.isin(data.labels, [4, 9])
        images, labels = data.images[rows] / np.float32(255), data.labels[rows] // 9
    else:
        form, _, count = name.partition(" ")
        training_rows = int(count.replace(",", "")) if count else len(data)
        rows = data.is_test | (np.arange(len(data)) < training_rows)
        images, labels = _in_form(form, data.images[rows], data.labels[rows])
    is_test = data.is_test[rows]
    return images[~is_test], labels[~is_test], images[is_test], labels[is_test]


def _in_form(form, images, labels):
    """The images and their labels, changed as the name of the form says."""
    if form in ("mnist", "fashion"):
        return images, labels
    if form == "dense":  # faint noise leaves no pixel at 0, so no kernel can skip any
        noise = np.random.default_rng(0).integers(1, 40, images.shape, np.uint8)
        return np.maximum(images, noise), labels
    if form == "47-classes":  # each digit makes five classes, by how far it is shifted sideways
        shifts = np.arange(len(labels)) % 5
        shifted = [np.roll(image, 2 * n - 4, 1) for image, n in zip(images, shifts, strict=True)]
        return np.array(shifted), np.minimum(10 * shifts + labels, 46)
    size = tuple(map(int, form.split("x")))
    resized = [Image.fromarray(image).resize(size, Image.BILINEAR) for image in images]
    return np.array(resized), labels
