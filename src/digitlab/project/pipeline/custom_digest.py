"""Makes sure that a model is trained with the version of custom/ that DVC will record for it.

The folder custom/ holds the user's own code. It is not a dep of the stage `train`. Instead, the
stage `validate` writes a hash of custom/ into a small file for each model that uses it, and `train`
depends on that file. `train` calls this module to check that the hash is still right.
"""

import os

from digitlab.core.errors import DigitlabError
from digitlab.core.files import digest, read_json
from digitlab.project.pipeline import paths


def custom_digest() -> str:
    """Return a hash of the Python files in custom/. Hidden files and folders are left out."""
    files = sorted(paths.CUSTOM.rglob("*.py"))
    visible = (file for file in files if not any(part.startswith(".") for part in file.parts))
    return digest(*(file.read_bytes() for file in visible))


def require_validated_custom(model: str) -> None:
    """Raise an error if the model uses custom/, and custom/ has changed since `validate` ran.

    That can happen with `dvc repro --single-item`, which skips `validate`. The model would then be
    trained with the new code, but recorded with the hash of the old code.
    """
    if "DVC_STAGE" not in os.environ:  # DVC did not start this stage, so it will record nothing
        return
    validated = read_json(paths.validated_model(model))
    if "custom_digest" in validated and validated["custom_digest"] != custom_digest():
        raise DigitlabError(
            f"custom/ has changed since the stage validate ran. Run `dvc repro train@{model}`."
        )
