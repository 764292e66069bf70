"""What was typed as a truth: one of the outcome's labels, or a number."""

import json
import math
import string
from collections.abc import Callable, Iterable
from contextlib import suppress
from decimal import Decimal
from difflib import get_close_matches
from functools import cache

import xarray as xr

from fpa_bayes.data.named_outcomes import is_numeric, outcome_info
from fpa_bayes.data.questions import Datasets
from fpa_bayes.data.schema import NOT_ANSWERS, OTHER
from fpa_bayes.data.scorers import Asked, scorer_noun, scorer_of
from fpa_bayes.errors import FpaError
from fpa_bayes.io.tables.cells import GROUPED, NUMBER, shown, trimmed

NEW = "new:"
_SYNONYMS = (("yes", "y", "true", "1"), ("no", "n", "false", "0"))
_MOST_LISTED = 30


class Truths:
    """Those that one question's outcome can have. `elsewhere` are the other questions' labels."""

    def __init__(self, data: xr.Dataset, elsewhere: Iterable[str]) -> None:
        self._info, self._is_number = outcome_info(data), is_numeric(data)
        scorer = scorer_of(data)
        options = json.loads(data.attrs.get("choices", "[]")) if scorer == "choice" else []
        self._options = dict(zip(string.ascii_uppercase, map(str.strip, options), strict=False))
        replies = judge.replies if (judge := Asked.of(scorer)) else self._options
        self._meanings = replies if isinstance(replies, dict) else {}
        self._is_rule = scorer_noun(data) == "rule"
        own = [*self._info.labels, self._info.base, self._info.correct]
        own += () if self._is_rule else elsewhere
        labels = self._meanings or dict.fromkeys(str(each) for each in own if each is not None)
        self.labels = [label for label in labels if label not in NOT_ANSWERS]
        self._known = [*self.labels, *NOT_ANSWERS]
        self.unmarked: list[str] = []

    @property
    def allowed(self) -> str:
        """For a labeller. It does not tell which answers this question got."""
        if self._is_number:
            ends = zip(("from", "up to"), self._info.bounds, strict=True)
            return "a number" + "".join(f" {w} {end:g}" for w, end in ends if end is not None)
        none = f"{OTHER} (if it has none)"
        if self._meanings:
            told = (
                f"{label} ({text})" if text else label for label, text in self._meanings.items()
            )
            return " | ".join([*told, none])
        is_listed = not self._is_rule and 1 < len(self.labels) <= _MOST_LISTED
        return " | ".join([*(sorted(self.labels) if is_listed else ["the value itself"]), none])

    def has(self, text: str) -> bool:
        return self._label(text) is not None

    def read(self, text: str, decimal_comma: bool, times: int = 0) -> str | float:
        """A new label must be marked so, or else be a number, or be typed several `times`."""
        # An apostrophe keeps a spreadsheet from evaluating a cell.
        if self._is_number:
            return self._number(text.removeprefix("'"), decimal_comma)
        is_new = text.casefold().startswith(NEW) and not self._meanings
        typed = trimmed(text[len(NEW) :]) if is_new else text
        if (label := self._label(typed) or self._label(typed.removeprefix("'"))) is not None:
            return label
        is_meant = times > 1 and text[0].isalpha() and not self._is_near(text)
        is_meant |= times > 0 and bool(NUMBER.fullmatch(text)) and self._are_numbers
        if typed and not self._meanings and (is_new or is_meant):
            self._known.append(typed)
            self.unmarked += [] if is_new else [typed]
            return typed
        listed = ", ".join([*self.labels[:_MOST_LISTED], OTHER])
        more = "" if self._meanings else f". If it is no slip, write {f'{NEW} {text}'!r}"
        raise FpaError(f"{shown(text)} is none of the labels {listed}{more}")

    @property
    def _are_numbers(self) -> bool:
        return any(map(NUMBER.fullmatch, self.labels))

    def _is_near(self, text: str) -> bool:
        known, plain = list(map(_plain, self._known)), _plain(text)
        return bool(get_close_matches(plain, known)) or sorted(plain) in map(sorted, known)

    def _label(self, text: str) -> str | None:
        if text in self._known:
            return text
        plain = _plain(text)
        fits = {label for label in self._known if _plain(label) == plain}
        fits = fits or {key for key, option in self._options.items() if _plain(option) == plain}
        if not fits and len(self.labels) <= 2:
            words = next((each for each in _SYNONYMS if plain in each), ())
            fits = {label for label in self.labels if _plain(label) in words}
        return fits.pop() if len(fits) == 1 else None

    def _number(self, text: str, decimal_comma: bool) -> float:
        if text.casefold() == OTHER.casefold():
            return math.nan
        if not NUMBER.fullmatch(text):
            raise FpaError(f"{shown(text)} is not {self.allowed}")
        low, high = self._info.bounds
        is_small = high is not None and high < 1000
        if GROUPED.fullmatch(text) and ("," in text) != decimal_comma and not is_small:
            raise FpaError(f"{text} may hold a thousands separator; write it without one")
        number = float(text.replace(",", "."))
        if number < (-1e300 if low is None else low) or number > (1e300 if high is None else high):
            raise FpaError(f"{text} is not {self.allowed}")
        return number


def truths_of(named: Datasets) -> Callable[[str], Truths]:
    """Those of each question, by its name."""
    seen = dict.fromkeys(label for data in named.values() for label in outcome_info(data).labels)
    return cache(lambda name: Truths(named[name], seen))


def _plain(text: str) -> str:
    """The same for spellings that differ in case, spaces, a full stop or a number's form."""
    text = " ".join(text.casefold().split()).removesuffix(".")
    if NUMBER.fullmatch(text) and not ("," in text and GROUPED.fullmatch(text)):
        with suppress(ArithmeticError):
            return str(Decimal(text.replace(",", ".")).normalize())
    return text
