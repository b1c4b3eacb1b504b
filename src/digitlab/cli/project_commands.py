"""Commands on a whole project."""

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
def init(folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Make a new project, with MNIST, in an empty folder.

    \b
    Example:
      digitlab init my-project && cd my-project && dvc repro
    """
    from digitlab.experiments.scaffold import make_project

    advice = make_project(folder)
    tell(f"Made {folder}. Run `dvc repro` there. {advice or ''}".strip())


@app.command()
def sweep(
    grid: Annotated[list[str], typer.Argument(metavar="KEY=V1,V2...")],
    only: Annotated[
        list[str] | None, typer.Option(metavar="TASK", help="Leave the other tasks out.")
    ] = None,
    style: Format = "text",
    sort: Sort = "accuracy",
    plot: Plot = None,
    force: Force = False,
) -> None:
    """Run every combination of the values as DVC experiments, and compare them.

    The workspace stays as it is. After an interruption, the same command runs what is missing.

    \b
    Examples:
      digitlab sweep 'models.mnist38_mlp.hidden=[30],[100]' models.mnist38_mlp.epochs=5,20
      digitlab sweep seed=1,2,3 --only ex3
    """
    from digitlab.experiments import comparison, runner
    from digitlab.experiments.sweep import experiments_of

    check_picture_target(plot, force)
    comparison.columns_named(sort, [axis.lstrip("+").partition("=")[0] for axis in grid])
    names, failures = runner.run_experiments(experiments_of(grid, only or []))
    for failure in failures:
        tell(f"error: {failure}")
    if names:
        compare(names, style, sort, plot, force)
    if failures:
        raise DigitlabError(f"{len(failures)} of the experiments failed, as shown above.")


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


@app.command()
def study(files: Annotated[list[Path], typer.Argument(metavar="FILE...")]) -> None:
    """Run study files as named experiments, and tabulate their results.

    The table goes to the terminal and, with each study's report, into plots/studies/.

    \b
    Example:
      digitlab study studies/study-a.yaml studies/study-b.yaml
    """
    from digitlab.core import layout
    from digitlab.experiments.studies import run_studies

    typer.echo(run_studies(files, layout.STUDIES), nl=False)


@app.command()
def verify() -> None:
    """Rebuild the last commit from nothing, and compare it with what is committed.

    Prints identical, within tolerance or differs, and fails on the last.
    """
    from digitlab.experiments.verify import verify

    verdict = verify(tell)
    typer.echo(f"{verdict.result}: {verdict.reason}")
    raise typer.Exit(int(verdict.result == "differs"))
