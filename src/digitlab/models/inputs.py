"""Checking what users pass to an estimator. Plain arrays get by without importing scikit-learn."""

import math
from typing import Any, NamedTuple

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.models.kernels.narrowing import as_bytes
from digitlab.models.kernels.pixels import Pixels, as_floats, take

_ROWS_AT_ONCE = 256
_FEW_LEVELS = 32  # whole numbers that stay below this have a scale of their own, such as 0..16
_ABOUT_ONE = 1.5


class Frame(NamedTuple):
    """What a fit learns of its input's form, and later inputs are held to."""

    shape: tuple[int, int]
    full: float  # what the pixels were divided by
    brightest: float  # their largest magnitude after that
    columns: list[str] | None = None  # a DataFrame's
    centred: bool | None = None  # whether blank paper is well below 0, as in -1..1

    @classmethod
    def of(cls, X: Any, rows: Array | None) -> tuple["Frame", Pixels]:
        shape, pixels, whole, top, low = _read(X, rows)
        side, full = math.isqrt(area := math.prod(shape)), 1.0
        if len(shape) == 1:
            shape = (side, side) if side * side == area else (1, area)
        if whole:
            full = max(top, 1.0)
        elif top > 127:  # grey levels as floats; but a scaler can blow up a rare pixel too
            sample = _sample(pixels)
            if np.mean(sample > top / 5) > 0.02 and sample.min() > -top / 4:
                full = 255.0 if top < 320 else top if not (sample % 1).any() else 1.0
        share = _negative_share(pixels) if low < 0 else 0
        centred = bool(share) if share > 0.25 or not share else None
        frame = cls(shape, full, top / full, _names(X), centred if side >= 8 else None)
        return frame, _divided(pixels, full)

    def pixels_of(self, X: Any, rows: Array | None, model: str) -> Pixels:
        if self.columns and (names := _names(X)) and names != self.columns:
            raise DigitlabError(
                "The feature names should match those that were passed during fit, in the same "
                "order. Pass X[model.feature_names_in_]."
            )
        shape, raw, whole, top, low = _read(X, rows)
        height, width = self.shape
        if math.prod(shape) != height * width:
            raise DigitlabError(
                f"X has {math.prod(shape)} features, but {model} is expecting {height * width} "
                "features as input. For one image, pass image[None]."
            )
        if len(shape) == 2 and shape != self.shape and height > 1:
            raise DigitlabError(
                "these images are {}x{}, and the model was fitted on ".format(*shape)
                + f"{height}x{width}. Transpose or resize them."
            )
        if top == self.full > 1 and low == 0 and not self.centred:  # the usual case, in short
            return _divided(raw, top)
        full = self.full
        if top < _ABOUT_ONE and not (whole and full < _FEW_LEVELS):
            full = 1.0
        elif top > 1 and whole and full == 1 and self.brightest < _ABOUT_ONE:
            full = 255.0
        pixels, given, fitted = _divided(raw, full), top / full, self.brightest
        dim = (
            0 < given < fitted / 8 and given < _ABOUT_ONE and (len(raw.rows) >= 16 or fitted > 100)
        )
        if dim or (given > 8 * fitted > 4 and np.mean(_sample(pixels) > 2 * fitted) > 0.02):
            raise DigitlabError(
                f"the model was fitted on pixels up to {fitted * self.full:g}, but these reach "
                f"{top:g}. Pass them on one scale in fit and predict, or as floats of 0..1."
            )
        shifted = self.centred is False and low < 0 and _negative_share(raw) > 0.25
        if shifted or (self.centred and low == 0 < top):
            raise DigitlabError(
                "of these pixels and those that the model was fitted on, one kind is centred on 0 "
                "and the other is not. Prepare them in the same way in fit and predict."
            )
        return pixels


def _divided(pixels: Pixels, by: float) -> Pixels:
    return Pixels(pixels.matrix, pixels.rows, pixels.full * by)


def _negative_share(pixels: Pixels) -> float:
    return float(np.mean(_sample(pixels) < -0.2))


def thresholded(pixels: Pixels, threshold: float | None) -> Pixels:
    return pixels if threshold is None else pixels._replace(threshold=float(threshold))


def _read(X: Any, rows: Array | None) -> tuple[Any, Pixels, bool, float, float]:
    """A row's shape; the chosen rows; whether X is integers of 0..255; their extremes."""
    X = X if _is_plain(X) else _as_plain(X)
    narrow, unit = (rows is None and X.itemsize > 1 and as_bytes(X)) or (X, 1)
    fits = narrow.dtype.char in "B?" or (X.dtype.kind in "iu" and X.min() >= 0 and X.max() < 256)
    matrix = np.ascontiguousarray(narrow, np.uint8 if fits else np.float32).reshape(len(X), -1)
    chosen = np.arange(len(X)) if rows is None else np.arange(len(X))[rows]
    whole, top, low = fits and X.dtype.kind != "f", 0.0, 0.0
    for first in range(0, len(chosen), _ROWS_AT_ONCE):
        last = first + _ROWS_AT_ONCE
        block = matrix[first:last] if rows is None else matrix[chosen[first:last]]
        if fits:
            largest = block.item(block.argmax())  # on one image, argmax is quicker than max
        elif not math.isfinite(largest := max(block.max(), -(low := min(block.min(), low)))):
            raise DigitlabError("X contains NaN or infinity. Fill in or remove those rows.")
        top = 255.0 if whole and largest >= _FEW_LEVELS else max(top, float(largest))
        if fits and top == 255:
            break
    return X.shape[1:], Pixels(matrix, chosen, unit), whole, top / unit, low


def _is_plain(X: Any) -> bool:
    return isinstance(X, np.ndarray) and X.dtype.kind in "buif" and X.ndim in (2, 3) and X.size > 0


def _as_plain(X: Any) -> Array:
    if hasattr(X, "iloc") and X.ndim == 2:
        X = X.sort_index(axis=1) if X.columns.dtype.kind == "i" else X
        if _is_plain(values := X.to_numpy()):
            return values
    from sklearn.utils import check_array

    if (values := check_array(X, allow_nd=True)).ndim > 3:
        raise DigitlabError(f"X has shape {values.shape}. Pass (n, pixels) or (n, height, width).")
    return values


def _sample(pixels: Pixels) -> Array:
    return as_floats(take(pixels, slice(None, None, 1 + len(pixels.rows) // _ROWS_AT_ONCE)))


def _names(X: Any) -> list[str] | None:
    names = list(getattr(X, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None


def as_labels(y: Any, count: int) -> Array:
    if y is None:
        raise DigitlabError("fit requires y to be passed, but the target y is None.")
    labels = np.asarray(y)
    if labels.ndim != 1 or labels.dtype.kind not in "buiU":
        from sklearn.utils.multiclass import check_classification_targets
        from sklearn.utils.validation import assert_all_finite, column_or_1d

        labels = column_or_1d(labels, warn=True)
        assert_all_finite(labels, input_name="y")
        check_classification_targets(labels)
    if len(labels) != count:
        raise DigitlabError(f"there are {count} images but {len(labels)} labels.")
    return labels
