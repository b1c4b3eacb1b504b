"""Making sure that a model is trained with the version of custom/ that DVC will record for it."""

import os

from digitlab.core.errors import DigitlabError
from digitlab.core.files import digest, read_json
from digitlab.project.pipeline import paths


def custom_digest() -> str:
    """A fingerprint of the Python files in custom/."""
    files = sorted(paths.CUSTOM.rglob("*.py"))
    visible = (file for file in files if not any(part.startswith(".") for part in file.parts))
    return digest(*(file.read_bytes() for file in visible))


def require_validated_custom(model: str) -> None:
    """`dvc repro --single-item` skips `validate`, and would file a new model under the old code."""
    validated = read_json(paths.validated_model(model)) if "DVC_STAGE" in os.environ else {}
    if "custom_digest" in validated and validated["custom_digest"] != custom_digest():
        raise DigitlabError(
            f"custom/ has changed since the stage validate ran. Run `dvc repro train@{model}`."
        )
