"""The pass in which scorers read replies: once for each distinct text, and resumably."""

import contextlib
import os
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from fpa_bayes.data.schema import OTHER
from fpa_bayes.errors import FpaWarning, printable
from fpa_bayes.io.runs.scores import BASE, Line, Reply, Scores, Value
from fpa_bayes.outcomes.notes import Missed, fault_note, mixture_note
from fpa_bayes.outcomes.scorer import Clash, Desk, News, Scorer, Subject, Verdict
from fpa_bayes.progress import Meter, track

_EXAMPLES, _EXAMPLE_CHARACTERS = 4, 150
# A pass ends in an ExitStack, and its warnings belong to the user's line beyond that.
_NOT_THE_USERS = (f"{Path(__file__).parents[1]}{os.sep}", contextlib.__file__.removesuffix(".py"))

type _Tagged = tuple[Reply, Any]


class Scoring:
    """Takes replies, stores their `scores`, and hands each back once its chosen outcome is known.

    One that the model has yet to be made to answer comes back as soon as that is known. What could
    not be read is told when the `resources` close.
    """

    def __init__(
        self,
        scorers: Mapping[str, Scorer],
        scores: Scores,
        subjects: Iterable[Subject],
        resources: ExitStack,
        with_bases: bool = True,
    ) -> None:
        self.scores, self._subjects = scores, {subject.name: subject for subject in subjects}
        self._records = {name: scores.contents.sources[name] for name in scorers}
        self._scorers = {self._records[name].by: scorer for name, scorer in scorers.items()}
        awaited = dict.fromkeys([scores.contents.rule, scores.contents.chosen])
        self._awaited = [self._records[name] for name in awaited if name in self._records]
        # For each (by, text) that is being scored, its replies; for each (by, place), who waits.
        self._places: dict[tuple[str, str], dict[str, list[Reply]]] = {}
        self._held: dict[tuple[str, str], list[_Tagged]] = {}
        self._ready: list[_Tagged] = []
        # A reply for each place, since a clash may undo its reading.
        self._begun: dict[str, Reply] = {}
        self._delivered: SimpleQueue[tuple[str, News]] = SimpleQueue()
        self._open = self.pending = 0
        # A text that failed is not tried again in this pass. A reply that comes twice counts once.
        self._failed: dict[tuple[str, str], Verdict] = {}
        self._missed: dict[str, dict[int, Missed]] = defaultdict(dict)
        self._examples: dict[str, dict[Value, list[str]]] = defaultdict(dict)
        self._breakdown: BaseException | None = None
        resources.push(self._close)
        for by, record in {each.by: each for each in self._records.values()}.items():
            deliver, seconds = partial(self._deliver, by), len(scores.seconds[by])
            desk = Desk(self._subjects.values(), deliver, resources, seconds, record.may_be_number)
            self._scorers[by].start(desk._replace(may_overlap=by not in scores.clashed))
        for subject in self._subjects.values() if with_bases else ():
            self._begin(subject.base)

    def add(self, subject: Subject) -> None:
        """A further base path of one of the questions."""
        self._subjects[subject.name] = subject
        self._begin(subject.base)

    def submit(self, reply: Reply, tag: Any = None) -> None:
        self.pending += 1
        self._begin(reply)
        self._route((reply, tag))

    def poll(self, wait: bool = False) -> list[_Tagged]:
        """The replies that are ready, with their tags. With `wait`, at least one if any is due."""
        self._advance(wait=False)
        while wait and self.pending and not self._ready:
            self._advance(wait=True)
        ready, self._ready = self._ready, []
        self.pending -= len(ready)
        return ready

    def finish(self) -> list[_Tagged]:
        """As `poll`, once every outcome of every reply has been read."""
        with Meter("Reading outcomes", self._open, "texts") as meter:
            while before := self._open:
                self._advance(wait=True)
                meter.advance(max(before - self._open, 0))
        for by, missed in self._missed.items():
            of_rollouts = [each for reply, each in missed.values() if reply.position != BASE]
            is_useless = of_rollouts and not self.scores.readings(by)
            if is_useless and (error := self._scorers[by].breakdown(of_rollouts[0])):
                self._breakdown = error
                raise error
        return self.poll()

    def score(self, replies: Sequence[Reply]) -> None:
        """All of these, when nobody waits for any one of them."""
        for reply in track(replies, "Reading rollouts", len(replies)):
            self.submit(reply)
            self.poll()
        self.finish()

    def show_examples(self) -> None:
        """Print a few of the responses scored so far, as varied in their values as they come."""
        for name, record in self._records.items():
            found = [
                (rank, f"  {OTHER if value is None else value}: {text}")
                for value, texts in self._examples[record.by].items()
                for rank, text in enumerate(texts)
            ]
            if found and name != self.scores.contents.rule:
                lines = [line for _, line in sorted(found, key=lambda each: each[0])[:_EXAMPLES]]
                print(printable("\n".join([f"Examples of {name}:", *lines])), file=sys.stderr)

    def _begin(self, reply: Reply, only: str | None = None) -> None:
        for record in self._records.values():
            by, read = record.by, record.reads(reply)
            if read and self._scorers[by].is_costly:
                self._begun[read.place] = reply
            if not read or only not in (None, by) or self.scores.is_settled(by, read.place):
                continue
            case = self._scorers[by].case(self._subjects[reply.question], read)
            if (key := (by, case.text)) in self.scores.cached:
                is_overlapped = case.text in self.scores.overlapped[by]
                known = Verdict(case, self.scores.cached[key], None, is_overlapped)
                self._file(by, known, read.place, [reply])
                continue
            if key in self._failed:
                self._file(by, self._failed[key], read.place, [reply])
                continue
            if key not in self._places:
                self._open += self._scorers[by].add(case)
            self._places.setdefault(key, {}).setdefault(read.place, []).append(reply)
            self._held.setdefault((by, read.place), [])

    def _route(self, tagged: _Tagged) -> None:
        """Hold a reply for the rule's score and then for the chosen one, while they are due."""
        reply = tagged[0]
        for record in self._awaited:
            if (read := record.reads(reply)) and (record.by, read.place) in self._held:
                return self._held[record.by, read.place].append(tagged)
            if self.scores.is_unanswered(reply):
                break
        return self._ready.append(tagged)

    def _deliver(self, by: str, news: News) -> None:
        self._delivered.put((by, news))

    def _advance(self, wait: bool) -> None:
        if wait and self._breakdown:
            # What a broken scorer still owes will never come.
            raise self._breakdown
        for scorer in self._scorers.values():
            scorer.tend(wait)
        while wait or not self._delivered.empty():
            by, news = self._delivered.get()
            if isinstance(news, BaseException):
                self._breakdown = news
                raise news
            if news:
                self._take(by, news)
            wait = False

    def _undo(self, by: str) -> None:
        """Read again all that was read on threads, in this pass or an earlier one."""
        self.scores.add(Line("clash", by, None, None, None))
        for reply in list(self._begun.values()):
            self._begin(reply, only=by)
        ready, self._ready = self._ready, []
        for tagged in ready:
            self._route(tagged)

    def _take(self, by: str, verdict: Verdict | Clash) -> None:
        if isinstance(verdict, Clash):
            self._undo(by)
            return
        case, value, fault, is_overlapped = verdict
        if is_overlapped and by in self.scores.clashed:
            self._scorers[by].add(case)
            return
        self._open -= 1
        if case.is_second:
            self.scores.add(Line("second", by, case.text, None, value))
            return
        if fault:
            self._failed[by, case.text] = verdict
        examples = self._examples[by]
        is_wanted = len(examples) < 10 * _EXAMPLES and any(case.shown)
        if is_wanted and len(examples.setdefault(value, [])) < _EXAMPLES:
            examples[value].append(_shortened(case.shown.response or case.shown.reasoning))
        for place, replies in self._places.pop((by, case.text)).items():
            self._file(by, verdict, place, replies)
            for tagged in self._held.pop((by, place)):
                self._route(tagged)

    def _file(self, by: str, verdict: Verdict, place: str, replies: Sequence[Reply]) -> None:
        case, value, fault, is_overlapped = verdict
        text = case.text if self._scorers[by].is_costly else None
        kind: Any = "failure" if fault else "overlapped" if is_overlapped else "reading"
        self.scores.add(Line(kind, by, text, place, value))
        if fault:
            self._missed[by] |= {id(reply): Missed(reply, verdict) for reply in replies}

    def _close(self, _: object, error: BaseException | None, __: object) -> None:
        """Verdicts are paid for, so those that have come are stored however the pass ends."""
        while not self._delivered.empty():
            by, news = self._delivered.get()
            if isinstance(news, Verdict | Clash):
                self._take(by, news)
        if error and (self._breakdown or not isinstance(error, Exception)):
            return
        for name, record in self._records.items():
            is_number = self.scores.info(record).kind == "number"
            faults = fault_note(name, self._missed[record.by].values(), is_number)
            for note in filter(None, [faults, mixture_note(name, record, self.scores)]):
                warnings.warn(note, FpaWarning, skip_file_prefixes=_NOT_THE_USERS)


def _shortened(text: str) -> str:
    text, half = " ".join(text.split()), _EXAMPLE_CHARACTERS // 2
    return text if len(text) <= _EXAMPLE_CHARACTERS else f"{text[:half]} … {text[-half:]}"
