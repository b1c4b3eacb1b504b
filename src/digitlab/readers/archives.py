"""Listing the files in a zip or tar archive, so that they can be read without unpacking it.

`finding` treats an archive as the folder that it would unpack to. Nothing is written to the disk.
"""

import io
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import IO, Any

from digitlab.readers.access import File, damaged, on_disk, require_bytes, unpacked

_LARGE_MEMBER = 2**26  # bytes
_START_OF_LARGE_MEMBER = 2**20  # enough to tell its format, even if it is packed with bzip2
_START_OF_OTHER_MEMBER = 16  # enough to tell whether it is a picture
_CHECKED_AFTER_END = 2**20  # bytes
# Takes a member's path and its first bytes, and says whether it could be part of a dataset.
MemberTest = Callable[[Path, bytes], bool]


def members_of(archive: Path, could_be_data: MemberTest) -> list[File]:
    """List the files in an archive, sorted by path as the files of a folder would be.

    For a tar, `could_be_data` chooses the files whose content is kept in memory.
    """
    is_zip = archive.suffix.lower() == ".zip"
    members = _zip_members(archive) if is_zip else _tar_members(archive, could_be_data)
    return sorted(members, key=lambda member: member.name.split("/"))


def _zip_members(archive: Path) -> Iterator[File]:
    zipped = zipfile.ZipFile(archive)
    for info in zipped.infolist():
        name = info.filename.replace("\\", "/").lstrip("/")
        if not name.endswith("/"):
            yield File(archive / name, name, info.file_size, partial(zipped.open, info))


def _tar_members(archive: Path, could_be_data: MemberTest) -> Iterator[File]:
    """Yield a File for each file in a tar, and keep in memory those that are likely to be read.

    A compressed tar can only be read from its start, so fetching each picture later would take far
    too long. Files that pass `could_be_data` are therefore read during this one pass. If a file is
    large or fails that test, only its first bytes are kept, and the rest is fetched on demand.
    """
    kept_bytes = 0
    with _open_tar(archive) as (tar, stream):
        for entry in tar:
            name = entry.name.removeprefix("./").lstrip("/")
            path = archive / name
            is_link = entry.issym() or entry.islnk()
            if is_link and not could_be_data(path, b""):  # a link may point outside the archive
                continue
            content = tar.extractfile(entry)
            if content is None:  # a folder
                continue
            size = content.seek(0, io.SEEK_END)
            content.seek(0)
            start = content.read(_START_OF_OTHER_MEMBER)
            if could_be_data(path, start):
                wanted = size if is_link or size < _LARGE_MEMBER else _START_OF_LARGE_MEMBER
                kept_bytes += wanted
                require_bytes(kept_bytes)
                start += content.read(max(0, wanted - len(start)))
            fetch = cache(partial(_fetch, archive, entry))
            yield File(path, name, size, partial(_open_member, start, size, fetch))
        # tarfile stops silently at a damaged header. After a tar's true end there are only zeros.
        stream.seek(tar.offset + tarfile.BLOCKSIZE)
        if set(stream.read(_CHECKED_AFTER_END)) != {0}:
            raise damaged("it does not end as a tar does")


@contextmanager
def _open_tar(archive: Path) -> Iterator[tuple[tarfile.TarFile, IO[bytes]]]:
    """Yield the tar, and the decompressed stream that it reads."""
    with unpacked(on_disk(archive, archive)) as stream, tarfile.open(None, "r:", stream) as tar:
        yield tar, stream


def _fetch(archive: Path, entry: tarfile.TarInfo) -> bytes:
    """Read one whole member, in another pass through the tar."""
    require_bytes(entry.size)
    with _open_tar(archive) as (tar, _):
        content = tar.extractfile(entry)
        assert content is not None
        return content.read()


def _open_member(start: bytes, size: int, fetch: Callable[[], bytes]) -> IO[bytes]:
    """Open a file of `size` bytes in a tar, of which the first bytes, `start`, are in memory.

    `fetch` returns the whole file. It is called only if something reads beyond `start`.
    """
    if len(start) == size:
        return io.BytesIO(start)
    return io.BufferedReader(_PartlyKeptMember(start, size, fetch))


class _PartlyKeptMember(io.RawIOBase):
    """A stream of a file whose first bytes are in memory.

    A read beyond those bytes calls `fetch`, which returns the whole file.
    """

    def __init__(self, start: bytes, size: int, fetch: Callable[[], bytes]) -> None:
        self._start = start
        self._size = size
        self._fetch = fetch
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        content = self._start if self._position < len(self._start) else self._fetch()
        chunk = memoryview(content)[self._position : self._position + len(buffer)]
        buffer[: len(chunk)] = chunk
        self._position += len(chunk)
        return len(chunk)
