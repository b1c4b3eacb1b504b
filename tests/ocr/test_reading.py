"""`digitlab.read` on made-up pictures, whose MNIST digits the reader was not trained on."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scenes
from hypothesis import given
from hypothesis import strategies as st
from photos import photograph
from PIL import ExifTags, Image, ImageDraw, ImageFont
from threadpoolctl import threadpool_info, threadpool_limits

from digitlab import DigitlabError, read
from digitlab.ocr.transcript import SURE
from reader.examples import glyphs_of
from reader.made_up import made_up_picture


@pytest.fixture
def hand(mnist):
    return scenes.Hand(mnist.images[60000:], mnist.labels[60000:], seed=0)


def made_up(texts):
    random = np.random.default_rng(0)
    return [made_up_picture(random, glyphs_of("validation"), text) for text in texts]


@pytest.mark.parametrize("scene", scenes.SINGLE + scenes.SEVERAL)
def test_each_kind_of_picture_is_read(hand, scene):
    pairs = []
    while sum(len(text) for _, text in pairs) < 80:
        pairs.append((read(scene(hand)).text, hand.text))
    assert scenes.fraction_right(pairs) >= (0.75 if scene is scenes.two_strokes else 0.9), pairs


def test_a_sheet_of_mnist_is_not_taken_for_ruling(mnist):
    images, labels = mnist.images[61000:61050], mnist.labels[61000:61050].reshape(5, 10)
    sheet = ~images[:, 2:-2, 2:-2].reshape(5, 10, 24, 24).swapaxes(1, 2).reshape(120, 240)
    text = " ".join("".join(map(str, row)) for row in labels)
    assert scenes.fraction_right([(read(sheet).text, text)]) >= 0.96


def test_a_page_is_read_in_order_with_each_digit_s_box(hand):
    ink = hand.write(*[12] * 8, height=36, pen=0, margin=8)
    found = read(hand.shot(ink, tilt=0))
    assert list(map(len, found.text.split())) == [12] * 8
    assert scenes.fraction_right([(found.text, hand.text)]) > 0.95
    assert [digit.line for digit in found.digits] == np.repeat(range(8), 12).tolist()
    boxed = np.zeros(ink.shape, bool)
    for left, top, right, bottom in (digit.box for digit in found.digits):
        boxed[top:bottom, left:right] = True
    assert ink[boxed].sum() > 0.97 * ink.sum() and boxed.sum() < 96 * 40 * 36


def above(upper, lower):
    width = max(upper.shape[1], lower.shape[1])
    return np.vstack([np.pad(ink, [(0, 0), (0, width - ink.shape[1])]) for ink in (upper, lower)])


@pytest.mark.parametrize(("large", "small", "digits"), [(70, 32, 4), (140, 36, 2), (400, 24, 6)])
def test_lines_of_different_sizes_are_all_read(hand, large, small, digits):
    heading, text = hand.write(3, among=[0, 3], height=large, pen=0, margin=0.4), hand.text
    ink = above(heading, hand.write(digits, among=[0, 3], height=small, pen=0))
    assert read(hand.shot(ink)).text == f"{text} {hand.text}"


def test_pale_writing_beside_dark_is_not_lost_in_silence(hand):
    ink = above(hand.write(3, among=[3], pen=0), 0.24 * hand.write(3, among=[3], pen=0))
    found = read(scenes.scanned(ink))
    assert found.text == "333 333" or (len(found.unread) >= 3 and found.probability < SURE)


def test_a_fine_pen_s_point_is_not_lost_in_silence(hand):
    ink = hand.write(2, among=[3], height=200, pen=4, gap=(0.5, 0.5), margin=0.3)
    gap = np.flatnonzero(~ink.any(axis=0)[70:-70]) + 70
    ink[-72:-67, int(gap.mean()) : int(gap.mean()) + 5] = 1
    found = read(scenes.scanned(ink))
    assert found.text == "3.3" or found.probability < SURE


def test_boxes_are_in_the_pixels_of_the_upright_full_size_photo(mnist, tmp_path):
    upright = Image.new("L", (2000, 3000), 220)
    upright.paste(0, (1200, 300), Image.fromarray(mnist.images[60000]).resize((560, 560)))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    upright.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "a.jpg", exif=exif)
    [digit] = read(tmp_path / "a.jpg").digits
    assert digit.label == "7"
    assert digit.box == pytest.approx(upright.point(lambda grey: grey < 150).getbbox(), abs=40)


def test_every_form_of_a_picture_gives_the_same_text(hand, tmp_path):
    picture = scenes.number(hand)
    picture.save(file := tmp_path / "a.png")
    rgb, grey = np.asarray(picture), np.asarray(picture.convert("L"))
    assert read(file) == read(str(file)) == read(picture) == read(rgb) == read(rgb / 255)
    forms = [grey, ~grey, grey[..., None], grey.tolist(), grey * np.uint16(257), grey > 110]
    forms += [picture.convert("RGBA"), np.asarray(picture.convert("RGBA")), picture.convert("P")]
    assert {read(form).text for form in forms} == {read(file).text} == {hand.text}


@pytest.mark.parametrize(
    "bad", [None, b"x", np.zeros(9), np.zeros((0, 5)), np.zeros((3, 9, 9)), np.full((9, 9), np.nan)]
)
def test_what_is_no_picture_is_one_clear_error(bad):
    with pytest.raises(DigitlabError, match="a picture"):
        read(bad)


@pytest.mark.parametrize("text", ["3.3", "3,3", "-33"])
def test_a_mark_is_in_the_text_or_the_answer_is_not_sure(hand, text):
    found = []
    for height in range(24, 84, 5):
        ink = hand.write(2, among=[3], height=height, pen=height / 14, gap=(0.45, 0.45))
        picture, foot = Image.fromarray(np.uint8(255 * ink)), len(ink) - 1.1 * height
        gap = height + np.flatnonzero(~ink.any(axis=0)[height:-height]).mean()
        stroke = {
            "3.3": [(gap - height / 24, foot), (gap + height / 24, foot)],
            "3,3": [(gap + height / 20, foot), (gap - height / 20, foot + height / 3)],
            "-33": [(0.3 * height, len(ink) / 2), (0.75 * height, len(ink) / 2)],
        }[text]
        ImageDraw.Draw(picture).line(stroke, fill=255, width=round(height / 12))
        found.append(read(hand.shot(np.asarray(picture) / 255)))
    assert all(each.text == text or each.probability < SURE for each in found)
    assert sum(each.text == text for each in found) >= 9


def test_marks_are_seldom_lost_on_hard_pictures_where_they_may_run_into_a_digit():
    texts = ["3.14", "-27", "1,500", "0.5", "-8.25", "60,9"] * 15
    found = [read(each.picture) for each in made_up(texts)]
    assert np.mean([each.text == text for each, text in zip(found, texts, strict=True)]) > 0.65
    assert sum(each.text.isdigit() and each.probability >= SURE for each in found) <= 2


def test_letters_and_blots_are_a_question_mark_and_never_sure():
    pictures = [Image.new("L", (90, 90), 230) for _ in range(13)]
    for letter, picture in zip("AEHKMNRWXkmw", pictures, strict=False):
        ImageDraw.Draw(picture).text((45, 45), letter, font=ImageFont.load_default(60), anchor="mm")
    ImageDraw.Draw(pictures[-1]).ellipse((20, 20, 70, 70), fill=0)
    found = list(map(read, pictures))
    assert [each.text for each in found] == ["?"] * 13
    assert max(each.probability for each in found) < SURE


def test_blank_paper_is_blank_with_a_probability(hand):
    cell = np.pad(np.full((40, 40), 170, np.uint8), 2, constant_values=40)
    grid = hand.shot(
        np.zeros((200, 300)), printed=0.4 * scenes.ruling((200, 300), 30, upright=True)
    )
    for picture in cell, grid, photograph(None, hand.rng), np.full((1, 1), 255):
        found = read(picture)
        assert (found.text, found.digits) == ("", ()) and found.probability >= SURE
    assert np.mean([read(each.picture).text == "" for each in made_up([""] * 60)]) > 0.93


def test_ink_that_is_left_unread_lowers_the_probability(hand):
    ink = hand.write(4, among=[3], pen=0, margin=4)
    picture = scenes.scanned(ink)
    assert read(picture).probability >= SURE
    ImageDraw.Draw(picture).line([(200, 30), (240, 30)], fill=0, width=4)
    found = read(picture)
    assert found.text == "3333" and found.probability < SURE
    assert found.unread == (pytest.approx((200, 29, 241, 33), abs=2),)


def test_the_probability_is_that_of_the_whole_text():
    pictures = made_up([None] * 600)
    found = [read(each.picture) for each in pictures]
    right = np.array([a.text == b.text for a, b in zip(found, pictures, strict=True)])
    probabilities = np.array([each.probability for each in found])
    numbers = np.array(["?" not in each.text for each in found])
    assert probabilities[numbers].mean() == pytest.approx(right[numbers].mean(), abs=0.07)
    assert right[probabilities >= SURE].mean() > 0.95 and np.mean(probabilities >= SURE) > 0.35


def test_reading_from_several_threads_leaves_blas_as_it_was(hand):
    pictures = [scenes.photo(hand) for _ in range(6)]
    in_turn = [read(picture).probability for picture in pictures]
    with threadpool_limits(2), ThreadPoolExecutor(3) as pool:
        before = threadpool_info()
        side_by_side = [each.probability for each in pool.map(read, pictures)]
        assert side_by_side == pytest.approx(in_turn, rel=1e-4)
        assert threadpool_info() == before


@given(st.integers(1, 70), st.integers(1, 70), st.integers(2, 256), st.integers(1, 9))
def test_any_picture_gets_an_answer(height, width, levels, grain):
    values = np.random.default_rng(levels).integers(levels, size=(height, width))
    values = np.kron(values * (255 // (levels - 1)), np.ones((grain, grain)))[:height, :width]
    found = read(values)
    assert 0 <= found.probability <= min([1, *(digit.probability for digit in found.digits)])
    for left, top, right, bottom in (digit.box for digit in found.digits):
        assert 0 <= left < right <= width and 0 <= top < bottom <= height


def test_reading_imports_no_learner_and_no_compiler(hand, tmp_path):
    """So an edit to a formula, even one that does not parse, cannot reach the reader."""
    scenes.number(hand).save(tmp_path / "a.png")
    command = [sys.executable, "-X", "importtime", "-m", "digitlab", "read", "a.png"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert f"a.png,{hand.text}," in done.stdout and "digitlab.ocr.recognizer" in done.stderr
    assert "digitlab.models" not in done.stderr and "llvmlite" not in done.stderr
