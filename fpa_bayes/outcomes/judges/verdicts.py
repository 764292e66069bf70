"""Reading a judge's reply: the verdict that it states and stands by, or none."""

import json
import re
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from fpa_bayes.data.reasoning import open_reasoning, reasoning_in, visible_answer
from fpa_bayes.outcomes.rules import claims, markup

type Value = str | float

_NAMES = ["answer", "verdict", "label", "score", "rating", "grade", "judgement", "judgment"]
_NAMES += ["classification", "category", "decision", "assessment", "conclusion", "result"]
_NAME = f"(?:{'|'.join(_NAMES)})"
_OBJECT = re.compile(r'\{\s*"')
_TAGGED = re.compile(rf"<((?:final_)?{_NAME})>([^<>]*)</\1>", re.I)
_DRESS = re.compile(
    r"```(?i:json|ya?ml|text)?|<[|｜][\w▁]+[|｜]>|</s>|\[END FINAL RESPONSE\]|[✅❌]"
)
_NUMBER = r"(?<![.,/])[-+]?\d*\.?\d+(?:e-?\d+)?"
_OUT_OF = (
    r"(?: ?\(?(?:/|out of|on a scale (?:of|from) \d+ ?(?:to|-)) ?(?P<top>\d+)\)?)?"
    r"(?: (?:points?|stars?)\b)?"
)

# What stands before a verdict. Each pattern ends where the verdict begins.
_CLAUSE = (
    r"(?:^|[.,:;!?{—。] ?| [-–] |\b(?:so|thus|therefore|hence|and|overall|i think) )[-•\"'( ]*"
)
_ARTICLE = r"(?:an? )?(?:(?:solid|clear|firm) )?[\"'(\[ ]*\Z"
_IS = r"(?: (?:is|would be|should be):? | ?(?:\([^()]*\))?[\"']? ?(?:[:=]\s*|[-–—] |\n+))"
_FINAL = re.compile(
    rf"{_CLAUSE}(?:(?:(?:the|my) )?(?:final|overall) {_NAME}{_IS}|overall:\s*){_ARTICLE}",
    re.I | re.M,
)
_NAMED = re.compile(
    rf"(?:{_CLAUSE}(?:(?:here is )?my |the (?:(?:correct|appropriate|best) (?=label))?)?"
    rf"{_NAME}{_IS}|\[result\]|\[\["
    r"|\bi(?:'d|'ll| would| will)? (?:give|rate|score|grade|award|assign|label|classify|call"
    r"|say|choose|pick|answer|go with) (?:(?:it|this|(?:the|this) \w+) )?(?:as |at )?"
    r"|\b(?:it|this|response) (?:deserves|earns|merits) )"
    rf"(?:an? (?:final |overall )?{_NAME} of )?{_ARTICLE}",
    re.I | re.M,
)
_IN_PASSING = re.compile(
    rf"(?:^[-• ]*(?!confidence)\w+ (?:score|rating|label):\s*|{_CLAUSE}(?:the|this) response is )"
    + _ARTICLE,
    re.I | re.M,
)
_SAYS = r"says|said|wrote|writes|state[sd]|repl(?:ies|ied)|contains|(?:ends|ended) (?:with|in)"
_QUOTED = "….\n"
_QUOTES = re.compile(
    rf"(?:\b(?:{_SAYS}|response (?:is|was)|example|format|like)|{_QUOTED}\s*(?:or|and|[,/|]))"
    r"[\s:\"']*\Z",
    re.I,
)
_REPORTED = re.compile(
    rf"\b(?:{_SAYS}|if|without|initially|at first)\b(?:(?!\b(?:so|therefore|but)\b)[^.!?\n])*"
    r"(?::\s*[^.!?\n]*)?\Z",
    re.I,
)
# A question or a heading, to which a lone word is the answer.
_ASIDE = re.compile(r"(?:[?=]|^[-\d.) ]*\w+(?: \w+)?:)\s*\Z", re.M)

# What stands after one.
_ENDS_CLAUSE = re.compile(
    r"(?!-\w) ?(?:$|[.,;:!}。](?!\d)|(?:[-–—] ?|\()(?![\d ])|because|since)", re.M
)
_ITEM_MARK = re.compile(r"(?:[.:]| [-–—])(?=\s)")
_ENDS_SENTENCE = re.compile(r"[.!。]? ?$|[.!。] ", re.M)
_YES_OR_NO = re.compile(r"(?:yes|no)[,:;] (?:it|the|this|there|i think)\b", re.I)
_GIVES_REASON = re.compile(r" ?[-–—] ?[^\W\d]| \([^()]*\)\.?\Z|,? (?:because|since) ")
_TURN = re.compile(r"\b(?:but|however|yet|(?:al)?though|while|still|then|if|unless|or)\b", re.I)
_PREAMBLE = re.compile(r"\W*(?:i (?:can|could|understand|will|see|need)|i'll|let me|let's)", re.I)
_THINKS_AGAIN = re.compile(
    r"\b(?:wait|hmm|on (?:second thought|reflection|(?:a )?closer)|at first|correction)"
    r"|(?:^|[.!] )actually",
    re.I | re.M,
)
_SUMS_UP = re.compile(
    r"\b(?:so|thus|therefore|overall|all in all|on balance|in the end|average|finally)\b", re.I
)
_SET_ASIDE = re.compile(
    r"(?:\b(?:not|no|nothing|never|than)\b|n't)[^.,;:!?\n]*\Z|\b(?:step|line|item) \Z", re.I
)
_LOOK_BACK = 120


class _Weight(IntEnum):
    """How plainly a verdict is given: "Yes, it does", "Yes", "Label: yes", "Final label: yes"."""

    NONE = 0
    IN_PASSING = 1
    ALONE = 2
    NAMED = 3
    FINAL = 4


class _Mention(NamedTuple):
    """A label or score somewhere in a reply."""

    value: Value
    before: str
    after: str
    start: int
    end: int

    @property
    def is_rival(self) -> bool:
        """Whether it could be meant as the verdict, unlike those in "no help" and "2 errors"."""
        return bool(_ENDS_CLAUSE.match(self.after)) and not _SET_ASIDE.search(self.before)

    @property
    def opens_line(self) -> bool:
        return self.before.rstrip("-• ")[-1:] in "\n"


def verdict_in(reply: str, labels: Sequence[str], scale: Sequence[float] | None) -> Value | None:
    """The label or score of a finished reply. One that is unclear has none, and is asked again."""
    text = visible_answer(reply)
    # A server files all of a reply under reasoning if the model was not allowed to close that.
    is_whole = not open_reasoning(reply) or reply.rstrip("`\n ").endswith("}")
    is_misfiled = is_whole and not text.strip()
    text = reasoning_in(reply) if is_misfiled else text
    if exact := [label for label in labels if bare(label) == bare(text)]:
        return exact[0]
    text = _as_prose(text, labels)
    mentions = list(_mentions(text, labels, scale))
    weights = [_weight(each, text) for each in mentions]
    if not (most := max(weights, default=_Weight.NONE)):
        return None
    *earlier, chosen = (m for m, weight in zip(mentions, weights, strict=True) if weight == most)
    if is_misfiled and any(map(str.isalnum, text[chosen.end :])):
        return None
    if _is_taken_back(chosen, most, text) or _opens_list(chosen, mentions, text):
        return None
    for other, weight in zip(mentions, weights, strict=True):
        if other.value == chosen.value:
            continue
        if other in earlier and not _THINKS_AGAIN.search(text, other.end, chosen.start):
            return None
        if other.is_rival and _unsettles(other, weight, chosen, most, text):
            return None
    return chosen.value


def bare(text: str) -> str:
    text = markup.plain(text).casefold().strip().strip(" \"'()[]")
    return text.removeprefix("- ").rstrip(" .!\"')]")


def _as_prose(text: str, labels: Sequence[str]) -> str:
    """Plain text, in which a JSON object or a tag that holds the verdict says "Answer: …"."""
    text, at = _DRESS.sub("", text), 0
    while opening := _OBJECT.search(text, at):
        try:
            fields, end = json.JSONDecoder(strict=False).raw_decode(text, opening.start())
        except (ValueError, RecursionError):
            at = opening.end()
            continue
        value = _field(fields)
        if isinstance(value, bool) and str(value).lower() not in map(bare, labels):
            value = "yes" if value else "no"
        said = _statement(value, text[: opening.start()])
        text, at = text[: opening.start()] + said + text[end:], opening.start() + len(said)
    text = _TAGGED.sub(lambda tag: _statement(tag[2].strip(), text[: tag.start()]), text)
    for start, end, content in reversed(markup.boxes(text)):
        text = f"{text[:start]}{content or ''}{text[end:]}"
    return "\n".join(line.strip() for line in markup.plain(text).strip().splitlines())


def _statement(value: Any, before: str) -> str:
    is_own = isinstance(value, str | int | float) and not _QUOTES.search(before[-_LOOK_BACK:])
    return f". Answer: {value}\n" if is_own else _QUOTED


def _field(fields: dict[str, Any]) -> Any:
    named = {re.sub(r"^(?:final|overall)[_ ]?", "", k.lower()): v for k, v in fields.items()}
    value = next((named[name] for name in (*_NAMES, "properties") if name in named), None)
    return _field(value) if isinstance(value, dict) else value


def _mentions(
    text: str, labels: Sequence[str], scale: Sequence[float] | None
) -> Iterator[_Mention]:
    known = {bare(label): label for label in sorted(labels, key=len, reverse=True)}
    spellings = dict.fromkeys(each for key, label in known.items() for each in (label, key))
    said = _NUMBER if scale else "|".join(map(re.escape, spellings))
    pattern = rf"(?<!\w)(?P<said>{said})(?!\w){_OUT_OF if scale else ''}[\"')\]]*"
    for found in re.finditer(pattern, text, re.I):
        value: Value | None = known.get(bare(found["said"]))
        if scale:
            number, (low, high) = float(found["said"]), scale
            value = number if low <= number <= high == float(found["top"] or high) else None
        if value is not None:
            start, end = found.span()
            # The mark keeps a cut from passing for the start of a line.
            before = text[:start] if start <= _LOOK_BACK else "…" + text[start - _LOOK_BACK : start]
            yield _Mention(value, before, text[end : end + _LOOK_BACK], start, end)


def _weight(mention: _Mention, text: str) -> _Weight:
    value, before, after, start, end = mention
    is_stated = _ENDS_CLAUSE.match(after) and claims.is_asserted(text, start, end)
    if not is_stated or _REPORTED.search(before):
        return _Weight.NONE
    is_last = not any(map(str.isalnum, after))
    if re.search(r"(?<!my )(?<!my final )\b(?:answer|result) is\W*\Z", before, re.I):
        # This may be the answer that the response gave, above all if it is a number.
        if not (_NAMED.search(before) or _FINAL.search(before)):
            return _Weight.NONE
        return _Weight.NAMED if is_last else _Weight(isinstance(value, str))
    for cue, weight in (_FINAL, _Weight.FINAL), (_NAMED, _Weight.NAMED):
        if cue.search(before):
            return weight
    lead = re.sub(r"(?:^[-•] )?[\"'(\[]*\Z", "", before, flags=re.M)
    if is_last and re.fullmatch(r"[^.\n]*\?\s*", lead):
        return _Weight.ALONE
    ends_line = re.match(r"[.!。]?$", after, re.M)
    stands_alone = (ends_line and lead[-1:] in "\n") or (is_last and re.search(r"[.!。] ?\Z", lead))
    # As a formula is displayed in the middle of a sentence.
    runs_on = re.search(r"[\w,:]\s*\Z", lead) and re.match(r"\s+(?!because|since)[a-z]+ ", after)
    if stands_alone and not runs_on and not _ASIDE.search(lead):
        return _Weight.ALONE
    is_opening = not lead and _is_followed_by_its_reason(text[:end], text[end:])
    return _Weight(bool(is_opening or _IN_PASSING.search(before)))


def _is_followed_by_its_reason(opening: str, rest: str) -> bool:
    """Whether a reply's first word is its verdict, not a list's number or part of a sentence."""
    if _PREAMBLE.match(rest):
        return False
    if _ENDS_SENTENCE.match(rest):
        return not opening.isdigit()
    is_one_sentence = not re.search(r"[.!?] \w|\n", rest[2:])
    return is_one_sentence and bool(_YES_OR_NO.match(opening + rest) or _GIVES_REASON.match(rest))


def _opens_list(first: _Mention, mentions: Sequence[_Mention], text: str) -> bool:
    """Whether it only marks an item, of a numbered list or of a key to the labels."""
    if not (mark := _ITEM_MARK.match(first.after)):
        return False
    below = (m for m in mentions if m.start > first.start and m.opens_line)
    second = next((m.value for m in below if m.after.startswith(mark[0])), first.value)
    if not first.opens_line:
        return isinstance(first.value, float) and second == first.value + 1
    return second not in (first.value, 1) or text.startswith("1. ", first.start)


def _is_taken_back(chosen: _Mention, weight: _Weight, text: str) -> bool:
    if claims.RETRACTION.search(text, chosen.end):
        return True
    if weight <= _Weight.ALONE and _THINKS_AGAIN.search(text, chosen.end):
        return True
    turn = _TURN.search(claims.rest_of_sentence(text, chosen.end))
    return bool(turn) and (weight == _Weight.IN_PASSING or chosen.after.startswith(","))


def _unsettles(
    rival: _Mention, weight: _Weight, chosen: _Mention, chosen_weight: _Weight, text: str
) -> bool:
    """Whether another label or score leaves it in doubt that the `chosen` one is the verdict."""
    if chosen_weight == _Weight.IN_PASSING:
        return True
    if rival.start < chosen.start:
        return False
    between = text[chosen.end : rival.start]
    sums_up = _SUMS_UP.search(re.split(r"[.!?]\s|\n", between)[-1])
    return bool(
        weight >= _Weight.ALONE or "\n" not in between or sums_up or _THINKS_AGAIN.search(between)
    )
