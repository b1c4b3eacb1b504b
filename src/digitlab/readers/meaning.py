"""What named arrays, a table's columns and labels mean, whichever format they came in."""

import io
import math
import re
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from digitlab.core.errors import DigitlabError, suggest
from digitlab.core.files import Array
from digitlab.readers.access import File, require_room
from digitlab.readers.formats import arrays_of
from digitlab.readers.hints import Hints
from digitlab.readers.parts import Part, likely_shape, split_of

MISSING = {"", "?", "NA", "N/A", "#N/A", "nan", "NaN", "NULL", "n/a", "inf", "-inf"}
MISSING |= {"#DIV/0!", "#NAME?", "#NUM!", "#REF!", "#VALUE!"}  # a spreadsheet's errors
LABEL_NAMES = {"label", "labels", "labs", "class", "target", "targets", "digit", "y"}
_LONGEST_LABEL = 255  # characters: every row of a text array takes the room of the longest
_SPLIT = re.compile(r"(train|val|test)(?:ing|idation|id)?")
_IMAGE_NAMES = re.compile(r"x?|data|images?|imgs|fea(tures)?|pixels|patterns|arr0|\d+")
_ROW_NAME_TITLES = {"", "unnamed: 0", "id", "imageid", "index", "rownames", "row.names"}
_USUAL_PIXELS = 64, 256, 400, 784, 1024


def read(file: File, form: str, hints: Hints) -> list[Part]:
    """A part for each array of images."""
    arrays = arrays_of(file, form)
    if form == "Parquet" and len(arrays) > 16:  # a column for each pixel
        pixels = np.take(list(arrays), _numbered(list(arrays)))
        arrays["pixels"] = np.transpose([arrays.pop(name) for name in pixels])
    outer = [name for name in arrays if "/" not in name]  # other structs may hold anything
    has_images = any(_IMAGE_NAMES.fullmatch(_meaning(name)[1]) for name in outer)
    meanings = {name: _meaning(name) for name in (outer if has_images else arrays)}
    wanted = {hints.label_column} & arrays.keys() or {*LABEL_NAMES, "arr1", "gnd"}
    label_names = {split: name for name, (split, rest) in meanings.items() if {name, rest} & wanted}
    images = [name for name, (_, rest) in meanings.items() if _IMAGE_NAMES.fullmatch(rest)]
    others = [name for name in arrays if name not in label_names.values()]
    if not images and len(others) != 1:
        raise DigitlabError(
            f"cannot tell the images among its arrays ({', '.join(arrays) or 'none'}). "
            "Name them X and y, or x_train, y_train, x_test and y_test."
        )
    parts = []
    for name in sorted(images or others):
        split, source = meanings[name][0], label_names.get(meanings[name][0])
        labels = canonical_labels(_dense(arrays[source])) if source else None
        origin = (f"{file.name}:{name}", split) if images[1:] else (file.name, split_of(file.name))
        values, labels, place = images_in(name, _dense(arrays[name]), labels, hints)
        part = Part(form, *origin, values, labels, place or f"the variable {source}", bool(source))
        for row, content in enumerate(values if values.ndim == 1 else []):
            part.pictures.append(File(file.path / str(row), "", 0, partial(io.BytesIO, content)))
        parts.append(part)
    return parts


def labels_in(file: File, form: str) -> Array:
    if len(arrays := arrays_of(file, form)) != 1:
        raise DigitlabError(f"it has {len(arrays)} arrays. Save the labels alone in this file.")
    return canonical_labels(_dense(*arrays.values()))


def images_in(
    name: str, values: Array, labels: Array | None, hints: Hints
) -> tuple[Array, Array | None, str]:
    """The images along the first axis, their labels, and where those were found if not given."""
    if not values.size:
        raise DigitlabError("it holds no images. Check that it is the right file.")
    if type(values.flat[0]) is bytes:  # encoded pictures
        return values.ravel(), labels, "none" * (labels is None)
    if values.ndim == 4 and 1 in values.shape[1:]:  # one colour channel
        values = values.squeeze(values.shape.index(1, 1))
    if values.ndim == 1 and name == "its array":
        raise DigitlabError("it holds labels. Give the image file, or the folder with both.")
    if values.ndim > 3 or values.dtype.kind not in "biuf":
        raise DigitlabError(
            f"{name} is {values.dtype} of shape {values.shape}. Save grey images as numbers, "
            "of shape (images, pixels) or (images, height, width)."
        )
    values, digit = np.atleast_2d(values), _meaning(name)[1]
    first, second, last = *values.shape[:2], values.shape[-1]
    turned = np.moveaxis(values, -1, 0)  # MATLAB users often count along the last axis
    if labels is not None:
        return turned if first != len(labels) == last else values, labels, ""
    if values.ndim == 2:
        values = turned if in_columns(first, last, hints, bare=digit.isdecimal()) else values
    elif last == 10 != second and first >= 64 and not _spare(first, hints):  # 256 x N x 10
        return values.T.reshape(-1, first), np.arange(10).repeat(second), "the last axis"
    elif first == second != last or (first, second) == hints.shape:
        values = turned
    if digit.isdecimal():  # train0 ... test9
        return values, np.full(len(values), int(digit)), "the names of the variables"
    if values.ndim == 3:
        return values, None, "none"
    samples = (values[start : start + 1000] for start in range(0, len(values), 1000))
    pixels, places, place = columns_of([], samples, hints)
    labels = canonical_labels(values[:, places]) if places else None
    return values[:, pixels[0] : pixels[-1] + 1], labels, place


def _dense(values: Any) -> Array:
    """One array, of a sparse one, or of cells or lists that hold arrays."""
    if hasattr(values, "toarray"):
        require_room(math.prod(values.shape) * values.dtype.itemsize)
        values.check_format()  # or a wrong index would crash the process
        values = values.toarray()
    while values.size and isinstance(values.flat[0], np.ndarray):
        values = np.stack(list(values.flat)).reshape(*values.shape, -1)
    return np.asarray(values)


def _meaning(name: str) -> tuple[str, str]:
    """The split and the rest: ("train", "x") for x_train, trainX and mnist/train/x."""
    split = _SPLIT.search(name.lower())
    rest = _SPLIT.sub("", name.lower()).rstrip("/").rpartition("/")[2]
    return split[1] if split else "", rest.replace("_", "")


def columns_of(
    header: list[str], rows: Iterator[Array], hints: Hints
) -> tuple[list[int], list[int], str]:
    """Those of the pixels, those of the labels, and that in words. `rows` is read as needed."""
    sample, numbered = next(rows), _numbered(header)
    data = _data_columns(header, numbered, sample[:100], hints)
    names = [header[column] for column in data if header]
    places, place = _label_columns(names, (each[:, data] for each in chain([sample], rows)), hints)
    labels = [data[index] for index in places]
    pixels = [column for column in data if column not in labels]
    if len(pixels) < 2:
        raise DigitlabError("it has no columns of pixels. Give the file with the images.")
    ordered = [column for column in numbered if column not in labels]
    return ordered if sorted(ordered) == pixels else pixels, labels, place


def _spare(columns: int, hints: Hints) -> int:
    """How many of so many columns are left over beside one image."""
    return columns - (math.prod(hints.shape) if hints.shape else math.isqrt(columns) ** 2)


def in_columns(rows: int, columns: int, hints: Hints, bare: bool = False) -> bool:
    """Whether each column of a matrix is an image. `bare` if no labels can be among the pixels."""
    sizes = [math.prod(hints.shape)] if hints.shape else _USUAL_PIXELS
    # Beside an image in a row there may be a label, a number and a margin, or one-hot labels.
    is_row = _spare(columns, hints) in (0, 1, 2, 3, 10)
    # 784 x 10,000 is more likely many small images than a few of 100 x 100.
    is_row = columns in sizes or (is_row and not bare and (columns < 65**2 or bool(hints.shape)))
    return (rows in sizes or rows - 1 in sizes) and not is_row


def counts_up(cells: Array) -> bool:
    return len(cells) > 1 and bool((np.diff(as_numbers(cells)) == 1).all())


def _numbered(names: list[str]) -> list[int]:
    """The columns of the largest series, such as pixel0, pixel1 ..., ordered by those numbers."""
    series: dict[str, dict[int, int]] = {}
    for column, name in enumerate(names):
        if match := re.fullmatch(r"(\D*)(\d{1,9})", name):
            series.setdefault(match[1], {})[column] = int(match[2])
    numbers = max(series.values(), key=len, default={})
    return sorted(numbers, key=numbers.__getitem__)


def _data_columns(header: list[str], numbered: list[int], sample: Array, hints: Hints) -> list[int]:
    """The columns of pixels and labels, without row names, notes and empty margins."""
    used = np.flatnonzero((sample != "").any(axis=0)).tolist()
    if len(numbered) > 1 and not _spare(len(numbered), hints):
        labels = [i for i in used if header[i].lower() in LABEL_NAMES]
        if labels := [i for i in used if header[i] == hints.label_column] or labels:
            return sorted({*numbered, *labels})
    used += numbered
    columns = list(range(min(used, default=0), max(used, default=0) + 1))
    if header and header[columns[0]].lower() in _ROW_NAME_TITLES - {hints.label_column}:
        return columns[1:]
    # A few rows that count up may also be one image of each class.
    could_be_labels = len(sample) <= 64 and _spare(len(columns), hints) != 2
    return columns[1:] if counts_up(sample[:, columns[0]]) and not could_be_labels else columns


def _label_columns(names: list[str], rows: Iterator[Array], hints: Hints) -> tuple[list[int], str]:
    sample, wanted = next(rows), hints.label_column
    count, spare = sample.shape[1], _spare(sample.shape[1], hints)
    if wanted in names:
        return [names.index(wanted)], f"{wanted}, as set"
    named = [index for index, name in enumerate(names) if name.lower() in LABEL_NAMES]
    # Even if a column is set: Kaggle's test.csv shares the hints of its train.csv.
    if wanted == "none" or not (spare or named):
        return [], "none"
    if wanted not in (None, "first", "last"):
        choices = suggest(wanted, ["first", "last", "none", *names])
        raise DigitlabError(f"label_column is {wanted!r}, and there is no such column. {choices}")
    if len(named) == 1 and not wanted:
        return named, f"{names[named[0]]}, by its name"
    for end, run in {"last": range(count)[-spare:], "first": range(count)[:spare]}.items():
        if 1 < spare < count and wanted in (None, end) and is_one_hot(sample[:, run]):
            return list(run), f"the {end} {spare}, one-hot"
    ends = map(_label_end, chain([sample], rows) if count > 4 and spare == 1 else [])
    if side := wanted or next(filter(None, ends), None):
        how = "as set" if wanted else "by its values"
        return [0 if side == "first" else count - 1], f"{side}, {how}"
    shape = "" if spare == 1 else f"shape to {likely_shape(as_numbers(sample), hints)}, and maybe "
    raise DigitlabError(
        f"cannot tell which of its {count} columns holds the labels. "
        f"Set {shape}label_column to first, last, a name in the header or none."
    )


def _label_end(cells: Array) -> str | None:
    """One end of a row is a corner of the image, which nearly always equals the pixel beside it."""
    outer, inner = as_numbers(cells[:, [0, -1]]), as_numbers(cells[:, [1, -2]])
    could_be_label = (np.isnan(outer) | (outer == np.rint(outer))).all(axis=0)
    first, last = (outer != inner).mean(axis=0) * could_be_label
    if max(first, last) < max(0.02, 4 * min(first, last)):
        return None
    return "first" if first > last else "last"


def canonical_labels(labels: Array) -> Array:
    """int64 if all labels are whole numbers, however they are written, and else text."""
    if labels.ndim == 2 and min(labels.shape) > 1:  # one-hot rows or columns
        hot = next(filter(is_one_hot, [labels, labels.T]), None)
        labels = labels if hot is None else as_numbers(hot).argmax(axis=1)
    if labels.dtype.kind not in "biufSUO" or labels.size != max(labels.shape):
        raise DigitlabError(f"its labels are {labels.dtype} {labels.shape}. Save them as a vector.")
    if labels.dtype.kind in "iub":
        return labels.astype(np.int64).ravel()
    cells = [x.decode(errors="replace") if type(x) is bytes else x for x in labels.ravel().tolist()]
    texts = np.array(["" if cell is None else str(cell) for cell in cells], object)
    distinct, firsts, inverse = np.unique(texts, return_index=True, return_inverse=True)
    names = list(map(label_text, distinct))
    for image, name in zip(firsts + 1, names, strict=True):
        if name in MISSING:
            raise DigitlabError(f"image {image} has no label. Give it one, or remove it.")
        if len(name) > _LONGEST_LABEL:
            fault = f"has {len(name):,} characters, and the limit is {_LONGEST_LABEL}"
            raise DigitlabError(f"the label of image {image} {fault}. Correct it.")
    numbers = list(map(as_number, names))
    whole = all(number.is_integer() and abs(number) < 2**53 for number in numbers)
    return (np.array(numbers, np.int64) if whole else np.array(names))[inverse]


def is_one_hot(rows: Array) -> bool:
    """One 1 in each row, among zeros or among minus ones."""
    values = as_numbers(rows)
    return bool(((values == 1).sum(axis=1) == 1).all() and np.isin(values, (1, 0, -1)).all())


def label_text(label: str) -> str:
    """Without the quotes of OpenML's '5', or of the b'5' that pandas makes of it."""
    return re.sub(r"""^b?(['"])(.*)\1$""", r"\2", label.strip())


def as_number(text: str) -> float:
    """NaN if the text is not a number."""
    try:
        return math.nan if "_" in text else float(text)  # Python reads 1_2 as 12
    except ValueError:
        return math.nan


def as_numbers(cells: Array) -> Array:
    """Floats, with NaN for text."""
    if cells.dtype.kind in "OU":
        cells = np.vectorize(lambda cell: as_number(label_text(str(cell))), [float])(cells)
    return cells.astype(float)
