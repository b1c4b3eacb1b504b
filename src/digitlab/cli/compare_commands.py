"""The commands `compare` and `diff`, which show how the results of revisions differ.

A revision is a DVC experiment, a git commit or the workspace. A *verdict* says whether the
difference between two scores is statistically significant.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from digitlab.cli.options import Force, check_picture_target, tell, writing
from digitlab.core.errors import DigitlabError, suggest

if TYPE_CHECKING:
    from digitlab.experiments.changes import ChangedImages
    from digitlab.experiments.comparison import ModelComparison
    from digitlab.experiments.revisions import Revision

_MOST_LISTED = 20  # fixed images, and as many broken ones, in the text of `diff`

app = typer.Typer()
Format = Annotated[Literal["text", "markdown", "csv", "json", "html"], typer.Option("--format")]
Metric = Annotated[
    str | None,
    typer.Option(
        help="What the verdicts are about: accuracy, precision, recall, f1, auc or log_loss.  "
        "[default: accuracy; for --fail-if-worse, the first four and each class]"
    ),
]
Sort = Annotated[
    str | None, typer.Option(help="A score, a param's name or experiment.  [default: the metric]")
]
Plot = Annotated[Path | None, typer.Option(help="Draw the score against the params into this PNG.")]


@dataclass(frozen=True)
class ComparisonOptions:
    """The options of `compare` and `sweep` that say how a comparison is shown."""

    style: str = "text"  # --format
    sort: str | None = None
    named_metric: str | None = None  # --metric, if it was given
    plot: Path | None = None
    force: bool = False

    @property
    def metric(self) -> str:
        return self.named_metric or "accuracy"

    def check(self, keys: list[str] | None = None) -> None:
        """Raise an error for a bad option, before any work is done.

        `keys` are the params that a sweep will vary. If they are given, --sort is checked against
        them.
        """
        from digitlab.evaluation.scores import SCORES
        from digitlab.experiments.comparison import columns_named

        check_picture_target(self.plot, self.force)
        if self.metric not in SCORES:
            raise DigitlabError(
                f"--metric: there are no verdicts on {self.metric}. {suggest(self.metric, SCORES)}"
            )
        if self.sort and keys is not None:
            columns_named(self.sort, keys)
        if self.style == "html" and sys.stdout.isatty():
            raise DigitlabError("--format html: send the page to a file, as in `> sweep.html`.")

    def show(self, names: list[str], otherwise: Sequence[str] = ()) -> None:
        """Compare the named revisions, and print the result.

        If no model differs among them, the models `otherwise` are shown, or by default all models.
        """
        from digitlab.experiments import comparison
        from digitlab.experiments.comparison_tables import stale_notes
        from digitlab.experiments.revisions import read_revisions

        revisions = read_revisions(names)
        notes = list(stale_notes(revisions))
        _tell_wrapped(notes)
        comparisons = comparison.compare(revisions, self.sort, self.metric, otherwise)
        if not comparisons:
            raise DigitlabError("there are no current scores to compare. Run `dvc repro`.")
        self._print(comparisons, revisions[0], notes)

    def run_gate(self, names: list[str]) -> int:
        """Do the work of --fail-if-worse: test whether a later revision is worse than the first.

        Print the result, and return the exit status. That is 1 if a revision is significantly
        worse, 2 if that cannot be told, and otherwise 0.
        """
        from digitlab.experiments.comparison import sort_settings
        from digitlab.experiments.gate import judge
        from digitlab.experiments.revisions import read_revisions

        if len(set(names)) < 2:
            raise DigitlabError(
                "--fail-if-worse needs a base and a later revision, as in "
                "`digitlab compare main workspace --fail-if-worse`."
            )
        revisions = read_revisions(names)
        base = revisions[0]
        judgement = judge(revisions, self.named_metric)
        findings = [f"worse: {line}" for line in judgement.worse]
        findings += [f"cannot tell: {line}".strip() for line in judgement.unknown]
        if self.sort:
            sort_settings(judgement.comparisons, self.sort)
        if judgement.comparisons:
            self._print(judgement.comparisons, base, findings)
        metrics = self.named_metric or "precision, recall, F1 or accuracy"
        _tell_wrapped(findings or [f"passed: no model's {metrics} is worse than in {base.name}."])
        return judgement.status

    def _print(
        self, comparisons: list["ModelComparison"], first: "Revision", findings: list[str]
    ) -> None:
        """Print the comparisons in the chosen format, and write the plot if --plot was given.

        `first` is the first of the compared revisions, and `findings` are remarks on the
        comparison. Both are used only for the HTML page.
        """
        from digitlab.evaluation.scores import SCORES
        from digitlab.experiments.comparison_tables import FORMATS

        plotted = self.sort if self.sort and self.sort in SCORES else self.metric
        if self.style == "html":
            from digitlab.experiments.comparison_page import as_html

            typer.echo(as_html(comparisons, first, plotted, findings).encode(), nl=False)
        else:
            typer.echo(FORMATS[self.style](comparisons), nl=False)
        if self.plot:
            from digitlab.experiments.comparison_figure import score_figures
            from digitlab.reporting.canvas import png

            figures = [
                figure
                for comparison in comparisons
                for figure in score_figures(comparison, plotted)
            ]
            with writing(self.plot, self.force) as draft:
                draft.write_bytes(png(figures, columns=2 if len(figures) == 4 else 3))


def _tell_wrapped(notes: list[str]) -> None:
    """Print notes to stderr, broken into lines as wide as the tables."""
    from digitlab.experiments.comparison_tables import wrapped

    for note in notes:
        tell("\n".join(wrapped(note)))


@app.command()
def compare(
    revisions: Annotated[list[str] | None, typer.Argument(metavar="[REV]...")] = None,
    style: Format = "text",
    sort: Sort = None,
    plot: Plot = None,
    force: Force = False,
    metric: Metric = None,
    gate: Annotated[
        bool,
        typer.Option(
            "--fail-if-worse",
            help="Exit with 1 if a later REV is really worse than the first, and with 2 if that "
            "cannot be told.",
        ),
    ] = False,
) -> None:
    """Show what differs between experiments, and whether the differences are real.

    A REV is an experiment, a commit or `workspace`. The default is HEAD, its experiments and the
    workspace.

    \b
    Examples:
      digitlab compare --sort hidden --plot hidden.png
      digitlab compare --format html > sweep.html
      digitlab compare main workspace --metric f1 --fail-if-worse
    """
    options = ComparisonOptions(style, sort, metric, plot, force)
    if not gate:
        options.check()
        options.show(revisions or [])
        return
    try:
        options.check()
        status = options.run_gate(revisions or [])
    except Exception as error:  # Python would exit with 1, which here means worse
        tell(f"error: {error if isinstance(error, DigitlabError | OSError) else repr(error)}")
        status = 2
    raise typer.Exit(status)


@app.command()
def diff(
    before: Annotated[str, typer.Argument(metavar="A")],
    after: Annotated[str, typer.Argument(metavar="B")],
    model: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="[default: all that changed]")
    ] = None,
    style: Annotated[
        Literal["text", "csv"], typer.Option("--format", help="csv lists every image.")
    ] = "text",
    plot: Annotated[Path | None, typer.Option(help="Draw the images into this PNG.")] = None,
    force: Force = False,
) -> None:
    """List the held-out images that were fixed and broken from revision A to revision B.

    \b
    Example:
      digitlab diff HEAD workspace --plot changed.png
    """
    from digitlab.core.files import csv_text
    from digitlab.experiments.changes import COLUMNS, changed_images, changed_models
    from digitlab.experiments.revisions import read_revisions

    check_picture_target(plot, force)
    revisions = read_revisions([before, after])
    old, new = revisions[0], revisions[-1]  # there is only one if A and B are the same
    by_model = [changed_images(name, old, new) for name in model or changed_models(old, new)]
    if style == "csv":
        rows = [[changes.model, *row] for changes in by_model for row in changes.rows()[1:]]
        typer.echo(csv_text([["model", *COLUMNS], *rows]), nl=False)
    else:
        for changes in by_model:
            _print_changes(changes)
    if not by_model:
        tell(f"No model differs between {before} and {after}.")
    elif plot:
        from digitlab.reporting.canvas import png

        with writing(plot, force) as draft:
            draft.write_bytes(png([changes.figure() for changes in by_model]))


def _print_changes(changes: "ChangedImages") -> None:
    """Print how many images one model newly gets right (fixed) and newly gets wrong (broken).

    A table of the first few images of each kind follows.
    """
    from digitlab.reporting.text import plain_table

    header, *rows = changes.rows(_MOST_LISTED)
    typer.echo(f"{changes.model}\n{changes.summary()}")
    if rows:
        typer.echo(plain_table([header, *rows]))
    if more := len(changes.table) - len(rows):
        typer.echo(f"{more:,} more are not shown. --format csv lists them all.")
