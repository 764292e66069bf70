"""Finding the place of an edit in a response, and the two texts that test it."""

import re
from bisect import bisect_left
from dataclasses import dataclass
from itertools import accumulate, pairwise, takewhile
from numbers import Integral
from typing import Literal

from fpa_bayes.collection.paths.grids import written_branch
from fpa_bayes.data.sentences import split_sentences
from fpa_bayes.engines.base import Engine
from fpa_bayes.errors import FpaError
from fpa_bayes.io.runs.records import Branch, Intervention, PreparedQuestion

type Place = str | int

# A position's rollouts stand for free sampling if its branches have this much of the probability.
_NEARLY_ALL = 0.95


@dataclass(frozen=True)
class Edit:
    """`text` goes `after` a place or at a `position`, or it replaces a place; or one is deleted."""

    text: str | None = None
    after: Place | None = None
    position: int | None = None
    replace: Place | None = None
    delete: Place | None = None

    def __post_init__(self) -> None:
        places = (self.after, self.position, self.replace, self.delete)
        if sum(place is not None for place in places) != 1:
            raise FpaError(
                "give the place of the edit as one of after, position, replace or delete"
            )
        if self.delete is not None and self.text is not None:
            raise FpaError("a deletion takes no text; to put text in its place, use replace")
        if self.delete is None and not (isinstance(self.text, str) and self.text):
            raise FpaError("give the text to put in")

    @property
    def kind(self) -> Literal["insert", "replace", "delete"]:
        if self.delete is not None:
            return "delete"
        return "insert" if self.replace is None else "replace"

    def span(self, question: PreparedQuestion) -> tuple[int, int]:
        """The characters of the response that give way to the text."""
        response = question.base_response
        if self.position is not None:
            last = len(question.base_tokens or response)
            if not isinstance(self.position, Integral) or not 0 <= self.position <= last:
                raise FpaError(f"the position is {self.position!r}; the response has 0 to {last}")
            start = min(len(question.said(self.position)), len(response))
            return start, start
        if self.after is not None:
            end = _span(self.after, response)[1] if self.after != 0 else 0
            return end, end
        return _span(self.delete if self.replace is None else self.replace, response)

    def applied(
        self, question: PreparedQuestion, engine: Engine
    ) -> tuple[PreparedQuestion, Intervention]:
        """The question with the edit, and a branch for each side that is not on its grid."""
        response, (start, end), text = question.base_response, self.span(question), self.text or ""
        before, following = response[:start], response[end : end + 1]
        is_between_words = before[-1:].strip() and not following.strip()
        if self.kind == "insert" and is_between_words and re.match(r"[^\s,.;:!?)]", text):
            text = " " * before[-1].isascii() + text
        if text == response[start:end]:
            raise FpaError("the text is the same as what it replaces")
        grid = list(question.branches)
        # Starting before the edit lets its first word be tokenized with the space before it.
        row = bisect_left(grid, start, key=lambda at: len(question.said(at)))
        position = grid[max(row - 1, 0)]
        lead = len(question.said(position))

        def side(whole: str) -> Branch | int:
            at = _on_grid(whole, question)
            return (
                written_branch(whole[lead:], question, engine, is_edit=True) if at is None else at
            )

        control, edited = side(response[:end]), before + text
        if self.kind == "replace" and isinstance(control, int) and text[-1].strip():
            # So that the sides differ in the text alone, both go on after the same line break.
            edited += question.said(control)[end:]
        own = written_branch(edited[lead:], question, engine, is_edit=True) if text else None
        if own and question.room(position, own) <= 0:
            raise FpaError("the edit leaves no room to go on; raise the run's --max-tokens")
        sides = own or side(before.rstrip(" ")), control
        what = {"start": start, "end": end, "text": text, "replaced": response[start:end]}
        return question.with_edit(position, sides, kind=self.kind, **what)


def _on_grid(text: str, question: PreparedQuestion) -> int | None:
    """The position whose rollouts go on from this text, but for white space at its end."""
    grid, words = question.grid, text.rstrip()
    first = bisect_left(grid, len(words), key=lambda point: len(question.said(point.position)))
    alike = takewhile(lambda point: question.said(point.position).rstrip() == words, grid[first:])
    found = [
        point.position
        for point in alike
        if not question.base_tokens
        or sum(each.prob or 0 for each in point.branches if not each.is_forced) >= _NEARLY_ALL
    ]
    return min(found, key=lambda at: abs(len(question.said(at)) - len(text)), default=None)


def _span(place: Place | None, response: str) -> tuple[int, int]:
    """Of a quotation or a sentence's number, without the white space around it."""
    if isinstance(place, str) and place.strip():
        quoted = r"\s+".join(map(re.escape, place.split()))
        found = [match.span() for match in re.finditer(quoted, response)]
        if not found:
            raise FpaError(f"the response does not contain {place!r:.80}; quote it exactly")
        if len(found) > 1:
            raise FpaError(
                f"the response contains {place!r:.80} {len(found)} times; quote more of it, or "
                "give a sentence's number"
            )
        return found[0]
    spans = list(pairwise([0, *accumulate(map(len, split_sentences(response)))]))
    if not isinstance(place, Integral) or not 1 <= int(place) <= len(spans):
        raise FpaError(
            f"the place is {place!r}; quote the response, or give a sentence's number from 1 to "
            f"{len(spans)}"
        )
    start, end = spans[int(place) - 1]
    sentence = response[start:end]
    return end - len(sentence.lstrip()), start + len(sentence.rstrip())
