"""Groups of rollouts that the curve does not describe, each estimated from its own outcomes."""

import numpy as np

from fpa_bayes.analysis.curve import Curve
from fpa_bayes.analysis.misreading import true_counts, true_means
from fpa_bayes.data.named_outcomes import is_numeric

_DRAWS = 4000


def own_draws(
    curve: Curve, rows: np.ndarray, seen: np.ndarray, index: int, rng: np.random.Generator
) -> np.ndarray:
    """(draw, group), for groups from these `rows` with the tallies `seen`; NaN for an empty one.

    Where the scorer was checked, they are of the true outcome, and line up with the curve's draws.
    """
    if not curve.is_corrected:
        draws = curve.kind.own_draws(seen, index, _DRAWS, rng)
    elif is_numeric(curve.data):
        read = curve.kind.own_draws(seen, index, len(curve.draws), rng)
        draws = true_means(curve.fit, rows, read)
    else:
        true = true_counts(curve.fit, rows, seen, rng).reshape(-1, seen.shape[1])
        draws = curve.kind.own_draws(true, index, 1, rng).reshape(-1, len(seen))
    return np.where(curve.kind.rollouts(seen) > 0, draws, np.nan)
