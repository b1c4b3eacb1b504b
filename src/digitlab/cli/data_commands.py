"""Commands on users' own files."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from digitlab.cli.options import Force, Hint, ModelFolder, check_picture_target, tell

if TYPE_CHECKING:
    from digitlab.readers.hints import Hints

app = typer.Typer()
_PREVIEWED = 100  # inputs


def _hints(pairs: list[str] | None) -> "Hints":
    from digitlab.core.settings import build
    from digitlab.project.pipeline.yaml_parser import parse_yaml
    from digitlab.readers.hints import Hints

    split = (pair.partition("=") for pair in pairs or [])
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
    """Print input,label,probability for pictures, folders and datasets.

    A label has a picture's digits in reading order, with a space between lines. Labelled inputs
    are also scored. The exit status is 1 if any input, or any part of one, could not be read.

    \b
    Examples:
      digitlab predict data/models/mnist10/mnist10_cnn photo.jpg --preview seen.png
      digitlab predict data/models/mnist10/mnist10_cnn scans/ test.csv > answers.csv
    """
    from digitlab.core.files import csv_text
    from digitlab.serving.predict import Answer, SavedModel

    check_picture_target(preview, force)
    found = SavedModel(model).predict(inputs, _hints(hint), _PREVIEWED if preview else 0)
    typer.echo(csv_text([Answer._fields, *found.answers]), nl=False)
    for line in [*found.notes, *(f"error: {error}" for error in found.errors)]:
        tell(line)
    if preview and found.seen:
        from digitlab.serving.preview import write_preview

        write_preview(found.seen, preview)
    raise typer.Exit(int(bool(found.errors)))
