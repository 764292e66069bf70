"""The chance that a sentence which was not named has a larger effect than one that was."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from fpa_bayes.analysis.curve import Curve
from fpa_bayes.analysis.sentences.importance import Ranking
from fpa_bayes.errors import require_whole
from fpa_bayes.inference.trees import for_each_question


@dataclass(frozen=True)
class Missed:
    """The `probability` that a sentence outside the `named` stretches has an effect over `size`."""

    outcome: str
    named: int
    size: float
    probability: float
    worst_probability: float
    any_probability: float
    sentence: int | None
    sentence_probability: float
    unmeasured: int


@for_each_question
def missed(
    fit: xr.DataTree,
    outcome: str | None = None,
    *,
    top: int | None = None,
    min_size: float | None = None,
    min_probability: float | None = None,
) -> Missed:
    """Give the chance that a sentence with a larger effect than those named was missed.

    Parameters
    ----------
    fit : DataTree
        One fit, or a tree of them, which gives a table with a row for each.
    outcome, min_size, min_probability : optional
        As for `stretches`.
    top : int, optional
        Count only this many of the largest `stretches` as named. By default it is all of them.

    Returns
    -------
    Missed
        `probability` is that some sentence outside the `named` stretches has an effect, of either
        sign, above `size`. That is the smallest named effect, or `min_size` if none is named.
        `sentence` is the likeliest to have it, with `sentence_probability`. `any_probability` is
        that one passes `min_size`. `worst_probability` is the most that `probability` could be,
        whatever the unknown outcomes were; it is NaN for a number without bounds. None of these
        counts the `unmeasured` sentences, and all are NaN if nothing was measured.

    Examples
    --------
    >>> fpa.missed(fpa.fit(fpa.datasets.example())).probability
    """
    if top is not None:
        require_whole("top", top)
    return missed_in(Ranking(Curve.of(fit, None, min_size, min_probability), outcome), top)


def missed_in(ranking: Ranking, top: int | None = None) -> Missed:
    curve, named, table = ranking.curve, ranking.stretches.iloc[:top], ranking.sentences
    size = max(curve.min_size, min(named["effect"].abs(), default=0))
    is_outside = ~table["stretch"].isin(named["rank"]).to_numpy(bool)
    is_open = is_outside & table["measured"].to_numpy()
    sizes = np.abs(np.diff(ranking.values)[:, is_open])
    unmeasured = int((is_outside & ~is_open).sum())

    def chance(sizes: np.ndarray, least: float) -> float:
        is_known = is_open.any() or len(named) > 0
        return float((sizes > least).any(1).mean()) if is_known else np.nan

    worst = np.nan if curve.left_out else chance(sizes, size)
    if ranking.extremes:
        ends = ranking.extremes.steps[:, is_open]
        worst = chance(np.maximum(-ends.least, ends.most), size)
    each = (sizes > size).mean(0)
    return Missed(
        outcome=ranking.outcome,
        named=len(named),
        size=float(size),
        probability=chance(sizes, size),
        worst_probability=worst,
        any_probability=chance(sizes, curve.min_size),
        sentence=int(table["sentence"][is_open].iloc[each.argmax()]) if each.any() else None,
        sentence_probability=float(each.max(initial=0)),
        unmeasured=unmeasured,
    )
