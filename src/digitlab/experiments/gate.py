"""The CI gate: whether later revisions are worse than a base. Only evidence can pass."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from digitlab.core.errors import listed, under_key
from digitlab.data.extras import plain_name
from digitlab.evaluation.scores import HEADLINE, Record, advantage
from digitlab.evaluation.statistics import Evidence, compare_all
from digitlab.experiments.comparison import Entry, Group, testable
from digitlab.experiments.revisions import Revision
from digitlab.experiments.verdicts import collapsed_classes, is_large_fall, verdict
from digitlab.project.staleness import remedy_for, stale_stages
from digitlab.reporting import text

PASSED, WORSE, UNKNOWN = 0, 1, 2  # exit statuses
_BY_GRAVITY = "worse", "unclear", "better", "tied"


@dataclass
class Judgement:
    groups: list[Group] = field(default_factory=list)  # of the models that changed, or else of all
    worse: list[str] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)  # why something cannot be told

    @property
    def status(self) -> int:
        return WORSE if self.worse else UNKNOWN if self.unknown else PASSED


class _Question(NamedTuple):
    """Is this model worse than it was, by this metric?"""

    model: str
    old: Entry
    new: Entry
    before: Evidence
    after: Evidence


def judge(revisions: list[Revision], metric: str | None = None) -> Judgement:
    """As `judge_results`, and scores that are older than their params, code or data cannot pass."""
    judged = judge_results(revisions, metric)
    judged.unknown[:0] = [reason for revision in revisions for reason in _out_of_date(revision)]
    return judged


def judge_results(revisions: list[Revision], metric: str | None = None) -> Judgement:
    """Test each model of the first revision against itself in each later one.

    Without a metric, that is by accuracy, precision, recall and F1, and by each class's recall.
    """
    base, *later = revisions
    judged, questions = Judgement(), list[_Question]()
    for model in base.results:
        old, *news = [Entry.of(each, model) for each in revisions if model in each.results]
        old.verdict = "base"
        judged.groups.append(Group.of(model, metric or "accuracy", [old, *news]))
        lacking = (each for each in later if model not in each.results)
        gone = [each.name for each in lacking if plain_name(model) not in each.stale]
        judged.unknown += [f"{name} has no model {model}." for name in gone]
        for new in news:
            questions += _questions(judged, model, old, new, metric)

    tests: dict[tuple[Evidence, Evidence], Record] = {}
    for name in {each.after.metric for each in questions}:
        # The scores mostly move together, so Holm's correction runs over models and not over them.
        tests |= compare_all((q.after, q.before) for q in questions if q.after.metric == name)
    for group in judged.groups:
        own = [each for each in questions if each.model == group.model]
        _answer(judged, group, {each: tests[each.after, each.before] for each in own})
        if not metric:
            for old, new in dict.fromkeys((each.old, each.new) for each in own):
                _check_classes(judged, group.model, old, new)
    changed = [g for g in judged.groups if {e.verdict for e in g.entries} - {"base", "same"}]
    judged.groups = changed or judged.groups
    return judged


def _questions(
    judged: Judgement, model: str, old: Entry, new: Entry, metric: str | None
) -> Iterator[_Question]:
    """Those that a test can answer. What is plain without one goes straight into `judged`."""
    metrics: Sequence[str] = [metric] if metric else HEADLINE[::-1]  # accuracy comes first
    if any(new.pairing(name) != old.pairing(name) for name in metrics):
        judged.unknown.append(
            f"{model} has other scored rows, or another positive class, in {new.name}."
        )
        return
    if all(old.has_same(name, new) for name in metrics):
        new.verdict = "same"
        return
    for name in metrics:
        before, after = testable(old, name), testable(new, name)
        if before and after:
            yield _Question(model, old, new, before, after)
        elif name == metrics[0]:
            cause = old.obstacles.get(name) or new.obstacles.get(name) or ""
            judged.unknown.append(f"{model} has no held-out {name} to test in {new.name}. {cause}")
            return
        elif is_large_fall(name, old.scores[name], new.scores[name]):
            judged.unknown.append(
                f"{_fall(model, name, old, new)}. One of them was stored without what a test of "
                f"{name} needs: run `dvc repro` there."
            )


def _answer(judged: Judgement, group: Group, tests: dict[_Question, Record]) -> None:
    """Report each fall. The table shows the verdicts of the metric that has the gravest."""
    verdicts = {each: verdict(each.after, each.before, test) for each, test in tests.items()}
    for question, found in verdicts.items():
        fall = _fall(group.model, question.after.metric, question.old, question.new)
        if found == "worse":
            judged.worse.append(f"{fall} {text.basis(tests[question])}.")
        elif found == "unclear":
            judged.unknown.append(
                f"{fall} {text.basis(tests[question])}. That is a large fall, but these results "
                f"cannot prove it. {_remedy(question.after)}"
            )
    if verdicts:
        group.metric = min(verdicts, key=lambda q: _BY_GRAVITY.index(verdicts[q])).after.metric
    for question in (each for each in verdicts if each.after.metric == group.metric):
        new = question.new
        new.against, new.test, new.verdict = question.old.name, tests[question], verdicts[question]


def _fall(model: str, metric: str, old: Entry, new: Entry) -> str:
    verb = "falls" if advantage(metric, 1) > 0 else "rises"
    before, after = old.scores[metric], new.scores[metric]
    return f"{model}'s {metric} {verb} from {before:.4f} to {after:.4f} in {new.name}"


def _remedy(evidence: Evidence) -> str:
    more = "more folds or repeats" if evidence.folds > 1 else "more seeds or more held-out rows"
    return f"Undo the change, or score both revisions with {more}."


def _check_classes(judged: Judgement, model: str, old: Entry, new: Entry) -> None:
    for each in collapsed_classes(old.task, old.model, new.model):
        fall = (
            f"{model}'s class {each.label} collapses in {new.name}: of {each.rows:.0f} images, "
            f"{each.right_before:.0f} were right, and now {each.right_after:.0f}."
        )
        if each.is_certain:
            judged.worse.append(fall)
        else:
            judged.unknown.append(f"{fall} Undo the change, or hold out more of that class.")


def _out_of_date(revision: Revision) -> Iterator[str]:
    if revision.stale:
        models = listed(revision.stale)
        yield f"{revision.name} has stale or missing scores for {models}. Run `dvc repro` there."
    sources = [source for model in revision.results for source in revision.sources(model)]
    with under_key(f"{revision.name}: "):
        changes = stale_stages(sources, revision.commit, {source.stage for source in sources})
    if changes:
        changed = listed(sorted({change.path for change in changes}))
        yield f"{revision.name} was scored before {changed} changed. {remedy_for(changes)}"
