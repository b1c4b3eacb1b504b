"""Writing, reading and hashing the files that digitlab stores.

Files are written atomically, so a killed run never leaves a half-written file. They hold no
timestamp or trace of the machine, so the same content gives the same bytes and DVC sees no change.
"""

import csv
import hashlib
import io
import json
import os
import platform
import re
import shutil
import tempfile
import time
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from numpy.typing import NDArray

Array = NDArray[Any]
PACKAGE = Path(__file__).parents[1]
_UNIX = 3  # the zip format's code for the system that made an entry
_THIRTY_DAYS = 30 * 86400  # seconds


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a temporary path to write a file or folder to, and then move it to `target`.

    If the block raises an error, `target` is left as it was. The temporary folder is named after
    this machine and process, so that a later run can tell whether it was abandoned.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    machine = digest(platform.node())[:6]
    _clear_drafts(target.parent, machine)
    prefix = f".partial-{machine}-{os.getpid()}-"
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=prefix) as scratch:
        draft = Path(scratch, target.name)
        yield draft
        if draft.is_dir() and target.is_dir():
            # A rename cannot replace a folder that has files. The old folder is moved away rather
            # than deleted here, so that a killed run cannot leave it half deleted.
            target.replace(Path(scratch, f"old-{target.name}"))
        draft.replace(target)


def _clear_drafts(folder: Path, machine: str) -> None:
    """Remove the temporary folders that `replacing` left behind when its process was killed.

    A folder is removed if it was made on this machine by a process that has ended. Processes on
    other machines cannot be checked, so any such folder is also removed once it is thirty days old.
    """
    for draft in folder.glob(".partial-*"):
        writer = re.match(r"\.partial-(?P<machine>[0-9a-f]{6})-(?P<pid>\d+)-", draft.name)
        if not writer:
            continue
        with suppress(OSError):
            has_ended = writer["machine"] == machine and not psutil.pid_exists(int(writer["pid"]))
            if has_ended or is_old(draft):
                shutil.rmtree(draft)


def is_old(path: Path) -> bool:
    """Whether a file or folder was last changed over thirty days ago."""
    return path.stat().st_mtime < time.time() - _THIRTY_DAYS


@contextmanager
def new_folder(target: Path) -> Iterator[Path]:
    """Yield an empty folder that replaces `target` once it is filled."""
    with replacing(target) as draft:
        draft.mkdir()
        yield draft


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="\n")


def write_json(path: Path, content: Any) -> None:
    """Write JSON atomically. NumPy scalars become plain numbers, and NaN is an error."""
    text = json.dumps(content, indent=1, allow_nan=False, default=np.generic.item)
    write_text(path, text + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def csv_text(rows: Iterable[Sequence[Any]]) -> str:
    """Format rows as CSV. Text that a spreadsheet would run as a formula gets a ' before it."""

    def escaped(cell: Any) -> Any:
        # A formula starts with =, +, - or @. A plain negative number is not a formula.
        is_formula = isinstance(cell, str) and re.match(r"(?!-?[\d.]+$)\s*[=+\-@]", cell)
        return f"'{cell}" if is_formula else cell

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(escaped, row) for row in rows)
    return text.getvalue()


def write_records(path: Path, records: Sequence[Mapping[str, Any]], columns: Sequence[str]) -> None:
    """Write a CSV file with these columns as its header, and a row for each record."""
    rows = [[record[name] for name in columns] for record in records]
    write_text(path, csv_text([columns, *rows]))


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """Write an .npz file with fixed timestamps and without pickles."""
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, array in arrays.items():
            entry = zipfile.ZipInfo(f"{name}.npy")
            entry.create_system = (
                _UNIX  # the default differs on Windows, and would change the bytes
            )
            with archive.open(entry, "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def read_arrays(path: Path) -> dict[str, Array]:
    with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
        return dict(archive)


def digest(*parts: Array | str | bytes) -> str:
    """Hash arrays, texts and bytes together into 20 hexadecimal digits."""
    total = hashlib.sha256()
    for part in parts:
        content = part.encode() if isinstance(part, str) else part
        if isinstance(content, np.ndarray):
            total.update(f"{content.dtype}{content.shape}".encode())
            total.update(np.ascontiguousarray(content).data)
        else:
            total.update(content)
        total.update(b"\0")
    return total.hexdigest()[:20]


def source_digest(*layers: str) -> str:
    """Hash the Python files in these subpackages of digitlab, such as "models" and "core"."""
    files = (file for layer in layers for file in sorted((PACKAGE / layer).rglob("*.py")))
    return digest(*(file.read_bytes() for file in files))
