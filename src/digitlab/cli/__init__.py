"""The `digitlab` command. Each command imports what it needs when it runs, so --help is instant."""

import gc
import sys
from importlib import import_module
from pathlib import Path

import typer

from digitlab import __version__
from digitlab.cli import (
    compare_commands,
    data_commands,
    export_commands,
    project_commands,
    sweep_commands,
)
from digitlab.cli.options import tell
from digitlab.core.errors import exit_on_error
from digitlab.project.places import SOURCE, project_of

app = typer.Typer(
    help="""Reproducible experiments on handwritten digits. `dvc repro` runs the pipeline itself.

    \b
    Examples:
      digitlab read photo.jpg
      digitlab init my-project
      digitlab sweep 'models.mnist38_mlp.hidden=[30],[100]' --only mnist38
      digitlab predict data/models/mnist10/mnist10_cnn photo.jpg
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
    """Run the command line.

    A project holds its own copy of digitlab's source. Inside a project, the command is handed over
    to that copy, so that it runs the same code as the pipeline. `init`, `upgrade` and `read` always
    use the installed copy.
    """
    gc.set_threshold(100_000)  # collect rarely: imports make many objects but little garbage
    for stream in (sys.stdout, sys.stderr):  # on Windows, redirected output is not UTF-8 by default
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    with exit_on_error():
        command = sys.argv[1] if len(sys.argv) > 1 else None
        if command not in ("init", "upgrade", "read") and _switch_to_project():
            import_module("digitlab.cli").main()
        else:
            app(prog_name="digitlab")


def _switch_to_project() -> bool:
    """If the working directory is in a project, make imports use that project's copy of digitlab.

    A project holds its own copy of the source, which its user may edit. Return True if that copy is
    not the one now running. The loaded digitlab modules have then been forgotten, and the caller
    must import the command line again.
    """
    if not (project := project_of(here := Path.cwd())):
        return False
    source = project / SOURCE
    if project != here and source.stat().st_uid != here.stat().st_uid:
        return False  # do not run code that another user has left in a folder above this one
    # The pipeline's stages have the same two paths. The project's root lets custom/ be imported.
    sys.path[:0] = str(source.parent), str(project)
    if source.samefile(Path(__file__).parents[1]):
        return False

    for name in [name for name in sys.modules if name.partition(".")[0] == "digitlab"]:
        del sys.modules[name]
    own = getattr(import_module("digitlab"), "__version__", "0.1.0")  # 0.1 has none
    if own != __version__:
        tell(
            f"Running this project's own digitlab {own}, not the installed {__version__}. "
            "See `digitlab upgrade --help`."
        )
    return True
