"""Reading a log, and picking its samples. Nothing here runs what the log names."""

import math
import operator
import re
import warnings
from bisect import bisect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from inspect_ai.dataset import Sample
from inspect_ai.event import ModelEvent
from inspect_ai.log import (
    EvalLog,
    EvalSample,
    EvalSampleSummary,
    read_eval_log,
    read_eval_log_sample,
    read_eval_log_sample_summaries,
    resolve_sample_attachments,
)
from inspect_ai.model import ChatMessage
from inspect_ai.scorer import Score

from fpa_bayes.agents.agent import Recording
from fpa_bayes.agents.inspect import messages
from fpa_bayes.errors import FpaError, FpaWarning

AGENT = "agent"
# These judge what happened in the rollout, so their calls are never replayed.
JUDGES = ("scorer", "sentinel")
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}

type Value = str | float | bool


@dataclass(frozen=True)
class Recorded:
    """A sample's model calls: the agent's turns, and those that its tools and helpers made.

    `sample` is as the dataset gave it, before any solver changed it.
    """

    id: int | str
    epoch: int
    sample: Sample
    scored_by: Sequence[str]
    calls: Sequence[ModelEvent]
    ending: Sequence[ChatMessage]
    outcomes: Mapping[str, Value]

    @property
    def turns(self) -> list[int]:
        """The places of the agent's turns among the calls."""
        return [at for at, call in enumerate(self.calls) if call.origin == AGENT]

    def as_recording(self, name: str, scorers: Sequence[str], source: Any) -> Recording:
        turns = self.turns
        exchanges = [(self.calls[at].input, self.calls[at].output.message) for at in turns]
        prompt = list(map(messages.converted, exchanges[0][0]))
        # A tool's model is replayed, so its luck never shows as a divergence.
        others = (at for at, call in enumerate(self.calls) if call.origin != AGENT)
        return Recording(
            name,
            prompt + messages.turns(exchanges, self.ending),
            chosen(self.outcomes, scorers),
            {"inspect": source, "sample_id": self.id, "epoch": self.epoch},
            start=len(prompt),
            varying=sorted({bisect(turns, at) for at in others} - {0}),
        )


def scorers_in(recorded: Mapping[str, Recorded]) -> list[str]:
    return list(dict.fromkeys(name for each in recorded.values() for name in each.outcomes))


def chosen(outcomes: Mapping[str, Value], scorers: Sequence[str]) -> Any:
    """Only several outcomes go by name."""
    if len(scorers) > 1:
        return {name: outcomes.get(name) for name in scorers}
    return next((outcomes.get(name) for name in scorers or outcomes), None)


def opened(log: Any) -> EvalLog:
    """`log` is a path, a log, or the list of one that `eval` returns."""
    if isinstance(log, list) and len(log) == 1:
        (log,) = log
    if isinstance(log, EvalLog):
        return log
    if not isinstance(log, str | Path):
        raise FpaError(f"inspect is {log!r:.60}; it must be one log, or its path")
    if "://" not in str(log):
        log = Path(log).expanduser().resolve()
        if not log.is_file():
            raise FpaError(f"there is no file {log}; give one Inspect log, such as logs/NAME.eval")
    try:
        return read_eval_log(log, header_only=True)
    except Exception as error:
        raise FpaError(f"{log} can't be read as an Inspect log: {error!s:.200}") from error


def picked(
    log: EvalLog, ids: Sequence[str], epochs: Sequence[int], scores: Sequence[str]
) -> dict[str, Recorded]:
    """The samples that have one of each kind of value that is given, by name."""
    everything = log.samples or read_eval_log_sample_summaries(log.location)
    for missing in set(ids) - {str(each.id) for each in everything}:
        known = _listed(str(each.id) for each in everything)
        raise FpaError(f"the log has no sample {missing!r}; it has {known}")
    wanted = [
        each
        for each in everything
        if (not ids or str(each.id) in ids)
        and (not epochs or each.epoch in epochs)
        and (not scores or any(_has_score(outcomes_of(each.scores), one) for one in scores))
    ]
    if not wanted:
        found = (f"{n}={v}" for each in everything for n, v in outcomes_of(each.scores).items())
        raise FpaError(
            f"no sample of the log is picked. Its scores are {_listed(found)}, and its epochs "
            f"{_listed(str(each.epoch) for each in everything)}"
        )
    has_epochs = any(each.epoch > 1 for each in everything)
    named = {
        f"{each.id}_epoch_{each.epoch}" if has_epochs else str(each.id): each for each in wanted
    }
    read = {name: _recorded(log, each) for name, each in named.items() if not each.error}
    usable = {name: each for name, each in read.items() if each.turns}
    if left_out := [name for name in named if name not in usable]:
        note = f"these samples ended in an error, or recorded no model call: {_listed(left_out)}"
        if not usable:
            raise FpaError(note)
        warnings.warn(f"{note}. They are left out", FpaWarning, stacklevel=2)
    return usable


def outcomes_of(scores: Mapping[str, Score] | None) -> dict[str, Value]:
    """By scorer, or as SCORER_KEY where a score has parts. NaN is Inspect's "unscored"."""
    found: dict[str, Any] = {}
    for name, score in (scores or {}).items():
        if isinstance(score.value, Mapping):
            found |= {f"{name}_{key}": value for key, value in score.value.items()}
        else:
            found[name] = str(score.value) if isinstance(score.value, list) else score.value
    return {
        name: value if isinstance(value, str | bool) else float(value)
        for name, value in found.items()
        if isinstance(value, str) or (value is not None and math.isfinite(value))
    }


def _has_score(outcomes: Mapping[str, Value], wanted: str) -> bool:
    """`wanted` is such as "I", "<0.5" or "match=I". Without a name, it is of the first scorer."""
    parts = re.fullmatch(r"(.*?)\s*([<>]=?|=)\s*(.*)", wanted)
    name, sign, text = parts.groups() if parts else ("", "=", wanted)
    value = outcomes.get(name or next(iter(outcomes), ""))
    if not isinstance(value, float):
        return value is not None and sign == "=" and str(value).lower() == text.lower()
    try:
        return bool(_COMPARISONS.get(sign, operator.eq)(value, float(text)))
    except ValueError:
        return False


def _listed(values: Any) -> str:
    distinct = list(dict.fromkeys(values))
    return (", ".join(distinct[:12]) or "none") + ", …" * (len(distinct) > 12)


def _recorded(log: EvalLog, listed: EvalSample | EvalSampleSummary) -> Recorded:
    if isinstance(listed, EvalSample):
        sample = resolve_sample_attachments(listed, "core")
    else:
        where = log.location, listed.id, listed.epoch
        sample = read_eval_log_sample(*where, resolve_attachments="core")
    calls = [call for call in _calls(sample) if call.origin not in JUDGES]
    if any(call.output.empty for call in calls):
        raise FpaError(
            f"sample {sample.id!r} has a model call without a reply, such as a provider's own "
            "compaction, and so it can't be replayed. Pick other samples"
        )
    ending = messages.answers_in(sample.messages)
    begun = (each.sample for each in sample.events if each.event == "sample_init")
    given = next(begun, None) or Sample(
        sample.input, sample.choices, sample.target, metadata=sample.metadata
    )
    scores = sample.scores or {}
    return Recorded(sample.id, sample.epoch, given, [*scores], calls, ending, outcomes_of(scores))


def _calls(sample: EvalSample) -> Iterator[ModelEvent]:
    """Those that were answered. An older log doesn't say who made them, but its spans do."""
    tools, is_scoring = set(), False
    for event in sample.events:
        if event.event in ("span_begin", "step"):
            is_scoring |= event.type == "scorers" or (event.event, event.type) == ("step", "scorer")
        if event.event == "span_begin" and event.type == "tool":
            tools.add(event.id)
        elif event.event == "model" and not (event.error or event.pending):
            guess = "scorer" if is_scoring else "tool" if event.span_id in tools else AGENT
            yield event.model_copy(update={"origin": event.origin or guess, "call": None})
