"""What all learners share: scikit-learn's conventions, around `_learn` and a logits function."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from digitlab.core.errors import DigitlabError, FitWarning, suggest
from digitlab.core.files import Array
from digitlab.core.machine import require_memory
from digitlab.core.settings import Share, checked
from digitlab.models.answers import Answers, log_odds_of, probabilities_of
from digitlab.models.exhibits import Exhibit, Pictures
from digitlab.models.inputs import as_images, as_labels, as_pixels, check_scale, shape_of
from digitlab.models.kernels.pixels import Pixels, as_floats, binarized
from digitlab.models.predictor import Predictor

Weights = list[Array]  # (1 + inputs, outputs) matrices, with the biases in row 0
History = dict[str, Array]  # by name, one value or row per epoch or iteration
Logits = Callable[[Pixels], Array]
_MOST_PICTURES = 50


class Monitor:
    """What a fit tells its caller as it goes. This one only passes on warnings."""

    watched: Array | None = None  # rows of X to score after each epoch. They steer nothing.

    def progress(self, share: float, **figures: float) -> None:
        """So much of the fit is done, with these results so far."""

    def warn(self, message: str) -> None:
        warnings.warn(message, FitWarning, stacklevel=5)

    def save_checkpoint(self, state: dict[str, Array]) -> None:
        """A chance to keep all that is needed to resume."""

    def load_checkpoint(self) -> dict[str, Array] | None:
        """The last state saved by this very fit, if there is one."""
        return None


@dataclass(kw_only=True, eq=False)
class Classifier:
    """scikit-learn's protocol, with the dataclass's fields as the parameters."""

    def fit(
        self, X: Any, y: Any, *, rows: Array | None = None, monitor: Monitor | None = None
    ) -> Self:
        """Learn from all of X and y or, without a copy, from `rows` of them in that order."""
        raise NotImplementedError

    def answer(self, X: Any, *, rows: Array | None = None) -> Answers:
        """All that the model has to say of each image, in one pass."""
        raise NotImplementedError

    def classify(self, X: Any) -> tuple[Array, Any]:
        """Each image's label, and its probability for each of `classes_`."""
        return self.answer(X)[:2]

    def exhibits(self) -> list[Exhibit]:
        """What to draw of the fitted model."""
        return []

    @property
    def is_random(self) -> bool:
        """Whether another seed gives another fit."""
        return "seed" in self.get_params()

    def idle_params(self) -> set[str]:
        """The parameters that have no effect, given the others."""
        return set()

    def memory_needed(self, rows: int, shape: tuple[int, int], classes: int) -> float:
        """Roughly how many bytes a fit takes, besides its input."""
        return 0

    def check_memory(self, rows: int, shape: tuple[int, int], classes: int) -> float:
        """`memory_needed`, or an error if the machine has less."""
        needed = self.memory_needed(rows, shape, classes)
        require_memory(needed, "Use a smaller model, a smaller batch or fewer rows.")
        return needed

    def predict(self, X: Any) -> Array:
        return self.classify(X)[0]

    def predict_proba(self, X: Any) -> Any:
        return self.classify(X)[1]

    def score(self, X: Any, y: Any) -> float:
        """Accuracy."""
        predicted = self.predict(X)
        truth = as_labels(y, len(predicted))
        if isinstance(truth[0], str) != isinstance(predicted[0], str):
            raise DigitlabError("of y and the model's classes, one is text and the other numbers.")
        return float(np.mean(predicted == truth))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        params = {field.name: getattr(self, field.name) for field in fields(self)}
        for name, value in list(params.items()):
            if deep and isinstance(value, Classifier):
                params |= {f"{name}__{key}": inner for key, inner in value.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        for key, value in params.items():
            if key not in (known := self.get_params()):
                raise DigitlabError(f"{key}: unknown key. {suggest(key, known)}")
            name, _, rest = key.partition("__")
            setattr(self, name, known[name].set_params(**{rest: value}) if rest else value)
        return self

    def validated(self) -> Self:
        """An unfitted copy, with the parameters checked and in their annotated types."""
        return replace(self, **checked(type(self), self.get_params(deep=False)))

    def _require_fit(self) -> None:
        if not hasattr(self, "classes_"):
            from sklearn.exceptions import NotFittedError

            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, InputTags, Tags, TargetTags

        return Tags(
            "classifier",
            TargetTags(required=True),
            classifier_tags=ClassifierTags(),
            input_tags=InputTags(three_d_array=True),
        )


@dataclass(frozen=True)
class Examples:
    """What a learner learns from."""

    pixels: Pixels
    labels: Array  # 0 .. classes - 1
    classes: int
    shape: tuple[int, int]
    watched: "Examples | None" = None

    @property
    def outputs(self) -> int:
        """Two classes need only one output, which stands for the second."""
        return 1 if self.classes == 2 else self.classes


@dataclass(kw_only=True, eq=False)
class Learner(Classifier):
    """A classifier whose whole fitted state is a list of matrices, so that it can be saved.

    binarize: if set, a pixel counts as 1 above this share of full ink and as 0 otherwise.
    """

    binarize: Share | None = None

    def _learn(self, examples: Examples, monitor: Monitor) -> tuple[Weights, History]:
        raise NotImplementedError

    def _predictor(self, weights: Weights, shape: tuple[int, int]) -> Logits:
        """The function from images to their (n, outputs) logits. By default it is linear."""
        return Predictor(weights)

    def outputs_compete(self) -> bool:
        """True if the outputs are one softmax, False if each is a sigmoid of its own."""
        return True

    def fit(
        self, X: Any, y: Any, *, rows: Array | None = None, monitor: Monitor | None = None
    ) -> Self:
        settings, images = self.validated(), as_images(X)
        pixels, brightest = as_pixels(images, rows)
        classes, labels = np.unique(as_labels(y, len(images))[pixels.rows], return_inverse=True)
        if len(classes) < 2:
            raise DigitlabError("the labels hold one class only. A classifier needs two or more.")
        pixels, shape = binarized(pixels, settings.binarize), shape_of(images)
        settings.check_memory(len(labels), shape, len(classes))
        examples = Examples(pixels, labels, len(classes), shape)
        if monitor and monitor.watched is not None:
            truth = np.searchsorted(classes, np.asarray(y)[monitor.watched])
            seen = replace(examples, pixels=pixels._replace(rows=monitor.watched), labels=truth)
            examples = replace(examples, watched=seen)
        weights, history = settings._learn(examples, monitor or Monitor())
        return self.restore(classes, shape, brightest, weights, history)

    def restore(
        self,
        classes: Array,
        shape: tuple[int, int],
        brightest: float,
        weights: Weights,
        history: History,
    ) -> Self:
        """Become fitted, with these results."""
        self.classes_, self.image_shape_, self.brightest_ = classes, shape, brightest
        self.n_features_in_ = shape[0] * shape[1]
        self.weights_, self.history_ = weights, history
        self.settings_ = replace(self)  # a later set_params is for the next fit
        self._logits = self._predictor(weights, shape)
        return self

    @property
    def coef_(self) -> Array:
        """The first layer's weights, (outputs, inputs)."""
        return self.weights_[0][1:].T.copy()

    @property
    def intercept_(self) -> Array:
        return np.array(self.weights_[0][0])

    def prepared(self, X: Any) -> Array:
        """The (n, height, width) images as the first layer gets them."""
        pixels = binarized(as_pixels(as_images(X), None)[0], self.settings_.binarize)
        upright = self.settings_._upright(pixels, self.image_shape_)
        return as_floats(upright).reshape(-1, *self.image_shape_)

    def _upright(self, pixels: Pixels, shape: tuple[int, int]) -> Pixels:
        return pixels

    def logits(self, X: Any, rows: Array | None = None) -> Array:
        """The (n, outputs) values that the outputs' sigmoid or softmax is applied to."""
        self._require_fit()
        images = as_images(X)
        pixels, brightest = as_pixels(images, rows)
        if (features := images.size // len(images)) != self.n_features_in_:
            raise DigitlabError(
                f"X has {features} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input. For one image, pass image[None]."
            )
        check_scale(self.brightest_, brightest, pixels)
        return self._logits(binarized(pixels, self.settings_.binarize))

    def predict(self, X: Any) -> Array:
        return self._labels_of(self.logits(X))

    def classify(self, X: Any) -> tuple[Array, Array]:
        logits = self.logits(X)
        return self._labels_of(logits), probabilities_of(self._scores(logits))

    def answer(self, X: Any, *, rows: Array | None = None) -> Answers:
        scores = self._scores(logits := self.logits(X, rows))
        return Answers(self._labels_of(logits), probabilities_of(scores), log_odds_of(scores))

    def exhibits(self) -> list[Exhibit]:
        """The first layer's weights, if it has one for each pixel."""
        if not self.weights_ or np.shape(self.weights_[0])[:-1] != (1 + self.n_features_in_,):
            return []
        images = self.coef_[:_MOST_PICTURES].reshape(-1, *self.image_shape_)
        if len(self.weights_) > 1:
            return [Pictures(f"weights of {len(images)} first-layer units", images, [])]
        return [Pictures("weights", images, self._output_names(len(self.coef_))[:_MOST_PICTURES])]

    def _output_names(self, outputs: int) -> list[str]:
        return [str(label) for label in self.classes_[-outputs:]]

    def _scores(self, logits: Array) -> Array:
        scores = logits.astype(np.float64)
        if scores.shape[1] == 1:
            return np.hstack([np.zeros_like(scores), scores])
        return scores if self.settings_.outputs_compete() else -np.logaddexp(0, -scores)

    def _labels_of(self, logits: Array) -> Array:
        """A tie goes to the first class."""
        return self.classes_.take(logits.argmax(1) if logits.shape[1] > 1 else logits[:, 0] > 0)
