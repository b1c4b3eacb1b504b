"""The one error and the one warning that digitlab gives users, and helpers to word them.

Any bad input raises a DigitlabError. Commands and stages print its message without a traceback.
"""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches

_MOST_CHOICES = 30  # that one message lists
_INTERRUPTED = 130  # the usual exit status after Ctrl-C


class DigitlabError(ValueError):
    """Bad input or a failed fit. The message names the cause and the remedy."""


class FitWarning(UserWarning):
    """A fit ended, but not as well as it should have."""


def listed(names: Sequence[object], most: int = 5) -> str:
    """Join names for a message. A long list is cut short: `a, b and 7 more`."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + more


def needs_extra(name: str) -> str:
    """The end of an error message, which says how to install one of digitlab's optional extras."""
    return (
        f"needs an extra. Install digitlab's wheel as 'FILE.whl[{name}]', or in a clone of its "
        f"repository run: pip install '.[{name}]'"
    )


def suggest(word: object, choices: Iterable[object]) -> str:
    """Return a sentence for an error message, which suggests the choice nearest to a wrong word.

    If no choice is near, the sentence lists the choices instead.
    """
    names = [str(choice) for choice in choices]
    if close := get_close_matches(str(word), names, n=1):
        return f"Did you mean {close[0]}?"
    shown = [*names[:_MOST_CHOICES], "..."] if len(names) > _MOST_CHOICES else names
    return f"Choose from {', '.join(shown)}."


@contextmanager
def under_key(key: str) -> Iterator[None]:
    """Prefix the message of any DigitlabError in the block with a params key or a path."""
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
        sys.exit(_INTERRUPTED)
