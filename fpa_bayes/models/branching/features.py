"""What is known of a move before its rollouts' outcomes are read: tokens, chances and lengths."""

import numpy as np
import xarray as xr

from fpa_bayes.data.response import END_OF_REASONING, pieces, token_positions, unit_of
from fpa_bayes.data.schema import branch_weights, has_branch_probs
from fpa_bayes.data.units import TOKENS_IN_A_TURN
from fpa_bayes.models.averages import decayed_sums, mean_gap
from fpa_bayes.models.branching.layout import END, FREE, REST, Layout

# The sorts of move: another token, text that the grid skips, an agent's turn, and a known end.
TOKEN, TEXT, TURN, ENDING = "token", "text", "turn", "end"
FEATURES = (
    *("log_length", "length_shift", "branch_shift", "log_prob", "is_rest", "log_rest_prob"),
    *("names_outcome", "is_word", "is_capital"),
    *("log_skipped", "ends_reasoning", "log_turns"),
)
# Added to a length before its logarithm, so that the last few tokens do not dominate.
_LENGTH_OFFSET = 10.0
_TYPICAL_SHIFT, _TYPICAL_BRANCH_SHIFT = 0.03, 0.06
_REACH_IN_GAPS = 5
_LEAST_PROB = 0.02
_GAP_IN_DOUBT, _LEAST_SENTENCE = 8, 4  # in tokens
# Rollouts that get shorter by about one token at each position show that positions are tokens.
_ABOUT_ONE = 0.5, 2


def token_scale(data: xr.Dataset) -> float:
    """The tokens in what the data call one: a bare table may number sentences and not say so.

    Its rollouts then get shorter by several tokens at each. Unless their lengths tell, close
    positions are taken to be as far apart as suits either reading.
    """
    positions, (rollouts, tokens) = data["position"].to_numpy(), _rollouts_and_tokens(data)
    is_known = has_branch_probs(data) or "base_token" in data or not unit_of(data).is_token
    if is_known or len(positions) < 2:
        return 1.0
    seen, fall = rollouts > 0, 0.0
    if np.count_nonzero(tokens) > 1:
        fall = float(-np.polyfit(positions[seen], tokens[seen] / rollouts[seen], 1)[0])
    if fall > _LEAST_SENTENCE:
        return fall
    if _ABOUT_ONE[0] < fall < _ABOUT_ONE[1]:
        return 1.0
    return float(max(_GAP_IN_DOUBT / np.median(np.diff(positions)), 1))


def move_sorts(data: xr.Dataset, layout: Layout) -> np.ndarray:
    """(move)"""
    free = TURN if unit_of(data).is_episode else TEXT
    return np.select([layout.move_slot == FREE, layout.move_slot == END], [free, ENDING], TOKEN)


def move_features(data: xr.Dataset, layout: Layout) -> dict[str, np.ndarray]:
    """Each of FEATURES (move), held to about the range that its tilt was fitted on."""
    scale, row = token_scale(data), layout.move_row
    expected, shift = _length_profile(data, scale * token_positions(data))
    skipped = np.maximum(scale * layout.skipped[row], 1)
    return {
        "log_length": np.log(np.minimum(expected[row] + _LENGTH_OFFSET, 1500) / 200),
        "length_shift": np.minimum(shift[row], 0.3) * 5,
        **_of_tokens(data, layout, expected),
        "log_skipped": np.log(np.minimum(skipped, 200) / 20),
        "ends_reasoning": np.array([END_OF_REASONING in piece for piece in pieces(data)])[row],
        "log_turns": np.log(np.maximum(skipped / TOKENS_IN_A_TURN, 1)),
    }


def _of_tokens(data: xr.Dataset, layout: Layout, expected: np.ndarray) -> dict[str, np.ndarray]:
    row, base = layout.move_row, layout.base_slot[layout.move_row]
    is_branch, slot = layout.move_slot >= 0, np.maximum(layout.move_slot, 0)
    is_rest = (layout.move_slot == REST) | (is_branch & data["is_rest"].to_numpy()[row, slot])
    texts = np.char.strip(data["branch_token"].to_numpy()[row, base].astype(str))
    # Two tokens lead as far apart whichever of them was written, so the rarer one counts. And had
    # a likely one been written, one that is too rare for a branch would be among the rest.
    base_prob = data["branch_prob"].to_numpy()[row, base]
    is_rest |= base_prob < _LEAST_PROB
    log_prob = np.log(np.clip(np.fmin(layout.path.prob, base_prob), _LEAST_PROB, 0.5) / 0.15)
    return {
        "branch_shift": np.minimum(_branch_shifts(data, expected)[row, slot], 1) * 3 * is_branch,
        "log_prob": log_prob,
        "is_rest": is_rest,
        "log_rest_prob": np.minimum(log_prob, 0) * is_rest,
        "names_outcome": np.isin(texts, data["outcome"].to_numpy().astype(str)),
        "is_word": np.char.isalpha(texts),
        "is_capital": np.char.isupper(texts.astype("U1")),
    }


def _length_profile(data: xr.Dataset, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By position: a rollout's tokens, and how far responses' mean log length changes after it.

    From nearby rollouts or, without their lengths, from what is left of the base path.
    """
    rollouts, tokens = _rollouts_and_tokens(data)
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


def _rollouts_and_tokens(data: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
    """(position), in the curve."""
    in_curve = branch_weights(data) > 0
    rollouts = (data["counts"].to_numpy().sum(-1) * in_curve).sum(1).astype(float)
    return rollouts, (data["generated_tokens"].to_numpy() * in_curve).sum(1).astype(float)


def _branch_shifts(data: xr.Dataset, expected: np.ndarray) -> np.ndarray:
    """(position, branch): how far its rollouts' log length is from that of nearby ones."""
    tokens, expected = data["generated_tokens"].to_numpy(), expected[:, None]
    if not tokens.any():
        return np.full(tokens.shape, _TYPICAL_BRANCH_SHIFT)
    # Two rollouts of the usual length keep one stray from counting for much.
    own = (tokens + 2 * expected) / (data["counts"].to_numpy().sum(-1) + 2)
    return np.abs(np.log((own + _LENGTH_OFFSET) / (expected + _LENGTH_OFFSET)))
