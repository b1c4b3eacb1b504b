"""Turning KEY=V1,V2 arguments into a grid of experiments."""

import math
from itertools import islice, product
from typing import Any

from digitlab.core.errors import DigitlabError, suggest
from digitlab.experiments.runner import Experiment
from digitlab.project.pipeline.params import models_of

MOST_EXPERIMENTS = 1000


def experiments_of(arguments: list[str], only: list[str]) -> list[Experiment]:
    """Every combination of the values, with only the tasks in `only` if there are any."""
    axes = [_choices(argument) for argument in arguments]
    if (size := math.prod(map(len, axes))) > MOST_EXPERIMENTS:
        raise DigitlabError(f"this grid has {size:,} points. The limit is {MOST_EXPERIMENTS:,}.")
    experiments = []
    for point in product(*axes):
        varied = [choice for choice, axis in zip(point, axes, strict=True) if len(axis) > 1]
        label = " ".join(_short(choice) for choice in varied or point)
        experiment = Experiment("sweep", label, list(point))
        if only:
            experiment.overrides.extend(_leave_out(experiment.valid_params(), only, point))
        experiments.append(experiment)
    return experiments


def _choices(argument: str) -> list[str]:
    """One override for each value, by DVC's own grammar: a,b or [1],[1,2] or range(1,5)."""
    from dvc.utils.hydra import to_hydra_overrides
    from hydra.errors import HydraException

    try:
        [override] = to_hydra_overrides([argument])
        if not override.is_sweep_override():
            return [argument]
        values = islice(override.sweep_string_iterator(), MOST_EXPERIMENTS + 1)
        return [f"{argument.partition('=')[0]}={value}" for value in values]
    except HydraException as error:
        raise DigitlabError(
            f"cannot read {argument}. Write KEY=V1,V2, in quotes if it has brackets: "
            "'models.mnist38_mlp.hidden=[50],[100]'"
        ) from error


def _short(override: str) -> str:
    key, equals, value = override.partition("=")
    return f"{key.rpartition('.')[2]}{equals}{value}"


def _leave_out(params: Any, only: list[str], point: tuple[str, ...]) -> list[str]:
    """Overrides that remove the other tasks, their models and their datasets."""
    for task in only:
        if task not in params["tasks"]:
            raise DigitlabError(
                f"--only: there is no task {task}. {suggest(task, params['tasks'])}"
            )
    models = [model for task in only for model in models_of(params, task)]
    datasets = [params["tasks"][task]["dataset"] for task in only]
    kept = {"models": models, "tasks": only, "datasets": datasets}
    gone = [f"{part}.{name}" for part in kept for name in params[part] if name not in kept[part]]
    if not models:
        raise DigitlabError(f"--only: {only[0]} has no models. Add one under `models`.")
    for override in point:
        if any(override.lstrip("+").startswith(f"{key}.") for key in gone):
            raise DigitlabError(f"--only leaves out what {override} would change.")
    headline = params["headline"] if params["headline"] in models else models[-1]
    return [*(f"~{key}" for key in gone), f"headline={headline}"]
