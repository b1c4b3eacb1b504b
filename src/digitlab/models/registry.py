"""The class behind each `kind` of model that params.yaml can name.

To add a learner, add its line to `KINDS`. A class is imported only when its kind is used.
"""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

from digitlab.core.errors import DigitlabError, suggest
from digitlab.core.settings import build
from digitlab.models.classifier import Classifier

KINDS = {
    "ova": "digitlab.models.logistic.one_vs_all:OneVsAll",
    "mlp": "digitlab.models.neural.mlp:MLP",
    "cnn": "digitlab.models.neural.cnn:CNN",
    "naive_bayes": "digitlab.models.naive_bayes:NaiveBayes",
    "rnn": "digitlab.models.neural.rnn:RNN",
    "sklearn": "digitlab.models.external:External",
}


def class_of(kind: object) -> type[Classifier]:
    """The class of a `kind`, or an error that suggests the nearest name."""
    if not isinstance(kind, str) or kind not in KINDS:
        raise DigitlabError(f"kind: {kind!r} is not a kind of model. {suggest(kind, KINDS)}")
    return resolve_name(KINDS[kind])


def kind_of(model: Classifier) -> str:
    """The `kind` under which the model's class is listed."""
    path = f"{type(model).__module__}:{type(model).__name__}"
    for kind, registered in KINDS.items():
        if registered == path:
            return kind
    raise DigitlabError(f"{type(model).__name__} is not listed in digitlab.models.registry.")


def new_model(kind: object, settings: Mapping[str, Any]) -> Classifier:
    """Make an unfitted model of this `kind`, and check its settings.

    If the setting `members` is not 1, the result is a `Committee`: an ensemble of that many models.
    """
    arguments = {key: value for key, value in settings.items() if key != "members"}
    model = build(class_of(kind), arguments)
    if settings.get("members", 1) != 1:
        from digitlab.models.committee import Committee

        model = Committee(model, settings["members"])
    return model.validated()
