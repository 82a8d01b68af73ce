"""A progress bar for long work, shown only on a terminal."""

import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sized
from typing import TYPE_CHECKING, Self, TypeVar

if TYPE_CHECKING:
    import rich.progress

T = TypeVar("T")

DELAY = 0.5
"""Seconds of work before a bar appears. Shorter work prints nothing and never imports rich."""

_screen = threading.Lock()  # held by the outermost open bar; those nested in it stay silent


class Progress:
    """A bar on standard error, erased at the end. `advance` may be called from any thread.

    with Progress("Simulating", total=patients) as bar:
        bar.advance(chunk_size)
    """

    def __init__(self, description: str, total: float | None = None, *, enabled: bool = True) -> None:
        self._description = description
        self._total = total
        self._enabled = enabled
        self.visible = False
        self.done = 0.0
        self._bar: rich.progress.Progress | None = None

    def __enter__(self) -> Self:
        on_terminal = self._enabled and sys.stderr is not None and sys.stderr.isatty()
        self.visible = on_terminal and _screen.acquire(blocking=False)
        self._due = time.monotonic() + DELAY
        self._lock = threading.Lock()
        return self

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            if self.visible:
                self.visible = False
                _screen.release()
            if self._bar is not None:
                self._bar.stop()

    def advance(self, amount: float = 1, description: str | None = None) -> None:
        """Count `amount` more of the total as done, and optionally change the label."""
        if not self.visible:
            return
        with self._lock:
            self.done += amount
            self._description = description or self._description
            if self._bar is None and self.visible and time.monotonic() >= self._due:
                self._start()
            if self._bar is not None:
                self._bar.update(self._task, completed=self.done, description=self._description)

    def _start(self) -> None:
        from rich import console, progress

        self._bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(),
            console=console.Console(stderr=True),
            transient=True,
            redirect_stdout=sys.stdout is not None and sys.stdout.isatty(),
        )
        self._task = self._bar.add_task(self._description, total=self._total, completed=int(self.done))
        self._bar.start()


def track(items: Iterable[T], description: str, total: float | None = None) -> Iterator[T]:
    """Yield `items` under a progress bar."""
    if total is None and isinstance(items, Sized):
        total = len(items)
    with Progress(description, total) as bar:
        for item in items:
            yield item
            bar.advance()
