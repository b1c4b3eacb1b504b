"""Showing the progress of a model's fits, or of a sweep's experiments.

A terminal gets a progress bar. A log or a pipe gets a plain line every few seconds.
"""

import sys
import time
from typing import Any, Self

_SECONDS_BETWEEN_LINES = 5


class Progress:
    """The progress of `parts` equal pieces of work. Any thread may report."""

    def __init__(self, title: str, parts: int, unit: str) -> None:
        self._title = title
        self._unit = unit  # what the parts are called, such as "fits"
        self._fractions = [0.0] * parts  # how much of each part is done
        self._last_line = time.monotonic()
        self._figures = ""  # the latest that were reported, as text
        self._bar: Any = None

    def __enter__(self) -> Self:
        """Start the progress bar, if stderr is a terminal."""
        if sys.stderr.isatty():
            from rich import console, progress

            title, figures = (
                progress.TextColumn(f"{{task.fields[{name}]}}", markup=False)
                for name in ("title", "figures")
            )
            _description, *bar_columns = progress.Progress.get_default_columns()
            columns = title, *bar_columns, figures
            terminal = console.Console(stderr=True)
            self._bar = progress.Progress(*columns, console=terminal, transient=True)
            self._task = self._bar.add_task(
                "", total=len(self._fractions), title=self._title, figures=""
            )
            self._bar.start()
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if self._bar:
            self._bar.stop()
        if self._figures and not error:
            self._say_state()

    def update(self, part: int, fraction: float, **figures: float) -> None:
        """Note that this fraction of a part is done, with any figures such as its training loss."""
        self._fractions[part] = fraction
        if figures:
            texts = [f"{name} {value:#.4g}" for name, value in figures.items()]
            self._figures = f"training {', '.join(texts)}"
        if self._bar:
            self._bar.update(self._task, completed=sum(self._fractions), figures=self._figures)
        elif time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self._say_state()

    def _say_state(self) -> None:
        """Print a line with the percentage that is done, and the latest figures."""
        parts, done = len(self._fractions), self._fractions.count(1)
        state = f"{sum(self._fractions) / parts:.0%}, {done} of {parts} {self._unit} done"
        self.say(f"{state}, {self._figures}" if self._figures else state)

    def say(self, text: str) -> None:
        """Print a line on stderr, with the title in front of it."""
        self._last_line = time.monotonic()
        print(f"{self._title}: {text}", file=sys.stderr, flush=True)
