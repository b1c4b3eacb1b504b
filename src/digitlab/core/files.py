"""Writing files atomically, with bytes that depend on nothing but their content."""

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
_UNIX = 3
_KEPT_SECONDS = 30 * 86400


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a path to make a file or folder at. It becomes `target` only if all goes well."""
    target.parent.mkdir(parents=True, exist_ok=True)
    machine = digest(platform.node())[:6]
    _clear_drafts(target.parent, machine)
    prefix = f".partial-{machine}-{os.getpid()}-"
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=prefix) as scratch:
        draft = Path(scratch, target.name)
        yield draft
        if draft.is_dir() and target.is_dir():
            target.replace(Path(scratch, f"old-{target.name}"))  # a kill leaves no half of it
        draft.replace(target)


def _clear_drafts(folder: Path, machine: str) -> None:
    """Remove what killed writers left. Of another machine's, only the age can tell."""
    for left in folder.glob(".partial-*"):
        if writer := re.match(r"\.partial-([0-9a-f]{6})-(\d+)-", left.name):
            with suppress(OSError):
                if is_old(left) or (writer[1] == machine and not psutil.pid_exists(int(writer[2]))):
                    shutil.rmtree(left)


def is_old(path: Path) -> bool:
    return path.stat().st_mtime < time.time() - _KEPT_SECONDS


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
    text = json.dumps(content, indent=1, allow_nan=False, default=np.generic.item)
    write_text(path, text + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def csv_text(rows: Iterable[Sequence[Any]]) -> str:
    """CSV in which no text cell can be taken for a formula by a spreadsheet."""

    def inert(cell: Any) -> Any:
        risky = isinstance(cell, str) and re.match(r"(?!-?[\d.]+$)\s*[=+\-@]", cell)
        return f"'{cell}" if risky else cell

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(inert, row) for row in rows)
    return text.getvalue()


def write_records(path: Path, records: Sequence[Mapping[str, Any]], columns: Sequence[str]) -> None:
    write_text(path, csv_text([columns, *([row[name] for name in columns] for row in records)]))


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """Write an .npz file with fixed timestamps and without pickles."""
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, array in arrays.items():
            entry = zipfile.ZipInfo(f"{name}.npy")
            entry.create_system = _UNIX  # or else Windows would write other bytes
            with archive.open(entry, "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def read_arrays(path: Path) -> dict[str, Array]:
    with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
        return dict(archive)


def digest(*parts: Array | str | bytes) -> str:
    """A short fingerprint of arrays and texts."""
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
    """A fingerprint of the code in some of this package's folders."""
    files = (file for layer in layers for file in sorted((PACKAGE / layer).rglob("*.py")))
    return digest(*(file.read_bytes() for file in files))
