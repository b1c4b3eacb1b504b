"""Files that only save time. One that is damaged, or cannot be written, is simply not there."""

import hashlib
import os
import re
import shutil
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs

from digitlab.core.files import is_old, replacing

_OURS = re.compile(r"[0-9a-f]{20}([.-].*)?")


def cache_folder(name: str) -> Path:
    """A folder that every checkout and queued experiment of this user shares."""
    return Path(os.environ.get("DIGITLAB_CACHE") or platformdirs.user_cache_dir("digitlab"), name)


def recall(file: Path) -> bytes | None:
    with suppress(OSError):
        stored = file.read_bytes()
        if stored[:32] == _checksum(file, stored[32:]):
            return stored[32:]
    return None


def keep(file: Path, content: bytes) -> None:
    """`file` is named by a `digest`."""
    with suppress(OSError):
        with replacing(file) as draft:
            draft.write_bytes(_checksum(file, content) + content)
        _prune(file.parent)


def forget(file: Path) -> None:
    with suppress(OSError):
        file.unlink()


def _checksum(file: Path, content: bytes) -> bytes:
    return hashlib.sha256(file.name.encode() + content).digest()


@cache
def _prune(folder: Path) -> None:
    for entry in folder.iterdir():
        with suppress(OSError):
            if _OURS.fullmatch(entry.name) and is_old(entry):
                shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
