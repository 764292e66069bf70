"""Strip the dress that models put on an answer."""

import re
import unicodedata

_WRAPPER = re.compile(r"\\(?:text\w*|math(?:rm|bf|it|sf|tt)|mbox|bm|underline)\s*\{([^{}]*)\}")
_MARKS = re.compile(
    r"\\[()\[\]]|\\(?:left|right)\b|</?(?:b|i|u|em|strong|code|p)>|\*|`|\$"
    r"|_(?<![^\W_]_)_*|__*(?![^\W_])"
)
_HEADING = re.compile(r"\n ?(?:#+|>) ")
_SPACE = re.compile(r"\\[ ,;!]|\t")
_BOX = re.compile(r"\\(?:boxed|fbox)\s*\{")
_TAGGED = re.compile(r"<(answer|final_answer)>(.*?)(?:</\1>|\Z)", re.IGNORECASE | re.DOTALL)
_QUOTES = str.maketrans("“”„«»「」‘’−", '"""""""\'\'-')


def plain(text: str) -> str:
    """Text without Markdown, HTML or LaTeX emphasis, and with ordinary widths and quotes."""
    text = unicodedata.normalize("NFKC", text).translate(_QUOTES).replace("\r", "")
    for _ in range(2):
        text = _WRAPPER.sub(r"\1", text)
    text = re.sub("  +", " ", _SPACE.sub(" ", _MARKS.sub("", text)))
    return _HEADING.sub("\n", "\n" + text)[1:]


def boxes_as_statements(text: str) -> str:
    """Rewrite each `\\boxed{x}` and `<answer>x</answer>` as a line, "Final answer: x"."""
    text = _TAGGED.sub(lambda tagged: f"\nFinal answer: {tagged[2].strip()}\n", text)
    parts, done = [], 0
    for start, end, content in boxes(text):
        parts += [text[done:start], f"\nFinal answer: {content.strip()}\n"]
        done = end
    return "".join([*parts, text[done:]])


def boxes(text: str) -> list[tuple[int, int, str]]:
    """The start, end and content of each closed `\\boxed{…}`."""
    found: list[tuple[int, int, str]] = []
    while box := _BOX.search(text, found[-1][1] if found else 0):
        depth = 1
        for brace in re.finditer(r"[{}]", text[box.end() :]):
            depth += 1 if brace[0] == "{" else -1
            if not depth:
                end = box.end() + brace.end()
                found.append((box.start(), end, text[box.end() : end - 1]))
                break
        if depth:
            break
    return found
