"""Opening users' files safely: decompression, limits on size, and errors that name the file.

Every reader gets its input as a `File`, and so need not know whether the file is in an archive.
"""

import bz2
import gzip
import io
import math
import os
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import IO, Any, NamedTuple

from digitlab.core.errors import DigitlabError, needs_extra
from digitlab.core.machine import require_memory

MAX_IMAGES = 100_000_000
MAX_PIXELS = 1024 * 1024  # in one image of a dataset
_MAX_DEFLATION = 1032  # no gzip or zip stream unpacks to more than this many times its size
_USE_LESS = "Use a part of the data."
_DECOMPRESSORS = {b"\x1f\x8b\x08": gzip, b"BZh": bz2}  # by a file's first three bytes
# A child process counts as hung if it is slower than these two limits allow.
_CHILD_START_SECONDS = 120
_SLOWEST_BYTES_PER_SECOND = 1e5
# This program unpickles a function from stdin and calls it. It pickles the result or the error to
# stdout. It gives up after the number of seconds in its argument.
_CHILD_PROGRAM = """import faulthandler, pickle, sys
faulthandler.dump_traceback_later(float(sys.argv[1]), exit=True)
try: answer = pickle.load(sys.stdin.buffer)()
except Exception as error: answer = error
pickle.dump(answer, sys.stdout.buffer, protocol=5)"""


class File(NamedTuple):
    """A file on the disk, or within an archive."""

    path: Path  # within an archive, this goes on from the archive's path: digits.zip/train.csv
    name: str  # its path from the folder or archive that the user gave, with forward slashes
    size: int
    open: Callable[[], IO[Any]]  # gives a new binary stream


def on_disk(path: Path, folder: Path) -> File:
    """Make the File for a path on the disk. Its `name` is the path relative to `folder`."""
    with reading(path):
        size = path.stat().st_size
    return File(path, "/".join(path.parts[len(folder.parts) :]), size, partial(open, path, "rb"))


@contextmanager
def reading(file: Path) -> Iterator[None]:
    """Turn any error in the block into a DigitlabError that starts with the file's name.

    Libraries raise every kind of exception on a damaged file. An exception that we do not recognise
    is therefore reported as damage to the file.
    """
    try:
        yield
    except DigitlabError as error:
        raise DigitlabError(f"{file}: {error}") from error
    except ImportError as error:
        raise DigitlabError(f"{file}: this {needs_extra('formats')}") from error
    except Exception as error:
        if reason := getattr(error, "strerror", None):
            raise DigitlabError(f"{file}: {reason}. Check the path.") from error
        if isinstance(error, MemoryError):  # a wrong size in a header can also cause this
            raise DigitlabError(
                f"{file}: reading it ran out of memory. {_USE_LESS} "
                "If it is small, it is cut off or damaged."
            ) from error
        raise DigitlabError(f"{file}: {damaged(str(error) or type(error).__name__)}") from error


def damaged(detail: object) -> DigitlabError:
    """Make the error for a file that is cut off or damaged."""
    return DigitlabError(f"the file is cut off or damaged ({detail}). Fetch or save it again.")


def in_child(reader: Callable[..., Any], file: File, *arguments: object) -> Any:
    """Call `reader(file, *arguments)` in a child process, and return its result.

    One wrong byte can crash or hang the libraries that read MAT, HDF5 and Parquet. In a child
    process, that becomes an ordinary error. The call and its result travel through pipes as
    pickles.
    """
    require_bytes(file.size)
    if not file.path.exists():  # it lies in an open archive, which cannot be pickled
        with file.open() as stream:
            file = file._replace(open=partial(io.BytesIO, stream.read()))
    timeout_seconds = _CHILD_START_SECONDS + file.size / _SLOWEST_BYTES_PER_SECOND
    command = [sys.executable, "-P", "-c", _CHILD_PROGRAM, str(timeout_seconds)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    child: Any = Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env=environment)
    with child:
        pickle.dump(partial(reader, file, *arguments), child.stdin)
        child.stdin.flush()
        if not child.stdout.peek(1):  # the child ended without an answer
            raise damaged("the library that reads it crashed or hung")
        answer = pickle.load(child.stdout)
    if isinstance(answer, Exception):
        raise answer
    return answer


@contextmanager
def unpacked(file: File) -> Iterator[Any]:
    """Yield a stream of the file's content, decompressed if it is gzip or bzip2.

    The compression is detected from the file's first bytes. The name is no guide, because a browser
    may unpack a download and leave .gz in its name.
    """
    with file.open() as raw:
        decompressor = _DECOMPRESSORS.get(raw.read(3))
        raw.seek(0)
        yield decompressor.open(raw) if decompressor else raw


def start_of(file: File, size: int = 2**16) -> bytes:
    """Return the first bytes of the file's decompressed content."""
    with reading(file.path), unpacked(file) as stream:
        return bytes(stream.read(size))


def require_bytes(size: float) -> None:
    """Raise an error if the machine has fewer than `size` bytes of memory."""
    require_memory(size, _USE_LESS)


def check_claim(file: File, shape: Sequence[int]) -> None:
    """Check the array shape that a file's header claims, before the array is allocated.

    Raise an error if the file is too small to hold that many values even when compressed, or if
    they would not fit in memory.
    """
    if min(shape, default=0) < 0 or math.prod(shape) > _MAX_DEFLATION * file.size:
        raise damaged(f"its header claims {' x '.join(map(str, shape))} values")
    require_bytes(math.prod(shape))


def check_limits(images: int, pixels: int) -> None:
    """Raise an error if a dataset exceeds our limits on size, or would not fit in memory.

    `images` is the number of images, and `pixels` is the number of pixels in each.
    """
    if images > MAX_IMAGES or not 0 < pixels <= MAX_PIXELS:
        raise DigitlabError(
            f"it has {images:,} images of {pixels:,} pixels, and the limits are {MAX_IMAGES:,} "
            f"images of 1 to {MAX_PIXELS:,} pixels. Use fewer or smaller images."
        )
    require_bytes(images * pixels)
