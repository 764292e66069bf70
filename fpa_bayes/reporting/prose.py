"""The findings in plain words, for the terminal and the page alike."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from fpa_bayes.analysis.comparison import Analysis
from fpa_bayes.analysis.curve import Curve
from fpa_bayes.analysis.findings import Findings
from fpa_bayes.analysis.kinds.labels import NOT_FORKS
from fpa_bayes.data.non_answers import NON_ANSWERS
from fpa_bayes.data.prices import money
from fpa_bayes.data.response import has_base_path
from fpa_bayes.data.schema import NOT_ANSWERS, OTHER, RARE, settings, top_of
from fpa_bayes.reporting.scale import Scale
from fpa_bayes.reporting.sentences import instead_of_a_fork, what_mattered
from fpa_bayes.reporting.text import (
    TableRow,
    capital,
    counted,
    level_name,
    percent,
    quoted,
    span,
    worst_of,
)
from fpa_bayes.reporting.unknown import on_unknown

_NOTABLE_MASS = 0.05
_LONGEST_SENTENCE = 300
_STOPS = {
    "budget": "Sampling stopped when the budget was spent.",
    "precision": "Sampling stopped when the precision was reached.",
    "min_size": "Sampling stopped when it was 90% sure that no effect passes {min_size:g}.",
    "outcomes": "Sampling stopped because the rollouts gave no outcome to follow.",
    "cap": "Sampling stopped at the cap on tokens, before the precision was reached.",
    "rollouts": "Sampling stopped early, when the recorded rollouts ran out.",
}
_MEANINGS = {label: each.meaning for label, each in NON_ANSWERS.items()}


def place(found: Findings, fork: TableRow) -> str:
    """Such as "token 26", "tokens 20–29", "sentence 4" or "turn 3"."""
    first, last = (found.numbered(fork[end]) for end in ("span_start", "span_end"))
    return f"{found.counting}{'s' * (first < last)} {span(first, last)}"


def parts_of(found: Findings, fork: TableRow) -> tuple[int, int]:
    """The numbers of its first and last sentence or turn."""
    ends = fork["span_start"], fork["span_end"]
    if found.unit.is_token:
        return tuple(found.positions[found.sentences].searchsorted(ends, side="right").tolist())
    return found.numbered(ends[0]), found.numbered(ends[1])


def headline(found: Findings) -> str:
    forks, subject = found.true_forks, capital(Scale.of(found).subject)
    part = "" if found.coverage.is_whole else " in the part that was measured"
    if not has_base_path(found.data):
        return "No response had the outcome that was sought, so only the start was measured."
    if forks.empty:
        return f"No fork was found{part}{instead_of_a_fork(found)}."
    fork = _first(forks)
    is_span = fork["span_start"] < fork["span_end"]
    is_wide = found.numbered(fork["span_start"]) < found.numbered(fork["span_end"])
    where = f"{'within' if is_wide else 'at'} {place(found, fork)}"
    if not is_span and fork["text"]:
        where += f", {quoted(fork['text'])}"
    if fork.get("worst_size_low") == 0:
        where += ", unless the unknown outcomes account for it"
    if len(forks) == 1:
        return f"{subject} forks {where}."
    return f"{subject} forks in {len(forks):,} places{part}, most of all {where}."


def finding(found: Findings) -> list[str]:
    """Paragraphs on the largest fork, the sentences, other jumps, and unknown outcomes."""
    return _paragraphs(found, what_mattered(found))


def brief_finding(found: Findings) -> list[str]:
    """Without sentences to rank, what mattered would mostly repeat the forks."""
    repeats = not (found.has_sentences or found.true_forks.empty or found.top)
    return _paragraphs(found, ()) if repeats else finding(found)


def _paragraphs(found: Findings, on_sentences: Iterable[str]) -> list[str]:
    fork = _no_fork(found) if found.true_forks.empty else _largest_fork(found)
    parts = fork, on_sentences, _other_jumps(found), on_unknown(found)
    return [paragraph for each in parts if (paragraph := " ".join(each))]


def ending(found: Findings) -> str:
    return " ".join(Scale.of(found).ending(found))


def explanation(found: Findings) -> list[str]:
    """The `finding`, and then paragraphs on how the response ends and on the cost."""
    said = [*finding(found), ending(found)] if has_base_path(found.data) else []
    return [*said, " ".join(_cost(found))]


def meanings(found: Curve) -> dict[str, str]:
    """Which rollouts each label that is no answer counts."""
    attrs = found.data.attrs
    if "closed_outcomes" in attrs or ("pooled_outcomes" in attrs and RARE not in found.outcomes):
        return _MEANINGS | {OTHER: "rollouts that were cut off, or gave none of the listed answers"}
    return _MEANINGS


def glossary(found: Curve) -> str:
    labels = [label for label in NOT_ANSWERS if label in found.outcomes]
    return " ".join(
        f"“{each}” {'is no answer: it ' * (each != RARE)}counts {meanings(found)[each]}."
        for each in labels
    )


def jump(found: Findings, fork: TableRow) -> str:
    """What the page says of a fork when it is selected."""
    what = "A fork"
    if fork["kind"] in NOT_FORKS:
        what = f"No fork, but a change in “{NOT_FORKS[fork['kind']]}”,"
    size = Scale.of(found).cell(fork, "size", "size_low", "size_high")
    is_wider = found.row(fork["span_start"]) < found.row(fork["span_end"])
    where = f"within {place(found, fork)}"
    return (
        f"{what} lies {where if is_wider else 'here'}: a jump of {size}, which exceeds "
        f"{found.min_size:g} with probability {percent(fork['probability'])}."
    )


def terms(found: Findings) -> str:
    """The words of the finding, for a reader who has not seen the page."""
    scale = Scale.of(found)
    return (
        f"The curve is {scale.curve_is} when the model goes on from a position in its "
        f"{found.whole}. A fork is a jump of the curve, sized by how far it "
        f"moves{scale.measure_spelled_out}."
    )


def score(analysis: Analysis) -> Iterator[str]:
    """The main fit's error and coverage, where there is a reference."""
    scale = Scale.of(found := analysis.main)
    for figures in analysis.scores[:1]:
        error = scale.error(figures[found.kind.error_name]) + scale.unit
        yield (
            f"Against {analysis.reference_name}, the curve is off by {scale.off_by}{error} at an "
            f"average position: that is {scale.error_is}."
        )
        if figures["undecided"]:
            yield (
                f"Its {scale.level} intervals hold {figures['coverage']:.0%} of the "
                f"reference’s values{scale.covered_range}: that is their coverage."
            )


def accuracy(analysis: Analysis) -> str:
    """What the table of scores means or, without a reference, the model's own estimate."""
    scale = Scale.of(found := analysis.main)
    if analysis.reference_curve is None:
        return (
            f"By the model’s own account, its curve is off by {scale.off_by}"
            f"{scale.error(analysis.expected_error)}{scale.unit} at an average measured position. "
            f"To measure {scale.error_name} and coverage, give a reference."
        )
    known, total = len(analysis.reference_curve.dropna("position")), len(found.positions)
    where = "" if known == total else f" at {known:,} of {total:,} positions"
    noise = f"{scale.an_error} of about {scale.error(analysis.reference_noise)}{scale.unit}"
    return (
        f"Scored{where} against {analysis.reference_name}"
        + f", whose own noise alone gives {noise}" * bool(analysis.reference_noise)
        + f". A draw adds its own error to the mean’s, so its {scale.error_name} is larger. "
        f"Coverage and width are of the {scale.level} credible intervals, at the "
        f"{counted(int(analysis.scores[0]['undecided']), 'reference value')}{scale.covered_range}."
    )


def checks(found: Findings) -> str:
    """Without advice: that of a failed check has been given as a note, and the page has all."""
    failed, warned = map(found.checks_with, ("fail", "warn"))
    said = [f"Failed check: {name}." for name in failed]
    if warned:
        said.append(f"Checks that warn, as the report explains: {', '.join(warned)}.")
    return " ".join(said) or f"All {len(found.checks)} checks passed."


def checks_told(found: Findings) -> list[TableRow]:
    """The rows of the checks. That of the branch threshold says what it means for the finding."""
    rows = found.checks.to_dict("records")
    for row in rows:
        if row["name"] == "branch threshold" and row["verdict"] != "pass":
            row["advice"] += f" {_despite_missing_tokens(found)}"
    return list(rows)


def _despite_missing_tokens(found: Findings) -> str:
    if found.true_forks.empty:
        return "The finding still holds, since the jump that could have been missed counts them."
    fork = _first(found.true_forks)
    mass, holds = found.beside_missing_tokens(fork)
    said = f"Next to the largest fork they hold {percent(mass)}"
    if holds:
        return f"{said}, so that fork holds wherever they lead. Smaller ones may be missed."
    if found.model == "branching":
        return (
            f"{said}. The fork still holds, since this model infers where they lead from the "
            "rollouts before, and its intervals allow for that."
        )
    return (
        f"{said}, and this model’s curve leaves them out, so that fork’s place or size may be off."
    )


def tuning(found: Findings) -> str:
    chosen = found.fit["tuning"].attrs
    searched = found.fit["tuning"]["held_out_log_likelihood"].size > 1
    return (
        f"{'After cross-validation, the' if searched else 'The'} {found.model} model has cost "
        f"{chosen['cost']}, penalty {chosen['penalty']:g} and bandwidth {chosen['bandwidth']:g}. "
        f"PELT finds {counted(len(found.cuts) + 1, 'segment')}."
    )


def _first(table: pd.DataFrame) -> TableRow:
    return table.head(1).to_dict("records")[0]


def _context(found: Findings, fork: TableRow) -> str:
    sentence, text = (" ".join(fork[name].split()) for name in ("sentence_text", "text"))
    if sentence == text and fork["span_start"] == fork["span_end"]:
        return ""
    if sentence and sentence == text:
        name = f"{found.part.capitalize()} {fork['sentence']}"
        return f"{name} reads {quoted(sentence, _LONGEST_SENTENCE)}"
    if sentence:
        lies = "It lies in" if text in sentence else "Its likeliest place is"
        return f"{lies} {found.part} {fork['sentence']}, {quoted(sentence, _LONGEST_SENTENCE)}"
    return ""


def _largest_fork(found: Findings) -> Iterator[str]:
    fork, scale = _first(found.true_forks), Scale.of(found)
    if context := _context(found, fork):
        yield context if context.endswith((".”", "?”", "!”")) else f"{context}."
    is_wide = found.row(fork["span_start"]) < found.row(fork["span_end"])
    yield f"{f'Over {place(found, fork)}' if is_wide else 'There'} {scale.at_fork(fork)}"
    ends = scale.interval(fork, "size_low", "size_high")
    yield (
        f"The {'largest single ' * is_wide}jump is {scale.size(fork['size'])}{scale.measure_and}"
        f"{scale.level} credible interval {ends}), and exceeds {found.min_size:g} with "
        f"probability {percent(fork['probability'])}."
    )
    for row in found.luck[found.luck["position"] == fork["position"]].to_dict("records"):
        choice, luck = (
            scale.cell(row, part, f"{part}_low", f"{part}_high", signed=True)
            for part in ("choice", "luck")
        )
        yield (
            f"That turn’s result varies. Of its effect on {scale.followed(row['outcome'])}, "
            f"{choice} is the model’s choice, and {luck} the luck of the result."
        )
    if pd.notna(fork["alternative"]):
        other = _alternative(fork["alternative"], fork["alternative_prob"])
        is_span = fork["span_start"] < fork["span_end"]
        where = f" at {found.unit} {fork['alternative_position']}" * is_span
        yield f"{other}{where} would have led {scale.towards(fork['alternative_outcome'])}."


def _alternative(token: str, probability: float) -> str:
    chance = "" if pd.isna(probability) else f" (probability {percent(probability)})"
    if quoted(token).startswith("("):
        return f"One of the unlikely tokens{chance}"
    return f"The alternative {quoted(token) or 'token'}{chance}"


def _no_fork(found: Findings) -> Iterator[str]:
    scale, measured = Scale.of(found), found.coverage.measured
    if found.default_outcome is None:
        yield "Without answers, nothing can be said of where they were decided."
    elif not (measured[1:] & measured[:-1]).any():
        yield "A fork is a jump from one position to the next, and no such pair was measured."
    else:
        yield (
            f"Nowhere{'' if found.coverage.is_whole else ' in that part'} is it "
            f"{level_name(found.min_probability)} sure that {scale.subject} jumps by more than "
            f"{found.min_size:g}{scale.measure}. A jump of up to "
            f"{scale.bound(found.largest_jump_bound)} could have been missed "
            f"({scale.level} upper bound{scale.missed(found)})."
        )
        position, mass = found.missing_mass
        if mass > _NOTABLE_MASS:
            yield (
                f"That allows for tokens which were never sampled: at {found.unit} {position} they "
                f"hold {percent(mass)} of the probability."
            )
        if found.movement:
            yield (
                "From the first measured position to the last, the curve does move, by "
                f"{scale.size(found.movement)}{scale.worst_case(*found.movement_ends)}."
            )
    decisive = found.decisive_alternatives
    for best in decisive[~decisive["kind"].isin(NOT_FORKS)].head(1).to_dict("records"):
        ends = best["effect_low"], best["effect_high"], *worst_of(best, "effect_low", "effect_high")
        yield (
            f"{_alternative(best['token'], best['token_prob'])} at {found.unit} {best['position']} "
            f"would have led {scale.towards(best['to_outcome'])}, by "
            f"{scale.size(best['effect'])}{scale.worst_case(*ends)}."
        )


def _other_jumps(found: Findings) -> Iterator[str]:
    for kind, label in NOT_FORKS.items():
        jumps = found.forks[found.forks["kind"] == kind]
        if len(jumps):
            fork = _first(jumps)
            whose, label = _MEANINGS[label], label if label in found.outcomes else OTHER
            more = f", and it jumps in {counted(len(jumps) - 1, 'other place')}" * (len(jumps) > 1)
            yield (
                f"At {place(found, fork)} the share of {whose} "
                f"{Scale.of(found).across(fork, label)}{more}. That is no fork of the answer"
                + (", but it could hide one." if label in found.unknown else ".")
            )


def sharing(found: Findings) -> Iterator[str]:
    """What a path has in common with the others of its question."""
    paths = np.asarray(found.data.get("shared_by", []))
    if (rows := np.flatnonzero(paths > 1)).size:
        last = found.numbered(found.positions[rows[-1]])
        further = (
            f", and the curve up to {found.counting} {last} with {paths[rows[-1]] - 1} of them"
        )
        yield (
            f"Its start is shared with {counted(paths[rows[0]] - 1, 'other path')} of the question"
            f"{further * (len(rows) > 1)}. What paths share is estimated once, from all of them."
        )
    if borrowed := int(np.sum(found.data.get("borrowed_rollouts", 0))):
        own = counted(found.generated_tokens, "generated token")
        yield (
            f"Other paths lent {borrowed:,} of these rollouts"
            + (f", so its own cost is {own}." if found.data["generated_tokens"].any() else ".")
        )


def _cost(found: Findings) -> Iterator[str]:
    sampled, total, rollouts = len(found.sampled), len(found.positions), int(found.counts.sum())
    where, tokens = counted(total, "position"), int(found.data["generated_tokens"].sum())
    forced = found.coverage.rollouts - rollouts
    yield (
        f"This rests on {counted(rollouts, 'rollout')} at "
        + (where if sampled == total else f"{sampled:,} of {where}")
        + f", beside {forced:,} from forced text" * bool(forced)
        + (
            f", which {'all ' * bool(forced)}cost {counted(tokens, 'generated token')}."
            if tokens
            else "."
        )
    )
    yield from sharing(found)
    if read := found.data.attrs.get("read_tokens"):
        yield f"They also read {counted(read, 'token')}."
    if cost := found.data.attrs.get("cost") if "bill" in found.data.attrs else None:
        yield f"The bill of the whole run is {money(cost)}."
    if top := top_of(found.data):
        yield (
            f"They were aimed at the {counted(top, found.part)} with most effect, so the rest of "
            "the curve is less certain."
        )
    if (reason := found.data.attrs.get("stopped_by")) in _STOPS:
        record = settings(found.data)
        asked = record.get("replayed", record).get("min_size")
        yield _STOPS[reason].format(min_size=found.kind.least_size(asked))
