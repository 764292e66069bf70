"""Whether a user's function is still the agent whose rollouts a run holds."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from fpa_bayes.errors import FpaWarning
from fpa_bayes.io.runs.run import Shard
from fpa_bayes.outcomes.definition import definition

_MOST_NAMED = 3


@contextmanager
def watching(function: Callable[..., Any], shard: Shard) -> Iterator[None]:
    """For as long as the agent adds to the run.

    A change is no ground for refusing: a mended bug or a new temporary folder looks the same.
    """
    scores, now = shard.scores, definition(function)

    def keep(parts: dict[str, str]) -> None:
        if parts != scores.contents.agent:
            scores.add(scores.contents.model_copy(update={"agent": parts}))

    edited = sorted(name for name, _ in scores.contents.agent.items() - now.items())
    if edited and (held := len(shard.ledger.rollouts)):
        warnings.warn(
            f"the agent has changed (its {', '.join(edited[:_MOST_NAMED])}) since it last added to "
            f"this run. Its new rollouts will be mixed with the run's {held:,}. If it now behaves "
            "differently, stop and choose another --out",
            FpaWarning,
            stacklevel=1,
        )
    keep(now)
    try:
        yield
    finally:
        # What it changes itself, such as a log or a counter, would pass for an edit next time.
        keep(dict(sorted(now.items() & definition(function).items())))
