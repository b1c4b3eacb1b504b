"""The cache on disk, which holds compiled kernels and checkpoints. Its files only save time.

Each file begins with a checksum. A file that is damaged, or could not be written, counts as
missing.
"""

import hashlib
import os
import re
import shutil
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs

from digitlab.core.files import is_old, replacing

_ENTRY_NAME = re.compile(r"[0-9a-f]{20}([.-].*)?")  # other files in the folder are left alone
_CHECKSUM_SIZE = 32


def cache_folder(name: str) -> Path:
    """The cache's subfolder of this name. All of a user's checkouts and experiments share it."""
    return Path(os.environ.get("DIGITLAB_CACHE") or platformdirs.user_cache_dir("digitlab"), name)


def recall(file: Path) -> bytes | None:
    """The content that `keep` stored in this file, or None if it is missing or damaged."""
    with suppress(OSError):
        stored = file.read_bytes()
        checksum, content = stored[:_CHECKSUM_SIZE], stored[_CHECKSUM_SIZE:]
        if checksum == _checksum(file, content):
            return content
    return None


def keep(file: Path, content: bytes) -> None:
    """Store the content in a cache file. A failure to write is ignored.

    The file's name must begin with a hash from `files.digest`, because old entries are recognised
    and deleted by that pattern.
    """
    with suppress(OSError):
        with replacing(file) as draft:
            draft.write_bytes(_checksum(file, content) + content)
        _prune(file.parent)


def forget(file: Path) -> None:
    """Delete the file, if it is there."""
    with suppress(OSError):
        file.unlink()


def _checksum(file: Path, content: bytes) -> bytes:
    """Hash the content with the file's name, so that a renamed file also counts as damaged."""
    return hashlib.sha256(file.name.encode() + content).digest()


@cache
def _prune(folder: Path) -> None:
    """Delete the folder's cache entries that are over 30 days old.

    Because of `@cache`, each folder is pruned only once in a process.
    """
    for entry in folder.iterdir():
        with suppress(OSError):
            if _ENTRY_NAME.fullmatch(entry.name) and is_old(entry):
                remove = shutil.rmtree if entry.is_dir() else os.unlink
                remove(entry)
