"""What `digitlab read` and `digitlab predict` found: their answers, and the remarks on them."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from digitlab.core.errors import listed
from digitlab.core.files import Array, csv_text
from digitlab.ocr.recognizer import NOT_A_DIGIT
from digitlab.ocr.transcript import SURE, Transcript

PREVIEWED = 100  # inputs


class Answer(NamedTuple):
    """A row of the CSV. A blank picture has an empty label."""

    input: str
    label: object
    probability: str


class Seen(NamedTuple):
    """What the preview shows of one input."""

    input: str
    transcript: Transcript | None  # None for an image that was taken as it is
    images: Array | None = None  # as a model got them
    labels: tuple[str, ...] = ()  # that model's, for each image


@dataclass
class Findings:
    answers: list[Answer] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)  # any of these makes the exit status 1
    notes: list[str] = field(default_factory=list)
    seen: list[Seen] = field(default_factory=list)

    def csv(self) -> str:
        return csv_text([Answer._fields, *self.answers])

    def remark_on(self, name: str, transcript: Transcript) -> None:
        """Say so if a picture is blank, has ink that is no digit, or was not read for sure."""
        text = transcript.text
        if any(digit.label == NOT_A_DIGIT for digit in transcript.digits):
            self.errors.append(
                f"{name}: the ink at {NOT_A_DIGIT} in {_shortened(text)} is no digit. "
                "Crop it away, or write the digits apart."
            )
        elif transcript.probability < SURE:
            answer = f"of {_shortened(text)}" if text else "that it is blank"
            probability = f"probability {math.floor(100 * transcript.probability) / 100:.2f}"
            self.notes.append(f"{name}: unsure {answer} ({probability}).{_doubts(transcript)}")
        elif not text:
            self.notes.append(f"{name} is blank.")


def probability_text(probability: float) -> str:
    """The CSV's cell. It is empty for NaN, which stands for a model that gives no probability."""
    return "" if math.isnan(probability) else f"{probability:.4f}"


def _doubts(transcript: Transcript) -> str:
    """Sentences that name the doubtful digits and count the unread marks.

    Each sentence starts with a space, so that the result can be appended to a note.
    """
    sentences = ""
    doubtful = [
        f"{place} ({digit.label})"
        for place, digit in enumerate(transcript.digits, 1)
        if digit.probability < SURE
    ]
    if doubtful and len(transcript.digits) > 1:
        sentences += f" Check digit {listed(doubtful)}."
    if count := len(transcript.unread):
        marks = f"{count:,} marks were" if count > 1 else "1 mark was"
        sentences += f" {marks} not taken for a digit; --preview shows where."
    return sentences


def _shortened(text: str) -> str:
    return text if len(text) <= 40 else f"{text[:40]} ..."
