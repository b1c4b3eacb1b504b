"""The stage that makes the reader's training data: python -m reader.examples

Each made-up picture is cut to a strip, as the reader will cut real ones. All the strips are
joined end to end in one long ribbon, of which training takes windows at random places.
"""

from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial

import numpy as np
from numpy.random import Generator

from digitlab.core.files import Array, new_folder
from digitlab.core.machine import cores
from digitlab.core.seeds import stream
from digitlab.ocr.recognizer import CLASSES, HEIGHT, MARKS
from digitlab.ocr.strips import Band, cut_strip
from digitlab.readers import load_dataset
from reader import settings
from reader.glyphs import Glyphs
from reader.made_up import MadeUpPicture, made_up_picture

_PICTURES_PER_JOB = 1000  # each job has a random stream of its own, whichever process runs it
_TRAINING_DIGITS = 55_000  # the rest of MNIST's training part is for validation


@cache
def glyphs_of(part: str) -> Glyphs:
    """The glyphs for "training" or for "validation". Neither has any of MNIST's test images."""
    mnist = load_dataset(settings.MNIST)
    rows = np.flatnonzero(~mnist.is_test)
    rows = rows[:_TRAINING_DIGITS] if part == "training" else rows[_TRAINING_DIGITS:]
    return Glyphs(mnist.images[rows], mnist.labels[rows])


def ribbon_part(seed: int, job: int, pictures: int = _PICTURES_PER_JOB) -> tuple[Array, Array]:
    """Make one job's part of the ribbon, and return it with a table of its symbols.

    A row of the table has a symbol's class, centre x, centre y, width and height.
    """
    random = stream(seed, "examples", job)
    strips, symbols, length = [], [], 0
    for _ in range(pictures):
        made, band = _picture_and_band(random)
        corner, far_corner = made.boxes[:, :2], made.boxes[:, 2:]
        boxes = band.to_strip(np.hstack([(corner + far_corner) / 2, far_corner - corner]))
        boxes[:, 0] += length
        symbols.append(np.column_stack([[CLASSES.index(each) for each in made.text], boxes]))
        gap = np.zeros((HEIGHT, random.integers(10, 24)), np.uint8)
        strips.append(np.hstack([cut_strip(made.picture, band), gap]))
        length += strips[-1].shape[1]
    return np.hstack(strips), np.vstack(symbols)


def _picture_and_band(random: Generator) -> tuple[MadeUpPicture, Band]:
    """A made-up picture, and the band of it that the network is to see."""
    kind, glyphs = random.random(), glyphs_of("training")
    if kind < 0.025:  # a band that holds several whole lines is no line, and has nothing to read
        made = made_up_picture(random, glyphs, other_lines=1.1)
        return made._replace(text="", boxes=made.boxes[:0]), Band.of_whole(made.picture)
    if kind < 0.13:
        made = made_up_picture(random, glyphs, other_lines=0.1)
        return made, _band_around(random, made)
    made = made_up_picture(random, glyphs)
    is_seen_whole = made.picture.height < 4 * made.size and random.random() < 0.3
    return made, Band.of_whole(made.picture) if is_seen_whole else _band_around(random, made)


def _band_around(random: Generator, made: MadeUpPicture) -> Band:
    """A band that follows the writing, about as roughly as the reader's own do."""
    boxes = made.boxes[[symbol not in MARKS for symbol in made.text]]
    if len(boxes):
        size = np.quantile(boxes[:, 3] - boxes[:, 1], 0.75)
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        halves = centres[: (len(centres) + 1) // 2], centres[len(centres) // 2 :]
        path = np.array([half.mean(axis=0) for half in halves])
    else:
        size, path = made.size, np.array([[0, random.uniform(0.1, 0.9) * made.picture.height]])
    path[:, 1] += size * random.normal(0, 0.07)
    return Band(0, made.picture.width, size / random.uniform(0.5, 0.85), path)


def main() -> None:
    params = settings.read_params()
    jobs = range(params["examples"]["pictures"] // _PICTURES_PER_JOB)
    with ProcessPoolExecutor(cores()) as pool:
        strips, symbols = zip(*pool.map(partial(ribbon_part, params["seed"]), jobs), strict=True)
    start = 0
    for strip, its_symbols in zip(strips, symbols, strict=True):
        its_symbols[:, 1] += start
        start += strip.shape[1]
    table = np.vstack(symbols)
    with new_folder(settings.EXAMPLES) as folder:
        np.save(folder / "ribbon.npy", np.hstack(strips))
        np.save(folder / "symbols.npy", table[np.argsort(table[:, 1], kind="stable")])
    print(f"{len(jobs) * _PICTURES_PER_JOB:,} pictures with {len(table):,} symbols")


if __name__ == "__main__":
    main()
