"""One running evaluation, which is fed a sample for each rollout."""

import asyncio
import logging
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import copy_context
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any

import inspect_ai
from inspect_ai import Epochs, SampleSource, Task, enqueue_sample, task_with
from inspect_ai._sentinel._scope import current_origin
from inspect_ai.dataset import Sample
from inspect_ai.log import EvalSample, recover_eval_log, recoverable_eval_logs
from inspect_ai.log._samples import sample_active
from inspect_ai.model import Model

from fpa_bayes.agents.agent import Episode
from fpa_bayes.agents.inspect.logs import AGENT
from fpa_bayes.agents.inspect.replay import Replay
from fpa_bayes.errors import FpaError

# A failed sample is the business of the run, which also shows the progress.
_OWN_SETTINGS = {
    "fail_on_error": False,
    "score_on_error": False,
    "checkpoint": False,
    "ctl_server": False,
    "display": "log",
    "score_display": False,
    "epochs": Epochs(1, reducer=[]),
    "log_format": "eval",
    # With no samples to begin with, Inspect would write the whole log again after each one.
    "log_buffer": 25,
}


class Evaluation(SampleSource):
    """It has a thread of its own. A sample keeps its id, and each rollout is an epoch of it."""

    def __init__(self) -> None:
        self._under_way: dict[tuple[Any, int], tuple[Replay, Future[EvalSample]]] = {}
        self._epochs: Counter[Any] = Counter()
        self._lock, self._is_ready = threading.Lock(), threading.Event()
        self._wake, self._is_closing = asyncio.Event(), False
        self._call: Callable[..., Any] | None = None
        self._end: FpaError | None = None

    @contextmanager
    def running(self, task: Task, options: dict[str, Any], logs: Path) -> Iterator[None]:
        for killed in recoverable_eval_logs(str(logs)) if logs.is_dir() else ():
            recover_eval_log(killed.log.name, overwrite=True, untrusted_metrics="warn")
        task = task_with(copy(task), dataset=self, early_stopping=None)
        options = options | _OWN_SETTINGS | {"log_dir": str(logs)}
        thread = threading.Thread(target=self._evaluate, args=(task, options), daemon=True)
        generate, logger = Model._generate_prepared, logging.getLogger("inspect_ai._eval.task.run")
        logger.addFilter(_is_news)
        # Every model passes here, also one that an agent, a tool or a scorer names itself.
        Model._generate_prepared = self._routing(generate)  # type: ignore[method-assign]
        try:
            thread.start()
            # Inspect changes the working directory for a moment as it starts.
            self._is_ready.wait()
            yield
        finally:
            with self._lock:
                self._is_closing = True
                for replay, _ in self._under_way.values():
                    replay.is_abandoned = True
                if self._call and not self._end:
                    self._call(self._wake.set)
            thread.join()
            Model._generate_prepared = generate  # type: ignore[method-assign]
            logger.removeFilter(_is_news)

    def run(self, sample: Sample, replay: Replay) -> Episode:
        """From any thread. It waits for the rollout."""
        with self._lock:
            if self._end or not self._call:
                raise self._end or FpaError("the evaluation is not running")
            self._epochs[sample.id] += 1
            epoch, logged = self._epochs[sample.id], Future[EvalSample]()
            self._under_way[sample.id, epoch] = replay, logged
            self._call(self._enqueue, sample, epoch)
        finished = logged.result()
        log = Path(replay.attempt.log_location).name if replay.attempt else ""
        return replay.episode(finished, f"{log}, sample {sample.id}, epoch {epoch}")

    async def next_samples(self) -> list[Sample] | None:
        if self._call is None:
            loop = asyncio.get_running_loop()
            self._call = partial(loop.call_soon_threadsafe, context=copy_context())
            self._is_ready.set()
        if not self._is_closing:
            await self._wake.wait()
            self._wake.clear()
        return None if self._is_closing else []

    async def sample_complete(self, sample: EvalSample) -> None:
        with self._lock:
            self._under_way.pop((sample.id, sample.epoch))[1].set_result(sample)

    def _enqueue(self, sample: Sample, epoch: int) -> None:
        enqueue_sample(sample, epoch=epoch)
        self._wake.set()

    def _evaluate(self, task: Task, options: dict[str, Any]) -> None:
        cause: object = "it was cancelled"
        try:
            for log in inspect_ai.eval(task, **options):
                cause = log.error.message if log.error else cause
        except Exception as error:
            cause = error
        finally:
            with self._lock:
                self._end = FpaError(f"Inspect stopped the evaluation: {cause}")
                for _, logged in self._under_way.values():
                    logged.set_exception(self._end)
            self._is_ready.set()

    def _routing(self, generate: Callable[..., Any]) -> Any:
        async def routed(model: Model, prepared: Any, config: Any, cache: Any, *rest: Any) -> Any:
            attempt = sample_active()
            if attempt and (own := self._under_way.get((attempt.sample.id, attempt.epoch))):
                if (replay := own[0]).attempt is not attempt:
                    replay.begin(attempt)
                # The list may be the agent's own.
                prepared = prepared._replace(input=list(prepared.input))
                if (origin := current_origin()) == AGENT:
                    replay.check_tools([each.name for each in prepared.tools])
                model, config = replay.route(model, prepared.input, config, origin)
                # A cache would give the recording, or another rollout, in place of a new one.
                cache = False
            return await generate(model, prepared, config, cache, *rest)

        return routed


def _is_news(record: logging.LogRecord) -> bool:
    """The run itself tells of errors and divergences, in one line."""
    return not record.getMessage().startswith("Sample error")
