"""Checking the X and y that users pass to an estimator, and bringing the pixels to the scale 0..1.

A fit chooses the scale from its own rows, and keeps it in an `InputSpec`. From then on the scale
depends only on the type of the numbers and never on their values, so that no image's answer depends
on the rest of its batch. Values that do not fit the scale are an error. *Full ink* is the value of
a pixel that is fully drawn, such as 255 or 1.

scikit-learn is slow to import, so it is used only for input that is not a plain array.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.models.kernels.grey_levels import as_grey_levels
from digitlab.models.kernels.pixels import Pixels, as_floats, take

_ROWS_AT_ONCE = 256  # that are scanned together, and about the size of a sample
_FEW_LEVELS = 32  # integers that stay below this have a scale of their own, such as 0..16
_UNIT_SCALE_LIMIT = 1.5  # pixels that stay below this count as being on the scale 0..1
_CENTRED_FRACTION = 0.25  # images with more clearly negative pixels than this are centred on 0
_BYTE = np.dtype(np.uint8)
_KINDS = {"b": "booleans", "u": "integers", "i": "integers", "f": "floats"}
FAINTEST = 1 / 8  # images whose peak is below this fraction of the fit's are on another scale


class GivenImages(NamedTuple):
    """The images that a user has passed, not yet scaled, and the range of their values."""

    shape: tuple[int, ...]  # of one image, as it was given
    pixels: Pixels
    kind: str  # "integers", "floats" or "booleans"
    are_bytes: bool  # whether they are integers of 0..255
    peak: float  # the largest magnitude. Bytes that reach _FEW_LEVELS count as reaching 255
    lowest: float  # the smallest value, or 0 if none is negative


class InputSpec(NamedTuple):
    """The shape and the scale of the images that a model was fitted on. Later ones must agree."""

    shape: tuple[int, int]  # an image's height and width
    full: float  # what the pixels were divided by
    integers: bool | None  # whether they were integers. Model formats 1 and 2 do not say
    brightest: float  # their largest magnitude after the division
    faintest: float  # the least peak of a later batch on that scale, unless it is blank
    columns: list[str] | None  # the column names, if X was a DataFrame
    centred: bool | None  # whether the background is well below 0, as in -1..1. None if unclear

    @classmethod
    def of(cls, X: Any, rows: Array | None) -> tuple["InputSpec", Pixels]:
        """The spec of a fit's images, which are X or these rows of it, and those images scaled."""
        given = _inspected(X, rows)
        full = _full_ink(given)
        spec = cls(
            shape=_image_shape(given.shape),
            full=full,
            integers=given.kind != "floats",
            brightest=given.peak / full,
            faintest=FAINTEST * given.peak / full,
            columns=_column_names(X),
            centred=_is_centred(given),
        )
        return spec, _divided(given.pixels, full)

    def pixels_of(self, X: Any, rows: Array | None, model: str) -> Pixels:
        """Scale images to be predicted as the fit's were, or refuse them and say what to do.

        `model` is the name of the model's class, for the message.
        """
        if self.columns and _column_names(X) not in (None, self.columns):
            raise DigitlabError(
                "The feature names should match those that were passed during fit, in the same "
                "order. Pass X[model.feature_names_in_]."
            )
        given = _inspected(X, rows)
        if given.shape != self.shape:
            self._check_shape(given.shape, model)
        if given.are_bytes and given.peak == self.full == 255 and not self.centred:
            return _divided(given.pixels, self.full)  # the usual case, which passes every check
        self._check_centring(given)
        divisor = self._divisor_of(given)
        too_faint = self._is_too_faint(given, divisor)
        if too_faint and rows is not None:  # the rest of X may show that the scale is right
            return take(self.pixels_of(X, None, model), rows)
        if too_faint or self._is_too_bright(given, divisor):
            raise DigitlabError(
                f"the model was fitted on pixels up to {self.brightest * self.full:g} and takes "
                f"{given.kind} up to {self.brightest * divisor:g}, but these reach {given.peak:g}. "
                + self._conversion_advice(given.peak)
            )
        return _divided(given.pixels, divisor)

    def converted(self, images: Array) -> Array:
        """Convert a dataset's images, bytes of 0..255 or floats of 0..1, for `pixels_of`."""
        kind, full = ("integers", 255) if images.dtype == np.uint8 else ("floats", 1)
        fitted_on_unit_scale = self.integers is not None and self.brightest < _UNIT_SCALE_LIMIT
        if not fitted_on_unit_scale or self._divisor(kind, self.integers) == full:
            return images
        return images / np.float32(full) * np.float32(self._divisor("floats", self.integers))

    def _divisor(self, kind: str, fitted_on_integers: bool | None) -> float:
        """What later numbers of this kind are divided by. docs/library.md has the table."""
        if kind == "booleans" or (kind == "floats" and fitted_on_integers):
            return 1.0
        fitted_on_unit_floats = (
            not fitted_on_integers and self.full == 1 and self.brightest < _UNIT_SCALE_LIMIT
        )
        return 255.0 if kind == "integers" and fitted_on_unit_floats else self.full

    def _divisor_of(self, given: GivenImages) -> float:
        """What these images are divided by, to bring them to the fit's scale."""
        if self.integers is not None:
            return self._divisor(given.kind, self.integers)
        # A model of format 1 or 2 does not say whether it was fitted on integers, and must still
        # take its own training rows. If that leaves two divisors, the images' values decide.
        small, large = sorted(self._divisor(given.kind, integers) for integers in (False, True))
        if small == large or given.peak < _UNIT_SCALE_LIMIT:
            return small
        peaks = given.pixels.matrix.max(axis=1)[given.pixels.rows] / given.pixels.full
        if ((peaks > 0) & (peaks < _UNIT_SCALE_LIMIT)).any():
            raise DigitlabError(
                f"some of these images stay within 0..1 and others reach {given.peak:g}, so their "
                f"scale is not clear. Pass them all as floats of 0..1, such as X / {large:g}."
            )
        return large

    def _is_too_faint(self, given: GivenImages, divisor: float) -> bool:
        """Whether the images, once divided, are so faint that their scale must be wrong."""
        least = min(self.faintest, _UNIT_SCALE_LIMIT)
        if given.lowest < 0 and divisor == 1 and self.centred is not False:
            return False  # after a StandardScaler, all the values may lie near 0
        if given.kind == "floats" and divisor == 1 and self.brightest < _UNIT_SCALE_LIMIT:
            least /= 16  # faint images may come as floats of 0..1, but X / 255 / 255 is refused
        return 0 < given.peak / divisor < least

    def _is_too_bright(self, given: GivenImages, divisor: float) -> bool:
        """Whether the images, once divided, are so bright that their scale must be wrong."""
        if self.integers and divisor == 1 and self.brightest < _UNIT_SCALE_LIMIT:
            return given.peak > _UNIT_SCALE_LIMIT
        far_above_the_fit = given.peak / divisor > 8 * self.brightest and self.brightest > 0.5
        if not far_above_the_fit:
            return False
        # A scaler in front of the model can blow up a rare pixel, so many must be too bright.
        too_bright = _sample_of(given.pixels) / divisor > 2 * self.brightest
        return bool(np.mean(too_bright) > 0.02)

    def _conversion_advice(self, peak: float) -> str:
        """A sentence that says how to convert images with this peak to the fit's scale."""
        ink = 1 if 0.5 < self.brightest < _UNIT_SCALE_LIMIT else self.brightest
        ink *= self._divisor("floats", self.integers is not False)
        formula = f"X / {peak:g}" if ink == 1 else f"X / {peak:g} * {ink:g}"
        return f"Pass floats of 0..{ink:g}: {formula}, if their full ink is {peak:g}."

    def _check_shape(self, shape: tuple[int, ...], model: str) -> None:
        """Refuse another shape than the fit's, unless one of the two is flat and they fit."""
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

    def _check_centring(self, given: GivenImages) -> None:
        """Refuse images that are centred on 0 if the fit's were not, and the other way round."""
        if self.centred:
            differs = given.lowest == 0 and given.peak > 0
        else:
            may_differ = self.centred is False and given.lowest < 0
            differs = may_differ and _negative_fraction(given.pixels) > _CENTRED_FRACTION
        if differs:
            raise DigitlabError(
                "of these pixels and those that the model was fitted on, one kind is centred on 0 "
                "and the other is not. Prepare them in the same way in fit and predict."
            )


def _full_ink(given: GivenImages) -> float:
    """What a fit divides its pixels by: the value of full ink for grey levels, and otherwise 1."""
    if given.are_bytes:
        return max(given.peak, 1.0)
    if given.peak <= 127:
        return 1.0
    # Large values are grey levels, or else a scaler's output with a rare outlier.
    sample = _sample_of(given.pixels)
    large_values_are_rare = np.mean(sample > given.peak / 5) <= 0.02
    if large_values_are_rare or sample.min() <= -given.peak / 4:
        return 1.0
    if given.peak < 320:  # resampling can overshoot 255 a little
        return 255.0
    are_whole_numbers = not (sample % 1).any()
    return given.peak if are_whole_numbers else 1.0


def _image_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    """An image's height and width. A flat image is taken for a square if it can be one."""
    if len(shape) == 2:
        return shape[0], shape[1]
    side = math.isqrt(shape[0])
    return (side, side) if side * side == shape[0] else (1, shape[0])


def _is_centred(given: GivenImages) -> bool | None:
    """Whether the background is well below 0. None if the images are too small or it is unclear."""
    negative_fraction = _negative_fraction(given.pixels) if given.lowest < 0 else 0
    if math.prod(given.shape) < 8 * 8 or 0 < negative_fraction <= _CENTRED_FRACTION:
        return None
    return negative_fraction > 0


def _divided(pixels: Pixels, by: float) -> Pixels:
    """The same pixels, to be divided by this number as well when they are read."""
    return Pixels(pixels.matrix, pixels.rows, pixels.full * by)


def _negative_fraction(pixels: Pixels) -> float:
    """The fraction of the pixels that are clearly below 0, in a sample of the rows."""
    return float(np.mean(_sample_of(pixels) < -0.2))


def thresholded(pixels: Pixels, threshold: float | None) -> Pixels:
    """The same pixels, to be read as 1 above the threshold and as 0 otherwise, if there is one."""
    return pixels if threshold is None else pixels._replace(threshold=float(threshold))


def _inspected(X: Any, rows: Array | None) -> GivenImages:
    """Check that X holds finite numbers, and find the range of its values in these rows."""
    X = X if _is_numeric_array(X) else _as_numeric_array(X)
    kind = _KINDS[X.dtype.kind]
    values, encoding_divisor = (X, 1) if X.dtype == _BYTE else _narrowed(X, kind, rows)
    matrix = np.ascontiguousarray(values).reshape(len(X), -1)
    chosen = np.arange(len(X)) if rows is None else np.arange(len(X))[rows]
    are_bytes = kind != "floats" and matrix.itemsize == 1
    peak, lowest = _value_range(matrix, None if rows is None else chosen, are_bytes)
    pixels = Pixels(matrix, chosen, encoding_divisor)
    return GivenImages(X.shape[1:], pixels, kind, are_bytes, peak / encoding_divisor, lowest)


def _value_range(matrix: Array, rows: Array | None, are_bytes: bool) -> tuple[float, float]:
    """The `peak` and the `lowest` of `GivenImages` in these rows. NaN and infinity are refused."""
    peak, lowest = 0.0, 0.0
    for first in range(0, len(matrix if rows is None else rows), _ROWS_AT_ONCE):
        last = first + _ROWS_AT_ONCE
        block = matrix[first:last] if rows is None else matrix[rows[first:last]]
        largest = block.item(block.argmax())  # on one image, argmax is quicker than max
        if matrix.itemsize > 1:
            lowest = min(lowest, block.item(block.argmin()))
            if not math.isfinite(largest - lowest):
                raise DigitlabError("X contains NaN or infinity. Fill in or remove those rows.")
        elif largest >= (_FEW_LEVELS if are_bytes else 255):
            return 255.0, 0.0  # no later row can change that
        peak = max(peak, float(largest), -lowest)
    return peak, lowest


def _narrowed(X: Array, kind: str, rows: Array | None) -> tuple[Array, int]:
    """X as bytes if that loses nothing, or else as float32, and the divisor that gives X back."""
    grey_levels = as_grey_levels(X) if rows is None else None
    if grey_levels:
        return grey_levels
    if kind == "booleans" or (kind == "integers" and X.min() >= 0 and X.max() < 256):
        return np.ascontiguousarray(X, np.uint8), 1
    return np.ascontiguousarray(X, np.float32), 1


def _is_numeric_array(X: Any) -> bool:
    """Whether X is a NumPy array of images that needs no conversion before it is checked."""
    return isinstance(X, np.ndarray) and X.dtype.kind in "buif" and X.ndim in (2, 3) and X.size > 0


def _as_numeric_array(X: Any) -> Array:
    """Convert a DataFrame, a list or the like to an array, or raise scikit-learn's error."""
    if hasattr(X, "iloc") and X.ndim == 2:
        if X.columns.dtype.kind == "i":  # numbered columns are pixels, in their numbers' order
            X = X.sort_index(axis=1)
        values = X.to_numpy()
        if _is_numeric_array(values):
            return values
    from sklearn.utils import check_array

    values = check_array(X, allow_nd=True)
    if values.ndim > 3:
        raise DigitlabError(f"X has shape {values.shape}. Pass (n, pixels) or (n, height, width).")
    return values


def _sample_of(pixels: Pixels) -> Array:
    """A few hundred evenly spaced rows, as floats."""
    return as_floats(take(pixels, slice(None, None, 1 + len(pixels.rows) // _ROWS_AT_ONCE)))


def _column_names(X: Any) -> list[str] | None:
    """A DataFrame's column names if they are all strings, and otherwise None."""
    names = list(getattr(X, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None


def as_labels(y: Any, count: int) -> Array:
    """Check that y is `count` class labels, and return them as an array with one axis."""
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
