"""The benchmarks' arrays: training images and labels, then test images and labels."""

import os
import re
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
    data = load(FASHION if name == "fashion" else MNIST)
    images, labels, test = data.images, data.labels, data.is_test
    if name == "ex3":
        features, digits = rebuild(data)
        return (features.astype(np.float32).reshape(-1, 20, 20), digits % 10) * 2
    if name == "pair":
        rows = np.isin(labels, [3, 8])
        images, labels, test = np.uint8(255) * (images[rows] > 0), labels[rows] // 8, test[rows]
    if name == "4 vs 9":
        rows = np.isin(labels, [4, 9])
        images, labels, test = images[rows] / np.float32(255), labels[rows] // 9, test[rows]
    limits = {"64x64": 20000, "47 classes": 20000, "200 rows": 200}
    if limit := int(name.split()[1].replace(",", "")) if "," in name else limits.get(name):
        rows = np.r_[:limit, 60000:70000]
        images, labels, test = images[rows], labels[rows], test[rows]
    if size := re.match(r"(\d+)x", name):
        size = (int(size[1]),) * 2
        images = np.array([Image.fromarray(image).resize(size, Image.BILINEAR) for image in images])
    if name == "dense":
        images = np.maximum(
            images, np.random.default_rng(0).integers(1, 40, images.shape, np.uint8)
        )
    if name == "47 classes":  # each digit, shifted in one of five ways
        way = np.arange(len(labels)) % 5
        images = np.array(
            [np.roll(image, 2 * w - 4, 1) for image, w in zip(images, way, strict=True)]
        )
        labels = np.minimum(10 * way + labels, 46)
    return images[~test], labels[~test], images[test], labels[test]
