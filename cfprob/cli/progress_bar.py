"""A progress bar on stderr, for work that turns out to be long."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from cfprob.progress import listening

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

__all__ = ["showing_progress"]

QUIET_SECONDS = 1.0  # Shorter work shows nothing, and does not pay for importing rich.
LOG_SECONDS = 10.0  # A log file cannot be redrawn, so it gets a line this often.


class _Bars:
    """One bar for each unfinished task. The display closes with the last, so results print on a clean screen."""

    def __init__(self) -> None:
        self._started: dict[str, float] = {}
        self._shown: dict[str, TaskID] = {}
        self._display: Progress | None = None
        self._logged = time.monotonic()
        self._terminal = sys.stderr.isatty()

    def __call__(self, description: str, done: int, total: int | None) -> None:
        now = time.monotonic()
        if total is not None and done >= total:
            self._finish(description)
        elif now - self._started.setdefault(description, now) < QUIET_SECONDS:
            return
        elif self._terminal:
            self._draw(description, done, total)
        elif now - self._logged >= LOG_SECONDS:
            self._logged = now
            print(f"{description}: {done}" + (f"/{total}" if total else ""), file=sys.stderr)

    def close(self) -> None:
        if self._display is not None:
            self._display.stop()
        self._display = None
        self._shown.clear()

    def _draw(self, description: str, done: int, total: int | None) -> None:
        if self._display is None:
            self._display = _start_display()
        if description not in self._shown:
            self._shown[description] = self._display.add_task(description, total=total, completed=done)
        self._display.update(self._shown[description], completed=done, total=total)

    def _finish(self, description: str) -> None:
        self._started.pop(description, None)
        if self._display is not None and description in self._shown:
            self._display.remove_task(self._shown.pop(description))
            if not self._shown:
                self.close()


def _start_display() -> Progress:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    display = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        # Results that share the terminal print above a bar that is still open. Piped results are left alone.
        redirect_stdout=sys.stdout.isatty(),
    )
    display.start()
    return display


@contextmanager
def showing_progress() -> Iterator[None]:
    """Show whatever the library reports through `cfprob.progress` inside this block."""
    bars = _Bars()
    try:
        with listening(bars):
            yield
    finally:
        bars.close()
