"""Showing progress: a bar on a terminal, and plain lines in a log."""

import sys
import time
from typing import Any, Self

_SECONDS_BETWEEN_LINES = 5


class Progress:
    """The progress of `parts` equal pieces of work. Any thread may report."""

    def __init__(self, title: str, parts: int, unit: str) -> None:
        self._title, self._unit, self._shares = title, unit, [0.0] * parts
        self._last_line = time.monotonic()
        self._bar: Any = None

    def __enter__(self) -> Self:
        if sys.stderr.isatty():
            from rich import console, markup, progress

            self._bar = progress.Progress(console=console.Console(stderr=True), transient=True)
            self._task = self._bar.add_task(markup.escape(self._title), total=len(self._shares))
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def update(self, part: int, share: float, **figures: float) -> None:
        self._shares[part] = share
        if self._bar:
            self._bar.update(self._task, completed=sum(self._shares))
        elif time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            parts, done = len(self._shares), self._shares.count(1)
            self.say(f"{sum(self._shares) / parts:.0%}, {done} of {parts} {self._unit} done")

    def say(self, text: str) -> None:
        self._last_line = time.monotonic()
        print(f"{self._title}: {text}", file=sys.stderr, flush=True)
