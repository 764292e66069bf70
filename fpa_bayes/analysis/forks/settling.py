"""From where on the final answer is settled."""

from dataclasses import asdict, dataclass

import numpy as np
import xarray as xr

from fpa_bayes.analysis.curve import Curve
from fpa_bayes.data.coverage import missing_mass
from fpa_bayes.errors import require_fraction
from fpa_bayes.inference.trees import for_each_question


@dataclass(frozen=True)
class Settled:
    """From which position on the final answer keeps at least the `threshold` of probability."""

    outcome: str | None
    position: int | None
    low: int | None
    high: int | None
    probability: float
    threshold: float
    measured: bool = True


@dataclass(frozen=True)
class SettledAtWorst(Settled):
    """Where some outcomes are unknown, it may have settled as early as `worst_low`."""

    worst_low: int | None = None


@for_each_question
def settled(fit: xr.DataTree, threshold: float = 0.9, *, level: float | None = None) -> Settled:
    """Find from where the base path's answer, or else the last position's leader, is settled.

    Parameters
    ----------
    fit : DataTree
        One fit, or a tree of them, which gives a table with a row for each.
    threshold : float
        The probability that the answer must keep from there on.
    level : float, optional

    Returns
    -------
    Settled
        The `outcome`, the median `position` with `low` and `high`, where None means "not by the
        end", and the `probability` that the answer settles at all. `outcome` is None if no rollout
        gave an answer. `measured` is false, and the rest unknown, if the end was not measured.
        If some outcomes are unknown, `worst_low` is `low` had they all been that answer.

    Examples
    --------
    >>> fpa.settled(fpa.fit(fpa.simulate(positions=20)[0]), threshold=0.5).position
    """
    require_fraction("threshold", threshold)
    curve = Curve.of(fit, level)
    curve.require_labels("only an answer can be settled, and this fit's outcome is a number")
    return settled_in(curve, threshold)


def settled_in(curve: Curve, threshold: float = 0.9) -> Settled:
    if not curve.coverage.reaches_end:
        return Settled(curve.final_answer, None, None, None, np.nan, threshold, measured=False)
    rows, tail = settled_rows(curve, threshold), (1 - curve.level) / 2

    def position(rows: np.ndarray, quantile: float) -> int | None:
        return [*curve.positions.tolist(), None][np.quantile(rows, quantile, method="inverted_cdf")]

    median, low, high = (position(rows, quantile) for quantile in (0.5, tail, 1 - tail))
    chance = float((rows < len(curve.positions)).mean())
    found = Settled(curve.final_answer, median, low, high, chance, threshold)
    if not curve.worst:
        return found
    earliest = position(settled_rows(curve, threshold, with_unknown=True), tail)
    return SettledAtWorst(**asdict(found), worst_low=earliest)


def settled_rows(curve: Curve, threshold: float = 0.9, with_unknown: bool = False) -> np.ndarray:
    """For each draw, the measured row from which it is settled; the number of rows if never."""
    rows = np.append(np.flatnonzero(curve.measured), len(curve.positions))
    if curve.final_answer is None:
        return np.full(len(curve.draws), rows[-1])
    chance = curve.draws[..., curve.outcomes.index(curve.final_answer)]
    if with_unknown and curve.worst:
        chance = curve.worst.of(curve.final_answer).most
    chance = chance[:, rows[-2::-1]]
    # No earlier rollout shows where the first position's unrecorded tokens lead.
    chance[:, -1] *= 1 - missing_mass(curve.data)[rows[0]]
    return rows[-1 - np.logical_and.accumulate(chance >= threshold, axis=1).sum(1)]
