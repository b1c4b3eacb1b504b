"""`Classifier`, the base class that gives every kind of model scikit-learn's interface.

Our own learners, committees (ensembles of networks) and wrapped scikit-learn estimators all derive
from it. `Monitor` is how the train stage follows a fit while it runs.
"""

import warnings
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from digitlab.core.errors import DigitlabError, FitWarning, suggest
from digitlab.core.files import Array
from digitlab.core.machine import require_memory
from digitlab.core.settings import checked
from digitlab.models.answers import Answers, DecisionRule
from digitlab.models.exhibits import Exhibit
from digitlab.models.inputs import InputSpec, as_labels


class Monitor:
    """The callbacks and options with which a caller follows a fit.

    This default only issues the warnings. The train stage's subclass also shows progress and
    keeps checkpoints.
    """

    # Rows of X to score after each epoch, for the learning curves. They do not affect the fit.
    watched_rows: Array | None = None
    # The rows of X from this one on come from `also_train`. Early stopping never sets them aside.
    first_extra_row: float = np.inf
    # A fit normally ends by calibrating the model, and by warning if it predicts one class only.
    # If this is True, the fit skips both steps, because the caller will take them.
    caller_calibrates = False

    def progress(self, fraction: float, **figures: float) -> None:
        """Report that this fraction of the fit is done, with figures such as the current loss."""

    def warn(self, message: str) -> None:
        """Issue a warning about the fit, such as that it has not converged."""
        warnings.warn(message, FitWarning, stacklevel=5)

    def save_checkpoint(self, state: dict[str, Array]) -> None:
        """Keep the arrays from which an interrupted fit can resume."""

    def load_checkpoint(self) -> dict[str, Array] | None:
        """The arrays that were last saved by an interrupted run of the same fit, or None."""
        return None


@dataclass(kw_only=True, eq=False)
class Classifier:
    """A classifier with scikit-learn's methods. Its parameters are its dataclass fields.

    A subclass implements `fit` and `answer`. Predicting and scoring are built on those two.
    """

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        rows: Array | None = None,
        monitor: Monitor | None = None,
    ) -> Self:
        """Learn from X and y.

        If `rows` is given, only those rows are used, in that order. That spares copying `X[rows]`.
        """
        raise NotImplementedError

    def answer(self, X: Any, *, rows: Array | None = None) -> Answers:
        """Predict the images X, or `X[rows]`: their labels, probabilities and scores for AUC."""
        raise NotImplementedError

    def classify(self, X: Any) -> tuple[Array, Any]:
        """Each image's label, and its probability for each of `classes_`."""
        return self.answer(X)[:2]

    def exhibits(self) -> list[Exhibit]:
        """The training curves and pictures of weights that the report draws for this model."""
        return []

    @property
    def is_random(self) -> bool:
        """Whether another seed gives another fit."""
        return "seed" in self.get_params()

    def idle_params(self) -> set[str]:
        """The names of the parameters that have no effect with the current settings.

        For example, `patience` has no effect unless `early_stopping` is on.
        """
        return set()

    def memory_needed(self, rows: int, shape: tuple[int, int], classes: int) -> float:
        """Roughly how many bytes a fit on this many images takes, besides the images themselves."""
        return 0

    def least_memory(self) -> float:
        """Roughly how many bytes a fit takes on the smallest data: one image of one pixel."""
        return self.memory_needed(rows=1, shape=(1, 1), classes=2)

    def check_memory(self, rows: int, shape: tuple[int, int], classes: int) -> float:
        """Return `memory_needed`, or raise an error if the machine has less."""
        needed = self.memory_needed(rows, shape, classes)
        require_memory(needed, "Use a smaller model, a smaller batch or fewer rows.")
        return needed

    def predict(self, X: Any) -> Array:
        return self.classify(X)[0]

    def predict_proba(self, X: Any) -> Any:
        return self.classify(X)[1]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy on X and y."""
        predicted = self.predict(X)
        truth = as_labels(y, len(predicted))
        if isinstance(truth[0], str) != isinstance(predicted[0], str):
            raise DigitlabError("of y and the model's classes, one is text and the other numbers.")
        return float(np.average(predicted == truth, weights=sample_weight))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters by name, as in scikit-learn.

        If `deep`, the parameters of a nested model are included, with names such as `network__l2`.
        """
        params = {field.name: getattr(self, field.name) for field in fields(self)}
        for name, value in list(params.items()):
            if deep and isinstance(value, Classifier):
                params |= {f"{name}__{key}": inner for key, inner in value.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Change parameters for the next fit. A name such as `network__l2` is a nested model's."""
        for key, value in params.items():
            current = self.get_params()
            if key not in current:
                raise DigitlabError(f"{key}: unknown key. {suggest(key, current)}")
            name, _, inner_key = key.partition("__")
            if inner_key:
                current[name].set_params(**{inner_key: value})
            else:
                setattr(self, name, value)
        return self

    def validated(self) -> Self:
        """Check the parameters, and return an unfitted copy with them in their annotated types."""
        return replace(self, **checked(type(self), self.get_params(deep=False)))

    def _fitted_to(self, classes: Array, spec: InputSpec, threshold: float) -> Self:
        """Set the attributes that every fitted model has. The temperature starts at 1."""
        self.classes_ = classes
        self.input_spec_ = spec
        self.image_shape_ = spec.shape
        self.n_features_in_ = spec.shape[0] * spec.shape[1]
        self.rule_ = DecisionRule(threshold=threshold)
        return self

    @property
    def temperature_(self) -> float:
        """The temperature of temperature scaling. It is 1 for a model that is not calibrated."""
        return self.rule_.temperature

    @property
    def feature_names_in_(self) -> Array:
        if not self.input_spec_.columns:
            raise AttributeError("feature_names_in_ is set by a fit on a DataFrame")
        return np.array(self.input_spec_.columns, object)

    def _require_fit(self) -> None:
        if not hasattr(self, "classes_"):
            from sklearn.exceptions import NotFittedError

            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def __sklearn_tags__(self) -> Any:
        """Tell scikit-learn that this is a classifier, and that X may have three axes."""
        from sklearn.utils import ClassifierTags, InputTags, Tags, TargetTags

        return Tags(
            "classifier",
            TargetTags(required=True),
            classifier_tags=ClassifierTags(),
            input_tags=InputTags(three_d_array=True),
        )

    def get_metadata_routing(self) -> Any:
        """Tell scikit-learn's searches and pipelines to pass `sample_weight` on to this model."""
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=type(self).__name__)
        request.fit.add_request(param="sample_weight", alias=True)
        request.score.add_request(param="sample_weight", alias=True)
        return request
