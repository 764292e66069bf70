"""A user's own loop as an agent."""

import asyncio
import inspect
import os
import sys
import threading
from collections.abc import Awaitable, Callable, Collection
from contextlib import ExitStack, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from fpa_bayes.agents.agent import Episode, Request
from fpa_bayes.errors import FpaError, require_whole

_SLOTS = 8
_ONE_AT_A_TIME = (
    "The agent finishes one episode at a time. If each call has an environment of its own, "
    "--in-flight 8 (in_flight=8) runs eight at once."
)
_OF_A_REQUEST = ("episode", "position", "edit", "columns")
_starting = threading.Lock()


class FunctionAgent:
    """Calls `function(prefix, seed)`, with any of the episodes' `columns` that it requires."""

    attempts, can_redraw = 3, False

    def __init__(
        self, function: Callable[..., Any], columns: Collection[str], in_flight: int | None
    ) -> None:
        named = function.func if isinstance(function, partial) else function
        is_async = any(map(inspect.iscoroutinefunction, (named, type(named).__call__)))
        # A plain function may restore one folder or seed one generator, which calls can't share.
        self._is_held_back = in_flight is None and not is_async
        usual = _SLOTS if is_async else 1
        self._function, self.slots = function, usual if in_flight is None else in_flight
        require_whole("in_flight", self.slots)
        self.described = f"function {getattr(named, '__name__', type(named).__name__)}"
        self._asked: list[str] = []
        try:
            signature = inspect.signature(function)
            given = signature.bind_partial(None, None).arguments
        except TypeError:
            raise FpaError("the agent must be a function of (prefix, seed)") from None
        for name, each in signature.parameters.items():
            is_rest = each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
            if not (name in given or is_rest or each.default is not each.empty):
                self._asked.append(name)
        known = [*_OF_A_REQUEST, *columns]
        for name in (name for name in self._asked if name not in known):
            raise FpaError(
                f"the agent requires {name!r}; after the prefix and the seed, it can ask for "
                + ", ".join(known)
            )

    def start(self, folder: Path, resources: ExitStack) -> None:
        if self._is_held_back:
            print(_ONE_AT_A_TIME, file=sys.stderr)

    def finish(self, request: Request) -> Episode:
        known = dict(request.columns) | {name: getattr(request, name) for name in _OF_A_REQUEST}
        result = self._function(request.prefix, request.seed, **{n: known[n] for n in self._asked})
        if inspect.isawaitable(result):
            with _starting:
                loop = _loop(os.getpid())
            result = asyncio.run_coroutine_threadsafe(_awaited(result), loop).result()
        return result if isinstance(result, Episode) else Episode(result)


async def _awaited(result: Awaitable[Any]) -> Any:
    return await result


@cache
def _loop(process: int) -> asyncio.AbstractEventLoop:
    """One for all runs, as a client's connections belong to the loop in which it was first used.

    It has a thread of its own, since a notebook's is running a loop already.
    """
    loop = asyncio.new_event_loop()

    def run() -> None:
        while True:
            # The call that raised it is told too, and the others must go on.
            with suppress(SystemExit, KeyboardInterrupt):
                loop.run_forever()

    threading.Thread(target=run, name="agents", daemon=True).start()
    return loop
