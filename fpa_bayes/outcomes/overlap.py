"""Which calls to repeat, so that it shows if calls on threads get in each other's way."""

import random
import threading
from itertools import cycle, islice

from fpa_bayes.outcomes.limits import Call

# A call, and the `repr` of what it gave.
type Known = tuple[str, Call]

# Only reading a text again shows a lone clash. But a call may cost money, so that ends.
_ALL_TWICE, _ONE_IN = 256, 8
_SLOW_IN_A_ROW, _MOST_RESULTS = 3, 64


class Repeats:
    """The latest slow call of each result. A clash can't show among texts that have one result.

    Results are picked alike however rare they are, since the rare ones are those that a clash
    loses or makes up.
    """

    def __init__(self) -> None:
        self._known: dict[str, Call] = {}
        self._slow_in_a_row = self._overlapped = 0
        self._rng, self._lock = random.Random(0), threading.Lock()

    def are_enough(self, slow: Known | None) -> bool:
        """After one more call that was made alone, and is None if it was quick."""
        self._slow_in_a_row = self._slow_in_a_row + 1 if slow else 0
        if slow:
            self._keep(*slow)
        return self._slow_in_a_row >= _SLOW_IN_A_ROW and len(self._known) > 1

    def unlike(self, count: int) -> list[Known]:
        return list(islice(cycle(self._known.items()), count))

    def after(self, overlapped: Known) -> list[Known]:
        """What must come out the same again before this result counts."""
        with self._lock:
            self._overlapped += 1
            due = [overlapped] if self._overlapped <= _ALL_TWICE else []
            if self._overlapped % _ONE_IN == 0:
                due.append(self._rng.choice(list(self._known.items())))
            self._keep(*overlapped)
        return due

    def delay(self, most: int) -> int:
        """Calls to let pass first, so that a text has other neighbours the second time."""
        return self._rng.randrange(most)

    def _keep(self, result: str, call: Call) -> None:
        self._known[result] = call
        if len(self._known) > _MOST_RESULTS:
            del self._known[next(iter(self._known))]
