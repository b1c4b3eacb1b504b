"""The inputs that no stage makes: what git tracks, `dvc add`ed data, and absolute paths."""

import os
from pathlib import Path
from typing import Any

from digitlab.core.errors import DigitlabError
from digitlab.experiments.engine.snapshot import CODE, Snapshot
from digitlab.experiments.engine.store import Store
from digitlab.project.contents import Content, overlap, within
from digitlab.project.dvc_internals import DvcRepository, yaml_text
from digitlab.project.pipeline import paths


class Sources:
    """Each is read once, so all points see the same."""

    def __init__(self, dvc: DvcRepository, snapshot: Snapshot, store: Store) -> None:
        self._dvc, self._snapshot, self._store = dvc, snapshot, store
        self._dvc_files = {file: snapshot.read_yaml(file) for file in snapshot.tracked("*.dvc")}
        self._added: dict[str, tuple[str, dict[str, Any]]] = {}  # its .dvc file, and its part of it
        for file, content in self._dvc_files.items():
            for record in content.get("outs", []):
                place = Path(file).parent / content.get("wdir", ".") / record["path"]
                self._added[Path(os.path.normpath(place)).as_posix()] = file, record
        self._found: dict[str, Content] = {}
        self._in_workspace: dict[str, Content | None] = {}
        self._checked: set[str] = set()
        self.renewed: dict[str, bytes] = {}  # the .dvc files of data that has changed

    def params_file(self) -> Content:
        """That of the point whose stages were resolved last."""
        return Content.read(self._snapshot.project, paths.PARAMS.name)

    def at(self, path: str) -> Content:
        if path not in self._found:
            if not self._snapshot.holds(path):
                parts = self._read_in_place(path)
            else:
                parts = [self._added_data(data) for data in self._added if overlap(data, path)]
                if (self._snapshot.project / path).exists():
                    parts.append(Content.read(self._snapshot.project, path))
            self._found[path] = Content.gathered(path, parts)
        return self._found[path]

    def _read_in_place(self, path: str) -> list[Content]:
        """Data at an absolute path, or behind a link to one, is the same in any copy."""
        if (self._snapshot.project / path).resolve() != Path(path).resolve():
            raise DigitlabError(
                f"{path} leads out of the repository by a relative path, which an experiment's "
                "copy of the project cannot follow. Use an absolute path."
            )
        return [Content.survey(self._dvc, path)] if Path(path).exists() else []

    def all_added_data(self) -> list[Content]:
        """All `dvc add`ed data that is to be had, whether or not a stage lists it."""
        return [found for path in self._added if (found := self._current(path))]

    def whole(self, path: str) -> Content:
        """Refuse data of which the workspace has files that the snapshot lacks."""
        source, missing = self.at(path), set()
        if not source.files:
            missing = {path}
        elif path not in self._checked and not any(within(path, folder) for folder in CODE):
            here = Content.survey(self._dvc, path).files if Path(path).is_dir() else {}
            missing = here.keys() - source.files.keys()
        if missing:
            raise DigitlabError(
                f"neither git nor DVC tracks {min(missing)}, so experiments would run without it. "
                "`git add` or `dvc add` it, or give an absolute path."
            )
        self._checked.add(path)
        return source

    def in_workspace(self, path: str) -> Content | None:
        """What the user's workspace has there, whoever made it. It is put into the cache."""
        if path not in self._in_workspace:
            found = Content.survey(self._dvc, path) if Path(path).exists() else None
            self._in_workspace[path] = self._store.add(found) if found else None
        return self._in_workspace[path]

    def require_unchanged(self, source: Content) -> None:
        """Data outside the snapshot is read where it is, and so may change under a stage."""
        if Content.survey(self._dvc, source.path).record != source.record:
            raise DigitlabError(f"{source.path} changed meanwhile. Run this again.")

    def _current(self, path: str) -> Content | None:
        return self.in_workspace(path) or self._store.find(path, self._added[path][1])

    def _added_data(self, path: str) -> Content:
        """`dvc add`ed or imported data as it is now, which may not be as its .dvc file says."""
        file, record = self._added[path]
        if self._dvc_files[file].get("deps") and not self._dvc_files[file].get("frozen"):
            raise DigitlabError(
                f"{file} is an import that each run may fetch anew, so the points of a sweep could "
                f"get different data. Run `dvc update {file}` and `dvc freeze {file}`."
            )
        if not (content := self._current(path)):
            raise DigitlabError(f"{path} is not here, nor in DVC's cache. Run `dvc pull`.")
        if content.md5 != record.get("md5"):
            record.update(content.record)
            self.renewed[file] = yaml_text(self._dvc_files[file]).encode()
        return content
