"""Checking the X and y that users pass to an estimator, and bringing the pixels to the scale 0..1.

*Full ink* is the value of a pixel that is fully drawn, such as 255 or 1. The *peak* of some images
is the largest absolute value of any of their pixels. Images are *centred* if their background is
well below 0, as on the scale -1..1.

A fit looks at its training images, chooses what to divide the pixels by, and records that in an
`InputSpec`. In prediction, the divisor depends only on whether the pixels are integers, floats or
booleans. Their values play no part, so an image's answer does not depend on the rest of its batch.
Images that are far too bright or too faint after the division are refused.

scikit-learn is slow to import, so it is used only for input that is not a plain array.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.models.kernels.grey_levels import as_grey_levels
from digitlab.models.kernels.pixels import Pixels, as_floats, take

_ROWS_AT_ONCE = 256  # how many images are scanned together, and the most that a sample has
_FEW_LEVELS = 32  # integers that stay below this have a scale of their own, such as 0..16
_MID_GREY = 127  # unless they are bytes, values up to this are not taken for grey levels
_BYTE_SCALE_LIMIT = 320  # resampling can make grey levels of 0..255 overshoot, but not this far
_UNIT_SCALE_LIMIT = 1.5  # pixels that stay below this count as being on the scale 0..1
_DIM_PEAK = 0.5  # on the scale 0..1, images with a peak up to this are too dim to show full ink
_OUTLIER_FRACTION = 0.02  # up to this fraction of the pixels may be outliers
_CLEARLY_NEGATIVE = -0.2  # a pixel below this is not just noise around a background of 0
_CENTRED_FRACTION = 0.25  # images are centred if over this fraction of pixels is clearly negative
_SMALLEST_IMAGE = 8 * 8  # with fewer pixels, one cannot tell what an image's background is
_BYTE = np.dtype(np.uint8)
_KINDS = {"b": "booleans", "u": "integers", "i": "integers", "f": "floats"}
FAINTEST = 1 / 8  # a batch whose peak is below this fraction of the training peak is too faint


class GivenImages(NamedTuple):
    """The images that a user has passed, not yet scaled, and the range of their values."""

    shape: tuple[int, ...]  # of one image, as it was given
    pixels: Pixels
    kind: str  # "integers", "floats" or "booleans"
    are_bytes: bool  # whether they are integers of 0..255
    peak: float  # for bytes that reach _FEW_LEVELS, the peak is taken to be 255
    lowest: float  # the smallest value, or 0 if none is negative


class InputSpec(NamedTuple):
    """The shape and the scale of a model's training images, which images to predict must match."""

    shape: tuple[int, int]  # an image's height and width
    full: float  # what the pixels were divided by
    integers: bool | None  # whether the pixels were integers. None if saved in format 1 or 2
    brightest: float  # the peak of the training images, after the division
    faintest: float  # the lowest peak that a batch may have after the division, unless it is blank
    columns: list[str] | None  # the column names, if X was a DataFrame
    centred: bool | None  # whether the background is well below 0, as in -1..1. None if unclear

    @classmethod
    def of(cls, X: Any, rows: Array | None) -> tuple["InputSpec", Pixels]:
        """Inspect the training images, and return their spec and the images scaled to match it.

        The training images are `X[rows]`, or all of X if `rows` is None.
        """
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
        """Scale images for prediction, in the way that the training images were scaled.

        The images are `X[rows]`, or all of X if `rows` is None. If their columns, shape or scale do
        not match this spec, an error says what to do. `model` is the model's name in that error.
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
            # Grey levels of 0..255, as in training. They would pass all the checks below.
            return _divided(given.pixels, self.full)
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
        """Put a dataset's images on the scale that `pixels_of` expects for this model.

        A dataset holds bytes of 0..255 or floats of 0..1. A model that was fitted on another scale,
        such as 0..16, may need them converted to floats. The images are returned unchanged if they
        suit the model already, or if the spec does not show what full ink was in training.
        """
        kind, full = ("integers", 255) if images.dtype == np.uint8 else ("floats", 1)
        fitted_on_unit_scale = self.integers is not None and self.brightest < _UNIT_SCALE_LIMIT
        if not fitted_on_unit_scale or self._divisor(kind, self.integers) == full:
            return images
        return images / np.float32(full) * np.float32(self._divisor("floats", self.integers))

    def _divisor(self, kind: str, fitted_on_integers: bool | None) -> float:
        """What to divide pixels by in prediction, if they are of this `kind`, such as "floats".

        Usually that is `full`, as in training. There are three exceptions:

        - Booleans are not divided.
        - A model that was fitted on integers takes floats as already scaled.
        - A model that was fitted on floats of 0..1 takes integers as grey levels of 0..255.
        """
        if kind == "booleans" or (kind == "floats" and fitted_on_integers):
            return 1.0
        fitted_on_unit_floats = (
            not fitted_on_integers and self.full == 1 and self.brightest < _UNIT_SCALE_LIMIT
        )
        return 255.0 if kind == "integers" and fitted_on_unit_floats else self.full

    def _divisor_of(self, given: GivenImages) -> float:
        """What to divide these images by, to bring them to the scale of the training images."""
        if self.integers is not None:
            return self._divisor(given.kind, self.integers)
        # A model that was saved in format 1 or 2 does not say whether it was fitted on integers.
        # So work out the divisor for both cases. If the two differ, images of 0..1 get the small
        # divisor, and brighter images get the large one.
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
        lowest_allowed_peak = min(self.faintest, _UNIT_SCALE_LIMIT)
        fit_may_be_centred = self.centred or self.centred is None
        if given.lowest < 0 and divisor == 1 and fit_may_be_centred:
            return False  # after a StandardScaler, all the values may lie near 0
        if given.kind == "floats" and divisor == 1 and self.brightest < _UNIT_SCALE_LIMIT:
            # Floats of 0..1 may be truly faint, so their limit is lower. It is still high enough
            # to refuse images that were divided by 255 twice.
            lowest_allowed_peak /= 16
        return 0 < given.peak / divisor < lowest_allowed_peak

    def _is_too_bright(self, given: GivenImages, divisor: float) -> bool:
        """Whether the images, once divided, are so bright that their scale must be wrong."""
        must_be_unit_scale = self.integers and divisor == 1 and self.brightest < _UNIT_SCALE_LIMIT
        if must_be_unit_scale:
            return given.peak > _UNIT_SCALE_LIMIT
        far_above_training_peak = given.peak / divisor > 8 * self.brightest
        if not (far_above_training_peak and self.brightest > _DIM_PEAK):
            return False
        # A StandardScaler in front of the model can make a rarely inked pixel huge. So a high peak
        # is not enough: more than a few outliers must be well above the training peak.
        too_bright = _sample_of(given.pixels) / divisor > 2 * self.brightest
        return bool(np.mean(too_bright) > _OUTLIER_FRACTION)

    def _conversion_advice(self, peak: float) -> str:
        """A sentence that tells the user how to convert images with this peak to suitable floats.

        For example: "Pass floats of 0..1: X / 255, if their full ink is 255."
        """
        is_unit_scale = _DIM_PEAK < self.brightest < _UNIT_SCALE_LIMIT
        ink_after_division = 1 if is_unit_scale else self.brightest
        # If an old saved model does not say what it was fitted on, assume integers.
        fitted_on_integers = True if self.integers is None else self.integers
        ink = ink_after_division * self._divisor("floats", fitted_on_integers)
        formula = f"X / {peak:g}" if ink == 1 else f"X / {peak:g} * {ink:g}"
        return f"Pass floats of 0..{ink:g}: {formula}, if their full ink is {peak:g}."

    def _check_shape(self, shape: tuple[int, ...], model: str) -> None:
        """Check an image shape that is known to differ from that of the training images.

        It is accepted only if the numbers of pixels are equal, and either these images or the
        training images are flat vectors. `model` is the model's name in the error.
        """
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
        """Refuse images that are centred on 0 if the training images were not, and vice versa."""
        if self.centred is None:  # it is not known whether the training images were centred
            return
        has_negatives, is_blank = given.lowest < 0, given.peak == 0
        if self.centred:
            differs = not has_negatives and not is_blank
        else:
            differs = has_negatives and _negative_fraction(given.pixels) > _CENTRED_FRACTION
        if differs:
            raise DigitlabError(
                "of these pixels and those that the model was fitted on, one kind is centred on 0 "
                "and the other is not. Prepare them in the same way in fit and predict."
            )


def _full_ink(given: GivenImages) -> float:
    """Choose what a fit divides its pixels by.

    If the images look like grey levels, the divisor is their full ink, such as 255. Any other
    numbers, such as floats of 0..1 or a scaler's output, are left as they are: the divisor is 1.
    """
    if given.are_bytes:
        return max(given.peak, 1.0)
    if given.peak <= _MID_GREY:
        return 1.0
    # A high peak may also come from a scaler. Unlike grey levels, a scaler's output has few large
    # values, or has large negative ones.
    sample = _sample_of(given.pixels)
    large_values_are_rare = np.mean(sample > given.peak / 5) <= _OUTLIER_FRACTION
    if large_values_are_rare or sample.min() <= -given.peak / 4:
        return 1.0
    if given.peak < _BYTE_SCALE_LIMIT:
        return 255.0
    are_whole_numbers = not (sample % 1).any()  # such as 16-bit grey levels
    return given.peak if are_whole_numbers else 1.0


def _image_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    """An image's height and width. A flat image is taken for a square if it can be one."""
    if len(shape) == 2:
        return shape[0], shape[1]
    side = math.isqrt(shape[0])
    return (side, side) if side * side == shape[0] else (1, shape[0])


def _is_centred(given: GivenImages) -> bool | None:
    """Whether the images' background is well below 0, judged by their clearly negative pixels.

    The answer is True if many pixels are clearly negative, and False if none is. It is None, for
    unclear, if only a few are, or if the images are too small to have a background.
    """
    negative_fraction = _negative_fraction(given.pixels) if given.lowest < 0 else 0
    if math.prod(given.shape) < _SMALLEST_IMAGE or 0 < negative_fraction <= _CENTRED_FRACTION:
        return None
    return negative_fraction > 0


def _divided(pixels: Pixels, by: float) -> Pixels:
    """The pixels divided by a number. Nothing is copied: `Pixels` divides when it is read."""
    return Pixels(pixels.matrix, pixels.rows, pixels.full * by)


def _negative_fraction(pixels: Pixels) -> float:
    """The fraction of the pixels that are clearly below 0, in a sample of the rows."""
    return float(np.mean(_sample_of(pixels) < _CLEARLY_NEGATIVE))


def thresholded(pixels: Pixels, threshold: float | None) -> Pixels:
    """Binarize the pixels: they will be read as 1 above the threshold, and as 0 otherwise.

    If the threshold is None, the pixels are returned unchanged.
    """
    return pixels if threshold is None else pixels._replace(threshold=float(threshold))


def _inspected(X: Any, rows: Array | None) -> GivenImages:
    """Flatten the images `X[rows]`, check that they are finite, and find their range of values.

    If `rows` is None, all of X is used. The images are stored as bytes or float32.
    """
    X = X if _is_numeric_array(X) else _as_numeric_array(X)
    kind = _KINDS[X.dtype.kind]
    # Floats such as X / 255 may be stored as bytes. `values / encoding_divisor` is always X.
    values, encoding_divisor = (X, 1) if X.dtype == _BYTE else _as_bytes_or_float32(X, kind, rows)
    matrix = np.ascontiguousarray(values).reshape(len(X), -1)
    chosen = np.arange(len(X)) if rows is None else np.arange(len(X))[rows]
    are_bytes = kind != "floats" and matrix.itemsize == 1
    peak, lowest = _value_range(matrix, None if rows is None else chosen, are_bytes)
    pixels = Pixels(matrix, chosen, encoding_divisor)
    return GivenImages(X.shape[1:], pixels, kind, are_bytes, peak / encoding_divisor, lowest)


def _value_range(matrix: Array, rows: Array | None, are_bytes: bool) -> tuple[float, float]:
    """Return the peak of `matrix[rows]`, and its lowest value, or 0 if no value is negative.

    `matrix` holds uint8 or float32, and `rows` of None means all rows. NaN and infinity are
    refused. `are_bytes` says that the user gave integers of 0..255. Once such integers reach
    `_FEW_LEVELS`, they are taken for ordinary grey levels, and their peak is given as 255.
    """
    peak, lowest = 0.0, 0.0
    for first in range(0, len(matrix if rows is None else rows), _ROWS_AT_ONCE):
        last = first + _ROWS_AT_ONCE
        block = matrix[first:last] if rows is None else matrix[rows[first:last]]
        largest = block.item(block.argmax())  # on one image, argmax is quicker than max
        if matrix.itemsize > 1:  # float32, which unlike uint8 can be negative, NaN or infinite
            lowest = min(lowest, block.item(block.argmin()))
            if not math.isfinite(largest - lowest):
                raise DigitlabError("X contains NaN or infinity. Fill in or remove those rows.")
        elif largest >= (_FEW_LEVELS if are_bytes else 255):
            return 255.0, 0.0  # no later row can change that
        peak = max(peak, float(largest), -lowest)
    return peak, lowest


def _as_bytes_or_float32(X: Array, kind: str, rows: Array | None) -> tuple[Array, int]:
    """Convert X to bytes if that loses nothing, and otherwise to float32.

    Returns the converted array and a divisor, such that `array / divisor` is X. The divisor is 255
    if X held the floats 0/255 to 255/255 and has become bytes, and otherwise it is 1.
    """
    grey_levels = as_grey_levels(X) if rows is None else None
    if grey_levels:
        return grey_levels
    if kind == "booleans" or (kind == "integers" and X.min() >= 0 and X.max() < 256):
        return np.ascontiguousarray(X, np.uint8), 1
    return np.ascontiguousarray(X, np.float32), 1


def _is_numeric_array(X: Any) -> bool:
    """Whether X is a NumPy array of images that needs no conversion before it is checked."""
    return isinstance(X, np.ndarray) and X.dtype.kind in _KINDS and X.ndim in (2, 3) and X.size > 0


def _as_numeric_array(X: Any) -> Array:
    """Convert a DataFrame, a list or the like to an array, or raise scikit-learn's error."""
    is_data_frame = hasattr(X, "iloc") and X.ndim == 2
    if is_data_frame:
        if X.columns.dtype.kind == "i":  # integer column names say which pixel each column is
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
    """Up to `_ROWS_AT_ONCE` evenly spaced images, as floats."""
    stride = 1 + len(pixels.rows) // _ROWS_AT_ONCE
    return as_floats(take(pixels, slice(None, None, stride)))


def _column_names(X: Any) -> list[str] | None:
    """A DataFrame's column names if they are all strings, and otherwise None."""
    names = list(getattr(X, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None


def as_labels(y: Any, count: int) -> Array:
    """Check that y is `count` class labels, and return them as an array with one axis."""
    if y is None:
        raise DigitlabError("fit requires y to be passed, but the target y is None.")
    labels = np.asarray(y)
    is_plain = labels.ndim == 1 and labels.dtype.kind in "buiU"  # booleans, integers or text
    if not is_plain:
        from sklearn.utils.multiclass import check_classification_targets
        from sklearn.utils.validation import assert_all_finite, column_or_1d

        labels = column_or_1d(labels, warn=True)
        assert_all_finite(labels, input_name="y")
        check_classification_targets(labels)
    if len(labels) != count:
        raise DigitlabError(f"there are {count} images but {len(labels)} labels.")
    return labels
