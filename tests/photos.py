"""Made-up photos of digits: enlarged, off-centre, on shaded and grainy paper."""

import numpy as np
from PIL import Image


def paper(rng, height, width):
    """Unevenly lit, slightly tinted paper: (height, width, 3) in 0..1."""
    y, x = np.ogrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
    slope_y, slope_x = rng.uniform(-0.14, 0.14, 2)
    light = rng.uniform(0.7, 0.8) + slope_y * y + slope_x * x - 0.06 * (x * x + y * y)
    return (light[..., None] * rng.uniform(0.9, 1, 3)).astype(np.float32)


def photograph(digit, rng, size=(240, 320), specks=0, dark_ink=True):
    """A picture of `digit`, which is uint8 and light on black; or of bare paper, for None."""
    height, width = size
    ink = np.zeros(size, np.float32)
    if digit is not None:
        side = int(rng.uniform(0.4, 0.9) * min(size))
        top, left = rng.integers(height - side), rng.integers(width - side)
        large = Image.fromarray(digit).resize((side, side), Image.Resampling.BICUBIC)
        ink[top : top + side, left : left + side] = np.asarray(large) / 255
    for row, column in rng.integers(size, size=(specks, 2)):
        ink[row : row + 2, column : column + 2] = 1
    absorbed = rng.uniform(0.55, 0.9, 3).astype(np.float32)
    scene = paper(rng, height, width) * (1 - ink[..., None] * absorbed)
    scene += 0.015 * rng.standard_normal((height, width, 1), np.float32)
    scene = scene if dark_ink else 1 - scene
    return Image.fromarray((255 * scene.clip(0, 1)).astype(np.uint8))


def write_photos(digits, folder, seed=0, **options):
    """Save a JPEG of each digit, and return the paths."""
    rng = np.random.default_rng(seed)
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{index:05}.jpg" for index in range(len(digits))]
    for digit, path in zip(digits, paths, strict=True):
        photograph(digit, rng, **options).save(path, quality=80)
    return paths
