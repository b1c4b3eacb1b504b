"""Commands that compare experiments."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from digitlab.cli.options import Force, check_picture_target, tell, writing
from digitlab.core.errors import DigitlabError, suggest

if TYPE_CHECKING:
    from digitlab.experiments.comparison import Group
    from digitlab.experiments.revisions import Revision

_MOST_LISTED = 20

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
class View:
    """How a comparison is to be shown."""

    style: str = "text"
    sort: str | None = None
    named_metric: str | None = None
    plot: Path | None = None
    force: bool = False

    @property
    def metric(self) -> str:
        return self.named_metric or "accuracy"

    def check(self, keys: list[str] | None = None) -> None:
        """Refuse now what would fail later. `keys` are the params that will differ, if known."""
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

    def show(self, names: list[str]) -> None:
        from digitlab.experiments import comparison
        from digitlab.experiments.comparison_tables import stale_notes
        from digitlab.experiments.revisions import read_revisions

        found = read_revisions(names)
        _say(notes := list(stale_notes(found)))
        if not (groups := comparison.compare(found, self.sort, self.metric)):
            raise DigitlabError("there are no current scores to compare. Run `dvc repro`.")
        self._print(groups, found[0], notes)

    def gate(self, names: list[str]) -> int:
        """The exit status."""
        from digitlab.experiments.comparison import in_order
        from digitlab.experiments.gate import judge
        from digitlab.experiments.revisions import read_revisions

        if len(set(names)) < 2:
            raise DigitlabError(
                "--fail-if-worse needs a base and a later revision, as in "
                "`digitlab compare main workspace --fail-if-worse`."
            )
        found = read_revisions(names)
        judged = judge(found, self.named_metric)
        findings = [f"worse: {line}" for line in judged.worse]
        findings += [f"cannot tell: {line}".strip() for line in judged.unknown]
        if groups := in_order(judged.groups, self.sort) if self.sort else judged.groups:
            self._print(groups, found[0], findings)
        judged_by = self.named_metric or "precision, recall, F1 or accuracy"
        _say(findings or [f"passed: no model's {judged_by} is worse than in {found[0].name}."])
        return judged.status

    def _print(self, groups: list["Group"], first: "Revision", findings: list[str]) -> None:
        from digitlab.evaluation.scores import SCORES
        from digitlab.experiments.comparison_tables import FORMATS

        score = self.sort if self.sort and self.sort in SCORES else self.metric
        if self.style == "html":
            from digitlab.experiments.comparison_page import as_html

            typer.echo(as_html(groups, first, score, findings).encode(), nl=False)
        else:
            typer.echo(FORMATS[self.style](groups), nl=False)
        if self.plot:
            from digitlab.experiments.comparison_figure import score_figures
            from digitlab.reporting.canvas import png

            figures = [figure for group in groups for figure in score_figures(group, score)]
            with writing(self.plot, self.force) as draft:
                draft.write_bytes(png(figures, columns=2 if len(figures) == 4 else 3))


def _say(notes: list[str]) -> None:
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
    view = View(style, sort, metric, plot, force)
    if not gate:
        view.check()
        view.show(revisions or [])
        return
    try:
        view.check()
        status = view.gate(revisions or [])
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
    from digitlab.experiments.changes import COLUMNS, changed_models, changes_of
    from digitlab.experiments.revisions import read_revisions
    from digitlab.reporting.text import plain_table

    check_picture_target(plot, force)
    revisions = read_revisions([before, after])
    old, new = revisions[0], revisions[-1]
    found = [changes_of(name, old, new) for name in model or changed_models(old, new)]
    if style == "csv":
        rows = [[each.model, *row] for each in found for row in each.rows()[1:]]
        typer.echo(csv_text([["model", *COLUMNS], *rows]), nl=False)
    for each in found if style == "text" else []:
        rows = each.rows(_MOST_LISTED)
        typer.echo(f"{each.model}\n{each.summary()}")
        if rows[1:]:
            typer.echo(plain_table(rows))
        if more := len(each.table) - len(rows[1:]):
            typer.echo(f"{more:,} more are not shown. --format csv lists them all.")
    if not found:
        tell(f"No model differs between {before} and {after}.")
    elif plot:
        from digitlab.reporting.canvas import png

        with writing(plot, force) as draft:
            draft.write_bytes(png([each.figure() for each in found]))
