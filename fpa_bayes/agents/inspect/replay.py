"""One rollout: the recorded model calls are answered from the log, and the rest by the model."""

import json
import random
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any

import anyio
from inspect_ai.event import ModelEvent
from inspect_ai.log import EvalSample
from inspect_ai.model import (
    ChatMessage,
    ChatMessageSystem,
    ChatMessageTool,
    ChatMessageUser,
    GenerateConfig,
    Model,
    ModelAPI,
    ModelOutput,
    ModelUsage,
)
from inspect_ai.tool import ToolInfo

from fpa_bayes.agents.agent import Diverged, Episode, Failed, Replayed, Request, Unpaid
from fpa_bayes.agents.inspect import messages
from fpa_bayes.agents.inspect.agreement import Agreement
from fpa_bayes.agents.inspect.logs import AGENT, JUDGES, Recorded, outcomes_of
from fpa_bayes.data.turns import TurnEdit
from fpa_bayes.errors import FpaError

_SECONDS_BETWEEN_ASKING = 0.02


class Replay:
    """If it `is_timed`, a recorded call takes as long as it did, so that a time limit is fair."""

    def __init__(
        self, recorded: Recorded, request: Request, ignore: Sequence[str], is_timed: bool
    ) -> None:
        self._recorded, self._request, self._is_timed = recorded, request, is_timed
        self._ignore, self._seeds = ignore, random.Random(request.seed)
        self._billed, self.attempt, self.is_abandoned = ModelUsage(), None, False
        self._unpaid: Unpaid | None = None
        first = recorded.calls[0]
        self._last = {first.origin: (_size(first.input, first.tools), _used(first.output.usage)[0])}
        self._longest = max(_used(each.output.usage)[1] for each in recorded.calls)
        self.begin(None)

    def begin(self, attempt: Any) -> None:
        """Start again, as Inspect does after an error. What was billed stays billed."""
        calls, turns, kept = self._recorded.calls, self._recorded.turns, self._request.position
        end = turns[kept - 1] + 1 if self._request.redraw else [*turns, len(calls)][kept]
        self._unused, self._next = list(calls[:end]), calls[end] if end < len(calls) else None
        self._agreement = Agreement(calls[0].timestamp.timestamp(), self._ignore)
        self._exchanges: list[messages.Exchange] = []
        self._fault: Exception | None = self._unpaid
        self._edited: ChatMessage | None = None
        self.attempt, self._is_live = attempt, False

    def check_tools(self, offered: Sequence[str]) -> None:
        """The prompt does not show that a task was given with other tools."""
        logged = [each.name for each in self._recorded.calls[self._recorded.turns[0]].tools]
        if not self._exchanges and set(offered) != set(logged):
            self._diverge(f"it has the tools {offered}, and in the log {logged}")

    def route(
        self, model: Model, shown: list[ChatMessage], config: GenerateConfig, origin: str
    ) -> tuple[Model, GenerateConfig]:
        """What is to answer this call. An edit is made in `shown`."""
        if self.is_abandoned:
            raise FpaError("the run has stopped")
        call = None if origin in JUDGES or self._fault else self._recorded_call(shown)
        if self._fault:
            # Raised at every call, since an agent or a tool may catch it.
            raise self._fault
        if self._is_live and origin == AGENT and self._request.edit:
            self._edit(self._request.edit, shown)
        routed = copy(model)
        origin = (call.origin or origin) if call else origin
        routed.api = _Provider(model.api, self, call, origin)  # type: ignore[assignment]
        changes: dict[str, Any] = {"seed": self._seeds.getrandbits(31)}
        if "seed" in (config.extra_body or {}):
            changes["extra_body"] = (config.extra_body or {}) | changes
        return routed, config.model_copy(update=changes)

    async def recorded_output(self, call: ModelEvent) -> ModelOutput:
        """It keeps its usage, so that a rollout gets no fresh allowance of tokens."""
        if self._is_timed:
            await anyio.sleep(call.working_time or 0)
        output = call.output.model_copy(deep=True)
        for each in output.message.tool_calls or ():
            each.arguments = self._agreement.renamed(each.arguments)
        return output

    async def live_output(self, api: ModelAPI, origin: str, asked: dict[str, Any]) -> Any:
        """It is asked for only once the budget has room for it."""
        size, read = self._last.get(origin, (0, 0))
        # No token is shorter than a byte. To limit the reply would change what the model does.
        read += max(_size(asked["input"], asked["tools"]) - size, 0)
        held = read, min(2 * self._longest, asked["config"].max_tokens or 2 * self._longest)
        tab, usage = self._request.tab, None
        try:
            while tab and not tab.hold(*held):
                await anyio.sleep(_SECONDS_BETWEEN_ASKING)
        except Unpaid as error:
            self._fault = self._unpaid = error
            raise
        try:
            result = await api.generate(**asked)
            if usage := getattr(_output(result), "usage", None):
                self._billed += usage
            return result
        finally:
            if tab:
                tab.settle(held, _used(usage))

    def note(self, asked: dict[str, Any], output: ModelOutput, origin: str) -> None:
        shown, (read, written, _) = asked["input"], _used(output.usage)
        self._longest = max(self._longest, written)
        if read:
            self._last[origin] = _size(shown, asked["tools"]), read
        if origin == AGENT and not output.empty:
            # Agents rewrite their last message.
            self._exchanges.append(
                (messages.answers_in(shown), output.message.model_copy(deep=True))
            )

    def episode(self, sample: EvalSample, log: str) -> Episode:
        """What came of it, given the sample as Inspect logged it."""
        request, ending = self._request, messages.answers_in(sample.messages)
        read, written, cached = _used(self._billed)
        billed = Replayed(None, None, read, written, cached_tokens=cached, log=log)
        is_early = self._unused or (self._next and not request.redraw)
        if sample.error and is_early and self._exchanges and not (self._fault or self._is_live):
            self._diverge(f"the replay failed with {sample.error.message}")
        if not (self._fault or self._is_live or sample.error):
            if is_early:
                how = f"its {sample.limit.type} limit" if sample.limit else "the agent"
                self._diverge(f"{how} ended the episode, which in the log went on")
            elif request.edit:
                raise FpaError("the model is not called after the last turn, so no edit reaches it")
            elif not request.redraw:
                self._diverge(self._agreement.difference(self._recorded.ending, ending))
        if not self._fault and (sample.error or not outcomes_of(sample.scores)):
            self._fault = Failed(sample.error.message if sample.error else "there was no score")
        if isinstance(self._fault, Failed):
            self._fault.billed = billed
        if self._fault:
            raise self._fault
        kept, first = request.position - request.redraw, self._recorded.turns[0]
        examples = sum(each.role == "assistant" for each in self._recorded.calls[first].input)
        starts = [at for at, each in enumerate(request.prefix) if each["role"] == "assistant"]
        said = request.prefix[: [*starts, None][examples + kept]]
        said += messages.turns(self._exchanges[kept:], ending)
        is_alike = self._is_alike(kept, ending)
        return replace(billed, outcome=outcomes_of(sample.scores), messages=said, is_alike=is_alike)

    def _is_alike(self, kept: int, ending: Sequence[ChatMessage]) -> bool:
        """Whether the turn after those `kept` got results with which a replay would agree."""
        calls, turns = self._recorded.calls, self._recorded.turns
        if kept >= min(len(turns), len(self._exchanges)):
            return False
        old = [messages.answers_in(calls[at].input) for at in turns[1:]] + [self._recorded.ending]
        new = [shown for shown, _ in self._exchanges[1:]] + [ending]
        return self._agreement.difference(old[kept], new[kept]) is None

    def _recorded_call(self, shown: list[ChatMessage]) -> ModelEvent | None:
        """The one that this repeats. With none, the replay has gone live, or has diverged."""
        if self._is_live:
            return None
        compare, differences = self._agreement.difference, []
        # Tools that run side by side may make their calls in any order.
        for at, call in enumerate(self._unused):
            differences.append(compare(call.input, shown))
            if differences[-1] is None and (call.origin != AGENT or not at):
                return self._unused.pop(at)
            if call.origin == AGENT:
                break
        if differences:
            self._diverge(differences[0])
        elif self._next and not self._request.redraw:
            self._diverge(compare(self._next.input, shown))
        elif not self._request.redraw:
            self._diverge(compare(self._recorded.ending, messages.answers_in(shown)))
        self._is_live = not self._fault
        return None

    def _diverge(self, difference: str | None) -> None:
        if difference and self._exchanges:
            self._fault = Diverged(difference, len(self._exchanges))
        elif difference:
            self._fault = FpaError(
                f"sample {self._recorded.id!r} no longer begins as it did: {difference}. Give the "
                "task as it was run, with the same arguments. If that difference doesn't matter, "
                "give a pattern for it with --ignore"
            )

    def _edit(self, edit: TurnEdit, shown: list[ChatMessage]) -> None:
        """Made at every turn, because the agent may have handed over a copy of its messages."""
        text = self._agreement.renamed(edit.text)
        if self._edited is None:
            self._edited = shown[-1]
            if edit.call is not None:
                call = (self._exchanges[-1][1].tool_calls or [])[edit.call]
                answers = {getattr(each, "tool_call_id", None): each for each in shown}
                self._edited = answers[call.id]
        for at, each in enumerate(shown):
            if each.id == self._edited.id:
                if isinstance(each, ChatMessageTool) and edit.call is not None:
                    each.content, each.error = text, None
                else:
                    kind = ChatMessageUser if edit.role == "user" else ChatMessageSystem
                    shown.insert(at + 1, kind(content=text))
                return


class _Provider:
    """A model's provider for one call, which is a recorded one or else is billed."""

    def __init__(self, api: ModelAPI, replay: Replay, call: ModelEvent | None, origin: str) -> None:
        self._api, self._replay, self._call, self._origin = api, replay, call, origin

    def __getattr__(self, name: str) -> Any:
        return getattr(self._api, name)

    def connection_key(self) -> str:
        """A recorded call takes none of the provider's connections."""
        return "log" if self._call else f"{type(self._api).__name__}:{self._api.connection_key()}"

    async def generate(self, **asked: Any) -> Any:
        if self._call:
            result: Any = await self._replay.recorded_output(self._call)
        else:
            result = await self._replay.live_output(self._api, self._origin, asked)
        if isinstance(output := _output(result), ModelOutput):
            self._replay.note(asked, output, self._origin)
        return result


def _output(result: Any) -> Any:
    return result[0] if isinstance(result, tuple) else result


def _used(usage: ModelUsage | None) -> tuple[int, int, int]:
    """The tokens read, written, and of the first, cached."""
    usage = usage or ModelUsage()
    cached = usage.input_tokens_cache_read or 0
    read = usage.input_tokens + cached + (usage.input_tokens_cache_write or 0)
    return read, usage.output_tokens, cached


def _size(shown: Sequence[ChatMessage], tools: Sequence[ToolInfo]) -> int:
    """In bytes, without pictures."""
    text = json.dumps(list(map(messages.converted, shown)))
    return len(text) + sum(len(each.model_dump_json(exclude_none=True)) for each in tools)
