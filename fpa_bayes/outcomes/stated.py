"""Free answers: short text, numbers and formulas."""

import re
import threading
from typing import Any

from fpa_bayes.outcomes import claims
from fpa_bayes.outcomes.markup import boxes, boxes_as_statements, plain

_MOST_WORDS = 8
_MOST_CHARACTERS = 200
_SECONDS = 5
_EXPLANATION = re.compile(r",? (?:because|since|which|as it|given that)\b.*|;.*| \(.*", re.I)
_NO_ANSWER = re.compile(
    r"(?:not|either|neither|between|maybe|unclear|unknown|uncertain|i (?:do|can|am|have)\w*"
    r"|i'm|sorry|let me|let's|as follows)\b|.*\b(?:or|unclear)\b|.*[?:]$",
    re.IGNORECASE,
)
_ABBREVIATION = re.compile(r"\b([A-Z]|St|Dr|Mr|Mrs|Ms|Mt|Jr)\.(?= [A-Z])")
_MATH = re.compile(r"\$\$(.+?)\$\$|\$([^$\n]+)\$|\\\((.+?)\\\)|\\\[(.+?)\\\]", re.DOTALL)
_APPROXIMATELY = re.compile(r"^(?:about|approximately|roughly|around|exactly|equal to|≈|~) ?", re.I)
_THOUSANDS = re.compile(r"(?<![\d.,(\[])\d{1,3}(?:(?:,|\{,\})\d{3})+(?![\d)\]])")
_QUANTITY = re.compile(r"[€£]?([-+]?[\d.]+(?:/\d+)?)(?: ?%|°\w?|(?: [A-Za-z/]{2,}| [gmsL]\b)+)")
_SCALES = {"thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_WORDS = "zero one two three four five six seven eight nine ten eleven twelve"


def short_text(response: str) -> str | None:
    """The stated answer, or all of a very short response, in lower case without its article."""
    text = _ABBREVIATION.sub(r"\1", plain(boxes_as_statements(response))).strip()
    answer = _stated(text)
    if answer is None and claims.rest_of_sentence(text, 0) == text.rstrip(".!。"):
        answer = None if claims.ANSWER_IS.search(text) else text
    if answer is None or _NO_ANSWER.match(answer) or len(answer.split()) > _MOST_WORDS:
        return None
    return text_label(answer)


def text_label(answer: str) -> str | None:
    label = _ABBREVIATION.sub(r"\1", plain(answer)).casefold().strip(" .,!\"'。")
    return re.sub(r"^(?:an?|the) ", "", label) or None


def math_answer(response: str) -> str | None:
    """The last box, the stated answer, or a bare formula; never just the last number seen."""
    if found := boxes(response):
        _, end, content = found[-1]
        alternatives = len(found) > 1 and re.fullmatch(
            r"[\s$\\()]*or[\s$\\()]*", response[found[-2][1] : found[-1][0]]
        )
        if not claims.RETRACTION.search(response, end):
            return None if alternatives else math_label(content)
        response = response[end:]
    text = re.sub(r"\*\*(?!\d)|(?<![\w)])\*\*", "", boxes_as_statements(response))
    text = re.sub(r"^#### ", "Final answer: ", text, flags=re.MULTILINE)
    text = _MATH.sub(lambda math: math[math.lastindex or 0].strip().replace("\n", " "), text)
    answer = _stated(text, cut_brackets=False)
    if answer is None:
        is_bare = re.search(r"[\d\\]", text) and "\n" not in text.strip()
        return math_label(text) if is_bare else None
    return None if _NO_ANSWER.match(answer) else math_label(answer)


def math_label(answer: str) -> str | None:
    """One spelling for answers that are equal: 1/2, 0.5 and \\frac{2}{4} are all "0.5"."""
    from math_verify import LatexExtractionConfig, parse
    from math_verify.errors import TimeoutException
    from math_verify.utils import timeout

    formula = _formula(answer)
    if not formula or len(formula) > _MOST_CHARACTERS:
        return None
    if re.fullmatch(r"-?[1-9]\d*|0", formula):
        return formula
    # math-verify times out by a signal, which only the main thread can take.
    seconds = _SECONDS if threading.current_thread() is threading.main_thread() else 0
    parsed = parse(
        f"${formula}$", [LatexExtractionConfig()], "no_fallback", parsing_timeout=seconds
    )
    try:
        return timeout(seconds)(_spelling)(parsed[0]) if parsed else None
    except (TimeoutException, ArithmeticError, TypeError, ValueError, AttributeError):
        return None


def _stated(text: str, cut_brackets: bool = True) -> str | None:
    answer = None
    for cue in claims.ANSWER_IS.finditer(text):
        start = len(text) - len(text[cue.end() :].lstrip(" :\n"))
        sentence = claims.rest_of_sentence(text, start)
        end = start + len(sentence)
        if sentence and claims.is_asserted(text, cue.start(), end):
            why = _EXPLANATION.search(sentence)
            if why and (cut_brackets or not re.match(r" \((?![a-z]{3})", why[0])):
                sentence = sentence[: why.start()]
            answer = "?" if claims.RETRACTION.search(text, end) else sentence
    return answer


def _formula(answer: str) -> str | None:
    formula = re.sub(r"\\?\$", "", answer).replace("−", "-").replace("**", "^")
    formula = _APPROXIMATELY.sub("", formula.strip().rstrip(".")).replace(r"\%", "%")
    formula = _THOUSANDS.sub(lambda number: re.sub(r"\D", "", number[0]), formula)
    formula = re.sub(r"^(-?[\d.]+)[eE]\+?(-?\d+)$", r"\1 \\cdot 10^{\2}", formula)
    if formula.lower() in _WORDS.split():
        return str(_WORDS.split().index(formula.lower()))
    if quantity := _QUANTITY.fullmatch(formula):
        power = sum(_SCALES.get(word, 0) for word in formula.split())
        if "pi" not in formula.split():
            return rf"{quantity[1]} \cdot 10^{{{power}}}" if power else quantity[1]
    formula = re.sub(r"(?<!\\)\bsqrt\(([^()]*)\)", r"\\sqrt{\1}", formula.lstrip("€£"))
    formula = re.sub(r"(?<![\\A-Za-z])(pi|sin|cos|tan|log|ln|exp)\b", r"\\\1", formula)
    # A parser would read any word as a product of its letters.
    words = re.sub(r"\\(?:text|mathrm|begin|end)\{[^{}]*\}|\\[A-Za-z]+", "", formula)
    return (
        None if re.search(r"[A-Za-z]{4}|[A-Za-z]{2,} [A-Za-z\d]|\d [A-Za-z]{2}", words) else formula
    )


def _spelling(value: Any) -> str:
    import sympy

    if isinstance(value, sympy.Eq) and (value.lhs.is_Symbol or value.lhs.is_number):
        return _spelling(value.rhs)
    if isinstance(value, sympy.FiniteSet):
        return "{" + ", ".join(sorted(map(_spelling, value.args))) + "}"
    if isinstance(value, sympy.Interval | sympy.Tuple):
        is_interval = isinstance(value, sympy.Interval)
        items = ", ".join(map(_spelling, value.args[:2] if is_interval else value.args))
        left, right = (value.left_open, value.right_open) if is_interval else (True, True)
        return f"{'(' if left else '['}{items}{')' if right else ']'}"
    if not isinstance(value, sympy.Expr):
        return str(value)
    exact = value.doit().replace(lambda part: part.is_Float, lambda part: sympy.Rational(str(part)))
    exact = sympy.expand(exact)
    if exact.is_Integer or not (exact.is_number and exact.is_real):
        return str(exact)
    number = float(exact)
    # math-verify, too, takes numbers that agree to six decimals as equal.
    return f"{number:.6g}" if abs(number) < 1 else f"{number:.6f}".rstrip("0").rstrip(".")
