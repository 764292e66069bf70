"""The outcomes that a run is asked for, by name."""

import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from typing import Any
from uuid import uuid4

from fpa_bayes.data.named_outcomes import ANSWER, LENGTH, OutcomeInfo, check_outcome_name
from fpa_bayes.errors import FpaError, FpaWarning
from fpa_bayes.io.runs.scores import Contents, ScorerRecord, Scores
from fpa_bayes.outcomes.functions import FunctionScorer, Measure
from fpa_bayes.outcomes.judges.judge import Judge
from fpa_bayes.outcomes.judges.judging import JudgeScorer
from fpa_bayes.outcomes.review import Replies, Review
from fpa_bayes.outcomes.rules.rule import AnswerForm, Rule, RuleScorer, described_rule
from fpa_bayes.outcomes.scorer import Scorer, Subject
from fpa_bayes.outcomes.scoring import Scoring

_LENGTH = OutcomeInfo(kind="number", bounds=(0, None), unit="tokens")

type One = Rule | Callable[..., Any] | Measure | Judge | Scorer
type Outcome = One | Mapping[str, One]


class Outcomes:
    """The first is the chosen one. The first rule is the main one: the prompt asks for its form.

    Outcomes that are `added` to a stored run have no main rule, since its prompt is settled.
    """

    def __init__(
        self,
        outcome: Outcome,
        *,
        ask_model: bool = False,
        read_cut_off: bool = False,
        added: bool = False,
    ) -> None:
        if not (named := by_name(outcome)):
            raise FpaError("there are no outcomes; name at least one")
        self.chosen, self._read_cut_off, self._added = next(iter(named)), read_cut_off, added
        self.names = sorted(named, key=lambda name: named[name] == LENGTH)
        self._ask_model = ask_model
        self.rule: str | None = None
        self._scorers: dict[str, Scorer] = {}
        # A function's readings are filed under a new name, unless it is found to give the old ones.
        self._new_by = {name: uuid4().hex[:24] for name in named}
        self._reviews: dict[tuple[Scores, str], Review] = {}
        for name, each in named.items():
            check_outcome_name(str(name))
            if isinstance(each, Scorer):
                self._scorers[name] = each
            elif isinstance(each, Judge):
                self._scorers[name] = JudgeScorer(each)
            elif callable(each) or isinstance(each, Measure):
                self._scorers[name] = FunctionScorer(each)
            elif each != LENGTH:
                self.rule = self.rule or (None if added else name)
                self._scorers[name] = RuleScorer(each, main=name == self.rule)
        described = {n: self._scorers[n].described if n in self._scorers else LENGTH for n in named}
        self.described: Any = described if isinstance(outcome, Mapping) else described[self.chosen]
        if ask_model and not self.rule:
            self.rule, scorer = self.chosen, self._scorers.get(self.chosen)
            is_plain = isinstance(scorer, FunctionScorer) and not scorer.sees[1:]
            if not (is_plain and self._scorers[self.chosen].info == Scorer.info):
                raise FpaError(
                    "ask_model needs a rule, or a function of the response that gives labels"
                )

    @property
    def reads_text(self) -> bool:
        return any(each.sees for each in self._scorers.values())

    def form(self, choices: Sequence[str], answer: str | None = None) -> AnswerForm:
        """How the main rule wants one question answered."""
        scorer = self._scorers.get(self.rule or "")
        return scorer.form(choices, answer) if isinstance(scorer, RuleScorer) else AnswerForm()

    def info(self, name: str) -> OutcomeInfo:
        """What is known of an outcome before anything is read."""
        return self._scorers[name].info if name in self._scorers else _LENGTH

    def sees(self, name: str) -> Sequence[str]:
        return self._scorers[name].sees

    def check(self, columns: Collection[str]) -> None:
        for scorer in self._scorers.values():
            scorer.check(columns)

    def review(self, scores: Scores, subjects: Sequence[Subject], stored: Replies) -> None:
        """Hold each function to the readings that it is said to have given the `stored` replies.

        Nothing is written. What is found in one shard holds for all that are reviewed.
        """
        if scores.lost and self._added:
            raise FpaError("this run lacks its own outcomes; run its collect command again first")
        for name, now in self._contents(scores, subjects).sources.items():
            scorer, before = self._scorers.get(name), scores.contents.sources.get(name)
            if isinstance(scorer, FunctionScorer) and before and not self._has_changed(name):
                review = Review(scorer, before, now, scores, subjects, stored)
                self._reviews[scores, name] = review

    def enter(self, scores: Scores, subjects: Sequence[Subject]) -> None:
        """Name the outcomes' scorers. This one line sets aside all that an earlier one read."""
        if (contents := self._contents(scores, subjects)) != scores.contents or scores.lost:
            scores.add(contents)

    def scoring(self, scores: Scores, subjects: Sequence[Subject], resources: ExitStack) -> Scoring:
        """A pass that adds to the `scores`. It takes up a function's only after a `review`."""
        self.enter(scores, subjects)
        return Scoring(self._scorers, scores, subjects, resources)

    def answer(self, subject: Subject) -> tuple[str, bool]:
        """The main rule's label of a base path, and whether the model should be made to answer."""
        scores, own = Scores(), {n: s for n, s in self._scorers.items() if n == self.rule}
        self.enter(scores, [subject])
        # The run reads its base paths again, and tells of their faults then.
        with (
            warnings.catch_warnings(action="ignore", category=FpaWarning),
            ExitStack() as resources,
        ):
            Scoring(own, scores, [subject], resources).finish()
        return str(scores.outcome(self.rule, subject.base)), scores.is_unanswered(subject.base)

    def _has_changed(self, name: str) -> bool:
        return any(each.cause for (_, of), each in self._reviews.items() if of == name)

    def _contents(self, scores: Scores, subjects: Sequence[Subject]) -> Contents:
        stored, records = scores.contents, {n: self._record(n, subjects) for n in self.names}
        for name in records:
            if (review := self._reviews.get((scores, name))) and not self._has_changed(name):
                records[name] = review.record
        if not self._added:
            kept = {name: each for name, each in stored.sources.items() if not each.is_own}
            now = {"rule": self.rule, "chosen": self.chosen, "sources": records | kept}
            return stored.model_copy(update=now)
        own = {stored.rule, *(name for name, each in stored.sources.items() if each.is_own)}
        for taken in own & records.keys():
            raise FpaError(
                f"the run was collected with an outcome {taken!r}; give this one another name"
            )
        return stored.model_copy(update={"sources": stored.sources | records})

    def _record(self, name: str, subjects: Sequence[Subject]) -> ScorerRecord:
        shared: dict[str, Any] = {"read_cut_off": self._read_cut_off, "is_own": not self._added}
        if (scorer := self._scorers.get(name)) is None:
            described = LENGTH if self._added else None
            return ScorerRecord(by=LENGTH, info=_LENGTH, described=described, **shared)
        is_rule, has_answers = name == self.rule, any(s.answer is not None for s in subjects)
        # Beside a correct answer that no rule reads, a float is an answer, and so a label.
        gives_answers = has_answers and not (self.rule or self._added)
        if self._added:
            shared["described"] = scorer.described or "text"
        if isinstance(scorer, FunctionScorer):
            shared["definition"] = scorer.definition(subjects)
        return ScorerRecord(
            by=self._new_by[name] if "definition" in shared else scorer.identity(name, subjects),
            info=scorer.info,
            may_be_number=scorer.info == Scorer.info and not (is_rule or gives_answers),
            reads_forced=is_rule,
            asks=is_rule and self._ask_model,
            **shared,
        )


def outcome_of(described: str | Mapping[str, str | None] | None) -> Any:
    """The outcome that a run's settings describe, if it is made of rules alone."""
    if isinstance(described, Mapping):
        return {name: outcome_of(each) for name, each in described.items()}
    if described and described.startswith(("function ", "judge ")):
        raise FpaError(
            f"this run's outcome is the {described:.100}, which is not stored; pass the same "
            "outcome again"
        )
    return described_rule(described)


def by_name(outcome: Outcome) -> dict[str, One]:
    if isinstance(outcome, Mapping):
        return dict(outcome)
    if isinstance(outcome, Judge):
        return {"score" if outcome.scale else "judgement": outcome}
    if isinstance(outcome, Measure):
        return {"score": outcome}
    return {"tokens" if outcome == LENGTH else ANSWER: outcome}
