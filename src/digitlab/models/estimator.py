"""The base of our own learners: each gives `_learn`, and a formula from weights to logits."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np

from digitlab.core.errors import DigitlabError, FitWarning
from digitlab.core.files import Array
from digitlab.core.settings import Share
from digitlab.models.answers import (
    LIKELIEST,
    Answers,
    Threshold,
    check_threshold,
    scores_of,
    winners,
)
from digitlab.models.calibration import TrainingSample, temperature_for
from digitlab.models.classifier import Classifier, Monitor
from digitlab.models.exhibits import Exhibit, Pictures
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
from digitlab.models.weighting import ClassWeight, as_sample_weight, row_weights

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
    sample_weight: Array | None = None  # of each image, times its class's. None if all are 1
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
        pixels, labels = take(self.pixels, rows), self.labels[rows]
        weights = None if self.sample_weight is None else self.sample_weight[rows]
        return replace(self, pixels=pixels, labels=labels, sample_weight=weights)

    def sample(self) -> TrainingSample:
        return TrainingSample.of(self.pixels.rows, self.labels, self.sample_weight)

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
    class_weight: "balanced", or a weight for some of the classes, as in scikit-learn.
    decision_threshold: of two classes, the second is answered above this probability.
    """

    binarize: Share | None = None
    class_weight: ClassWeight = None
    decision_threshold: Threshold = LIKELIEST
    uses_sample_weight: ClassVar[bool] = False  # whether `_learn` heeds `examples.sample_weight`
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

    def calibrates(self) -> bool:
        """Whether a fit ends by choosing a temperature."""
        return False

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        rows: Array | None = None,
        monitor: Monitor | None = None,
    ) -> Self:
        settings, monitor = self.validated(), monitor or Monitor()
        classes, spec, examples = settings.examples_of(X, y, rows, sample_weight, monitor.watched)
        settings.check_memory(len(examples.labels), spec.shape, len(classes))
        self.restore(classes, spec, *settings._learn(examples, monitor))
        if not monitor.finishes:
            self._finish(examples)
        return self

    def _finish(self, examples: Examples) -> None:
        """Calibrate, and warn if the fit has collapsed. One pass over some rows serves both."""
        if self.settings_.calibrates():
            sample = examples.sample()
            logits = self._logits_of(examples.pixels._replace(rows=sample.rows))
            self.rule_ = self.rule_._replace(
                temperature=temperature_for(self._scores_of(logits), sample)
            )
        else:  # one image from each of a few classes usually settles it
            few = [np.argmax(examples.labels == n) for n in range(min(examples.classes, 4))]
            logits = self._logits_of(take(examples.pixels, np.array(few)))
        first = self._labels_of(logits[:1])
        if (self._labels_of(logits) != first).any():
            return
        if (self._labels_of(self._logits_of(examples.pixels)) == first).all():
            message = (
                f"it predicts one class only ({first[0]}) on its own training rows: "
                "it has not learned the task."
            )
            warnings.warn(message, FitWarning, stacklevel=3)

    def examples_of(
        self,
        X: Any,
        y: Any,
        rows: Array | None = None,
        sample_weight: Any = None,
        watched: Array | None = None,
    ) -> tuple[Array, InputSpec, Examples]:
        """Check what `fit` is given. Return its classes, its form, and what there is to learn."""
        spec, pixels = InputSpec.of(X, rows)
        if sample_weight is not None:
            sample_weight = as_sample_weight(sample_weight, len(pixels.matrix))
            counted = pixels.rows[sample_weight[pixels.rows] > 0]
            if not len(counted):
                raise DigitlabError("sample_weight: every weight is zero, so no class is left.")
            if len(counted) < len(pixels.rows):  # the others leave no trace, even on the scale
                spec, pixels = InputSpec.of(X, counted)
            sample_weight = sample_weight[counted]
        y, pixels = as_labels(y, len(pixels.matrix)), thresholded(pixels, self.binarize)
        classes, labels = np.unique(y[pixels.rows], return_inverse=True)
        if len(classes) < 2:
            raise DigitlabError("the labels hold one class only. A classifier needs two or more.")
        if self.binarize and not _any_nonzero(pixels):
            raise DigitlabError(
                f"binarize: no pixel is above {self.binarize:g} of full ink, which is "
                f"{spec.full:g}. Lower it, or pass floats of 0..1."
            )
        check_threshold(self.decision_threshold, len(classes))
        weights = row_weights(self.class_weight, classes, labels, sample_weight)
        if weights is not None and not self.uses_sample_weight:
            raise DigitlabError(
                f"{type(self).__name__} takes no class_weight or sample_weight. Use "
                "examples.sample_weight in its _learn, and set uses_sample_weight to True."
            )
        examples = Examples(pixels, labels, len(classes), spec.shape, weights)
        if watched is not None:
            truth = np.searchsorted(classes, y[watched])
            scored = Examples(pixels._replace(rows=watched), truth, len(classes), spec.shape)
            if weights is not None:  # so that their loss can be compared with the training loss
                by_class = np.bincount(labels, weights) / np.bincount(labels)
                scored = replace(scored, sample_weight=by_class[truth])
            examples = replace(examples, watched=scored)
        return classes, spec, examples

    def restore(self, classes: Array, spec: InputSpec, weights: Weights, history: History) -> Self:
        """Become fitted, with these results."""
        settings = replace(self)  # a later set_params is for the next fit
        self._run = settings.predictor(weights, spec.shape)
        self.settings_, self.weights_, self.history_ = settings, weights, history
        return self._fitted_to(classes, spec, settings.decision_threshold)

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
        return self._labels_of(self.logits(X))

    def answer(self, X: Any, *, rows: Array | None = None, ranked: bool = True) -> Answers:
        return self._answers_of(self.logits(X, rows), ranked)

    def _labels_of(self, logits: Array) -> Array:
        if self.rule_.threshold == LIKELIEST:  # which takes no probabilities
            return self.classes_.take(winners(logits))
        return self._answers_of(logits, ranked=False).labels

    def _answers_of(self, logits: Array, ranked: bool) -> Answers:
        likeliest = self.classes_.take(winners(logits))
        return self.rule_.answers(self.classes_, likeliest, self._scores_of(logits), ranked)

    def _scores_of(self, logits: Array) -> Array:
        return scores_of(logits.astype(float), self.settings_.outputs_compete())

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
