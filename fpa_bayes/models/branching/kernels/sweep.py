"""Gibbs sampling of the moves' classes, with the path integrated out approximately.

What other rollouts say of a node's value is kept as counts, which each move thins as in the Kalman
filter of `gaussian.py`. For node j, with sums over its moves s:

    h_s = n_s/(n_s·d_s + 1 − d_s)     g_s = h_s·d_s     own = n_j·r_j + Σ h_s·r_s
    slope = 1 − Σ p_s·g_s     shift = Σ p_s·g_s·r_s     noise = Σ p_s²·d_s·(1 − g_s)

So x_j = slope·y_j + shift + noise. With |·| a total over outcomes, and τ(v) = v/(1 − v):

    seen = later_{j+1} + own
    later_j = (slope·seen/|seen| + shift) / ((slope² + K·α·τ(noise))/|seen| + τ(noise))
    earlier_{j+1} = slope·(earlier_j − |earlier_j|·shift) / (1 + (|earlier_j| + K·α)·τ(noise)) + own

The likelihood of move s's class c scores the earlier counts as rollouts of x_j, and the move's own
as rollouts of θ_s. DM(counts | shape) is the Dirichlet-multinomial, and all is taken at c's d:

    L_s(c) = DM(earlier_j | later_j + K·α·π) · DM(n_s·r_s | R·y/|y| + ν_s·π)
    y = seen − h_s·r_s + K·α·π          1/R = 1/|y| + τ(d)·(1 + 1/|y|)

That is approximate in two ways. Thinning matches only a move's mean and variance. And K·α·π, the
prior far from the end, stands in for what ν and α_end add to the counts.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from fpa_bayes.models.branching.kernels.gaussian import DIFFUSE, move_precision
from fpa_bayes.models.branching.kernels.likelihoods import LANES, choose, inner, log_rising, quick
from fpa_bayes.models.branching.kernels.lineages import novelty, pi_of, total_of
from fpa_bayes.models.branching.kernels.symbols import Concentration, Path, Prior, State

# A count this small changes no likelihood.
_NEGLIGIBLE = 0.003


class NodeCounts(NamedTuple):
    later: np.ndarray  # (node + 1, outcome): counts for x_j, from node j and later ones
    earlier: np.ndarray  # (node + 1, outcome): counts for x_j, from earlier nodes
    shift: np.ndarray  # (outcome): of the node in hand
    seen: np.ndarray  # (outcome): its counts for y, from its own rollouts and later ones
    lanes: np.ndarray  # (4, lane): room for the candidates' arithmetic
    uniforms: np.ndarray  # (move)


@njit(cache=True, fastmath=True)
def no_messages(path: Path) -> NodeCounts:
    nodes, outcomes = path.base_share.shape
    later = np.full((nodes + 1, outcomes), 1 / (DIFFUSE * outcomes))
    room = np.empty(outcomes), np.empty(outcomes), np.empty((4, LANES)), np.empty(len(path.prob))
    return NodeCounts(later, np.zeros(later.shape), *room)


@quick
def sweep(
    path: Path,
    prior: Prior,
    alpha: Concentration,
    state: State,
    messages: NodeCounts,
    backward: bool,
    rng: np.random.Generator,
) -> None:
    """Going backward, draw each class and work out `later`. Going forward, work out `earlier`."""
    later, earlier, shift, seen, lanes, uniforms = messages
    (nodes, outcomes), size = path.base_share.shape, prior.odds.shape[1]
    classes, odds, variances = state.classes, state.odds, prior.variances
    for s in range(len(uniforms) if backward else 0):
        uniforms[s] = rng.random()
    for index in range(nodes):
        j = nodes - 1 - index if backward else index
        for k in range(outcomes):
            shift[k] = 0.0
            seen[k] = later[j + 1, k] + path.base_rollouts[j] * path.base_share[j, k]
        slope, noise = 1.0, 0.0
        first, last = path.first_move[j], path.first_move[j + 1]
        for s in range(first, last):
            slope, noise = _add(path, s, variances[classes[s]], 1.0, slope, noise, messages)
        for s in range(first, last if backward else first):
            slope, noise = _add(path, s, variances[classes[s]], -1.0, slope, noise, messages)
            _score_classes(path, j, s, slope, noise, messages, variances, alpha)
            peak = lanes[0, 0]
            for c in range(size):
                peak = max(peak, lanes[0, c])
            for c in range(size):
                odds[s, c] = prior.odds[s, c] * state.factors[prior.kind[s], state.regimes[s], c]
                state.likelihoods[s, c] = np.exp(max(lanes[0, c] - peak, -300.0))
                lanes[1, c] = state.likelihoods[s, c] * odds[s, c]
            classes[s] = choose(lanes[1, :size], uniforms[s])
            slope, noise = _add(path, s, variances[classes[s]], 1.0, slope, noise, messages)

        noise, stationary = as_thinning(noise), total_of(alpha, first)
        if backward:
            total = _sum(seen)
            precision = 1 / (slope * slope / total + noise * (1 + stationary / total) + 1e-9)
            for k in range(outcomes):
                later[j, k] = max(precision * (slope * seen[k] / total + shift[k]), 1e-12)
        else:
            total = max(_sum(earlier[j]), 0.0)
            passed = slope / (1 + (total + stationary) * noise)
            for k in range(outcomes):
                own = seen[k] - later[j + 1, k]
                earlier[j + 1, k] = passed * (earlier[j, k] - total * shift[k]) + own


@inner
def as_thinning(variance: float) -> float:
    """τ: one over the total of the Dirichlet whose variance this is."""
    return variance / max(1 - variance, 0.01)


@inner
def _sum(values: np.ndarray) -> float:
    total = 0.0
    for k in range(len(values)):
        total += values[k]
    return total


@inner
def _add(
    path: Path, s: int, d: float, sign: float, slope: float, noise: float, messages: NodeCounts
) -> tuple[float, float]:
    """Add a move to its node's slope, noise, `shift` and `seen`, or take it out."""
    own = move_precision(path.rollouts[s], d)
    p, g = path.prob[s], own * d
    if own > 0:
        for k in range(len(messages.shift)):
            messages.shift[k] += sign * p * g * path.share[s, k]
            messages.seen[k] += sign * own * path.share[s, k]
    return max(slope - sign * p * g, 0.0), max(noise + sign * p * p * d * (1 - g), 0.0)


@inner
def _score_classes(
    path: Path,
    j: int,
    s: int,
    slope: float,
    noise: float,
    messages: NodeCounts,
    variances: np.ndarray,
    concentration: Concentration,
) -> None:
    """Fill `lanes[0]` with log L_s, from a node that move s has been taken out of."""
    _, earlier, shift, seen, lanes, _ = messages
    alpha = total_of(concentration, s)
    score, on_seen, on_share, precision = lanes[0], lanes[1], lanes[2], lanes[3]
    outcomes, p, n = len(seen), path.prob[s], path.rollouts[s]
    total, earlier_total, positive = max(_sum(seen), 1e-9), max(_sum(earlier[j]), 0.0), 1e-300
    # A linear filter's counts can be negative.
    for k in range(outcomes):
        positive += max(earlier[j, k], 0.0)
    for c in range(len(score)):
        d = variances[c]
        own = move_precision(n, d)
        g = own * d
        on_y = max(slope - p * g, 0.0)
        thinning = as_thinning(noise + p * p * d * (1 - g))
        rollouts = 1 / ((on_y * on_y + thinning * alpha) / (total + own) + thinning + 1e-9)
        precision[c] = rollouts
        on_seen[c] = rollouts * on_y / (total + own)
        on_share[c] = on_seen[c] * own + rollouts * p * g
        score[c] = -log_rising(rollouts + alpha, earlier_total)
    for k in range(outcomes):
        count, share = earlier[j, k] * earlier_total / positive, path.share[s, k]
        if count > _NEGLIGIBLE:
            least = alpha * pi_of(concentration, s, k)
            at_y, shifted = max(seen[k], 0.0), max(shift[k], 0.0)
            for c in range(len(score)):
                shape = least + on_seen[c] * at_y + on_share[c] * share + precision[c] * shifted
                score[c] += log_rising(shape, count)
    if n == 0:
        return
    total += alpha
    for c in range(len(score)):
        d = variances[c]
        rollouts = 1 / (1 / total + as_thinning(d) * (1 + 1 / total))
        new = novelty(p, d, alpha)
        on_seen[c], on_share[c] = rollouts / total, new
        score[c] -= log_rising(rollouts + new, n)
    for k in range(outcomes):
        count, share = n * path.share[s, k], pi_of(concentration, s, k)
        at_y = max(seen[k], 0.0) + alpha * share
        if count > 0:
            for c in range(len(score)):
                score[c] += log_rising(on_seen[c] * at_y + on_share[c] * share, count)
