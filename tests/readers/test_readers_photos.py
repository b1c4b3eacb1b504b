"""Folders of photos, and the picture files that phones make."""

import sys

import numpy as np
import pandas as pd
import pillow_heif
import pytest
from PIL import Image
from test_readers import assert_same, save_pictures, some_digits

from digitlab.core.errors import DigitlabError
from digitlab.data.dataset import Dataset
from digitlab.data.style import mnist_style
from digitlab.pictures.preparation import WORKING_SIDE, prepare_picture
from digitlab.readers import Hints, load_dataset, read_source
from digitlab.readers.picture_file import as_viewed, open_picture


@pytest.fixture(scope="module")
def digits(mnist):
    return some_digits(mnist)


def photo(image, size):
    """Dark ink on grey paper."""
    return Image.fromarray(190 - np.pad(image, 10) // 2).resize(size, Image.Resampling.BILINEAR)


def likeness(first, second):
    return np.corrcoef(first.ravel(), second.ravel())[0, 1]


def test_photos_are_prepared_as_for_predicting_and_the_dataset_records_it(digits, tmp_path):
    x, y = digits[0][:20:2], digits[1][:20:2]
    for image, digit in zip(x, y, strict=True):
        (tmp_path / f"photos/{digit}").mkdir(parents=True)
        photo(image, (300 + digit, 300)).save(tmp_path / f"photos/{digit}/a.jpg")
    dataset = load_dataset(tmp_path / "photos")
    for row, image in enumerate(dataset.images):
        picture = open_picture(tmp_path / f"photos/{row}/a.jpg", WORKING_SIDE)
        np.testing.assert_array_equal(image, prepare_picture(picture, mnist_style()), strict=True)
    assert likeness(dataset.images, x) > 0.8 and "prepared" in dataset.notes[0]
    dataset.save(tmp_path)
    assert Dataset.open(tmp_path).style() == mnist_style()
    assert load_dataset(tmp_path / "photos", shape=[16, 16]).images.shape == (10, 16, 16)

    photo(0 * x[0], (300, 200)).save(tmp_path / "photos/3/blank.jpg")
    with pytest.raises(DigitlabError, match=r"blank\.jpg: no ink"):
        load_dataset(tmp_path / "photos")


def test_equal_pictures_are_only_resized_and_the_dataset_records_it(digits, tmp_path):
    for split in ("test", "train"):
        save_pictures(tmp_path / "scans" / split, *digits)
    load_dataset(tmp_path / "scans", shape=[12, 16]).save(tmp_path)
    dataset = Dataset.open(tmp_path)
    assert dataset.images.shape[1:] == (12, 16) and dataset.prepared_to is None
    assert dataset.style().resized_from == (28, 28)


def test_a_table_that_contradicts_the_folders_must_be_chosen_or_declined(digits, tmp_path):
    x, y = digits
    batches = np.repeat(["april", "may"], 15)
    save_pictures(tmp_path, x, batches)
    table = pd.DataFrame({"file": [f"{row:03}.png" for row in range(30)], "label": y})
    table.to_csv(tmp_path / "labels.csv")
    with pytest.raises(DigitlabError, match="otherwise than their folders"):
        load_dataset(tmp_path)
    assert (load_dataset(tmp_path, label_column="label").labels == y).all()
    assert (load_dataset(tmp_path, label_column="none").labels == batches).all()
    table[1:].to_csv(tmp_path / "labels.csv")
    with pytest.raises(DigitlabError, match=r"april/000\.png is not labelled in the table"):
        load_dataset(tmp_path, label_column="label")


def test_a_table_that_names_no_picture_does_not_leave_one_class(digits, tmp_path):
    save_pictures(tmp_path, digits[0], ["images"] * 30)
    np.savetxt(tmp_path / "labels.csv", digits[1], "%d")
    with pytest.raises(DigitlabError, match=r"no labels.*CSV of names and labels"):
        load_dataset(tmp_path)


def test_heic_is_turned_upright_and_needs_the_extra(digits, tmp_path, monkeypatch):
    upright = photo(digits[0][4], (96, 128)).convert("RGB")
    (exif := Image.Exif())[0x0112] = 6
    stored = pillow_heif.from_pillow(upright.transpose(Image.Transpose.ROTATE_90))
    stored.save(tmp_path / "a.heic", exif=exif.tobytes())
    assert likeness(np.array(open_picture(tmp_path / "a.heic")), np.array(upright)) > 0.99
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(DigitlabError, match=r"a\.heic: this needs an extra\. .*formats"):
        open_picture(tmp_path / "a.heic")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", [(12_000, 9_000), (16_320, 12_240)])
def test_jpegs_of_108_and_200_megapixels(digits, tmp_path, size):
    (tmp_path / "2").mkdir()
    small = photo(digits[0][4], (480, 480)).crop((0, 60, 480, 420))
    small.resize(size, Image.Resampling.NEAREST).save(tmp_path / "2/a.jpg")
    assert likeness(load_dataset(tmp_path).images, digits[0][4]) > 0.8


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "P", "I;16"])
def test_as_viewed_gives_what_open_picture_does_and_leaves_its_argument(digits, tmp_path, mode):
    (exif := Image.Exif())[0x0112] = 6
    photo(digits[0][4], (30, 40)).convert(mode).save(tmp_path / "a.png", exif=exif)
    with Image.open(tmp_path / "a.png") as picture:
        viewed = as_viewed(picture)
        assert (picture.size, picture.mode, picture.getexif()[0x0112]) == ((30, 40), mode, 6)
    assert viewed.size == (40, 30) and viewed.mode in ("L", "RGB", "F")
    np.testing.assert_array_equal(viewed, open_picture(tmp_path / "a.png"))


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
def test_a_picture_of_fewer_than_16_bits_is_not_faint(digits, bits):
    deep = np.rint(digits[0][4] / 255 * (2**bits - 1)).astype(np.uint16)
    np.testing.assert_allclose(as_viewed(Image.fromarray(deep)), digits[0][4], atol=0.2)


@pytest.mark.parametrize("name", ["a.tif", "a.gif"])
def test_several_pages_are_not_opened_as_one_picture(digits, tmp_path, name):
    first, *others = map(Image.fromarray, digits[0][:3])
    first.save(tmp_path / name, save_all=True, append_images=others)
    with pytest.raises(DigitlabError, match=rf"{name}: it has several pages"):
        open_picture(tmp_path / name)


def test_each_page_of_a_tiff_is_an_image_of_a_dataset(digits, tmp_path):
    x, y = digits[0][:20], digits[1][:20]
    for digit in range(10):
        (tmp_path / str(digit)).mkdir()
        first, second = map(Image.fromarray, x[y == digit])
        thumbnail = first.resize((7, 7))
        thumbnail.encoderinfo = {"tiffinfo": {254: 1}}
        first.save(tmp_path / f"{digit}/a.tif", save_all=True, append_images=[thumbnail, second])
    dataset = load_dataset(tmp_path)
    assert_same(dataset, x, y)
    assert dataset.origins.of(7) == ("3/a.tif", 1)
    assert len(read_source(tmp_path / "3/a.tif", Hints()).dataset) == 2


def test_a_dataset_of_12_bits_in_16_needs_its_range(digits, tmp_path):
    x, y = digits[0][:20], digits[1][:20]
    save_pictures(tmp_path, x, y, convert=lambda image: np.rint(image / 255 * 4095).astype("u2"))
    Image.fromarray(x[0]).save(tmp_path / "0/000.png")  # one of 8 bits among them
    with pytest.raises(DigitlabError, match=r"0 to 4095.* Set pixel_range to 4095,"):
        load_dataset(tmp_path)
    assert_same(load_dataset(tmp_path, pixel_range=4095), x, y)


def test_a_dark_picture_of_16_bits_keeps_the_scale_of_its_dataset(digits, tmp_path):
    x, y = digits[0].copy(), digits[1]
    x[0] //= 20
    save_pictures(tmp_path / "all", x[:20], y[:20], convert=lambda image: image * np.uint16(257))
    assert_same(load_dataset(tmp_path), x[:20], y[:20])


@pytest.mark.parametrize("as_photos", [False, True])
@pytest.mark.parametrize(("name", "blanks"), [("10", 2), ("empty_cell", 1)])
def test_a_class_may_be_blank(digits, tmp_path, as_photos, name, blanks):
    x = digits[0][:7].copy()
    x[-blanks:] = 0
    convert = (lambda image: np.asarray(photo(image, (90, 90)))) if as_photos else np.asarray
    save_pictures(tmp_path, x, [0, 0, 1, 1, name, name, name], convert=convert)
    dataset = load_dataset(tmp_path)
    assert bool(dataset.prepared_to) == as_photos
    assert dataset.images.any(axis=(1, 2)).tolist() == x.any(axis=(1, 2)).tolist()
