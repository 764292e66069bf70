"""The outcome that an agent returns with its episode."""

import math
from collections.abc import Collection, Mapping, Sequence
from enum import Enum
from numbers import Integral, Real
from typing import Any

import numpy as np

from fpa_bayes.data.named_outcomes import ANSWER
from fpa_bayes.errors import FpaError, encodable
from fpa_bayes.io.runs.scores import Reply, Value, Values, digest_of
from fpa_bayes.outcomes.scorer import Case, Scorer, Shown, Subject, Verdict

RETURNED = "returned by the agent"


class Returned(Scorer):
    """Of several, the one with this `name`."""

    described, sees, is_costly = RETURNED, (), False

    def __init__(self, name: str = ANSWER) -> None:
        self._name = name
        self._values: dict[str, Value] = {}

    def identity(self, name: str, subjects: Sequence[Subject]) -> str:
        return digest_of(RETURNED, self._name)

    def case(self, subject: Subject, reply: Reply) -> Case:
        given = reply.returned
        self._values[reply.place] = given.get(self._name) if isinstance(given, dict) else given
        return Case(subject, Shown(""), reply.place)

    def add(self, case: Case) -> int:
        self.desk.deliver(Verdict(case, self._values.pop(case.text)))
        return 1


def returned_by_name(recorded: Any, taken: Collection[str]) -> dict[str, Returned]:
    """A scorer for each outcome that a recording has, or else for the agent's only one."""
    names = map(str, recorded) if isinstance(recorded, Mapping) else [ANSWER]
    return {"returned " * (name in taken) + name: Returned(name) for name in names}


def values_of(outcome: Any, like: Any) -> Values:
    if isinstance(outcome, Mapping) and isinstance(like, Mapping):
        return {str(name): _value(each) for name, each in outcome.items()}
    return _value(outcome)


def _value(outcome: Any) -> Value:
    """As from a function that reads outcomes, floats are numbers, and the rest are labels."""
    if isinstance(outcome, Enum):
        outcome = outcome.value
    if isinstance(outcome, str | bool | np.bool_):
        return encodable(str(outcome).strip()) or None
    if isinstance(outcome, Integral):
        return int(outcome)
    if isinstance(outcome, Real):
        return float(outcome) if math.isfinite(outcome) else None
    if outcome is not None:
        raise FpaError(
            f"the agent gave the outcome {outcome!r:.80}; it must return a label, a number, or "
            "fpa.Episode(outcome, messages)"
        )
    return None
