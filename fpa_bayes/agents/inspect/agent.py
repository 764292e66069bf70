"""An Inspect task as the agent that finishes a log's episodes."""

import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from contextvars import copy_context
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

from inspect_ai import task_with

from fpa_bayes.agents.agent import Episode, Request
from fpa_bayes.agents.inspect.evaluation import Evaluation
from fpa_bayes.agents.inspect.logs import Recorded, chosen, scorers_in
from fpa_bayes.agents.inspect.matching import check_scorers, samples_of
from fpa_bayes.agents.inspect.rebuilding import Rebuilder
from fpa_bayes.agents.inspect.replay import Replay
from fpa_bayes.errors import FpaError

LOGS_FOLDER = ".inspect"
_USUAL_SLOTS = 16
# A run is not resumed with other values of these.
_SAMPLING = "temperature top_p top_k max_tokens effort reasoning_effort reasoning_tokens"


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
        self._samples = samples_of(self._task, recorded, ignore)
        check_scorers(self._task, spec, recorded)
        self._is_timed = bool(spec.config.time_limit or spec.config.working_limit)
        self._evaluation, self._scorers = Evaluation(), scorers_in(recorded)
        model = self._options["model"]
        config = model.config.merge(rebuilder.log.plan.config)
        how = "".join(f", {n} {v}" for n, v in config if n in _SAMPLING.split() and v is not None)
        self.described = f"the Inspect task {spec.task} on {model}{how}"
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
