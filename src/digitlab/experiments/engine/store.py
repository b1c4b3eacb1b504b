"""Puts a sweep's outputs into DVC's cache, finds them there, and makes sure that they stay there.

`dvc gc` may empty the cache during a sweep. So the sweep keeps a hard link to each cached file that
it uses, in a temporary folder called the *store*. It reads each file through that link, and uses
the link to put the file back if the cache has lost it.
"""

import json
import os
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from digitlab.core.errors import DigitlabError
from digitlab.project.contents import HashedFile, HashedPath
from digitlab.project.dvc_internals import DvcCache
from digitlab.project.pipeline.lock import LockEntry
from digitlab.project.pipeline.yaml_parser import parse_yaml


class OutputStore:
    """DVC's cache as one sweep uses it. The sweep's hard links are in `scratch / "store"`."""

    def __init__(self, cache: DvcCache, scratch: Path) -> None:
        self._cache = cache
        self._folder = scratch / "store"
        self._folder.mkdir()
        self._locations: dict[str, Path] = {}  # where each file can be read, by its hash

    def find(self, path: str, record: dict[str, Any]) -> HashedPath | None:
        """Look up the output `path` in the cache, by the hash in its `record` from dvc.lock.

        Return None if the record has no hash, or if the cache lacks any of the output's files.
        """
        try:
            file = self._cached_file(record["md5"])._replace(executable="isexec" in record)
            if not file.md5.endswith(".dir"):
                return HashedPath(path, {path: file})
            # For a folder, DVC caches a JSON list of the names and hashes of its files.
            listing = json.loads(file.location.read_bytes())
            files = {f"{path}/{row['relpath']}": self._cached_file(row["md5"]) for row in listing}
            return HashedPath(path, files)
        except (KeyError, FileNotFoundError):
            return None

    def add(self, content: HashedPath) -> HashedPath:
        """Copy a file or a folder into the cache, and return it with its locations in the store.

        The originals are never moved or linked, as they may themselves be links to a user's files.
        """
        files = {name: self._add_file(file) for name, file in content.files.items()}
        added = HashedPath(content.path, files)
        if not added.is_file:
            self._move_in(self._temporary_file(added.listing), added.md5)
        return added

    def add_bytes(self, path: str, file: str, data: bytes) -> HashedPath:
        """Put an output with a single file, whose content is `data`, into the cache.

        `path` is the output. `file` equals `path` if the output is a file. If the output is a
        folder, `file` is the path of the only file in it.
        """
        return self.add(HashedPath(path, {file: HashedFile.read(self._temporary_file(data))}))

    def restore(self, outputs: Iterable[HashedPath]) -> None:
        """Put back into DVC's cache any file of these outputs that has been removed from it."""
        for output in outputs:
            try:
                for md5 in (*(file.md5 for file in output.files.values()), output.md5):
                    self._link_into_cache(md5)
            except FileNotFoundError:
                raise DigitlabError(
                    f"{output.path} was removed from DVC's cache meanwhile. Run this again."
                ) from None

    def cached_run(self, key: str) -> LockEntry:
        """Return the lock entry that DVC's run cache has for this `run_key`, or an empty dict."""
        file = self._cache.newest_run(key)
        return dict(parse_yaml(file.read_bytes(), file)) if file else {}

    def remember_run(self, entry: LockEntry, text: str) -> None:
        """Add a lock entry, whose YAML is `text`, to DVC's run cache.

        Later sweeps, and `dvc repro`, then need not run the stage on the same inputs again.
        """
        self._cache.move_in_run(self._temporary_file(text.encode()), entry)

    def _cached_file(self, md5: str) -> HashedFile:
        """Return the cached file with this hash, or raise FileNotFoundError if there is none.

        On a file's first use, a hard link to it is made in the store.
        """
        if md5 not in self._locations:
            if not self._cache.holds(md5):
                raise FileNotFoundError(md5)
            self._locations[md5] = self._cache.path_of(md5)
            with suppress(OSError):  # a link fails across disks. Then read from the cache itself
                os.link(self._locations[md5], self._folder / md5)
                self._locations[md5] = self._folder / md5
        location = self._locations[md5]
        return HashedFile(md5, location.stat().st_size, location)

    def _add_file(self, file: HashedFile) -> HashedFile:
        """Copy one file into the cache, unless it is there already."""
        try:
            cached = self._cached_file(file.md5)
        except FileNotFoundError:
            # The copy is hashed again, because the user may have been saving the original.
            copy = HashedFile.read(shutil.copyfile(file.location, self._temporary_file()))
            cached = self._move_in(copy.location, copy.md5)
        return cached._replace(executable=file.executable)

    def _move_in(self, file: Path, md5: str) -> HashedFile:
        """Move a temporary file that has this hash into the store, and link it into the cache."""
        if md5 not in self._locations:
            self._locations[md5] = file.replace(self._folder / md5)
        self._link_into_cache(md5)
        return self._cached_file(md5)

    def _link_into_cache(self, md5: str) -> None:
        """If DVC's cache lacks the file with this hash, link or copy it there from the store."""
        if not self._cache.path_of(md5).exists():
            link = self._folder / f"{md5}.link"
            try:
                os.link(self._locations[md5], link)
            except OSError:  # the file system has no hard links
                shutil.copyfile(self._locations[md5], link)
            self._cache.move_in(link, md5)

    def _temporary_file(self, data: bytes = b"") -> Path:
        with tempfile.NamedTemporaryFile(dir=self._folder, delete=False) as file:
            file.write(data)
        return Path(file.name)
