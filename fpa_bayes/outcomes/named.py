"""The outcomes of a run, and reading them from its rollouts."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from fpa_bayes.data.schema import OTHER
from fpa_bayes.io.runs.journal import Rollout
from fpa_bayes.io.runs.records import PreparedQuestion
from fpa_bayes.outcomes.reader import Outcome as Outcome
from fpa_bayes.outcomes.reader import Reader, describe, make_reader

type Read = tuple[Rollout, str | float]


class Outcomes:
    def __init__(
        self, outcome: Outcome, *, ask_model: bool = False, read_cut_off: bool = False
    ) -> None:
        self._outcome = outcome
        self.described: str | dict[str, str] | None = describe(outcome)

    def reader(self, choices: Sequence[str], answer: str | None = None) -> Reader:
        """The rule whose label goes into the journal."""
        return make_reader(self._outcome, choices, answer)

    @contextmanager
    def reading(self, folder: Path, questions: Sequence[PreparedQuestion]) -> Iterator["Reading"]:
        yield Reading()


class Reading:
    """Takes finished rollouts, and hands each back with the value of the chosen outcome."""

    def __init__(self) -> None:
        self._ready: list[Read] = []

    @property
    def pending(self) -> int:
        return len(self._ready)

    def submit(self, rollout: Rollout) -> None:
        self._ready.append((rollout, rollout.outcome or OTHER))

    def poll(self, wait: bool = False) -> list[Read]:
        ready, self._ready = self._ready, []
        return ready

    def finish(self) -> list[Read]:
        return self.poll()

    def examples(self) -> str:
        return ""
