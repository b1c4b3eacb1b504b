"""Finds out where a path lies: in which project, inside the repository or not, in which output.

The commands use this to find the project that they run in. They also use it to refuse to save a
file inside a stage's output, which DVC deletes whenever it runs that stage.
"""

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from digitlab.core.errors import DigitlabError
from digitlab.project.pipeline.paths import PARAMS, PIPELINE
from digitlab.project.programs import git

SOURCE = Path("src/digitlab")  # a project's own copy of this package
_FILES_OF_A_PROJECT = PIPELINE, PARAMS, SOURCE / "__init__.py"


def project_of(path: Path) -> Path | None:
    """Return the nearest folder at or above `path` that is a digitlab project, if there is one."""
    path = path.resolve()
    for folder in (path, *path.parents):
        if all((folder / file).is_file() for file in _FILES_OF_A_PROJECT):
            return folder
    return None


def is_outside(path: str | Path, project: Path, root: Path, *, follow_links: bool) -> bool:
    """Return whether `path`, which is relative to `project`, leads out of the folder `root`.

    A relative path can lead out through `..` or, with `follow_links`, through a symbolic link. An
    absolute path always counts as outside. Experiments run in a copy of `root`, and an absolute
    path would still lead to the original.
    """
    if Path(path).is_absolute():
        return True
    normalise = os.path.realpath if follow_links else os.path.normpath
    return not Path(normalise(project / path)).is_relative_to(normalise(root))


def refuse_stage_output(target: Path) -> None:
    """Raise an error if `target` is in a stage's output, which DVC deletes before each run."""
    if stage := stage_that_writes(target):
        raise DigitlabError(
            f"{target} is in a place that the stage {stage} wipes. "
            "Name another, such as the project's top folder."
        )


def stage_that_writes(path: Path) -> str | None:
    """Return the stage, in any dvc.yaml of the project, whose output is or contains `path`."""
    project = project_of(path)
    if not project:
        return None
    # Letter case is ignored, as it is on macOS and Windows.
    parts = Path(str(path.resolve()).lower()).parts
    for stage, output in _stage_outputs(project):
        # An output such as data/tasks/${key} stands for many paths, so each ${...} becomes a *.
        with_wildcards = re.sub(r"\$\{.*?\}", "*", str(output))
        pattern = Path(with_wildcards.lower()).parts
        if len(pattern) <= len(parts) and all(map(_matches, parts, pattern)):
            return stage
    return None


def _matches(name: str, pattern: str) -> bool:
    """Return whether a file name matches a wildcard pattern, or is equal to it.

    Equality is tested too because `fnmatch` would read the brackets in "run[1]" as a wildcard.
    """
    return name == pattern or fnmatchcase(name, pattern)


def _stage_outputs(project: Path) -> Iterator[tuple[str, Path]]:
    """Yield (stage, absolute path) for each output in each dvc.yaml. A ${...} is not filled in."""
    from digitlab.project.pipeline.yaml_parser import parse_yaml

    listing = "ls-files", "-z", "--cached", "--others", "--exclude-standard", f"*/{PIPELINE}"
    in_subfolders = git(*listing, folder=project, check=False).split("\0")[:-1]
    files = [project / name for name in [PIPELINE.name, *in_subfolders]]
    for file in filter(Path.is_file, files):
        pipeline = parse_yaml(file.read_bytes(), file.relative_to(project)) or {}
        for name, stage in pipeline.get("stages", {}).items():
            definition = stage.get("do", stage)  # a `foreach` stage is defined under `do`
            working_folder = file.parent / definition.get("wdir", ".")
            for output in _listed_outputs(definition):
                yield name, (working_folder / output).resolve()


def _listed_outputs(definition: dict[str, Any]) -> Iterator[str]:
    """Yield a stage's output paths. dvc.yaml lists each as a string, or as {path: flags}."""
    for section in ("outs", "metrics", "plots"):
        for output in definition.get(section, []):
            yield from [output] if isinstance(output, str) else output
