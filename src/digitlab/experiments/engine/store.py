"""DVC's cache, of files by their hash, and its run cache, of stages' results by their inputs."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dvc.fs import localfs
from dvc.stage.cache import _get_cache_hash
from dvc.utils.serialize import dumps_yaml
from dvc_data.hashfile.build import build
from dvc_objects.errors import ObjectFormatError

from digitlab.project.contents import Content, File
from digitlab.project.pipeline.params import parse_yaml

Entry = dict[str, Any]  # a stage's part of dvc.lock: cmd, deps, params and outs


def key_of(entry: Entry) -> str:
    """DVC's fingerprint of all that decides a stage's outputs."""
    return str(_get_cache_hash(dict(entry), key=True))


class Store:
    def __init__(self, repo: Any, scratch: Path) -> None:
        self._repo, self._objects, self._scratch = repo, repo.cache.local, scratch
        self._runs = Path(repo.stage_cache.cache_dir)
        self._texts: dict[str, str] = {}

    def find(self, path: str, record: dict[str, Any]) -> Content | None:
        """What a record of dvc.lock stands for, if all of it is in the cache."""
        try:
            file = self._cached(record["md5"])._replace(executable="isexec" in record)
            if not file.md5.endswith(".dir"):
                return Content(path, {path: file})
            rows = json.loads(file.place.read_bytes())
            return Content(path, {f"{path}/{r['relpath']}": self._cached(r["md5"]) for r in rows})
        except (KeyError, FileNotFoundError, ObjectFormatError):
            return None

    def _cached(self, checksum: str) -> File:
        size = self._objects.check(checksum).size
        return File(checksum, size, Path(self._objects.oid_to_path(checksum)))

    def take(self, content: Content) -> Content:
        """Move files of our own into the cache."""
        files = {name: self._take(file) for name, file in content.files.items()}
        if not content.is_file:
            (draft := self._draft()).write_bytes(content.listing)
            self._take(File(content.record["md5"], 0, draft))
        return Content(content.path, files)

    def _take(self, file: File) -> File:
        place = Path(self._objects.oid_to_path(file.md5))
        if not self._objects.exists(file.md5):
            self._move(file.place, place)
            self._objects.protect(str(place))
        return file._replace(place=place)

    def _move(self, draft: Path, place: Path) -> None:
        self._objects.makedirs(str(place.parent))
        self._objects.move(str(draft), str(place))

    def _draft(self) -> Path:
        with tempfile.NamedTemporaryFile(dir=self._scratch, delete=False) as file:
            return Path(file.name)

    def write(self, path: str, name: str, data: bytes) -> Content:
        """Cache a new file, which is `path` itself or the only one in that folder."""
        (draft := self._draft()).write_bytes(data)
        return self.take(Content(path, {name: File.at(draft)}))

    def survey(self, path: str) -> Content:
        """Hash the user's own files where they are. DVC remembers those that did not change."""
        place, ignore = Path(path).absolute(), self._repo.dvcignore
        _, meta, found = build(
            self._objects, str(place), localfs, "md5", dry_run=True, ignore=ignore
        )
        rows: Any = found if found.hash_info.isdir else [((), meta, found.hash_info)]
        files = {
            "/".join([path, *parts]): File(hashed.value, about.size, place.joinpath(*parts))
            for parts, about, hashed in rows
        }
        return Content(path, files)

    def add(self, path: str) -> Content:
        """Like `dvc add`. A new file is hashed from our copy, as the user may be saving it."""
        files = {
            name: file if self._objects.exists(file.md5) else self._copied(file)
            for name, file in self.survey(path).files.items()
        }
        return self.take(Content(path, files))

    def _copied(self, file: File) -> File:
        return File.at(shutil.copyfile(file.place, self._draft()))

    def runs(self, key: str) -> Iterator[Entry]:
        for file in sorted((self._runs / key[:2] / key).glob("?" * len(key))):
            yield parse_yaml(file.read_bytes(), file)

    def remember(self, entry: Entry) -> None:
        """Later sweeps, and `dvc repro`, then need not run this stage."""
        key = key_of(entry)
        (draft := self._draft()).write_bytes(self.text_of(entry).encode())
        self._move(draft, self._runs / key[:2] / key / _get_cache_hash(entry))

    def text_of(self, entry: Entry) -> str:
        """As DVC writes it. That is slow, and most entries are the same from point to point."""
        if (key := repr(entry)) not in self._texts:
            self._texts[key] = dumps_yaml(unshared(entry))
        return self._texts[key]


def unshared(value: Any) -> Any:
    """A copy in which nothing occurs twice, so that YAML writes no anchors."""
    if isinstance(value, dict):
        return {key: unshared(item) for key, item in value.items()}
    return [unshared(item) for item in value] if isinstance(value, list) else value
