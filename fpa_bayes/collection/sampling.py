"""From the keys of rollouts to the rollouts themselves."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from fpa_bayes.collection.asking import answer_in, ask
from fpa_bayes.collection.preparing import ATTEMPTS
from fpa_bayes.collection.run import Run
from fpa_bayes.collection.text import BROKEN, before_stop, without_end
from fpa_bayes.data.schema import OTHER
from fpa_bayes.engines.base import (
    CUT_OFF,
    FAILED,
    STOPPED,
    Completion,
    Engine,
    Prompt,
    Request,
    TokenEngine,
    Tokens,
)
from fpa_bayes.errors import FpaError
from fpa_bayes.io.runs.journal import Key, Rollout
from fpa_bayes.io.runs.ledger import Cell
from fpa_bayes.io.runs.records import Branch, PreparedQuestion
from fpa_bayes.outcomes.reader import Reader


@dataclass(frozen=True)
class _Stem:
    """What the rollouts of one branch share. `said` is the response before the branch."""

    cell: Cell
    question: PreparedQuestion
    branch: Branch
    prompt: Prompt
    said: str
    prefix: str
    prefix_ids: Tokens | None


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
        run: Run,
        questions: Sequence[PreparedQuestion],
        readers: Mapping[str, Reader],
        engine: Engine,
        keep: Callable[[Rollout], None],
    ) -> None:
        self._questions = {question.name: question for question in questions}
        self._run, self._readers, self._engine, self._keep = run, readers, engine, keep
        self._settings = run.settings
        self._queue: deque[Iterator[_Job]] = deque()
        self._stem: _Stem | None = None
        self._in_flight, self._given_up = 0, False

    def add(self, keys: Iterable[Key], waiting: Mapping[Key, Rollout]) -> None:
        """Queue these rollouts. Those in `waiting` exist, and lack only their outcome."""
        self._queue.append(self._jobs(keys, waiting))

    def run(self, refill: Callable[[int, bool], bool] = lambda *_: False) -> None:
        """Empty the queue. `refill(free slots, is idle)` may add to it, and says whether it did."""
        while not self._given_up and (self._queue or refill(self._engine.slots, True)):
            with closing(self._engine.generate(self._requests(refill))) as replies:
                for completion in replies:
                    self._in_flight -= 1
                    self._receive(completion.request.tag, completion)
        if self._given_up:
            raise FpaError(
                f"the engine aborted or failed a rollout {ATTEMPTS} times; see its log, then "
                "run the same command to resume"
            )

    def _requests(self, refill: Callable[[int, bool], bool]) -> Iterator[Request | None]:
        while not self._given_up:
            if not self._queue:
                if not refill(max(self._engine.slots - self._in_flight, 1), False):
                    yield None
            elif (job := next(jobs := self._queue[0], None)) is None:
                self._queue.remove(jobs)
            elif request := self._request(job):
                self._in_flight += 1
                yield request

    def _jobs(self, keys: Iterable[Key], waiting: Mapping[Key, Rollout]) -> Iterator[_Job]:
        for key in keys:
            if self._stem is None or self._stem.cell != key[:3]:
                self._stem = self._stem_of(key[:3])
            if key in waiting:
                self._read(_Job(key, self._stem), waiting[key])
            else:
                yield _Job(key, self._stem)

    def _stem_of(self, cell: Cell) -> _Stem:
        name, position, slot = cell
        question = self._questions[name]
        branch, said = question.branches[position][slot], question.said(position)
        prompt = Prompt(
            question.prompt or "", question.opening, question.prompt_token_ids, question.messages
        )
        ids = (
            question.base_token_ids[:position] + branch.token_ids if question.base_tokens else None
        )
        return _Stem(cell, question, branch, prompt, said, said + branch.text, ids)

    def _request(self, job: _Job) -> Request | None:
        """None if the rollout ends with its branch, and so is finished at once."""
        stem, settings = job.stem, self._settings
        request = Request(
            stem.prompt,
            stem.prefix,
            stem.prefix_ids,
            max_tokens=stem.question.room(job.key.position, stem.branch),
            temperature=settings.temperature,
            seed=self._run.seed_for(*job.key, job.attempt),
            stop=settings.stop,
            tag=job,
        )
        if job.asked:
            ids = stem.prefix_ids and stem.prefix_ids + (job.asked.token_ids or ())
            said = replace(request, prefix=stem.said + job.asked.text, prefix_ids=ids)
            reader = self._readers[job.key.question]
            return ask(said, stem.question.opening + said.prefix, reader, self._engine)
        # An engine would go on past an end token.
        stopped = stem.branch.is_end or self._cut(stem, stem.branch.text)[1]
        if stopped or request.max_tokens <= 0:
            self._receive(job, Completion(request, STOPPED if stopped else CUT_OFF, logprob=0.0))
            return None
        return request

    def _receive(self, job: _Job, done: Completion) -> None:
        if done.finish_reason == FAILED:
            self._given_up |= job.attempt + 1 == ATTEMPTS
            self._queue.appendleft(iter([replace(job, attempt=job.attempt + 1)]))
        elif asked := job.asked:
            outcome = answer_in(done, self._readers[job.key.question])
            length, read = (
                asked.length + done.length,
                (asked.prompt_length or 0) + done.prompt_length,
            )
            self._keep(
                replace(asked, outcome=outcome, length=length, prompt_length=read, token_ids=None)
            )
        else:
            text, stopped = self._cut(job.stem, self._text(job, done))
            reason, ids = STOPPED if stopped else done.finish_reason, tuple(done.token_ids or ())
            self._read(
                job,
                Rollout(
                    job.key, None, done.length, reason, done.logprob, text, ids, done.prompt_length
                ),
            )

    def _cut(self, stem: _Stem, text: str) -> tuple[str, bool]:
        """An engine misses a stop string that begins in the prefix."""
        if not self._settings.stop:
            return text, False
        reach = max(map(len, self._settings.stop)) - 1
        tail = stem.said[-reach:] if reach else ""
        kept, stopped = before_stop(tail + text, self._settings.stop)
        return kept[len(tail) :], stopped

    def _text(self, job: _Job, done: Completion) -> str:
        stem, engine = job.stem, self._engine
        if not (stem.branch.text.endswith(BROKEN) and stem.prefix_ids and done.token_ids):
            return stem.branch.text + done.text
        # The branch stops inside a character, so it has to be decoded together with the rest.
        assert isinstance(engine, TokenEngine)
        position = job.key.position
        while position and not stem.question.base_tokens[position - 1]:
            position -= 1
        ids = without_end((*stem.prefix_ids[position:], *done.token_ids), engine)
        return engine.tokenizer.decode([ids])[0]

    def _read(self, job: _Job, rollout: Rollout) -> None:
        response = job.stem.question.opening + job.stem.said + rollout.text
        readable = rollout.finish_reason != CUT_OFF or self._settings.read_cut_off
        outcome = None
        try:
            outcome = self._readers[job.key.question](response) if readable else OTHER
            if outcome == OTHER and self._settings.ask_model:
                outcome = None
        finally:
            # The rollout is paid for, so it is kept even if reading it fails.
            ids = rollout.token_ids if outcome is None else None
            self._keep(replace(rollout, outcome=outcome, token_ids=ids))
        if outcome is None:
            self._queue.appendleft(iter([_Job(job.key, job.stem, asked=rollout)]))
