"""The commands `sweep`, `promote` and `study`, which run experiments."""

import atexit
import gc
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from digitlab.cli.compare_commands import ComparisonOptions, Format, Metric, Plot, Sort
from digitlab.cli.options import Force, tell
from digitlab.core.errors import DigitlabError

app = typer.Typer()


def _tidy_up_on_sigterm() -> None:
    """Make `kill` raise SystemExit, so that the workers are stopped and temporary files removed."""
    # By convention, a program that a signal ends exits with 128 plus the signal's number.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))


@app.command()
def sweep(
    arguments: Annotated[list[str], typer.Argument(metavar="KEY=V1,V2...")],
    only: Annotated[
        list[str] | None, typer.Option(metavar="TASK", help="Train nothing for the other tasks.")
    ] = None,
    seeds: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=1, help="Fits of a random learner.  [default: 3 on one split, else 1]"
        ),
    ] = None,
    trials: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Search with this many trials, on validation rows."),
    ] = None,
    metric: Metric = None,
    style: Format = "text",
    sort: Sort = None,
    plot: Plot = None,
    force: Force = False,
) -> None:
    """Run every combination of the values as DVC experiments, or search them, and compare.

    The workspace stays as it is. After an interruption, the same command runs what is missing.
    A range is interval(0,1), int(interval(32,512)) or tag(log,interval(1e-4,0.1)).

    \b
    Examples:
      digitlab sweep 'models.mnist38_mlp.hidden=[30],[100]' models.mnist38_mlp.epochs=5,20
      digitlab sweep 'models.ex3_ova.l2=tag(log,interval(0.1,100))' --trials 20
      digitlab sweep seed=1,2,3 --only ex3
    """
    atexit.register(gc.freeze)  # skip the garbage collection at exit, which is slow
    from digitlab.experiments.engine.startup import open_runner

    _tidy_up_on_sigterm()
    options = ComparisonOptions(style, sort, metric, plot, force)
    with open_runner() as runner:
        from digitlab.experiments.sweep import Sweep  # imported late, while the workers start

        requested = Sweep(runner, arguments, only or [], seeds, options.metric)
        options.check(requested.varied_keys)
        if trials:
            from digitlab.experiments.search import search

            runs = search(requested, trials)
        else:
            runs = requested.run()
    failures = [run for run in runs if run.failure]
    for run in failures:
        tell(f"error: {run.point.label}: {run.failure}")
    if finished := [run for run in runs if not run.failure]:
        swept_models = requested.swept_models(finished[0].point.params)
        options.show([run.name for run in finished], otherwise=swept_models)
    if failures:
        raise DigitlabError(f"{len(failures)} of the experiments failed, as shown above.")


@app.command()
def promote(name: Annotated[str, typer.Argument(metavar="NAME")]) -> None:
    """Write an experiment's overrides into params.yaml, and score the rows that it sealed.

    Validation is turned off, and your other edits stay. Code and data must be the experiment's.

    \b
    Example:
      digitlab promote search-4f1c09a2e
    """
    from digitlab.experiments import promotion

    _tidy_up_on_sigterm()
    for line in promotion.promote(name):
        typer.echo(line)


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

    _tidy_up_on_sigterm()
    typer.echo(run_studies(files, outputs.STUDIES), nl=False)
