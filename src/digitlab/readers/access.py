"""Opening users' files: gzip, limits on size, and errors that name the file."""

import gzip
import io
import math
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from digitlab.core.errors import DigitlabError, under_key
from digitlab.core.machine import require_memory

MAX_IMAGES = 100_000_000
MAX_PIXELS = 1024 * 1024  # in one image of a dataset
_MAX_DEFLATION = 1032  # no gzip or zip stream unpacks to more than this many times its size


@contextmanager
def reading(file: Path) -> Iterator[None]:
    """Start any error with the file's name."""
    with under_key(f"{file}: "):
        try:
            yield
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise damaged(error) from error
        except OSError as error:
            raise DigitlabError(f"{error.strerror or error}. Check the path.") from error


@contextmanager
def decoding() -> Iterator[None]:
    """Around a library's parser: on a damaged file, those raise errors of every kind."""
    try:
        yield
    except DigitlabError:
        raise
    except Exception as error:
        raise damaged(str(error) or type(error).__name__) from error


def damaged(detail: object) -> DigitlabError:
    return DigitlabError(f"the file is cut off or damaged ({detail}). Fetch or save it again.")


def unpacked(file: Path) -> io.BufferedReader | gzip.GzipFile:
    """The file's content. Its first bytes tell whether it is gzipped: names often lie."""
    with file.open("rb") as raw:
        gzipped = raw.read(2) == b"\x1f\x8b"
    return gzip.GzipFile(file) if gzipped else file.open("rb")


def require_room(size: float) -> None:
    require_memory(size, "Use a part of the data.")


def check_claim(file: Path, shape: Sequence[int], itemsize: int) -> None:
    """Refuse an array that a header announces, before any of it is allocated."""
    size = math.prod(shape) * itemsize
    if min(shape, default=0) < 0 or size > _MAX_DEFLATION * file.stat().st_size:
        raise damaged(f"its header claims {' x '.join(map(str, shape))} values")
    require_room(size)


def check_limits(images: int, pixels: int) -> None:
    if images > MAX_IMAGES or not 0 < pixels <= MAX_PIXELS:
        raise DigitlabError(
            f"it has {images:,} images of {pixels:,} pixels, and the limits are {MAX_IMAGES:,} "
            f"images of 1 to {MAX_PIXELS:,} pixels. Use fewer or smaller images."
        )
