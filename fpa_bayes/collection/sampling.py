"""From the keys of rollouts to the rollouts themselves."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from fpa_bayes.collection.asking import answer_in, ask
from fpa_bayes.collection.preparing import ATTEMPTS, before_stop
from fpa_bayes.collection.settings import Settings
from fpa_bayes.collection.text import BROKEN
from fpa_bayes.data.schema import OTHER
from fpa_bayes.engines.base import (
    CUT_OFF,
    FAILED,
    STOPPED,
    Completion,
    Engine,
    Request,
    Tokens,
)
from fpa_bayes.errors import FpaError
from fpa_bayes.io.runs.journal import Key, Rollout
from fpa_bayes.io.runs.records import Branch, PreparedQuestion
from fpa_bayes.outcomes.reader import Reader


@dataclass(frozen=True)
class _Stem:
    """What the rollouts of one branch share. `said` is the response before the branch."""

    question: PreparedQuestion
    branch: Branch
    prefix: Tokens
    said: str
    room: int


@dataclass(frozen=True)
class _Job:
    """With `asked`, the rollout exists already and the model is being asked for its answer."""

    key: Key
    stem: _Stem
    attempt: int = 0
    asked: Rollout | None = None


class Sampler:
    """Passes each rollout to `keep` as it arrives: twice, if its outcome has to wait."""

    def __init__(
        self,
        questions: Sequence[PreparedQuestion],
        readers: Mapping[str, Reader],
        settings: Settings,
        engine: Engine,
        keep: Callable[[Rollout], None],
    ) -> None:
        self._questions = {question.name: question for question in questions}
        self._branches = {(q.name, at.position): at.branches for q in questions for at in q.grid}
        self._readers, self._settings, self._engine, self._keep = readers, settings, engine, keep
        self._follow_ups: deque[Request] = deque()
        self._given_up = False

    def sample(self, keys: Iterable[Key], unread: Mapping[Key, Rollout]) -> None:
        """Generate these rollouts. Those in `unread` exist, and lack only their outcome."""
        keys = iter(keys)
        while True:
            with closing(self._engine.generate(self._requests(keys, unread))) as replies:
                for completion in replies:
                    self._receive(completion)
            if self._given_up:
                raise FpaError(
                    f"the engine aborted or failed a rollout {ATTEMPTS} times; see its log, then "
                    "run the same command to resume"
                )
            if not self._follow_ups:
                return

    def _requests(self, keys: Iterator[Key], unread: Mapping[Key, Rollout]) -> Iterator[Request]:
        cell, stem = None, None
        while not self._given_up:
            if self._follow_ups:
                yield self._follow_ups.popleft()
                continue
            if (key := next(keys, None)) is None:
                return
            if stem is None or key[:3] != cell:
                cell, stem = key[:3], self._stem(key)
            job = _Job(key, stem)
            stopped = stem.branch.is_end or self._cut(stem, stem.branch.text)[1]
            if key in unread:
                self._read(job, unread[key])
            elif stopped or not stem.room:
                # An engine would go on past an end token.
                self._receive(Completion(self._request(job), STOPPED if stopped else CUT_OFF))
            else:
                yield self._request(job)

    def _stem(self, key: Key) -> _Stem:
        question = self._questions[key.question]
        branch = self._branches[key.question, key.position][key.branch]
        response = question.base_token_ids[: key.position] + branch.token_ids
        said = "".join(question.base_tokens[: key.position])
        room = question.max_tokens - len(response)
        return _Stem(question, branch, question.prompt_token_ids + response, said, room)

    def _request(self, job: _Job) -> Request:
        settings = self._settings
        seed = settings.seed_for(*job.key, job.attempt)
        return Request(
            job.stem.prefix, job.stem.room, settings.temperature, seed, settings.stop, job
        )

    def _receive(self, completion: Completion) -> None:
        job: _Job = completion.request.tag
        if completion.finish_reason == FAILED:
            again = replace(job, attempt=job.attempt + 1)
            if again.attempt == ATTEMPTS:
                self._given_up = True
            else:
                retry = (
                    replace(completion.request, tag=again) if job.asked else self._request(again)
                )
                self._follow_ups.append(retry)
        elif job.asked:
            outcome = answer_in(completion, self._readers[job.key.question])
            length = job.asked.length + len(completion.token_ids)
            self._keep(replace(job.asked, outcome=outcome, length=length, token_ids=None))
        else:
            text, stopped = self._cut(job.stem, self._text(job, completion))
            ids = tuple(completion.token_ids)
            reason = STOPPED if stopped else completion.finish_reason
            rollout = Rollout(job.key, None, len(ids), reason, completion.logprob, text)
            self._read(
                job, replace(rollout, token_ids=ids) if self._settings.ask_model else rollout
            )

    def _cut(self, stem: _Stem, text: str) -> tuple[str, bool]:
        """An engine misses a stop string that begins in the prefix."""
        if not self._settings.stop:
            return text, False
        reach = max(map(len, self._settings.stop)) - 1
        tail = stem.said[-reach:] if reach else ""
        kept, stopped = before_stop(tail + text, self._settings.stop)
        return kept[len(tail) :], stopped

    def _text(self, job: _Job, completion: Completion) -> str:
        stem = job.stem
        if not stem.branch.text.endswith(BROKEN) or not completion.token_ids:
            return stem.branch.text + completion.text
        # The branch stops inside a character, so it has to be decoded together with the rest.
        position = job.key.position
        while position and not stem.question.base_tokens[position - 1]:
            position -= 1
        start = len(stem.question.prompt_token_ids) + position
        ids = self._without_end((*stem.prefix[start:], *completion.token_ids))
        return self._engine.tokenizer.decode([ids])[0]

    def _without_end(self, ids: Tokens) -> Tokens:
        return ids[:-1] if self._engine.end_tokens(ids[-1:]) else ids

    def _read(self, job: _Job, rollout: Rollout) -> None:
        reader = self._readers[job.key.question]
        response = job.stem.question.opening + job.stem.said + rollout.text
        readable = rollout.finish_reason != CUT_OFF or self._settings.read_cut_off
        outcome = None
        try:
            outcome = reader(response) if readable else OTHER
            if outcome == OTHER and self._settings.ask_model:
                outcome = None
        finally:
            # The rollout is paid for, so it is kept even if reading it fails.
            ids = rollout.token_ids if outcome is None else None
            self._keep(replace(rollout, outcome=outcome, token_ids=ids))
        if outcome is None:
            said = self._without_end(job.stem.prefix + (rollout.token_ids or ()))
            asking = _Job(job.key, job.stem, asked=rollout)
            self._follow_ups.append(ask(said, response, reader, self._engine.tokenizer, asking))
