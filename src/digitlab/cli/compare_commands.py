"""Commands that compare experiments."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import typer

from digitlab.cli.options import Force, check_picture_target, tell
from digitlab.core.errors import DigitlabError, suggest

app = typer.Typer()
Format = Annotated[Literal["text", "markdown", "csv", "json", "html"], typer.Option("--format")]
Metric = Annotated[
    str, typer.Option(help="What the verdicts are about: accuracy, precision, recall or f1.")
]
Sort = Annotated[
    str | None, typer.Option(help="A score, a param's name or experiment.  [default: the metric]")
]
Plot = Annotated[Path | None, typer.Option(help="Draw the score against the params into this PNG.")]


@dataclass(frozen=True)
class View:
    """How a comparison is to be shown."""

    style: str = "text"
    sort: str | None = None
    metric: str = "accuracy"
    plot: Path | None = None
    force: bool = False

    def check(self, keys: list[str] | None = None) -> None:
        """Refuse now what would fail later. `keys` are the params that will differ, if known."""
        from digitlab.evaluation.scores import HEADLINE
        from digitlab.experiments.comparison import columns_named

        check_picture_target(self.plot, self.force)
        if self.metric not in HEADLINE:
            raise DigitlabError(
                f"--metric: there are no verdicts on {self.metric}. "
                f"{suggest(self.metric, HEADLINE)}"
            )
        if self.sort and keys is not None:
            columns_named(self.sort, keys)
        if self.style == "html" and sys.stdout.isatty():
            raise DigitlabError("--format html: send the page to a file, as in `> sweep.html`.")

    def show(self, names: list[str]) -> None:
        compare(names, self.style, self.sort, self.plot, self.force)  # type: ignore[arg-type]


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

    sort = sort or "accuracy"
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
