"""How large each move is likely to be. No size depends on an outcome.

A move's size d_s is that of its class c, from 0 to 6:

    P(c) ∝ weights[c] · exp((features·tilts + 2·surprise)·c/6)                     `Prior.odds`
           · exp((step_tilt + clustering·level)·c/6 + jump_tilt·jump[c])           `State.factors`

jump[c] is 0 for the three smallest classes and then 1 to 1.6, or a tenth of that where the grid
skips tokens. The level is −√1.5, 0 or √1.5, by a hidden regime that lasts about 60 tokens.
The weights and tilts were fitted to the even rows of the "Forking Fast" release by
`benchmarks/learn_move_prior.py`. The hyperparameters are learned for each question.
"""

from dataclasses import dataclass
from types import MappingProxyType

import numpy as np
import xarray as xr
from scipy.special import log_softmax, softmax

from fpa_bayes.data.response import (
    END_OF_REASONING,
    pieces,
    token_positions,
    unit_of,
)
from fpa_bayes.data.schema import RARE, branch_weights
from fpa_bayes.data.units import TOKENS_IN_A_TURN
from fpa_bayes.models.averages import decayed_sums, mean_gap
from fpa_bayes.models.branching.kernels.likelihoods import LANES
from fpa_bayes.models.branching.kernels.symbols import Prior
from fpa_bayes.models.branching.layout import END, FREE, REST, Layout, ends_on_grid, modelled_counts
from fpa_bayes.models.priors import SCORES, Exponential, LogNormal, Normal, Priors, Tables

VARIANCES = np.array([1e-4, 1e-3, 0.005, 0.025, 0.1, 0.35, 0.9])
# The two tilts lean towards rougher curves than the recorded ones, whose own are near 0. So a curve
# is taken for flat only once there are rollouts enough to show it.
DEFAULT_PRIORS: Priors = MappingProxyType(
    {
        "step_tilt": Normal(2.2, 1.1),
        "jump_tilt": Exponential(0.12),
        "clustering": LogNormal(0.4, 0.5),
        "concentration": LogNormal(-1.0, 0.4),
        "end_concentration": LogNormal(-0.4, 0.7),
    }
)
# For learning from many questions: with these, the weights are those of a typical one.
CENTRED_TILTS: Priors = MappingProxyType({"step_tilt": Normal(0, 1), "jump_tilt": Normal(0, 0.7)})
SLOPE = np.linspace(0, 1, len(VARIANCES))
# The kinds of move: at a token, at a position after which tokens are skipped, and to a known end.
# A jump over skipped text shifts the whole curve, where one at a token shifts only its share.
# A few such jumps make a curve forget its level, which a sparse grid could not rule out.
_JUMP = np.outer([1, 0.1, 0], [0, 0, 0, 1, 1.3, 1.6, 1.5])[:, None]
_TILT = np.outer([1, 1, 0], SLOPE)[:, None]
_LEVELS = np.sqrt(1.5) * np.array([[-1.0], [0.0], [1.0]])
# (hyperparameter, kind, regime, class): what a unit of the first three adds to the log-odds.
LOADINGS = np.stack(np.broadcast_arrays(_TILT, _JUMP, _LEVELS * _TILT))
REGIME_TOKENS = 60
# The number of outcomes that α was fitted with. Up to it, K counts them all.
_FEW_ANSWERS = 5
# A finished response ends at its own answer. Several rollouts can overrule that.
_END_WEIGHTS = (1, 1e-40, 1e-40, 1e-40, 1e-40, 1e-40, 1e-20)
# Where that answer is not known, it is still one outcome, so the end's concentration shrinks.
_WHEN_FINISHED = 0.01
# The recorded paths are greedy, so this one tilt is not fitted. It lies between those of unlikely
# alternatives and of unlikely unkept tokens.
_SURPRISE_TILT = 2.0
_USUAL_BASE_PROB, _LEAST_BASE_PROB = 0.05, 1e-4
# Added to a length before its logarithm, so that the last few tokens do not dominate.
_LENGTH_OFFSET = 10.0
_TYPICAL_SHIFT, _TYPICAL_BRANCH_SHIFT = 0.03, 0.06
_REACH_IN_GAPS = 5
# Most of an agent's turns change nothing, and a few change much. Neither tokens nor lengths tell
# which. These were chosen among six on the tuning agents of `benchmarks/scripted_agents.py`.
_TURN_WEIGHTS = (0.74, 0.057, 0.04, 0.055, 0.065, 0.032, 0.011)


@dataclass(frozen=True)
class MovePrior:
    branch_weights: tuple[float, ...] = (0.69, 0.083, 0.14, 0.075, 0.008, 0.0014, 0.00025)
    free_weights: tuple[float, ...] = (0.51, 0.14, 0.24, 0.076, 0.018, 0.0069, 0.00047)
    tilts: tuple[float, ...] = (-1.3, 2.2, 2.5, -0.76, 2.2, -2.1, 3.8, -1.6, 1.5, 2.6, 3.4)

    def log_odds(self, slot: np.ndarray, features: np.ndarray) -> np.ndarray:
        """(move, class)"""
        weights = np.where(slot[:, None] == FREE, self.free_weights, self.branch_weights)
        tilted = np.log(weights) + np.outer(features @ self.tilts, SLOPE)
        return log_softmax(np.where(slot[:, None] == END, np.log(_END_WEIGHTS), tilted), axis=1)


def class_log_odds(data: xr.Dataset, layout: Layout) -> np.ndarray:
    """(move, class), before the hyperparameters."""
    if not len(layout.move_slot):
        return np.empty((0, len(VARIANCES)))
    if unit_of(data).is_episode:
        turns = np.maximum(layout.skipped[layout.move_row] / TOKENS_IN_A_TURN, 1)
        return log_softmax(np.log(_TURN_WEIGHTS) + np.outer(np.log(turns), SLOPE), axis=1)
    fitted = MovePrior().log_odds(layout.move_slot, move_features(data, layout))
    return fitted + np.outer(_SURPRISE_TILT * surprise(data, layout), SLOPE)


def chain_prior(data: xr.Dataset, layout: Layout, log_odds: np.ndarray, tables: Tables) -> Prior:
    gaps = np.diff(token_positions(data)[layout.move_row], prepend=-np.inf)
    kind = np.where(layout.move_slot == END, 2, layout.skipped[layout.move_row] > 0)
    is_over = data["position"].values[-1] == data.sizes.get("turn")
    return Prior(
        odds=softmax(log_odds, axis=1),
        kind=kind.astype(np.int8),
        switch=-np.expm1(-gaps / REGIME_TOKENS),
        loadings=LOADINGS,
        variances=np.resize(VARIANCES, LANES),
        answers=_answers(data),
        end_factor=_WHEN_FINISHED if ends_on_grid(data) or is_over else 1.0,
        known_end=layout.known_end,
        quantiles=np.array([tables.get(name, np.ones(len(SCORES))) for name in DEFAULT_PRIORS]),
    )


def _answers(data: xr.Dataset) -> np.ndarray:
    """K·π. Of many answers, K counts as many as would agree by chance as often as the rollouts do.

    With K in the hundreds every move pulls the curve to even shares, which suits only answers that
    are all rare. The pooled ones weigh between their number, which overstates such rare answers,
    and their share of these rollouts, which picked them for being rare.
    """
    is_rare, answers = data["outcome"].to_numpy() == RARE, np.ones(data.sizes["outcome"])
    counts, pooled = modelled_counts(data).sum((0, 1)) + 1, data.attrs.get("pooled_outcomes", 0)
    if pooled and is_rare.any():
        answers[is_rare] = np.sqrt(pooled * counts[is_rare] / counts[~is_rare].mean())
    agreement = ((counts / counts.sum()) ** 2 / np.where(is_rare, pooled or 1, 1)).sum()
    return answers * min(1, max(_FEW_ANSWERS, 1 / agreement) / answers.sum())


def move_features(data: xr.Dataset, layout: Layout) -> np.ndarray:
    """(move, feature), in the tilts' order, each held to the range that they were fitted on.

    They are what is known of a move before its rollouts are read: tokens, probabilities, lengths.
    """
    expected, shift = _length_profile(data)
    row, is_free = layout.move_row, layout.move_slot == FREE
    is_branch, slot = layout.move_slot >= 0, np.maximum(layout.move_slot, 0)
    is_rest = (layout.move_slot == REST) | (is_branch & data["is_rest"].to_numpy()[row, slot])
    texts = np.char.strip(data["branch_token"].to_numpy()[row, layout.base_slot[row]].astype(str))
    log_prob = np.log(np.clip(layout.path.prob, 0.02, 0.5) / 0.15) * ~is_free
    closes = np.array([END_OF_REASONING in piece for piece in pieces(data)])
    features = {
        "log_length": np.log(np.minimum(expected[row] + _LENGTH_OFFSET, 1500) / 200),
        "length_shift": np.minimum(shift[row], 0.3) * 5,
        "branch_shift": np.minimum(_branch_shifts(data, expected)[row, slot], 1) * 3 * is_branch,
        "log_prob": log_prob,
        "is_rest": is_rest,
        "log_rest_prob": np.minimum(log_prob, 0) * is_rest,
        "names_outcome": np.isin(texts, data["outcome"].to_numpy().astype(str)) & ~is_free,
        "is_word": np.char.isalpha(texts) & ~is_free,
        "is_capital": np.char.isupper(texts.astype("U1")) & ~is_free,
        "log_skipped": np.log(np.clip(layout.skipped[row], 1, 200) / 20) * is_free,
        "ends_reasoning": closes[row] & is_free,
    }
    return np.column_stack(list(features.values())).astype(float)


def surprise(data: xr.Dataset, layout: Layout) -> np.ndarray:
    """(move): for the other tokens at a position, how unlikely the base token was, in nats."""
    prob = data["branch_prob"].to_numpy()[layout.move_row, layout.base_slot[layout.move_row]]
    prob = np.maximum(np.fmin(prob, _USUAL_BASE_PROB), _LEAST_BASE_PROB)
    return np.log(_USUAL_BASE_PROB / prob) * (layout.move_slot > FREE)


def _length_profile(data: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
    """By position: a rollout's tokens, and how far responses' mean log length changes after it.

    From nearby rollouts or, without their lengths, from what is left of the base path.
    """
    positions = token_positions(data).astype(float)
    in_curve = branch_weights(data) > 0
    rollouts = (data["counts"].to_numpy().sum(-1) * in_curve).sum(1).astype(float)
    tokens = (data["generated_tokens"].to_numpy() * in_curve).sum(1).astype(float)
    left = max(data.sizes.get("token", 0), positions[-1] + 1) - positions - 1
    if not tokens.any():
        return left, np.full(len(left), _TYPICAL_SHIFT)

    gap = mean_gap(positions[rollouts > 0])
    log_total = np.log(tokens / np.maximum(rollouts, 1) + positions + _LENGTH_OFFSET)
    sums = np.column_stack([rollouts, tokens, rollouts * log_total])
    up_to, after = decayed_sums(positions, sums, _REACH_IN_GAPS * gap)
    near = up_to + after
    with np.errstate(invalid="ignore", divide="ignore"):
        expected = near[:, 1] / near[:, 0]
        shift = np.abs(up_to[:, 2] / up_to[:, 0] - after[:, 2] / after[:, 0])
    expected = np.where(np.isfinite(expected), expected, left)
    return expected, np.where(np.isfinite(shift), shift, _TYPICAL_SHIFT)


def _branch_shifts(data: xr.Dataset, expected: np.ndarray) -> np.ndarray:
    """(position, branch): how far its rollouts' log length is from that of nearby ones."""
    tokens, expected = data["generated_tokens"].to_numpy(), expected[:, None]
    if not tokens.any():
        return np.full(tokens.shape, _TYPICAL_BRANCH_SHIFT)
    # Two rollouts of the usual length keep one stray from counting for much.
    own = (tokens + 2 * expected) / (data["counts"].to_numpy().sum(-1) + 2)
    return np.abs(np.log((own + _LENGTH_OFFSET) / (expected + _LENGTH_OFFSET)))
