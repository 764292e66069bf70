"""Blocking calls side by side."""

import queue
import threading
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any

from fpa_bayes.engines.base import ready


def side_by_side[A, B](
    work: Callable[[A], B], items: Iterable[A | None], most: int
) -> Generator[B]:
    """Results as they finish, with at most `most` under way. None means "nothing for now".

    After a failure nothing new starts, and what is under way is delivered before it is raised.
    The threads are daemons, so Ctrl-C does not wait for a long rollout as an executor would.
    """
    results: queue.SimpleQueue[tuple[Any, Exception | None]] = queue.SimpleQueue()

    def run(item: A) -> None:
        try:
            results.put((work(item), None))
        except Exception as error:
            results.put((None, error))

    waiting, running, failure = iter(items), 0, None
    while True:
        for item in ready(waiting, 0 if failure else most - running):
            threading.Thread(target=run, args=(item,), daemon=True).start()
            running += 1
        if not running:
            break
        result, error = results.get()
        running -= 1
        failure = failure or error
        if not error:
            yield result
    if failure:
        raise failure


def in_order[A, B](work: Callable[[A], B], items: Sequence[A], most: int) -> list[B]:
    done = dict(side_by_side(lambda i: (i, work(items[i])), range(len(items)), most))
    return [done[i] for i in range(len(items))]
