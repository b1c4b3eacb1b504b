"""The one error and the one warning that users meet."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches


class DigitlabError(ValueError):
    """Bad input or a failed fit. The message names the cause and the remedy."""


class FitWarning(UserWarning):
    """A fit ended, but not as well as it should have."""


def listed(names: Sequence[object], most: int = 5) -> str:
    """Names for a message, of which a long list gives only the first few."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + more


def suggest(word: object, choices: Iterable[object]) -> str:
    """The remedy for a word that is not among the choices."""
    names = [str(choice) for choice in choices]
    if close := get_close_matches(str(word), names, n=1):
        return f"Did you mean {close[0]}?"
    return f"Choose from {', '.join(names[:30])}{', ...' * (len(names) > 30)}."


@contextmanager
def under_key(key: str) -> Iterator[None]:
    """Start any error with the params key that it belongs to."""
    try:
        yield
    except DigitlabError as error:
        raise DigitlabError(f"{key}{error}") from error


@contextmanager
def exit_on_error() -> Iterator[None]:
    """End a program on bad input with one message and no traceback."""
    try:
        yield
    except (DigitlabError, OSError, MemoryError) as error:
        sys.exit(f"error: {str(error) or 'out of memory'}")
    except KeyboardInterrupt:
        sys.exit(130)
