"""What is said of the sentences that matter, and of those that may have been missed."""

from collections.abc import Iterator

import pandas as pd

from fpa_bayes.analysis.findings import Findings
from fpa_bayes.reporting.scale import Scale
from fpa_bayes.reporting.text import TableRow, capital, counted, level_name, percent

_MOST_NAMED = 4
# Under this chance of a miss, its likeliest place rests on a handful of draws.
_WORTH_PLACING = 0.05


def _part(found: Findings) -> str:
    return found.part if found.has_sentences else "position"


def _name(found: Findings, first: int, last: int) -> str:
    """Such as "turn 3" or "sentences 12 to 14 together"."""
    if not found.has_sentences:
        first, last = found.positions[[first - 1, last - 1]]
    part = _part(found)
    return f"{part} {first}" if first == last else f"{part}s {first} to {last} together"


def stretch_numbers(row: TableRow) -> str:
    """For a table or a plot: "12", or "12 to 14 together"."""
    return f"{row['first']}" + f" to {row['last']} together" * (row["first"] < row["last"])


def _effect(found: Findings, row: TableRow) -> str:
    return Scale.of(found).cell(row, "effect", "low", "high", signed=True)


def _where(found: Findings, stretch: TableRow) -> str:
    """Its name, with any one sentence that is sure by itself and has most of its effect."""
    name, number = _name(found, stretch["first"], stretch["last"]), stretch["likeliest"]
    if found.importance is None or stretch["first"] == stretch["last"]:
        return name
    own = found.importance.set_index("sentence").loc[number]
    is_sure = own["probability"] >= found.min_probability
    is_chief = is_sure and own["effect"] / stretch["effect"] > 0.5
    is_single = not found.unit.is_numbered or own["end"] == number
    return name + f" (chiefly {_name(found, number, number)})" * bool(is_chief and is_single)


def instead_of_a_fork(found: Findings) -> str:
    """For a headline: the largest stretch, unless unknown outcomes could account for it."""
    for row in found.stretches[:1]:
        if found.forks.empty and row.get("worst_low", 1) * row.get("worst_high", 1) > 0:
            verb = "moves" if row["first"] == row["last"] else "move"
            name = _name(found, row["first"], row["last"])
            return f", but {name} {verb} {Scale.of(found).subject}"
    return ""


def what_mattered(found: Findings) -> Iterator[str]:
    """The stretches that can be named, and what may lie outside them."""
    if found.ranking is None or not (found.stretches or found.ranking.sentences["measured"].any()):
        return
    what, rows = Scale.of(found).followed(found.ranking.outcome), found.stretches
    named = [f"{_effect(found, row)} at {_where(found, row)}" for row in rows[:_MOST_NAMED]]
    if len(rows) > _MOST_NAMED:
        named[_MOST_NAMED - 1 :] = [f"less in {len(rows) - _MOST_NAMED + 1:,} more places"]
    if named:
        *others, last = named
        listed = f"{', by '.join(others)}, and by {last}" if others else last
        yield f"{capital(what)} changes by {listed}."
    else:
        yield (
            f"No {_part(found)}, alone or with a few neighbours, is "
            f"{level_name(found.min_probability)} sure to change {what} by more than "
            f"{found.min_size:g}."
        )
    yield from _what_may_be_missed(found)


def _what_may_be_missed(found: Findings) -> Iterator[str]:
    missed, part = found.missed, _part(found)
    if missed is None or found.ranking is None:
        return
    if (found.ranking.sentences["stretch"].isna() & found.ranking.sentences["measured"]).any():
        chance = percent(missed.probability)
        if missed.worst_probability - missed.probability >= 0.01:
            chance += f" (worst case {percent(missed.worst_probability)})"
        if missed.sentence is not None and missed.probability >= _WORTH_PLACING:
            where = _name(found, missed.sentence, missed.sentence)
            chance += f"; the likeliest is {where}, at {percent(missed.sentence_probability)}"
        if missed.named:
            yield (
                f"The chance that another {part} has a larger effect than "
                f"{'the least of these' if missed.named > 1 else 'that'}, "
                f"{Scale.of(found).size(missed.size)}, is {chance}. The chance that another "
                f"passes {found.min_size:g} is {percent(missed.any_probability)}."
            )
        else:
            yield f"The chance that some {part} does so all the same is {chance}."
    if missed.unmeasured:
        yield f"That leaves out {counted(missed.unmeasured, part)} that could not be measured."


def of_each_sentence(found: Findings) -> Iterator[tuple[TableRow, str]]:
    """What the page says of a sentence when it is selected; nothing if nothing is known."""
    if found.ranking is None:
        return
    scale, table = Scale.of(found), found.ranking.sentences
    what, ranked = scale.followed(found.ranking.outcome), table["effect"].count()
    for row in table.to_dict("records"):
        said = []
        if row["measured"]:
            said.append(
                f"{found.part.capitalize()} {row['sentence']} changes {what} by "
                f"{_effect(found, row)}, with a {scale.level} interval."
            )
        stretch = None if pd.isna(row["stretch"]) else found.stretches[row["stretch"] - 1]
        if stretch and (stretch["position"], stretch["end"]) != (row["position"], row["end"]):
            said.append(
                "The rollouts cannot fully tell it from its neighbours: "
                f"{_name(found, stretch['first'], stretch['last'])} change {what} by "
                f"{_effect(found, stretch)}."
            )
        elif row["measured"]:
            said.append(f"It ranks {row['rank']:.0f} of {ranked}.")
        yield row, " ".join(said)
