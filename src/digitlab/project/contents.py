"""Hashes files and folders exactly as DVC does, so that the hashes can be compared with dvc.lock.

The sweep engine describes each stage's deps and outputs with `HashedPath`. The checks for stale
results use it to see whether code or data has changed.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from stat import S_IXUSR
from typing import Any, NamedTuple

from digitlab.project.dvc_internals import DvcRepository, unignored_files

new_md5 = partial(hashlib.md5, usedforsecurity=False)


class HashedFile(NamedTuple):
    """A file's hash and size, and a location on disk where its bytes can be read."""

    md5: str
    size: int
    location: Path
    executable: bool = False

    @classmethod
    def read(cls, location: Path) -> "HashedFile":
        with location.open("rb") as stream:
            md5 = hashlib.file_digest(stream, new_md5).hexdigest()
        status = location.stat()
        return cls(md5, status.st_size, location, bool(status.st_mode & S_IXUSR))


@dataclass(frozen=True, eq=False)
class HashedPath:
    """A file or a folder, such as a stage's dep or output, with the hash of every file in it.

    `path` and the keys of `files` are relative to the project's folder, with forward slashes.
    """

    path: str
    files: dict[str, HashedFile]

    @classmethod
    def read(cls, project: Path, path: str) -> "HashedPath":
        """Hash a file or a folder of `project`, leaving out the files that .dvcignore lists."""
        location = Path(os.path.normpath((project / path).absolute()))
        return cls.from_disk(location, path, partial(unignored_files, project))

    @classmethod
    def from_disk(
        cls, location: Path, path: str, list_files: Callable[[Path], Iterable[Path]]
    ) -> "HashedPath":
        """Hash the file or folder that lies at `location`, and record it under the name `path`.

        For a folder, `list_files(location)` returns the files to include.
        """
        files = {}
        for file in [location] if location.is_file() else list_files(location):
            name = Path(path, file.relative_to(location)).as_posix()
            files[name] = HashedFile.read(file)
        return cls(path, files)

    @classmethod
    def from_dvc(cls, dvc: DvcRepository, path: str) -> "HashedPath":
        """Have DVC hash a path in the workspace or the commit that `dvc` was opened on."""
        files = {
            name: HashedFile(md5, size, Path(name), executable)
            for name, md5, size, executable in dvc.hash_files(path)
        }
        return cls(path, files)

    @classmethod
    def merged(cls, path: str, parts: Iterable["HashedPath"]) -> "HashedPath":
        """Return the file or folder `path`, made up of all files in `parts` that lie within it."""
        nonempty = [part for part in parts if part.files]
        if len(nonempty) == 1 and nonempty[0].path == path:
            return nonempty[0]  # reusing it saves computing its hash again
        files = {
            name: file
            for part in nonempty
            for name, file in part.files.items()
            if is_within(name, path)
        }
        return cls(path, files)

    @property
    def is_file(self) -> bool:
        return self.path in self.files

    @cached_property
    def listing(self) -> bytes:
        """The bytes of the .dir file, in which DVC's cache lists a folder's files and hashes."""
        rows = [
            {"md5": self.files[name].md5, "relpath": name[len(self.path) + 1 :]}
            for name in sorted(self.files)
        ]
        return json.dumps(rows).encode()

    @property
    def md5(self) -> str:
        """The hash as dvc.lock has it. A folder's hash ends in `.dir`."""
        return str(self.lock_record["md5"])

    @cached_property
    def lock_record(self) -> dict[str, Any]:
        """The fields that dvc.lock stores about this dep or output, apart from its path."""
        size = sum(file.size for file in self.files.values())
        if self.is_file:
            file = self.files[self.path]
            mode = {"isexec": True} if file.executable else {}
            return {"hash": "md5", "md5": file.md5, "size": size} | mode
        md5 = f"{new_md5(self.listing).hexdigest()}.dir"
        return {"hash": "md5", "md5": md5, "size": size, "nfiles": len(self.files)}


def is_within(path: str, folder: str) -> bool:
    """Return whether `path` is `folder` itself or lies below it."""
    return path == folder or path.startswith(f"{folder}/")


def overlap(one: str, other: str) -> bool:
    """Return whether two paths are the same, or one of them lies below the other."""
    return is_within(one, other) or is_within(other, one)


def remove(location: Path) -> None:
    """Delete a file, a link or a whole folder, if it exists. A link's target is left alone."""
    if location.is_dir() and not location.is_symlink():
        shutil.rmtree(location)
    else:
        location.unlink(missing_ok=True)
