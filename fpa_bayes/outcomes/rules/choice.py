"""The option that a response chose."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from fpa_bayes.data.reasoning import visible_answer
from fpa_bayes.outcomes.rules import claims
from fpa_bayes.outcomes.rules.choice_mentions import Choices, Mention
from fpa_bayes.outcomes.rules.markup import boxes_as_statements, plain

_JOINER = re.compile(
    r"[\"']?(?:,? ?\(?(?P<either>or|and/or|/|或者?)|,? ?(?:and|&|as well as|和|、)|,"
    r"|(?P<doubt>[,.] (?:or|but|though|although)(?: it (?:could|might|may)(?: also)? be)?))"
    r"(?: (?:maybe|possibly|perhaps|also))?",
    re.IGNORECASE,
)
_HAS_VERB = re.compile(r",? (?!because|since|as\b|or\b|and\b|are (?:both )?correct)[a-z]")
_DENIAL = re.compile(r"n't|\s*(?:\w+ly )?(?:not|neither|never)\b|\s*(?:不|非)", re.IGNORECASE)
_NO_OPTION = re.compile(r"\W*(?:none|neither|either|both|all of|unknown|unclear)\b", re.IGNORECASE)
_APPOSED = re.compile(
    r"(?:which is|that is|i\.e\.|corresponds to|matches|so|namely|,|(?<=\w)(?= \())"
    r",? (?=(?:option |choice )?\(?[A-Z]\)?\W*$)| (?=\((?:option|choice) )\("
)
_CONCLUSION = re.compile(
    r"\b(?:(?:it|that)(?:'s| is| must be| should be| has to be)|i meant?|make that|go with"
    r"|(?:corresponds to|matches)(?= (?:option|choice|answer|\())|which is"
    r"|(?:that|this|which) leaves"
    r"|so|thus|therefore|hence|actually|no|wait|sorry|correction)\b",
    re.IGNORECASE,
)
# Where a clause's subject can start. The C of "vitamin C" is not one.
_SUBJECT = re.compile(
    r"^|[.!?:;,-] | (?=\(|option|choice|answer)"
    r"|\b(?:so|thus|therefore|hence|that|think|believe|but|and|only|then|actually|means) ",
    re.IGNORECASE | re.MULTILINE,
)
_ENDS_WITH = re.compile(r"\bis:?(?=\s+(?:option )?\(?[A-Z]\)[^\n]*\Z)")
_LISTING = re.compile(r"\b(?:option|choice|one|candidate|distractor) is\b")
_MARKED_LETTER = re.compile(r"(?<!\w)\(([A-Z])\)|\b[Oo]ption ([A-Z])\b")
_LINE_ENDS = re.compile(r"[\"'.!。 ]*(?:after all|instead|then)?[.!]? ?(?:\n|\Z)")
_THEN_DENIED = re.compile(
    r"[^.\n]{0,40}?(?:[,;(—–-] ?|\.\s+| )(?:(?:but|though|although|yet|however|still),? )?"
    r"(?:even )?(?:it|that|this|which)(?: (?:one|option|choice|answer|value))?"
    r"(?: too| also| still)?"
    r"(?:(?:'s| is| would be| seems)(?: \w+ly| also| still)? (?:wrong|incorrect)"
    r"|(?:(?:'s| is)(?: \w+ly| also| still)? not| isn't| can't be| cannot be| doesn't seem)"
    r" (?:\w+ly )?(?:(?:the|a|my) )?(?:correct|right|valid|answer)\b(?! to | that )"
    r"| (?:does not|doesn't) (?:match|fit|work|equal)(?! exactly| perfectly))"
    r"|[^.\n]{0,40}?[,;.] (?:but|however|yet),? "
    r"(?:none of|no option|not (?:the )?(?:correct|right)|(?:i|we) (?:must )?(?:reject|rule out)"
    r"|i (?:don't|do not) (?:think|believe) (?:it|that|this)\b)"
    r"|[^.\n]{0,40}?\btoo \w+ to be (?:correct|right|the answer)",
    re.IGNORECASE,
)
_STARTS_WORKING = re.compile(
    r":?\s*(?:First|Find|Let|To|We|Start|Begin|Compute|Calculate|Determine|Solve|Us(?:e|ing))\b"
)
_OTHER_WORDS = re.compile(r":?\s+(?!because|since|is\b|as\b)[^\s(-]")
_CONCLUSION_ENDS = re.compile(r"(?: after all| instead)?(?:[.!\n]|, not| because| ?\Z)")
_CONTRAST = re.compile(r"\b(?:not|or|and|than|between|except|but|unlike)\b|\([A-Z]\)")
_DISMISSAL = re.compile(r"\b(?:not|no|wrong|incorrect|false)\b|n't|\?", re.IGNORECASE)


@dataclass(frozen=True)
class _Statements:
    """A response's text, and the ways in which it can name its choice."""

    text: str
    options: Choices

    def choice_at(self, start: int) -> Mention | None:
        """The option named at `start`. Two named together are no single choice."""
        first = self.options.at(self.text, start)
        if first and (joiner := _JOINER.match(self.text, first.end)):
            second = self.options.at(self.text, joiner.end())
            if second and second.letter != first.letter:
                own_clause = _HAS_VERB.match(self.text, second.end)
                if joiner["either"] or not own_clause:
                    return Mention(None, first.start, second.end)
        if first and (self._is_listed(first) or self._labels_a_part(first)):
            return replace(first, letter=None)
        return first

    def answers(self) -> Iterator[Mention]:
        """Each "the answer is …", in order."""
        last = None
        for cue in claims.ANSWER_IS.finditer(self.text):
            mention = self.choice_at(cue.end())
            end = mention.end if mention else cue.end()
            if not claims.is_asserted(self.text, cue.start(), end):
                continue
            if not mention and (denial := _DENIAL.match(self.text, cue.end())):
                denied = self.options.at(self.text, denial.end())
                but = denied and re.compile(r",? but(?: rather)?").match(self.text, denied.end)
                mention = self.choice_at(but.end()) if but else None
                if not mention and denied and last and denied.letter == last.letter:
                    mention = replace(denied, letter=None)
            elif not mention:
                mention = self._described(cue.end())
                corrected = last and claims.CORRECTION.search(self.text, last.end, cue.start())
                if not mention and (corrected or _NO_OPTION.match(self.text, cue.end())):
                    mention = Mention(None, end, end)
            if mention and not claims.IS_WRONG.match(self.text, mention.end):
                yield (last := mention)

    def verdicts(self, phrase: re.Pattern[str], after: int) -> Iterator[Mention]:
        """Each option that is followed by `phrase`, such as "is correct"."""
        for verdict in phrase.finditer(self.text, after):
            line = self.text.rfind("\n", 0, verdict.start()) + 1
            window = max(line, verdict.start() - self.options.longest_mention), verdict.start()
            for start in (found.end() for found in _SUBJECT.finditer(self.text, *window)):
                mention = self.choice_at(start)
                if mention and verdict.start() <= mention.end <= verdict.start() + 1:
                    denied = re.search(r"\b(?:neither|nor|not) $", self.text[line:start], re.I)
                    if not denied and claims.is_asserted(self.text, start, verdict.end()):
                        yield mention
                    break

    def conclusions(self, start: int) -> Iterator[Mention]:
        """Each "so it's B" after `start` that ends its sentence."""
        for cue in _CONCLUSION.finditer(self.text, start):
            mention = self.choice_at(cue.end())
            if (
                mention
                and not re.fullmatch("[a-z]", self.text[mention.start : mention.end])
                and _CONCLUSION_ENDS.match(self.text, mention.end)
                and claims.is_asserted(self.text, cue.start(), mention.end)
            ):
                yield mention

    def unannounced(self) -> list[Mention]:
        """An option that opens the response, or stands alone at its end."""
        found = []
        first = self.choice_at(0)
        if first:
            rest = claims.rest_of_sentence(self.text, first.end)
            marked = first.by_letter and re.match(r"(?![a-z]\.)\W*\w+[).:]", self.text)
            explained = re.match(r",? (?:because|since)\b", rest)
            dismissed = _DISMISSAL.search(self.text[first.end :].split("\n")[0][: len(rest) + 12])
            alone = _LINE_ENDS.match(self.text, first.end)
            # "1. First, …" numbers an item, even if 1 is an option.
            sentence = not rest and not self.text[0].isdigit()
            sentence &= not re.match(r"[a-z]\. \w", self.text)
            if alone or explained or ((marked or sentence) and not dismissed):
                found.append(first)
        final = max(self.text.rfind("\n"), self.text.rfind(". ") + 1)
        last = self.choice_at(final + 1) if final > 0 else None
        if (verb := _ENDS_WITH.search(self.text, final + 1)) and not last:
            is_aside = any(each.search(self.text, final + 1) for each in (_DISMISSAL, _LISTING))
            if not is_aside and claims.is_asserted(self.text, verb.start(), verb.end()):
                last = self.choice_at(verb.end())
        if last and _LINE_ENDS.match(self.text, last.end) and not self._follows_another(last):
            found.append(last)
        # A response that goes through the options has not chosen the one it starts with.
        return found[1:] if found and found[0] is first and self._heads(first.end) else found

    def _described(self, start: int) -> Mention | None:
        """The B of "… is the capital of France, which is (B)"."""
        sentence = claims.rest_of_sentence(self.text, start)
        apposed = _APPOSED.search(sentence)
        if not apposed or _CONTRAST.search(sentence[: apposed.end()]):
            return None
        return self.options.at(self.text, start + apposed.end())

    def _heads(self, start: int, end: int | None = None) -> list[str]:
        """The letters that head lines as in a list of the options."""
        heading = re.compile(r"^[-• ]*(?:Option )?\(?([A-Z]{1,2})[).:] ?\S", re.MULTILINE)
        heads = heading.findall(self.text, start, len(self.text) if end is None else end)
        return [head for head in heads if head in self.options.letters[1:] or end is not None]

    def _follows_another(self, mention: Mention) -> bool:
        heads = self._heads(0, mention.start)
        return bool(heads) and mention.letter not in heads

    def _is_listed(self, mention: Mention) -> bool:
        """Whether this is the first line of a list of options."""
        line = self.text.rfind("\n", 0, mention.end) + 1
        if not re.match(r"[-• ]*\(?A[).:] ?\S", self.text[line : mention.end + 3]):
            return False
        return bool(re.compile(r"[^\n]*\n+[-• ]*\(?B[).:]").match(self.text, mention.end))

    def _labels_a_part(self, mention: Mention) -> bool:
        """Whether this is the "(a)" of a solution in parts, with other words than the option's."""
        label = re.search(r"(?<![\w(])\(?([a-zA])\)$", self.text[mention.start : mention.end])
        if not label or not (words := _OTHER_WORDS.match(self.text, mention.end)):
            return False
        is_heading = "\n" in words[0]
        opens = not is_heading and not self.text[: mention.start + label.start()].strip()
        if label[1] == "A":
            return opens and bool(_STARTS_WORKING.match(self.text, mention.end))
        next_label = rf"\(?{chr(ord(label[1]) + 1)}\)" + ("\n" if is_heading else " ")
        following = re.compile(rf"(?:^|[.;,] |\band ){next_label}", re.MULTILINE)
        return opens or bool(following.search(self.text, mention.end))


def extract_choice(text: str, choices: Sequence[str]) -> str | None:
    """Read which option a response finally chose.

    Reasoning, such as that between `<think>` tags, is ignored. So is an answer that is only
    supposed, denied or taken back.

    Parameters
    ----------
    text : str
        A model's response.
    choices : sequence of str
        The options' texts, in the order A, B, C, …

    Returns
    -------
    str or None
        The option's letter, or None if the response chose no single one.

    Examples
    --------
    >>> fpa.extract_choice("The answer is (A). Wait, no, it's Paris.", ["London", "Paris"])
    'B'
    """
    return chosen(text, Choices(choices))


def chosen(response: str, options: Choices) -> str | None:
    for ending in claims.endings(visible_answer(response)):
        text = plain(boxes_as_statements(ending)).strip()
        statements = _Statements(text, options)
        if answers := list(statements.answers()):
            break
    approved = list(statements.verdicts(claims.IS_RIGHT, answers[-1].end if answers else 0))
    if answers:
        choice = answers[-1]
    else:
        candidates = approved or statements.unannounced() + list(statements.conclusions(0))[-1:]
        if not candidates:
            return None
        choice = candidates[0]
        if not claims.CORRECTION.search(text, choice.end):
            if any(other.letter != choice.letter for other in candidates):
                return None
            choice = max(candidates, key=lambda mention: mention.end)
    if correction := claims.CORRECTION.search(text, choice.end):
        later = [*statements.conclusions(correction.start()), *approved, choice]
        choice = max(later, key=lambda mention: mention.end)
        # A second thought that turns to another option, without choosing it, leaves it open.
        thought = claims.rest_of_sentence(text, max(correction.end(), choice.end))
        others = {"".join(groups) for groups in _MARKED_LETTER.findall(thought)} - {choice.letter}
        if others and not _DISMISSAL.search(thought):
            return None
    dismissed = statements.verdicts(claims.IS_WRONG, choice.end)
    rejected = any(each.letter == choice.letter and each.start > choice.end for each in dismissed)
    # "It" in a denial is the choice only if no other option comes between.
    denial = _THEN_DENIED.match(text, choice.end)
    rejected |= bool(denial and not re.search(r"\b(?:[A-H]|if|not.*which)\b(?<!\bI)", denial[0]))
    return None if rejected or claims.RETRACTION.search(text, choice.end) else choice.letter
