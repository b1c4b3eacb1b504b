"""Hashes a sweep's *sources*, which are the inputs that no stage writes.

There are three kinds. Files that git tracks are read from the *snapshot*, which is a copy of the
repository that the sweep took when it started. `dvc add`ed data is read from the user's workspace
or from DVC's cache. Data at an absolute path is read where it lies.
"""

import os
from pathlib import Path
from typing import Any, NamedTuple

from digitlab.core.errors import DigitlabError
from digitlab.experiments.engine.snapshot import CODE_FOLDERS, ProjectSnapshot
from digitlab.experiments.engine.store import OutputStore
from digitlab.project.contents import HashedPath, is_within, overlap
from digitlab.project.dvc_internals import DvcRepository, yaml_text
from digitlab.project.pipeline import paths


class _AddedData(NamedTuple):
    """Where a `dvc add`ed or imported file or folder is recorded."""

    dvc_file: str
    record: dict[str, Any]  # its item under `outs` in that file, with its hash


class Sources:
    """Reads each source once and remembers it, so that all experiments see the same version."""

    def __init__(self, dvc: DvcRepository, snapshot: ProjectSnapshot, store: OutputStore) -> None:
        self._dvc, self._snapshot, self._store = dvc, snapshot, store
        dvc_files = [file for file in snapshot.tracked_files("*.dvc") if not dvc.ignores(file)]
        self._dvc_files = {file: snapshot.read_yaml(file) for file in dvc_files}
        self._added: dict[str, _AddedData] = {}  # all `dvc add`ed data, by its path in the project
        for file, content in self._dvc_files.items():
            for record in content.get("outs", []):
                path = Path(file).parent / content.get("wdir", ".") / record["path"]
                self._added[Path(os.path.normpath(path)).as_posix()] = _AddedData(file, record)
        # What `read`, `from_workspace` and `read_complete` have found so far, by path.
        self._hashed: dict[str, HashedPath] = {}
        self._in_workspace: dict[str, HashedPath | None] = {}
        self._known_complete: set[str] = set()
        # The new text of each .dvc file whose data the user has changed since `dvc add`.
        self.updated_dvc_files: dict[str, bytes] = {}

    def params_file(self) -> HashedPath:
        """Hash the snapshot's params.yaml as it is now.

        Unlike other sources, this file is not remembered, because `Pipelines.stages` overwrites it
        with the params of each experiment in turn.
        """
        return HashedPath.read(self._snapshot.project, paths.PARAMS.name)

    def read(self, path: str) -> HashedPath:
        """Hash the sources at or below `path`. If there are none, the result has no files."""
        if path not in self._hashed:
            if self._snapshot.contains(path):
                parts = [self._added_data(data) for data in self._added if overlap(data, path)]
                if (self._snapshot.project / path).exists():
                    parts.append(HashedPath.read(self._snapshot.project, path))
            else:
                parts = self._read_outside(path)
            self._hashed[path] = HashedPath.merged(path, parts)
        return self._hashed[path]

    def read_complete(self, path: str) -> HashedPath:
        """Hash a source, and raise an error if neither git nor DVC tracks some of its files."""
        source = self.read(path)
        # The snapshot has the folders of code in full, even the files that git does not track.
        is_code = any(is_within(path, folder) for folder in CODE_FOLDERS)
        untracked = set()
        if not source.files:
            untracked = {path}
        elif path not in self._known_complete and not is_code and Path(path).is_dir():
            untracked = HashedPath.from_dvc(self._dvc, path).files.keys() - source.files.keys()
        if untracked:
            raise DigitlabError(
                f"neither git nor DVC tracks {min(untracked)}, so experiments would run without "
                "it. `git add` or `dvc add` it, or give an absolute path."
            )
        self._known_complete.add(path)
        return source

    def all_added_data(self) -> list[HashedPath]:
        """Return all the `dvc add`ed data that is available, whether or not a stage lists it."""
        versions = (self._current_version(path) for path in self._added)
        return [version for version in versions if version]

    def from_workspace(self, path: str) -> HashedPath | None:
        """Copy the file or folder at `path` in the user's workspace into DVC's cache.

        Return it with its hashes, or None if the workspace has nothing at that path.
        """
        if path not in self._in_workspace:
            hashed = HashedPath.from_dvc(self._dvc, path) if Path(path).exists() else None
            self._in_workspace[path] = self._store.add(hashed) if hashed else None
        return self._in_workspace[path]

    def require_unchanged(self, source: HashedPath) -> None:
        """Raise an error if data outside the snapshot, which stages read in place, has changed."""
        if HashedPath.from_dvc(self._dvc, source.path).lock_record != source.lock_record:
            raise DigitlabError(f"{source.path} changed meanwhile. Run this again.")

    def _read_outside(self, path: str) -> list[HashedPath]:
        """Hash data outside the repository where it lies. Return [] if it does not exist."""
        if not self._snapshot.reaches_original(path):
            raise DigitlabError(
                f"{path} leads out of the repository by a relative path, which an experiment's "
                "copy of the project cannot follow. Use an absolute path."
            )
        return [HashedPath.from_dvc(self._dvc, path)] if Path(path).exists() else []

    def _current_version(self, path: str) -> HashedPath | None:
        """Return `dvc add`ed data as the workspace has it or, failing that, from DVC's cache."""
        return self.from_workspace(path) or self._store.find(path, self._added[path].record)

    def _added_data(self, path: str) -> HashedPath:
        """Return the current version of the `dvc add`ed or imported data at `path`.

        If the data no longer matches its .dvc file, a corrected text for that file is put into
        `updated_dvc_files`. The user's own .dvc file is not changed.
        """
        file, record = self._added[path]
        if self._dvc_files[file].get("deps") and not self._dvc_files[file].get("frozen"):
            raise DigitlabError(
                f"{file} is an import that each run may fetch anew, so the points of a sweep could "
                f"get different data. Run `dvc update {file}` and `dvc freeze {file}`."
            )
        data = self._current_version(path)
        if not data:
            raise DigitlabError(f"{path} is not here, nor in DVC's cache. Run `dvc pull`.")
        if data.md5 != record.get("md5"):
            record.update(data.lock_record)
            self.updated_dvc_files[file] = yaml_text(self._dvc_files[file]).encode()
        return data
