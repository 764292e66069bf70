"""An Inspect task as the agent that finishes a log's episodes."""

import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from contextvars import copy_context
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

from inspect_ai import Task, task_with
from inspect_ai.dataset import Sample

from fpa_bayes.agents.agent import Episode, Request
from fpa_bayes.agents.inspect.evaluation import Evaluation
from fpa_bayes.agents.inspect.logs import Recorded, chosen, scorers_in
from fpa_bayes.agents.inspect.rebuilding import Rebuilder
from fpa_bayes.agents.inspect.replay import Replay
from fpa_bayes.errors import FpaError

LOGS_FOLDER = ".inspect"
_USUAL_SLOTS = 16


class InspectAgent:
    """It finishes the `recorded` episodes, which are by name."""

    attempts, can_redraw = 1, True

    def __init__(
        self,
        rebuilder: Rebuilder,
        recorded: Mapping[str, Recorded],
        ignore: Sequence[str],
        slots: int | None,
    ) -> None:
        for pattern in ignore:
            try:
                re.compile(f"(?:{pattern})")
            except re.error as error:
                raise FpaError(f"ignore is {pattern!r}, which is no pattern: {error}") from None
        spec, self._recorded, self._ignore = rebuilder.log.eval, recorded, ignore
        self._task, self._options = copy_context().run(rebuilder.rebuilt)
        if rebuilder.model or rebuilder.server:
            turns = (each.calls[at] for each in recorded.values() for at in each.turns)
            if all(call.model != spec.model or call.role for call in turns):
                raise FpaError(
                    "this agent names its own model, so model and server can't change it"
                )
            self._task = task_with(copy(self._task), model=self._options["model"])
        self._samples = {name: _sample(self._task, each) for name, each in recorded.items()}
        self._is_timed = bool(spec.config.time_limit or spec.config.working_limit)
        self._evaluation, self._scorers = Evaluation(), scorers_in(recorded)
        self.described = f"the Inspect task {spec.task} on {self._options['model']}"
        self.slots = slots or spec.config.max_samples or _USUAL_SLOTS

    def start(self, folder: Path, resources: ExitStack) -> None:
        options: dict[str, Any] = self._options | {"max_samples": self.slots}
        logs = folder.resolve() / LOGS_FOLDER
        resources.enter_context(self._evaluation.running(self._task, options, logs))

    def finish(self, request: Request) -> Episode:
        recorded = self._recorded[request.episode]
        how = ", the last with fresh results" * request.redraw + ", and edits" * bool(request.edit)
        told = f"Keeps {request.position} turns of epoch {recorded.epoch}{how}."
        sample = self._samples[request.episode].model_copy(update={"description": told})
        replay = Replay(recorded, request, self._ignore, self._is_timed)
        episode = self._evaluation.run(sample, replay)
        return replace(episode, outcome=chosen(episode.outcome, self._scorers))


def _sample(task: Task, recorded: Recorded) -> Sample:
    """From the task's dataset, since a log leaves out a sample's files.

    Inspect numbers samples that have no id, so after a shuffle only their input tells them apart.
    """

    def asked(sample: Sample | Recorded) -> Any:
        return sample.input if isinstance(sample.input, str) else [m.text for m in sample.input]

    def likeness(numbered: tuple[int, Sample]) -> tuple[bool, bool, bool]:
        number, sample = numbered
        is_same = asked(sample) == asked(recorded)
        has_id = str(sample.id) == str(recorded.id)
        return has_id, is_same and sample.id is None, sample.id is None and number == recorded.id

    best = max(enumerate(task.dataset, start=1), key=likeness, default=None)
    if best is None or not any(likeness(best)):
        raise FpaError(f"the task's dataset has no sample {recorded.id!r}; is it the log's task?")
    return best[1].model_copy(update={"id": recorded.id})
