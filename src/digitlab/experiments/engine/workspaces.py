"""Copies of the snapshot for stages to run in, and bringing their inputs there."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from digitlab.experiments.engine.snapshot import Snapshot
from digitlab.project.contents import Content, HashedFile, remove, within
from digitlab.project.programs import git


class Workspace:
    """All paths are from the project's folder."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self.home = Path(tempfile.mkdtemp(dir=snapshot.scratch))  # also for logs and the like
        self.root = shutil.copytree(snapshot.root, self.home / "copy", symlinks=True)
        self.project = self.root / snapshot.prefix
        self._provided: dict[str, str] = {}  # the files that we put there, and their hashes

    def provide(self, contents: Iterable[Content]) -> None:
        """Add these to the snapshot's files, in place of all that an earlier stage was given."""
        wanted: dict[str, HashedFile] = {}
        for content in contents:
            if self._snapshot.holds(content.path):
                wanted |= content.files
                if not content.files:
                    (self.project / content.path).mkdir(parents=True, exist_ok=True)
        for name in self._provided.keys() - wanted.keys():
            remove(self.project / name)
            del self._provided[name]

        for name, file in wanted.items():
            in_snapshot = file.place.is_relative_to(self._snapshot.root)
            if not in_snapshot and self._provided.get(name) != file.md5:
                remove(target := self.project / name)
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file.place, target)
                target.chmod(0o755 if file.executable else 0o644)
                self._provided[name] = file.md5

    def write(self, files: Mapping[str, bytes]) -> None:
        for name, content in files.items():
            remove(self.project / name)  # it may be a link
            (self.project / name).write_bytes(content)

    def clear(self, places: Iterable[str]) -> None:
        for path in places:
            remove(self.project / path)
            self._provided = {n: md5 for n, md5 in self._provided.items() if not within(n, path)}

    def pretend_to_have(self, places: Iterable[Path]) -> None:
        """Put an empty folder at each of these that is missing."""
        for path in places:
            place = Path(os.path.normpath(self.project / path))
            if place.is_relative_to(self.project) and not os.path.lexists(place):
                place.mkdir(parents=True)


@contextmanager
def new_repository(snapshot: Snapshot) -> Iterator[Workspace]:
    """A workspace for one use, with the user's branches and HEAD in a git repository of its own."""
    workspace = Workspace(snapshot)
    try:
        root = workspace.root
        git("clone", "--quiet", "--bare", "--shared", str(snapshot.original), str(root / ".git"))
        git("config", "core.bare", "false", folder=root)
        git("read-tree", "HEAD", folder=root)
        yield workspace
    finally:
        shutil.rmtree(workspace.home, ignore_errors=True)
