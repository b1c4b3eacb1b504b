"""Commands that compare experiments."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from digitlab.cli.options import Force, check_picture_target, tell
from digitlab.core.errors import DigitlabError

app = typer.Typer()
Format = Annotated[Literal["text", "markdown", "csv", "json"], typer.Option("--format")]
Sort = Annotated[
    str, typer.Option(help="accuracy, precision, recall, f1, experiment, or a param's name.")
]
Plot = Annotated[
    Path | None, typer.Option(help="Draw the score against one or two params into this PNG.")
]


@app.command()
def compare(
    revisions: Annotated[list[str] | None, typer.Argument(metavar="[REV]...")] = None,
    style: Format = "text",
    sort: Sort = "accuracy",
    plot: Plot = None,
    force: Force = False,
) -> None:
    """Show what differs between experiments, and whether the differences are real.

    A REV is an experiment, a commit or `workspace`. The default is HEAD, its experiments and the
    workspace.

    \b
    Examples:
      digitlab compare --sort hidden --plot hidden.png
      digitlab compare main workspace --format markdown
    """
    from digitlab.evaluation.scores import HEADLINE
    from digitlab.experiments import comparison, comparison_tables
    from digitlab.experiments.revisions import read_revisions

    check_picture_target(plot, force)
    found = read_revisions(revisions or [])
    for note in comparison_tables.stale_notes(found):
        tell(note)
    if not (groups := comparison.compare(found, sort)):
        raise DigitlabError("there are no current scores to compare. Run `dvc repro`.")
    typer.echo(comparison_tables.FORMATS[style](groups), nl=False)
    if plot:
        from digitlab.experiments.comparison_figure import draw_comparison

        draw_comparison(groups, sort if sort in HEADLINE else "accuracy", plot)
