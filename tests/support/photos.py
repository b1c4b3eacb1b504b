"""Made-up photos of digits: enlarged, off-centre, on shaded and grainy paper."""

import io

import numpy as np
from PIL import Image
from scipy import ndimage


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


def pen_stroke(digit, height, width=None):
    """The digit's ink in 0..1, cropped, so many pixels high, and `width` wide in its strokes."""
    rows, columns = np.nonzero(digit > 60)
    crop = np.pad(digit[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1], 1)
    zoom = height / (len(crop) - 2)
    size = round(crop.shape[1] * zoom), round(crop.shape[0] * zoom)
    ink = np.asarray(Image.fromarray(crop).resize(size, Image.Resampling.BICUBIC)) > 90
    if width:
        depth = ndimage.distance_transform_edt(ink)
        smooth = ndimage.gaussian_filter(depth, zoom / 3)
        ridge = ink & (smooth >= ndimage.maximum_filter(smooth, 3) - 0.7) & (depth > zoom / 2)
        ink = ndimage.distance_transform_edt(~ridge) <= width / 2 - 0.5
    return ink[np.ix_(*(np.arange(at.min(), at.max() + 1) for at in np.nonzero(ink)))] * 1.0


def written(lines, rng, height=48, gap=(0.25, 0.6), pen=None, margin=1.0, pitch=None):
    """The ink of lines of digits. A gap of None makes them touch; `pitch` sets them in cells."""
    step = pitch or 1.6 * height
    canvas = np.zeros(
        (int(step * len(lines) + 4 * height), 3 * height * (2 + max(map(len, lines))))
    )
    for number, line in enumerate(lines):
        left = 2 * height
        for place, digit in enumerate(line):
            ink = pen_stroke(digit, height * rng.uniform(0.88, 1.1), pen)
            top = int(2 * height + number * step - len(ink) / 2 + height * rng.uniform(-0.08, 0.08))
            if pitch:
                left = int(2 * height + place * pitch - ink.shape[1] / 2)
            under = canvas[top : top + len(ink)]
            while gap is None and place and not (under[:, left : left + ink.shape[1]] * ink).any():
                left -= 1
            np.maximum(
                ink, under[:, left : left + ink.shape[1]], out=under[:, left : left + ink.shape[1]]
            )
            left += ink.shape[1] + int(height * rng.uniform(*gap or (0, 0)))
    if pitch:  # whole cells
        corner = int(2 * height - pitch / 2)
        canvas = canvas[corner:, corner:][: pitch * len(lines), : pitch * max(map(len, lines))]
    else:
        canvas = canvas[np.ix_(*(np.arange(at.min(), at.max() + 1) for at in np.nonzero(canvas)))]
    return np.pad(canvas, int(margin * height))


def shot(ink, rng, printed=0.0, tilt=0.0, light=1.0, colour=None, grain=0.012):
    """A JPEG photo of ink, and of what is `printed` on its paper."""
    absorbed = rng.uniform(0.55, 0.9, 3) if colour is None else 1 - np.array(colour)
    layers = [
        ndimage.rotate(
            np.broadcast_to(each, ink.shape), tilt, order=1, reshape=False, mode="nearest"
        )
        for each in (ink, printed)
    ]
    ink, printed = (ndimage.gaussian_filter(each, 0.6)[..., None] for each in layers)
    scene = paper(rng, *ink.shape[:2]) * (1 - ink * absorbed) * (1 - printed)
    scene = scene * np.atleast_3d(light) + grain * rng.standard_normal(ink.shape)
    file = io.BytesIO()
    Image.fromarray((255 * scene.clip(0, 1)).astype(np.uint8)).save(file, "JPEG", quality=75)
    return Image.open(file).convert("RGB")
