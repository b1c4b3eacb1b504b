"""Makes the copies of a sweep's snapshot that stages run in, and puts each stage's inputs there.

The *snapshot* is a copy of the user's repository that the sweep took when it started. It has the
files that git tracks, but no data that DVC tracks.
"""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from digitlab.experiments.engine.snapshot import ProjectSnapshot
from digitlab.project.contents import HashedFile, HashedPath, is_within, remove
from digitlab.project.places import is_outside
from digitlab.project.programs import git


class WorkingCopy:
    """A copy of the snapshot in which one stage runs at a time.

    `root` is the copy of the repository. `project` is the project's folder inside `root`, and the
    methods take paths relative to it. `parent` is the folder around `root`, where logs and other
    temporary files can go.
    """

    def __init__(self, snapshot: ProjectSnapshot) -> None:
        self._snapshot = snapshot
        self.parent = Path(tempfile.mkdtemp(dir=snapshot.scratch))
        self.root = shutil.copytree(snapshot.root, self.parent / "copy", symlinks=True)
        self.project = self.root / snapshot.prefix
        self._inputs: dict[str, str] = {}  # the hash of each file that `set_inputs` has copied in

    def set_inputs(self, inputs: Iterable[HashedPath]) -> None:
        """Copy a stage's input files into this working copy.

        Files that were copied in for the previous stage are removed, unless this stage needs them
        too.
        """
        wanted: dict[str, HashedFile] = {}
        for content in inputs:
            # Data outside the repository is not copied. The stage reads it where it lies.
            if self._snapshot.contains(content.path):
                wanted |= content.files
                if not content.files:
                    (self.project / content.path).mkdir(parents=True, exist_ok=True)
        for name in self._inputs.keys() - wanted.keys():
            remove(self.project / name)
            del self._inputs[name]

        for name, file in wanted.items():
            came_with_snapshot = file.location.is_relative_to(self._snapshot.root)
            if not came_with_snapshot and self._inputs.get(name) != file.md5:
                target = self.project / name
                remove(target)
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file.location, target)
                target.chmod(0o755 if file.executable else 0o644)
                self._inputs[name] = file.md5

    def write(self, files: Mapping[str, bytes]) -> None:
        """Replace each of these files by a new one with the given bytes."""
        for name, content in files.items():
            remove(self.project / name)  # it may be a link, whose target must not change
            (self.project / name).write_bytes(content)

    def remove(self, paths: Iterable[str]) -> None:
        """Delete these files and folders, where they exist."""
        for path in paths:
            remove(self.project / path)
            for name in [name for name in self._inputs if is_within(name, path)]:
                del self._inputs[name]

    def make_missing_folders(self, paths: Iterable[Path]) -> None:
        """Make an empty folder at each of these paths in the project where nothing exists yet."""
        for path in paths:
            if not is_outside(path, self.project, self.project, follow_links=False):
                folder = Path(os.path.normpath(self.project / path))
                if not os.path.lexists(folder):
                    folder.mkdir(parents=True)


@contextmanager
def temporary_repository(snapshot: ProjectSnapshot) -> Iterator[WorkingCopy]:
    """Yield a new working copy that is also a git repository, with the user's branches and HEAD."""
    copy = WorkingCopy(snapshot)
    try:
        git_folder = copy.root / ".git"
        # The copy already has the files, so only git's own folder is cloned, and HEAD is indexed.
        git("clone", "--quiet", "--bare", "--shared", str(snapshot.original), str(git_folder))
        git("config", "core.bare", "false", folder=copy.root)
        git("read-tree", "HEAD", folder=copy.root)
        yield copy
    finally:
        shutil.rmtree(copy.parent, ignore_errors=True)
