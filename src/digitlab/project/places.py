"""Which project a path lies in, and whether one of its stages writes there."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from digitlab.core.errors import DigitlabError
from digitlab.project.pipeline.paths import PARAMS

PIPELINE = Path("dvc.yaml")
SOURCE = Path("src/digitlab")


def project_of(path: Path) -> Path | None:
    """The nearest folder, from `path` upwards, that is a project."""
    path = path.resolve()
    marks = PIPELINE, PARAMS, SOURCE / "__init__.py"
    return next((f for f in (path, *path.parents) if all((f / m).is_file() for m in marks)), None)


def refuse_stage_output(target: Path) -> None:
    """DVC deletes a stage's outputs before it runs the stage, with whatever was put there."""
    from digitlab.project.pipeline.params import parse_yaml

    if not (project := project_of(target)):
        return
    parts = target.resolve().relative_to(project).parts
    pipeline = parse_yaml((project / PIPELINE).read_bytes(), PIPELINE) or {}
    for name, stage in pipeline.get("stages", {}).items():
        for out in _outputs(stage.get("do", stage)):
            pattern = Path(re.sub(r"\$\{.*?\}", "*", out)).parts
            # Without regard to case, as on macOS and Windows.
            same = [fnmatchcase(a.lower(), b.lower()) for a, b in zip(parts, pattern, strict=False)]
            if sum(same) == len(pattern):
                raise DigitlabError(
                    f"{target} is in a place that the stage {name} wipes. "
                    "Name another, such as the project's top folder."
                )


def _outputs(stage: Any) -> Iterator[str]:
    for kind in ("outs", "metrics", "plots"):
        for out in stage.get(kind, []):
            yield from [out] if isinstance(out, str) else out
