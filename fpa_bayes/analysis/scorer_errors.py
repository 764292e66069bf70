"""How often a scorer is wrong, as a fit with checked rollouts measures it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr

from fpa_bayes.analysis.curve import Curve
from fpa_bayes.data.checking import Checking, checking_of
from fpa_bayes.data.named_outcomes import is_numeric
from fpa_bayes.data.scorers import scorer_noun
from fpa_bayes.errors import FpaError
from fpa_bayes.inference.result import fits_of, interval

_MOST_DRAWS = 1000


def scorer_errors(fit: xr.DataTree, *, level: float | None = None) -> pd.DataFrame:
    """Give the measured errors of the judge, rule or function that read the outcomes.

    Parameters
    ----------
    fit : DataTree
        A fit that was given `checked` rollouts. A tree of them gives one table for the whole run.
    level : float, optional
        Of the intervals; by default the fit's.

    Returns
    -------
    DataFrame
        A row for each `measure`, with `mean`, `low` and `high`. "misread" is the share of all
        rollouts with a wrong label. Each "confusion" is the share of those with a `truth` that are
        `read_as` another label. Of the `checked` rollouts that were read so, `found` had that
        truth. Numbers have a "bias", which is the score less the truth, and a "slope", which is
        the true change for each unit of change in the score.

    Examples
    --------
    >>> fpa.scorer_errors(fpa.fit(fpa.load("run/"), checked="checked.csv"))  # doctest: +SKIP
    """
    each = (ScorerErrors.of(Curve.of(own, level)) for own in fits_of(fit).values())
    if (errors := ScorerErrors.pooled(list(each))) is None:
        raise FpaError("this needs one fit, or one tree of them, that was given `checked` rollouts")
    return errors.table


@dataclass(frozen=True)
class ScorerErrors:
    """Each row's draws are `part` over `whole`, both (draw, row), which add up over questions."""

    noun: str
    checking: Checking
    rows: pd.DataFrame
    part: np.ndarray
    whole: np.ndarray
    level: float

    @classmethod
    def of(cls, curve: Curve) -> Self | None:
        if not curve.is_corrected:
            return None
        checking, posterior = checking_of(curve.data), curve.fit["posterior"]
        kept = slice(_MOST_DRAWS)

        def draws(name: str) -> np.ndarray:
            return posterior[name].to_numpy().reshape(-1, *posterior[name].shape[2:])[kept]

        rows: list[tuple[object, ...]]
        if is_numeric(curve.data):
            rows = [(name, None, None, None, checking.rollouts) for name in ("bias", "slope")]
            part = np.column_stack([draws("score_bias"), draws("score_slope")])
            whole = np.ones_like(part)
        else:
            rows = [("misread", None, None, checking.wrong, checking.rollouts)]
            rows += [("confusion", *pair) for pair in checking.pairs]
            # A rollout that paths share counts for its own path alone.
            borrowed = curve.data.get("borrowed_rollouts", 0 * curve.data["is_forced"])
            owned = curve.counts.sum(1) - (borrowed * ~curve.data["is_forced"]).to_numpy().sum(1)
            truths = np.einsum("dpk,p->dk", curve.draws[kept], owned + 1e-9)
            joint = truths[..., None] * draws("confusion")
            part, whole = np.zeros((2, len(joint), len(rows)))
            whole[:, 0] = joint.sum((1, 2))
            part[:, 0] = whole[:, 0] - np.einsum("dkk->d", joint)
            for row, (truth, read, *_) in enumerate(checking.pairs, 1):
                if truth in curve.outcomes:
                    own = joint[:, curve.outcomes.index(truth)]
                    part[:, row], whole[:, row] = own @ np.equal(curve.outcomes, read), own.sum(1)
        table = pd.DataFrame(rows, columns=["measure", "truth", "read_as", "found", "checked"])
        return cls(scorer_noun(curve.data), checking, table, part, whole, curve.level)

    @classmethod
    def pooled(cls, each: Sequence[Self | None]) -> Self | None:
        """Draw by draw, since the questions share what is known of the errors."""
        if not (known := [own for own in each if own]):
            return None
        if len(known) < len(each) or any(own.checking != known[0].checking for own in known):
            return None
        draws = min(len(own.part) for own in known)
        part, whole = (sum(getattr(own, n)[:draws] for own in known) for n in ("part", "whole"))
        return replace(known[0], part=np.asarray(part), whole=np.asarray(whole))

    @property
    def table(self) -> pd.DataFrame:
        is_known = self.whole.all(0)
        draws = self.part[:, is_known] / self.whole[:, is_known]
        low, high = interval(draws, self.level)
        table = self.rows[is_known].assign(mean=draws.mean(0), low=low, high=high)
        columns = ["measure", "truth", "read_as", "mean", "low", "high", "found", "checked"]
        return table[columns].astype({"found": "Int64"}).reset_index(drop=True)
