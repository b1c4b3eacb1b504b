"""The commands `init`, `upgrade` and `verify`, which act on a whole project."""

from pathlib import Path
from typing import Annotated

import typer

from digitlab.cli.options import tell

app = typer.Typer()


@app.command()
def init(folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Make a new project, with MNIST, in an empty folder.

    \b
    Example:
      digitlab init my-project && cd my-project && dvc repro
    """
    from digitlab.project.places import refuse_stage_output
    from digitlab.project.scaffold import make_project

    refuse_stage_output(folder)
    advice = make_project(folder)
    tell(f"Made {folder}. Run `dvc repro` there. {advice or ''}".strip())


@app.command()
def upgrade() -> None:
    """Merge the installed version's code into this project.

    Your params, data and results stay as they are, and git merges your edits to the code.
    """
    from digitlab.project.scaffold import upgrade_project

    if upgrade_project():
        tell("Upgraded, in a commit of its own. Run `dvc repro`, and commit the results.")
    else:
        tell("This project has the installed version already.")


@app.command()
def verify() -> None:
    """Rebuild the last commit from nothing, and compare it with what is committed.

    Prints identical, within tolerance or differs, and fails on the last.
    """
    from digitlab.project.verify import verify

    result, reason = verify(tell)
    typer.echo(f"{result}: {reason}")
    raise typer.Exit(1 if result == "differs" else 0)
