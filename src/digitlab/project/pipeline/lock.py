"""dvc.lock: what DVC recorded of each stage when it last ran. Nothing else parses that file."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from digitlab.core.errors import DigitlabError
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.yaml_parser import parse_yaml

LockEntry = dict[str, Any]  # one stage's cmd, deps, params and outs


@dataclass(frozen=True)
class Lock:
    stages: dict[str, LockEntry] = field(default_factory=dict)
    rest: dict[str, Any] = field(default_factory=dict)  # such as `schema` and `datasets`

    @classmethod
    def parse(cls, text: bytes) -> "Lock":
        if b"\n<<<<<<< " in text:
            raise DigitlabError(
                f"{paths.LOCK} holds a merge conflict. Results cannot be merged, only made again. "
                f"Run `git checkout HEAD -- {paths.LOCK} metrics plots && dvc repro`. If the "
                f"conflict is already committed, delete {paths.LOCK} and run `dvc repro`."
            )
        content = parse_yaml(text, paths.LOCK) or {}
        return cls(content.pop("stages", None) or {}, content)

    @classmethod
    def read(cls, folder: Path = Path()) -> "Lock":
        """The lock in this folder. It is empty if nothing has run there."""
        file = folder / paths.LOCK
        return cls.parse(file.read_bytes()) if file.exists() else cls()

    def deps(self, stage: str) -> dict[str, str]:
        """Their hashes, by path. A URL has none, and is left out."""
        return self._hashes(stage, "deps")

    def outs(self, stage: str) -> dict[str, str]:
        return self._hashes(stage, "outs")

    def hash_of(self, stage: str, output: Path) -> str | None:
        """None if the stage has not run."""
        return self.outs(stage).get(output.as_posix())

    def _hashes(self, stage: str, part: str) -> dict[str, str]:
        records = self.stages.get(stage, {}).get(part, [])
        return {record["path"]: record["md5"] for record in records if "md5" in record}
