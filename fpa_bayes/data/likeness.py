"""What "the same result" means, for replays and for luck: the same but for times and ids."""

import re
import time
from collections.abc import Sequence
from datetime import date
from itertools import zip_longest
from os.path import commonprefix
from typing import Any

_MONTHS = "Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec"
_DAY = rf"(?:[A-Z][a-z]{{2}},? )?(?:(?:{_MONTHS}) +\d\d?|\d\d? (?:{_MONTHS})),?(?: \d{{4}})?"
_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d+)?"
_UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_KINDS = {
    "date": rf"\d{{4}}-\d\d-\d\d(?:[T ]{_CLOCK})?"
    rf"|{_DAY} +(?:{_CLOCK}(?:(?: [A-Z]{{3,4}})? \d{{4}})?|\d\d:\d\d)",
    "time": rf"{_CLOCK}|\d+ ?ms\b"
    r"|(?:\d+m)?\d+\.\d+ ?(?:[mµun]?s|secs?|seconds)\b(?: \(\d+:\d\d:\d\d\))?",
    "address": r"0x[0-9a-fA-F]{9,16}\b",
    "id": rf"{_UUID}|(?<=/)tmp\.?\w{{6,10}}\b",
}
# These may be a time or an id, or just as well the answer to a sum.
_DOUBTFUL = r"\d+\.\d+|[A-Za-z0-9]+"
_WORD = re.compile(rf"{_UUID}|[A-Za-z0-9]{{4,}}")
_BEFORE_AN_ID = re.compile(r"(?:^|[\W_])(?:(?:pid|id|Id|PID|ID)\W{1,4}|(?:call|toolu|req|msg)_)$")
_BEFORE_A_DURATION = re.compile(
    r"(?:elapsed\w*|(?:duration|latency|took|time)_?[mun]s)\W{1,4}$", re.IGNORECASE
)
_SECONDS_A_DAY = 86400


class Likeness:
    """Compares texts, in their order, with those recorded `at` this time, if that is known.

    What matches a pattern to `ignore` may differ too.
    """

    def __init__(self, at: float | None = None, ignore: Sequence[str] = ()) -> None:
        own = "|".join(f"(?:{each})" for each in ignore) or "(?!)"
        kinds = "|".join(f"(?P<_{kind}>{each})" for kind, each in _KINDS.items())
        self._pattern = re.compile(f"(?P<_ignored>{own})|(?<![A-Za-z0-9])(?:{kinds})|{_DOUBTFUL}")
        self._agreed: set[tuple[str, str]] = set()
        self._renamed: dict[str, str] = {}
        self._at, self._old_words, self._new_words = at, set[str](), set[str]()

    def parting(self, old: str, new: str) -> tuple[str, str] | None:
        """A line of each, around the first place at which they really differ."""
        if (old, new) in self._agreed:
            return None
        before = self._renamed.copy(), self._old_words.copy(), self._new_words.copy()
        lines = zip_longest(old.split("\n"), new.split("\n"), fillvalue="(no more lines)")
        for was, now in [(old, new)] if old == new else lines:
            if was == now:
                self._saw(was, now)
            elif parted := self._parting(was, now):
                # They may be texts that don't belong together, which say nothing of ids.
                self._renamed, self._old_words, self._new_words = before
                return parted
        self._agreed.add((old, new))
        return None

    def renamed(self, value: Any) -> Any:
        """A recorded call's arguments, with the ids that this replay's tools gave."""
        if isinstance(value, dict):
            return {name: self.renamed(each) for name, each in value.items()}
        if isinstance(value, list):
            return list(map(self.renamed, value))
        if isinstance(value, str) and self._renamed:
            return self._pattern.sub(lambda found: self._renamed.get(found[0], found[0]), value)
        if type(value) is int and (new := self._renamed.get(str(value), "")).isdecimal():
            return int(new)
        return value

    def _saw(self, old: str, new: str) -> None:
        self._old_words.update(_WORD.findall(old))
        self._new_words.update(_WORD.findall(new))

    def _parting(self, old: str, new: str) -> tuple[str, str] | None:
        old_at = new_at = 0
        for was, now in zip(self._pattern.finditer(old), self._pattern.finditer(new), strict=False):
            if old[old_at : was.start()] != new[new_at : now.start()]:
                break
            # A bare number is not renamed, since a recorded call may hold it for another reason.
            if was[0] != now[0] and not (_is_duration(was) and _is_duration(now)):
                if not (self._is_passing(was, now) or self._is_fresh_id(was, now)):
                    break
                self._renamed[was[0]] = now[0]
            self._saw(was[0], now[0])
            old_at, new_at = was.end(), now.end()
        if old[old_at:] == new[new_at:]:
            return None
        start = len(commonprefix([old[old_at:], new[new_at:]])) - 30  # noqa: RUF071
        return old[max(old_at + start, 0) :][:80], new[max(new_at + start, 0) :][:80]

    def _is_passing(self, was: re.Match[str], now: re.Match[str]) -> bool:
        """Whether both are the time of their run, or how long it took, or else of no meaning."""
        if was.lastgroup == now.lastgroup and was.lastgroup in ("_ignored", "_time", "_address"):
            return True
        return _is_near(now, time.time()) and _is_near(was, self._at)

    def _is_fresh_id(self, was: re.Match[str], now: re.Match[str]) -> bool:
        """One that was seen before names a thing, which must then be the same thing."""
        old, new = was[0], now[0]
        if old in self._old_words or new in self._new_words:
            return self._renamed.get(old) == new
        if was["_id"] and now["_id"]:
            return True
        is_named = _follows(was, _BEFORE_AN_ID)
        if (both := old + new).isdecimal():
            return min(len(old), len(new)) >= 4 and is_named
        # Two random ids have next to nothing in common, unlike "python38" and "python39".
        is_random = len(old) == len(new) <= 64 and 2 * sum(map(str.__eq__, old, new)) < len(old)
        least = 7 if is_named or re.fullmatch("[0-9a-f]+|[0-9A-F]+", both) else 16
        return is_random and len(old) >= least and both.isalnum() and not both.isalpha()


def _follows(found: re.Match[str], pattern: re.Pattern[str]) -> bool:
    return bool(pattern.search(found.string[max(found.start() - 24, 0) : found.start()]))


def _is_duration(found: re.Match[str]) -> bool:
    return found[0].replace(".", "").isdecimal() and _follows(found, _BEFORE_A_DURATION)


def _is_near(found: re.Match[str], moment: float | None) -> bool:
    """Whether it is that moment's date, or its count of seconds or of a part of one."""
    text = found[0]
    is_count = bool(re.fullmatch(r"\d{10,19}(\.\d+)?", text))
    if moment is None or not (is_count or found["_date"]):
        return is_count or bool(found["_date"])
    if is_count:
        return any(abs(float(text) / 1000**n - moment) < _SECONDS_A_DAY for n in range(4))
    numbers = set(map(int, re.findall(r"\d+", re.sub(r"\d\d:[\d:.,]+", "", text))))
    return any(
        text.startswith(str(day))
        or (_MONTHS.split("|")[day.month - 1] in text and numbers - {day.year} == {day.day})
        for day in (date.fromtimestamp(moment + n * _SECONDS_A_DAY) for n in (-1, 0, 1))
    )
