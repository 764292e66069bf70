"""Free answers: where a response states one, and its label as short text or as mathematics."""

import re
from typing import TYPE_CHECKING

from fpa_bayes.data.reasoning import visible_answer
from fpa_bayes.errors import require_choice
from fpa_bayes.outcomes.rules import claims, headings, markup, numerals

if TYPE_CHECKING:
    from fpa_bayes.outcomes.rules.formulas import Formula

_MOST_WORDS, _LONGEST_GAP = 8, 60
_EXPLANATION = re.compile(r",? (?:because|since|which|as it|given that)\b.*|;.*| \(.*", re.I)
# "Not guilty" and "maybe" are answers. "Not Paris" and "maybe Paris" are not.
_NO_ANSWER = re.compile(
    r"not (?:[A-Z\d\\-]|(?:an?|the|clear|known|sure|certain|obvious|easy|that|this|it)\b"
    r"|(?:\w+ly |exactly |quite )(?:[A-Z\d]|an?\b|the\b|clear|known|sure|certain|obvious))"
    r"|(?i:(?:either|maybe|perhaps|probably not) \w"
    r"|between \(?(?-i:[A-Z])|as follows|(?:hard|difficult) to|let me\b)"
    r"|I(?:'m| do| can| am| have)|[Ll]et's [a-z]|[Ss]orry\W+\w|(?i:.*\bunclear\b)|.* or |.*[?:]$"
)
_ARTICLE = re.compile(
    r"^(?:[Tt]he|THE|[Aa]n|a|A(?! (?:major|minor|sharp|flat|positive|negative|and|or|to|is)\b)"
    r"(?= [a-z])) (?=\w)"
)
_ABBREVIATION = re.compile(r"\b([A-Z]|St|Dr|Mr|Mrs|Ms|Mt|Jr)\.(?= [A-Z])")
# "(B)", "B) Paris", and "B. Paris" once it has lost its full stop.
_OPTION = re.compile(r"\(?([A-Za-z])(?:\)(?!,| and\b| or\b)[^()]*|(?<=[A-H]) [A-Z][^()]*|\.?)")
_MATH = re.compile(
    r"\$\$(.+?)\$\$|(?<!\\)\$([^$\n]+)\$(?!\d)|\\\((.{1,300}?)\\\)|(?<!\\)\\\[(.{1,300}?)\\\]",
    re.DOTALL,
)
# "42!" alone is an exclamation. Beside an operator, or set as mathematics, it is a factorial.
_FACTORIAL = re.compile(
    r"(?<=[\d)n])!+(?= ?[-+*/×÷·^=\\(),.\d]| [a-z]| \d+!)|\bn!"
    r"|(?:[-+*×÷·^ǃ] ?|[ǃ)] ?/ ?|\\times |\\cdot | x )(?<![a-z=:] -)\(?\d+\)?!"
)
_BANG = "ǃ"
_APPROXIMATELY = re.compile(r"(?:about|approximately|roughly|around|≈|\\approx|~) ?", re.I)
_POINTS_ELSEWHERE = re.compile(r"(?:\w+ed|found|given|shown) (?:by|in|as|from|below|above|using)\b")
_FILLER = re.compile(
    r"^(?:(?:exactly|equal to|actually|therefore|thus|then|indeed"
    r"|just|simply|still|really|now),? )+"
)
_SAME_ANSWER = re.compile(
    r"(?:[\s$,;&*•-]|\\[\[\]() ,;\\]|\\q?quad|\\text|[{}]"
    r"|\b(?:and|or)\b|\w+(?:_\{?\w\}?)? ?=|\(?[a-d]\)|\d\. )*"
    r"|[^.\n]{0,20}\b(?:and|as well as|while) (?!(?:so|thus|then|therefore|hence|finally)\b)"
    r"(?:(?!answer|total)[^.\n]){0,30}"
    r"|[\s$\\)]*[,;] (?!(?:so|thus|then|hence|or|not|no|giving|\w+ly|wait|total|answer)\b)"
    r"[a-z]+:? [$\\(]*"
)
_SECOND_THOUGHT = re.compile(
    rf"{claims.CORRECTION.pattern}|\b(?:mis(?:read|calculated)|\w+counted|instead"
    r"|i (?:forgot|missed)|should (?:be|have)|corrected|re(?:do|count|comput|calculat|-?check)\w*"
    r"|(?:true|right|actual|real|correct) (?:result|value|count|total|number))\b",
    re.IGNORECASE,
)
_CONFIRMED = re.compile(
    r"\b(?:yes|confirm\w*|checks out|matches|holds|(?:is|'s) (?:right|correct))\b", re.I
)


def extract_answer(text: str, outcome: str = "text") -> str | None:
    r"""Read the answer that a response finally gave, as a label that equal answers share.

    Reasoning, such as that between `<think>` tags, is ignored. So is an answer that is only
    supposed, denied or taken back.

    Parameters
    ----------
    text : str
        A model's response.
    outcome : {"text", "math"}
        The rule: a short phrase, or a number or formula.

    Returns
    -------
    str or None
        The label, or None if the response gives no single answer.

    Examples
    --------
    >>> fpa.extract_answer(r"So we get \boxed{\frac{2}{4}}.", "math")
    '0.5'
    >>> fpa.extract_answer("The answer is the Eiffel Tower.", "text")
    'eiffel tower'
    """
    require_choice("outcome", outcome, ("math", "text"))
    return (math_answer if outcome == "math" else short_text)(visible_answer(text))


def short_text(response: str, correct: str | None = None) -> str | None:
    """The stated answer, or all of a very short response. It may be as long as a `correct` one."""
    wanted = text_label(correct or "") or ""
    for ending in claims.endings(response):
        text = _ABBREVIATION.sub(r"\1", markup.plain(markup.boxes_as_statements(ending))).strip()
        if (answer := _stated(text, wanted=wanted)[0]) is not None:
            break
    if answer is None and claims.rest_of_sentence(text, 0) == text.rstrip(".!。"):
        answer = None if claims.ANSWER_IS.search(text) else text
    if answer and _is_same(answer, wanted):
        return wanted
    if not answer or not _is_short_answer(answer, wanted):
        return None
    if re.fullmatch(r"\(?[a-z]\)?", wanted) and (option := _OPTION.fullmatch(answer)):
        return re.sub("[a-z]", option[1].lower(), wanted)
    return text_label(answer)


def _is_same(answer: str, wanted: str) -> bool:
    """Whether it has the label `wanted`, with or without commas between its words."""
    label = wanted and text_label(answer)
    return label.replace(", ", " ") == wanted.replace(", ", " ") if label else False


def text_label(answer: str) -> str | None:
    """In lower case, without its article, and with numbers written in one way."""
    words = _ABBREVIATION.sub(r"\1", markup.plain(numerals.without_separators(answer)))
    words = re.sub(r"^(?:[\s,!\"'€£]|\.(?!\d))+|[\s.,!\"'。]+$", "", words)
    words = " ".join(_ARTICLE.sub("", words).casefold().split())
    words = re.sub(r" ?(?:\\?%|\bper ?cent\b)", "%", words)
    quantity = re.fullmatch(r"(.*\d|[a-z -]+)(%| [a-z]+)", words)
    for written, unit in [(words, ""), *([quantity.groups()] if quantity else [])]:
        if (number := numerals.number_in(written)) is not None:
            return numerals.number_label(number) + unit
    return words or None


def math_answer(response: str, correct: str | None = None) -> str | None:
    """The label of the final answer, or that of the `correct` one if the two are equal."""
    if (answer := _final_formula(response)) is None:
        return None
    label = math_label(answer)
    if correct is None or label == (correct_label := math_label(correct)):
        return label
    given, wanted = _parsed(answer), _parsed(correct)
    return correct_label if given and wanted and given.equals(wanted) else label


def math_label(answer: str) -> str | None:
    """One spelling for equal answers. One that cannot be parsed keeps its cleaned text."""
    if re.fullmatch(r"-?[1-9]\d*|0", answer):
        return answer
    if formula := _parsed(answer):
        return formula.label
    text = answer[: numerals.MOST_CHARACTERS].replace(r"\dfrac", r"\frac")
    text = re.sub(r"\\(?:left|right|displaystyle)\b|\\(?=[{}])", "", text)
    # `plain` would take these for Markdown.
    text = re.sub(r"(?<=[\w)}]) ?\* ?(?=[\w(\\])", "×", text).replace("!", _BANG)
    label = re.sub(r" ?([-+=^,:(){}]) ?", r"\1", text_label(text) or "").replace(_BANG, "!")
    return label or None


def _parsed(answer: str) -> "Formula | None":
    # Imported here, since SymPy takes a second that other rules need not wait for.
    from fpa_bayes.outcomes.rules.formulas import parse

    return parse(answer)


def _final_formula(response: str) -> str | None:
    """The last box, or an answer stated after it; never just the last number seen."""
    has_box = "\\" in response and ("\\boxed" in response or "\\fbox" in response)
    for ending in claims.endings(response):
        found = markup.boxes(text := markup.marks_as_statements(ending))
        # A box near the cut may be the last of several.
        if (found and found[0].start > _LONGEST_GAP) or (not has_box and _stated(text)[0]):
            break
    answer = boxed_answer(text, found)
    after = re.sub(r"\*\*(?!\d)|(?<![\w)])\*\*", "", text[found[-1].end :] if found else text)
    after = after.replace("−", "-")
    if found:
        after = re.sub(r"^\s*(?:\$+|\\[)\]])", "", after)
    after = _MATH.sub(
        lambda math: " ".join(math[math.lastindex or 0].split()).replace("!", _BANG), after
    )
    for _ in range(2):
        after = _FACTORIAL.sub(lambda factorial: factorial[0].replace("!", _BANG), after)
    stated, end = _stated(after, cut_brackets=False)
    if stated is None and re.search(r"final answer(?: is|:)[\s:$]*\Z", after, re.IGNORECASE):
        return None
    if stated is None and not found:
        bare = after.strip().replace(_BANG, "!")
        return bare if re.search(r"[\d\\]", bare) and "\n" not in bare and _parsed(bare) else None
    if stated is not None:
        stated = _FILLER.sub("", stated.replace(_BANG, "!"))
        rough = _APPROXIMATELY.match(stated)
        stated = stated[rough.end() :] if rough else stated
        as_list = re.sub(r" or (?=\w ?[=<>\\])", ",", stated)
        is_formula = _parsed(stated) and not _NO_ANSWER.match(as_list)
        if not answer or stated == markup.UNFINISHED or claims.RETRACTION.search(after, 0, end):
            is_short = _is_short_answer(stated) and not _POINTS_ELSEWHERE.match(stated)
            answer = stated if is_formula or is_short else None
            after = after[end:]
        elif is_formula and not rough and re.search(r"[\d\\]", stated):
            answer, after = stated, after[end:]
    return None if not answer or _is_withdrawn(answer, after) else answer


def boxed_answer(text: str, found: list[markup.Box]) -> str | None:
    """The last box, with those just before it that are items of the same answer."""
    if not found or found[-1].content is None:
        return None

    def named(box: markup.Box) -> str:
        name = re.search(r"\b[A-Za-z] ?= ?$", text[max(box.start - 5, 0) : box.start])
        return f"{name[0] if name else ''}{box.content}"

    items = [named(found[-1])]
    for earlier, later in zip(found[-2::-1], found[::-1], strict=False):
        gap = text[earlier.end : later.start]
        if earlier.content is None or len(gap) > _LONGEST_GAP or not _SAME_ANSWER.fullmatch(gap):
            break
        if re.search(r"\bor\b", gap) and "=" not in gap + (later.content or ""):
            return None if math_label(earlier.content) != math_label(items[0]) else items[-1]
        items.insert(0, named(earlier))
    is_one = len(items) == 1 or len({math_label(item) for item in items}) == 1
    names = {item[:2] for item in items if "=" in item}
    return found[-1].content if is_one and len(names) < 2 else ", ".join(items)


def _is_withdrawn(answer: str, after: str) -> bool:
    """Whether what follows takes the answer back, or thinks again and ends on other numbers."""
    if claims.RETRACTION.search(after) or claims.IS_WRONG.match(after):
        return True
    if not (thought := _SECOND_THOUGHT.search(after)) or _CONFIRMED.search(after, thought.end()):
        return False
    numbers = _numbers_in(after[thought.start() :])
    return bool(numbers) and numbers[-1] not in _numbers_in(answer)


def _numbers_in(text: str) -> list[str]:
    return re.findall(r"\d+(?:\.\d+)?", numerals.without_separators(text))


def _is_short_answer(answer: str, wanted: str = "") -> bool:
    is_short = len(answer) <= max(numerals.MOST_CHARACTERS, 2 * len(wanted))
    is_short &= len(answer.split()) <= max(_MOST_WORDS, 3 * len(wanted.split()) // 2)
    return is_short and not _NO_ANSWER.match(answer)


def _stated(text: str, cut_brackets: bool = True, wanted: str = "") -> tuple[str | None, int]:
    """What follows the last "the answer is", and where it ends. An explanation is empty."""
    for cue in reversed(list(claims.ANSWER_IS.finditer(text))):
        start = len(text) - len(text[cue.end() :].lstrip(" :\n"))
        # The correct answer may have several sentences, or look like an explanation.
        line, sentence = text[start:].partition("\n")[0], claims.rest_of_sentence(text, start)
        whole = next((each for each in (sentence, line) if _is_same(each, wanted)), None)
        sentence = whole or sentence
        end = start + len(sentence)
        if sentence and claims.is_asserted(text, cue.start(), end):
            if claims.RETRACTION.search(text, end):
                return markup.UNFINISHED, end
            if whole and len(wanted.split()) > _MOST_WORDS:
                return whole, end
            if sentence.endswith(".."):
                sentence += "."
            why = _EXPLANATION.search(sentence)
            if why and not whole and (cut_brackets or not re.match(r" \((?![a-z]{3})|;", why[0])):
                sentence = sentence[: why.start()]
            if not (whole or sentence.startswith("not ")):
                sentence = re.sub(r", not .*", "", sentence)
            return "" if headings.opens_explanation(text, start, end, sentence) else sentence, end
    return None, 0
