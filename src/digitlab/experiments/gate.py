"""The CI gate, `digitlab compare --fail-if-worse`: is any model worse than in a base revision?

A *revision* is a commit, a DVC experiment or the workspace. The exit status is 1 if a model is
significantly worse. It is 2 if the gate cannot tell, for example because scores are out of date or
were measured on different rows. In all other cases the gate passes, with status 0.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from digitlab.core.errors import listed, under_key
from digitlab.data.extras import plain_name
from digitlab.evaluation.scores import HEADLINE, Record, advantage
from digitlab.evaluation.statistics import Evidence, compare_all
from digitlab.experiments.comparison import ComparedSetting, ModelComparison
from digitlab.experiments.revisions import Revision
from digitlab.experiments.verdicts import collapsed_classes, is_large_fall, verdict
from digitlab.project.staleness import remedy_for, stale_inputs
from digitlab.reporting import text

PASSED, WORSE, UNKNOWN = 0, 1, 2  # exit statuses
_VERDICTS_WORST_FIRST = "worse", "unclear", "better", "tied"


@dataclass
class Judgement:
    """What the gate has found: the tables to show, and a sentence for each reason not to pass."""

    comparisons: list[ModelComparison] = field(default_factory=list)
    worse: list[str] = field(default_factory=list)  # what is known to be worse
    unknown: list[str] = field(default_factory=list)  # what cannot be told, and why

    @property
    def status(self) -> int:
        """The exit status of the command."""
        if self.worse:
            return WORSE
        return UNKNOWN if self.unknown else PASSED


class _PlannedTest(NamedTuple):
    """One significance test to make: is a model worse in `new` than in `old`, by one metric?"""

    model: str
    old: ComparedSetting
    new: ComparedSetting
    before: Evidence  # the scores of `old`
    after: Evidence  # the scores of `new`

    @property
    def metric(self) -> str:
        return self.after.metric


def judge(revisions: list[Revision], metric: str | None = None) -> Judgement:
    """Run the whole gate on these revisions, the first of which is the base.

    This tests whether any model's scores have worsened, and also checks that each revision's scores
    are up to date with its params, code and data.
    """
    judgement = judge_results(revisions, metric)
    stale = [reason for revision in revisions for reason in _why_out_of_date(revision)]
    judgement.unknown = stale + judgement.unknown
    return judgement


def judge_results(revisions: list[Revision], metric: str | None = None) -> Judgement:
    """Test whether each model of the first revision has become worse in any later revision.

    If `metric` is None, the models are tested on accuracy, precision, recall and F1, and are also
    checked for classes whose recall has fallen by half or more.
    """
    base, *later = revisions
    judgement = Judgement()
    planned_tests: list[_PlannedTest] = []
    for model in base.results:
        old = ComparedSetting.of(base, model)
        old.verdict = "base"
        newer = []
        for revision in later:
            if model in revision.results:
                newer.append(ComparedSetting.of(revision, model))
            elif plain_name(model) not in revision.stale:
                judgement.unknown.append(f"{revision.name} has no model {model}.")
        judgement.comparisons.append(ModelComparison.of(model, metric or "accuracy", [old, *newer]))
        for new in newer:
            planned_tests += _plan_tests(judgement, model, old, new, metric)

    tests = _run_tests(planned_tests)
    for comparison in judgement.comparisons:
        selected = [planned for planned in planned_tests if planned.model == comparison.model]
        _record_verdicts(judgement, comparison, {planned: tests[planned] for planned in selected})
        if not metric:
            for old, new in dict.fromkeys((planned.old, planned.new) for planned in selected):
                _record_collapsed_classes(judgement, comparison.model, old, new)
    # Show only the models that changed or, if none did, all of them.
    changed = [comparison for comparison in judgement.comparisons if _has_changed(comparison)]
    judgement.comparisons = changed or judgement.comparisons
    return judgement


def _plan_tests(
    judgement: Judgement, model: str, old: ComparedSetting, new: ComparedSetting, metric: str | None
) -> Iterator[_PlannedTest]:
    """Yield the significance tests to make between two results of a model, one for each metric.

    If `metric` is None, the metrics are accuracy, F1, recall and precision. No test is needed if
    the scores are identical. If the results cannot be tested, the reason is added to `judgement`.
    """
    metrics: Sequence[str] = [metric] if metric else HEADLINE[::-1]  # accuracy comes first
    if any(new.pairing_key(name) != old.pairing_key(name) for name in metrics):
        judgement.unknown.append(
            f"{model} has other scored rows, or another positive class, in {new.name}."
        )
        return
    if all(old.has_same_scores(name, new) for name in metrics):
        new.verdict = "same"
        return
    for name in metrics:
        before, after = old.held_out_evidence(name), new.held_out_evidence(name)
        if before and after:
            yield _PlannedTest(model, old, new, before, after)
        elif name == metrics[0]:  # without a test of the main metric, the gate cannot tell
            cause = old.untestable.get(name) or new.untestable.get(name) or ""
            judgement.unknown.append(
                f"{model} has no held-out {name} to test in {new.name}. {cause}"
            )
            return
        elif is_large_fall(name, old.scores[name], new.scores[name]):
            # Any other metric may go untested, as long as it has not fallen far.
            judgement.unknown.append(
                f"{_describe_fall(model, name, old, new)}. One of them was stored without what a "
                f"test of {name} needs: run `dvc repro` there."
            )


def _run_tests(planned_tests: list[_PlannedTest]) -> dict[_PlannedTest, Record]:
    """Make the planned significance tests, and return the result of each.

    The p-values get Holm's correction for testing several models, separately for each metric.
    Correcting for the number of metrics too would be too strict, as the metrics mostly move
    together.
    """
    tests: dict[_PlannedTest, Record] = {}
    for metric in {planned.metric for planned in planned_tests}:
        selected = [planned for planned in planned_tests if planned.metric == metric]
        by_pair = compare_all((planned.after, planned.before) for planned in selected)
        tests |= {planned: by_pair[planned.after, planned.before] for planned in selected}
    return tests


def _record_verdicts(
    judgement: Judgement, comparison: ModelComparison, tests: dict[_PlannedTest, Record]
) -> None:
    """Turn the results of one model's `tests` into verdicts, and record them.

    Each "worse" or "unclear" verdict adds a sentence to `judgement`. The model's table,
    `comparison`, can show the verdicts of only one metric, so it gets the metric with the worst
    verdict.
    """
    verdicts = {}
    for planned, test in tests.items():
        verdicts[planned] = verdict(planned.after, planned.before, test)
        fall = _describe_fall(comparison.model, planned.metric, planned.old, planned.new)
        if verdicts[planned] == "worse":
            judgement.worse.append(f"{fall} {text.basis(test)}.")
        elif verdicts[planned] == "unclear":
            judgement.unknown.append(
                f"{fall} {text.basis(test)}. That is a large fall, but these results "
                f"cannot prove it. {_remedy_for_unclear(planned.after)}"
            )
    if verdicts:
        worst = min(verdicts, key=lambda planned: _VERDICTS_WORST_FIRST.index(verdicts[planned]))
        comparison.metric = worst.metric
    for planned, test in tests.items():
        if planned.metric == comparison.metric:
            planned.new.against = planned.old.name
            planned.new.test = test
            planned.new.verdict = verdicts[planned]


def _record_collapsed_classes(
    judgement: Judgement, model: str, old: ComparedSetting, new: ComparedSetting
) -> None:
    """Add to `judgement` each class whose recall has fallen by half or more."""
    for collapse in collapsed_classes(old.task, old.model, new.model):
        fall = (
            f"{model}'s class {collapse.label} collapses in {new.name}: of {collapse.rows:.0f} "
            f"images, {collapse.right_before:.0f} were right, and now {collapse.right_after:.0f}."
        )
        if collapse.is_certain:
            judgement.worse.append(fall)
        else:
            judgement.unknown.append(f"{fall} Undo the change, or hold out more of that class.")


def _has_changed(comparison: ModelComparison) -> bool:
    """Return whether any later revision's result for this model is not the same as the base's."""
    return any(setting.verdict not in ("base", "same") for setting in comparison.settings)


def _describe_fall(model: str, metric: str, old: ComparedSetting, new: ComparedSetting) -> str:
    """Describe a worsened score, as in "mlp's accuracy falls from 0.9900 to 0.9700 in HEAD"."""
    higher_is_better = advantage(metric, 1) > 0
    verb = "falls" if higher_is_better else "rises"
    before, after = old.scores[metric], new.scores[metric]
    return f"{model}'s {metric} {verb} from {before:.4f} to {after:.4f} in {new.name}"


def _remedy_for_unclear(evidence: Evidence) -> str:
    """Say how to get enough evidence to settle a fall that is large but not significant."""
    more = "more folds or repeats" if evidence.folds > 1 else "more seeds or more held-out rows"
    return f"Undo the change, or score both revisions with {more}."


def _why_out_of_date(revision: Revision) -> Iterator[str]:
    """Yield a sentence for each reason why the revision's scores are out of date.

    The scores may be missing, or the params, the code or the data may have changed since.
    """
    if revision.stale:
        models = listed(revision.stale)
        yield f"{revision.name} has stale or missing scores for {models}. Run `dvc repro` there."
    sources = [source for model in revision.results for source in revision.source_deps(model)]
    with under_key(f"{revision.name}: "):
        changes = stale_inputs(sources, revision.commit, {source.stage for source in sources})
    if changes:
        changed = listed(sorted({change.path for change in changes}))
        yield f"{revision.name} was scored before {changed} changed. {remedy_for(changes)}"
