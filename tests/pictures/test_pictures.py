import json
from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from photos import photograph, write_photos
from PIL import ExifTags, Image, ImageDraw
from scipy import ndimage
from sklearn.linear_model import LogisticRegression

from digitlab.core.errors import DigitlabError
from digitlab.data.style import Style, centre_of_mass, cropped, mnist_style, stroke_width, style_of
from digitlab.pictures import preparation
from digitlab.pictures.pieces import spread
from digitlab.readers import picture_file


def prepare_picture(path, style):
    picture = picture_file.open_picture(path, preparation.WORKING_SIDE)
    image = preparation.prepare_picture(picture, style)
    return None if image is None else image / np.float32(255)


@pytest.fixture(scope="module")
def style(mnist):
    return style_of(mnist.images, np.flatnonzero(~mnist.is_test))


@pytest.fixture
def prepare(style, tmp_path):
    def save_and_prepare(picture, name="a.png", style=style, **options):
        picture.save(tmp_path / name, **options)
        return prepare_picture(tmp_path / name, style)

    return save_and_prepare


def seven(mode="L", paper="white", ink="black", size=(300, 300), pen=0.06, height=0.5):
    picture = Image.new(mode, size, paper)
    side = height * min(size)
    points = [(0.1 * size[0] + x * side, 0.2 * size[1] + y * side) for x, y in SEVEN]
    ImageDraw.Draw(picture).line(points, ink, round(pen * min(size)), joint="curve")
    return picture


SEVEN = [(0, 0), (0.7, 0), (0.25, 1)]


def likeness(one, other):
    return np.corrcoef(one.ravel(), other.ravel())[0, 1]


def test_style_of_mnist_and_ex3(style, ex3):
    assert (style.shape, style.dark_ink, style.box) == ((28, 28), False, 20)
    assert style.centre == pytest.approx((14, 14), abs=0.1)
    assert Style(**json.loads(json.dumps(asdict(style)))) == style
    assert style_of(ex3[0].reshape(-1, 20, 20)).box == pytest.approx(14.3, abs=1)


def test_style_of_empty_images_is_usable(prepare):
    empty = style_of(np.zeros((3, 8, 6), np.uint8))
    assert prepare(seven(), style=empty).shape == (8, 6)


def test_photos_score_as_well_as_the_originals(mnist, style, tmp_path):
    judge = LogisticRegression(C=0.05, tol=1e-2)
    judge.fit(mnist.images[:4000].reshape(-1, 784) / 255, mnist.labels[:4000])
    digits, labels = mnist.images[-300:], mnist.labels[-300:]
    paths = write_photos(digits, tmp_path, size=(120, 160), specks=2)
    prepared = np.array([prepare_picture(path, style) for path in paths])
    before = judge.score(digits.reshape(-1, 784) / 255, labels)
    assert judge.score(prepared.reshape(-1, 784), labels) >= before - 0.015


def test_an_image_in_the_training_form_is_unchanged(mnist, prepare):
    digit = mnist.images[0]
    for picture in (Image.fromarray(digit), Image.fromarray(~digit).convert("RGB")):
        np.testing.assert_array_equal(prepare(picture), digit / np.float32(255), strict=True)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda digit: digit // 2,
        lambda digit: np.roll(digit, 3, axis=1),
        lambda digit: np.pad(Image.fromarray(digit).resize((22, 22)), 3),
        lambda digit: digit // 4 * 3 + 60,
    ],
)
def test_the_size_alone_does_not_skip_the_preparation(mnist, prepare, spoil):
    digit = mnist.images[0]
    result = prepare(Image.fromarray(spoil(digit)))
    assert likeness(result, digit) > 0.9
    assert (result.min(), result.max()) == (0, 1)


def test_mnist_style_is_what_mnist_measures(style):
    constant = mnist_style()
    for name in ("paper", "ink", "box", "centre", "stroke"):
        assert getattr(constant, name) == pytest.approx(getattr(style, name), abs=0.05)


def test_a_dataset_in_the_style_keeps_its_bytes_and_others_are_brought_to_it(mnist, ex3, style):
    images = mnist.images[60000:]
    assert preparation.to_style(images, style) is images
    np.testing.assert_array_equal(preparation.to_style(~images, style), images)
    mixed = np.stack([images[0], images[1] // 2, 0 * images[2]])
    same, pale, blank = preparation.to_style(mixed, style)
    assert (same == images[0]).all() and pale.max() == 255 and not blank.any()
    small = ex3[0][:20].reshape(-1, 20, 20).swapaxes(1, 2).astype(np.float32)
    zeros = mnist.images[mnist.labels == 0][:20]
    assert np.mean(list(map(likeness, preparation.to_style(small, style), zeros))) > 0.85


@pytest.mark.parametrize("invert", [np.array, np.invert])
def test_a_fat_one_is_a_one(prepare, invert):
    one = np.tile(np.uint8([0, 0, 255, 255, 255, 255, 0, 0]), (8, 1))
    height, width = cropped(prepare(Image.fromarray(invert(one)))).shape
    assert height >= 19 and width <= 6


def test_which_folders_hold_photos(mnist):
    rng, digits = np.random.default_rng(0), mnist.images[:20]
    clean = [Image.fromarray(~digit).resize((100, 100)) for digit in digits]
    things = [Image.fromarray(rng.integers(256, size=(32, 32), dtype=np.uint8)) for _ in digits]
    photos = [photograph(digit, rng) for digit in digits]
    folders = [clean, things, photos, [*clean, seven()]]
    assert list(map(preparation.are_photos, folders)) == [False, False, True, True]


@given(st.integers(1, 70), st.integers(1, 70), st.integers(2, 256), st.integers(1, 9))
def test_any_picture_gives_an_image_or_none(height, width, levels, grain):
    values = np.random.default_rng(levels).integers(levels, size=(height, width))
    values = np.kron(values * (255 // (levels - 1)), np.ones((grain, grain)))[:height, :width]
    picture = Image.fromarray(values.astype(np.uint8))
    image = preparation.prepare_picture(picture, mnist_style())
    assert image is None or (image.shape == (28, 28) and image.any())


@given(st.integers(1, 30), st.integers(1, 30), st.integers(0, 20))
def test_spread_is_a_maximum_filter(height, width, reach):
    image = np.random.default_rng(reach).random((height, width))
    expected = ndimage.maximum_filter(image, 2 * reach + 1, mode="constant")
    np.testing.assert_array_equal(spread(image, reach), expected)


def test_polarity_follows_the_training_images(mnist, prepare):
    digit = mnist.images[0]
    assert likeness(prepare(Image.fromarray(255 - digit)), digit) > 0.9
    dark = style_of(255 - mnist.images[:200])
    assert dark.dark_ink
    assert likeness(prepare(seven(), style=dark), 1 - prepare(seven())) > 0.95


def in_shadow(picture):
    return Image.fromarray((np.asarray(picture) * np.repeat([1, 0.5], [90, 210])).astype(np.uint8))


def on_a_table(picture):
    table = Image.new("L", (420, 380), 60)
    table.paste(picture, (50, 30))
    return table


def with_specks(picture):
    for corner in [(280, 20), (250, 270), (5, 290), (150, 200)]:
        picture.paste(0, (*corner, corner[0] + 5, corner[1] + 5))
    return picture


def ruled(picture):
    values = np.array(picture)
    values[np.arange(300) % 40 < 3] //= 3
    return Image.fromarray(values // 2 + np.asarray(picture) // 2)


SEVENS = {
    "chalk": lambda: seven(paper=50, ink=230),
    "pencil": lambda: seven(paper=220, ink=180),
    "yellow ink": lambda: seven("RGB", ink="yellow"),
    "blue on yellow": lambda: seven("RGB", "yellow", "blue"),
    "black on transparent": lambda: seven("RGBA", (0, 0, 0, 0)),
    "white on transparent": lambda: seven("RGBA", (255, 255, 255, 0), "white"),
    "palette": lambda: seven("RGB", ink="red").convert("P"),
    "one bit": lambda: seven("1"),
    "16 bits": lambda: Image.fromarray(np.asarray(seven(ink=40)) * np.uint16(257)),
    "hard shadow": lambda: in_shadow(seven()),
    "on a table": lambda: on_a_table(seven()),
    "ruled paper": lambda: ruled(seven()),
    "specks": lambda: with_specks(seven()),
    "specks darker than the ink": lambda: with_specks(seven(ink=205)),
    "tight crop": lambda: seven().crop((30, 51, 145, 212)),
}


@pytest.mark.parametrize("kind", SEVENS)
def test_every_kind_of_picture_gives_the_same_digit(prepare, kind):
    assert likeness(prepare(SEVENS[kind]()), prepare(seven())) > 0.95


def test_binarizing_at_zero_gives_no_halo(prepare):
    image = prepare(seven())
    assert not (image > 0)[~ndimage.binary_dilation(image > 0.3, np.ones((3, 3)))].any()


def test_exif_rotation(prepare):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    sideways = seven().transpose(Image.Transpose.ROTATE_90)
    assert likeness(prepare(sideways, "a.jpg", exif=exif), prepare(seven())) > 0.98


@pytest.mark.parametrize(("size", "pen"), [((4000, 3000), 0.002), ((300, 300), 0.17)])
def test_thin_pen_and_fat_marker_get_the_usual_stroke_box_and_centre(prepare, style, size, pen):
    result = prepare(seven(size=size, pen=pen), "a.jpg")
    assert style.stroke[0] < stroke_width(result) < style.stroke[1]
    assert max(cropped(result).shape) == pytest.approx(20, abs=1)
    assert centre_of_mass(result) == pytest.approx(style.centre, abs=0.2)


@pytest.mark.parametrize("size", [(1, 1), (28, 28), (90, 60), (600, 800)])
@pytest.mark.parametrize("dark_ink", [True, False])
def test_bare_paper_is_blank(prepare, size, dark_ink):
    rng = np.random.default_rng(0)
    assert prepare(photograph(None, rng, size, dark_ink=dark_ink), "a.jpg") is None
    assert prepare(Image.new("L", size, 255 * dark_ink)) is None


def test_noise_specks_and_transparency_are_blank(prepare):
    rng = np.random.default_rng(0)
    assert prepare(Image.fromarray(rng.integers(256, size=(200, 200), dtype=np.uint8))) is None
    assert prepare(photograph(None, rng, specks=8), "a.jpg") is None
    assert prepare(in_shadow(Image.new("L", (300, 300), 240))) is None
    assert prepare(Image.new("RGBA", (50, 50))) is None


def test_unreadable_files_are_named(style, tmp_path, monkeypatch):
    seven().save(tmp_path / "big.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "big.png").read_bytes()[:200])
    (tmp_path / "text.png").write_text("no picture")
    for name, message in [("cut", "cut off"), ("text", "no picture"), ("gone", "No such file")]:
        with pytest.raises(DigitlabError, match=rf"{name}\.png: .*{message}"):
            prepare_picture(tmp_path / f"{name}.png", style)
    monkeypatch.setattr(picture_file, "MAX_MEGAPIXELS", 0.01)
    with pytest.raises(DigitlabError, match=r"big\.png: .*megapixels"):
        prepare_picture(tmp_path / "big.png", style)
