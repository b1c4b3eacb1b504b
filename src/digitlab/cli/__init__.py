"""The `digitlab` command. Each command imports what it needs when it runs, so --help is instant."""

import typer

from digitlab.cli import (
    compare_commands,
    data_commands,
    export_commands,
    project_commands,
    sweep_commands,
)
from digitlab.core.errors import exit_on_error

app = typer.Typer(
    help="""Reproducible experiments on handwritten digits. `dvc repro` runs the pipeline itself.

    \b
    Examples:
      digitlab init my-project
      digitlab sweep 'models.mnist38_mlp.hidden=[30],[100]' --only mnist38
      digitlab predict data/models/mnist10/mnist10_mlp photo.jpg
      digitlab inspect data/raw/mnist
    """,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.add_typer(project_commands.app)
app.add_typer(sweep_commands.app)
app.add_typer(compare_commands.app)
app.add_typer(data_commands.app)
app.add_typer(export_commands.app, name="export")


def main() -> None:
    with exit_on_error():
        app(prog_name="digitlab")
