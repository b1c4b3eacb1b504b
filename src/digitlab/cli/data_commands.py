"""The commands that work on a user's own files: `inspect`, `read` and `predict`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NoReturn

import typer

from digitlab.cli.options import Force, Hint, ModelFolder, check_picture_target, tell

if TYPE_CHECKING:
    from digitlab.readers.hints import Hints
    from digitlab.serving.findings import Findings

app = typer.Typer()


def _hints(pairs: list[str] | None) -> "Hints":
    """Parse the --hint KEY=VALUE options, which say how to read a dataset. Each value is YAML."""
    from digitlab.readers.hints import Hints

    if not pairs:  # return early, because the imports below are slow
        return Hints()
    from digitlab.core.settings import build
    from digitlab.project.pipeline.yaml_parser import parse_yaml

    split = (pair.partition("=") for pair in pairs)
    return build(Hints, {key: parse_yaml(value, f"--hint {key}") for key, _, value in split})


@app.command()
def inspect(
    path: Path,
    hint: Hint = None,
    sheet: Annotated[
        Path | None, typer.Option(help="Where to draw the samples. [default: a temporary file]")
    ] = None,
    force: Force = False,
) -> None:
    """Say how a dataset is understood, and draw a sheet of samples.

    \b
    Examples:
      digitlab inspect data/raw/mnist --sheet samples.png
      digitlab inspect digits.csv --hint label_column=last --hint pixel_range=16
    """
    import tempfile

    from digitlab.data.copies import count_copies, describe_copies, originals
    from digitlab.data.dataset import unit_scale
    from digitlab.readers import read_source
    from digitlab.reporting.canvas import save
    from digitlab.reporting.sheets import sample_rows, sample_sheet
    from digitlab.reporting.text import plain_table

    check_picture_target(sheet, force)
    reading = read_source(path, _hints(hint))
    data = reading.dataset
    sheet = sheet or Path(tempfile.mkdtemp(prefix="digitlab-"), "samples.png")
    rows = sample_rows(len(data))
    labels = data.labels[rows].tolist() if reading.labelled else []
    save(sample_sheet(unit_scale(data.images[rows]), labels), sheet)
    copies = describe_copies(*count_copies(originals(data.images), data.is_test))
    facts = reading.facts | {"exact copies": copies, "sample sheet": sheet}
    typer.echo(plain_table(list(facts.items())))


@app.command()
def read(
    pictures: Annotated[list[Path], typer.Argument(metavar="PICTURE...")],
    output_format: Annotated[
        Literal["csv", "json"],
        typer.Option("--format", help="JSON also has each digit's box and probability."),
    ] = "csv",
    preview: Annotated[
        Path | None, typer.Option(help="Draw the pictures with their digits' boxes into this PNG.")
    ] = None,
    hint: Hint = None,
    force: Force = False,
) -> None:
    """Read the handwritten numbers in pictures and folders. It needs no project or model.

    It prints input,label,probability. A label has the digits, points, commas and minus signs in
    reading order, with a space between lines and ? for other ink. The probability is that all of
    it is right. Labelled folders are also scored. The exit status is 1 if a file cannot be opened
    or has a ?.

    \b
    Examples:
      digitlab read photo.jpg --preview seen.png
      digitlab read scans/ --format json > numbers.json
    """
    from digitlab.serving.reading_files import as_json, read_files

    check_picture_target(preview, force)
    found = read_files(pictures, _hints(hint))
    _finish(found, as_json(found) if output_format == "json" else found.csv(), preview)


@app.command()
def predict(
    model: ModelFolder,
    inputs: Annotated[list[Path], typer.Argument(metavar="INPUT...")],
    hint: Hint = None,
    preview: Annotated[
        Path | None,
        typer.Option(help="Draw the digits' boxes and what the model saw into this PNG."),
    ] = None,
    force: Force = False,
) -> None:
    """Print a model's input,label,probability for pictures, folders and datasets.

    A label has a picture's digits in reading order, with a space between lines. Labelled inputs
    are also scored. The exit status is 1 if any input, or any part of one, could not be read.

    \b
    Examples:
      digitlab predict data/models/mnist10/mnist10_cnn photo.jpg --preview seen.png
      digitlab predict data/models/mnist10/mnist10_cnn scans/ test.csv > answers.csv
    """
    from digitlab.serving.findings import PREVIEWED
    from digitlab.serving.predict import SavedModel

    check_picture_target(preview, force)
    found = SavedModel(model).predict(inputs, _hints(hint), PREVIEWED if preview else 0)
    _finish(found, found.csv(), preview)


def _finish(found: "Findings", output: str, preview: Path | None) -> NoReturn:
    """End `read` or `predict`: print the output, and then any notes and errors.

    The preview is drawn if one was asked for. The exit status is 1 if there was an error, or else
    0.
    """
    typer.echo(output, nl=False)
    for line in [*found.notes, *(f"error: {error}" for error in found.errors)]:
        tell(line)
    if preview and found.seen:
        from digitlab.serving.preview import write_preview

        write_preview(found.seen, preview)
    raise typer.Exit(int(bool(found.errors)))
