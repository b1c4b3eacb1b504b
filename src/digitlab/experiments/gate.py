"""The CI gate, `digitlab compare --fail-if-worse`: is any model worse than in a base revision?

The gate passes only on evidence. If scores are stale or cannot be compared, it says that it cannot
tell, with an exit status of its own.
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


class _Question(NamedTuple):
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
    """Run the whole gate: `judge_results`, and the check that no revision's scores are stale."""
    judgement = judge_results(revisions, metric)
    stale = [reason for revision in revisions for reason in _why_out_of_date(revision)]
    judgement.unknown = stale + judgement.unknown
    return judgement


def judge_results(revisions: list[Revision], metric: str | None = None) -> Judgement:
    """Test each model of the first revision against itself in each later one.

    Without a metric, it is judged by accuracy, precision, recall, F1 and each class's recall.
    """
    base, *later = revisions
    judgement = Judgement()
    questions: list[_Question] = []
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
            questions += _questions(judgement, model, old, new, metric)

    tests = _run_tests(questions)
    for comparison in judgement.comparisons:
        asked = [question for question in questions if question.model == comparison.model]
        _record_answers(judgement, comparison, {question: tests[question] for question in asked})
        if not metric:
            for old, new in dict.fromkeys((question.old, question.new) for question in asked):
                _record_collapsed_classes(judgement, comparison.model, old, new)
    # Show only the models that changed or, if none did, all of them.
    changed = [comparison for comparison in judgement.comparisons if _has_changed(comparison)]
    judgement.comparisons = changed or judgement.comparisons
    return judgement


def _questions(
    judgement: Judgement, model: str, old: ComparedSetting, new: ComparedSetting, metric: str | None
) -> Iterator[_Question]:
    """Yield the tests to make between two results of a model, one for each metric.

    If the results cannot be tested, the reason is added to `judgement` instead.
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
            yield _Question(model, old, new, before, after)
        elif name == metrics[0]:
            cause = old.untestable.get(name) or new.untestable.get(name) or ""
            judgement.unknown.append(
                f"{model} has no held-out {name} to test in {new.name}. {cause}"
            )
            return
        elif is_large_fall(name, old.scores[name], new.scores[name]):
            judgement.unknown.append(
                f"{_describe_fall(model, name, old, new)}. One of them was stored without what a "
                f"test of {name} needs: run `dvc repro` there."
            )


def _run_tests(questions: list[_Question]) -> dict[_Question, Record]:
    """Make the significance test of each question.

    Holm's correction runs over the models, separately for each metric. Correcting over the metrics
    too would be too strict, as they mostly move together.
    """
    tests: dict[_Question, Record] = {}
    for metric in {question.metric for question in questions}:
        asked = [question for question in questions if question.metric == metric]
        by_pair = compare_all((question.after, question.before) for question in asked)
        tests |= {question: by_pair[question.after, question.before] for question in asked}
    return tests


def _record_answers(
    judgement: Judgement, comparison: ModelComparison, tests: dict[_Question, Record]
) -> None:
    """Add each fall that a model's tests show to `judgement`, and fill in the model's table.

    The table has room for the verdicts of one metric, and shows that on which the model did worst.
    """
    verdicts = {}
    for question, test in tests.items():
        verdicts[question] = verdict(question.after, question.before, test)
        fall = _describe_fall(comparison.model, question.metric, question.old, question.new)
        if verdicts[question] == "worse":
            judgement.worse.append(f"{fall} {text.basis(test)}.")
        elif verdicts[question] == "unclear":
            judgement.unknown.append(
                f"{fall} {text.basis(test)}. That is a large fall, but these results "
                f"cannot prove it. {_remedy_for_unclear(question.after)}"
            )
    if verdicts:
        worst = min(verdicts, key=lambda question: _VERDICTS_WORST_FIRST.index(verdicts[question]))
        comparison.metric = worst.metric
    for question, test in tests.items():
        if question.metric == comparison.metric:
            question.new.against = question.old.name
            question.new.test = test
            question.new.verdict = verdicts[question]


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
    """Say how a score has worsened: accuracy falls, but log loss rises."""
    verb = "falls" if advantage(metric, 1) > 0 else "rises"
    before, after = old.scores[metric], new.scores[metric]
    return f"{model}'s {metric} {verb} from {before:.4f} to {after:.4f} in {new.name}"


def _remedy_for_unclear(evidence: Evidence) -> str:
    """Say how to get enough evidence to settle a fall that is large but not significant."""
    more = "more folds or repeats" if evidence.folds > 1 else "more seeds or more held-out rows"
    return f"Undo the change, or score both revisions with {more}."


def _why_out_of_date(revision: Revision) -> Iterator[str]:
    """Yield a sentence for each way in which scores are older than their params, code or data."""
    if revision.stale:
        models = listed(revision.stale)
        yield f"{revision.name} has stale or missing scores for {models}. Run `dvc repro` there."
    sources = [source for model in revision.results for source in revision.source_deps(model)]
    with under_key(f"{revision.name}: "):
        changes = stale_inputs(sources, revision.commit, {source.stage for source in sources})
    if changes:
        changed = listed(sorted({change.path for change in changes}))
        yield f"{revision.name} was scored before {changed} changed. {remedy_for(changes)}"
