"""What surrounds the writing in a picture: print, dirt, light, and the faults of a camera.

The reader must learn to pass over all of it. Arrays are (height, width) floats, and `size` is the
height of the digits in pixels.
"""

import io

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageFilter

from digitlab.core.files import Array
from reader.glyphs import pick
from reader.handwriting import draw

Point = tuple[float, float]


def smooth_noise(random: Generator, shape: tuple[int, ...], grain: float) -> Array:
    """Noise of about -1..1, in blotches that are `grain` pixels wide."""
    coarse = random.integers(256, size=[2 + int(side / grain) for side in shape], dtype=np.uint8)
    enlarged = Image.fromarray(coarse).resize((shape[1], shape[0]), Image.Resampling.BICUBIC)
    return np.asarray(enlarged, np.float32) / 128 - 1


class Print:
    """The lines and dirt on one piece of paper. `ink` is 1 where they are as dark as the pen."""

    def __init__(self, random: Generator, shape: tuple[int, int], size: float) -> None:
        self.random, self.size, self.ink = random, size, np.zeros(shape, np.float32)
        self.height, self.width = shape
        self.tilt = random.normal(0, 0.02)
        self.radius = max(0.3, size * random.uniform(0.008, 0.045))

    def ruling(self, baseline: float) -> None:
        """The lines of a notebook, or a line to write on."""
        random = self.random
        darkness, spacing = random.uniform(0.1, 1.1), self.size * random.uniform(1.15, 2.5)
        first = baseline + self.size * random.normal(0.08, 0.18)
        dash = pick(random, [0, 0, 0, self.size * random.uniform(0.08, 0.3)])
        for line in range(-2, 3) if random.random() < 0.6 else [0]:
            self._level_line(first + line * spacing, darkness, dash)

    def grid(self) -> None:
        """Squared paper, whose lines are paler than the pen."""
        darkness, spacing = self.random.uniform(0.08, 0.55), self.size * self.random.uniform(0.4, 1.6)
        for y in np.arange(-self.random.uniform(0, spacing), self.height + spacing, spacing):
            self._level_line(y, darkness)
        for x in np.arange(-self.random.uniform(0, spacing), self.width + spacing, spacing):
            self._upright_line(x, darkness)

    def cell_borders(self, room: Array) -> None:
        """What remains of a table's lines around a cell that was cut out of it.

        `room` is the bare paper to the left of the writing, above, to the right and below.
        """
        random = self.random
        darkness = random.uniform(0.4, 1.6)
        for side, free in enumerate(room):
            if random.random() < 0.6 and free > (0.05 if side % 2 else 0.2) * self.size:
                inset = min(free * random.uniform(0, 0.6), self.size * abs(random.normal(0, 0.2)))
                far_edge = [0, 0, self.width, self.height][side]
                line = self._level_line if side % 2 else self._upright_line
                line(abs(far_edge - inset), darkness * random.uniform(0.6, 1))

    def boxes(self, walls: Array, top: float, bottom: float) -> None:
        """A form's boxes. `walls` has a row for each, with its left and its right side."""
        random = self.random
        darkness = random.uniform(0.3, 1.3)
        top -= self.size * random.uniform(0.12, 0.6)
        bottom += self.size * random.uniform(0.12, 0.6)
        for left, right in walls:
            corners = [(left, top), (right, top), (right, bottom), (left, bottom)]
            for start, end in zip(corners, corners[1:] + corners[:1], strict=True):
                self._segment(start, end, darkness)

    def wall(self, x: float, top: float, bottom: float) -> None:
        """An upright piece of a margin or a box, which overshoots the writing above and below."""
        above, below = self.size * self.random.uniform(0.15, 0.7, 2)
        self._segment((x, top - above), (x, bottom + below), self.random.uniform(0.3, 1.2))

    def ring(self, box: Array) -> None:
        """A circle that was drawn around the writing."""
        t = np.linspace(-1, 1, 200)
        half = np.column_stack([1 - t * t, 2 * t]) / (1 + t * t)[:, None]
        reach = (box[2:] - box[:2]) * 0.7 + self.size * self.random.uniform(0.15, 0.4, 2)
        points = (box[:2] + box[2:]) / 2 + np.vstack([half, -half]) * reach
        draw(self.ink, points, self.radius, self.random.uniform(0.6, 1))

    def underline(self, left: float, right: float, baseline: float) -> None:
        y = baseline + self.size * self.random.uniform(0.08, 0.35, 2)
        overshoot = self.size * self.random.uniform(0.1, 0.6, 2)
        self._segment((left - overshoot[0], y[0]), (right + overshoot[1], y[1]), 1)

    def security_pattern(self) -> None:
        """Families of fine curves, as on a cheque."""
        random = self.random
        darkness, longest = random.uniform(0.06, 0.36), max(self.ink.shape)
        t = np.arange(-0.2 * longest, 1.2 * longest, 0.8)
        for _ in range(random.integers(1, 4)):
            bend, lean = random.normal(0, 1.5 / longest), random.normal(0, 0.6)
            across = (t - longest / 2) * (lean + bend * (t - longest / 2))
            spacing, order = self.size * random.uniform(0.15, 0.8), pick(random, [1, -1])
            offsets = np.arange(-longest / 2, 1.5 * longest, max(spacing, 3))
            points = np.stack(np.broadcast_arrays(t, across + offsets[:, None])[::order], axis=-1)
            draw(self.ink, points.reshape(-1, 2), 0.5, darkness * random.uniform(0.6, 1))

    def texture(self) -> None:
        """A small tile, repeated."""
        side = max(2, int(self.size * self.random.uniform(0.08, 0.4)))
        tile = self.random.uniform(0, self.random.uniform(0.08, 0.36), (side, side))
        tiled = np.tile(tile, (1 + self.height // side, 1 + self.width // side))
        self.ink += tiled[: self.height, : self.width]

    def specks(self, pen: float) -> None:
        """Dirt, which is finer or paler than a decimal point of a pen with this radius."""
        for _ in range(self.random.integers(1, 10)):
            place = self.random.uniform(0, [self.width, self.height], (1, 2))
            strength = self.random.uniform(0.2, 1)
            draw(self.ink, place, pen * (1.15 - 0.7 * strength), strength)

    def _level_line(self, y: float, darkness: float, dash: float = 0) -> None:
        rise = self.tilt * min(self.width, 6 * self.size) / 2
        self._segment((0, y - rise), (self.width, y + rise), darkness, dash)

    def _upright_line(self, x: float, darkness: float) -> None:
        lean = self.tilt * self.height / 2
        self._segment((x + lean, 0), (x - lean, self.height), darkness)

    def _segment(self, start: Point, end: Point, darkness: float, dash: float = 0) -> None:
        length = abs(end[0] - start[0]) + abs(end[1] - start[1])
        travelled = np.arange(0, length, 0.6)
        if dash:
            travelled = travelled[travelled % (2 * dash + 2) < dash]
        points = start + travelled[:, None] / length * np.subtract(end, start)
        draw(self.ink, points, self.radius, darkness)


def photographed(random: Generator, ink: Array, size: float) -> Image.Image:
    """A grey picture of the ink: a clean scan or drawing, or else a photo in uneven light."""
    if random.random() < 0.22:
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


def _lighting(random: Generator, shape: tuple[int, ...], size: float) -> Array:
    """Light of about 1, which changes slowly but for the edge of a shadow or of the sheet."""
    light = 1 + random.uniform(0, 0.1) * smooth_noise(random, shape, 3 * size)
    if random.random() < 0.15:
        y, x = np.ogrid[: shape[0], : shape[1]]
        across, down = random.normal(0, pick(random, [(1, 1), (1, 0.05), (0.05, 1)]))
        beyond = across * (x - random.uniform(0, shape[1])) + down * (y - random.uniform(0, shape[0]))
        softness = (abs(across) + abs(down)) * size * random.uniform(0.03, 0.8)
        light *= 1 - random.uniform(0.05, 0.4) * (beyond / softness).clip(0, 1)
    return np.asarray(light)


def _as_picture(grey: Array) -> Image.Image:
    return Image.fromarray(np.rint(255 * grey.clip(0, 1)).astype(np.uint8))
