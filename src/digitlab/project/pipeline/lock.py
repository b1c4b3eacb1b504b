"""Reads dvc.lock, where DVC records each stage's command, params and hashes from its last run."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from digitlab.core.errors import DigitlabError
from digitlab.project.pipeline import paths
from digitlab.project.pipeline.yaml_parser import parse_yaml

LockEntry = dict[str, Any]  # one stage's cmd, deps, params and outs


@dataclass(frozen=True)
class Lock:
    """The parsed content of one dvc.lock."""

    stages: dict[str, LockEntry] = field(default_factory=dict)
    other_keys: dict[str, Any] = field(default_factory=dict)  # such as `schema` and `datasets`

    @classmethod
    def parse(cls, text: bytes) -> "Lock":
        if b"\n<<<<<<< " in text:
            raise DigitlabError(
                f"{paths.LOCK} holds a merge conflict. Results cannot be merged, only made again. "
                f"Run `git checkout HEAD -- {paths.LOCK} metrics plots && dvc repro`. If the "
                f"conflict is already committed, delete {paths.LOCK} and run `dvc repro`."
            )
        content = parse_yaml(text, paths.LOCK) or {}
        stages = content.pop("stages", None) or {}
        return cls(stages, other_keys=content)

    @classmethod
    def read(cls, folder: Path = Path()) -> "Lock":
        """Read the dvc.lock in `folder`. If there is none, the lock has no stages."""
        file = folder / paths.LOCK
        return cls.parse(file.read_bytes()) if file.exists() else cls()

    def deps(self, stage: str) -> dict[str, str]:
        """Map the path of each dep of a stage to its MD5 hash. URLs have none, and are left out."""
        return self._hashes(stage, "deps")

    def outs(self, stage: str) -> dict[str, str]:
        """Map the path of each output of a stage to its hash."""
        return self._hashes(stage, "outs")

    def hash_of(self, stage: str, output: Path) -> str | None:
        """Return the hash of one output of a stage, or None if the stage has not run."""
        return self.outs(stage).get(output.as_posix())

    def _hashes(self, stage: str, part: str) -> dict[str, str]:
        """Map each path in the "deps" or the "outs" of a stage, as `part` says, to its hash."""
        records = self.stages.get(stage, {}).get(part, [])
        return {record["path"]: record["md5"] for record in records if "md5" in record}
