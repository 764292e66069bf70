"""Outcomes that a user's own function gives."""

import inspect
import math
import sys
import traceback
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from decimal import Decimal
from functools import cache, partial
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fpa_bayes.data.named_outcomes import OutcomeInfo
from fpa_bayes.errors import FpaError, printable
from fpa_bayes.io.runs.scores import Value, digest_of
from fpa_bayes.outcomes.calls import FAULTS, Calls, Job
from fpa_bayes.outcomes.definition import definition
from fpa_bayes.outcomes.limits import Pace, TooLong
from fpa_bayes.outcomes.scorer import Case, Clash, Desk, Scorer, Shown, Subject, Verdict

_BATCH = 32
_PARTS = (*Shown._fields[1:], "conversation", "columns")
# After so many faults or hangs in a row, a function must show that it still works at all. One
# that has yet to work gets longer, since faults come back sooner than results.
_MOST_FAULTS, _MOST_FIRST_FAULTS, _MOST_HANGS = 32, 256, 2
_HANG = "it ran past its time limit"


@dataclass(frozen=True)
class Measure:
    """A function whose result is a number, such as a reward, with its bounds and unit.

    A function that returns floats is taken as numeric anyway. This also makes whole numbers count
    as numbers, where they would be labels.

    Parameters
    ----------
    function : callable
        Takes a response, and returns a number, or None if there is none.
    bounds : tuple of float or None
        The least and greatest values that it can give. None stands for no bound.
    unit : str, optional
        What plots and reports call its values.

    Examples
    --------
    >>> words = fpa.Measure(lambda response: len(response.split()), bounds=(0, None), unit="words")
    >>> data = fpa.reextract(fpa.datasets.example(), words)
    """

    function: Callable[..., Any]
    bounds: tuple[float | None, float | None] = (None, None)
    unit: str | None = None

    def __post_init__(self) -> None:
        ends = [each for each in self.bounds if each is not None]
        if not callable(self.function) or len(self.bounds) != 2 or ends != sorted(set(ends)):
            raise FpaError("Measure takes a function, and bounds as (least, greatest)")


class _Unusable(Exception):
    """Says what a function gave."""


class FunctionScorer(Scorer):
    """Calls a function with what it requires by name, for one case or for a batch."""

    def __init__(self, outcome: Callable[..., Any] | Measure) -> None:
        self._numeric = outcome if isinstance(outcome, Measure) else None
        self._function = function = outcome.function if isinstance(outcome, Measure) else outcome
        self.described = f"function {getattr(function, '__name__', type(function).__name__)}"
        if measure := self._numeric:
            self.info = OutcomeInfo(kind="number", bounds=measure.bounds, unit=measure.unit)
        self.pace, parameters = Pace(getattr(function, "time_limit", None)), []
        with suppress(ValueError):
            parameters = list(inspect.signature(function).parameters.values())
        self._batch = _BATCH if parameters and parameters[0].name == "responses" else 1
        named = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
        rest = [each for each in parameters[1:] if each.kind in named]
        self._asked = self._required = [each.name for each in rest if each.default is each.empty]
        self._optional = [each.name for each in rest if each.default is None]
        self.sees = ["response", *self._asked]
        self.say = cache(lambda what: print(printable(f"The {self} {what}."), file=sys.stderr))
        self._last_read: Case | None = None
        self._definition, self.has_clashed = definition(function), False

    def __str__(self) -> str:
        return f"outcome {self.described}"

    def definition(self, subjects: Sequence[Subject]) -> dict[str, str]:
        """Digests by name of what its results rest on, as they were before it was called."""
        asked = self._asked_of({name for each in subjects for name in each.columns})
        sees_more = any(each.removesuffix("s") not in Shown._fields for each in asked)
        # Further paths of a question are no change.
        columns = {digest_of(each.columns): each.columns for each in subjects if sees_more}.values()
        return self._definition | {
            "name": digest_of(self.described),
            "questions' columns": digest_of(*columns),
        }

    def state(self) -> set[str]:
        """The parts of its definition that it has changed itself, such as a log or a cache."""
        return {name for name, _ in self._definition.items() ^ definition(self._function).items()}

    def check(self, columns: Collection[str]) -> None:
        """A parameter may be named in the plural, as suits a batch."""
        known, self._asked = list(dict.fromkeys([*_PARTS, *columns])), self._asked_of(columns)
        self.sees = ["response", *(n if n in known else n.removesuffix("s") for n in self._asked)]
        for name, part in zip(self._asked, self.sees[1:], strict=True):
            if part not in known:
                others = f"after the response, it can ask for {', '.join(known)}"
                raise self._fault(f"requires {name!r}; {others}")
        for name in filter(_PARTS.__contains__, self._optional):
            self.say(f"is not given the {name}, since that parameter has a default")

    def _asked_of(self, columns: Collection[str]) -> list[str]:
        """Any default but None is a value that the user chose, such as in `partial`."""
        names = {*columns, *(f"{each}s" for each in columns if self._batch > 1)} - {*_PARTS}
        return [*self._required, *filter(names.__contains__, self._optional)]

    def start(self, desk: Desk) -> None:
        super().start(desk)
        self.check([name for subject in desk.subjects for name in subject.columns])
        if "conversation" in self.sees and not all(each.conversation for each in desk.subjects):
            raise self._fault(
                "requires the conversation, which was not stored with these rollouts; ask for the "
                "prompt, or the question"
            )
        self._cases: list[Case] = []
        self._faults_in_a_row: list[Verdict] = []
        self._error: BaseException | None = None
        wake, clash = partial(desk.deliver, None), partial(self._clash, desk)
        if desk.may_overlap and self.has_clashed:
            clash()
        # A function of batches is likely to hold a model, which takes one batch at a time.
        may_share = desk.may_overlap and not self.has_clashed and self._batch == 1
        self._calls = Calls(self.pace, may_share, self.say, wake, clash, desk.resources)

    def _clash(self, desk: Desk) -> None:
        self.has_clashed = True
        desk.deliver(Clash())
        self.say(
            "does not work alike on threads, so it is called on one text at a time, also "
            "on any that it read there. If its calls can safely overlap, make it async"
        )

    def add(self, case: Case) -> int:
        self._cases.append(case)
        return 1

    def tend(self, is_awaited: bool) -> None:
        while len(self._cases) >= (1 if is_awaited else self._batch):
            cases, self._cases[: self._batch] = self._cases[: self._batch], []
            self._calls.add(self._job(cases, self._read))
        self._calls.tend()

    def breakdown(self, last: Verdict) -> FpaError:
        remedy = "mend it and run again"
        if last.fault == _HANG:
            remedy += ". If it needs longer, set its attribute time_limit to that many seconds"
        what, ending = str(last.fault).removeprefix("it "), last.case.shown.response[-80:]
        where = f"on a response that ends {ending!r}, and fails on every text that it is given"
        failure = self._fault(f"{what} {where}; {remedy}")
        failure.__cause__ = self._error
        return failure

    def _job(self, cases: Sequence[Case], take: Callable[[Verdict], None]) -> Job:
        return Job(partial(self._call, cases), partial(self._done, self.desk, cases, take))

    def _call(self, cases: Sequence[Case]) -> Any:
        given = [[_part(case, part) for case in cases] for part in self.sees]
        response, *more = given if self._batch > 1 else [each for [each] in given]
        result = self._function(response, **dict(zip(self._asked, more, strict=True)))
        # A generator does its work only now, and that too must be within the time limit.
        return list(result) if self._batch > 1 and isinstance(result, Iterator) else result

    def _done(
        self,
        desk: Desk,
        cases: Sequence[Case],
        take: Callable[[Verdict], None],
        result: Any,
        error: BaseException | None,
        is_overlapped: bool,
    ) -> None:
        if desk is not self.desk:
            # The call outlasted its pass.
            return
        try:
            if error:
                raise error
            results = _listed(result, len(cases)) if self._batch > 1 else [result]
        except FAULTS as fault:
            if isinstance(fault, TooLong):
                self.pace.hangs += 1
                self.say("ran past its time limit on a text, and goes on without it")
            if len(cases) == 1:
                take(self._failed(cases[0], fault))
            for case in reversed(cases) if len(cases) > 1 else ():
                self._calls.add(self._job([case], take), first=True)
        except BaseException as stop:
            if stop is not error:
                raise
            desk.deliver(stop)
        else:
            for case, each in zip(cases, results, strict=True):
                try:
                    verdict = Verdict(case, self._value(each))
                except Exception as fault:
                    verdict = self._failed(case, fault)
                take(verdict._replace(is_overlapped=is_overlapped))

    def _failed(self, case: Case, error: BaseException) -> Verdict:
        if isinstance(error, TooLong | _Unusable):
            return Verdict(case, None, f"it gave {error}" if error.args else _HANG)
        self._error, last = error, traceback.extract_tb(error.__traceback__)[-1]
        where = f"{Path(last.filename).name}, line {last.lineno}"
        return Verdict(case, None, f"it raised {error!r:.200} ({where})")

    def _read(self, verdict: Verdict) -> None:
        self.desk.deliver(verdict)
        if not verdict.fault:
            self._last_read, self._faults_in_a_row = verdict.case, []
            return
        (faults := self._faults_in_a_row).append(verdict)
        most = _MOST_FAULTS if self._last_read else _MOST_FIRST_FAULTS
        if len(faults) >= most or sum(each.fault == _HANG for each in faults) >= _MOST_HANGS:
            self._faults_in_a_row = []
            if self._last_read:
                self._calls.add(self._job([self._last_read], self._stop_on_fault), first=True)
            else:
                self._stop_on_fault(verdict)

    def _stop_on_fault(self, verdict: Verdict) -> None:
        if verdict.fault:
            self._calls.close()
            self.desk.deliver(self.breakdown(verdict))

    def _value(self, result: Any) -> Value:
        result = _single(result)
        if result is None or result is pd.NA or result is pd.NaT:
            return None
        is_number = isinstance(result, Real | Decimal)
        if is_number and not isinstance(result, Integral) and not math.isfinite(result):
            return None
        if self._numeric:
            low, high = self._numeric.bounds
            low, high = -math.inf if low is None else low, math.inf if high is None else high
            if not is_number or not low <= float(result) <= high:
                raise _Unusable(f"{result!r:.60}, which is not a number from {low:g} to {high:g}")
            return float(result)
        if isinstance(result, Integral) and not isinstance(result, bool):
            return int(result)
        # Where answers are labels, a fraction is spelled as the correct answer is.
        is_exact = is_number and not isinstance(result, bool | float)
        if isinstance(result, float) or (is_exact and self.desk.may_be_number):
            return float(result)
        if not isinstance(result, str) and " at 0x" in str(result):
            raise _Unusable(f"an object of the type {type(result).__name__}, which is no label")
        return str(result).strip() or None

    def _fault(self, what: str) -> FpaError:
        return FpaError(f"the {self} {what}")


def _listed(result: Any, count: int) -> list[Any]:
    """A batch's results. A model that squeezes its output gives a batch of one no axis."""
    is_lone = not isinstance(result, Iterable) or getattr(result, "ndim", None) == 0
    results = [result] if is_lone or isinstance(result, str | Mapping) else list(result)
    if len(results) != count:
        raise _Unusable(f"{len(results)} results for a list of {count}, and must give one for each")
    return results


def _single(result: Any) -> Any:
    """The one value that an array, tensor, Series or list holds, or else the result itself."""
    held = result
    if hasattr(held, "shape") and math.prod(held.shape) == 1:
        # Unlike `item`, this gives None for what is masked.
        held = (held if hasattr(held, "tolist") else np.asarray(held)).tolist()
    if isinstance(held, list | tuple) and len(held) == 1:
        inner = _single(held[0])
        return result if held is result and isinstance(inner, str) else inner
    return held


def _part(case: Case, name: str) -> Any:
    """What is not text is a copy, which the function may change."""
    if name in Shown._fields:
        return getattr(case.shown, name)
    subject = case.subject
    whole = {"conversation": list(subject.conversation or ()), "columns": dict(subject.columns)}
    return deepcopy(whole.get(name, subject.columns.get(name)))
