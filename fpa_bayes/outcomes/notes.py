"""What a user is told, once a pass is over, of the replies that got no proper value."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from fpa_bayes.data.schema import OTHER
from fpa_bayes.io.runs.scores import BASE, Reply, ScorerRecord, Scores, number_in
from fpa_bayes.outcomes.scorer import Verdict

_NAMED = 3


class Missed(NamedTuple):
    reply: Reply
    verdict: Verdict

    def __str__(self) -> str:
        question, position = self.reply.question, self.reply.position
        where = "the base path" if position == BASE else f"a rollout at position {position}"
        where += f" of {question}" if question else ""
        shown = self.verdict.case.shown
        return f"{where}, which ends {(shown.response or shown.reasoning)[-50:]!r}"


def fault_note(name: str, missed: Collection[Missed], is_number: bool) -> str | None:
    if not missed:
        return None
    bases = sum(each.reply.position == BASE for each in missed)
    counts = {"rollout": len(missed) - bases, "base path": bases}
    what = " and ".join(f"{n:,} {noun}{'s' * (n > 1)}" for noun, n in counts.items() if n)
    fate = "have no number" if is_number else f'count as "{OTHER}"'
    lines = [
        f"the outcome {name!r} could not be read for {what}. They {fate}, and are tried again if "
        "you run this again"
    ]
    causes = Counter(each.verdict.fault for each in missed).most_common()
    for cause, count in causes[:_NAMED]:
        which = list(dict.fromkeys(str(each) for each in missed if each.verdict.fault == cause))
        lines += [f"  {count:,} because {cause}:", *(f"    {each}" for each in which[:_NAMED])]
    if rest := sum(count for _, count in causes[_NAMED:]):
        lines.append(f"  {rest:,} for other causes")
    return "\n".join(lines)


def mixture_note(name: str, record: ScorerRecord, scores: Scores) -> str | None:
    numbers, texts = scores.mixture(record)
    if not (numbers and texts):
        return None
    values = scores.readings(record.by).values()
    words = [each for each in values if isinstance(each, str) and (n := number_in(each)) != n]
    if numbers > texts and not words:
        return None
    fate = "the texts count as no number" if numbers > texts else "all count as labels"
    such = ", ".join(f"{each!r:.60}" for each in list(dict.fromkeys(words))[:_NAMED])
    return (
        f"the outcome {name!r} gave numbers ({numbers:,}) as well as texts ({texts:,}"
        f"{f', such as {such}' * bool(such)}), so {fate}. Return None where there is no number, "
        "or text for every label"
    )
