"""`digitlab read`: the packaged reader on picture files and folders of them."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from digitlab.core.errors import DigitlabError
from digitlab.ocr.parallel import on_all_cores
from digitlab.ocr.reading import read
from digitlab.ocr.recognizer import CLASSES
from digitlab.readers import Hints, files_under, is_picture
from digitlab.serving.findings import Answer, Findings, Seen, probability_text
from digitlab.serving.scoring import score_note, true_labels

T = TypeVar("T")


def read_files(paths: list[Path], hints: Hints) -> Findings:
    """Read every picture. One that cannot be opened is an error, and the others are still read."""
    found = Findings()
    given = [pictures_in(path) if path.is_dir() else [path] for path in paths]
    transcripts = for_each_picture(read, [file for files in given for file in files], found.errors)
    for path, files in zip(paths, given, strict=True):
        if not files:
            found.errors.append(f"{path}: the folder has no pictures.")
        opened = [file for file in files if file in transcripts]
        for file in opened:
            name, transcript = str(file), transcripts[file]
            probability = probability_text(transcript.probability)
            found.answers.append(Answer(name, transcript.text, probability))
            found.seen.append(Seen(name, transcript))
            found.remark_on(name, transcript)
        is_scored = path.is_dir() and opened
        if is_scored and (truth := true_labels(path, opened, hints, CLASSES, True, found.notes)):
            texts = [transcripts[file].text for file in opened]
            found.notes.append(f"{path}: {score_note(texts, truth)}")
    return found


def as_json(found: Findings) -> str:
    """A list with an object for each picture, one to a line."""
    objects = [
        {
            "input": name,
            "text": transcript.text,
            "probability": round(transcript.probability, 4),
            "digits": [
                digit._asdict() | {"probability": round(digit.probability, 4)}
                for digit in transcript.digits
            ],
            "unread": transcript.unread,
        }
        for name, transcript, *_ in found.seen
        if transcript is not None
    ]
    return "[" + ",\n ".join(map(json.dumps, objects)) + "]\n"


def pictures_in(folder: Path) -> list[Path]:
    return [file for file in files_under(folder) if is_picture(file)]


def for_each_picture(
    work: Callable[[Path], T], files: list[Path], errors: list[str]
) -> dict[Path, T]:
    """Do the work on all cores. A file that fails has no result, and its error joins `errors`."""

    def attempt(file: Path) -> T | DigitlabError:
        try:
            return work(file)
        except DigitlabError as error:
            return error

    outcomes = on_all_cores(attempt, files)
    errors += [str(each) for each in outcomes if isinstance(each, DigitlabError)]
    pairs = zip(files, outcomes, strict=True)
    return {file: each for file, each in pairs if not isinstance(each, DigitlabError)}
