"""Whether a function is still the one whose readings a run holds, told by what it returns."""

import math
import random
import warnings
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import batched, chain
from queue import SimpleQueue
from typing import NamedTuple

import numpy as np

from fpa_bayes.errors import FpaWarning
from fpa_bayes.io.runs.scores import Reply, ScorerRecord, Scores, Value
from fpa_bayes.outcomes.functions import FunctionScorer
from fpa_bayes.outcomes.scorer import Case, Desk, News, Subject, Verdict
from fpa_bayes.progress import track

type Replies = Callable[[], Iterable[Reply]]

# A slow function reads so many texts at random, and as many again of the rarer values.
_SAMPLE, _OF_EACH_VALUE, _RARE_SHARE, _SHARE_IF_IN_DOUBT = 32, 8, 0.25, 0.1
# Small batches at first, so that there are several calls to time.
_FIRST_BATCH, _AT_ONCE = 8, 2048
# Standard errors by which a random function's old values must stand out from its new ones.
_CLEAR = 3.7
_FAULT = "a fault"


class _Text(NamedTuple):
    case: Case
    place: str
    stored: Value


class Review:
    """Reads stored texts again: all if the function is quick, and otherwise a sample.

    A sample can miss an edit, so a change in the function's definition then counts as one too.
    Unless there is a `cause` to set the stored readings aside, the function goes on as `record`.
    """

    def __init__(
        self,
        scorer: FunctionScorer,
        before: ScorerRecord,
        now: ScorerRecord,
        scores: Scores,
        subjects: Sequence[Subject],
        stored: Replies,
    ) -> None:
        self._scorer, self._before, self._now, self._stored = scorer, before, now, stored
        self._subjects = {subject.name: subject for subject in subjects}
        self._readings, self._varies = scores.readings(before.by), before.varies
        self._compared: set[str] = set()
        self._rng = random.Random(len(self._readings))
        self._news: SimpleQueue[News] = SimpleQueue()
        self.cause: str | None = None
        self.record = now
        is_unedited = before.definition == now.definition
        scorer.has_clashed |= is_unedited and before.by in scores.clashed
        # A rule's readings have no texts, and a judge has second opinions.
        if scores.seconds[before.by] or not any(by == before.by for by, _ in scores.cached):
            return
        with ExitStack() as resources:
            scorer.start(Desk(subjects, self._news.put, resources, 0, now.may_be_number))
            self.cause = self._cause()
        if self.cause:
            # These calls were made alone, so threads may be why the stored results differ.
            scorer.has_clashed |= is_unedited and bool(scores.overlapped[before.by])
            scorer.say(f"{self.cause}, so it reads every rollout again")
            return
        self.record = now.model_copy(update={"by": before.by, "varies": self._varies})
        if self._varies:
            warnings.warn(
                f"the {scorer} does not always give a text the same value. Its stored readings "
                "are kept, as they differ no more than chance would have it; a small change in "
                "something that it draws on could go unseen",
                FpaWarning,
                stacklevel=2,
            )

    def _cause(self) -> str | None:
        before, now = self._before.definition, self._now.definition
        if self._before.info != self._now.info:
            return "is declared as another kind of outcome"
        # Format 2 kept no definition, so a larger sample must do.
        size = max(_SAMPLE, round((not before) * _SHARE_IF_IN_DOUBT * len(self._readings)))
        drawn, rare = self._sample(size)
        texts = list(self._texts(drawn | rare))
        first = self._read(texts, _FIRST_BATCH)
        if first and all(each.fault for each in first):
            raise self._scorer.breakdown(first[0])
        if self._scorer.pace.is_quick:
            rounds = batched(
                track(self._texts(self._readings), "Checking outcomes", None), _AT_ONCE
            )
            causes = (self._compare(each, self._read(each), self._readings) for each in rounds)
            cause = next(filter(None, causes), None)
        else:
            cause = self._compare(texts, first, drawn)
        is_certain = not self._varies and len(self._compared) == len(self._readings)
        if cause or is_certain or not before:
            return cause
        edited = {name for name, _ in before.items() ^ now.items()} - self._scorer.state()
        return f"has been edited (its {', '.join(sorted(edited)[:3])})" if edited else None

    def _sample(self, size: int) -> tuple[set[str | None], set[str | None]]:
        """Places at random, and those of base paths and rare values, which the others may miss."""
        places = self._rng.sample(list(self._readings), len(self._readings))
        by_value = defaultdict(list)
        for place in places:
            by_value[self._readings[place]].append(place)
        groups = [each for each in by_value.values() if len(each) < _RARE_SHARE * len(places)]
        groups.sort(key=lambda each: (self._readings[each[0]] is not None, len(each)))
        groups.insert(0, [subject.base.place for subject in self._subjects.values()])
        rare = [each[turn] for turn in range(_OF_EACH_VALUE) for each in groups if turn < len(each)]
        return set(places[:size]), set(rare[:_SAMPLE])

    def _texts(self, places: Container[str | None]) -> Iterator[_Text]:
        """Each distinct text that was read at these places."""
        seen = set()
        for reply in chain((each.base for each in self._subjects.values()), self._stored()):
            read = self._before.reads(reply)
            if read and read.place in places and read.place in self._readings:
                case = self._scorer.case(self._subjects[reply.question], read)
                self._compared.add(read.place)
                if (key := (case.text, self._readings[read.place])) not in seen:
                    seen.add(key)
                    yield _Text(case, read.place, self._readings[read.place])

    def _read(self, texts: Sequence[_Text], batch: int = _AT_ONCE) -> list[Verdict]:
        cases = list({each.case.text: each.case for each in texts}.values())
        self._rng.shuffle(cases)
        for some in batched(cases, batch):
            for case in some:
                self._scorer.add(case)
            self._scorer.tend(is_awaited=True)
        verdicts: dict[str, Verdict] = {}
        while len(verdicts) < len(cases):
            if isinstance(news := self._news.get(), BaseException):
                raise news
            if isinstance(news, Verdict):
                verdicts[news.case.text] = news
            else:
                self._scorer.tend(is_awaited=True)
        return [verdicts[each.case.text] for each in texts]

    def _compare(
        self, texts: Sequence[_Text], first: Sequence[Verdict], drawn: Container[str | None]
    ) -> str | None:
        """What shows that these values are another function's. A second reading shows its noise."""
        pairs = zip(texts, first, strict=True)
        if all(not new.fault and _is_same(old.stored, new.value) for old, new in pairs):
            return None
        rows, both = [], list(zip(first, self._read(texts), strict=True))
        # Faults that come and go are a service's, and say nothing of the function.
        is_flaky = any(bool(one.fault) != bool(other.fault) for one, other in both)
        for text, verdicts in zip(texts, both, strict=True):
            values = [each.value for each in verdicts if not each.fault]
            if values or not is_flaky:
                rows.append((text, *((values[0], values[-1]) if values else (_FAULT, _FAULT))))
        self._varies |= not all(_is_same(one, other) for _, one, other in rows)
        changed = [(text, new) for text, new, _ in rows if not _is_same(text.stored, new)]
        # A text that was picked for its rare value would differ from it more often than by chance.
        fair = [(text.stored, *new) for text, *new in rows if text.place in drawn]
        if not changed or (self._varies and not _stand_out(fair)):
            return None
        text, new = changed[0]
        return (
            f"now gives other values for {len(changed):,} of {len(texts):,} stored texts, such as "
            f"{new if new is _FAULT else repr(new):.40} in place of {text.stored!r:.40} for one "
            f"that ends {text.case.shown.response[-50:]!r}"
        )


def _is_same(one: Value, other: Value) -> bool:
    if isinstance(one, float) and isinstance(other, float):
        return math.isclose(one, other, rel_tol=1e-6)
    return type(one) is type(other) and one == other


def _stand_out(rows: Sequence[Sequence[Value]]) -> bool:
    """Whether each row's first value is no draw like the others: in label, size or closeness."""

    def apart(one: Value, other: Value) -> float:
        if isinstance(one, float) and isinstance(other, float):
            return abs(one - other)
        return float(one != other)

    def larger(one: Value, other: Value) -> float:
        return isinstance(one, float | int) and isinstance(other, float | int) and one > other

    labels = {row[0] for row in rows if not isinstance(row[0], float)}
    measures = [apart, larger, *(lambda one, _, label=label: one == label for label in labels)]
    for measure in measures:
        sums = np.array([[sum(measure(a, b) for b in row) for a in row] for row in rows], float)
        # Ranks within a row, so that no one row decides.
        ranks = np.sign(sums[:, :, None] - sums[:, None, :]).sum(2) if rows else np.zeros((1, 1))
        if abs(ranks[:, 0].sum()) > _CLEAR * math.sqrt(ranks.var(1).sum()):
            return True
    return False
