"""Rollouts from a known curve."""

import string
from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from fpa_bayes.data.building import build_dataset
from fpa_bayes.data.named_outcomes import OutcomeInfo, with_outcome
from fpa_bayes.data.rollouts import Rollouts, with_rollouts
from fpa_bayes.data.schema import DESIGNS, branch_weights
from fpa_bayes.data.thinning import draw_branches
from fpa_bayes.data.weights import normalise
from fpa_bayes.errors import FpaError, require_choice, require_fraction, require_whole

_SHARE_WITH_ALTERNATIVE = 0.35
_LEAST_LENGTH = 10
_LEAST_BASE_PROB = 0.001


def simulate(
    curve: ArrayLike | None = None,
    *,
    positions: int | Sequence[int] = 100,
    outcomes: int = 3,
    forks: int | Sequence[int] = 2,
    jump: float = 0.4,
    samples: int = 20,
    design: str = "mixture",
    numeric: bool = False,
    seed: int = 0,
) -> tuple[xr.Dataset, xr.DataArray]:
    """Simulate rollouts from a known curve, to test a model or plan a run.

    The branches agree with the curve: a base token leads to the next position's value, and an
    alternative makes up the difference. No base token has a probability under 0.001, so an outcome
    that appears from nothing has up to that chance at the position before.

    Parameters
    ----------
    curve : array
        The truth (position, outcome). By default one is made that is flat but for its forks.
    positions : int or list of int
        Their number, or the positions themselves.
    outcomes : int
        Their number.
    forks : int or list of int
        Their number, or the positions after which the curve jumps.
    jump : float
        The share of the probability that moves at a fork.
    samples : int
        Rollouts for each position of a mixture, or for each branch. The "adaptive" design gives
        each branch between 0 and this many.
    design : str
        "mixture", "per-branch" or "adaptive".
    numeric : bool
        Make the outcomes scores: the k-th becomes k, from 0, plus noise between −½ and ½.
    seed : int
        Of the curve and the rollouts.

    Returns
    -------
    tuple
        The rollouts, and the true curve: (position, outcome), or for numbers the mean (position).

    Examples
    --------
    >>> data, truth = fpa.simulate(positions=60, forks=[20], jump=0.5)
    """
    require_choice("design", design, DESIGNS)
    require_whole("samples", samples)
    rng = np.random.default_rng(seed)
    given = None if curve is None else _checked(curve)
    number = positions if given is None else len(given)
    grid = np.asarray(positions) if np.ndim(positions) else np.arange(number)
    if not len(grid) or (np.diff(grid) <= 0).any() or (given is not None and number != len(grid)):
        raise FpaError("positions must increase, with one for each row of the curve")
    truth = _jumping_curve(grid, outcomes, forks, jump, rng) if given is None else given

    alternative_prob, branch_curve = _branches_behind(truth, rng)
    data = _empty_dataset(grid, alternative_prob, truth.shape[1], design)
    row, slot = _design_rollouts(branch_weights(data), design, samples, rng)
    outcome = draw_branches(branch_curve[row, slot], 1, rng)[0]
    length = np.minimum(rng.poisson(grid[-1] - grid[row] + _LEAST_LENGTH), _longest(grid))
    coords = {dim: data[dim] for dim in ("position", "outcome")}
    data = with_rollouts(data, Rollouts(row, slot, outcome, length))
    if not numeric:
        return data, xr.DataArray(truth, coords, tuple(coords), name="outcome_prob")
    scores = outcome + rng.uniform(-0.5, 0.5, len(outcome))
    mean = xr.DataArray(truth @ np.arange(truth.shape[1]), {"position": grid}, name="outcome_mean")
    return with_outcome(data, "score", scores, OutcomeInfo(kind="number"), instead=True), mean


def _longest(grid: np.ndarray) -> int:
    return 2 * int(grid[-1] + _LEAST_LENGTH)


def _checked(curve: ArrayLike) -> np.ndarray:
    values = np.asarray(curve, float)
    if values.ndim != 2 or (values < 0).any() or not np.allclose(values.sum(1), 1, atol=1e-4):
        raise FpaError("the curve must be (position, outcome), each row probabilities summing to 1")
    return normalise(values)


def _jumping_curve(
    grid: np.ndarray,
    outcomes: int,
    forks: int | Sequence[int],
    jump: float,
    rng: np.random.Generator,
) -> np.ndarray:
    require_whole("outcomes", outcomes)
    require_fraction("jump", jump)
    if isinstance(forks, int):
        rows = (np.arange(1, forks + 1) * len(grid)) // (forks + 1)
        forks = grid[rows[rows < len(grid) - 1]].tolist()
    if not np.isin(forks, grid[:-1]).all():
        raise FpaError("each fork must be one of the positions, and not the last")
    curve = np.tile(rng.dirichlet(np.full(outcomes, 3.0)), (len(grid), 1))
    for row in np.unique(np.searchsorted(grid, forks)):
        # Moving a share λ of the way to the least likely outcome k is a jump of λ(1 − v_k).
        value = curve[row]
        gainer = np.argmin(value)
        share = min(1.0, jump / max(1 - value[gainer], 1e-12))
        curve[row + 1 :] = (1 - share) * value + share * np.eye(outcomes)[gainer]
    return curve


def _branches_behind(truth: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Each position's alternative probability, and both branches' outcome distributions."""
    after = np.vstack([truth[1:], truth[-1:]])
    # The least probability with which an alternative can account for the step.
    needed = ((after - truth) / np.maximum(after, 1e-300)).max(1)
    present = (needed > 0) | (rng.random(len(truth)) < _SHARE_WITH_ALTERNATIVE)
    prob = present * np.maximum(needed, rng.uniform(0.05, 0.45, len(truth)))
    prob = np.minimum(prob, 1 - _LEAST_BASE_PROB)
    alternative = after + (truth - after) / np.where(present, prob, 1)[:, None]
    return prob, np.stack([after, normalise(np.maximum(alternative, 0))], axis=1)


def _empty_dataset(
    grid: np.ndarray, alternative_prob: np.ndarray, outcomes: int, design: str
) -> xr.Dataset:
    words = np.array([f" word{index}" for index in range(grid[-1] + 1)])
    base = {"prob": 1 - alternative_prob, "token": words[grid], "token_id": grid, "is_base": True}
    other = base | {"prob": alternative_prob, "token": " instead", "token_id": len(words)}
    first, second = (pd.DataFrame({"position": grid, **each}) for each in (base, other))
    branches = pd.concat([first, second.assign(is_base=False)[alternative_prob > 0]])
    letters = string.ascii_uppercase
    return build_dataset(
        branches,
        pd.DataFrame({"branch": [], "outcome": []}),
        design=design,
        outcomes=[letters[k % 26] + str(k // 26 or "") for k in range(outcomes)],
        base_tokens=words.tolist(),
        base_token_ids=range(len(words)),
        settings={"max_tokens": _longest(grid)},
        question="A simulated question",
        model="simulation",
    )


def _design_rollouts(
    weight: np.ndarray, design: str, samples: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    if design == "mixture":
        return np.tile(np.arange(len(weight)), samples), draw_branches(weight, samples, rng).ravel()
    row, slot = np.nonzero(weight)
    each = samples if design == "per-branch" else rng.integers(0, samples + 1, len(row))
    return np.repeat(row, each), np.repeat(slot, each)
