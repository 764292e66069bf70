"""A table's correct answers, which benchmarks give as indices, keys or worked solutions."""

import re
import warnings
from typing import Any

from fpa_bayes.collection.questions.cells import Continental, Written
from fpa_bayes.collection.questions.choices import label_of, lettered, texts_of
from fpa_bayes.collection.questions.tables import Row, Table
from fpa_bayes.errors import FpaError, FpaWarning
from fpa_bayes.outcomes.rules.choice_mentions import TRUTHS, letters
from fpa_bayes.outcomes.rules.markup import boxes
from fpa_bayes.outcomes.rules.stated import boxed_answer

_INDICES = ("answer_index", "answer_idx")
# Prompts such as "True or false: …" tell the model which words to use.
_TELLS = re.compile(r"\b(?:True|(?i:false))\b")
# In a table of this many rows, it is odd that the first option is never right.
_MANY = 10


def worked_answer(row: Row) -> str | None:
    """What a worked solution ends in: GSM8K's "#### 18", or MATH's box."""
    solution = row.get("answer", row.get("solution"))
    if not isinstance(solution, str) or "choices" in row:
        return None
    if "####" in solution:
        return solution.rpartition("####")[2].strip()
    return boxed_answer(solution, boxes(solution))


def names_a_choice(answer: Any, row: Row, given: Row) -> bool:
    """Whether this could be a key to the row's options, or to its columns A, B, …

    A number can't point into options that the user has `given`, whose order the table never saw.
    """
    if not (texts := texts_of(given | row)):
        return {"a", "b"} <= row.keys() and str(answer).lower() in {*"abcdefghij"} & row.keys()
    is_number = "choices" in row and _whole(answer) in range(len(texts) + 1)
    return is_number or bool(_as_letter(texts, answer) or label_of(texts, answer))


def by_answer_index(table: Table) -> Table:
    """MMLU-Pro has an index beside each answer, which settles a letter that is also a text."""
    differing: dict[str, str] = {}

    def change(where: str, row: Row) -> Row:
        name = next((name for name in _INDICES if name in row), "")
        if not (name and (texts := texts_of(row))):
            return row
        if not (letter := _as_index(texts, row[name], 0) or _as_letter(texts, row[name])):
            return row
        answer = row.get("answer", row[name])
        said = None if answer == row[name] else label_of(texts, answer)
        if said and f"({said})" != letter:
            differing[where] = f"{where}: the answer is ({said}), and its {name!r} is {letter}"
        is_clear = f"({said})" == letter and _whole(answer) is None
        return row if is_clear else row | {"answer": letter}

    changed = table.each(change)
    if 2 * len(differing) > len(table.rows):
        raise FpaError(f'{min(differing.values())}; name one column, as in --answer "{{answer}}"')
    for note in differing.values():
        warnings.warn(f"{note}, which is taken", FpaWarning, stacklevel=2)
    return changed


def by_meaning(table: Table, classes: list[str], are_given: bool, may_offer: bool) -> Table:
    """Class labels and truth values name an option by what they mean, whatever its place.

    Options that `are_given` are the user's. If it `may_offer` some, rows without any get them.
    """
    rows = [row for row in table.rows.values() if "answer" in row]
    told = [row for row in rows if _TELLS.search(str(row.get("prompt", row.get("messages"))))]
    are_truths = 2 * len(told) <= len(rows) and all(
        str(r["answer"]).lower() in TRUTHS for r in rows
    )
    # Classes such as A, B or choice1, choice2 only name places.
    are_places = all(re.fullmatch(r"[A-Z]|\D*\d+", name) for name in classes)

    def change(_: str, row: Row) -> Row:
        answer, texts = row.get("answer"), texts_of(row)
        if classes and answer == -1:
            return {name: cell for name, cell in row.items() if name != "answer"}
        if classes and isinstance(answer, int) and answer < len(classes):
            if not (texts or (may_offer and not are_places)):
                return row | {"answer": classes[answer]}
            if not are_places and all(found := [_as_meant(texts, name) for name in classes]):
                return row | {"answer": found[answer]}
            if are_given and not are_places:
                raise FpaError(
                    f"the answers are the classes {classes!s:.200}, which the choices do not name. "
                    "Use those names, or put the choices in that order and pass --answers-are index"
                )
            return {"choices": classes} | row | {"answer": lettered(answer)}
        if (word := str(answer).lower()) in TRUTHS and not label_of(texts, answer):
            if texts:
                return row | {"answer": _as_meant(texts, word) or answer}
            if are_truths and may_offer:
                return row | {"choices": [*TRUTHS.values()], "answer": TRUTHS[word]}
        return row

    return table.each(change)


def check_zeros(table: Table, texts: list[str]) -> None:
    """A table that never saw the user's options may mean no by 0, wherever that stands."""
    are_bits = {_whole(row.get("answer")) for row in table.rows.values()} - {None} == {0, 1}
    if are_bits and (_as_meant(texts, "yes"), _as_meant(texts, "no")) == ("(A)", "(B)"):
        raise FpaError(
            f"the answer 0 may mean {texts[1]!r}, or be the index of {texts[0]!r}. Put "
            f"{texts[1]!r} first in --choices, or else pass --answers-are index"
        )


def with_decimal_points(table: Table) -> Table:
    """Between semicolons, an answer such as 2,5 shows that 1,125 and 1.200 are written so too."""
    cells = {
        where: row["answer"]
        for where, row in table.rows.items()
        if isinstance(row.get("answer"), Continental) and "choices" not in row
    }

    def like(pattern: str) -> list[str]:
        return [where for where, cell in cells.items() if re.fullmatch(f"-?(?:{pattern})", cell)]

    numbers = set(like(r"[1-9]\d{0,2}(?:\.\d{3})+(?:,\d+)?|\d+,\d+ ?%?"))
    if like(r"\d+(?:,\d+){2,}"):
        return table
    if not like(r"[\d.]+,(?:\d\d?|\d{4,}) ?%?|0,\d+"):
        if (unclear := like(r"\d+,\d{3}")) and not like(r"[\d,]+\.\d\d?"):
            raise FpaError(
                f"{unclear[0]}: the comma in the answer {cells[unclear[0]]} may mark decimals or "
                "thousands; write a decimal point, or leave the comma out"
            )
        return table
    marks = str.maketrans(",", ".", ".")
    return table.each(
        lambda w, row: row | {"answer": cells[w].translate(marks)} if w in numbers else row
    )


def with_keys(table: Table, answers_are: str | None, are_numbered: bool = False) -> Table:
    """Each answer so that it names one choice. All are read in the way that fits most rows.

    Options that `are_numbered` stand in columns from option1 on, which makes a 1 ambiguous.
    """
    keyed = {
        where: (texts, row["answer"])
        for where, row in table.rows.items()
        if "answer" in row and (texts := texts_of(row))
    }
    kind = answers_are or ("index" if "answer" in table.classes else _kind(keyed, are_numbered))
    lead = sum(bool(_as_letter(*each)) - bool(_as_text(*each)) for each in keyed.values())

    def change(where: str, row: Row) -> Row:
        if where not in keyed:
            return row
        texts, answer = keyed[where]
        if isinstance(answer, list):
            raise FpaError(f"it has several correct answers, {answer!r:.60}, and one is needed")
        if kind != "text" and (_whole(answer) is not None or not _as_letter(texts, answer)):
            if not (letter := _as_index(texts, answer, first := int(kind == "number"))):
                raise FpaError(
                    f"the answer {answer!r:.60} is not a choice's {kind}, counted from {first}"
                )
        elif label_of(texts, answer):
            return row
        elif answers_are == "text" or lead < 0:
            letter = _as_text(texts, answer)
        else:
            letter = _as_letter(texts, answer) if lead else None
        if not letter:
            raise FpaError(f"the answer {answer!r:.60} is not clearly a choice's letter or text")
        return row | {"answer": letter}

    return table.each(change)


def _kind(keyed: dict[str, tuple[list[str], Any]], are_numbered: bool) -> str:
    indices = {w: letter for w, each in keyed.items() if (letter := _as_index(*each, 0))}
    wholes = {w: n for w, (_, answer) in keyed.items() if (n := _whole(answer)) is not None}
    if not wholes:
        return "text"
    texts = {w: f"({letter})" for w, (t, a) in keyed.items() if (letter := label_of(t, a))}
    if len(texts) == len(keyed) > len(indices) or len(texts) > len(wholes):
        return "text"
    last = [where for where, number in wholes.items() if number == len(keyed[where][0])]
    zeros = [*wholes.values()].count(0)
    numbers = sum(bool(_as_index(*each, 1)) for each in keyed.values())
    if numbers > len(texts) and (len(last) > zeros or (are_numbered and not zeros)):
        where = (last or [*wholes])[0]
        doubt = "is not a choice's index," if last else "may not be a choice's index,"
        raise FpaError(
            f"{where}: the answer {wholes[where]} {doubt} counted from 0. If the answers count "
            'from 1, pass --answers-are number (in Python, answers_are="number"), and else index'
        )
    if not zeros and len(indices) >= max(_MANY, len(texts) + 1):
        note = "the answers are read as indices from 0, though none is 0; if they count from 1, "
        warnings.warn(note + "pass --answers-are number", FpaWarning, stacklevel=2)
    if len(indices) != len(texts):
        return "index" if len(indices) > len(texts) else "text"
    # Where cells have types, one in quotes is a text.
    if all(isinstance(a, str) and not isinstance(a, Written) for _, a in keyed.values()):
        return "text"
    for where, letter in indices.items():
        if letter != texts.get(where):
            raise FpaError(
                f"{where}: the answer {wholes[where]} is {letter} as an index from 0 and "
                f"{texts.get(where, 'nothing')} as a choice's text, and as many rows fit both "
                "readings. Pass --answers-are index or --answers-are text (in Python, "
                'answers_are="index")'
            )
    return "text"


def _whole(answer: object) -> int | None:
    whole = re.fullmatch(r"(\d{1,9})(?:\.0)?", str(answer).strip())
    return int(whole[1]) if whole else None


def _as_index(texts: list[str], answer: Any, first: int) -> str | None:
    number = _whole(answer)
    return (
        lettered(number - first)
        if number is not None and 0 <= number - first < len(texts)
        else None
    )


def _as_letter(texts: list[str], answer: Any) -> str | None:
    letter = str(answer).strip(" ().").upper()
    return f"({letter})" if letter in letters(len(texts)) else None


def _as_meant(texts: list[str], name: str) -> str | None:
    """The one option that has this name, or else begins with it, as "negative" does with "neg"."""
    *own, word = (TRUTHS.get(t := each.strip(" .").lower(), t) for each in (*texts, name))
    places = [at for at, text in enumerate(own) if text == word] or [
        at for at, text in enumerate(own) if len(word) > 2 and text.startswith(word)
    ]
    return lettered(places[0]) if len(places) == 1 else None


def _as_text(texts: list[str], answer: Any) -> str | None:
    places = [at for at, text in enumerate(texts) if text.strip() == str(answer).strip()]
    return lettered(places[0]) if len(places) == 1 else None
