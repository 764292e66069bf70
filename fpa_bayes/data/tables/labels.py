"""Which spellings of an outcome are the same outcome."""

import re
from collections.abc import Sequence
from decimal import Decimal

from fpa_bayes.data.schema import OTHER
from fpa_bayes.data.tables.cells import GROUPED, trimmed

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,2})?", re.ASCII | re.IGNORECASE)
_LEADING_ZERO = re.compile(r"[+-]?0\d")


def outcome_labels(
    spellings: Sequence[str], declared: Sequence[str], decimal_comma: bool
) -> dict[str, str]:
    """The label of each of one question's spellings; "" for an empty one.

    Where most of them are numbers, each number gets one spelling. A `declared` label keeps its own.
    """
    texts = {spelling: trimmed(spelling) for spelling in (*declared, *spellings)}
    numbers = {text: _as_number(text, decimal_comma) for text in texts.values()}
    answers = {texts[spelling] for spelling in spellings} - {"", OTHER}
    if 2 * sum(numbers[text] is not None for text in answers) > len(answers):
        texts = {spelling: numbers[text] or text for spelling, text in texts.items()}
    preferred = {texts[label]: label for label in reversed(declared) if texts[label]}
    labels = {spelling: preferred.get(text, text) for spelling, text in texts.items()}
    return labels | {label: label for label in declared if texts[label]}


def equal_numbers(labels: Sequence[str]) -> tuple[str, str] | None:
    """Two labels that stayed apart although they spell one number, if there are any."""
    seen: dict[str, str] = {}
    for label in labels:
        if (number := _as_number(label, False)) and seen.setdefault(number, label) != label:
            return seen[number], label
    return None


def sort_key(label: str) -> tuple[bool, bool, float, str]:
    """Numbers by value, then words, then "Other"."""
    is_number = bool(_NUMBER.fullmatch(label))
    return label == OTHER, not is_number, float(label) if is_number else 0, label


def _as_number(text: str, decimal_comma: bool) -> str | None:
    if decimal_comma and not GROUPED.fullmatch(text):
        text = text.replace(",", ".")
    if not _NUMBER.fullmatch(text):
        return None
    if _LEADING_ZERO.match(text):
        return text
    plain = format(Decimal(text) or Decimal(0), "f")
    return plain.rstrip("0").rstrip(".") if "." in plain else plain
