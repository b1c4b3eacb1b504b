"""The sweep's side of DVC's cache: putting outputs in, finding them, and keeping them there.

`dvc gc` may empty the cache during a sweep. So the sweep keeps a hard link to each cached file that
it uses, reads through that, and puts back whatever an experiment has lost.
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
from digitlab.project.contents import Content, HashedFile
from digitlab.project.dvc_internals import DvcCache
from digitlab.project.pipeline.lock import LockEntry
from digitlab.project.pipeline.yaml_parser import parse_yaml


class Store:
    def __init__(self, cache: DvcCache, scratch: Path) -> None:
        self._cache, self._folder = cache, scratch / "store"
        self._folder.mkdir()
        self._places: dict[str, Path] = {}  # where each file can be read, by its hash

    def find(self, path: str, record: dict[str, Any]) -> Content | None:
        """What a record of dvc.lock stands for, if all of it is in the cache."""
        try:
            file = self._held(record["md5"])._replace(executable="isexec" in record)
            if not file.md5.endswith(".dir"):
                return Content(path, {path: file})
            rows = json.loads(file.place.read_bytes())
            return Content(path, {f"{path}/{r['relpath']}": self._held(r["md5"]) for r in rows})
        except (KeyError, FileNotFoundError):
            return None

    def _held(self, md5: str) -> HashedFile:
        if md5 not in self._places:
            if not self._cache.holds(md5):
                raise FileNotFoundError(md5)
            self._places[md5] = self._cache.path_of(md5)
            with suppress(OSError):  # the cache may be on another disk
                os.link(self._places[md5], self._folder / md5)
                self._places[md5] = self._folder / md5
        return HashedFile(md5, self._places[md5].stat().st_size, self._places[md5])

    def add(self, content: Content) -> Content:
        """Copy these files into the cache. The originals may be links to anyone's, and stay."""
        added = Content(content.path, {name: self._add(f) for name, f in content.files.items()})
        if not added.is_file:
            self._take(self._draft(added.listing), added.md5)
        return added

    def _add(self, file: HashedFile) -> HashedFile:
        try:
            held = self._held(file.md5)
        except FileNotFoundError:
            # The hash is taken anew, of our copy: the user may be saving the file just now.
            copy = HashedFile.at(shutil.copyfile(file.place, self._draft()))
            held = self._take(copy.place, copy.md5)
        return held._replace(executable=file.executable)

    def write(self, path: str, name: str, data: bytes) -> Content:
        """Cache a new file, which is `path` itself or the only one in that folder."""
        return self.add(Content(path, {name: HashedFile.at(self._draft(data))}))

    def _take(self, draft: Path, md5: str) -> HashedFile:
        if md5 not in self._places:
            self._places[md5] = draft.replace(self._folder / md5)
        self._put_into_cache(md5)
        return self._held(md5)

    def restore(self, contents: Iterable[Content]) -> None:
        """See to it that the cache still has these."""
        for content in contents:
            try:
                for md5 in (*(file.md5 for file in content.files.values()), content.md5):
                    self._put_into_cache(md5)
            except FileNotFoundError:
                raise DigitlabError(
                    f"{content.path} was removed from DVC's cache meanwhile. Run this again."
                ) from None

    def _put_into_cache(self, md5: str) -> None:
        if not self._cache.path_of(md5).exists():
            draft = self._folder / f"{md5}.draft"
            try:
                os.link(self._places[md5], draft)
            except OSError:  # the file system has no hard links
                shutil.copyfile(self._places[md5], draft)
            self._cache.move_in(draft, md5)

    def _draft(self, data: bytes = b"") -> Path:
        with tempfile.NamedTemporaryFile(dir=self._folder, delete=False) as file:
            file.write(data)
        return Path(file.name)

    def cached_run(self, key: str) -> LockEntry:
        """What the run cache has for a stage with this key. It may be empty."""
        file = self._cache.newest_run(key)
        return dict(parse_yaml(file.read_bytes(), file)) if file else {}

    def remember_run(self, entry: LockEntry, text: str) -> None:
        """Later sweeps, and `dvc repro`, then need not run this stage."""
        self._cache.move_in_run(self._draft(text.encode()), entry)
