"""Loading a saved `kind: sklearn` model safely: which classes and functions its file may name.

A skops file holds data and the names of classes and functions. Loading the file imports and calls
what it names. So a name is trusted in only three cases:

- skops itself trusts it, as it does scikit-learn's estimators, and NumPy's arrays and ufuncs.
- It is in `LISTED` below.
- It is defined in custom/, the package that holds the project's own estimators.

No library is trusted as a whole, because most have a function that runs a command or reads a
pickle.
"""

import inspect
from pathlib import Path
from typing import Any

from digitlab.core.errors import DigitlabError
from digitlab.models.user_code import OWN_PACKAGE, import_named, is_own, own_folder

# What scikit-learn's classifiers and transformers keep inside them, by module.
_LISTED = {
    "numpy": "dtype max mean median min",
    "scipy.sparse._csc": "csc_array csc_matrix",
    "scipy.sparse._csr": "csr_array csr_matrix",
    "sklearn.calibration": "_CalibratedClassifier _SigmoidCalibration _TemperatureScaling",
    "sklearn.ensemble._hist_gradient_boosting.predictor": "TreePredictor",
    "sklearn.feature_selection._mutual_info": "mutual_info_classif",
    "sklearn.feature_selection._univariate_selection": "chi2 f_classif",
    "sklearn.gaussian_process._gpc": "_BinaryGaussianProcessClassifierLaplace",
    "sklearn.gaussian_process.kernels": (
        "ConstantKernel DotProduct Matern Product RBF RationalQuadratic Sum WhiteKernel"
    ),
    "sklearn.metrics._classification": (
        "accuracy_score balanced_accuracy_score f1_score log_loss precision_score recall_score"
    ),
    "sklearn.metrics._dist_metrics": (
        "ChebyshevDistance64 EuclideanDistance64 ManhattanDistance64 MinkowskiDistance64"
    ),
    "sklearn.metrics._ranking": "average_precision_score roc_auc_score",
    "sklearn.metrics._scorer": "_PassthroughScorer _Scorer",
    "sklearn.model_selection._split": "KFold ShuffleSplit StratifiedKFold StratifiedShuffleSplit",
    "sklearn.multiclass": "_ConstantPredictor",
    "sklearn.neighbors._ball_tree": "BallTree",
    "sklearn.neighbors._kd_tree": "KDTree",
    "sklearn.neural_network._stochastic_optimizers": "AdamOptimizer SGDOptimizer",
    "sklearn.tree._tree": "Tree",
    "sklearn.utils._bunch": "Bunch",
}
LISTED = {f"{module}.{name}" for module, names in _LISTED.items() for name in names.split()}


def load_trusted(archive: bytes, origin: Path | None = None) -> Any:
    """The object in a skops file, or an error if the file names anything that is not trusted.

    `origin` is the folder that the file came from. Code in that folder is never imported.
    """
    import skops.io  # slow, as it imports all of scikit-learn

    names = skops.io.get_untrusted_types(data=archive)
    unlisted = [name for name in names if name not in LISTED]
    refused = [name for name in unlisted if not is_own(name)]
    if unlisted and not refused:
        _require_project(unlisted, origin)
        refused = [name for name in unlisted if not _is_defined_in_custom(name)]
    if refused:
        raise DigitlabError(
            f"it holds {', '.join(refused)}, which digitlab does not trust: it loads only listed "
            f"classes, and what is defined at the top level of a file in {OWN_PACKAGE}/."
        )
    return skops.io.loads(archive, trusted=names)


def _require_project(needed: list[str], origin: Path | None) -> None:
    """Raise an error unless `import custom` gives the package of the current project.

    `needed` are the names in custom/ that the model uses, for the message. `origin` is the model's
    folder. A custom/ inside that folder came with the model, so it is not trusted.
    """
    folder = own_folder()
    if not folder or (origin and folder.is_relative_to(origin.resolve())):
        raise DigitlabError(
            f"it needs {', '.join(needed)}. Work in the folder of the project that has this in "
            f"its {OWN_PACKAGE}/."
        )
    imported_from = getattr(import_named(OWN_PACKAGE), "__path__", [])
    if {Path(path).resolve() for path in imported_from} != {folder.resolve()}:
        raise DigitlabError(
            f"it needs {', '.join(needed)}, but this process has imported another {OWN_PACKAGE} "
            "than this project's. Load the model in a new process."
        )


def _is_defined_in_custom(name: str) -> bool:
    """Whether a dotted name is a class or function that is defined at module level in custom/.

    It is False for a lambda, and for something that the module only imports, such as os.system.
    """
    module, _, attribute = name.rpartition(".")
    imported = import_named(f"{module}:")  # the colon says that the whole name is a module
    named = getattr(imported, attribute, None)
    return (inspect.isclass(named) or inspect.isfunction(named)) and named.__module__ == module
