"""Reproducible experiments on handwritten digits."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from digitlab.core.errors import DigitlabError, FitWarning
    from digitlab.data.dataset import Dataset
    from digitlab.experiments.frames import predictions, results
    from digitlab.models.committee import Committee
    from digitlab.models.logistic.one_vs_all import OneVsAll
    from digitlab.models.naive_bayes import NaiveBayes
    from digitlab.models.neural.cnn import CNN
    from digitlab.models.neural.gradient_check import check_gradients
    from digitlab.models.neural.mlp import MLP
    from digitlab.models.neural.rnn import RNN
    from digitlab.models.storage import load_model, save_model
    from digitlab.ocr.reading import read
    from digitlab.readers import load_dataset

__version__ = "0.3.0"
__all__ = [
    "CNN",
    "MLP",
    "RNN",
    "Committee",
    "Dataset",
    "DigitlabError",
    "FitWarning",
    "NaiveBayes",
    "OneVsAll",
    "check_gradients",
    "load_dataset",
    "load_model",
    "predictions",
    "read",
    "results",
    "save_model",
]

# Imported on first use, so that a stage or `digitlab --help` pays only for what it needs.
_HOMES = {
    "CNN": "models.neural.cnn",
    "Committee": "models.committee",
    "Dataset": "data.dataset",
    "DigitlabError": "core.errors",
    "FitWarning": "core.errors",
    "MLP": "models.neural.mlp",
    "NaiveBayes": "models.naive_bayes",
    "OneVsAll": "models.logistic.one_vs_all",
    "RNN": "models.neural.rnn",
    "check_gradients": "models.neural.gradient_check",
    "load_dataset": "readers",
    "load_model": "models.storage",
    "predictions": "experiments.frames",
    "read": "ocr.reading",
    "results": "experiments.frames",
    "save_model": "models.storage",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'digitlab' has no attribute {name!r}")
    return getattr(import_module(f"digitlab.{_HOMES[name]}"), name)
