"""The base of our own learners: each gives `_learn`, and a formula from weights to logits."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np

from digitlab.core.errors import DigitlabError, FitWarning
from digitlab.core.files import Array
from digitlab.core.settings import Share
from digitlab.models.answers import Answers, log_odds_of, scores_of, winners
from digitlab.models.classifier import Classifier, Monitor
from digitlab.models.exhibits import Exhibit, Pictures
from digitlab.models.functions import log_softmax
from digitlab.models.inputs import InputSpec, as_labels, thresholded
from digitlab.models.kernels.pixels import Pixels, as_floats, take
from digitlab.models.kernels.vocabulary import Shape, matrix
from digitlab.models.prediction import (
    Formula,
    Predictor,
    compiled_per_pixel,
    compiled_predictor,
    plain_predictor,
)

__all__ = ["Classifier", "Examples", "Formula", "History", "Learner", "Monitor", "Weights"]

Weights = list[Array]  # (1 + inputs, outputs) matrices with the biases in row 0, then any others
History = dict[str, Array]  # by name, one value or row per epoch or iteration
MOST_PICTURES = 50


@dataclass(frozen=True)
class Examples:
    """What a learner learns from."""

    pixels: Pixels  # the images, without a copy
    labels: Array  # 0 .. classes - 1
    classes: int
    shape: Shape
    watched: "Examples | None" = None

    @cached_property
    def images(self) -> Array:
        """(n, height, width) floats of 0..1."""
        return as_floats(self.pixels).reshape(-1, *self.shape)

    @property
    def outputs(self) -> int:
        """Two classes need only one output, which stands for the second."""
        return 1 if self.classes == 2 else self.classes

    def subset(self, rows: Array) -> "Examples":
        return replace(self, pixels=take(self.pixels, rows), labels=self.labels[rows])

    def targets(self, smoothing: float = 0) -> Pixels:
        """What each image's outputs should be. A fraction may be spread over all the classes."""
        by_class = (1 - smoothing) * np.eye(self.classes) + smoothing / self.classes
        return Pixels(by_class[:, -self.outputs :].astype(np.float32), self.labels)


@dataclass(kw_only=True, eq=False)
class Learner(Classifier):
    """A classifier whose whole fitted state is a list of matrices, so that it can be saved.

    A subclass gives `_learn`. Unless its weights are one linear layer, it also gives either
    `_formula`, which is compiled, or a method `_logits(weights, images)`, which may be any Python
    on plain (n, height, width) images.

    binarize: if set, a pixel counts as 1 above this fraction of full ink and as 0 otherwise.
    """

    binarize: Share | None = None
    images_at_once: ClassVar[int | None] = None  # in prediction. None chooses by the weights

    def _learn(self, examples: Examples, monitor: Monitor) -> tuple[Weights, History]:
        raise NotImplementedError

    def _formula(self, weights: Weights, shape: Shape) -> Formula:
        """From unrolled images to their (n, outputs) logits. By default it is linear."""
        rows = 1 + shape[0] * shape[1]
        if [np.shape(layer)[:-1] for layer in weights] != [(rows,)]:
            raise DigitlabError(
                f"{type(self).__name__}._learn gave weights of {[np.shape(w) for w in weights]}, "
                f"not one matrix of {rows} rows: the biases, then a row for each pixel."
            )
        W, b = matrix(weights[0][1:]), matrix(weights[0][:1])
        return lambda x: x @ W + b

    def _preparation(self, shape: Shape) -> Formula | None:
        """What is done to the images before `_formula`. `prepared` shows its result."""
        return None

    def has_formula(self) -> bool:
        return not hasattr(self, "_logits")

    def predictor(self, weights: Weights, shape: Shape) -> Predictor:
        if hasattr(self, "_logits"):
            return plain_predictor(partial(self._logits, weights), shape)
        formula = self._formula(weights, shape)
        # Many images repay reading a wide layer. For a narrow one, few stay in the cache.
        at_once = self.images_at_once or min(max(20, np.shape(weights[0])[-1]), 240)
        return compiled_predictor(formula, self._preparation(shape), shape, at_once)

    def outputs_compete(self) -> bool:
        """True if the outputs are one softmax, False if each is a sigmoid of its own."""
        return True

    def fit(
        self, X: Any, y: Any, *, rows: Array | None = None, monitor: Monitor | None = None
    ) -> Self:
        settings = self.validated()
        watched = monitor.watched if monitor else None
        classes, spec, examples = settings.examples_of(X, y, rows, watched)
        settings.check_memory(len(examples.labels), spec.shape, len(classes))
        self.restore(classes, spec, *settings._learn(examples, monitor or Monitor()))
        # The pipeline, which passes a monitor, looks for this among the held-out answers.
        if monitor is None and (only := self._only_answer(examples)) is not None:
            message = (
                f"it predicts one class only ({classes[only]}) on its own training rows: "
                "it has not learned the task."
            )
            warnings.warn(message, FitWarning, stacklevel=2)
        return self

    def examples_of(
        self, X: Any, y: Any, rows: Array | None = None, watched: Array | None = None
    ) -> tuple[Array, InputSpec, Examples]:
        """Check what `fit` is given. Return its classes, its form, and what there is to learn."""
        spec, pixels = InputSpec.of(X, rows)
        y, pixels = as_labels(y, len(pixels.matrix)), thresholded(pixels, self.binarize)
        classes, labels = np.unique(y[pixels.rows], return_inverse=True)
        if len(classes) < 2:
            raise DigitlabError("the labels hold one class only. A classifier needs two or more.")
        if self.binarize and not _any_nonzero(pixels):
            raise DigitlabError(
                f"binarize: no pixel is above {self.binarize:g} of full ink, which is "
                f"{spec.full:g}. Lower it, or pass floats of 0..1."
            )
        examples = Examples(pixels, labels, len(classes), spec.shape)
        if watched is not None:
            truth = np.searchsorted(classes, y[watched])
            scored = replace(examples, pixels=pixels._replace(rows=watched), labels=truth)
            examples = replace(examples, watched=scored)
        return classes, spec, examples

    def _only_answer(self, examples: Examples) -> int | None:
        """The class that all these images are given, if there is one."""
        # One image from each of a few classes usually settles it.
        few = [np.argmax(examples.labels == label) for label in range(min(examples.classes, 4))]
        for pixels in (take(examples.pixels, np.array(few)), examples.pixels):
            answers = winners(self._logits_of(pixels))
            if (answers != answers[0]).any():
                return None
        return int(answers[0])

    def restore(self, classes: Array, spec: InputSpec, weights: Weights, history: History) -> Self:
        """Become fitted, with these results."""
        settings = replace(self)  # a later set_params is for the next fit
        self._run = settings.predictor(weights, spec.shape)
        self.settings_, self.weights_, self.history_ = settings, weights, history
        return self._fitted_to(classes, spec)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_run"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "weights_" in state:
            self._run = self.settings_.predictor(self.weights_, self.image_shape_)

    @property
    def coef_(self) -> Array:
        """The first layer's weights, (outputs, inputs)."""
        return self.weights_[0][1:].T.copy()

    @property
    def intercept_(self) -> Array:
        return np.array(self.weights_[0][0])

    def named_weights(self) -> dict[str, Array]:
        """All of `weights_` by name: W1, b1, W2, b2 and so on, then any such as BatchNorm1.gain."""
        return numbered(self.weights_)

    def prepared(self, X: Any, rows: Array | None = None) -> Array:
        """The (n, height, width) images as the first layer gets them."""
        pixels, shape = self._pixels_of(X, rows), self.image_shape_
        formula = self.settings_._preparation(shape)
        prepare = compiled_per_pixel(formula, shape) if formula else as_floats
        return prepare(pixels).reshape(-1, *shape)

    def logits(self, X: Any, rows: Array | None = None) -> Array:
        """The (n, outputs) values that the outputs' sigmoid or softmax is applied to."""
        return self._logits_of(self._pixels_of(X, rows))

    def _logits_of(self, pixels: Pixels) -> Array:
        logits, count, classes = self._run(pixels), len(pixels.rows), len(self.classes_)
        if logits.shape != (count, classes) and (*logits.shape, classes) != (count, 1, 2):
            raise DigitlabError(
                f"{type(self).__name__} gives logits of {logits.shape} for {count} images of "
                f"{classes} classes. Its last weights need a column for each class."
            )
        return logits

    def _pixels_of(self, X: Any, rows: Array | None) -> Pixels:
        self._require_fit()
        pixels = self.input_spec_.pixels_of(X, rows, type(self).__name__)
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


def numbered(matrices: Weights) -> dict[str, Array]:
    """Each matrix as W1 and b1, W2 and b2, and so on."""
    arrays: dict[str, Array] = {}
    for number, layer in enumerate(matrices, 1):
        arrays |= {f"W{number}": layer[1:], f"b{number}": layer[:1]}
    return arrays


def _any_nonzero(pixels: Pixels) -> bool:
    return any(as_floats(take(pixels, slice(n, n + 1))).any() for n in range(len(pixels.rows)))
