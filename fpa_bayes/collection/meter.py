"""The progress of an order, with its tokens a second."""

import time
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

_BAR_EVERY_SECONDS = 0.5
_LOG_EVERY_SECONDS = 30.0


class Meter:
    """A bar on a terminal, and a line now and then in a log."""

    def __init__(self, description: str, total: int) -> None:
        self._description, self._total = description, total
        self._rollouts = self._tokens = 0
        self._console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        self._is_live = self._console.is_terminal or self._console.is_jupyter
        self._bar = Progress(
            BarColumn(12), TextColumn("{task.description}"), console=self._console, transient=True
        )
        self._task = self._bar.add_task(description, total=total)
        self._every = _BAR_EVERY_SECONDS if self._is_live else _LOG_EVERY_SECONDS
        self._started = self._shown = time.monotonic()

    def __enter__(self) -> Self:
        if self._is_live:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_live:
            self._bar.stop()
        self._console.print(self._status())

    def add(self, tokens: int) -> None:
        self._rollouts += 1
        self._tokens += tokens
        if (now := time.monotonic()) < self._shown + self._every:
            return
        self._shown = now
        left = (now - self._started) * (self._total / self._rollouts - 1)
        status = f"{self._status()}, {clock(left)} left"
        if self._is_live:
            self._bar.update(self._task, completed=self._rollouts, description=status)
        else:
            self._console.print(status)

    def _status(self) -> str:
        rate = self._tokens / max(time.monotonic() - self._started, 1e-9)
        return (
            f"{self._description}: {self._rollouts:,}/{self._total:,} rollouts, "
            f"{self._tokens:,} tokens, {rate:,.0f} tokens/s"
        )


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
