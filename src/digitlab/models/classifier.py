"""scikit-learn's conventions, which every kind of model follows."""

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
    """What a fit tells its caller as it goes. This one only passes on warnings."""

    watched: Array | None = None  # rows of X to score after each epoch. They steer nothing.
    first_extra: float = np.inf  # rows of X from this one on are fitted, and never set aside
    finishes = False  # whether the caller calibrates the model, and looks for a collapsed fit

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
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        rows: Array | None = None,
        monitor: Monitor | None = None,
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

    def least_memory(self) -> float:
        """What it needs whatever the data."""
        return self.memory_needed(1, (1, 1), 2)

    def check_memory(self, rows: int, shape: tuple[int, int], classes: int) -> float:
        """`memory_needed`, or an error if the machine has less."""
        needed = self.memory_needed(rows, shape, classes)
        require_memory(needed, "Use a smaller model, a smaller batch or fewer rows.")
        return needed

    def predict(self, X: Any) -> Array:
        return self.classify(X)[0]

    def predict_proba(self, X: Any) -> Any:
        return self.classify(X)[1]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy."""
        predicted = self.predict(X)
        truth = as_labels(y, len(predicted))
        if isinstance(truth[0], str) != isinstance(predicted[0], str):
            raise DigitlabError("of y and the model's classes, one is text and the other numbers.")
        return float(np.average(predicted == truth, weights=sample_weight))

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

    def _fitted_to(self, classes: Array, spec: InputSpec, threshold: float) -> Self:
        self.classes_, self.input_spec_, self.image_shape_ = classes, spec, spec.shape
        self.n_features_in_ = spec.shape[0] * spec.shape[1]
        self.rule_ = DecisionRule(threshold=threshold)
        return self

    @property
    def temperature_(self) -> float:
        """What calibration divides the scores by. It is 1 for a model that is not calibrated."""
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
        from sklearn.utils import ClassifierTags, InputTags, Tags, TargetTags

        return Tags(
            "classifier",
            TargetTags(required=True),
            classifier_tags=ClassifierTags(),
            input_tags=InputTags(three_d_array=True),
        )

    def get_metadata_routing(self) -> Any:
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=type(self).__name__)
        request.fit.add_request(param="sample_weight", alias=True)
        request.score.add_request(param="sample_weight", alias=True)
        return request
