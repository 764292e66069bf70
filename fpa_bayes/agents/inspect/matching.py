"""Whether the task, as it was made again, has the log's samples and scorers."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from inspect_ai import Task
from inspect_ai._eval.score import _header_score_names
from inspect_ai._eval.task.task import task_score_names
from inspect_ai.dataset import Sample
from inspect_ai.log import EvalSpec
from inspect_ai.scorer._scorer import unique_scorer_name
from pydantic_core import to_jsonable_python

from fpa_bayes.agents.inspect.logs import Recorded
from fpa_bayes.data.likeness import Likeness
from fpa_bayes.errors import FpaError


def samples_of(
    task: Task, recorded: Mapping[str, Recorded], ignore: Sequence[str]
) -> dict[str, Sample]:
    """From the task's dataset, since a log leaves out a sample's files."""
    known = [(sample, _parts(sample)) for sample in task.dataset]
    return {name: _sample(known, each, ignore) for name, each in recorded.items()}


def check_scorers(task: Task, spec: EvalSpec, recorded: Mapping[str, Recorded]) -> None:
    """A log may have been scored again. A score that no scorer gave is the solver's own."""
    own = task_score_names(task) or []
    for scorer in [] if own else task.scorer or ():
        own.append(unique_scorer_name(scorer, own))
    held = {name for each in recorded.values() for name in each.scored_by} - set(own)
    if lacking := [name for name in _header_score_names(spec.scorers or []) if name in held]:
        raise FpaError(
            f"the log has scores by {', '.join(lacking)}, which no rollout would get, as the "
            f"task's scorers are: {', '.join(own) or 'none'}. Give a task that has the log's "
            "scorers, such as task_with(task, scorer=[…])"
        )


def _sample(
    known: Iterable[tuple[Sample, dict[str, str]]], recorded: Recorded, ignore: Sequence[str]
) -> Sample:
    """Inspect numbers samples that have no id, so after a shuffle only their content tells."""
    logged = _parts(recorded.sample)

    def rank(numbered: tuple[int, tuple[Sample, dict[str, str]]]) -> tuple[bool, ...]:
        number, (sample, parts) = numbered
        is_asked = sample.id is None and parts["input"] == logged["input"]
        has_number = sample.id is None and number == recorded.id
        return parts == logged, str(sample.id) == str(recorded.id), is_asked, has_number

    best = max(enumerate(known, start=1), key=rank, default=None)
    if best is None or not any(rank(best)):
        raise FpaError(f"the task's dataset has no sample {recorded.id!r}; is it the log's task?")
    sample, parts = best[1]
    likeness = Likeness(recorded.calls[0].timestamp.timestamp(), ignore)
    # The input is compared as the model is shown it.
    for name in ("target", "choices", "metadata"):
        if parted := likeness.parting(logged[name], parts[name]):
            raise FpaError(
                f"sample {recorded.id!r} of the task's dataset is not the log's: it has the {name} "
                f"{parted[1]}, and in the log {parted[0]}. Give the task as it was run. If that "
                "difference doesn't matter, give a pattern for it with --ignore"
            )
    return sample.model_copy(update={"id": recorded.id})


def _parts(sample: Sample) -> dict[str, str]:
    """As a log would hold them."""
    parts: dict[str, Any] = {
        "input": sample.input if isinstance(sample.input, str) else [m.text for m in sample.input],
        "target": sample.target,
        "choices": sample.choices or [],
        "metadata": sample.metadata or {},
    }
    plain = to_jsonable_python(
        parts, exclude_none=True, inf_nan_mode="null", bytes_mode="base64", fallback=lambda _: None
    )
    return {name: json.dumps(each, sort_keys=True) for name, each in plain.items()}
