"""The outcome that a base path is sought for, as `base` names it."""

import math
import operator
import re
import sys
from collections.abc import Callable, Collection
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial
from typing import Self

from fpa_bayes.collection.questions.question import Question
from fpa_bayes.data.named_outcomes import OutcomeInfo
from fpa_bayes.data.schema import NOT_ANSWERS, OTHER
from fpa_bayes.errors import FpaError
from fpa_bayes.io.runs.scores import number_in
from fpa_bayes.outcomes.named import Outcomes

GREEDY, SAMPLED = "greedy", "sampled"
_GRADES, _TRUTHS = ("correct", "wrong"), ("True", "False")
_SIGNS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}
_BOUND = re.compile(rf"({'|'.join(_SIGNS)})(.+)")

type Value = str | float


@dataclass(frozen=True)
class Wanted:
    """What one question's base paths must have as their `outcome`, which is its name.

    It `is_unclear` from some values of a function whether a response is correct or wrong.
    """

    outcome: str
    fits: Callable[[Value], bool]
    is_unclear: Callable[[Value], bool] = lambda _: False

    @classmethod
    def of(cls, base: str, question: Question, outcomes: Outcomes) -> Self:
        """It refuses what the scorer is known never to give."""
        named, label = _parted(base, outcomes.names)
        form, name = outcomes.form(question.choices, question.answer), named or outcomes.chosen
        correct, is_grade = form.correct_label(question.answer), not named and label in _GRADES
        if is_grade and correct and outcomes.rule:
            return cls(outcomes.rule, partial(_has_grade, label, correct, operator.eq))
        info, is_rule = outcomes.info(name), name == outcomes.rule
        known = form.outcomes if is_rule else info.labels
        if is_grade and not (is_rule or known or info.kind == "number"):
            # A function that is told the answer gives verdicts, and not answers of its own.
            correct = None if {"answer", "answers"} & {*outcomes.sees(name)} else correct
            return cls(
                name, partial(_has_grade, label, correct, _is_same), partial(_is_unclear, correct)
            )
        if test := _bound(label, known):
            if any(map(test, known or _ends(info))):
                return cls(name, test)
        elif info.kind == "number":
            if _ends(info)[0] <= number_in(label) <= _ends(info)[1]:
                return cls(name, partial(_is_same, label))
        elif label == OTHER or (label in known and not (is_rule and is_grade)):
            return cls(name, partial(operator.eq, label))
        elif is_rule and is_grade:
            raise FpaError(f"--base {label} needs the correct --answer")
        elif is_rule and not (named or known) and (word := _mistyped(label)):
            raise FpaError(
                f"--base is {base!r}; did you mean {word}? For that answer, write {name}={label}"
            )
        elif label not in NOT_ANSWERS:
            read = form.label_of(label) if is_rule else label
            if read is not None and (not known or _is_same(read, *known)):
                return cls(name, partial(_is_same, read))
        hint = f"; its labels are {', '.join(known)}" if known else ""
        hint = "; give a number or a bound, such as '>0.5'" if info.kind == "number" else hint
        raise FpaError(f"--base is {base!r}, which no response can have as its {name}{hint}")

    def check(self, base: str, value: Value) -> None:
        if self.is_unclear(value):
            raise FpaError(
                f"--base is {base!r}, and {self.outcome} has values such as {value}; say which is "
                f"meant, as in --base {'False' if value in _TRUTHS else repr('<0.5')}"
            )


def _parted(base: str, names: Collection[str]) -> tuple[str, str]:
    """The name of the outcome if `base` begins with one, and the label or bound."""
    found = re.fullmatch(r"\s*(.+?)\s*(?:==?|(?=[<>]))\s*(.+?)\s*", base, re.DOTALL)
    return (found[1], found[2]) if found and found[1] in names else ("", base.strip())


def _bound(label: str, known: Collection[str]) -> Callable[[Value], bool] | None:
    """The test that a label such as ">0.5" stands for."""
    found = None if label in known else _BOUND.fullmatch(label)
    if not found or math.isnan(edge := number_in(found[2])):
        return None
    return lambda value: _SIGNS[found[1]](number_in(value), edge)


def _ends(info: OutcomeInfo) -> tuple[float, float]:
    low, high, most = *info.bounds, sys.float_info.max
    return -most if low is None else low, most if high is None else high


def _mistyped(label: str) -> str | None:
    """A rule can read any text, so a slip in one of the words would be paid for."""
    return next(iter(get_close_matches(label.lower(), (GREEDY, SAMPLED, *_GRADES), 1, 0.75)), None)


def _has_grade(word: str, correct: str | None, is_same: Callable[..., bool], value: Value) -> bool:
    """A function may give the word itself, or an answer to compare with the correct one."""
    if value != correct and (correct is None or value in _GRADES):
        return value == word
    return value not in NOT_ANSWERS and is_same(value, correct) == (word == "correct")


def _is_unclear(correct: str | None, value: Value) -> bool:
    """True may stand for either grade, and so may a score."""
    if value in _TRUTHS:
        return not _is_same(correct or "", *_TRUTHS)
    return correct is None and not math.isnan(number_in(value))


def _is_same(value: Value, *labels: Value) -> bool:
    """With any of the labels, as it might be typed: in another case, or 1 for 1.0."""
    return any(
        str(value).casefold() == str(label).casefold() or number_in(value) == number_in(label)
        for label in labels
    )
