"""Rollouts from an engine. One may take several requests: its first token, parts, an answer."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

from fpa_bayes.collection.paths.base_paths import ATTEMPTS
from fpa_bayes.collection.paths.token_text import BROKEN, before_stop, without_end
from fpa_bayes.collection.rollouts.continuer import Job, Keep
from fpa_bayes.collection.rollouts.forced_answer import FORCED_ANSWER_TOKENS, answer_in, ask, room
from fpa_bayes.collection.setup import Setup
from fpa_bayes.data.schema import FILTERED
from fpa_bayes.engines.base import (
    CUT_OFF,
    FAILED,
    STOPPED,
    UNSENT,
    Completion,
    Engine,
    Prompt,
    Request,
    TokenEngine,
)
from fpa_bayes.errors import FpaError
from fpa_bayes.io.runs.bill import ANSWER, EDIT, ROLLOUT
from fpa_bayes.io.runs.journal import Cell, Rollout, RolloutId
from fpa_bayes.io.runs.records import PreparedQuestion


class EngineContinuer:
    def __init__(
        self, engine: Engine, questions: Mapping[str, PreparedQuestion], setup: Setup
    ) -> None:
        self.engine, self._questions, self._setup = engine, questions, setup

    @property
    def slots(self) -> int:
        return self.engine.slots

    def can_go_longer(self, question: PreparedQuestion) -> bool:
        most = room(question.prompt_token_ids, self._setup.settings, self.engine)
        return question.max_tokens < most

    def work(self, jobs: Iterator[Job | None], keep: Keep) -> Generator[None]:
        following: list[_Task] = []
        has_given_up = False

        @lru_cache(maxsize=2)
        def stem_of(cell: Cell) -> _Stem:
            return _Stem(cell, self._questions[cell[0]], self.engine, self._setup)

        def arrived(done: Completion) -> None:
            task: _Task = done.request.tag
            if done.finish_reason == UNSENT:
                task.left(keep)
            elif done.finish_reason == FAILED:
                task.next = task.retried()
            elif begun := task.received(done, keep):
                task.next = replace(task, begun=begun)

        def requests() -> Iterator[Request | None]:
            while not has_given_up:
                if not following and (job := next(jobs, None)):
                    following.append(_Task(job.key, stem_of(job.key[:3]), job.begun))
                if not following:
                    yield None
                elif request := following.pop().request(keep):
                    yield replace(request, on_arrival=arrived)

        while True:
            with closing(self.engine.generate(requests())) as completions:
                for done in completions:
                    task: _Task = done.request.tag
                    if self.engine.tab is None:
                        self._setup.till.note(done)
                        arrived(done)
                    if task.next:
                        following.append(task.next)
                        has_given_up |= task.next.attempt == ATTEMPTS
                    yield
            if has_given_up:
                raise FpaError(
                    f"the engine aborted or failed a rollout {ATTEMPTS} times; see its log, then "
                    "run the same command to resume"
                )
            if not following:
                return


def prompt_of(question: PreparedQuestion) -> Prompt:
    text, ids = question.prompt or "", question.prompt_token_ids
    return Prompt(text, question.opening, ids, question.messages, question.thinking, question.tools)


class _Stem:
    """What the rollouts of one branch share. `said` is the reply before the branch."""

    def __init__(
        self, cell: Cell, question: PreparedQuestion, engine: Engine, setup: Setup
    ) -> None:
        _, self.position, slot = cell
        self.question, self.engine, self.setup = question, engine, setup
        branches, settings = question.branches[self.position], setup.settings
        self.branch, self.said = branches[slot], question.said(self.position)
        ids = question.base_token_ids[: self.position] + self.branch.token_ids
        self.ids = ids if question.base_tokens else None
        self.request = partial(
            Request,
            prompt_of(question),
            prefix=self.said + self.branch.text,
            prefix_ids=self.ids,
            max_tokens=question.room(self.position, self.branch),
            temperature=settings.temperature,
            top_p=settings.top_p,
            stop=settings.stop,
            purpose=EDIT if self.branch.is_edit else ANSWER if self.branch.is_cue else ROLLOUT,
            expected=None if self.branch.is_cue else question.tokens_after(self.position),
        )
        self.likely = tuple(id for b in branches if not b.is_forced for id in b.token_ids)

    @property
    def cue(self) -> str:
        return self.setup.outcomes.form(self.question.choices).cue

    def unbegun(self, key: RolloutId) -> Rollout:
        return Rollout(key, 0, CUT_OFF, self.branch.text, is_partial=True)

    def after(self, rollout: Rollout, **sampling: Any) -> Request:
        """The request whose prefix is all of the rollout so far."""
        ids, added = self.ids, rollout.token_ids
        if ids is not None and isinstance(self.engine, TokenEngine):
            if added is None:
                text = rollout.text.removeprefix(self.branch.text)
                added = self.engine.tokenizer.encode_continuation(text)
            ids += tuple(added)
        return self.request(prefix=self.said + rollout.text, prefix_ids=ids, **sampling)

    def extended(self, rollout: Rollout, done: Completion) -> Rollout:
        text, start, ids = rollout.text + done.text, self.ids, None
        if start is not None and isinstance(self.engine, TokenEngine):
            before = (done.request.prefix_ids or ())[len(start) :]
            ids = (*before, *(done.token_ids or ()))
            is_split = rollout.text.endswith(BROKEN) or (before and not rollout.text)
            if self.branch.is_rest and self.position:
                is_split = is_split or not self.question.base_tokens[self.position - 1]
            if is_split and done.token_ids:
                # The prefix stops inside a character, which is decoded together with the rest.
                at = self.position
                while at and not self.question.base_tokens[at - 1]:
                    at -= 1
                [text] = self.engine.tokenizer.decode([without_end(start[at:] + ids, self.engine)])
        text, is_stopped = self.cut(text)
        # A rest branch's first token stands in for the branch, which a log-probability leaves out.
        logprob = 0.0 if done.request.banned else done.logprob
        first = rollout.first_token
        if done.token_ids and not (rollout.length or self.question.has_base_path):
            first = done.token_ids[0]
        return Rollout(
            rollout.key,
            rollout.length + done.length,
            STOPPED if is_stopped else done.finish_reason,
            text,
            logprob=None if logprob is None else (rollout.logprob or 0.0) + logprob,
            token_ids=ids,
            prompt_length=(rollout.prompt_length or 0) + done.prompt_length,
            # A request that adds nothing has met the end of the context.
            limit=None if done.length else self.question.max_tokens,
            first_token=first,
            is_partial=True,
            replaces=rollout.replaces,
        )

    def whole(self, rollout: Rollout) -> Rollout:
        """Mark it so. It keeps its ids if it may yet go on under a higher limit, or be asked."""
        rollout.is_partial = False
        rollout.limit = self.question.max_tokens if rollout.is_cut_off else None
        if not (rollout.limit or self.setup.settings.ask_model):
            rollout.token_ids = None
        return rollout

    def cut(self, text: str) -> tuple[str, bool]:
        """An engine misses a stop string that begins in the prefix."""
        if not (stops := self.setup.settings.stop):
            return text, False
        reach = max(map(len, stops)) - 1
        tail = self.said[-reach:] if reach else ""
        own = len(self.branch.text) if self.branch.is_cue else 0
        kept, is_stopped = before_stop(text[own:] if own else tail + text, stops)
        return text[:own] + kept if own else kept[len(tail) :], is_stopped


@dataclass(slots=True)
class _Task:
    """One request of a rollout. Once that has ended, there may be a `next`."""

    key: RolloutId
    stem: _Stem
    begun: Rollout | None = None
    attempt: int = 0
    next: "_Task | None" = None

    @property
    def asked(self) -> bool:
        """Whether the rollout is whole, and the model is now made to answer."""
        begun = self.begun
        return begun is not None and not (begun.is_partial or self.stem.question.goes_on(begun))

    def request(self, keep: Keep) -> Request | None:
        """None if the rollout needs no more of the engine, and so was kept here."""
        stem, begun, seed_for = self.stem, self.begun, self.stem.setup.seed_for
        if begun is None:
            request = stem.request(seed=seed_for(*self.key, self.attempt), tag=self)
            if stem.branch.is_rest:
                return replace(request, max_tokens=1, banned=stem.likely, expected=None)
            # An engine would go on past an end token.
            has_ended = stem.branch.is_end or stem.cut(stem.branch.text)[1]
            if not has_ended and request.max_tokens > 0:
                if stem.branch.is_cue:
                    most = min(request.max_tokens, FORCED_ANSWER_TOKENS)
                    return replace(request, max_tokens=most)
                return request
            ending = Completion(request, STOPPED if has_ended else CUT_OFF, logprob=0.0)
            begun = stem.extended(stem.unbegun(self.key), ending)
        elif self.asked:
            said = stem.after(begun, tag=self)
            return ask(said, stem.question.opening + said.prefix, stem.cue, stem.engine)
        elif stem.question.goes_on(begun):
            seed = seed_for(*self.key, self.attempt, begun.length)
            left = stem.question.room_after(begun)
            return stem.after(begun, max_tokens=left, seed=seed, tag=self, so_far=begun.length)
        keep(stem.whole(begun))
        return None

    def retried(self) -> "_Task":
        """A rest branch draws its first token again, in case no server can continue that one."""
        begun = self.begun
        is_redrawn = self.stem.branch.is_rest and begun and begun.length == 1 and not begun.replaces
        return replace(self, begun=None if is_redrawn else begun, attempt=self.attempt + 1)

    def left(self, keep: Keep) -> None:
        """Without money to go on. All of it is stored already, but for a rest branch's token."""
        if (begun := self.begun) and self.stem.branch.is_rest and begun.length == 1:
            keep(begun)

    def received(self, done: Completion, keep: Keep) -> Rollout | None:
        """Keep what the engine gave, and return the rollout if it must go on."""
        stem, rollout = self.stem, self.begun or self.stem.unbegun(self.key)
        if self.asked:
            length = rollout.length + done.length
            read = (rollout.prompt_length or 0) + done.prompt_length
            answer = answer_in(done, stem.cue)
            keep(replace(rollout, length=length, prompt_length=read, forced_answer=answer))
            return None
        rollout = stem.extended(rollout, done)
        if stem.branch.is_cue and done.finish_reason != FILTERED:
            answer = answer_in(done, stem.cue)
            rollout = replace(rollout, finish_reason=STOPPED, forced_answer=answer)
        if not stem.question.goes_on(rollout):
            keep(stem.whole(rollout))
            return None
        if not done.request.banned:
            keep(rollout)
        return rollout
