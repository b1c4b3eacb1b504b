"""The options that several commands share, and helpers for their messages and output files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from digitlab.core.errors import DigitlabError

ModelFolder = Annotated[
    Path, typer.Argument(metavar="MODEL_DIR", help="Such as data/models/mnist10/mnist10_mlp.")
]
Force = Annotated[bool, typer.Option("--force", help="Overwrite the output file if it exists.")]
Hint = Annotated[
    list[str] | None,
    typer.Option(
        "--hint",
        metavar="KEY=VALUE",
        help="Any of label_column, orientation, shape, pixel_range, zero_label and first_index.",
    ),
]


def tell(message: str) -> None:
    """Print a message to stderr, so that it stays out of output that is sent to a file."""
    typer.echo(message, err=True)


def check_target(target: Path, force: bool) -> None:
    """Raise an error unless `target` is a safe place for a command's output file.

    It must not be a folder, nor lie among the pipeline's outputs, where a stage would later delete
    it. An existing file may be replaced only with `force`.
    """
    from digitlab.project.places import refuse_stage_output

    refuse_stage_output(target)
    if target.is_dir():
        raise DigitlabError(f"{target} is a folder. Name a file.")
    if target.exists() and not force:
        raise DigitlabError(f"{target} exists. Pass --force to overwrite it, or name another file.")


def check_picture_target(target: Path | None, force: bool) -> None:
    """Check the file that an option such as --plot names, if it names one. It must be a PNG."""
    if target:
        check_target(target, force)
        if target.suffix.lower() != ".png":
            raise DigitlabError(f"{target}: figures are PNG files. End the name with .png")


@contextmanager
def writing(target: Path, force: bool) -> Iterator[Path]:
    """Check that `target` may be written, and yield a temporary path to write to.

    When the block ends, the temporary file is moved to `target` and the user is told.
    """
    from digitlab.core.files import replacing

    check_target(target, force)
    with replacing(target) as draft:
        yield draft
    tell(f"Wrote {target}.")
