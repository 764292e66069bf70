"""Where sentences start."""

import warnings
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np


def split_sentences(text: str) -> list[str]:
    """The sentence grid's pieces, which rejoin to `text`."""
    starts = [len(text[:start].rstrip(" ")) for start in sentence_starts(list(text))]
    return [text[start:end] for start, end in pairwise([*starts, len(text)]) if end > start]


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
