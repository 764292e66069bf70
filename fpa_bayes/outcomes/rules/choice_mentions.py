"""Recognise the mention of an option, by its letter or its text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice, product
from string import ascii_uppercase

from fpa_bayes.outcomes.rules.markup import plain

_FILLER = re.compile(
    r"(?:[\s:=>\"'→⇒–—,]|-(?=\s)|\.\.\.|(?:therefore|thus|then|hence|clearly|definitely|indeed"
    r"|actually|obviously|simply|still|again|certainly|probably|most likely|likely|in fact"
    r"|really|of course|as follows|going to be)\b)*",
    re.IGNORECASE,
)
_NOUN = re.compile(r"(?:(?:the )?(?:option|choice|letter|answer)\b|选项)[ :\"']*", re.IGNORECASE)
_MARKED = re.compile(r"[(\[{<]{1,2} ?([A-Za-z]{1,2})\.? ?[)\]}>]\]?|([A-Za-z]|[A-Z]{2})\)")
_BARE = re.compile(r"([A-Z]{1,2}|[a-z])(?![A-Za-z0-9]|[-.'+^]\w|[+#(])")
_GAP = re.compile(r"(?:[ .:,=\"'(–—]|- )*")
_CLAUSE_ENDS = re.compile(
    r"[\"']?(?: ?(?:$|[\n.,;:!?)}\]/&|<–—。、]|[^\x00-\u2e7f]|[✓✔✅])| [-(\[\"]"
    r"| (?:because|since|as|which|and|or|but|so|given|due|with|based|after|here|though|although"
    r"|not|rather|instead|for|if|unless|only|when|i think|i believe|is|was|seems|would|must)\b)",
    re.IGNORECASE,
)
TRUTHS = {"true": "yes", "false": "no"}
_YES_OR_NO = {
    word: re.compile(rf"(?:{word}|{same})(?![-']?\w)", re.IGNORECASE)
    for same, word in TRUTHS.items()
}


def letters(count: int) -> list[str]:
    """A, B, …, Z, AA, AB, …"""
    pairs = map("".join, product(ascii_uppercase, repeat=2))
    return list(islice(chain(ascii_uppercase, pairs), count))


@dataclass(frozen=True)
class Mention:
    """`letter` is None for one that is out of range, or that two options could fit."""

    letter: str | None
    start: int
    end: int
    by_letter: bool = True


class Choices:
    def __init__(self, choices: Sequence[str]) -> None:
        self.letters = letters(len(choices))
        # Room for two options, as in "Option (A) London and option (B) Paris".
        self.longest_mention = 2 * max((len(str(choice)) for choice in choices), default=0) + 40
        patterns = zip(self.letters, map(_text_pattern, map(str, choices)), strict=True)
        self._texts = {letter: pattern for letter, pattern in patterns if pattern}
        if sorted(words := [str(choice).lower() for choice in choices]) == ["no", "yes"]:
            self._texts = dict(zip(self.letters, map(_YES_OR_NO.__getitem__, words), strict=True))

    def at(self, text: str, start: int) -> Mention | None:
        """The option that `text` names at `start`, after any filler words."""
        if (named := self._text_at(text, start + text.startswith(" ", start))) is None:
            start = _skip(_FILLER, text, start)
            named = self._text_at(text, start)
        if named and not _CLAUSE_ENDS.match(text, named.end):
            named = None
        lettered = self._letter_at(text, start, _skip(_NOUN, text, _skip(_FILLER, text, start)))
        if named and lettered and named.end == lettered.end:
            # An option's text may itself be a letter, as with blood groups.
            is_clear = lettered.letter in (None, named.letter)
            return named if is_clear else Mention(None, start, named.end)
        if named and (not lettered or named.end > lettered.end):
            return self._with_letter(text, named)
        return lettered

    def _letter_at(self, text: str, start: int, at: int) -> Mention | None:
        found = (marked := _MARKED.match(text, at)) or _BARE.match(text, at)
        if not found:
            return None
        written = found[found.lastindex or 0]
        letter = written.upper() if written.upper() in self.letters else None
        if letter is None and len(written) > 1:
            return None
        gap = _skip(_GAP, text, found.end())
        named = self._text_at(text, gap, prefer=letter)
        is_label = marked or written.isupper() or text.startswith(".", found.end())
        if named and named.letter == letter and is_label:
            closed = "(" in text[found.end() : gap] and text.startswith(")", named.end)
            return Mention(letter, start, named.end + closed)
        if not marked:
            sentence_end = re.compile(r"[.!\"']|\s*\Z" if written != "a" else r"[.!\"']|\n")
            ends = _CLAUSE_ENDS if written.isupper() else sentence_end
            after_colon = text[:at].rstrip().endswith(":") and not text[found.end() :].strip()
            if not ends.match(text, found.end()) and not after_colon:
                return None
        if named and re.compile(r"\)?\.? ?(?:\n|\Z)|\)?\. ").match(text, named.end):
            return Mention(None, start, named.end)
        return Mention(letter, start, found.end())

    def _with_letter(self, text: str, named: Mention) -> Mention:
        """Take in the letter of "Paris (B)", which must agree."""
        marked = _MARKED.match(text, _skip(re.compile(r",? ?"), text, named.end))
        if not marked or (letter := marked[marked.lastindex or 0].upper()) not in self.letters:
            return named
        agrees = named.letter in (None, letter)
        return Mention(letter if agrees else None, named.start, marked.end())

    def _text_at(self, text: str, start: int, prefer: str | None = None) -> Mention | None:
        ends = {
            letter: found.end()
            for letter, pattern in self._texts.items()
            if (found := pattern.match(text, start))
        }
        if not ends:
            return None
        end = max(ends.values())
        longest = [letter for letter in ends if ends[letter] == end]
        letter = prefer if prefer in longest else longest[0] if len(longest) == 1 else None
        return Mention(letter, start, end, by_letter=False)


def _skip(pattern: re.Pattern[str], text: str, start: int) -> int:
    found = pattern.match(text, start)
    return found.end() if found else start


def _text_pattern(choice: str) -> re.Pattern[str] | None:
    words = plain(choice).strip().rstrip(".").split()
    if len(words) > 1 and words[0].lower() in ("a", "an", "the"):
        words = words[1:]
    if not words:
        return None
    body = r"\s+".join(map(re.escape, words))
    # 9.1 is not the start of 9.11, nor 1 of 1/2.
    return re.compile(rf"(?:(?:an?|the) )?{body}(?![A-Za-z0-9]|[.,/:^]\d|[-']\w)", re.IGNORECASE)
