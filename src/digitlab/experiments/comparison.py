"""`digitlab compare`: sets each model's results in several revisions side by side, and tests them.

A *revision* is a DVC experiment, a git commit or the workspace. Each model gets one table, a
`ModelComparison`. Each distinct setting of the model's params is one row, a `ComparedSetting`. A
row holds one *run* for each seed, with that seed's scores on every fold. The `comparison_*` modules
print and draw the tables.
"""

import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from digitlab.core.errors import DigitlabError, suggest, under_key
from digitlab.core.files import Array
from digitlab.data.extras import plain_name
from digitlab.evaluation.probability_effects import probability_effects
from digitlab.evaluation.runs import Run, means_of, runs_of, spreads_of
from digitlab.evaluation.scores import OF_PROBABILITIES, SCORES, Record, advantage
from digitlab.evaluation.statistics import Evidence, compare_all, interval
from digitlab.experiments.cached_outcomes import cached_outcome
from digitlab.experiments.revisions import Revision
from digitlab.experiments.verdicts import verdict

# These metrics do not depend on which of two classes is the positive one.
_SYMMETRIC_METRICS = "accuracy", "auc", "log_loss"


@dataclass(eq=False)
class ComparedSetting:
    """One row of a comparison: one setting of a model, with the results of all its seeds."""

    model_name: str
    revisions: list[Revision]  # more than one if they differ only in their seeds
    params: dict[str, Any]  # by dotted key, without the keys about seeds
    seed_params: list[dict[str, Any]]  # the keys about seeds, for each of the revisions
    inputs: dict[str, str]  # the hash of the code and the raw data, by path
    task: Record  # the stored results of the task, in the first revision
    model: Record  # the model's own entry in `task`
    runs: list[Run]  # one for each seed
    warnings: list[str]
    verdict: str = "unpaired"
    against: str | None = None  # the name of the row that the verdict compares it with
    test: Record = field(default_factory=dict)  # the significance test behind the verdict
    untestable: dict[str, str] = field(default_factory=dict)  # by metric, why it has no test
    _evidence: dict[str, Evidence | None] = field(default_factory=dict)

    @classmethod
    def of(cls, revision: Revision, name: str) -> "ComparedSetting":
        """Build the row for the model `name` from its stored results in one revision.

        The params that set seeds are kept apart from the rest, so that revisions which differ only
        in their seeds can later be merged into one row.
        """
        task, model = revision.results[name]
        inputs = {source.path: source.md5 for source in revision.source_deps(name)}
        params = dict(flattened(model["params"]))
        entry = f"models.{plain_name(name)}"
        task_name = params[f"{entry}.task"]
        seed_params = {}
        for key in ("seed", f"tasks.{task_name}.seed", f"{entry}.seed", f"{entry}.seeds"):
            if (value := params.pop(key, None)) is not None:
                seed_params[key] = value
        runs, warnings = runs_of(model), model["warnings"]
        return cls(name, [revision], params, [seed_params], inputs, task, model, runs, warnings)

    @property
    def name(self) -> str:
        return self.revisions[0].name

    @property
    def label(self) -> str:
        """The first revision's name, with "+2" after it if two more revisions share this row."""
        more = len(self.revisions) - 1
        return f"{self.name} +{more}" if more else self.name

    @property
    def scores(self) -> Record:
        """Each score's mean over all folds and seeds."""
        return means_of(self.runs)

    @property
    def spreads(self) -> Record:
        """Each score's standard deviation over the seeds."""
        return spreads_of(self.runs)

    def pairing_key(self, metric: str) -> str:
        """Return a key that two settings share if a paired test can compare them by this metric.

        A paired test needs both settings to have been scored on the same images. For precision,
        recall and F1, they must also treat the same class as the positive one.
        """
        positive = None if metric in _SYMMETRIC_METRICS else self.task["positive"]
        return str((self.task["scored_rows"], positive))

    def has_same_scores(self, metric: str, other: "ComparedSetting") -> bool:
        """Return whether this setting and `other` have identical results by this metric.

        Every seed must have the same score on every fold. Results from a single split also record
        which images were misclassified, and those must be the same too.
        """

        def outcomes(runs: list[Run]) -> object:
            return [(run.mistakes, [fold.get(metric) for fold in run.folds]) for run in runs]

        return outcomes(self.runs) == outcomes(other.runs)

    def evidence(self, metric: str) -> Evidence | None:
        """Return the data that a significance test of this metric needs.

        If that data is not available, return None and put the reason into `self.untestable`.
        """
        if metric not in self._evidence:
            try:
                self._evidence[metric] = self._gather_evidence(metric)
            except DigitlabError as error:
                self._evidence[metric] = None
                self.untestable[metric] = str(error)
        return self._evidence[metric]

    def held_out_evidence(self, metric: str) -> Evidence | None:
        """Return the data for a significance test, but only if the scores are on held-out rows.

        Scores on the training rows say nothing about new data, so they give None.
        """
        return None if self.task["scored_on"] == "training" else self.evidence(metric)

    def interval(self, metric: str) -> tuple[float, float] | None:
        """Return the metric's 95% confidence interval, or None if it cannot be computed."""
        evidence = self.evidence(metric)
        return interval(evidence) if evidence else None

    def try_to_merge(self, other: "ComparedSetting") -> bool:
        """Merge `other`, a result for the same params, into this row. Return whether that worked.

        If this row already has all the runs of `other`, there is nothing to add, and the answer is
        True. Otherwise `other` is merged only if it used other seeds on the same code and data.
        """
        new_runs = [run for run in other.runs if run not in self.runs]
        if not new_runs:
            return True
        if other.inputs != self.inputs or other.seed_params[0] in self.seed_params:
            return False
        other_has_all_our_runs = len(other.runs) == len(self.runs) + len(new_runs)
        if other_has_all_our_runs:  # then the row needs to list only the other revision
            self.revisions, self.seed_params = [], []
        self.revisions += other.revisions
        self.seed_params += other.seed_params
        self.runs += new_runs
        self.warnings = list(dict.fromkeys(self.warnings + other.warnings))
        return True

    def _gather_evidence(self, metric: str) -> Evidence:
        """Collect the data that a significance test of this metric needs, or raise an error.

        With several folds, the test needs only each fold's score. On a single split, it works image
        by image. Precision, recall and F1 then need the class that each misclassified image was
        given (`run.answers`), and AUC and log loss need each image's predicted probabilities.
        """
        folds = [fold for run in self.runs for fold in run.folds]
        on_one_split = bool(self.runs[0].mistakes)  # with several folds, no mistakes are stored
        needs_answers = on_one_split and metric not in _SYMMETRIC_METRICS
        lacks_answers = needs_answers and not all(run.answers for run in self.runs)
        if lacks_answers or not all(metric in fold for fold in folds):
            raise DigitlabError(
                f"It was stored without what a test of {metric} needs. Run it again."
            )
        if any(fold[metric] is None for fold in folds):
            raise DigitlabError(f"It has no {metric}, for want of probabilities or of a class.")
        if not (on_one_split and metric in OF_PROBABILITIES):
            return Evidence.of(self.task, self.runs, metric)
        with under_key(f"On one split, a test of {metric} needs each row's probabilities. "):
            effects = [self._row_effects_from_cache(run, metric) for run in self.runs]
        return Evidence.of(self.task, self.runs, metric, effects)

    def _row_effects_from_cache(self, run: Run, metric: str) -> Array:
        """For each scored image, return how much lower a run's AUC or log loss would be without it.

        This needs the run's predictions, which are not in git. They are read from DVC's cache, for
        the revision that the run came from.
        """
        runs_by_revision = {
            revision: runs_of(revision.results[self.model_name].model)
            for revision in self.revisions
        }
        revision = next(revision for revision, runs in runs_by_revision.items() if run in runs)
        seed_index = runs_by_revision[revision].index(run)
        outcome, subset = cached_outcome(revision, self.model_name)
        return probability_effects(metric, outcome, seed_index, subset.targets, subset.positive)


@dataclass
class ModelComparison:
    """One table of a comparison: all the compared settings of one model."""

    model: str
    metric: str  # what the verdicts are about
    differing_keys: list[str]  # the params that differ among the settings
    settings: list[ComparedSetting]

    @classmethod
    def of(cls, model: str, metric: str, settings: list[ComparedSetting]) -> "ModelComparison":
        """Build a model's table from its rows, and find the params in which the rows differ."""
        if len({setting.task["scored_rows"] for setting in settings}) > 1:
            _add_split_seed_to_params(settings)
        keys = dict.fromkeys(key for setting in settings for key in setting.params)
        return cls(model, metric, [key for key in keys if _differs(key, settings)], settings)

    def ranked(self) -> list[ComparedSetting]:
        """Return the settings by their metric, the best first."""
        return sorted(self.settings, key=lambda setting: _sort_key(setting, self.metric))


def compare(
    revisions: list[Revision], sort: str | None, metric: str, otherwise: Collection[str] = ()
) -> list[ModelComparison]:
    """Return a table, with verdicts by `metric`, for each model that differs among the revisions.

    A model differs if it has more than one distinct result, or if the first revision lacks it. If
    no model differs, the models `otherwise` get a table, or by default all models do. `sort` names
    the column that orders the rows.
    """
    models = dict.fromkeys(model for revision in revisions for model in revision.results)
    comparisons = [
        ModelComparison.of(model, metric, _distinct_settings(model, revisions)) for model in models
    ]
    in_first_revision = {*revisions[0].results, *revisions[0].stale}

    def differs(comparison: ModelComparison) -> bool:
        result_count = sum(len(setting.revisions) for setting in comparison.settings)
        return result_count > 1 or comparison.model not in in_first_revision

    fallback = [each for each in comparisons if each.model in (otherwise or models)]
    comparisons = list(filter(differs, comparisons)) or fallback
    for comparison in comparisons:
        _set_verdicts(comparison)
    sort_settings(comparisons, sort or metric)
    return comparisons


def sort_settings(comparisons: list[ModelComparison], sort: str) -> None:
    """Sort each comparison's rows by the column that --sort names, and ties by the metric."""
    if not comparisons:
        return
    keys = []
    for comparison in comparisons:
        for setting in comparison.settings:
            keys += [*comparison.differing_keys, *setting.params, *setting.seed_params[0]]
    matches = columns_named(sort, list(dict.fromkeys(keys)))
    for comparison in comparisons:
        key = next((key for key in matches if key in comparison.differing_keys), matches[0])
        comparison.settings = sorted(comparison.ranked(), key=lambda row: _sort_key(row, key))


def columns_named(sort: str, keys: list[str]) -> list[str]:
    """Return the columns that the value of --sort may mean, or raise an error if there are none.

    A column is a score, "experiment", or one of the params' dotted `keys`. The end of a key is
    enough to match it: "l2" matches "models.ova.l2".
    """
    columns = [*SCORES, "experiment", *keys]
    matches = [key for key in columns if key == sort or key.endswith(f".{sort}")]
    if not matches:
        raise DigitlabError(f"--sort: there is no column {sort}. {suggest(sort, columns)}")
    return matches


def flattened(params: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield (dotted key, value) for each value in nested dicts."""
    for key, value in params.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def natural_order(value: Any) -> tuple[int, Any]:
    """Return a sort key for a param's value: numbers first, then lists, then text, then null."""
    if isinstance(value, int | float):
        return 0, value
    if isinstance(value, list):
        return 1, [natural_order(item) for item in value]
    return (3, "") if value is None else (2, str(value))


def _distinct_settings(model: str, revisions: list[Revision]) -> list[ComparedSetting]:
    """Return the rows of a model's table, with one row for each distinct setting.

    Revisions share a row if their results are equal, or if they differ only in their seeds.
    """
    by_params: dict[str, list[ComparedSetting]] = {}
    for revision in revisions:
        if model in revision.results:
            setting = ComparedSetting.of(revision, model)
            key = json.dumps([sorted(setting.params.items()), setting.task["scored_rows"]])
            same_params = by_params.setdefault(key, [])
            if not any(earlier.try_to_merge(setting) for earlier in same_params):
                same_params.append(setting)
    return [setting for same_params in by_params.values() for setting in same_params]


def _differs(key: str, settings: list[ComparedSetting]) -> bool:
    """Return whether the param `key` has different values among these settings.

    For a key under `datasets`, the settings that do not use that dataset are ignored.
    """
    section, _, rest = key.partition(".")
    if section == "datasets":
        dataset = rest.partition(".")[0]
        settings = [row for row in settings if dataset in row.model["params"]["datasets"]]
    return len({repr(setting.params.get(key)) for setting in settings}) > 1


def _add_split_seed_to_params(settings: list[ComparedSetting]) -> None:
    """Add the seed that split the data to each setting's `params`, so that the table can show it.

    Seeds are normally left out of the table. This is called when the settings were scored on
    different rows, and the split's seed may be the reason.
    """
    seed_keys = []  # for each setting, the task's own seed if it has one, or else the top-level one
    for setting in settings:
        task_seeds = [key for key in setting.seed_params[0] if key.startswith("tasks.")]
        seed_keys.append(task_seeds[0] if task_seeds else "seed")
    # All rows share one column. "tasks.<name>.seed" sorts after "seed", so it wins if it occurs.
    column = max(seed_keys)
    for setting, key in zip(settings, seed_keys, strict=True):
        setting.params[column] = setting.seed_params[0][key]


def _set_verdicts(comparison: ModelComparison) -> None:
    """Give each setting a verdict, by testing it against the best one scored on the same rows.

    The best setting was picked by looking at the scores, so any pair might have ended up being
    compared. Holm's correction for multiple tests therefore counts all pairs.
    """
    paired: dict[str, dict[Evidence, ComparedSetting]] = {}
    for setting in comparison.ranked():
        if evidence := setting.held_out_evidence(comparison.metric):
            paired.setdefault(setting.pairing_key(comparison.metric), {})[evidence] = setting
    tests = compare_all(list(group) for group in paired.values())
    for group in paired.values():
        (best_evidence, best), *others = group.items()
        for evidence, setting in others:
            best.verdict = "best"
            setting.against = best.name
            setting.test = tests[best_evidence, evidence]
            setting.verdict = verdict(evidence, best_evidence, setting.test)


def _sort_key(setting: ComparedSetting, column: str) -> Any:
    """Return a row's key for sorting by `column`. For a score, the best row sorts first."""
    if column in SCORES:
        score = setting.scores[column]
        return float("inf") if score is None else -advantage(column, score)
    return setting.name if column == "experiment" else natural_order(setting.params.get(column))
