"""What is said of the scorer: its measured errors and their effect, or that nobody checked it."""

from collections.abc import Iterator

from fpa_bayes.analysis.findings import Findings
from fpa_bayes.analysis.scorer_errors import ScorerErrors
from fpa_bayes.data.checked import base_truth
from fpa_bayes.data.checking import Checking, is_base_misread, is_base_unchecked
from fpa_bayes.data.named_outcomes import is_numeric, outcome_info
from fpa_bayes.data.schema import OTHER
from fpa_bayes.data.scorers import scorer_noun
from fpa_bayes.reporting import text
from fpa_bayes.reporting.listings import Listing
from fpa_bayes.reporting.scale import Scale
from fpa_bayes.reporting.text import ColumnWriters, TableRow, counted, quoted, visible


def unchecked(found: Findings, curves: str = "The curve is") -> str | None:
    """A rule is taken at its word."""
    if found.is_corrected or (noun := scorer_noun(found.data)) not in ("judge", "function"):
        return None
    given = "scores" if is_numeric(found.data) else "labels"
    if noun == "function":
        return f"{curves} of the {given} that the outcome’s function gave."
    return (
        f"{curves} of the judge’s {given}, which nobody has checked. If it misreads, so does "
        "every figure here: fpa check measures that."
    )


def on_scorer(found: Findings) -> str | None:
    """The paragraph that stands under a question's finding."""
    if not found.errors:
        return unchecked(found)
    return " ".join([corrected(found.errors), *_effect(found)])


def corrected(errors: ScorerErrors, curves: str = "The curve is") -> str:
    return (
        f"{curves} corrected for the {errors.noun}’s errors. By {_checked(errors.checking)}, "
        f"{_chief_error(errors)}."
    )


def _chief_error(errors: ScorerErrors) -> str:
    first, *others = errors.table.to_dict("records")
    if first["measure"] == "bias":
        return f"its scores differ from the truth by {_rate(first)} on average"
    if not (found := [row for row in others if row["found"]]):
        return f"it misreads {_rate(first)} of the rollouts"
    # The highest rate that is sure, since one check says little of a rare truth.
    worst = max(found, key=lambda row: row["low"])
    truth, read = quoted(worst["truth"]), quoted(worst["read_as"])
    return f"it reads {_rate(worst)} of what is truly {truth} as {read}"


def _checked(checking: Checking) -> str:
    return (
        counted(checking.rollouts, "checked rollout")
        + " of the run" * (checking.questions > 1)
        + f" ({labellers(checking)})" * any(checking.by)
    )


def labellers(checking: Checking) -> str:
    names = [
        name.replace("the model", "model-labelled by", 1)
        if name.startswith("the model ")
        else f"labelled by {name or 'others'}"
        for name in reversed(checking.by)
    ]
    return visible("; ".join(names))


def _rate(row: TableRow) -> str:
    ends = row["mean"], row["low"], row["high"]
    if row["measure"] in ("bias", "slope"):
        return text.with_interval(*ends, signed=row["measure"] == "bias")
    return text.percent_between(*ends)


def _effect(found: Findings) -> Iterator[str]:
    scale, read = Scale.of(found), found.as_read
    assert read
    shift = (found.mean - read.mean) * found.measured[:, None]
    # Of two labels that shift alike, the one that the scorer misses.
    row, index = divmod(int((abs(shift) + 1e-4 * shift).argmax()), shift.shape[1])
    was, now = (each.estimates for each in (read, found))
    position = found.positions[row]
    place = f"at {found.counting} {found.numbered(position)}"
    if found.unit.is_numbered:
        place = f"after {found.counting} {position}" if position else "at the start"
    yield (
        f"The correction is largest {place}, where {scale.followed(found.outcomes[index])} is "
        f"{scale.estimate(*(now[name][row, index] for name in ('mean', 'low', 'high')))}, and "
        f"{scale.value(was['mean'][row, index])} as read."
    )
    if (forks := len(read.true_forks)) != len(found.true_forks):
        yield f"As read, the curve has {counted(forks, 'fork') if forks else 'no fork'}."
    if is_base_misread(found.data):
        values = outcome_info(found.data).base, base_truth(found.data)
        said, truth = (f"{v:g}" if isinstance(v, float) else quoted(v or OTHER) for v in values)
        yield f"The {found.whole} itself was read as {said}, and is truly {truth}."
    if is_base_unchecked(found.data):
        yield (
            f"The {found.whole} itself was not checked. If it was misread, a last step of the "
            "curve, and the outcome that it settles on, may be false."
        )


def error_listing(errors: ScorerErrors | None) -> Listing | None:
    if errors is None:
        return None
    checking = errors.checking

    def what(row: TableRow) -> str:
        if row["measure"] == "confusion":
            return f"Truly {quoted(row['truth'])}, read as {quoted(row['read_as'])}"
        names = {"bias": "The score less the truth", "slope": "True change for a change of 1"}
        return names.get(row["measure"], "Any wrong label")

    def count(row: TableRow) -> str:
        if row["measure"] == "confusion":
            return f"{row['found']:,} of the {row['checked']:,} read as {quoted(row['read_as'])}"
        wrong = f"{row['found']:,} of " if row["measure"] == "misread" else ""
        return f"{wrong}{row['checked']:,}"

    columns: ColumnWriters = {
        "Error": what,
        f"Estimate ({text.level_name(errors.level)})": _rate,
        "Checked rollouts": count,
    }
    said = [f"From {_checked(checking)}, whose truths are taken to be right."]
    if checking.distance is None:
        said.append(
            "A rate is a share of the rollouts with that truth. It allows for how the checked "
            "ones were chosen, and so differs from their plain share."
        )
    else:
        said.append(f"Their scores were off by {checking.distance:.3g} on average.")
    if checking.bases:
        bases = counted(checking.bases, "checked base path")
        said.append(f"It differed from the truth on {checking.bases_wrong:,} of {bases}.")
    return Listing(f"The {errors.noun}’s errors", " ".join(said), errors.table, columns)


def method(errors: ScorerErrors) -> Iterator[str]:
    """For the paragraph on methods."""
    checking = errors.checking
    among = f" of the run’s {checking.questions:,} curves" * (checking.questions > 1)
    bases = f" and {counted(checking.bases, 'base path')}" * bool(checking.bases)
    who = f" ({labellers(checking)})" * any(checking.by)
    yield (
        f"We checked the {errors.noun} against the true outcomes of "
        f"{counted(checking.rollouts, 'rollout')}{bases}{among}{who}."
    )
    if checking.skipped:
        yield f"Another {counted(checking.skipped, 'text')} of those chosen got no true outcome."
    yield (
        "Its errors were variables of the model"
        + ", shared among those curves" * bool(among)
        + ", so the curve is of the true outcome."
    )
    yield f"We estimate that {_chief_error(errors)}."
