"""A judge at work: its requests, its second tries and its second opinions."""

import threading
from collections.abc import Iterator
from contextlib import closing
from queue import SimpleQueue
from typing import Any, NamedTuple

from fpa_bayes.data.schema import FILTERED
from fpa_bayes.engines.base import CUT_OFF, FAILED, UNSENT, Completion, Engine, Request
from fpa_bayes.engines.halting import Quit
from fpa_bayes.engines.till import Till
from fpa_bayes.errors import FpaError
from fpa_bayes.io.runs.bill import JUDGEMENT
from fpa_bayes.outcomes.judges.judge import Judge
from fpa_bayes.outcomes.scorer import Case, Desk, Scorer, Shown, Verdict

# Room to reason in. It grows once a reply has been cut off, since servers refuse a large limit.
_REPLY_TOKENS, _MOST_REPLY_TOKENS, _GROWTH, _LEAST_REPLY_TOKENS = 2048, 32_768, 4, 8
_ATTEMPTS, _WORTH_A_TRY = 3, 1.06
_FAULTS = {
    FAILED: "its engine failed",
    CUT_OFF: "its reply was cut off",
    FILTERED: "its provider withheld the reply",
    UNSENT: "the budget is spent",
}
_FINAL = (CUT_OFF, FILTERED, UNSENT)
# Second opinions: on the first few texts, then on one in ten, up to a limit.
_FIRST_SECONDS, _MOST_SECONDS = 20, 200
# This last share of a budget buys none.
_KEPT_FOR_FIRSTS = 0.4


class _Attempt(NamedTuple):
    """After a reply that was cut off `so_far` tokens in, the same attempt is given more.

    A server's own limit lies between that and `too_many`, once it has not given so many.
    """

    case: Case
    number: int = 0
    so_far: int = 0
    too_many: int = 0

    def with_more_room(self, done: Completion) -> "_Attempt | None":
        if done.length > self.so_far:
            more = self._replace(so_far=done.length)
        elif done.length == self.so_far and (self.too_many or not self.so_far):
            return None
        else:
            # An engine halves a limit that is refused, and so may pass over one that would do.
            more = self._replace(too_many=min(done.request.max_tokens, 2 * self.so_far))
        return more if _WORTH_A_TRY * more.so_far < (more.too_many or _MOST_REPLY_TOKENS) else None


class JudgeScorer(Scorer):
    """A judge at work: its requests go out on a thread, so that collecting never waits for them.

    Its engine starts with the first case. A second opinion is sampled, with labels reversed.
    """

    def __init__(self, judge: Judge, asks_twice: bool = True) -> None:
        self._judge, self._asks_twice = judge, asks_twice
        self.described, self.info, self.sees = judge.described, judge.info, judge.sees

    def start(self, desk: Desk) -> None:
        super().start(desk)
        self._attempts: SimpleQueue[_Attempt] = SimpleQueue()
        self._till, self._room = self._judge.till or Till(), _REPLY_TOKENS
        self._wake, self._is_closed, self._seconds = threading.Event(), False, desk.seconds
        self._refusals: set[str | None] = set()
        self._thread: threading.Thread | None = None

    def add(self, case: Case) -> int:
        if not (case.shown.response + case.shown.reasoning).strip():
            self.desk.deliver(Verdict(case, None))
            return 1
        self._thread = self._thread or self._started()
        self._queue(_Attempt(case))
        is_tenth = self._seconds < _MOST_SECONDS and int(case.text, 16) % 10 == 0
        is_short_of_money = self._till.left < _KEPT_FOR_FIRSTS * (self._till.bill.terms.budget or 0)
        is_due = self._asks_twice and (self._seconds < _FIRST_SECONDS or is_tenth)
        if is_short_of_money or not is_due:
            return 1
        self._seconds += 1
        self._queue(_Attempt(case._replace(is_second=True)))
        return 2

    def breakdown(self, last: Verdict) -> FpaError | None:
        if last.fault not in self._refusals:
            return None
        return FpaError(f"the judge's server refuses every text: {last.fault}")

    def _queue(self, attempt: _Attempt) -> None:
        self._attempts.put(attempt)
        self._wake.set()

    def _started(self) -> threading.Thread:
        judge, resources = self._judge, self.desk.resources
        # Another tokenizer, and the quoting, make a rollout longer.
        longest = max(2 * each.max_tokens + len(each.question) for each in self.desk.subjects)
        needed = longest + len(judge.message(Shown(""))) + _GROWTH * _REPLY_TOKENS
        engine = judge.engine.start(judge.model, resources, context=needed)
        self._till.attach(engine, judge.engine.servers, judge.account)
        thread = threading.Thread(target=self._work, args=[engine], name="judge", daemon=True)
        thread.start()

        @resources.push
        def close(_: Any, error: BaseException | None, __: Any) -> None:
            """The judgements that are under way are paid for."""
            self._is_closed = True
            self._wake.set()
            if error and not isinstance(error, Quit):
                self._till.stop(error)
                thread.join()

        return thread

    def _work(self, engine: Engine) -> None:
        try:
            while self._wake.wait() and not self._is_closed:
                self._wake.clear()
                with closing(engine.generate(self._requests(engine))) as completions:
                    for done in completions:
                        self._judged(done)
        except BaseException as error:
            self.desk.deliver(error)

    def _requests(self, engine: Engine) -> Iterator[Request | None]:
        while not self._is_closed:
            if self._attempts.empty():
                yield None
                continue
            case, number, so_far, too_many = attempt = self._attempts.get()
            message = self._judge.message(case.shown, reverse=case.is_second)
            prompt = engine.prompt([{"role": "user", "content": message}], continued=False)
            room = (so_far + too_many) // 2 if too_many else self._room
            if prompt.token_ids and engine.context_length:
                room = min(room, engine.context_length - len(prompt.token_ids))
            if room < _LEAST_REPLY_TOKENS:
                self.desk.deliver(Verdict(case, None, "the rollout is longer than its context"))
                continue
            yield Request(
                prompt,
                max_tokens=room,
                temperature=1.0 if case.is_second or number else 0.0,
                seed=int(case.text[:7], 16) + number + _ATTEMPTS * case.is_second,
                choices=self._judge.replies,
                tag=attempt,
                purpose=JUDGEMENT,
                expected=0,
                so_far=so_far,
            )

    def _judged(self, done: Completion) -> None:
        attempt, reason = done.request.tag, done.finish_reason
        (case, number, _, too_many), fault = attempt, done.refusal or _FAULTS.get(reason)
        if done.refusal and reason == FAILED:
            self._refusals.add(fault)
        # A constrained reply skips the reasoning that a template may have opened.
        opening = "" if done.text.strip() in done.request.choices else done.request.prompt.opening
        if not fault and (value := self._judge.verdict(opening + done.text)) is not None:
            self._room = done.request.max_tokens if too_many else self._room
            self.desk.deliver(Verdict(case, value))
        elif reason == UNSENT and self._till.cause:
            self.desk.deliver(self._till.cause)
        elif reason == CUT_OFF and (more := attempt.with_more_room(done)):
            self._room = max(self._room, min(_GROWTH * done.length, _MOST_REPLY_TOKENS))
            self._queue(more)
        elif number + 1 < _ATTEMPTS and not (done.refusal or reason in _FINAL):
            self._queue(attempt._replace(number=number + 1))
        else:
            self.desk.deliver(Verdict(case, None, fault or f"it replied {done.text[:60]!r}"))
