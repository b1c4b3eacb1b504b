"""Running named DVC experiments without touching the workspace. DVC is the only store."""

import shutil
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from digitlab.core.errors import DigitlabError, suggest, under_key
from digitlab.core.files import digest
from digitlab.experiments.comparison import flattened
from digitlab.experiments.revisions import experiments_here
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.params import parse_yaml, read_params
from digitlab.project.programs import dvc, git, missing_identity
from digitlab.project.validation import validate_params
from digitlab.training.progress import Progress

_INPUTS = "params.yaml", "dvc.yaml", "stages", "src", "custom", "data"


@dataclass(frozen=True)
class Experiment:
    prefix: str  # of its name
    label: str  # for people
    overrides: list[str]  # as `dvc exp run -S` takes them

    def valid_params(self) -> Any:
        with under_key(f"{self.label}: "):
            validate_params(params := params_with(self.overrides))
        return params


def params_with(overrides: list[str]) -> Any:
    """The params as DVC would set them."""
    from dvc.exceptions import DvcException
    from dvc.utils.hydra import apply_overrides

    keys = dict(flattened(read_params()))
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(shutil.copy(paths.PARAMS, scratch))
        try:
            apply_overrides(str(copy), overrides)
        except DvcException as error:
            for key in (override.partition("=")[0] for override in overrides):
                if key[0].isalpha() and not any(f"{k}.".startswith(f"{key}.") for k in keys):
                    raise DigitlabError(
                        f"{paths.PARAMS} has no {key}. {suggest(key, keys)} A + in front adds it."
                    ) from error
            raise DigitlabError(" ".join(str(error.__cause__ or error).splitlines()[:2])) from error
        return parse_yaml(copy.read_bytes(), paths.PARAMS)


def run_experiments(experiments: list[Experiment]) -> tuple[list[str], list[str]]:
    """Check them all, then run those not yet done. Return the names of the done, and the failures.

    A name ends in a fingerprint of the params and of all uncommitted inputs, so an experiment
    that exists under that name need not run again.
    """
    edits, names = _uncommitted_inputs(), []
    for experiment in experiments:
        params = experiment.valid_params()
        names.append(f"{experiment.prefix}-{digest(repr(params), edits, *_outside(params))[:7]}")

    failures = []
    with Progress(experiments[0].prefix, len(names), "experiments") as progress:
        for index, (name, experiment) in enumerate(zip(names, experiments, strict=True)):
            state, start = "already done", time.monotonic()
            if name not in experiments_here():
                try:
                    _run(name, experiment.overrides)
                    state = f"done in {time.monotonic() - start:.0f} s"
                except DigitlabError as error:
                    state = "FAILED"
                    failures.append(f"{experiment.label}: {error}")
            progress.say(f"{index + 1}/{len(names)} {name} ({experiment.label}) {state}")
            progress.update(index, 1)
    done = experiments_here()
    return [name for name in dict.fromkeys(names) if name in done], failures


def _run(name: str, overrides: list[str]) -> None:
    output = dvc("exp", "run", "--temp", f"--name={name}", *(f"--set-param={o}" for o in overrides))
    if name not in experiments_here():  # DVC's exit status alone does not tell
        raise DigitlabError(f"DVC recorded no experiment. It said: {output[-500:]}")


def _uncommitted_inputs() -> str:
    read_params()
    edits = git("diff", "--no-ext-diff", "--full-index", "HEAD", "--", *_INPUTS)
    if untracked := git("ls-files", "--others", "--exclude-standard", "--", *_INPUTS).splitlines():
        raise DigitlabError(
            f"git does not track {untracked[0]}, so experiments would run without it. "
            "`git add` it, or remove it."
        )
    if not str(Path.cwd()).isascii():
        raise DigitlabError(
            f"DVC cannot run temporary experiments under {Path.cwd()}, a path that is not ASCII. "
            "Move the project."
        )
    if remedy := missing_identity():
        raise DigitlabError(remedy)
    return edits


def _outside(params: Any) -> list[str]:
    """The sizes and times of data files that git knows nothing of."""
    places = [Path(dataset["path"]) for dataset in params["datasets"].values()]
    files = [f for path in places if path.is_absolute() for f in [path, *sorted(path.rglob("*"))]]
    return [f"{file.stat().st_size} {file.stat().st_mtime_ns}" for file in files]
