"""Kinds of picture that people take, made of MNIST digits. Each gives a picture and its text."""

from difflib import SequenceMatcher

import numpy as np
from photos import photograph, shot, written
from PIL import Image


class Hand:
    """Writes random digits of a dataset, and remembers which."""

    def __init__(self, images, labels, seed):
        self.images, self.labels, self.rng = images, labels, np.random.default_rng(seed)

    def pick(self, *counts, among=range(10)):
        self.rows = [
            self.rng.choice(np.flatnonzero(np.isin(self.labels, among)), n) for n in counts
        ]
        self.text = " ".join("".join(map(str, self.labels[line])) for line in self.rows)
        return [self.images[line] for line in self.rows]

    def write(self, *counts, among=range(10), **options):
        options.setdefault("pen", self.rng.choice([0, 2.5, 4]))
        return written(self.pick(*counts, among=among), self.rng, **options)

    def shot(self, ink, **options):
        return shot(ink, self.rng, **options)

    def between(self, low, high):
        return self.rng.uniform(low, high)


def fraction_right(pairs):
    """The fraction of digits read in pairs of an answer and a text. One too many is a mistake."""
    pairs = [(answer.replace(" ", ""), text.replace(" ", "")) for answer, text in pairs]
    matchers = (SequenceMatcher(None, *pair, autojunk=False) for pair in pairs)
    matched = sum(block.size for each in matchers for block in each.get_matching_blocks())
    return matched / sum(max(map(len, pair)) for pair in pairs)


def scanned(ink):
    return Image.fromarray(np.uint8(255 - 255 * ink))


def ruling(shape, pitch, start=0, upright=False, width=2):
    rows, columns = np.indices(shape)
    return 1.0 * (
        ((rows - start) % pitch < width) | (upright & ((columns - start) % pitch < width))
    )


def photo(hand):
    return photograph(hand.pick(1)[0][0], hand.rng, specks=2)


def fine_pen(hand):
    return hand.shot(hand.write(1, height=150, pen=3, margin=0.5))


def tight_crop(hand):
    ink = hand.write(1, height=int(hand.between(20, 120)), margin=0, pen=0)
    return scanned(ink) if hand.between(0, 1) < 0.5 else hand.shot(ink)


def tight_crop_of_a_pen(hand):
    return scanned(hand.write(1, height=100, margin=0, pen=4))


def shrunk(hand):
    ink = hand.write(1, height=60, margin=hand.between(0.15, 0.45)) * hand.between(0.4, 0.9)
    square = np.pad(ink, [((max(ink.shape) - side) // 2,) * 2 for side in ink.shape])
    return scanned(square).resize((28, 28), Image.Resampling.BOX)


def paling_ink(hand):
    ink = hand.write(1, height=80, margin=0.4)
    fade = np.interp(np.arange(len(ink)), [40, len(ink) - 40], hand.rng.permutation([1, 0.25]))
    return hand.shot(ink * fade[:, None])


def line_beside(hand):
    ink = hand.write(1, height=60, margin=0.4)
    place = int(hand.between(0, 14))
    np.rot90(ink, hand.rng.integers(4))[place : place + int(hand.between(2, 5))] = 1
    return hand.shot(ink, tilt=hand.between(-2, 2))


def underlined(hand):
    ink = hand.write(hand.rng.integers(1, 5))
    place = len(ink) - int(hand.between(30, 42))
    ink[place : place + 3, 36:-36] = 1
    return hand.shot(ink, tilt=hand.between(-3, 3))


def one_on_a_grid(hand):
    ink = hand.write(1, height=70, margin=0.5, pen=4)
    printed = hand.between(0.1, 0.35) * ruling(ink.shape, 50, hand.rng.integers(50), True)
    return hand.shot(ink, printed=printed, tilt=hand.between(-4, 4))


def broken(hand):
    ink = hand.write(1, height=70, pen=4)
    place = int(len(ink) / 2 + hand.between(-20, 20))
    ink[place : place + 5] = 0
    return hand.shot(ink)


def two_strokes(hand):
    ink = hand.write(3, among=[0, 4, 5], pitch=80, pen=3, margin=0.3)
    for middle in range(14 + 40, ink.shape[1] - 14, 80):
        ink[:, middle + 2 : middle + 6] = 0
    return hand.shot(ink)


def number(hand):
    return hand.shot(hand.write(hand.rng.integers(2, 9)))


def close_number(hand):
    return hand.shot(hand.write(6, gap=(0.04, 0.2)))


def tight_number(hand):
    return scanned(hand.write(hand.rng.integers(2, 5), margin=0))


def touching(hand):
    return hand.shot(hand.write(2, gap=None))


def coloured(hand):
    colours = [(0.2, 0.3, 0.9), (0.95, 0.2, 0.2), (0.3, 0.8, 0.3), (1, 0.95, 0.2), (0.7,) * 3]
    return hand.shot(hand.write(4), colour=colours[hand.rng.integers(5)], grain=0.02)


def tilted_lines(hand):
    return hand.shot(hand.write(7, 5, 7, margin=1.6), tilt=hand.between(-10, 10))


def ruled(hand):
    ink = hand.write(5, 5, 4, pitch=70, margin=0.5)
    printed = hand.between(0.15, 0.8) * ruling(ink.shape, 70, int(hand.between(8, 24)))
    return hand.shot(ink, printed=printed, tilt=hand.between(-3, 3))


def grid(hand):
    ink = hand.write(5, 5, pen=4)
    printed = hand.between(0.1, 0.5) * ruling(ink.shape, 36, hand.rng.integers(36), True)
    return hand.shot(ink, printed=printed, tilt=hand.between(-3, 3))


def table_of_boxes(hand):
    ink = hand.write(*[5] * hand.rng.integers(1, 3), pitch=int(hand.between(62, 80)), margin=0)
    printed = ruling(np.add(ink.shape, 2), ink.shape[1] // 5, upright=True)
    ink, printed = np.pad(ink, (30, 32)), 0.8 * np.pad(printed, 30)
    return hand.shot(ink, printed=printed, tilt=hand.between(-3, 3))


def separate_boxes(hand):
    ink = hand.write(4, pitch=90, margin=0)
    box = np.pad(np.pad(np.zeros((68, 68)), 2, constant_values=0.8), 9)
    ink, printed = np.pad(ink, [(20, 20), (20, 110)]), np.pad(np.tile(box, 5), 20)
    return hand.shot(ink, printed=printed, tilt=hand.between(-3, 3))


def shadow(hand):
    ink = hand.write(4, 4)
    rows, columns = np.indices(ink.shape)
    away = columns - ink.shape[1] * hand.between(0.2, 0.8) + hand.between(-1, 1) * (rows - 100)
    away = np.abs(away) - 30 if hand.between(0, 1) < 0.5 else away  # a band, as of a finger
    shade = hand.between(0.2, 0.45) / (1 + np.exp(away / hand.between(1, 8)))
    return hand.shot(ink, light=1 - shade)


def on_a_table(hand):
    sheet = hand.shot(hand.write(*[4] * hand.rng.integers(1, 3), margin=1.2))
    wood = tuple(hand.rng.integers(30, 110, 3).tolist())
    table = Image.new("RGB", tuple(np.add(sheet.size, 70).tolist()), wood)
    table.paste(sheet, tuple(hand.rng.integers(0, 70, 2).tolist()))
    return table.rotate(hand.between(-7, 7), Image.Resampling.BILINEAR, fillcolor=wood)


def full_page(hand):
    """2,800 digits."""
    return hand.shot(hand.write(*[56] * 50, height=26, pen=0, gap=(0.3, 0.5)), tilt=0.5)


SINGLE = [photo, fine_pen, tight_crop, tight_crop_of_a_pen, shrunk, paling_ink, line_beside]
SINGLE += [one_on_a_grid, broken]
SEVERAL = [number, close_number, tight_number, touching, two_strokes, coloured, underlined]
SEVERAL += [tilted_lines, ruled, grid, table_of_boxes, separate_boxes, shadow, on_a_table]
