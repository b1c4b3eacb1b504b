"""Turning ink on paper into a picture, with the light and the faults of a scanner or a camera.

Arrays are (height, width) floats, and `size` is the height of the digits in pixels.
"""

import io

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageFilter

from digitlab.core.files import Array
from digitlab.data.dataset import as_type
from reader.glyphs import pick


def photographed(random: Generator, ink: Array, size: float) -> Image.Image:
    """A grey picture of the ink: a clean scan or drawing, or else a photo in uneven light."""
    if random.random() < 0.25:
        if random.random() < 0.3:  # in black and white, with jagged edges
            ink = (ink > 0.35).astype(np.float32)
        return _as_picture(1 - ink * random.uniform(0.5, 1.3))

    contrast = random.uniform(*pick(random, [(0.12, 0.4), (0.3, 0.7), (0.5, 0.95)]))
    light = random.uniform(0.45, 1) * _lighting(random, ink.shape, size)
    grey = light * (1 - (contrast * ink).clip(0, 0.97))
    if random.random() < 0.4:  # the paper's own grain
        grain = smooth_noise(random, ink.shape, random.uniform(1, 1 + size / 6))
        grey *= 1 + random.uniform(0, 0.15) * contrast * grain
    picture = _as_picture(grey)
    if random.random() < 0.6:
        picture = picture.filter(ImageFilter.GaussianBlur(size * random.uniform(0.01, 0.05)))
    noise = random.uniform(0, 0.1) * contrast * (random.random(ink.shape, np.float32) - 0.5)
    picture = _as_picture(np.asarray(picture) / np.float32(255) + noise)
    if random.random() < 0.4:
        file = io.BytesIO()
        picture.save(file, "JPEG", quality=int(random.integers(25, 90)))
        return Image.open(file)
    return picture


def smooth_noise(random: Generator, shape: tuple[int, ...], grain: float) -> Array:
    """Noise of about -1..1, in blotches that are `grain` pixels wide."""
    coarse = random.integers(256, size=[2 + int(side / grain) for side in shape], dtype=np.uint8)
    enlarged = Image.fromarray(coarse).resize((shape[1], shape[0]), Image.Resampling.BICUBIC)
    return np.asarray(enlarged, np.float32) / 128 - 1


def _lighting(random: Generator, shape: tuple[int, ...], size: float) -> Array:
    """Light of about 1, which changes slowly but at the edge of a shadow."""
    light = 1 + random.uniform(0, 0.1) * smooth_noise(random, shape, 3 * size)
    if random.random() < 0.15:
        y, x = np.ogrid[: shape[0], : shape[1]]
        edge_y, edge_x = random.uniform(0, shape)
        across, down = random.normal(0, pick(random, [(1, 1), (1, 0.3), (0.05, 1)]))
        depth = (across * (x - edge_x) + down * (y - edge_y)) / (abs(across) + abs(down))
        if random.random() < 0.3:  # a band, such as a finger's shadow
            depth = size * random.uniform(0.5, 1.2) - abs(depth)
        shade = (depth / (size * random.uniform(0.03, 0.8))).clip(0, 1)
        light *= 1 - random.uniform(0.05, 0.42) * shade
    return light


def _as_picture(grey: Array) -> Image.Image:
    return Image.fromarray(as_type(grey, np.uint8))
