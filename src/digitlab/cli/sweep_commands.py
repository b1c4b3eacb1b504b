"""Commands that run experiments."""

from pathlib import Path
from typing import Annotated

import typer

from digitlab.cli.compare_commands import Format, Plot, Sort, compare
from digitlab.cli.options import Force, check_picture_target, tell
from digitlab.core.errors import DigitlabError

app = typer.Typer()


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
def study(files: Annotated[list[Path], typer.Argument(metavar="FILE...")]) -> None:
    """Run study files as named experiments, and tabulate their results.

    The table goes to the terminal and, with each study's report, into plots/studies/.

    \b
    Example:
      digitlab study studies/study-a.yaml studies/study-b.yaml
    """
    from digitlab.experiments.studies import run_studies
    from digitlab.project import outputs

    typer.echo(run_studies(files, outputs.STUDIES), nl=False)
