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
        self._figures = ""  # the latest
        self._bar: Any = None

    def __enter__(self) -> Self:
        if sys.stderr.isatty():
            from rich import console, progress

            title, figures = (
                progress.TextColumn(f"{{task.fields[{name}]}}", markup=False)
                for name in ("title", "figures")
            )
            columns = title, *progress.Progress.get_default_columns()[1:], figures
            terminal = console.Console(stderr=True)
            self._bar = progress.Progress(*columns, console=terminal, transient=True)
            self._task = self._bar.add_task(
                "", total=len(self._shares), title=self._title, figures=""
            )
            self._bar.start()
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if self._bar:
            self._bar.stop()
        if self._figures and not error:
            self._say_state()

    def update(self, part: int, share: float, **figures: float) -> None:
        """`figures` are of the training rows, such as the loss."""
        self._shares[part] = share
        if figures:
            self._figures = "training " + ", ".join(f"{k} {v:#.4g}" for k, v in figures.items())
        if self._bar:
            self._bar.update(self._task, completed=sum(self._shares), figures=self._figures)
        elif time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self._say_state()

    def _say_state(self) -> None:
        parts, done = len(self._shares), self._shares.count(1)
        state = f"{sum(self._shares) / parts:.0%}, {done} of {parts} {self._unit} done"
        self.say(", ".join(filter(None, [state, self._figures])))

    def say(self, text: str) -> None:
        self._last_line = time.monotonic()
        print(f"{self._title}: {text}", file=sys.stderr, flush=True)
