"""The base of our own learners: each gives `_learn`, and a formula from weights to logits."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from digitlab.core.errors import DigitlabError
from digitlab.core.files import Array
from digitlab.core.settings import Share
from digitlab.models.answers import Answers, log_odds_of, scores_of, winners
from digitlab.models.classifier import Classifier, Monitor
from digitlab.models.exhibits import Exhibit, Pictures
from digitlab.models.functions import log_softmax
from digitlab.models.inputs import Frame, as_labels, thresholded
from digitlab.models.kernels.pixels import Pixels, as_floats, take
from digitlab.models.kernels.vocabulary import matrix, row_by_row

__all__ = ["Classifier", "Examples", "History", "Learner", "Monitor", "Weights"]

Weights = list[Array]  # (1 + inputs, outputs) matrices, with the biases in row 0
History = dict[str, Array]  # by name, one value or row per epoch or iteration
Formula = Callable[..., Array]  # NumPy on unrolled images, which gets compiled
Logits = Callable[[Pixels], Array]
PIXELS_AT_ONCE = 2**21  # so many prepared pixels stay in the cache until they are used
MOST_PICTURES = 50


@dataclass(frozen=True)
class Examples:
    """What a learner learns from."""

    pixels: Pixels  # the images, without a copy
    labels: Array  # 0 .. classes - 1
    classes: int
    shape: tuple[int, int]
    watched: "Examples | None" = None

    @cached_property
    def images(self) -> Array:
        """(n, height, width) floats of 0..1."""
        return as_floats(self.pixels).reshape(-1, *self.shape)

    @property
    def outputs(self) -> int:
        """Two classes need only one output, which stands for the second."""
        return 1 if self.classes == 2 else self.classes

    def targets(self, smoothing: float = 0) -> Pixels:
        """What each image's outputs should be. A share may be spread over all the classes."""
        by_class = (1 - smoothing) * np.eye(self.classes) + smoothing / self.classes
        return Pixels(by_class[:, -self.outputs :].astype(np.float32), self.labels)


def rowwise(formula: Formula, shape: tuple[int, int]) -> Callable[..., Array]:
    """For a formula on each pixel: so few images at a time that they stay in the cache."""
    return row_by_row(formula, max(1, 2**14 // (shape[0] * shape[1])))


@dataclass(kw_only=True, eq=False)
class Learner(Classifier):
    """A classifier whose whole fitted state is a list of matrices, so that it can be saved.

    binarize: if set, a pixel counts as 1 above this share of full ink and as 0 otherwise.
    """

    binarize: Share | None = None

    def _learn(self, examples: Examples, monitor: Monitor) -> tuple[Weights, History]:
        raise NotImplementedError

    def _preparation(self, shape: tuple[int, int]) -> Formula | None:
        """What is done to the images before `_formula`."""
        return None

    def _formula(self, weights: Weights, shape: tuple[int, int]) -> Formula:
        """From images to their (n, outputs) logits. By default it is linear."""
        [layer] = weights
        W, b = matrix(layer[1:]), matrix(layer[:1])
        return lambda x: x @ W + b

    def _logits(self, weights: Weights, images: Array) -> Array:
        """In place of `_formula`: any Python, on plain (n, height, width) images."""
        raise NotImplementedError

    def _predictor(self, weights: Weights, shape: tuple[int, int]) -> Logits:
        area = shape[0] * shape[1]
        if self._overrides("_logits"):
            plain = partial(self._logits, weights)
            return _in_parts(lambda pixels: plain(as_floats(pixels).reshape(-1, *shape)), area)
        at_once = min(self._images_at_once(weights), 1 + PIXELS_AT_ONCE // area)
        network = row_by_row(self._formula(weights, shape), at_once)
        if formula := self._preparation(shape):
            prepare = rowwise(formula, shape)
            return _in_parts(lambda x: network(prepare(x)), area)
        return network

    def _images_at_once(self, weights: Weights) -> int:
        """Many images repay reading a wide layer. For a narrow one, few stay in the cache."""
        return min(max(20, np.shape(weights[0])[-1]), 240)

    def has_formula(self) -> bool:
        return not (self._overrides("_logits") or self._overrides("_predictor"))

    def _overrides(self, name: str) -> bool:
        return getattr(type(self), name) is not getattr(Learner, name)

    def outputs_compete(self) -> bool:
        """True if the outputs are one softmax, False if each is a sigmoid of its own."""
        return True

    def fit(
        self, X: Any, y: Any, *, rows: Array | None = None, monitor: Monitor | None = None
    ) -> Self:
        settings, (frame, pixels) = self.validated(), Frame.of(X, rows)
        y, pixels = as_labels(y, len(pixels.matrix)), thresholded(pixels, settings.binarize)
        classes, labels = np.unique(y[pixels.rows], return_inverse=True)
        if len(classes) < 2:
            raise DigitlabError("the labels hold one class only. A classifier needs two or more.")
        if settings.binarize and not _any_lit(pixels):
            raise DigitlabError(
                f"binarize: no pixel is above {settings.binarize:g} of full ink, which is "
                f"{frame.full:g}. Lower it, or pass floats of 0..1."
            )
        settings.check_memory(len(labels), frame.shape, len(classes))
        examples = Examples(pixels, labels, len(classes), frame.shape)
        if monitor and monitor.watched is not None:
            truth = np.searchsorted(classes, y[monitor.watched])
            watched = replace(examples, pixels=pixels._replace(rows=monitor.watched), labels=truth)
            examples = replace(examples, watched=watched)
        return self.restore(classes, frame, *settings._learn(examples, monitor or Monitor()))

    def restore(self, classes: Array, frame: Frame, weights: Weights, history: History) -> Self:
        """Become fitted, with these results."""
        settings, area = replace(self), frame.shape[0] * frame.shape[1]
        linear = self.has_formula() and not self._overrides("_formula")
        if linear and [np.shape(layer)[:-1] for layer in weights] != [(1 + area,)]:
            raise DigitlabError(
                f"{type(self).__name__}._learn gave weights of {[np.shape(w) for w in weights]}, "
                f"not one matrix of {1 + area} rows: the biases, then a row for each pixel."
            )
        self.settings_ = settings  # a later set_params is for the next fit
        self.weights_, self.history_ = weights, history
        self._run = settings._predictor(weights, frame.shape)
        return self._fitted_to(classes, frame)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_run"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "weights_" in state:
            self._run = self.settings_._predictor(self.weights_, self.image_shape_)

    @property
    def coef_(self) -> Array:
        """The first layer's weights, (outputs, inputs)."""
        return self.weights_[0][1:].T.copy()

    @property
    def intercept_(self) -> Array:
        return np.array(self.weights_[0][0])

    def prepared(self, X: Any) -> Array:
        """The (n, height, width) images as the first layer gets them."""
        pixels, shape = self._pixels_of(X, None), self.image_shape_
        formula = self.settings_._preparation(shape)
        return (rowwise(formula, shape) if formula else as_floats)(pixels).reshape(-1, *shape)

    def logits(self, X: Any, rows: Array | None = None) -> Array:
        """The (n, outputs) values that the outputs' sigmoid or softmax is applied to."""
        pixels = self._pixels_of(X, rows)
        logits, count, classes = self._run(pixels), len(pixels.rows), len(self.classes_)
        if logits.shape != (count, classes) and (*logits.shape, classes) != (count, 1, 2):
            raise DigitlabError(
                f"{type(self).__name__} gives logits of {logits.shape} for {count} images of "
                f"{classes} classes. Its last weights need a column for each class."
            )
        return logits

    def _pixels_of(self, X: Any, rows: Array | None) -> Pixels:
        self._require_fit()
        pixels = self.frame_.pixels_of(X, rows, type(self).__name__)
        return thresholded(pixels, self.settings_.binarize)

    def predict(self, X: Any) -> Array:
        best = winners(self.logits(X))
        return self.classes_.take(best)

    def answer(self, X: Any, *, rows: Array | None = None, ranked: bool = True) -> Answers:
        logits = self.logits(X, rows)
        log_p = log_softmax(scores_of(logits.astype(float), self.settings_.outputs_compete()))
        ranking = log_odds_of(log_p) if ranked else None
        return Answers(self.classes_.take(winners(logits)), np.exp(log_p), ranking)

    def classify(self, X: Any) -> tuple[Array, Any]:
        return self.answer(X, ranked=False)[:2]

    def exhibits(self) -> list[Exhibit]:
        """The first layer's weights, if it has one for each pixel."""
        if not self.weights_ or np.shape(self.weights_[0])[:-1] != (1 + self.n_features_in_,):
            return []
        images = self.coef_[:MOST_PICTURES].reshape(-1, *self.image_shape_)
        if len(self.weights_) > 1:
            return [Pictures(f"weights of {len(images)} first-layer units", images, [])]
        return [Pictures("weights", images, self._output_names(len(self.coef_))[:MOST_PICTURES])]

    def _output_names(self, outputs: int) -> list[str]:
        return [str(label) for label in self.classes_[-outputs:]]


def _in_parts(logits: Logits, area: int) -> Logits:
    stride = 1 + PIXELS_AT_ONCE // area
    return lambda pixels: np.concatenate(
        [logits(take(pixels, slice(at, at + stride))) for at in range(0, len(pixels.rows), stride)]
    )


def _any_lit(pixels: Pixels) -> bool:
    return any(as_floats(take(pixels, slice(n, n + 1))).any() for n in range(len(pixels.rows)))
