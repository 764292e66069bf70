"""Progress of long work, on standard error."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

_QUIET_SECONDS = 2.0
_LOG_EVERY_SECONDS = 30.0
_is_silenced = ContextVar("is_silenced", default=False)


@contextmanager
def silenced() -> Iterator[None]:
    """For a step of larger work that shows its own progress."""
    token = _is_silenced.set(True)
    try:
        yield
    finally:
        _is_silenced.reset(token)


def track[T](items: Iterable[T], description: str, total: int | None) -> Iterator[T]:
    """Yield `items`. Once they have taken a moment, show a bar, or a line now and then in a log."""
    if _is_silenced.get():
        yield from items
        return
    console = Console(stderr=True)
    bar = Progress(
        *Progress.get_default_columns(), MofNCompleteColumn(), console=console, transient=True
    )
    task = bar.add_task(description, total=total)
    show_at = time.monotonic() + _QUIET_SECONDS
    try:
        for done, item in enumerate(items, start=1):
            yield item
            bar.update(task, completed=done)
            if time.monotonic() > show_at:
                show_at = time.monotonic() + _LOG_EVERY_SECONDS
                if console.is_terminal or console.is_jupyter:
                    bar.start()
                else:
                    count = f"{done}/{total}" if total else done
                    console.print(f"{description}: {count}", markup=False)
    finally:
        if bar.live.is_started:
            bar.stop()
