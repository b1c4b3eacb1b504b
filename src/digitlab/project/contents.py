"""Files and folders, identified as dvc.lock identifies them."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from digitlab.project.dvc_internals import DvcRepository, unignored_files

new_md5 = partial(hashlib.md5, usedforsecurity=False)


class HashedFile(NamedTuple):
    md5: str
    size: int
    place: Path  # where its bytes can be read
    executable: bool = False

    @classmethod
    def at(cls, place: Path) -> "HashedFile":
        with place.open("rb") as stream:
            checksum = hashlib.file_digest(stream, new_md5).hexdigest()
        status = place.stat()
        return cls(checksum, status.st_size, place, bool(status.st_mode & 0o100))


@dataclass(frozen=True, eq=False)
class Content:
    """What is at a path. All paths are from the project's folder, with forward slashes."""

    path: str
    files: dict[str, HashedFile]

    @classmethod
    def read(cls, project: Path, path: str) -> "Content":
        """Hash a file, or what .dvcignore leaves of a folder."""
        return cls.at(
            Path(os.path.normpath((project / path).absolute())),
            path,
            partial(unignored_files, project),
        )

    @classmethod
    def at(cls, place: Path, path: str, kept: Callable[[Path], Iterable[Path]]) -> "Content":
        """Hash the file at `place`, or those that `kept` finds in that folder."""
        files = [place] if place.is_file() else kept(place)
        return cls(
            path, {Path(path, f.relative_to(place)).as_posix(): HashedFile.at(f) for f in files}
        )

    @classmethod
    def survey(cls, dvc: DvcRepository, path: str) -> "Content":
        """Have DVC hash the user's own files, where they are."""
        rows = dvc.hash_files(path)
        return cls(
            path, {name: HashedFile(md5, size, Path(name), x) for name, md5, size, x in rows}
        )

    @classmethod
    def gathered(cls, path: str, parts: Iterable["Content"]) -> "Content":
        """What these have at `path`, whether they lie in it or it in them."""
        if len(parts := [part for part in parts if part.files]) == 1 and parts[0].path == path:
            return parts[0]
        files = (item for part in parts for item in part.files.items())
        return cls(path, {name: file for name, file in files if within(name, path)})

    @property
    def is_file(self) -> bool:
        return self.path in self.files

    @cached_property
    def listing(self) -> bytes:
        """The .dir file that stands for a folder in DVC's cache."""
        start = len(self.path) + 1
        rows = [
            {"md5": self.files[name].md5, "relpath": name[start:]} for name in sorted(self.files)
        ]
        return json.dumps(rows).encode()

    @property
    def md5(self) -> str:
        return str(self.record["md5"])

    @cached_property
    def record(self) -> dict[str, Any]:
        """Its lines in dvc.lock, but for the path."""
        size = sum(file.size for file in self.files.values())
        if self.is_file:
            file = self.files[self.path]
            mode = {"isexec": True} if file.executable else {}
            return {"hash": "md5", "md5": file.md5, "size": size} | mode
        checksum = f"{new_md5(self.listing).hexdigest()}.dir"
        return {"hash": "md5", "md5": checksum, "size": size, "nfiles": len(self.files)}


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(f"{folder}/")


def overlap(one: str, other: str) -> bool:
    return within(one, other) or within(other, one)


def remove(place: Path) -> None:
    if place.is_dir() and not place.is_symlink():
        shutil.rmtree(place)
    else:
        place.unlink(missing_ok=True)
