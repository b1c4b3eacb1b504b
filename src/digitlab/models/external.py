"""The model of `kind: sklearn`: a wrapper around any scikit-learn-compatible classifier.

params.yaml names the classifier by its import path. The wrapper seeds it, gives it the same pixels
as our own learners get, and turns its failures into one-line errors.
"""

import copy
import random
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from digitlab.core.errors import DigitlabError, suggest, under_key
from digitlab.core.files import Array
from digitlab.core.settings import Proportion, Seed
from digitlab.models.answers import DEFAULT_THRESHOLD, Answers, Threshold, check_threshold
from digitlab.models.classifier import Classifier, Monitor
from digitlab.models.inputs import InputSpec, thresholded
from digitlab.models.kernels.pixels import Pixels, as_floats
from digitlab.models.packed_estimator import PackedEstimator, pack
from digitlab.models.user_code import cause_of, forget_own_modules, import_named
from digitlab.models.weighting import as_sample_weight

# An estimator may use the global random generators, and thread limits are global too. So a process
# runs only one such estimator at a time.
_one_at_a_time = threading.RLock()


@dataclass(kw_only=True, eq=False)
class External(Classifier):
    """A classifier from another library, or from the project's custom/, with our interface.

    `estimator` is the import path of a class such as sklearn.svm.SVC, and `arguments` are its
    keyword arguments. It gets unrolled float32 pixels of 0..1. Its `random_state`, unless given,
    comes from `seed`. After a fit, or `load_model`, the estimator itself is `classifier_`.
    """

    estimator: str
    arguments: dict[str, Any] = field(default_factory=dict)
    binarize: Proportion | None = None
    decision_threshold: Threshold = DEFAULT_THRESHOLD
    seed: Seed = 0

    def validated(self) -> Self:
        """An unfitted copy with checked settings. The estimator checks its own arguments."""
        settings = super().validated()
        classifier = settings._new_estimator()
        if not (hasattr(classifier, "fit") and hasattr(classifier, "predict")):
            raise DigitlabError(f"estimator: {self.estimator} has no fit and predict methods.")
        has_threshold = settings.decision_threshold != DEFAULT_THRESHOLD
        if has_threshold and not hasattr(classifier, "predict_proba"):
            raise DigitlabError(
                f"decision_threshold: {self.estimator} gives no probabilities to compare with it."
            )
        try:
            if hasattr(classifier, "_parameter_constraints"):
                classifier._validate_params()
        except ValueError as error:
            raise DigitlabError(f"arguments: {error}") from error
        return settings

    def memory_needed(self, rows: int, shape: tuple[int, int], classes: int) -> float:
        return 12 * rows * shape[0] * shape[1]

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        rows: Array | None = None,
        monitor: Monitor | None = None,
    ) -> Self:
        """Make a new estimator, seed it, and fit it on the images as float32 of 0..1."""
        labels = np.asarray(y) if rows is None else np.asarray(y)[rows]
        classes = np.unique(labels)
        spec, _ = InputSpec.of(X, rows)
        check_threshold(self.decision_threshold, len(classes))
        self._fitted_to(classes, spec, self.decision_threshold)
        options = {}
        if sample_weight is not None:
            weights = as_sample_weight(sample_weight, len(y))
            options["sample_weight"] = np.array(weights if rows is None else weights[rows])
        self._imported_factory()  # only loaded libraries can be seeded and limited to one thread
        with self._calling_the_estimator():
            _seed_global_generators(self.seed % 2**32)
            self.classifier_ = self._new_estimator()
            self.classifier_.fit(self._features(X, rows), labels, **options)
        return self

    def answer(self, X: Any, *, rows: Array | None = None) -> Answers:
        """The estimator's labels, with its probabilities or else its decision function."""
        self._require_fit()
        features, classifier = self._features(X, rows), self.classifier_
        # The estimator may list the classes in any order. Ours are sorted.
        column_order = np.argsort(getattr(classifier, "classes_", self.classes_))
        with self._calling_the_estimator():
            labels = np.ravel(classifier.predict(features))
            if not np.isin(labels, self.classes_).all():
                raise ValueError("it predicted labels that are not among the classes")
            if hasattr(classifier, "predict_proba"):
                probabilities = np.asarray_chkfinite(classifier.predict_proba(features))
                answers = Answers(labels, probabilities[:, column_order], None)
                return self.rule_.applied(self.classes_, answers)
            if not hasattr(classifier, "decision_function"):
                return Answers(labels, None, None)
            decisions = np.asarray_chkfinite(classifier.decision_function(features))
        return Answers(labels, None, self._ranking_of(decisions, column_order, labels))

    def _ranking_of(self, decisions: Array, column_order: Array, labels: Array) -> Array | None:
        """A decision function's values as an (image, class) array, or None if they are not such.

        Some estimators give a column for each pair of classes.
        """
        if decisions.ndim == 1:
            decisions = np.column_stack([-decisions, decisions])
        if decisions.shape[1] != len(column_order):
            return None
        scores = decisions[:, column_order]
        # Three classes also make three pairs. Columns of classes nearly always peak at the label.
        peaks_at_label = self.classes_[scores.argmax(axis=1)] == labels
        return scores if peaks_at_label.mean() > 0.9 else None

    def predict_proba(self, X: Any) -> Any:
        probabilities = super().predict_proba(X)
        if probabilities is None:
            raise DigitlabError(f"{self.estimator} gives no probabilities. Use predict.")
        return probabilities

    def prepared(self, X: Any, rows: Array | None = None) -> Array:
        """The (n, height, width) images whose pixels the estimator gets."""
        return self._features(X, rows).reshape(-1, *self.image_shape_)

    def packed(self, probes: Array) -> Self:
        """A copy to save or to send to another process, whose `classifier_` is packed as bytes.

        `probes` are a few images as bytes. The estimator's answers to them are packed with it.
        """
        if isinstance(self.classifier_, PackedEstimator):
            return self
        pixels = thresholded(Pixels(probes, np.arange(len(probes)), 255), self.binarize)
        packed = copy.copy(self)
        packed.classifier_ = pack(self.classifier_, as_floats(pixels))
        return packed

    @property
    def is_random(self) -> bool:
        """Whether the estimator takes a `random_state` that `arguments` leave to our seed."""
        return "random_state" not in self.arguments and hasattr(
            self._new_estimator(), "random_state"
        )

    def _features(self, X: Any, rows: Array | None) -> Array:
        """The images as the estimator gets them: unrolled float32 of 0..1, maybe binarized."""
        pixels = self.input_spec_.pixels_of(X, rows, self.estimator)
        return as_floats(thresholded(pixels, self.binarize))

    def _imported_factory(self) -> Any:
        """The class or function that `estimator` names."""
        with under_key("estimator: "):
            return import_named(self.estimator)

    def _new_estimator(self) -> Any:
        """A new, seeded instance of the estimator, or an error that says what is wrong."""
        make = self._imported_factory()
        try:
            classifier = make(**self.arguments)
        except TypeError as error:
            hint = self._hint_for_unknown_argument(make)
            raise DigitlabError(f"arguments: {error}. {hint}".strip()) from error
        except Exception as error:  # such as an import that the constructor makes
            raise self._failure(error) from error
        if getattr(classifier, "random_state", 0) is None:
            classifier.random_state = self.seed % 2**32
        if getattr(classifier, "decision_function_shape", None) == "ovo":
            classifier.decision_function_shape = "ovr"  # the same fit, with a score for each class
        return classifier

    def _hint_for_unknown_argument(self, factory: Any) -> str:
        """A suggestion for the first of `arguments` that a scikit-learn class lacks, or ""."""
        known: list[str] = getattr(factory, "_get_param_names", list)()
        unknown = [key for key in self.arguments if key not in known]
        return suggest(unknown[0], known) if known and unknown else ""

    @contextmanager
    def _calling_the_estimator(self) -> Iterator[None]:
        """Run the block alone and on one thread. Any exception becomes a `DigitlabError`."""
        from threadpoolctl import threadpool_limits

        with _one_at_a_time, threadpool_limits(1):  # BLAS results vary with its thread count
            try:
                yield
            except Exception as error:
                raise self._failure(error) from error

    def _failure(self, error: Exception) -> DigitlabError:
        return DigitlabError(f"estimator: {self.estimator} failed. {cause_of(error)}")


@contextmanager
def fresh_start() -> Iterator[None]:
    """Isolate one fit and its predictions from earlier fits in this process.

    The modules in custom/ are imported anew, so nothing that they kept can change the result.
    """
    with _one_at_a_time:
        forget_own_modules()
        yield


def _seed_global_generators(seed: int) -> None:
    """Seed `random`, NumPy and PyTorch, for an estimator that has no generator of its own."""
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    torch = sys.modules.get("torch")  # only if the estimator has imported it
    if torch:
        torch.manual_seed(seed)
        torch.set_num_threads(1)  # its sums vary with the number of threads, which it sets itself
