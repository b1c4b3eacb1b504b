"""Makes sure that a model is trained with the version of custom/ that DVC will record for it.

The stage `validate` writes down a hash of custom/, and `train` checks that it still holds.
"""

import os

from digitlab.core.errors import DigitlabError
from digitlab.core.files import digest, read_json
from digitlab.project.pipeline import paths


def custom_digest() -> str:
    """Return a hash of the Python files in custom/, without those in hidden files or folders."""
    files = sorted(paths.CUSTOM.rglob("*.py"))
    visible = (file for file in files if not any(part.startswith(".") for part in file.parts))
    return digest(*(file.read_bytes() for file in visible))


def require_validated_custom(model: str) -> None:
    """Raise an error if the model uses custom/, and that has changed since `validate` ran.

    `dvc repro --single-item` skips `validate`, and would record the new model with the old code.
    """
    if "DVC_STAGE" not in os.environ:  # DVC records nothing of a stage that it did not start
        return
    validated = read_json(paths.validated_model(model))
    if "custom_digest" in validated and validated["custom_digest"] != custom_digest():
        raise DigitlabError(
            f"custom/ has changed since the stage validate ran. Run `dvc repro train@{model}`."
        )
