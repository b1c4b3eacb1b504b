"""`Learner`, the base class of our own learners.

A learner supplies `_learn`, which finds the weights, and `_formula`, which computes logits from
them. A *formula* is a NumPy function on a batch of flattened images, which digitlab compiles.
`Learner` adds all the rest: checking the input, calibration, prediction and pickling.

A layer's weights are a (1 + inputs, outputs) matrix, with the biases in row 0. A model of two
classes may have a single output, which stands for the second class.
"""

import warnings
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from digitlab.core.errors import DigitlabError, FitWarning
from digitlab.core.files import Array
from digitlab.core.settings import Proportion
from digitlab.models.answers import (
    DEFAULT_THRESHOLD,
    Answers,
    Threshold,
    check_threshold,
    class_scores,
    likeliest_indices,
)
from digitlab.models.calibration import temperature_for
from digitlab.models.classifier import Classifier, Monitor
from digitlab.models.examples import Examples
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
MOST_PICTURES = 50  # the report draws the weights of at most this many units
_SMALLEST_BATCH, _LARGEST_BATCH = 20, 240  # images, in compiled prediction
_CLASSES_SPOT_CHECKED = 4  # in the quick test that a fitted model predicts more than one class


@dataclass(kw_only=True, eq=False)
class Learner(Classifier):
    """A classifier whose whole fitted state is a list of matrices, so that it can be saved.

    A subclass defines `_learn`. Unless its weights are one linear layer, it also defines either
    `_formula`, which is compiled, or a method `_logits(weights, images)`, which may be any Python
    on plain (n, height, width) images.

    binarize: if set, a pixel counts as 1 above this fraction of full ink and as 0 otherwise.
    class_weight: "balanced", or a weight for some of the classes, as in scikit-learn.
    decision_threshold: with two classes, the second is predicted above this probability.
    """

    binarize: Proportion | None = None
    class_weight: ClassWeight = None
    decision_threshold: Threshold = DEFAULT_THRESHOLD
    uses_sample_weight: ClassVar[bool] = False  # whether `_learn` uses `examples.sample_weight`
    images_at_once: ClassVar[int | None] = None  # the batch size in prediction. None chooses one

    def _learn(self, examples: Examples, monitor: Monitor) -> tuple[Weights, History]:
        """Fit the examples, and return the weights and the history of the fit."""
        raise NotImplementedError

    def _formula(self, weights: Weights, shape: Shape) -> Formula:
        """Return the function that turns (n, pixels) images into (n, outputs) logits.

        This default is a linear model, for which `weights` must be one (1 + pixels, outputs)
        matrix.
        """
        rows = 1 + shape[0] * shape[1]
        if [np.shape(layer)[:-1] for layer in weights] != [(rows,)]:
            raise DigitlabError(
                f"{type(self).__name__}._learn gave weights of {[np.shape(w) for w in weights]}, "
                f"not one matrix of {rows} rows: the biases, then a row for each pixel."
            )
        W, b = matrix(weights[0][1:]), matrix(weights[0][:1])
        return lambda x: x @ W + b

    def _preparation(self, shape: Shape) -> Formula | None:
        """A function to apply to the images before `_formula`, such as deskewing, or None."""
        return None

    def has_formula(self) -> bool:
        """Whether the logits come from `_formula`, which can be compiled and exported.

        The alternative is that a subclass computes them in plain Python, in a method `_logits`.
        """
        return not hasattr(self, "_logits")

    def predictor(self, weights: Weights, shape: Shape) -> Predictor:
        """The function from images of this shape to their logits, with these weights."""
        if hasattr(self, "_logits"):
            return plain_predictor(partial(self._logits, weights), shape)
        formula = self._formula(weights, shape)
        # Each batch reads all the weights, so a wide layer is quicker with large batches. A narrow
        # layer is quicker with small batches, which stay in the CPU's cache.
        first_layer_units = np.shape(weights[0])[-1]
        default_batch_size = min(max(_SMALLEST_BATCH, first_layer_units), _LARGEST_BATCH)
        batch_size = self.images_at_once or default_batch_size
        return compiled_predictor(formula, self._preparation(shape), shape, batch_size)

    def outputs_compete(self) -> bool:
        """True if the logits go through a softmax, False if each goes through its own sigmoid."""
        return True

    def calibrates(self) -> bool:
        """Whether a fit ends by choosing a temperature for the probabilities."""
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
        """Check the input, learn the weights, and calibrate the model if it asks for that.

        If `rows` is given, only those rows of X and y are used.
        """
        settings = self.validated()
        monitor = monitor or Monitor()
        classes, spec, examples = settings.examples_of(
            X, y, rows, sample_weight, monitor.watched_rows
        )
        settings.check_memory(len(examples.labels), spec.shape, len(classes))
        weights, history = settings._learn(examples, monitor)
        self.restore(classes, spec, weights, history)
        if not monitor.caller_calibrates:  # the train stage takes these last steps itself
            self._calibrate_and_check(examples)
        return self

    def _calibrate_and_check(self, examples: Examples) -> None:
        """Calibrate the model if it asks for that, and warn if it predicts only one class.

        Predicting all the training rows for that warning would be slow. So a few rows are tried
        first: those that calibration used, or else one row from each of the first few classes.
        """
        if self.settings_.calibrates():
            sample = examples.sample()
            logits = self._logits_of(examples.pixels._replace(rows=sample.rows))
            temperature = temperature_for(self._scores_of(logits), sample)
            self.rule_ = self.rule_._replace(temperature=temperature)
        else:
            few_classes = range(min(examples.classes, _CLASSES_SPOT_CHECKED))
            first_of_class = [np.argmax(examples.labels == label) for label in few_classes]
            logits = self._logits_of(take(examples.pixels, np.array(first_of_class)))
        first_label = self._labels_of(logits[:1])[0]
        if (self._labels_of(logits) != first_label).any():
            return
        if (self._labels_of(self._logits_of(examples.pixels)) == first_label).all():
            message = (
                f"it predicts one class only ({first_label}) on its own training rows: "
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
        """Check the arguments of `fit`. Return the classes, the input spec and the examples.

        `watched` are rows of X that are scored after each epoch, and not trained on.
        """
        spec, pixels = InputSpec.of(X, rows)
        if sample_weight is not None:
            sample_weight = as_sample_weight(sample_weight, len(pixels.matrix))
            weighted_rows = pixels.rows[sample_weight[pixels.rows] > 0]
            if not len(weighted_rows):
                raise DigitlabError("sample_weight: every weight is zero, so no class is left.")
            if len(weighted_rows) < len(pixels.rows):  # rows of weight 0 must not set the scale
                spec, pixels = InputSpec.of(X, weighted_rows)
            sample_weight = sample_weight[weighted_rows]
        y = as_labels(y, len(pixels.matrix))
        pixels = thresholded(pixels, self.binarize)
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
            examples = examples.with_watched(watched, np.searchsorted(classes, y[watched]))
        return classes, spec, examples

    def restore(self, classes: Array, spec: InputSpec, weights: Weights, history: History) -> Self:
        """Make this a fitted model with these weights, after a fit or from a saved model."""
        settings = replace(self)  # a copy, so that a later set_params leaves this fit alone
        self._run = settings.predictor(weights, spec.shape)
        self.settings_, self.weights_, self.history_ = settings, weights, history
        return self._fitted_to(classes, spec, settings.decision_threshold)

    def __getstate__(self) -> dict[str, Any]:
        """The attributes to pickle: all but the compiled predictor, which is rebuilt on loading."""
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
        """The fitted weights by name.

        Each layer's weights and biases are named W1, b1, W2, b2 and so on. A network adds its other
        arrays, under names such as BatchNorm1.gain.
        """
        return numbered(self.weights_)

    def prepared(self, X: Any, rows: Array | None = None) -> Array:
        """The (n, height, width) images as the first layer gets them, after any deskewing."""
        pixels, shape = self._pixels_of(X, rows), self.image_shape_
        formula = self.settings_._preparation(shape)
        prepare = compiled_per_pixel(formula, shape) if formula else as_floats
        return prepare(pixels).reshape(-1, *shape)

    def logits(self, X: Any, rows: Array | None = None) -> Array:
        """The (n, outputs) values that the outputs' sigmoid or softmax is applied to."""
        return self._logits_of(self._pixels_of(X, rows))

    def _logits_of(self, pixels: Pixels) -> Array:
        """The logits of images that are already scaled. It is an error if their shape is wrong."""
        logits = self._run(pixels)
        count, classes = len(pixels.rows), len(self.classes_)
        is_single_logit = classes == 2 and logits.shape == (count, 1)
        if logits.shape != (count, classes) and not is_single_logit:
            raise DigitlabError(
                f"{type(self).__name__} gives logits of {logits.shape} for {count} images of "
                f"{classes} classes. Its last weights need a column for each class."
            )
        return logits

    def _pixels_of(self, X: Any, rows: Array | None) -> Pixels:
        """Check images that are to be predicted, and scale and binarize them as in training."""
        self._require_fit()
        pixels = self.input_spec_.pixels_of(X, rows, type(self).__name__)
        return thresholded(pixels, self.settings_.binarize)

    def predict(self, X: Any) -> Array:
        return self._labels_of(self.logits(X))

    def answer(self, X: Any, *, rows: Array | None = None, ranked: bool = True) -> Answers:
        return self._answers_of(self.logits(X, rows), ranked)

    def _labels_of(self, logits: Array) -> Array:
        """The predicted label for each row of logits."""
        if self.rule_.threshold == DEFAULT_THRESHOLD:  # then no probabilities are needed
            return self.classes_.take(likeliest_indices(logits))
        return self._answers_of(logits, ranked=False).labels

    def _answers_of(self, logits: Array, ranked: bool) -> Answers:
        """The labels and calibrated probabilities for these logits. `ranked` adds the log-odds."""
        likeliest = self.classes_.take(likeliest_indices(logits))
        return self.rule_.answers(self.classes_, likeliest, self._scores_of(logits), ranked)

    def _scores_of(self, logits: Array) -> Array:
        """A score for each class, whose softmax is the uncalibrated probabilities."""
        return class_scores(logits.astype(float), self.settings_.outputs_compete())

    def classify(self, X: Any) -> tuple[Array, Any]:
        return self.answer(X, ranked=False)[:2]

    def exhibits(self) -> list[Exhibit]:
        """Pictures of the first layer's weights, if that layer has a weight for each pixel."""
        if not self.weights_ or np.shape(self.weights_[0])[:-1] != (1 + self.n_features_in_,):
            return []
        images = self.coef_[:MOST_PICTURES].reshape(-1, *self.image_shape_)
        if len(self.weights_) > 1:
            return [Pictures(f"weights of {len(images)} first-layer units", images, [])]
        return [Pictures("weights", images, self._output_names(len(self.coef_))[:MOST_PICTURES])]

    def _output_names(self, outputs: int) -> list[str]:
        """The class that each output stands for, as text. A single output is the second class."""
        return [str(label) for label in self.classes_[-outputs:]]


def numbered(matrices: Weights) -> dict[str, Array]:
    """Split each layer's matrix into its weights and its biases, named W1, b1, W2, b2 and so on."""
    arrays: dict[str, Array] = {}
    for number, layer in enumerate(matrices, 1):
        arrays |= {f"W{number}": layer[1:], f"b{number}": layer[:1]}
    return arrays


def _any_nonzero(pixels: Pixels) -> bool:
    """Whether any pixel is not 0. Images are converted one at a time, so that it can stop early."""
    return any(as_floats(take(pixels, slice(n, n + 1))).any() for n in range(len(pixels.rows)))
