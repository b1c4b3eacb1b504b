"""Files whose meaning rests on their writer's conventions are read rightly, or ask for a hint."""

import io
import json
import tarfile
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
from PIL import Image
from sklearn.datasets import dump_svmlight_file
from test_readers import NAMES, TRAIN, assert_same, first, frame, some_digits
from test_readers_forms import SPLITS, flat, png

from digitlab.core.errors import DigitlabError
from digitlab.readers import Hints, archives, load_dataset, read_source


@pytest.fixture(scope="module")
def digits(mnist):
    return some_digits(mnist)


@pytest.mark.parametrize("first_index", [0, 1])
def test_libsvm_says_where_its_indices_start_or_needs_the_hint(digits, tmp_path, first_index):
    x, y = digits[0].copy(), digits[1]
    x[0] = 0  # its line has a label alone
    file = str(tmp_path / "a.svm")

    def write(images, **options):
        dump_svmlight_file(flat(images) * 1.0, y, file, zero_based=not first_index, **options)

    write(x)
    with pytest.raises(DigitlabError, match=r"a\.svm: .* Set first_index to 0 if scikit-learn"):
        load_dataset(file)
    assert_same(load_dataset(file, first_index=first_index), x, y)
    write(x, comment="Digits")
    assert_same(load_dataset(file), x, y)
    write(x[:, :, 4:24])
    assert_same(load_dataset(file, first_index=first_index, shape=[28, 20]), x[:, :, 4:24], y)
    x[1, [0, -1], [0, -1]] = 9  # an index of 0 or of 784 leaves no doubt
    write(x)
    assert_same(load_dataset(file), x, y)


def write_parquet(file, images, labels, names=None, column="label"):
    pictures = [{"bytes": png(image), "path": f"{row}.png"} for row, image in enumerate(images)]
    features = {"img": {"_type": "Image"}, column: {"names": names, "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})} if names else None
    file.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"img": pictures, column: labels}, metadata=metadata), file)


@pytest.mark.parametrize("column", ["label", "character"])
def test_hugging_face_labels_are_their_names_and_minus_one_is_none(digits, tmp_path, column):
    x, y = (values[np.isin(digits[1], [3, 8])] for values in digits)
    write_parquet(tmp_path / "train.parquet", x, (y == 8) * 1, ["3", "8"], column)
    write_parquet(tmp_path / "test.parquet", x[:2], [-1, -1], ["3", "8"], column)
    dataset = load_dataset(tmp_path)
    assert_same(dataset, x, y)
    assert dataset.notes == ("The images without labels (test.parquet) were left out.",)


def test_one_hugging_face_label_of_minus_one_is_an_error(digits, tmp_path):
    write_parquet(tmp_path / "a.parquet", digits[0][:3], [0, -1, 1], ["3", "8"])
    with pytest.raises(DigitlabError, match="image 2 has no label"):
        load_dataset(tmp_path)


@pytest.mark.parametrize(
    "pattern",
    [
        "data/{split}-{shard:05}-of-00002-4f2a{shard}c.parquet",
        "default/{split}/{shard:04}.parquet",
        "{split}/part-{shard:05}-7c1e-c000.snappy.parquet",
    ],
)
def test_shards_are_joined(digits, tmp_path, pattern):
    x, y = digits
    shards = {("train", 0): np.s_[:9], ("train", 1): np.s_[9:TRAIN], ("test", 0): np.s_[TRAIN:]}
    for (split, shard), rows in shards.items():
        file = tmp_path / pattern.format(split=split, shard=shard)
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("wb") as stream:  # the content tells the format, and this is read sooner
            np.savez(stream, X=x[rows], y=y[rows])
    assert_same(load_dataset(tmp_path), x, y, test_images=10)


def test_two_versions_of_a_shard_are_not_joined(digits, tmp_path):
    for version in ("ab12", "cd34"):
        write_parquet(tmp_path / f"train-00000-of-00001-{version}.parquet", *digits)
    with pytest.raises(DigitlabError, match="cannot make one dataset"):
        load_dataset(tmp_path)


COLOUR_LAYOUTS = {
    "Keras": lambda rgb: rgb,
    "floats": lambda rgb: rgb / 255,
    "PyTorch": lambda rgb: rgb.transpose(0, 3, 1, 2),
    "MATLAB": lambda rgb: rgb.transpose(1, 2, 3, 0),
    "RGBA": lambda rgb: np.insert(rgb, 3, 255, axis=3),
}


@pytest.mark.parametrize("layout", COLOUR_LAYOUTS)
def test_colour_arrays_become_grey_as_pictures_do(digits, tmp_path, layout):
    x, y = np.pad(digits[0], [(0, 0), (2, 2), (2, 2)]), digits[1]
    rgb = np.stack([x, x // 2, x // 3], axis=-1)
    grey = np.array([Image.fromarray(image).convert("L") for image in rgb])
    np.savez(tmp_path / "a.npz", images=COLOUR_LAYOUTS[layout](rgb), labels=y)
    np.save(tmp_path / "a.npy", COLOUR_LAYOUTS[layout](rgb))
    dataset = load_dataset(tmp_path / "a.npz")
    assert_same(dataset, grey, y)
    assert dataset.notes == ("The colour images were made grey.",)
    np.testing.assert_array_equal(read_source(tmp_path / "a.npy", Hints()).dataset.images, grey)


PAIRS = {
    "A and L": lambda x, y: {"A": flat(x), "L": y, "n": len(x), "mean": flat(x).mean(axis=0)},
    "in columns": lambda x, y: {"values": flat(x).T / 255, "codes": y[None] * 1.0},
    "X and L": lambda x, y: {"X": x.transpose(1, 2, 0), "L": np.eye(10)[y]},
    "A and y": lambda x, y: {"A": x, "y": y, "writer": y[::-1]},
    "with copies": lambda x, y: {"X": x, "y": y, "Xtr": x[:9], "ytr": y[:9], "te": y[9:]},
    "numbered": lambda x, y: {"A1": x[:TRAIN], "L1": y[:TRAIN], "A2": x[TRAIN:], "L2": y[TRAIN:]},
}


@pytest.mark.parametrize("form", PAIRS)
def test_a_matrix_and_a_vector_of_its_length_need_no_names(digits, tmp_path, form):
    scipy.io.savemat(tmp_path / "a.mat", PAIRS[form](*digits))
    assert_same(load_dataset(tmp_path), *digits)


@pytest.mark.parametrize(
    "names",
    ["A_train L_train A_test L_test", "Xtr Ytr Xte Yte", "trA trL testA testL", "Atr Ltr Ate Lte"],
)
@pytest.mark.parametrize("cut", [15, TRAIN])
def test_such_a_pair_for_each_part(digits, tmp_path, names, cut):
    x, y = digits
    arrays = flat(x[:cut]), y[:cut], flat(x[cut:]), y[cut:]
    np.savez(tmp_path / "a.npz", **dict(zip(names.split(), arrays, strict=True)))
    assert_same(load_dataset(tmp_path), x, y, test_images=30 - cut)


def test_a_vector_is_not_taken_for_labels_in_doubt(digits, tmp_path):
    x, y = digits
    np.savez(tmp_path / "two.npz", A=x, L=y, W=y[::-1])
    with pytest.raises(DigitlabError, match=r"cannot tell .*\(A, L, W\).*label_column"):
        load_dataset(tmp_path / "two.npz")
    assert_same(load_dataset(tmp_path / "two.npz", label_column="L"), x, y)
    np.savez(tmp_path / "table.npz", data=first(x, y), writer=y[::-1])
    assert_same(load_dataset(tmp_path / "table.npz"), x, y)
    np.savez(tmp_path / "weights.npz", X=x, weight=y / 7)
    assert not read_source(tmp_path / "weights.npz", Hints()).labelled


@pytest.mark.parametrize("label", ["class string", "sign {0,1,2,3,4,5,6,7,8,9}", "sign numeric"])
def test_arff_with_strings_and_dates(digits, tmp_path, label):
    attributes = ["'file name' STRING", *(f"{name} real" for name in NAMES)]
    attributes += [label, 'seen date "yyyy-MM-dd HH:mm"']
    lines = ["@relation 'één'", *(f"@attribute {each}" for each in attributes), "@data"]
    for image, digit in zip(flat(digits[0]), digits[1], strict=True):
        cells = [r"'Ada\'s 3" + "\", no. 1'", *map(str, image), f"'{digit}'", '"2024-05-12 10:00"']
        lines.append(", ".join(cells))
    (tmp_path / "a.arff").write_text("\n".join(lines), encoding="utf-8")
    assert_same(load_dataset(tmp_path), *digits)


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_a_tar_holds_no_unrelated_member_in_memory(digits, tmp_path, monkeypatch, mode):
    members = {"a_video.mp4": bytes(20_000_000)}
    for split, rows in SPLITS.items():
        members[f"{split}.csv"] = frame(*(each[rows] for each in digits)).to_csv().encode()
    with tarfile.open(tmp_path / "a.tar", mode) as archive:
        link = tarfile.TarInfo("python3.11")
        link.type, link.linkname = tarfile.SYMTYPE, "elsewhere"
        archive.addfile(link)
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    # train.csv then counts as large, and is fetched in a second pass.
    monkeypatch.setattr(archives, "_LARGE_MEMBER", 30_000)
    monkeypatch.setattr(archives, "_START_OF_LARGE_MEMBER", 1000)
    tracemalloc.start()
    dataset = load_dataset(tmp_path / "a.tar")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_same(dataset, *digits, test_images=10)
    assert peak < 10e6


def test_a_tar_may_hold_links_to_its_files(digits, tmp_path):
    (tmp_path / "a").mkdir()
    frame(*digits).to_csv(tmp_path / "a/test.csv")
    (tmp_path / "a/train.csv").hardlink_to(tmp_path / "a/test.csv")
    with tarfile.open(tmp_path / "a.tgz", "w:gz") as archive:
        archive.add(tmp_path / "a", "a")
    twice = (np.concatenate([each, each]) for each in digits)
    assert_same(load_dataset(tmp_path / "a.tgz"), *twice, test_images=30)
