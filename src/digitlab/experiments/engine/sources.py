"""The inputs that no stage makes: what git tracks, `dvc add`ed data, and absolute paths."""

import os
from pathlib import Path

from dvc.utils.serialize import dumps_yaml

from digitlab.core.errors import DigitlabError
from digitlab.experiments.engine.snapshot import CODE, Snapshot
from digitlab.experiments.engine.store import Store
from digitlab.project.contents import Content, overlap, within


class Sources:
    """Each is read once, so all points see the same."""

    def __init__(self, snapshot: Snapshot, store: Store) -> None:
        self._snapshot, self._store = snapshot, store
        self._pointers = {  # by the path of the data: its .dvc file
            Path(os.path.normpath(Path(file).parent / out["path"])).as_posix(): file
            for file in snapshot.tracked("*.dvc")
            for out in snapshot.read(file).get("outs", [])[:1]
        }
        self._added: dict[str, Content] = {}
        self._found: dict[str, Content] = {}
        self._checked: set[str] = set()
        self.renewed: dict[str, bytes] = {}  # the .dvc files of data that has changed

    def at(self, path: str) -> Content:
        if path not in self._found:
            if Path(path).is_absolute():
                parts = [self._store.survey(path)] if Path(path).exists() else []
            else:
                parts = [self._data(data) for data in self._pointers if overlap(data, path)]
                if self._snapshot.holds(path) and (self._snapshot.project / path).exists():
                    parts.append(Content.read(self._snapshot.project, path))
            self._found[path] = Content.gathered(path, parts)
        return self._found[path]

    def whole(self, path: str) -> Content:
        """Refuse data of which the workspace has files that the snapshot lacks."""
        source, missing = self.at(path), set()
        if not source.files:
            missing = {path}
        elif path not in self._checked and not any(within(path, folder) for folder in CODE):
            here = self._store.survey(path).files if Path(path).is_dir() else {}
            missing = here.keys() - source.files.keys()
        if missing:
            raise DigitlabError(
                f"neither git nor DVC tracks {min(missing)}, so experiments would run without it. "
                "`git add` or `dvc add` it, or give an absolute path."
            )
        self._checked.add(path)
        return source

    def _data(self, path: str) -> Content:
        """`dvc add`ed data as it is now, which may not be as its .dvc file says."""
        if path not in self._added:
            pointer = self._snapshot.read(file := self._pointers[path])
            record, store = pointer["outs"][0], self._store
            if not (
                content := store.add(path) if Path(path).exists() else store.find(path, record)
            ):
                raise DigitlabError(f"{path} is not here, nor in DVC's cache. Run `dvc pull`.")
            if content.record["md5"] != record.get("md5"):
                record.update(content.record)
                self.renewed[file] = dumps_yaml(pointer).encode()
            self._added[path] = content
        return self._added[path]
