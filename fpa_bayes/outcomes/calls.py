"""Calling a user's function: side by side where that gains time, and alone where it must be."""

import asyncio
import contextlib
import inspect
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextvars import copy_context
from typing import Any, NamedTuple
from unittest.mock import patch

from fpa_bayes.outcomes import limits
from fpa_bayes.outcomes.limits import Alarm, Call, Pace, TooLong
from fpa_bayes.outcomes.overlap import Known, Repeats

# What costs a call its result. Anything else, such as Ctrl-C, is meant for the whole program.
FAULTS = (Exception, SystemExit, asyncio.CancelledError, TooLong)
# So many calls must repeat their results on threads before a new text is read there.
_TRIALS = 24
# After this long, results are stored and progress is shown before more calls are made.
_TURN_SECONDS = 0.5
# A function that computes for more of its time gains nothing on threads, and is harder to end.
_MOST_COMPUTING = 0.2
# Tests that run against a time limit fail on a crowded machine, so threads are few.
_THREADS, _COROUTINES = min(32, (os.cpu_count() or 1) + 4), 32
# These work only on the main thread, or act on the whole process.
_SIGNALS = [(signal, name) for name in ("signal", "alarm", "setitimer") if hasattr(signal, name)]
_PROCESS_WIDE = [*_SIGNALS, (os, "chdir"), (contextlib.redirect_stdout, "__enter__")]


class Job(NamedTuple):
    """`done` takes the call's result, its error, and whether it ran on threads. Any may call it."""

    call: Call
    done: Callable[[Any, BaseException | None, bool], None]
    is_repeat: bool = False


class Calls:
    """Calls are made on the thread that `tend`s them, until they prove to be async or slow.

    A slow function may give wrong results on threads, so calls there are repeated, first and all
    along. If a result differs, or a call fails there and works alone, that is a `clash`, and all
    further calls are made alone. `wake` asks for `tend` to be called.
    """

    def __init__(
        self,
        pace: Pace,
        may_share: bool,
        say: Callable[[str], None],
        wake: Callable[[], None],
        clash: Callable[[], None],
        resources: contextlib.ExitStack,
    ) -> None:
        self._pace, self._may_share, self._say, self._wake = pace, may_share, say, wake
        self._resources, self._alarm, self._closed = resources, Alarm(), threading.Event()
        self._waiting: deque[Job] = deque()
        self._doubted: deque[Job] = deque()
        self._repeats, self._clash = Repeats(), clash
        self._threads: set[threading.Thread] = set()
        self._running: dict[threading.Thread, tuple[Job, float]] = {}
        self._most_threads = 0
        self._is_async = self._is_refused = False
        limits.started(self._watch)
        resources.callback(self.close)

    def add(self, job: Job, first: bool = False) -> None:
        (self._waiting.appendleft if first else self._waiting.append)(job)
        if first:
            self._wake()

    def close(self) -> None:
        self._closed.set()

    def tend(self) -> None:
        until = time.monotonic() + _TURN_SECONDS
        while not (self._threads or self._closed.is_set()):
            if not (queue := self._doubted or (None if self._most_threads else self._waiting)):
                break
            if time.monotonic() > until:
                return self._wake()
            if (job := queue.popleft()).is_repeat and not self._most_threads:
                job.done(None, None, False)
            else:
                self._call_here(job, is_doubted=queue is self._doubted)
        if self._is_shared:
            for _ in range(min(self._most_threads - len(self._threads), len(self._waiting))):
                self._start(self._work)
        return None

    @property
    def _is_shared(self) -> bool:
        return bool(self._most_threads and not self._doubted and not self._closed.is_set())

    def _start(self, *work: Any) -> threading.Thread:
        thread = threading.Thread(target=copy_context().run, args=work, daemon=True)
        self._threads.add(thread)
        thread.start()
        return thread

    def _call_here(self, job: Job, is_doubted: bool) -> None:
        begun, computed = time.monotonic(), time.thread_time()
        try:
            result = self._alarm.run(job.call, self._pace.limit)
        except FAULTS as error:
            job.done(None, error, False)
            return
        except BaseException:
            self._waiting.appendleft(job)
            raise
        if inspect.isawaitable(result):
            getattr(result, "close", lambda: None)()
            # Made here, since two threads might each make one.
            limits.event_loop()
            self._guard(_SIGNALS, lambda thread: thread.name == limits.LOOP_THREAD)
            self._is_async, self._most_threads = True, _COROUTINES
            self._waiting.appendleft(job)
            return
        self._pace.add(seconds := time.monotonic() - begun)
        least = max(limits.SLOW_SECONDS, (time.thread_time() - computed) / _MOST_COMPUTING)
        if is_doubted:
            self._retreat()
        job.done(result, None, False)
        if self._may_share and self._repeats.are_enough(
            (repr(result), job.call) if seconds > least else None
        ):
            self._share()

    def _share(self) -> None:
        self._may_share, self._most_threads = False, _THREADS
        self._guard(_PROCESS_WIDE, self._threads.__contains__)
        if all(self._agree(self._repeats.unlike(_THREADS)) for _ in range(0, _TRIALS, _THREADS)):
            self._say(f"is slow; up to {_THREADS} calls now run at once, and some are repeated")
        else:
            self._retreat()

    def _retreat(self) -> None:
        if self._most_threads:
            self._clash()
            self._most_threads = 0

    def _agree(self, known: Sequence[Known]) -> bool:
        """Whether these calls give the same results when they are made at once, on threads."""
        streams, repeated = (sys.stdout, sys.stderr), []

        def repeat(result: str, call: Call) -> None:
            with contextlib.suppress(BaseException):
                repeated.append(repr(call()) == result)

        try:
            for thread in [self._start(repeat, *each) for each in known]:
                thread.join(self._pace.limit)
                if thread.is_alive():
                    limits.interrupt(thread)
        finally:
            self._threads.clear()
        are_kept = streams == (sys.stdout, sys.stderr)
        sys.stdout, sys.stderr = streams
        return sum(repeated) == len(known) and are_kept and not self._is_refused

    def _work(self) -> None:
        with contextlib.suppress(IndexError, TooLong):
            while self._is_shared:
                (self._await if self._is_async else self._call_apart)(self._waiting.popleft())
        self._threads.discard(threading.current_thread())
        self._wake()

    def _await(self, job: Job) -> None:
        try:
            result = limits.awaited(job.call, self._pace)
            if self._is_refused:
                raise RuntimeError("an async function can't use signals; use asyncio.timeout")
        except BaseException as error:
            job.done(None, error, False)
        else:
            job.done(result, None, False)

    def _call_apart(self, job: Job) -> None:
        thread, begun, results = threading.current_thread(), time.monotonic(), []
        self._running[thread] = job, begun
        with contextlib.suppress(BaseException):
            results += [result := job.call(), repr(result)]
        if not self._running.pop(thread, None):
            raise TooLong
        if not results or self._is_refused:
            return self._doubted.append(job)
        self._pace.add(time.monotonic() - begun)
        due = [] if job.is_repeat else self._repeats.after((results[1], job.call))
        return self._confirm(job, results[0], due)

    def _confirm(self, job: Job, result: Any, due: Sequence[Known]) -> None:
        """The result waits for its repeats, so that no pass ends before they do."""
        if not due:
            return job.done(result, None, True)
        (expected, call), *rest = due

        def compare(again: Any, error: BaseException | None, _: bool) -> None:
            if error or repr(again) != expected:
                self._retreat()
            self._confirm(job, result, rest)

        repeat = Job(call, compare, is_repeat=True)
        return self._waiting.insert(self._repeats.delay(2 * _THREADS), repeat)

    def _watch(self) -> None:
        """Ring for a call that is late here, and leave behind a thread whose call is."""
        while not self._closed.wait(limits.TICK_SECONDS):
            self._alarm.tick()
            for thread, (_, begun) in self._running.copy().items():
                is_late = time.monotonic() > begun + self._pace.limit
                if is_late and (running := self._running.pop(thread, None)):
                    limits.interrupt(thread)
                    self._threads.discard(thread)
                    running[0].done(None, TooLong(), False)
                    self._wake()

    def _guard(
        self, actions: Sequence[tuple[Any, str]], is_apart: Callable[[threading.Thread], bool]
    ) -> None:
        """Refuse these on the threads that are apart, and note it in case that is caught."""

        def guarded(action: Callable[..., Any]) -> Callable[..., Any]:
            def act(*arguments: Any, **options: Any) -> Any:
                if is_apart(threading.current_thread()):
                    self._is_refused = True
                    raise RuntimeError("this can't be done on another thread")
                return action(*arguments, **options)

            return act

        for owner, name in actions:
            self._resources.enter_context(patch.object(owner, name, guarded(getattr(owner, name))))
