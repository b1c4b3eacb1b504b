"""Which project a path lies in, and whether one of its stages writes there."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from digitlab.core.errors import DigitlabError
from digitlab.project.pipeline.paths import PARAMS, PIPELINE
from digitlab.project.programs import git

SOURCE = Path("src/digitlab")


def project_of(path: Path) -> Path | None:
    """The nearest folder, from `path` upwards, that is a project."""
    path = path.resolve()
    marks = PIPELINE, PARAMS, SOURCE / "__init__.py"
    return next((f for f in (path, *path.parents) if all((f / m).is_file() for m in marks)), None)


def refuse_stage_output(target: Path) -> None:
    """DVC deletes a stage's outputs before it runs the stage, with whatever was put there."""
    if stage := stage_that_writes(target):
        raise DigitlabError(
            f"{target} is in a place that the stage {stage} wipes. "
            "Name another, such as the project's top folder."
        )


def stage_that_writes(path: Path) -> str | None:
    """The stage, in any dvc.yaml of the project, that has this path among or within its outputs."""
    if not (project := project_of(path)):
        return None
    # Without regard to case, as on macOS and Windows.
    parts = Path(str(path.resolve()).lower()).parts
    for stage, output in _outputs(project):
        pattern = Path(re.sub(r"\$\{.*?\}", "*", str(output)).lower()).parts
        if len(pattern) <= len(parts) and all(map(_matches, parts, pattern)):
            return stage
    return None


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def _outputs(project: Path) -> Iterator[tuple[str, Path]]:
    """Each stage's name with each of its outputs, in which any ${...} still stands."""
    from digitlab.project.pipeline.yaml_parser import parse_yaml

    listing = "ls-files", "-z", "--cached", "--others", "--exclude-standard", f"*/{PIPELINE}"
    others = git(*listing, folder=project, check=False).split("\0")[:-1]
    for file in filter(Path.is_file, (project / name for name in [PIPELINE.name, *others])):
        pipeline = parse_yaml(file.read_bytes(), file.relative_to(project)) or {}
        for name, stage in pipeline.get("stages", {}).items():
            definition = stage.get("do", stage)
            for output in _listed_outputs(definition):
                yield name, (file.parent / definition.get("wdir", ".") / output).resolve()


def _listed_outputs(definition: dict[str, Any]) -> Iterator[str]:
    for kind in ("outs", "metrics", "plots"):
        for out in definition.get(kind, []):
            yield from [out] if isinstance(out, str) else out
