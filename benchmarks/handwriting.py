"""Score and time the packaged reader on made-up pictures: python -m benchmarks.handwriting

The pictures are the tests' scenes, which share no code with those that the reader was trained on.
Their digits are from MNIST's test part or, with --validation, the 5,000 that training leaves out.
"""

import sys
import time
from importlib import import_module
from pathlib import Path

import numpy as np

from digitlab import load_dataset, read
from digitlab.ocr.transcript import SURE

ROOT = Path(__file__).parents[1]
DIGITS = 200  # of each kind


def main():
    sys.path.append(str(ROOT / "tests/support"))
    scenes, mnist = import_module("scenes"), load_dataset(ROOT / "data/raw/mnist")
    rows = slice(55000, 60000) if "--validation" in sys.argv else mnist.is_test
    print("| kind | digits right | pictures right | sure | sure and wrong | seconds each |")
    print("|---|---|---|---|---|---|")
    for scene in [*scenes.SINGLE, *scenes.SEVERAL, scenes.full_page]:
        hand = scenes.Hand(mnist.images[rows], mnist.labels[rows], seed=0)
        pictures, texts = [], []
        while len("".join(texts)) < DIGITS:
            pictures.append(scene(hand))
            texts.append(hand.text)
        start = time.perf_counter()
        transcripts = list(map(read, pictures))
        seconds = (time.perf_counter() - start) / len(pictures)
        answers = [each.text for each in transcripts]
        digits_right = scenes.fraction_right(zip(answers, texts, strict=True))
        right = np.array(answers) == texts
        sure = np.array([each.probability >= SURE for each in transcripts])
        print(
            f"| {scene.__name__.replace('_', ' ')} | {digits_right:.1%} | "
            f"{right.mean():.0%} | {sure.mean():.0%} | {np.sum(sure & ~right)} | {seconds:.3f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
