"""Opening users' files: compression, limits on size, and errors that name the file."""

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

from digitlab.core.errors import DigitlabError
from digitlab.core.machine import require_memory

MAX_IMAGES = 100_000_000
MAX_PIXELS = 1024 * 1024  # in one image of a dataset
_MAX_DEFLATION = 1032  # no gzip or zip stream unpacks to more than this many times its size
require_room = partial(require_memory, remedy="Use a part of the data.")
_CHILD = """import faulthandler, pickle, sys
faulthandler.dump_traceback_later(float(sys.argv[1]), exit=True)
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
        if isinstance(error, ImportError):
            raise DigitlabError(f"{file}: this needs an extra: pip install '.[formats]'") from error
        if reason := getattr(error, "strerror", None):
            raise DigitlabError(f"{file}: {reason}. Check the path.") from error
        raise DigitlabError(f"{file}: {damaged(str(error) or type(error).__name__)}") from error


def in_child(reader: Callable[..., Any], file: File, *arguments: object) -> Any:
    """Call a reader in a process of its own: one wrong byte can crash or hang some libraries."""
    require_room(file.size)
    if not file.path.exists():  # an open archive cannot be handed over
        file = file._replace(open=partial(io.BytesIO, file.open().read()))
    command = [sys.executable, "-P", "-c", _CHILD, str(120 + file.size / 1e5)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    child: Any = Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env=environment)
    with child:
        pickle.dump(partial(reader, file, *arguments), child.stdin)
        child.stdin.flush()
        if not child.stdout.peek(1):
            raise damaged("the library that reads it crashed or hung")
        if isinstance(answer := pickle.load(child.stdout), Exception):
            raise answer
    return answer


def damaged(detail: object) -> DigitlabError:
    return DigitlabError(f"the file is cut off or damaged ({detail}). Fetch or save it again.")


@contextmanager
def unpacked(file: File) -> Iterator[Any]:
    """The file's content. Its first bytes tell whether it is compressed: names often lie."""
    with file.open() as raw:
        packer = {b"\x1f\x8b\x08": gzip, b"BZh": bz2}.get(raw.read(3))
        raw.seek(0)
        yield packer.open(raw) if packer else raw


def check_claim(file: File, shape: Sequence[int]) -> None:
    """Refuse an array that a header announces, before any of it is allocated."""
    if min(shape, default=0) < 0 or math.prod(shape) > _MAX_DEFLATION * file.size:
        raise damaged(f"its header claims {' x '.join(map(str, shape))} values")
    require_room(math.prod(shape))


def check_limits(images: int, pixels: int) -> None:
    if images > MAX_IMAGES or not 0 < pixels <= MAX_PIXELS:
        raise DigitlabError(
            f"it has {images:,} images of {pixels:,} pixels, and the limits are {MAX_IMAGES:,} "
            f"images of 1 to {MAX_PIXELS:,} pixels. Use fewer or smaller images."
        )
    require_room(images * pixels)
