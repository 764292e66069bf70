"""Rules, which read an answer from a response by its form."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial

from fpa_bayes.data.schema import OTHER
from fpa_bayes.errors import FpaError, require_choice
from fpa_bayes.io.runs.scores import digest_of
from fpa_bayes.outcomes.rules.choice import chosen
from fpa_bayes.outcomes.rules.choice_mentions import Choices, letters
from fpa_bayes.outcomes.rules.stated import math_answer, math_label, short_text, text_label
from fpa_bayes.outcomes.scorer import Case, Desk, Scorer, Subject, Verdict

type Rule = str | re.Pattern[str] | None

# Raise this when a rule comes to read any text differently: a resumed run is then read again.
_EDITION = 3
_KINDS = ("choice", "math", "text")


@dataclass(frozen=True)
class AnswerForm:
    """How one question is answered, and how to `extract` that from a response.

    `outcomes` are known beforehand. `instruction` and `cue` ask a model for a clear answer.
    """

    extract: Callable[[str], str | None] = lambda _: None
    label_of: Callable[[str], str | None] = str
    outcomes: tuple[str, ...] = ()
    instruction: str = ""
    cue: str = "Therefore, the final answer is"

    def correct_label(self, answer: str | None) -> str | None:
        if answer is None:
            return None
        if (label := self.label_of(answer)) is None:
            expected = "a choice's letter or text" if self.outcomes else "an answer of this kind"
            raise FpaError(f"the correct answer {answer!r} is not clearly {expected}")
        return label


def answer_form(outcome: Rule, choices: Sequence[str], answer: str | None = None) -> AnswerForm:
    """By default, a choice if there are `choices`, and otherwise short text."""
    if isinstance(outcome, re.Pattern):
        return AnswerForm(partial(_last_match, outcome))
    kind = outcome or ("choice" if choices else "text")
    require_choice("outcome", kind, _KINDS)
    if kind == "math":
        instruction = r"Put your final answer in \boxed{}."
        return AnswerForm(partial(math_answer, correct=answer), math_label, (), instruction)
    if kind == "text":
        instruction = 'End with "The answer is" and a short answer.'
        return AnswerForm(partial(short_text, correct=answer), text_label, (), instruction)
    if not choices:
        raise FpaError("multiple choice needs the options; pass them as choices")
    options = Choices(choices)
    return AnswerForm(
        partial(chosen, options=options),
        partial(choice_label, choices),
        (*options.letters, OTHER),
        'End with "The answer is (X)", where X is the letter of your choice.',
        "Therefore, the answer is (",
    )


class RuleScorer(Scorer):
    """Only the `main` rule of a run knows each question's choices and correct answer."""

    is_costly = False

    def __init__(self, rule: Rule, main: bool) -> None:
        self._rule, self._main = rule, main
        if isinstance(rule, re.Pattern):
            flags = re.RegexFlag(rule.flags & ~re.UNICODE)
            self.described = f"regex {rule.pattern}" + (f" ({flags.name})" if flags else "")
            return
        if rule is not None:
            require_choice("outcome", rule, (*_KINDS, "length"))
        if not main and rule in (None, "choice"):
            raise FpaError(
                "a multiple choice must be the first of a run's rules; or use fpa.reextract"
            )
        self.described = rule

    def identity(self, name: str, subjects: Sequence[Subject]) -> str:
        return digest_of(self.described, self._main, _EDITION)

    def form(self, choices: Sequence[str], answer: str | None) -> AnswerForm:
        return answer_form(self._rule, *((choices, answer) if self._main else ((), None)))

    def start(self, desk: Desk) -> None:
        super().start(desk)
        form = cache(self.form)
        for each in desk.subjects:
            form(tuple(each.choices), each.answer)
        # After their reasoning, many rollouts end in the same words.
        self._extract = lru_cache(256)(lambda asked, response: form(*asked).extract(response))

    def add(self, case: Case) -> int:
        asked = tuple(case.subject.choices), case.subject.answer
        answer = self._extract(asked, case.shown.response)
        self.desk.deliver(Verdict(case, (answer or "").strip() or None))
        return 1


def described_rule(described: str | None) -> Rule:
    """The rule that a `RuleScorer` describes so."""
    if pattern := re.fullmatch(r"regex (.*?)(?: \(([A-Z|]+)\))?", described or "", re.DOTALL):
        flags = [re.RegexFlag.__members__.get(name) for name in (pattern[2] or "").split("|")]
        if None in flags:
            return re.compile(pattern[0].removeprefix("regex "))
        return re.compile(pattern[1], sum(map(int, filter(None, flags))))
    return described


def choice_label(texts: Sequence[str], answer: str) -> str | None:
    """The letter of the one choice that `answer` names. A letter in brackets is never a text."""
    choices = dict(zip(letters(len(texts)), texts, strict=False))
    letter = answer.strip(" ().").upper()
    if letter in choices and answer == f"({letter})":
        return letter
    if not (fits := {key for key, text in choices.items() if text.strip() == answer.strip()}):
        label = text_label(answer)
        fits = {key for key, text in choices.items() if text_label(text) == label}
    fits |= {letter} & choices.keys()
    return fits.pop() if len(fits) == 1 else None


def _last_match(pattern: re.Pattern[str], text: str) -> str | None:
    if not (matches := list(pattern.finditer(text))):
        return None
    return next((group for group in matches[-1].groups() if group is not None), matches[-1][0])
