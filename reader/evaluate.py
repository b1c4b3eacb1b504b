"""The stage that scores the reader on made-up pictures: python -m reader.evaluate

Their MNIST digits are the 5,000 that training leaves out, so this is where settings are chosen.
"""

from typing import Any

import numpy as np

from digitlab.core.files import write_json
from digitlab.core.seeds import stream
from digitlab.ocr.reading import read
from digitlab.ocr.recognizer import MARKS, NOT_A_DIGIT
from digitlab.ocr.transcript import SURE, Transcript
from reader import settings
from reader.examples import glyphs_of
from reader.made_up import made_up_picture

_PROBABILITY_BINS = [0, 0.3, 0.6, 0.8, SURE, 0.97, 0.99]


def kind_of(text: str) -> str:
    """The name under which pictures of this text are scored together."""
    if NOT_A_DIGIT in text:
        return "with a non-digit"
    if any(mark in text for mark in MARKS):
        return "with a mark"
    return {0: "blank", 1: "one digit"}.get(len(text), "several digits")


def scores(texts: list[str], transcripts: list[Transcript]) -> dict[str, Any]:
    """The scores of each kind of picture, and how often each range of probability is right."""
    right = np.array([each.text == text for each, text in zip(transcripts, texts, strict=True)])
    probabilities = np.array([each.probability for each in transcripts])
    kinds, sure = np.array(list(map(kind_of, texts))), probabilities >= SURE
    by_kind = {
        kind: {
            "pictures": rows.sum(),
            "right": right[rows].mean().round(3),
            "sure": sure[rows].mean().round(3),
            "sure_and_wrong": (sure & ~right)[rows].sum(),
        }
        for kind in sorted(set(kinds.tolist()))
        for rows in [kinds == kind]
    }
    # An answer with a ? is never sure, however plainly its ink is no digit.
    numbers = np.array([NOT_A_DIGIT not in each.text for each in transcripts])
    bins = np.digitize(probabilities, _PROBABILITY_BINS) - 1
    calibration = {
        f"from {low}": {
            "pictures": rows.sum(),
            "probability": probabilities[rows].mean().round(3),
            "right": right[rows].mean().round(3),
        }
        for index, low in enumerate(_PROBABILITY_BINS)
        if (rows := numbers & (bins == index)).any()
    }
    return by_kind | {"calibration": calibration}


def main() -> None:
    params = settings.read_params()
    random, glyphs = stream(params["seed"], "evaluate"), glyphs_of("validation")
    made = [made_up_picture(random, glyphs) for _ in range(params["evaluate"]["pictures"])]
    transcripts = [read(each.picture) for each in made]
    write_json(settings.METRICS, scores([each.text for each in made], transcripts))


if __name__ == "__main__":
    main()
