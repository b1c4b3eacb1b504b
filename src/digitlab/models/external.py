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
_SEED_LIMIT = 2**32  # NumPy's global generator, and scikit-learn, take only seeds below this


@dataclass(kw_only=True, eq=False)
class External(Classifier):
    """A classifier from another library, or from the project's custom/, with our interface.

    `estimator` is the import path of a class such as sklearn.svm.SVC, and `arguments` are that
    class's keyword arguments. The estimator gets flattened float32 images of 0..1. Its
    `random_state` comes from `seed`, unless `arguments` set it. After a fit, or `load_model`, the
    estimator itself is in `classifier_`.
    """

    estimator: str
    arguments: dict[str, Any] = field(default_factory=dict)
    binarize: Proportion | None = None
    decision_threshold: Threshold = DEFAULT_THRESHOLD
    seed: Seed = 0

    def validated(self) -> Self:
        """Check the settings, and return an unfitted copy.

        An estimator is made for the check. If it is scikit-learn's, it checks `arguments` itself.
        """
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
        bytes_per_pixel = 12  # our float32 copy, and room for a float64 copy in the estimator
        return bytes_per_pixel * rows * shape[0] * shape[1]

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
        # Import the estimator's library now. Only a library that is already loaded can be seeded
        # and limited to one thread.
        self._imported_factory()
        with self._calling_the_estimator():
            _seed_global_generators(self.seed % _SEED_LIMIT)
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
        """Turn the output of `decision_function` into (image, class) scores, for computing the AUC.

        Some estimators give a column for each pair of classes instead, and then None is returned.
        `column_order` sorts the columns by class, and `labels` are the estimator's predictions.
        """
        if decisions.ndim == 1:
            decisions = np.column_stack([-decisions, decisions])
        if decisions.shape[1] != len(column_order):
            return None
        scores = decisions[:, column_order]
        # Three classes make three pairs, so the number of columns is not proof. If the columns
        # are classes, the highest score is nearly always that of the predicted label.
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
        """A copy of this model that can be saved, or sent to another process.

        In the copy, `classifier_` is the estimator packed as bytes. `probes` are a few test images
        of 0..255. The estimator's answers to them are packed too, to check it after loading.
        """
        if isinstance(self.classifier_, PackedEstimator):
            return self
        pixels = thresholded(Pixels(probes, np.arange(len(probes)), 255), self.binarize)
        packed = copy.copy(self)
        packed.classifier_ = pack(self.classifier_, as_floats(pixels))
        return packed

    @property
    def is_random(self) -> bool:
        """Whether `seed` matters: the estimator has a `random_state` that `arguments` omit."""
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
        if hasattr(classifier, "random_state") and classifier.random_state is None:
            classifier.random_state = self.seed % _SEED_LIMIT
        # AUC needs a score for each class, not for each pair. This option does not change the fit.
        if getattr(classifier, "decision_function_shape", None) == "ovo":
            classifier.decision_function_shape = "ovr"
        return classifier

    def _hint_for_unknown_argument(self, factory: Any) -> str:
        """Suggest a spelling for the first key of `arguments` that the estimator does not know.

        Only scikit-learn's classes list their parameters. The hint is "" for any other `factory`.
        """
        lists_parameters = hasattr(factory, "_get_param_names")
        known: list[str] = factory._get_param_names() if lists_parameters else []
        unknown = [key for key in self.arguments if key not in known]
        return suggest(unknown[0], known) if known and unknown else ""

    @contextmanager
    def _calling_the_estimator(self) -> Iterator[None]:
        """Run the block on one thread, while no other estimator runs in this process.

        Any exception in the block becomes a `DigitlabError` that names the estimator.
        """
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

    The project's own estimators are in the package custom/. Its modules are imported anew, so that
    a global variable from an earlier fit cannot change the result.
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
        # PyTorch chooses its own number of threads, and the rounding of its sums depends on that.
        torch.set_num_threads(1)
