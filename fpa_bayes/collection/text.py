"""Between token ids and text, where a token may be half a character."""

import warnings
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from fpa_bayes.engines.base import Tokenizer, Tokens
from fpa_bayes.errors import FpaError

BROKEN = "\ufffd"
_MOST_TOKENS_IN_A_CHARACTER = 4
_ROUND_TRIP = "a b\nc"


def check_round_trip(tokenizer: Tokenizer) -> None:
    [decoded] = tokenizer.decode([tokenizer.encode(_ROUND_TRIP)])
    if decoded.removeprefix(" ") != _ROUND_TRIP:
        raise FpaError(
            f"the tokenizer turns {_ROUND_TRIP!r} into {decoded!r}, so answers could not be read; "
            "try another version of transformers, or another tokenizer"
        )


class Pieces:
    """The text that each token of a path adds. A split character goes to its last token."""

    def __init__(self, tokenizer: Tokenizer, prompt: Tokens, path: Tokens) -> None:
        self._tokenizer = tokenizer
        self._decoded: dict[Tokens, str] = {}
        # For each token: the last whole piece before it, and that plus any unfinished character.
        self._contexts: list[tuple[Tokens, Tokens]] = []
        self.texts: list[str] = []
        self._fetch([path[i : i + n] for i in range(len(path)) for n in (1, 2)])
        whole = context = prompt[-_MOST_TOKENS_IN_A_CHARACTER:]
        for position, token in enumerate(path):
            self._contexts.append((whole, context))
            [text] = self.added([(position, (token,))])
            context += (token,)
            if text.endswith(BROKEN) and position < len(path) - 1:
                self.texts.append("")
            else:
                self.texts.append(text)
                whole = context = context[len(whole) :]

    def added(self, branches: Sequence[tuple[int, Tokens]]) -> list[str]:
        """For each (position, tokens), what those tokens add to the pieces before the position."""
        pairs = [(self._contexts[at][0], self._contexts[at][1] + ids) for at, ids in branches]
        self._fetch([window for pair in pairs for window in pair])
        return [self._decoded[after][len(self._decoded[before]) :] for before, after in pairs]

    def _fetch(self, windows: Sequence[Tokens]) -> None:
        if new := [window for window in dict.fromkeys(windows) if window not in self._decoded]:
            self._decoded.update(zip(new, self._tokenizer.decode(new), strict=True))


def encode_continuation(tokenizer: Tokenizer, text: str | Tokens) -> Tokens:
    """The tokens of text that follows other text, so without the space some tokenizers prepend."""
    if not isinstance(text, str):
        return text
    for anchor in ("\n", "="):
        start, both = tokenizer.encode(anchor), tokenizer.encode(anchor + text)
        if both[: len(start)] == start:
            return both[len(start) :]
    return tokenizer.encode(text)


def sentence_starts(pieces: Sequence[str]) -> list[int]:
    """The position of the token that holds each sentence's first character."""
    with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
        import pysbd

    text = "".join(pieces)
    ends = np.array(list(accumulate(map(len, pieces))))
    segmenter = pysbd.Segmenter(language="en", clean=False)
    starts, line_start = {0}, 0
    # By line, since pysbd is quadratic. Its spans can be off, so each sentence is looked up.
    for line in text.split("\n"):
        offsets, cursor = [len(line) - len(line.lstrip())], 0
        for sentence in filter(None, map(str.strip, segmenter.segment(line))):
            if (found := line.find(sentence, cursor)) >= 0:
                offsets.append(found)
                cursor = found + len(sentence)
        for offset in offsets if line.strip() else ():
            position = int(np.searchsorted(ends, line_start + offset, side="right"))
            while position and not pieces[position - 1]:
                position -= 1
            starts.add(position)
        line_start += len(line) + 1
    return sorted(starts)
