"""Cutting a line of writing out of a picture, as the strip that the reader's network takes.

The made-up pictures that the network is trained on go through this code too.
"""

import math
from typing import NamedTuple

import numpy as np
from PIL import Image

from digitlab.core.files import Array
from digitlab.ocr.recognizer import HEIGHT

# The grey levels of paper and ink in a strip. Paper is not 0, because 0 stands for "beyond the
# picture's edge". Seeing the edge helps the network to tell a cell's border from a 1.
_PAPER, _FULL_INK = 32, 255
_FAINTEST_PEN = 0.1  # of the paper's light. Less contrast than this is not raised to full ink
_DARKEST_PIXELS = 20  # these are ignored when the pen's darkness is measured: they may be a speck
_PAPER_REACH = 12  # pixels of the strip, to either side, over which the paper's light is measured


class Band(NamedTuple):
    """The part of a picture that holds a line of writing. Lengths are in the picture's pixels."""

    left: float
    right: float
    height: float
    path: Array  # (n, 2) points x, y from left to right, which the band's middle follows

    @classmethod
    def of_whole(cls, picture: Image.Image) -> "Band":
        return cls(0, picture.width, picture.height, np.array([[0, picture.height / 2]]))

    @property
    def zoom(self) -> float:
        """The factor by which the band is scaled to become a strip."""
        return HEIGHT / self.height

    def middle(self, x: Array) -> Array:
        """The y of the band's middle at each x."""
        return np.asarray(np.interp(x, *self.path.T))

    def to_picture(self, boxes: Array) -> Array:
        """Take boxes (centre x, centre y, width, height) from the strip to the picture."""
        x, y, width, height = boxes.T / self.zoom
        x = x + self.left
        return np.column_stack([x, y - self.height / 2 + self.middle(x), width, height])

    def to_strip(self, boxes: Array) -> Array:
        """The inverse of `to_picture`."""
        x, y, width, height = boxes.T
        y = y + self.height / 2 - self.middle(x)
        return np.asarray(np.column_stack([x - self.left, y, width, height]) * self.zoom)


def cut_strip(grey: Image.Image, band: Band) -> Array:
    """Cut the band out of a picture with dark ink, as a uint8 strip with light ink.

    The band may reach above or below the picture, but not beyond its sides.
    """
    width = max(1, round((band.right - band.left) * band.zoom))
    tops = band.middle(band.left + (np.arange(width) + 0.5) / band.zoom) - band.height / 2
    top, bottom = max(0, tops.min()), min(grey.height, tops.max() + band.height)
    if top >= bottom:
        return np.zeros((HEIGHT, width), np.uint8)
    height = max(1, round((bottom - top) * band.zoom))
    box = band.left, top, band.right, bottom
    scaled = np.asarray(grey.resize((width, height), Image.Resampling.BILINEAR, box), np.float32)

    # Each column is moved up or down on its own, which levels a line that slopes or bends.
    rows = np.rint((tops - top) * band.zoom).astype(int) + np.arange(HEIGHT)[:, None]
    inside = (rows >= 0) & (rows < height)
    levelled = np.take_along_axis(scaled, rows.clip(0, height - 1), axis=0)
    strip = _PAPER + (_FULL_INK - _PAPER) * _ink(levelled, inside)
    return np.asarray(np.rint(strip.clip(1, _FULL_INK)) * inside, np.uint8)


def _ink(grey: Array, inside: Array) -> Array:
    """Turn grey levels into ink: about 0 on the paper and 1 in the strokes, whatever the light.

    The paper's level in each column is taken from the lightest pixels near that column. The mask
    `inside` marks the pixels that lie within the picture.
    """
    lightest = np.sort(grey * inside, axis=0)[-math.ceil(HEIGHT / 8)]
    nearby = np.lib.stride_tricks.sliding_window_view(
        np.pad(lightest, _PAPER_REACH), 2 * _PAPER_REACH + 1
    )
    paper = nearby.max(axis=1)
    ink = (paper - grey) / np.maximum(paper, 64) * inside
    rank = max(0, ink.size - _DARKEST_PIXELS)
    return np.asarray(ink / max(np.partition(ink, rank, axis=None)[rank], _FAINTEST_PEN))
