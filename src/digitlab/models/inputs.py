"""Checking what users pass to an estimator, and bringing its pixels to the scale 0..1.

A fit chooses the scale from its own rows. From then on the scale depends only on the type of the
numbers, and never on their values, so that no image's answer depends on the rest of its batch.
Values that do not fit the scale are an error. Plain arrays get by without importing scikit-learn.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.models.kernels.grey_levels import as_grey_levels
from digitlab.models.kernels.pixels import Pixels, as_floats, take

_ROWS_AT_ONCE = 256
_FEW_LEVELS = 32  # whole numbers that stay below this have a scale of their own, such as 0..16
_ABOUT_ONE = 1.5
_BYTE = np.dtype(np.uint8)
_KINDS = {"b": "booleans", "u": "integers", "i": "integers", "f": "floats"}
FAINTEST = 1 / 8  # a batch that stays below this fraction of the fit's ink is on another scale


class Batch(NamedTuple):
    """The images that a user has passed, not yet scaled."""

    shape: tuple[int, ...]  # of one image, as it was given
    pixels: Pixels
    kind: str  # "integers", "floats" or "booleans"
    are_bytes: bool  # whether they are integers of 0..255
    top: float  # the largest magnitude. Bytes that are not of few levels count as reaching 255
    low: float  # the smallest value, or 0 if none is negative


class InputSpec(NamedTuple):
    """What a fit learns of its input's form, and later inputs are held to."""

    shape: tuple[int, int]
    full: float  # what the pixels were divided by
    integers: bool | None  # whether they were integers. Formats 1 and 2 do not say
    brightest: float  # their largest magnitude after the division
    faintest: float  # the least that a later batch must reach, unless it is blank
    columns: list[str] | None  # a DataFrame's
    centred: bool | None  # whether blank paper is well below 0, as in -1..1, if that is clear

    @classmethod
    def of(cls, X: Any, rows: Array | None) -> tuple["InputSpec", Pixels]:
        batch = _read(X, rows)
        full, area = _full_ink(batch), math.prod(batch.shape)
        side = math.isqrt(area)
        unrolled = (side, side) if side * side == area else (1, area)
        negative = _negative_fraction(batch.pixels) if batch.low < 0 else 0
        is_clear = side >= 8 and (negative > 0.25 or not negative)
        spec = cls(
            shape=(batch.shape[0], batch.shape[1]) if len(batch.shape) == 2 else unrolled,
            full=full,
            integers=batch.kind != "floats",
            brightest=batch.top / full,
            faintest=FAINTEST * batch.top / full,
            columns=_names(X),
            centred=bool(negative) if is_clear else None,
        )
        return spec, _divided(batch.pixels, full)

    def pixels_of(self, X: Any, rows: Array | None, model: str) -> Pixels:
        """Later images on the fit's scale, or an error that says how to convert them."""
        if self.columns and (names := _names(X)) and names != self.columns:
            raise DigitlabError(
                "The feature names should match those that were passed during fit, in the same "
                "order. Pass X[model.feature_names_in_]."
            )
        batch = _read(X, rows)
        if batch.shape != self.shape:
            self._check_shape(batch.shape, model)
        if batch.are_bytes and batch.top == self.full == 255 and not self.centred:
            return _divided(batch.pixels, self.full)  # the usual case, which passes every check
        self._check_centring(batch)
        divisor = self._divisor_of(batch)
        too_faint = self._is_too_faint(batch, divisor)
        if too_faint and rows is not None:  # the rest of X may show that the scale is right
            return take(self.pixels_of(X, None, model), rows)
        if too_faint or self._is_too_bright(batch, divisor):
            raise DigitlabError(
                f"the model was fitted on pixels up to {self.brightest * self.full:g} and takes "
                f"{batch.kind} up to {self.brightest * divisor:g}, but these reach {batch.top:g}. "
                + self._conversion(batch.top)
            )
        return _divided(batch.pixels, divisor)

    def converted(self, images: Array) -> Array:
        """A dataset's images, which are bytes of 0..255 or floats of 0..1, on the model's scale."""
        kind, full = ("integers", 255) if images.dtype == np.uint8 else ("floats", 1)
        is_known = self.integers is not None and self.brightest < _ABOUT_ONE
        if not is_known or self._divisor(kind, self.integers) == full:
            return images
        return images / np.float32(full) * np.float32(self._divisor("floats", self.integers))

    def _divisor(self, kind: str, fitted_on_integers: bool | None) -> float:
        """What numbers of this kind are divided by. docs/library.md has this as a table."""
        if kind == "booleans" or (kind == "floats" and fitted_on_integers):
            return 1.0
        fitted_on_unit_floats = (
            not fitted_on_integers and self.full == 1 and self.brightest < _ABOUT_ONE
        )
        return 255.0 if kind == "integers" and fitted_on_unit_floats else self.full

    def _divisor_of(self, batch: Batch) -> float:
        if self.integers is not None:
            return self._divisor(batch.kind, self.integers)
        # A model of format 1 or 2 must take its own training rows, whichever type they had. Where
        # that leaves two scales, each image shows its own, and a batch may not hold both.
        small, large = sorted(self._divisor(batch.kind, integers) for integers in (False, True))
        if small == large or batch.top < _ABOUT_ONE:
            return small
        tops = batch.pixels.matrix.max(axis=1)[batch.pixels.rows] / batch.pixels.full
        if ((tops > 0) & (tops < _ABOUT_ONE)).any():
            raise DigitlabError(
                f"some of these images stay within 0..1 and others reach {batch.top:g}, so their "
                f"scale is not clear. Pass them all as floats of 0..1, such as X / {large:g}."
            )
        return large

    def _is_too_faint(self, batch: Batch, divisor: float) -> bool:
        least = min(self.faintest, _ABOUT_ONE)
        if batch.low < 0 and divisor == 1 and self.centred is not False:
            return False  # a scaler's output may all lie near its mean
        if batch.kind == "floats" and divisor == 1 and self.brightest < _ABOUT_ONE:
            least /= 16  # floats of 0..1 are the way to pass faint images; but not X / 255 / 255
        return 0 < batch.top / divisor < least

    def _is_too_bright(self, batch: Batch, divisor: float) -> bool:
        if self.integers and divisor == 1 and self.brightest < _ABOUT_ONE:
            return batch.top > _ABOUT_ONE
        if not batch.top / divisor > 8 * self.brightest > 4:
            return False
        # A scaler in front of the model can blow up a rare pixel, and that is no mistake.
        return bool(np.mean(_sample(batch.pixels) / divisor > 2 * self.brightest) > 0.02)

    def _conversion(self, top: float) -> str:
        ink = 1 if 0.5 < self.brightest < _ABOUT_ONE else self.brightest
        ink *= self._divisor("floats", self.integers is not False)
        formula = f"X / {top:g}" if ink == 1 else f"X / {top:g} * {ink:g}"
        return f"Pass floats of 0..{ink:g}: {formula}, if their full ink is {top:g}."

    def _check_shape(self, shape: tuple[int, ...], model: str) -> None:
        height, width = self.shape
        if math.prod(shape) != height * width:
            raise DigitlabError(
                f"X has {math.prod(shape)} features, but {model} is expecting {height * width} "
                "features as input. For one image, pass image[None]."
            )
        if len(shape) == 2 and height > 1:
            raise DigitlabError(
                f"these images are {shape[0]}x{shape[1]}, and the model was fitted on "
                f"{height}x{width}. Transpose or resize them."
            )

    def _check_centring(self, batch: Batch) -> None:
        if self.centred:
            differs = batch.low == 0 < batch.top
        else:
            may_differ = self.centred is False and batch.low < 0
            differs = may_differ and _negative_fraction(batch.pixels) > 0.25
        if differs:
            raise DigitlabError(
                "of these pixels and those that the model was fitted on, one kind is centred on 0 "
                "and the other is not. Prepare them in the same way in fit and predict."
            )


def _full_ink(batch: Batch) -> float:
    """What a fit divides its pixels by: 1, unless they are grey levels."""
    if batch.are_bytes:
        return max(batch.top, 1.0)
    if batch.top <= 127:
        return 1.0
    sample = _sample(batch.pixels)  # of grey levels, or of a scaler's output with a rare outlier?
    if np.mean(sample > batch.top / 5) <= 0.02 or sample.min() <= -batch.top / 4:
        return 1.0
    if batch.top < 320:
        return 255.0
    return 1.0 if (sample % 1).any() else batch.top


def _divided(pixels: Pixels, by: float) -> Pixels:
    return Pixels(pixels.matrix, pixels.rows, pixels.full * by)


def _negative_fraction(pixels: Pixels) -> float:
    return float(np.mean(_sample(pixels) < -0.2))


def thresholded(pixels: Pixels, threshold: float | None) -> Pixels:
    return pixels if threshold is None else pixels._replace(threshold=float(threshold))


def _read(X: Any, rows: Array | None) -> Batch:
    X = X if _is_plain(X) else _as_plain(X)
    kind = _KINDS[X.dtype.kind]
    values, unit = (X, 1) if X.dtype == _BYTE else _narrowed(X, kind, rows)
    matrix = np.ascontiguousarray(values).reshape(len(X), -1)
    chosen = np.arange(len(X)) if rows is None else np.arange(len(X))[rows]
    are_bytes = kind != "floats" and matrix.itemsize == 1
    top, low = 0.0, 0.0
    for first in range(0, len(chosen), _ROWS_AT_ONCE):
        last = first + _ROWS_AT_ONCE
        block = matrix[first:last] if rows is None else matrix[chosen[first:last]]
        largest = block.item(block.argmax())  # on one image, argmax is quicker than max
        if matrix.itemsize > 1:
            low = min(low, block.item(block.argmin()))
            if not math.isfinite(largest - low):
                raise DigitlabError("X contains NaN or infinity. Fill in or remove those rows.")
        elif largest >= (_FEW_LEVELS if are_bytes else 255):
            top = 255.0
            break
        top = max(top, float(largest), -low)
    return Batch(X.shape[1:], Pixels(matrix, chosen, unit), kind, are_bytes, top / unit, low)


def _narrowed(X: Array, kind: str, rows: Array | None) -> tuple[Array, int]:
    """X as bytes if that loses nothing, or else as float32, and what to divide that by."""
    if rows is None and (grey_levels := as_grey_levels(X)):
        return grey_levels
    if kind == "booleans" or (kind == "integers" and X.min() >= 0 and X.max() < 256):
        return np.ascontiguousarray(X, np.uint8), 1
    return np.ascontiguousarray(X, np.float32), 1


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
