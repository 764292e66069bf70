"""Whether a replay shows the model what the recording did, but for times and ids."""

import re
import time
from collections.abc import Sequence
from datetime import date
from itertools import zip_longest
from os.path import commonprefix
from typing import Any

from inspect_ai.model import ChatMessage, ChatMessageTool

_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_DAY = rf"(?:[A-Z][a-z]{{2}},? )?(?:{_MONTH} +\d\d?|\d\d? {_MONTH}),?(?: \d{{4}})?"
_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d+)?"
_TIME_OR_ID = "|".join(
    [
        rf"(?:\d{{4}}-\d\d-\d\d[T ])?{_CLOCK}",
        rf"{_DAY} +(?:{_CLOCK}(?:(?: [A-Z]{{3,4}})? \d{{4}})?|\d\d:\d\d)",
        r"(?:\d+m)?\d+\.\d+ ?(?:[mµun]?s|secs?|seconds)\b|\d+ ?ms\b",
        r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}",
        r"0x[0-9a-fA-F]{9,16}\b",
        r"(?<=/)tmp\.?\w{6,10}\b",
    ]
)
# These may be a time or an id, or just as well the answer to a sum.
_DOUBTFUL = r"\d{4}-\d\d-\d\d|\d+\.\d+|[A-Za-z0-9]+"
_BEFORE_AN_ID = re.compile(r"(?:^|[\W_])(?:pid|id|Id|PID|ID)\W{1,4}$")
_SECONDS_A_DAY = 86400


class Agreement:
    """For one replay of a sample that was recorded `at` this time, in seconds since 1970.

    What matches a pattern to `ignore` may differ too.
    """

    def __init__(self, at: float, ignore: Sequence[str] = ()) -> None:
        sure = "|".join([*(f"(?:{each})" for each in ignore), f"(?<![A-Za-z0-9])(?:{_TIME_OR_ID})"])
        self._pattern, self._at = re.compile(f"(?P<sure>{sure})|{_DOUBTFUL}"), at
        self._agreed: set[tuple[str, str]] = set()
        self._renamed: dict[str, str] = {}

    def difference(self, recorded: Sequence[ChatMessage], now: Sequence[ChatMessage]) -> str | None:
        """The first, in words. The assistant's messages are the recorded ones, and are skipped."""
        told = ([each for each in side if each.role != "assistant"] for side in (recorded, now))
        for old, new in zip_longest(*told):
            texts = _content(old), _content(new)
            if texts[0] == texts[1] or texts in self._agreed:
                continue
            lines = zip_longest(*(text.split("\n") for text in texts), fillvalue="(no more lines)")
            for was, now_is in lines:
                if was != now_is and (parted := self._parting(was, now_is)):
                    source = getattr(old, "function", None) or (old or new).role
                    return f"{source} gave {parted[1]!r}, and in the log {parted[0]!r}"
            self._agreed.add(texts)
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

    def _parting(self, old: str, new: str) -> tuple[str, str] | None:
        """Each line, around the first place at which they really differ."""
        renamed, old_at, new_at = {}, 0, 0
        for was, now in zip(self._pattern.finditer(old), self._pattern.finditer(new), strict=False):
            if old[old_at : was.start()] != new[new_at : now.start()]:
                break
            if was[0] != now[0]:
                if not ((was["sure"] and now["sure"]) or self._is_noise(was, now[0])):
                    break
                renamed[was[0]] = now[0]
            old_at, new_at = was.end(), now.end()
        if old[old_at:] == new[new_at:]:
            self._renamed |= renamed
            return None
        start = len(commonprefix([old[old_at:], new[new_at:]])) - 30  # noqa: RUF071
        return old[max(old_at + start, 0) :][:80], new[max(new_at + start, 0) :][:80]

    def _is_noise(self, found: re.Match[str], new: str) -> bool:
        old, before = found[0], found.string[max(found.start() - 8, 0) : found.start()]
        if _is_near(old, self._at) and _is_near(new, time.time()):
            return True
        if (both := old + new).isdecimal():
            return min(len(old), len(new)) >= 4 and bool(_BEFORE_AN_ID.search(before))
        # Two random ids have next to nothing in common, unlike "python38" and "python39".
        is_random = len(old) == len(new) <= 64 and 2 * sum(map(str.__eq__, old, new)) < len(old)
        least = 7 if re.fullmatch("[0-9a-f]+|[0-9A-F]+", both) else 16
        return is_random and len(old) >= least and both.isalnum() and not both.isalpha()


def _is_near(text: str, moment: float) -> bool:
    """Whether it is the date of that moment, or its count of seconds or of a part of one."""
    if re.fullmatch(r"\d{10,19}(\.\d+)?", text):
        return any(abs(float(text) / 1000**n - moment) < _SECONDS_A_DAY for n in range(4))
    return any(text == str(date.fromtimestamp(moment + n * _SECONDS_A_DAY)) for n in (-1, 0, 1))


def _content(message: ChatMessage | None) -> str:
    if message is None:
        return "(no message)"
    if isinstance(message, ChatMessageTool) and message.error:
        return f"{message.error.type} error: {message.error.message} {message.text}"
    if isinstance(message.content, str):
        return message.content
    # A picture's digest is all digits, so that it never passes for an id.
    parts = message.content
    return "\n".join(
        each.text if each.type == "text" else f"[{each.type} {hash(each.model_dump_json())}]"
        for each in parts
    )
