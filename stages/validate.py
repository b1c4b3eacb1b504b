"""Check all the params before any work. The output never changes, so it makes nothing rerun."""

from typing import Any

from digitlab.core.files import write_text
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.stage import run_stage
from digitlab.project.validation import validate_params


def validate(params: Any) -> None:
    validate_params(params)
    write_text(paths.VALIDATED, "The params are valid.\n")


if __name__ == "__main__":
    run_stage(validate)
