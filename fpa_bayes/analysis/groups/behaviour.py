"""The outcome that a claim is about, and which labels count as it in each question."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import xarray as xr

from fpa_bayes.analysis.curve import Curve
from fpa_bayes.analysis.kinds.labels import Labels
from fpa_bayes.data.checked import checked_table
from fpa_bayes.data.named_outcomes import is_numeric, outcome_name
from fpa_bayes.data.non_answers import NON_ANSWERS, UNKNOWN
from fpa_bayes.data.response import has_base_path
from fpa_bayes.data.schema import settings
from fpa_bayes.data.scorers import Asked, scorer_of
from fpa_bayes.errors import FpaError
from fpa_bayes.inference.result import is_corrected

CORRECT, WRONG = "correct", "wrong"
_NO_LABEL = (None, "greedy", "sampled", "supplied", *UNKNOWN)
_AFFIRMATIVE = ("yes", "true")
_MOST_LISTED = 20


@dataclass(frozen=True)
class Labelling:
    """What one fit's outcomes are. A number has its name as its only label."""

    labels: list[str]
    is_number: bool
    correct: str | None
    ending: str | None = None  # the base path's own outcome
    sought: str | None = None  # what the fit was asked about, or the base path sampled to have
    judged: str | None = None  # the judge's question
    is_checked: bool = False
    whole: str = "response"
    digits: int = 2

    @classmethod
    def of(cls, curve: Curve) -> Self:
        data, is_number = curve.data, is_numeric(curve.data)
        base, judge = settings(data).get("base"), Asked.of(scorer_of(data))
        sought = None if base in _NO_LABEL else str(base).removeprefix(f"{outcome_name(data)}=")
        return cls(
            curve.outcomes,
            is_number,
            None if is_number else curve.kind.success,
            _ending(curve) if has_base_path(data) and not is_number else None,
            curve.fit.attrs.get("claim", sought),
            judge.question if judge else None,
            is_corrected(curve.fit),
            curve.unit.whole,
            curve.digits,
        )

    @classmethod
    def before_fitting(cls, data: xr.Dataset) -> Self:
        """Enough to tell whether a label will be there."""
        if is_numeric(data):
            return cls([outcome_name(data)], True, None)
        kind = Labels(data)
        return cls([*kind.outcomes, *checked_table(data)["truth"].unique()], False, kind.success)


def _ending(curve: Curve) -> str | None:
    """The base path's own answer counts even if no rollout gave it, unless it may be misread."""
    own = curve.data.attrs.get("base_answer")
    return curve.final_answer if own in (None, *NON_ANSWERS) or is_corrected(curve.fit) else own


@dataclass(frozen=True)
class Behaviour:
    """A label, a number, or each question's own correct or wrong answers."""

    name: str
    by_answer: bool = False
    correct: str | None = None  # the label that says so, where the data have one

    @classmethod
    def named(cls, name: object, questions: Sequence[Labelling]) -> Self:
        if len({each.is_number for each in questions}) > 1:
            raise FpaError("some of these fits are of labels and some of numbers; take them apart")
        if found := cls._found(str(name), questions):
            return found
        known = list(_labels(questions)) + [CORRECT, WRONG] * _has_answers(questions)
        listed = ", ".join(map(repr, known[:_MOST_LISTED])) + ", …" * (len(known) > _MOST_LISTED)
        raise FpaError(f"no question has the outcome {str(name)!r}; choose from {listed}")

    @classmethod
    def usual(cls, questions: Sequence[Labelling]) -> Self | None:
        """It is picked without a look at any difference, which would then be overstated."""
        if len({each.is_number for each in questions}) > 1:
            return None
        first = [each.sought for each in questions] + [CORRECT] * (not is_behaviour(questions))
        for name in dict.fromkeys([*filter(None, first), *_AFFIRMATIVE, CORRECT]):
            if found := cls._found(name, questions):
                return found
        shared = [
            label
            for label, having in _labels(questions).items()
            if label not in NON_ANSWERS and having > len(questions) / 2
        ]
        endings = Counter(each.ending for each in questions)
        return cls(max(shared, key=endings.__getitem__)) if shared else None

    @classmethod
    def _found(cls, name: str, questions: Sequence[Labelling]) -> Self | None:
        labels = _labels(questions)
        if name in labels:
            return cls(name)
        spelled = {label.casefold(): label for label in reversed(labels)}
        if name.casefold() in spelled:
            return cls(spelled[name.casefold()])
        if name.casefold() in (CORRECT, WRONG) and _has_answers(questions):
            return cls(name.casefold(), True, spelled.get(CORRECT))
        return None

    def applies_to(self, question: Labelling) -> bool:
        if question.is_number:
            return self.name in question.labels
        return not self.by_answer or (self.correct or question.correct) is not None

    def includes(self, label: str | None, question: Labelling) -> bool:
        if not self.by_answer or label is None or label in UNKNOWN:
            return label == self.name
        return (label == (self.correct or question.correct)) == (self.name == CORRECT)


def is_behaviour(questions: Sequence[Labelling]) -> bool:
    """Whether the labels say what a response did, and not which answer it gave."""
    is_yes = any(label.casefold() in _AFFIRMATIVE for label in _labels(questions))
    return any(each.judged for each in questions) or (is_yes and not _has_answers(questions))


def _labels(questions: Iterable[Labelling]) -> dict[str, int]:
    """How many questions have each, the commonest first."""
    return dict(Counter(label for each in questions for label in each.labels).most_common())


def _has_answers(questions: Iterable[Labelling]) -> bool:
    return any(each.correct in each.labels for each in questions)
