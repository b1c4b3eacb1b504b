"""Any scikit-learn-compatible classifier, named by its import path, behind our interface."""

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
from digitlab.core.settings import Seed, Share
from digitlab.models.answers import LIKELIEST, Answers, Threshold, check_threshold
from digitlab.models.classifier import Classifier, Monitor
from digitlab.models.inputs import InputSpec, thresholded
from digitlab.models.kernels.pixels import Pixels, as_floats
from digitlab.models.packed_estimator import PackedEstimator, pack
from digitlab.models.user_code import cause_of, forget_own_modules, import_named
from digitlab.models.weighting import as_sample_weight

# Others' code may draw on global random state or thread limits, so a process fits one at a time.
_one_at_a_time = threading.RLock()


@dataclass(kw_only=True, eq=False)
class External(Classifier):
    """`estimator` is a class such as sklearn.svm.SVC, and `arguments` are its keyword arguments.

    It gets unrolled float32 pixels of 0..1. Its `random_state`, unless given, comes from `seed`.
    After a fit, or `load_model`, the estimator itself is `classifier_`.
    """

    estimator: str
    arguments: dict[str, Any] = field(default_factory=dict)
    binarize: Share | None = None
    decision_threshold: Threshold = LIKELIEST
    seed: Seed = 0

    def validated(self) -> Self:
        settings = super().validated()
        classifier = settings._new()
        if not (hasattr(classifier, "fit") and hasattr(classifier, "predict")):
            raise DigitlabError(f"estimator: {self.estimator} has no fit and predict methods.")
        if settings.decision_threshold != LIKELIEST and not hasattr(classifier, "predict_proba"):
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
        labels = np.asarray(y) if rows is None else np.asarray(y)[rows]
        self._fitted_to(np.unique(labels), InputSpec.of(X, rows)[0], self.decision_threshold)
        check_threshold(self.decision_threshold, len(self.classes_))
        options = {}
        if sample_weight is not None:
            weights = as_sample_weight(sample_weight, len(y))
            options["sample_weight"] = np.array(weights if rows is None else weights[rows])
        self._factory()  # imported first, so that its libraries are seeded and limited too
        with self._running():
            _seed_global_generators(self.seed % 2**32)
            self.classifier_ = self._new()
            self.classifier_.fit(self._features(X, rows), labels, **options)
        return self

    def answer(self, X: Any, *, rows: Array | None = None) -> Answers:
        self._require_fit()
        features, classifier = self._features(X, rows), self.classifier_
        order = np.argsort(getattr(classifier, "classes_", self.classes_))
        with self._running():
            labels = np.ravel(classifier.predict(features))
            if not np.isin(labels, self.classes_).all():
                raise ValueError("it predicted labels that are not among the classes")
            if hasattr(classifier, "predict_proba"):
                probabilities = np.asarray_chkfinite(classifier.predict_proba(features))
                answers = Answers(labels, probabilities[:, order], None)
                return self.rule_.applied(self.classes_, answers)
            if not hasattr(classifier, "decision_function"):
                return Answers(labels, None, None)
            scores = np.asarray_chkfinite(classifier.decision_function(features))
        scores = np.column_stack([-scores, scores]) if scores.ndim == 1 else scores
        # Three classes make three pairs: only the best column's being the label tells them apart.
        by_class = scores.shape[1] == len(order) and (
            np.mean(self.classes_[scores[:, order].argmax(axis=1)] == labels) > 0.9
        )
        return Answers(labels, None, scores[:, order] if by_class else None)

    def predict_proba(self, X: Any) -> Any:
        if (probabilities := super().predict_proba(X)) is None:
            raise DigitlabError(f"{self.estimator} gives no probabilities. Use predict.")
        return probabilities

    def prepared(self, X: Any, rows: Array | None = None) -> Array:
        """The (n, height, width) images whose pixels the estimator gets."""
        return self._features(X, rows).reshape(-1, *self.image_shape_)

    def packed(self, probes: Array) -> Self:
        """A copy to save, or to send to another process: its `classifier_` is a PackedEstimator."""
        if isinstance(self.classifier_, PackedEstimator):
            return self
        pixels = thresholded(Pixels(probes, np.arange(len(probes)), 255), self.binarize)
        packed = copy.copy(self)
        packed.classifier_ = pack(self.classifier_, as_floats(pixels))
        return packed

    @property
    def is_random(self) -> bool:
        return "random_state" not in self.arguments and hasattr(self._new(), "random_state")

    def _features(self, X: Any, rows: Array | None) -> Array:
        pixels = self.input_spec_.pixels_of(X, rows, self.estimator)
        return as_floats(thresholded(pixels, self.binarize))

    def _factory(self) -> Any:
        with under_key("estimator: "):
            return import_named(self.estimator)

    def _new(self) -> Any:
        make = self._factory()
        try:
            classifier = make(**self.arguments)
        except TypeError as error:
            known: list[str] = getattr(make, "_get_param_names", list)()
            wrong = [suggest(key, known) for key in self.arguments if known and key not in known]
            raise DigitlabError(f"arguments: {error}. {''.join(wrong[:1])}".strip()) from error
        except Exception as error:  # such as an import that the constructor makes
            raise self._failed(error) from error
        if getattr(classifier, "random_state", 0) is None:
            classifier.random_state = self.seed % 2**32
        if getattr(classifier, "decision_function_shape", None) == "ovo":
            classifier.decision_function_shape = "ovr"  # the same fit, with a score for each class
        return classifier

    @contextmanager
    def _running(self) -> Iterator[None]:
        from threadpoolctl import threadpool_limits

        with _one_at_a_time, threadpool_limits(1):  # BLAS results vary with its thread count
            try:
                yield
            except Exception as error:
                raise self._failed(error) from error

    def _failed(self, error: Exception) -> DigitlabError:
        return DigitlabError(f"estimator: {self.estimator} failed. {cause_of(error)}")


@contextmanager
def fresh_start() -> Iterator[None]:
    """For one fit and its answers, which nothing that an earlier fit left behind may change."""
    with _one_at_a_time:
        forget_own_modules()
        yield


def _seed_global_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)
        torch.set_num_threads(1)  # its sums vary with the count, which it keeps to itself
