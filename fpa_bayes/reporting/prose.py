"""The findings in plain words, for the terminal and the page alike."""

from collections.abc import Iterator

import pandas as pd

from fpa_bayes.analysis.comparison import Analysis
from fpa_bayes.analysis.findings import Findings
from fpa_bayes.reporting.text import (
    counted,
    level_name,
    percent,
    percent_between,
    quoted,
    span,
    visible,
)

_LONGEST_OUTCOME = 40
_CONTEXT = 40
_STOPS = {
    "budget": "Sampling stopped when the budget was spent.",
    "precision": "Sampling stopped when the precision was reached.",
    "cap": "Sampling stopped at the cap on tokens, before the precision was reached.",
    "rollouts": "Sampling stopped early, when the recorded rollouts ran out.",
}


def headline(found: Findings) -> str:
    if found.forks.empty:
        return "No fork was found."
    fork = found.forks.iloc[0]
    first, last = fork["span_start"], fork["span_end"]
    where = f"within tokens {span(first, last)}"
    if first == last:
        where = f"at token {first}" + (f", {quoted(fork['text'])}" if fork["text"] else "")
    if len(found.forks) == 1:
        return f"The answer forks {where}."
    return f"The answer forks in {len(found.forks):,} places, most of all {where}."


def explanation(found: Findings) -> list[str]:
    """Short paragraphs: the largest fork or what was missed, the final answer, and the cost."""
    paragraphs = (
        _no_fork(found) if found.forks.empty else _largest_fork(found),
        _final_answer(found),
        _cost(found),
    )
    return [" ".join(sentences) for sentences in paragraphs]


def accuracy(analysis: Analysis) -> str:
    """What the table of scores means or, without a reference, the model's own estimate."""
    if analysis.reference_curve is None:
        return (
            f"By the model’s own account, its curve is off by a TVD of {analysis.expected_tvd:.3f} "
            "at an average position. To measure TVD and coverage, give a reference."
        )
    noise = analysis.reference_noise
    known, total = len(analysis.reference_curve.dropna("position")), len(analysis.main.positions)
    where = "" if known == total else f" at {known:,} of {total:,} positions"
    return (
        f"Scored{where} against {analysis.reference_name}"
        + (f", whose own noise alone gives a TVD of about {noise:.3f}. " if noise else ". ")
        + "A draw adds its own error to the mean’s, so its TVD is larger. Coverage and width are "
        f"of the {level_name(analysis.main.level)} credible intervals, at the "
        f"{counted(int(analysis.scores[0]['undecided']), 'reference value')} between 0.05 and 0.95."
    )


def tuning(found: Findings) -> str:
    chosen = found.fit["tuning"].attrs
    searched = found.fit["tuning"]["held_out_log_likelihood"].size > 1
    return (
        f"{'After cross-validation, the' if searched else 'The'} {found.model} model has cost "
        f"{chosen['cost']}, penalty {chosen['penalty']:g} and bandwidth {chosen['bandwidth']:g}. "
        f"PELT finds {counted(len(found.cuts) + 1, 'segment')}."
    )


def _name(outcome: str) -> str:
    is_letter = len(outcome) == 1 and outcome.isalpha()
    return outcome if is_letter else f"“{visible(outcome, _LONGEST_OUTCOME)}”"


def _largest_fork(found: Findings) -> Iterator[str]:
    fork = found.forks.iloc[0]

    def change(outcome: str) -> str:
        before, after = (side[outcome] for side in found.before_and_after(fork))
        return f"from {percent(before)} to {percent(after)}"

    if fork["span_start"] < fork["span_end"] and fork["text"]:
        yield f"They read {quoted(fork['text'], 2 * _CONTEXT)}."
    elif before := "".join(found.pieces[: found.row(fork["span_start"])]).strip():
        if len(before) > _CONTEXT:
            before = "…" + before[-_CONTEXT:].split(maxsplit=1)[-1]
        yield f"It follows “{visible(before)}”."
    yield (
        f"There {_name(fork['to_outcome'])} rises {change(fork['to_outcome'])}, and "
        f"{_name(fork['from_outcome'])} falls {change(fork['from_outcome'])}. The jump is "
        f"{fork['size']:.2f} in total variation distance (TVD; {level_name(found.level)} credible "
        f"interval {fork['size_low']:.2f}–{fork['size_high']:.2f}), and exceeds "
        f"{found.min_size:g} with probability {percent(fork['probability'])}."
    )
    if pd.notna(fork["alternative"]):
        at = fork["alternative_position"]
        other = _alternative(fork["alternative"], fork["alternative_prob"])
        where = "" if fork["span_start"] == fork["span_end"] else f" at token {at}"
        yield f"{other}{where} would have led towards {_name(fork['alternative_outcome'])}."


def _alternative(token: str, probability: float) -> str:
    chance = "" if pd.isna(probability) else f" (probability {percent(probability)})"
    return f"The alternative {quoted(token) or 'token'}{chance}"


def _no_fork(found: Findings) -> Iterator[str]:
    if len(found.positions) == 1:
        yield "There is only one position, and a fork is a jump between two."
    else:
        yield (
            f"Nowhere is it {level_name(found.min_probability)} sure that the curve jumps by more "
            f"than {found.min_size:g} in total variation distance (TVD). A jump of up to "
            f"{found.largest_jump_bound:.2f} could have been missed "
            f"({level_name(found.level)} upper bound)."
        )
        if found.movement > found.min_size:
            yield f"From start to end the curve does move, by {found.movement:.2f}."
    if len(found.decisive_alternatives):
        best = found.decisive_alternatives.iloc[0]
        yield (
            f"{_alternative(best['token'], best['token_prob'])} at token {best['position']} would "
            f"have moved the answer towards {_name(best['to_outcome'])}, by {best['effect']:.2f}."
        )


def _final_answer(found: Findings) -> Iterator[str]:
    end = found.settled
    answer, keeps = _name(end.outcome), level_name(end.threshold)
    if end.position is None:
        yield f"The answer is not settled by the last position, where {answer} is under {keeps}."
    else:
        level, latest = level_name(found.level), "never" if end.high is None else end.high
        doubt = (
            f"at least {level} sure"
            if end.low == latest
            else f"{level} interval {end.low} to {latest}"
        )
        yield (
            f"The final answer, {answer}, is settled from token {end.position} on "
            f"({doubt}): it stays above {keeps}."
        )
    correct = found.data.attrs.get("correct_answer")
    if correct in found.outcomes:
        curve = found.curve[["mean", "low", "high"]].sel(outcome=correct).to_dataarray()
        first, last = (percent_between(*ends) for ends in curve.to_numpy().T[[0, -1]])
        yield (
            f"The correct answer, {_name(correct)}, has probability {first} at the first position "
            f"and {last} at the last."
        )
    elif correct is not None:
        yield f"No rollout ended in the correct answer, {_name(str(correct))}."


def _cost(found: Findings) -> Iterator[str]:
    rollouts, tokens = (
        found.curve["rollouts"].to_numpy(),
        int(found.curve["generated_tokens"].sum()),
    )
    sampled, total = int((rollouts > 0).sum()), len(rollouts)
    where = counted(total, "position")
    yield (
        f"This rests on {counted(int(rollouts.sum()), 'rollout')} at "
        + (where if sampled == total else f"{sampled:,} of {where}")
        + (f", which cost {counted(tokens, 'generated token')}." if tokens else ".")
    )
    if (reason := found.data.attrs.get("stopped_by")) in _STOPS:
        yield _STOPS[reason]
