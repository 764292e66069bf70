"""Rollouts from an agent. One may take several tries, all of which are paid for."""

import json
import math
import threading
import traceback
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from fpa_bayes.agents.agent import Diverged, Episode, Failed, Replayed, Request, Tab, Unpaid
from fpa_bayes.collection.episodes.call_budget import CallBudget
from fpa_bayes.collection.episodes.identity import watching
from fpa_bayes.collection.episodes.spending import Spending
from fpa_bayes.collection.rollouts.continuer import Job, Keep
from fpa_bayes.collection.rollouts.preflight import PREFLIGHT_ROLLOUTS
from fpa_bayes.collection.setup import Setup
from fpa_bayes.data.prices import amount_of
from fpa_bayes.data.same_action import is_alike
from fpa_bayes.data.schema import DIVERGED, ERROR, OUT_OF_BUDGET
from fpa_bayes.data.turns import as_json, check_messages, cut, turn_of
from fpa_bayes.engines.base import CUT_OFF, STOPPED, ready
from fpa_bayes.engines.threads import side_by_side
from fpa_bayes.errors import FpaError, encodable, require_whole
from fpa_bayes.io.runs.bill import EDIT, MODEL, ROLLOUT
from fpa_bayes.io.runs.journal import Divergence, Rollout, RolloutId
from fpa_bayes.io.runs.records import PreparedEpisode, PreparedQuestion
from fpa_bayes.io.runs.writing import ShardWriter
from fpa_bayes.outcomes.calls import FAULTS
from fpa_bayes.outcomes.returned import values_of
from fpa_bayes.outcomes.scorer import NO_MESSAGES

# After so many divergences a branch that was never reached gets one try for each rollout. One that
# has been reached gets the second number in a row.
_HOPELESS, _MOST_DIVERGENCES = 60, 600
# So many errors in a row, at more than one position, are taken for a broken agent.
_MOST_ERRORS, _LONGEST_REASON = 16, 300


class AgentContinuer:
    """An error is tried again with the same seed, so that one that lies in the episode comes back.

    A divergence comes before the model has done anything, so a new seed biases nothing.
    """

    def __init__(self, shard: ShardWriter, setup: Setup, resources: ExitStack) -> None:
        assert setup.agent
        self._shard, self._setup, self._resources = shard, setup, resources
        self.agent, self._till, self._lock = setup.agent, setup.till, threading.Lock()
        unit = amount_of(setup.settings.budget or 0)[1]
        self.spending = Spending(shard, setup.till, by_rollouts=unit == "rollouts")
        self._budget = CallBudget(self.spending, setup.till)
        self._recorded = {each.id: each.messages for each in setup.recordings}
        self._is_started = False
        self._diverged: Counter[Any] = Counter()
        self._reached: set[Any] = set()
        self._errors_in_a_row: list[RolloutId] = []

    @property
    def slots(self) -> int:
        return self.agent.slots

    def can_go_longer(self, question: PreparedQuestion) -> bool:
        return False

    def work(self, jobs: Iterator[Job | None], keep: Keep) -> Generator[None]:
        def finish(job: Job) -> RolloutId:
            with self._budget.tab() as tab:
                rollout = self._rollout(job, tab)
                self.spending.add(rollout, instead=job.begun)
            keep(rollout)
            return job.key

        running: set[RolloutId] = set()
        for key in side_by_side(finish, self._affordable(jobs, running), self.slots):
            running.remove(key)
            yield

    def _affordable(
        self, jobs: Iterator[Job | None], running: set[RolloutId]
    ) -> Iterator[Job | None]:
        """A job without room waits for those `running`, and is passed over if it then has none."""
        spending, held = self.spending, []
        if spending.is_blind:
            # The first goes without any estimate, so it is the smallest that has something to do.
            held = list(ready(jobs, PREFLIGHT_ROLLOUTS))
            held.sort(key=lambda job: spending.size(*job.key[:2]) or math.inf)
        while True:
            held = held or list(ready(jobs, 1))
            if not held or self._till.cause or self._till.is_empty:
                yield None
            elif spending.has_room(held[0].key, running, self._budget.paid):
                if not self._is_started:
                    self._start()
                running.add(held[0].key)
                yield held.pop(0)
            elif running:
                yield None
            else:
                spending.pass_over(held.pop(0).key)

    def _start(self) -> None:
        if (function := self._setup.settings.agent) is not None:
            self._resources.enter_context(watching(function, self._shard))
        self.agent.start(self._shard.home, self._resources)
        self._is_started = True

    def _rollout(self, job: Job, tab: Tab) -> Rollout:
        key, cell, errors = job.key, job.key[:3], 0
        made = Rollout(key, 0, DIVERGED, "")
        made = replace(job.begun, replaces=True, is_partial=False) if job.begun else made
        while True:
            request = self._request(key, len(made.divergences or ()))
            # The agent may change its prefix.
            plain, last = json.loads(as_json(request.prefix)), next(reversed(request.prefix), None)
            try:
                episode = self.agent.finish(replace(request, tab=tab))
            except FpaError:
                raise
            except Unpaid as error:
                made = self._billed(made, error.billed)
                return replace(made, finish_reason=OUT_OF_BUDGET, is_partial=True)
            except Diverged as error:
                place = Divergence(error.turn, encodable(str(error)[:_LONGEST_REASON]))
                made = replace(self._billed(made, error.billed), finish_reason=DIVERGED)
                made.divergences = [*(made.divergences or ()), place]
                with self._lock:
                    self._diverged[cell] += 1
                most = _MOST_DIVERGENCES if cell in self._reached else _HOPELESS
                if self._diverged[cell] >= most or self._till.cause:
                    return made
            except FAULTS as error:
                made = self._billed(made, error.billed) if isinstance(error, Failed) else made
                made = replace(made, finish_reason=ERROR, error=_described(error))
                made.errors, errors = (made.errors or 0) + 1, errors + 1
                if errors >= self.agent.attempts or self._till.cause:
                    self._failed(made, error)
                    return made
            else:
                self._reached.add(cell)
                self._diverged[cell], self._errors_in_a_row = 0, []
                made = replace(
                    self._billed(made, episode),
                    finish_reason=CUT_OFF if episode.cut_off else STOPPED,
                    text=self._text(key, request, plain, last, episode),
                    returned=values_of(episode.outcome, self._episode(key).returned),
                )
                return replace(made, is_alike=self._is_alike(key, made.text, episode))

    def _is_alike(self, key: RolloutId, text: str, episode: Episode) -> bool:
        if isinstance(episode, Replayed):
            return episode.is_alike
        recorded, at = self._episode(key), key.position
        return at < len(recorded.turns) and is_alike(
            recorded.messages_before(at), recorded.turns[at], text
        )

    def _episode(self, key: RolloutId) -> PreparedEpisode:
        episode = self._shard.questions[key.question]
        assert isinstance(episode, PreparedEpisode)
        return episode

    def _request(self, key: RolloutId, divergences: int) -> Request:
        episode = self._episode(key)
        branch = episode.branches[key.position][key.branch]
        kept, given = key.position + branch.turns, self._recorded[episode.key.question]
        prefix = deepcopy(list(given[: len(episode.messages_before(kept))]))
        if branch.edit:
            start, edited = len(episode.messages_before(key.position)), json.loads(branch.text)
            # The user's own objects stay wherever the edit changes nothing.
            same = episode.messages_before(kept)[start:]
            own = (prefix[start + i] if same[i : i + 1] == [m] else m for i, m in enumerate(edited))
            prefix = [*prefix[:start], *own]
        seed, columns = self._setup.seed_for(*key, divergences), deepcopy(episode.columns)
        return Request(
            episode.key.question, kept, prefix, seed, columns, branch.edit, branch.is_redraw
        )

    def _text(
        self, key: RolloutId, request: Request, prefix: list[Any], last: Any, episode: Episode
    ) -> str:
        """The messages from the rollout's position on, and so with those of its branch.

        `last` is the very object that the agent got as the last message of the `prefix`.
        """
        if episode.messages is None:
            if self._setup.outcomes.reads_text:
                raise FpaError(NO_MESSAGES)
            return ""
        try:
            check_messages(messages := json.loads(as_json(episode.messages)))
        except FpaError as error:
            raise FpaError(f"in the episode that the agent returned, {error}") from None
        start = len(self._episode(key).messages_before(key.position))
        if messages[: len(prefix)] == prefix:
            return as_json(messages[start:])
        groups, kept = cut(messages), cut(prefix)
        if request.redraw:
            return as_json(list(chain(*groups[len(kept) - 1 :])))
        # It may still be the whole episode, in which the agent has marked or dropped messages.
        ends = [n for n, each in enumerate(episode.messages, start=1) if each is last]
        rest = messages[ends[0] :] if len(ends) == 1 else list(chain(*_after(kept, groups)))
        return as_json(prefix[start:] + rest)

    def _billed(self, rollout: Rollout, episode: Episode) -> Rollout:
        log = encodable(str(episode.log)) if episode.log else rollout.log
        if (episode.input_tokens, episode.output_tokens) == (None, None):
            return replace(rollout, log=log)
        tokens = [episode.input_tokens or 0, episode.output_tokens or 0, episode.cached_tokens or 0]
        for count in tokens:
            require_whole("a count of the agent's tokens", count, least=0)
        read, written, cached = map(int, tokens)
        # More cached tokens than read ones were counted apart, as Anthropic does.
        read += cached * (cached > read)
        if episode.outcome is None and episode.messages is None and not read + written:
            return replace(rollout, log=log)
        if self._till.bill.is_priced(MODEL):
            branch = self._episode(rollout.key).branches[rollout.key.position][rollout.key.branch]
            self._till.charge(EDIT if branch.is_edit else ROLLOUT, read, written, cached)
        read += rollout.prompt_length or 0
        rollout = replace(rollout, cached=(rollout.cached or 0) + cached or None)
        return replace(rollout, length=rollout.length + written, prompt_length=read, log=log)

    def _failed(self, rollout: Rollout, error: BaseException) -> None:
        (keys := self._errors_in_a_row).append(rollout.key)
        if len(keys) >= _MOST_ERRORS and len({key[:2] for key in keys}) > 1:
            failure = FpaError(
                f"the agent failed on {len(keys)} rollouts in a row, the last with "
                f"{rollout.error}. Mend that, and run the same command to resume"
            )
            failure.__cause__ = error
            self._till.stop(failure)


def _after(kept: list[list[Any]], returned: list[list[Any]]) -> list[list[Any]]:
    """The `returned` turns that follow the `kept` ones, of which they may hold any."""
    last, at = turn_of(kept[-1]), len(kept) - 1
    if not set(turn_of(kept[0]).replies) & set(turn_of(returned[0]).replies):
        is_whole = returned[0] and returned[at:] and turn_of(returned[at]).action == last.action
        return returned[at + 1 :] if is_whole else returned

    def likeness(index: int) -> tuple[bool, bool, int]:
        return returned[index][:1] == kept[-1][:1], turn_of(returned[index]) == last, index

    same = (n for n, each in enumerate(returned[: at + 1]) if turn_of(each).action == last.action)
    return returned[max(same, key=likeness, default=0) + 1 :]


def _described(error: BaseException) -> str:
    if isinstance(error, Failed):
        return encodable(str(error)[:_LONGEST_REASON])
    last = traceback.extract_tb(error.__traceback__)[-1]
    return encodable(
        f"{error!r:.{_LONGEST_REASON}} ({Path(last.filename).name}, line {last.lineno})"
    )
