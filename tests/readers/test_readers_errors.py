"""Bad input gives one DigitlabError with the file, the place and the remedy."""

import gzip
import io
import os
import pickle
import signal
import struct
import tarfile
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from test_readers import idx, save_pictures

from digitlab.core import machine
from digitlab.core.errors import DigitlabError
from digitlab.readers import Hints, load_dataset, read_source
from digitlab.readers.access import in_child, on_disk

X = np.zeros((6, 4, 4), np.uint8)
X[:, 1:3, 1:3] = [[255, 17], [0, 140]]
Y = np.array([3, 1, 4, 1, 5, 9])
ROW = ",".join(map(str, X[0].ravel()))
HEADER = "label," + ",".join(f"p{i}" for i in range(16))


def table(*odd_rows):
    return "\n".join([HEADER, f"3,{ROW}", "", f"1,{ROW}", *odd_rows, f"4,{ROW}"]).encode()


def saved(save, *args, **options):
    file = io.BytesIO()
    save(file, *args, **options)
    return file.getvalue()


def npz_claiming(shape):
    header = {"descr": "<f8", "fortran_order": False, "shape": shape}
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("X.npy", saved(np.lib.format.write_array_header_1_0, header))
    return file.getvalue()


MAT = saved(scipy.io.savemat, {"X": X.reshape(6, 16), "y": Y})
BAD_FILES = [
    (b"", "is empty"),
    (b"\n<!DOCTYPE html><html>404", "web page"),
    (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
    (pickle.dumps([1]), "pickle"),
    (table().decode().encode("utf-16"), "UTF-8"),
    (table(f"zwölf,{ROW}").decode().encode("latin-1"), "Save it as UTF-8"),
    (gzip.compress(table())[:-12], "cut off"),
    (table(f"5,{ROW},0"), "line 5: 18 cells, where other rows have 17"),
    (table("5,0,0"), "line 5: 3 cells"),
    (table(f"5,{ROW.replace('17', '')}"), "line 5: column 8 is empty"),
    (table(f"5,{ROW.replace('17', 'nan')}"), "line 5: column 8 is 'nan'"),
    (table(f"NA,{ROW}"), "line 5: column 1 is 'NA', where a label"),
    (table(f'"5,{ROW}'), "line 5: a quote"),
    (table(HEADER), "line 5: column 2 is 'p0'"),
    (f"3,0,0\n1,{ROW}\n4,{ROW}".encode(), "line 1: 3 cells"),
    (table(f"5,{ROW.replace('17', '300')}"), "0 to 300.*pixel_range"),
    (HEADER.encode(), "no rows"),
    (f"0,{ROW}\n0,{ROW}".encode(), "Set label_column"),
    (f"{ROW}\n{ROW}".encode(), "no labels"),
    (f"{HEADER},p16\n3,{ROW},0".encode(), "Set shape"),
    (idx(X)[:-20], "ends after 4 of 6 rows"),
    (idx(X) + b"more", "goes on after"),
    (idx(X)[:9], "within its header"),
    (idx(Y), "holds labels"),
    (idx(X[:0]), "no images"),
    (gzip.compress(struct.pack(">4I", 0x803, 50_000_000, 28, 28)), "claims 50000000 x 28 x 28"),
    (idx(np.zeros((1, 1025, 1025))), "the limits are"),
    (npz_claiming((10**9, 784)), "cut off or damaged"),
    (MAT.replace(struct.pack("2i", 6, 16), struct.pack("2i", 10**9, 16)), "claims 1000000000 x"),
    (MAT[:-30], "cut off"),
    (MAT[:128] + struct.pack("<II", 14, 4 * 10**9), "damaged"),
    (saved(scipy.io.savemat, {"X": {"a": X, "b": X}}), r"\(X/a, X/b\)"),
    (MAT.replace(struct.pack("<II", 2, 96), struct.pack("<II", 200, 96)), "damaged"),
    (table(f"#REF!,{ROW}"), "line 5: column 1 is '#REF!'"),
    (b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM", "damaged"),
    (saved(np.savez, X=X, y=Y)[:-30], "cut off"),
    (saved(np.savez, X=X, y=Y[:5]), "6 images but 5 labels"),
    (saved(np.savez, X=X, y=Y.astype(object)), "pickled objects"),
    (saved(np.savez, X=X, y=np.where(Y == 4, np.nan, Y)), "image 3 has no label"),
    (saved(np.savez, X=np.where(X == 17, np.inf, X), y=Y), "image 1 has a pixel that is inf"),
    (saved(np.savez, X=X // 16, y=Y), "0 to 15.*Set pixel_range to 15,"),
    (saved(np.savez, X=X / 127.5 - 1, y=Y), r"-1 to 1.*Set pixel_range to \[-1, 1\]"),
    (saved(np.savez, X=np.stack([X[:, :2, :2]] * 5, axis=-1), y=Y), "Save grey images"),
    (
        saved(np.savez, x_train=X / 255, y_train=Y, x_test=X, y_test=Y),
        "only the pixels of .*x_train are 0..1",
    ),
    (saved(np.savez, Theta1=X, Theta2=X), r"\(Theta1, Theta2\)"),
    (saved(np.savez, x_train=X, y_train=Y, x_test=X[:, 1:], y_test=Y), "belong together"),
]


@pytest.mark.parametrize(("content", "message"), BAD_FILES, ids=[case[1] for case in BAD_FILES])
def test_bad_file(tmp_path, content, message):
    (tmp_path / "digits.gz").write_bytes(content)
    with pytest.raises(DigitlabError, match=rf"digits\.gz: .*{message}"):
        load_dataset(tmp_path / "digits.gz")


@pytest.mark.parametrize(
    ("hints", "message"),
    [
        ({"label_colum": "first"}, "Did you mean label_column"),
        ({"label_column": "lable"}, "Did you mean label"),
        ({"orientation": "up"}, "orientation: 'up' is not allowed"),
        ({"shape": [3, 5]}, "not 3 x 5"),
        ({"pixel_range": 16}, "beyond 0..16"),
        ({"pixel_range": [1, 1]}, "pixel_range: the two ends"),
    ],
)
def test_bad_hint(tmp_path, hints, message):
    (tmp_path / "a.csv").write_bytes(table())
    with pytest.raises(DigitlabError, match=message):
        load_dataset(tmp_path / "a.csv", **hints)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "no dataset file"),
        ({"a.csv": table(), "b.csv": table()}, "a.csv, b.csv. Give the path of one"),
        ({"images.gz": idx(X), "labels.gz": idx(Y[:5])}, r"6 images but 5 labels \(labels.gz"),
        ({"images.gz": idx(X), "labels.gz": b"<html>"}, "labels.gz: this is a web page"),
        ({"images.gz": idx(X), "labels.txt": b"0,1,0\n1,0,0"}, "line 2: 3 cells"),
        (
            {"train-images.gz": idx(X), "train-labels.gz": idx(Y), "t10k-images.gz": idx(X)},
            "no labels for t10k-images.gz",
        ),
    ],
)
def test_bad_folder(tmp_path, files, message):
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    with pytest.raises(DigitlabError, match=message):
        load_dataset(tmp_path)


@pytest.mark.parametrize(
    ("name", "side", "message"),
    [("3/big.png", 9, "big.png.*: no ink"), ("a.png", 4, "a.png is in no class folder")],
)
def test_odd_picture_is_not_dropped(tmp_path, name, side, message):
    save_pictures(tmp_path, X, Y)
    Image.new("L", (side, side)).save(tmp_path / name)
    with pytest.raises(DigitlabError, match=message):
        load_dataset(tmp_path)


@pytest.mark.parametrize("orientation", ["rows", "columns"])
@pytest.mark.parametrize("name", ["a.csv", "a.npz"])
def test_the_error_gives_the_shape_to_write(mnist, tmp_path, name, orientation):
    x, y = mnist.images[:50, :, 4:24], mnist.labels[:50]
    rows = x.reshape(50, -1, order="C" if orientation == "rows" else "F")
    np.savetxt(tmp_path / "a.csv", np.column_stack([y, rows]), "%d")
    np.savez(tmp_path / "a.npz", X=rows, y=y)
    with pytest.raises(DigitlabError, match=r"Set shape to \[28, 20\]"):
        load_dataset(tmp_path / name, orientation=orientation)


def crash(file):
    os.kill(os.getpid(), signal.SIGTERM)


def test_a_library_that_crashes_takes_only_its_own_process():
    with pytest.raises(DigitlabError, match="the library that reads it crashed"):
        in_child(crash, on_disk(Path(__file__), Path()))


def test_a_line_that_starts_with_a_percent_label_is_no_comment(tmp_path):
    (tmp_path / "a.csv").write_bytes(table(f"%,{ROW}"))
    assert load_dataset(tmp_path / "a.csv").labels.tolist() == ["3", "1", "%", "4"]


def test_missing_path(tmp_path):
    with pytest.raises(DigitlabError, match="nowhere: No such file"):
        load_dataset(tmp_path / "nowhere")


def tar(**members):
    with tarfile.open(None, "w", content := io.BytesIO()) as archive:
        for name, data in members.items():
            (entry := tarfile.TarInfo(f"{name}.csv")).size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return content.getvalue()


TAR = tar(train=table(), test=table())


@pytest.mark.parametrize("content", [TAR[:1024], TAR[:1100], TAR.replace(b"test", b"tost")])
def test_a_damaged_tar_does_not_lose_its_later_files(tmp_path, content):
    (tmp_path / "a.tar").write_bytes(content)
    with pytest.raises(DigitlabError, match=r"a\.tar: the file is cut off or damaged"):
        load_dataset(tmp_path / "a.tar")


ATTRIBUTES = "".join(f"@attribute {name} real\n" for name in HEADER.split(","))
VALID = {
    "idx": idx(X),
    "gzip": gzip.compress(table(), mtime=0),
    "csv": table(),
    "spaces": table().replace(b",", b" ").split(b"\n", 1)[1],
    "npz": saved(np.savez, X=X, y=Y),
    "mat": MAT,
    "arff": table().replace(HEADER.encode(), f"@relation a\n{ATTRIBUTES}@data".encode()),
    "libsvm": b"3 0:1 6:255 7:17 11:140\n1 6:200 10:255 16:3\n",
    "tar": TAR,
}


@pytest.mark.parametrize("form", VALID)
def test_more_than_the_memory_is_refused(tmp_path, monkeypatch, form):
    monkeypatch.setattr(machine, "memory", lambda: 40)
    (tmp_path / f"a.{form}").write_bytes(VALID[form])
    with pytest.raises(DigitlabError, match="GB of memory"):
        load_dataset(tmp_path / f"a.{form}")


PATCHES = st.binary(max_size=4) | st.text(',;"\t\n -.e019x', max_size=4).map(str.encode)


@pytest.mark.parametrize("form", sorted(VALID.keys() - {"mat"}))  # that is SciPy's to parse
@settings(max_examples=60)
@given(edits=st.lists(st.tuples(st.integers(0, 999), st.integers(0, 4), PATCHES), max_size=4))
def test_damage_gives_a_dataset_or_a_clear_error(tmp_path_factory, form, edits):
    content, file = bytearray(VALID[form]), tmp_path_factory.getbasetemp() / f"fuzzed.{form}"
    for place, length, patch in edits:
        start = place % len(content)
        content[start : start + (length or len(patch))] = patch
    file.write_bytes(content)
    try:
        dataset = read_source(file, Hints()).dataset
    except DigitlabError as error:
        assert str(error).startswith(str(file))
    else:
        assert len(dataset.images) == len(dataset.labels) > 0
        assert np.isfinite(dataset.images).all()


@pytest.mark.parametrize("name", ["long.csv", "long.mat"])
def test_one_long_label_is_refused_before_every_row_gets_its_room(tmp_path, name):
    labels = np.array(["a"] * 999 + ["b" * 100_000], object)
    (tmp_path / "long.csv").write_text("\n".join([HEADER, *(f"{k},{ROW}" for k in labels)]))
    scipy.io.savemat(tmp_path / "long.mat", {"X": np.tile(X[0].ravel(), (1000, 1)), "y": labels})
    tracemalloc.start()
    with pytest.raises(DigitlabError, match="image 1000 has 100,000 characters"):
        load_dataset(tmp_path / name)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6
