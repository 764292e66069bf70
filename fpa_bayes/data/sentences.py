"""Where sentences start."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

# Each is bounded, so that a mark that is never closed cannot swallow the text after it.
_DISPLAY = (
    r"(?<!\\)\\\[(?:(?!(?<!\\)\\\[).){0,2000}?\\\]|\$\$(?:(?!\n\n[A-Z][a-z]+ ).){1,2000}?\$\$"
    r"|\\begin\{(?P<name>[a-z]+\*?)\}.{0,2000}?\\end\{(?P=name)\}"
)
_INLINE = (
    r"\\\((?:(?!\\\(|\n\n).){0,400}?\\\)|`[^`\n]{1,200}`"
    r"|(?<!\\)\$(?:\\text\{[^{}\n]*\}"
    r"|(?!(?<![\\a-z])[a-z]{2,} [a-z]{2}|[.!?] [A-Z][a-z])[^$\n]){1,400}+\$(?!\d)"
)
_UNBROKEN = re.compile(rf"(?P<display>{_DISPLAY})|{_INLINE}", re.DOTALL)
_CLOSERS = r"(?:[\"'”’»)\]*_$」』）】》]|\\[)\]])*+"
_BREAK = re.compile(
    rf"(?<![.!?…])(?P<stop>[.!?…]++){_CLOSERS}[^\S\n]++(?=\S)"
    rf"|[。！？।؟]++{_CLOSERS}[^\S\n]*+(?![，、と\n])(?=\S)|\n\s*+(?=\S)"
)
_LIST_MARKER = re.compile(
    r"[\s#*>_-]*(?:(?:Step|Case|Part) )?(?:\d{1,3}(?:\.\d+)*|[A-Za-z]|[ivxIVX]+)"
)
_NEVER_LAST = re.compile(r"\b(?:Dr|Mrs?|Ms|Prof|St|Mt|vs|cf|viz|[eE]\.g|[iI]\.e|approx|resp)$")
_SELDOM_LAST = re.compile(
    r"\b(?:etc|al|Inc|Ltd|Co|Jr|Sr|(?:[A-Za-z]\.)+[A-Za-z]|Ph\.D|sq|ft|lbs?|oz|Jan|Feb|Aug|Sept?|Oct|Nov|Dec)$"
)
_BEFORE_A_NUMBER = re.compile(r"\b(?:No|[Ff]igs?|[Ee]qn?s?|Sec|Ch|Vol|pp|Thm|Ex|Rs)$")
_LABELLED = (
    "Option|Choice|Answer|Point|Case|Theorem|Lemma|Angle|Line|Set|Box|Part|Plan|Team|Group|Person"
    "|Triangle|Circle|Square|Vertex|Side|Matrix|Figure|Table|Section|Step|Type|Class|Vitamin|Player"
    "|Statement|Train|Car|Machine|Pipe|Company|Store|Bag|Room|City"
)
# A letter after one of these words is a variable. After another capital word, it is an initial.
_TAKES_A_VARIABLE = "Find|Call|Take|Use|Try|Pick|Choose|Compute|Consider|Check|Add|Get|Then|So|Not"
_IN_A_NAME = re.compile(
    rf"(?:\b(?!(?:{_LABELLED}|{_TAKES_A_VARIABLE}) )[A-Z][a-z]*\.?"
    r"|(?<!multipli)(?<!divid)(?<!replac)(?<!denot)(?:ed|en) by) [A-Z]$"
)
_OPENER = re.compile(
    r"(?:The|This|That|These|Those|Then|There|Thus|Therefore|Hence|So|Now|Next|But|And|Or|If|It|Its|In"
    r"|We|I|He|She|They|You|Let|Since|Because|Both|Each|All|As|At|An?|For|From|To|By|On|With|What"
    r"|When|Which|Why|How|However|Wait|Also|First|Finally|Here|No|Not|Yes|Is|Can|Do|Does)\b(?!\.)"
)
_LOOK = 40


def split_sentences(text: str) -> list[str]:
    """Split a response as the sentence grid does.

    A piece starts at each sentence and each line, but never inside mathematics. The space before
    a sentence belongs to it, as it does in a model's tokens, and a line break stays behind.

    Parameters
    ----------
    text : str
        A model's response.

    Returns
    -------
    list of str
        The pieces, which rejoin to `text`.

    Examples
    --------
    >>> fpa.split_sentences("So 4! = 24. Call it P. Next, halve it.")
    ['So 4! = 24.', ' Call it P.', ' Next, halve it.']
    """
    cuts = [0]
    for start in _starts(text):
        while text[start - 1] in " \t":
            start -= 1
        cuts.append(start)
    return [text[start:end] for start, end in pairwise([*cuts, len(text)]) if end > start]


def sentence_starts(pieces: Sequence[str]) -> list[int]:
    """The position of the token that holds each sentence's first character."""
    ends = list(accumulate(map(len, pieces)))
    starts = {0}
    for start in _starts("".join(pieces)):
        position = bisect_right(ends, start)
        while position and not pieces[position - 1]:
            position -= 1
        starts.add(position)
    return sorted(starts)


def _starts(text: str) -> Iterator[int]:
    """The first character of each sentence after the first."""
    spans = list(_UNBROKEN.finditer(text))
    openings = [span.start() for span in spans]
    displays = {span.start() for span in spans if span["display"]}
    display_ends = {span.end() for span in spans if span["display"]}
    sentence = len(text) - len(text.lstrip())
    for found in _BREAK.finditer(text, sentence):
        start = found.end()
        inside = bisect_left(openings, start) - 1
        if inside >= 0 and start < spans[inside].end():
            continue
        before, after = (
            text[max(sentence, found.start() - _LOOK) : found.start()],
            text[start : start + _LOOK],
        )
        if found["stop"]:
            is_start = _ends_sentence(before, found[0].rstrip(), after)
        elif start in displays:
            # A displayed formula completes the sentence that leads up to it.
            is_start = before.rstrip("\r *").endswith((".", "?", "!", "。"))
        else:
            last = found.start() - len(before) + len(before.rstrip())
            is_start = not (last in display_ends and re.match(r"[a-z]{2}|[.,]", after))
        if is_start:
            yield (sentence := start)


def _ends_sentence(before: str, stop: str, after: str) -> bool:
    """Whether `stop`, which includes any closing quotes, ends the sentence `before` it."""
    word = after.lstrip("\"'“‘(*_[")
    is_capital = word[:1].isupper()
    if re.match(r"[=+×÷/^<>≈≤≥,;:.)]|\* |\\(?:cdot|times|approx)", after) and after[:2] != "</":
        return False
    if stop.startswith(("..", "…")) or before.endswith(" ."):
        return is_capital and not before.endswith(", ")
    if stop.startswith("!") and re.search(r"(?:[\d)}]|\b[A-Za-z])$", before):
        return is_capital and not re.match(r"[A-Z](?:!| ?[=/(])", word)
    if stop.strip(".!?") and word[:1].islower():
        return False
    if not stop.startswith("."):
        return True
    if (
        re.fullmatch("[A-Z]", before)
        or _IN_A_NAME.search(before)
        or re.match(r"[A-Z]\. [A-Z]", after)
    ):
        return bool(_OPENER.match(word)) and len(before) > 1
    if _LIST_MARKER.fullmatch(before) or _NEVER_LAST.search(before):
        return False
    if _SELDOM_LAST.search(before):
        return bool(_OPENER.match(word)) or (is_capital and before[-1].islower())
    return not (_BEFORE_A_NUMBER.search(before) and word[:1].isdigit())
