"""Sampling responses until enough have the outcome that is wanted.

Samples are drawn in waves, and each wave is finished, stored and scored whole. All of them are
rollouts from the start, so the rule that ends the search leaves their likelihood as it is.
"""

import math
import warnings
from collections import Counter
from dataclasses import dataclass, field

from fpa_bayes.collection.budget.goal import Goal
from fpa_bayes.collection.paths.base_paths import MOST_SAMPLES, BasePath, some, wave
from fpa_bayes.collection.paths.preparing import Preparation
from fpa_bayes.collection.paths.wanted import Value
from fpa_bayes.collection.rollouts.collector import Collector
from fpa_bayes.collection.setup import Setup
from fpa_bayes.engines.base import CUT_OFF
from fpa_bayes.errors import FpaError, FpaWarning
from fpa_bayes.io.runs.journal import Rollout, RolloutId
from fpa_bayes.io.runs.records import PreparedStart

# A search that has found something leaves the rest of a budget for the rollouts.
_SHARE_OF_A_BUDGET = 0.5


@dataclass
class _Quest:
    """One question's search. It `had` so many paths, and has `found` these samples for more."""

    start: PreparedStart
    had: int
    samples: list[Rollout] = field(default_factory=list)
    values: list[Value] = field(default_factory=list)
    found: list[int] = field(default_factory=list)

    @property
    def id(self) -> str:
        return self.start.question_id

    @property
    def paths(self) -> int:
        return self.had + len(self.found)


class Search:
    def __init__(
        self, preparation: Preparation, collector: Collector, setup: Setup, goal: Goal | None
    ) -> None:
        self._preparation, self._collector, self._shard = preparation, collector, collector.shard
        self._setup, self._goal, self._base = setup, goal, str(setup.settings.base)
        self._wanted = setup.settings.paths or 1
        quests = (_Quest(start, len(paths)) for start, paths in preparation.sought())
        self._quests = [quest for quest in quests if quest.had < self._wanted]

    def run(self) -> None:
        """Add to the shard the paths that it lacks, as far as they are found."""
        self._read(self._quests, [])
        while sizes := self._affordable(self._waves()):
            going = [quest for quest in self._quests if quest.id in sizes]
            asked = [
                (quest, number)
                for quest in going
                for number in range(quest.start.samples, quest.start.samples + sizes[quest.id])
            ]
            drawn = self._preparation.sampled([(quest.id, number) for quest, number in asked])
            for quest in going:
                quest.start = quest.start.changed(samples=quest.start.samples + sizes[quest.id])
            pairs = zip(asked, drawn, strict=True)
            self._read(going, [_rollout(quest.start, n, path) for (quest, n), path in pairs])
            if self._setup.till.is_empty:
                raise self._setup.till.shortage("the base paths")
        self._tell()
        for quest in self._quests:
            self._adopt(quest)
        self._shard.save()

    def _read(self, quests: list[_Quest], new: list[Rollout]) -> None:
        shard, scores = self._shard, self._shard.scores
        self._collector.take_in([quest.start for quest in quests], new)
        for quest in quests:
            start, wanted = quest.start, self._preparation.wanted[quest.id]
            keys = (RolloutId(*start.cell, number) for number in range(start.samples))
            quest.samples = [each for key in keys if (each := shard.ledger.rollouts.get(key))]
            quest.values = [scores.outcome(wanted.outcome, shard.reply(r)) for r in quest.samples]
            for value in quest.values:
                wanted.check(self._base, value)
            fitting = [
                each.key.index_in_branch
                for each, value in zip(quest.samples, quest.values, strict=True)
                if wanted.fits(value) and each.text.strip()
            ]
            quest.found = self._preparation.unused(quest.id, fitting)[: self._wanted - quest.had]

    def _waves(self) -> dict[str, int]:
        sizes = {q.id: wave(self._wanted, q.paths, q.start.samples) for q in self._quests}
        return {name: size for name, size in sizes.items() if size}

    def _affordable(self, sizes: dict[str, int]) -> dict[str, int]:
        """As much of the waves as a budget has room for. A first sample shows what they cost."""
        goal, going = self._goal, [quest for quest in self._quests if quest.id in sizes]
        if goal is None or goal.budget is None or not going:
            return sizes
        if new := [quest.id for quest in going if not quest.samples]:
            return dict.fromkeys(new, 1)
        if not (has_any := self._has_any()):
            sizes = {quest.id: min(sizes[quest.id], len(quest.samples)) for quest in going}
            if goal.price:
                # The till ends this, and says what to do.
                return sizes

        def cost(rollouts: list[Rollout]) -> float:
            written = sum(each.length for each in rollouts)
            if not goal.price:
                return written
            read = sum(each.prompt_length or 0 for each in rollouts)
            return goal.price.cost(read, written) + len(rollouts) * self._collector.judging()

        ledger = self._shard.ledger
        left = self._setup.till.left if goal.price else goal.budget - ledger.used()[1]
        if has_any:
            searched = cost([each for each in ledger.bought() if self._shard.is_sample(each)])
            left = min(_SHARE_OF_A_BUDGET * left, _SHARE_OF_A_BUDGET * goal.budget - searched)
        each = {quest.id: cost(quest.samples) / len(quest.samples) for quest in going}
        for most in range(max(sizes.values()), 0, -1):
            if sum(min(size, most) * each[name] for name, size in sizes.items()) <= left:
                return {name: min(size, most) for name, size in sizes.items()}
        return {}

    def _has_any(self) -> bool:
        stored = self._shard.questions.values()
        return any(q.found for q in self._quests) or any(each.has_base_path for each in stored)

    def _tell(self) -> None:
        short = [quest for quest in self._quests if quest.paths < self._wanted]
        is_cut = bool(self._waves())
        # Another shard may have found some, and then needs these questions for its rate.
        if short and not (self._has_any() or self._setup.settings.shard):
            seen = Counter(str(value) for quest in short for value in quest.values).most_common(5)
            found = ", ".join(f"{value} ({count})" for value, count in seen)
            remedy = "raise the --budget" if is_cut else "check the answer, or change --base"
            raise FpaError(f"{self._none(short)}. They were {found}; {remedy}")
        notes = []
        if barren := [quest for quest in short if not quest.paths]:
            notes.append(f"{self._none(barren)}, so the run has only the rate at their start")
        if few := [f"{quest.id} ({quest.paths})" for quest in short if quest.paths]:
            notes.append(f"fewer than {self._wanted} responses were {self._base} for {some(few)}")
        for note in notes:
            more = ". The search stopped to leave the budget for rollouts; raise it to go on"
            warnings.warn(note + more * is_cut, FpaWarning, stacklevel=2)

    def _none(self, quests: list[_Quest]) -> str:
        count = min(MOST_SAMPLES, *(quest.start.samples for quest in quests))
        return f"none of {count} responses was {self._base} for {some([q.id for q in quests])}"

    def _adopt(self, quest: _Quest) -> None:
        scores, samples = self._shard.scores, {r.key.index_in_branch: r for r in quest.samples}
        lengths = [each.length for each in quest.samples]
        paths = self._preparation.sampled([(quest.id, number) for number in quest.found])
        found = {
            number: path.model_copy(
                update={"answer": scores.outcome(scores.contents.rule, self._shard.reply(sample))}
            )
            for number, path in zip(quest.found, paths, strict=True)
            # One that was continued under a higher limit is no longer known by its tokens.
            if (sample := samples[number]).text == path.text
        }
        longest = max((each.length for each in quest.samples if not each.is_cut_off), default=0)
        usual = math.ceil(sum(lengths) / max(len(lengths), 1))
        self._collector.add(self._preparation.further(quest.id, found, longest, usual))


def _rollout(start: PreparedStart, number: int, path: BasePath) -> Rollout:
    return Rollout(
        RolloutId(*start.cell, number),
        path.length,
        path.finish_reason,
        path.text,
        logprob=path.logprob,
        prompt_length=path.prompt_length,
        limit=start.max_tokens if path.finish_reason == CUT_OFF else None,
        first_token=path.token_ids[0] if path.token_ids else None,
    )
