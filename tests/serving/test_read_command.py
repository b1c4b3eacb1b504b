"""`digitlab read`, in a folder that is no project."""

import csv
import json
import subprocess
import sys

import numpy as np
import pytest
import scenes
from PIL import Image, ImageDraw

from digitlab import read
from digitlab.readers import Hints
from digitlab.serving.reading_files import read_files


@pytest.fixture
def number(mnist):
    """Draws a text with MNIST's test digits."""
    hand = scenes.Hand(mnist.images[60000:60100], mnist.labels[60000:60100], seed=1)

    def draw(text, file):
        rows = [np.flatnonzero(hand.labels == int(digit))[0] for digit in text]
        file.parent.mkdir(parents=True, exist_ok=True)
        hand.shot(scenes.written([hand.images[rows]], hand.rng)).save(file)

    return draw


def run(folder, *arguments):
    command = [sys.executable, "-m", "digitlab", "read", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_csv_remarks_preview_and_exit_status(number, tmp_path):
    number("0472", tmp_path / "=a.png")
    Image.new("L", (80, 60), 200).save(tmp_path / "blank.png")
    blot = Image.new("L", (80, 80), 200)
    ImageDraw.Draw(blot).ellipse((15, 15, 65, 65), fill=0)
    blot.save(tmp_path / "blot.png")
    (tmp_path / "broken.png").write_text("no picture")
    (tmp_path / "empty").mkdir()
    names = "=a.png", "broken.png", "blank.png", "blot.png", "empty"
    done = run(tmp_path, *names, "--preview", "seen.png")
    header, *rows = csv.reader(done.stdout.splitlines())
    assert header == ["input", "label", "probability"]
    assert [row[:2] for row in rows] == [["'=a.png", "0472"], ["blank.png", ""], ["blot.png", "?"]]
    assert [float(row[2]) >= 0.9 for row in rows] == [True, True, False]
    assert done.returncode == 1 and "=a.png" not in done.stderr and "Traceback" not in done.stderr
    for remark in "blank.png is blank", "error: broken.png", "error: blot.png", "error: empty":
        assert remark in done.stderr
    red, _, blue = np.asarray(Image.open(tmp_path / "seen.png"), int).transpose(2, 0, 1)
    assert np.sum(blue - red > 150) > 400 and np.sum(red - blue > 150) > 100  # both kinds of box


def test_json_has_what_the_library_gives(number, tmp_path):
    number("107", tmp_path / "a.jpg")
    done = run(tmp_path, "a.jpg", "--format", "json")
    [found], expected = json.loads(done.stdout), read(tmp_path / "a.jpg")
    assert (done.returncode, done.stderr) == (0, "")
    assert (found["input"], found["text"]) == ("a.jpg", "107")
    assert found["probability"] == pytest.approx(expected.probability, abs=1e-4)
    assert [tuple(digit["box"]) for digit in found["digits"]] == [d.box for d in expected.digits]


def test_each_picture_below_the_sure_probability_is_named(mnist, tmp_path):
    hand = scenes.Hand(mnist.images[60000:], mnist.labels[60000:], seed=0)
    for index in range(12):
        scenes.two_strokes(hand).save(tmp_path / f"{index:02}.png")
    found = read_files([tmp_path], Hints())
    unsure = {answer.input for answer in found.answers if float(answer.probability) < 0.9}
    assert 0 < len(unsure) < 12
    assert {remark.split(": ")[0] for remark in found.notes + found.errors} == unsure


def test_folders_and_a_table_both_label_pictures(number, tmp_path):
    for folder, text in ("12", "12"), ("12", "17"), ("7", "7"), ("007", "007"), ("other", "4"):
        number(text, tmp_path / "folders" / folder / f"{text}.png")
        number(text, tmp_path / "table" / f"p{text}.png")
    rows = "File;Label", "p12.png;12", "p17.png;12", "p7.png;7", "p007.png;007"
    (tmp_path / "table/labels.csv").write_text("\n".join(rows))
    by_folders, by_table = read_files([tmp_path / "folders", tmp_path / "table"], Hints()).notes[
        -2:
    ]
    assert "accuracy 0.7500 on 4 images. Not scored: 1 of classes" in by_folders
    assert "accuracy 0.7500 on 4 images. Not scored: 1 without a label" in by_table
    assert "folders' names" in by_folders and "the table" in by_table


@pytest.mark.parametrize(
    ("table", "hint", "note"),
    [
        (b"file,label\na.png,12.0\n", None, "accuracy 1.0000"),
        (b"file,amount,writer\na.png,12,Ann\n", "amount", "accuracy 1.0000"),
        (b"file,amount,writer\na.png,12,Ann\n", None, "label_column=NAME"),
        (b"file,label\na.png,12\n", "lable", "label_column=NAME"),
        ("file,label\na.png,12\n".encode("utf-16"), None, "not scored"),
    ],
)
def test_a_table_scores_or_says_why_not_and_the_answers_stay(number, tmp_path, table, hint, note):
    number("12", tmp_path / "a.png")
    (tmp_path / "labels.csv").write_bytes(table)
    found = read_files([tmp_path], Hints(label_column=hint))
    assert found.answers[0].label == "12" and note in found.notes[-1] and not found.errors
