"""Opening users' files: compression, limits on size, and errors that name the file."""

import bz2
import gzip
import io
import math
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import IO, Any, NamedTuple

from digitlab.core.errors import DigitlabError
from digitlab.core.machine import require_memory

MAX_IMAGES = 100_000_000
MAX_PIXELS = 1024 * 1024  # in one image of a dataset
_MAX_DEFLATION = 1032  # no gzip or zip stream unpacks to more than this many times its size
_CHILD = """import pickle, sys
try: answer = pickle.load(sys.stdin.buffer)()
except Exception as error: answer = error
pickle.dump(answer, sys.stdout.buffer, protocol=5)"""


class File(NamedTuple):
    """A file on the disk, or within an archive."""

    path: Path
    name: str  # from the folder or archive that the user gave
    size: int
    open: Callable[[], IO[Any]]


@contextmanager
def reading(file: Path) -> Iterator[None]:
    """Start any error with the file's name. On a damaged file, libraries raise every kind."""
    try:
        yield
    except DigitlabError as error:
        raise DigitlabError(f"{file}: {error}") from error
    except Exception as error:
        if reason := getattr(error, "strerror", None):
            raise DigitlabError(f"{file}: {reason}. Check the path.") from error
        raise DigitlabError(f"{file}: {damaged(str(error) or type(error).__name__)}") from error


def in_child(reader: Callable[..., Any], file: File, *arguments: object) -> Any:
    """Call a reader in a process of its own: one wrong byte can crash or hang some libraries."""
    require_room(file.size)
    if not file.path.exists():  # an open archive cannot be handed over
        file = file._replace(open=partial(io.BytesIO, file.open().read()))
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-c", _CHILD],
            input=pickle.dumps(partial(reader, file, *arguments)),
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            timeout=120 + file.size / 1e5,
            capture_output=True,
            check=True,
        )
    except subprocess.SubprocessError as error:
        raise damaged("the library that reads it crashed or hung") from error
    if isinstance(answer := pickle.loads(child.stdout), Exception):
        raise answer
    return answer


def damaged(detail: object) -> DigitlabError:
    return DigitlabError(f"the file is cut off or damaged ({detail}). Fetch or save it again.")


def optional(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        remedy = "In digitlab's folder: pip install '.[formats]'"
        raise DigitlabError(f"this needs the formats extra. {remedy}") from error


@contextmanager
def unpacked(file: File) -> Iterator[Any]:
    """The file's content. Its first bytes tell whether it is compressed: names often lie."""
    with file.open() as raw:
        packer = {b"\x1f\x8b\x08": gzip, b"BZh": bz2}.get(raw.read(3))
        raw.seek(0)
        yield packer.open(raw) if packer else raw


def require_room(size: float) -> None:
    require_memory(size, "Use a part of the data.")


def check_claim(file: File, shape: Sequence[int]) -> None:
    """Refuse an array that a header announces, before any of it is allocated."""
    if min(shape, default=0) < 0 or math.prod(shape) > _MAX_DEFLATION * file.size:
        raise damaged(f"its header claims {' x '.join(map(str, shape))} values")
    require_room(math.prod(shape))


def check_limits(images: int, pixels: int) -> None:
    if not images:
        raise DigitlabError("it holds no images. Check that it is the right file.")
    if images > MAX_IMAGES or not 0 < pixels <= MAX_PIXELS:
        raise DigitlabError(
            f"it has {images:,} images of {pixels:,} pixels, and the limits are {MAX_IMAGES:,} "
            f"images of 1 to {MAX_PIXELS:,} pixels. Use fewer or smaller images."
        )
    require_room(images * pixels)
