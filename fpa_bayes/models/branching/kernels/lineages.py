"""Gibbs sampling of the path, by following where each rollout's outcome came from.

An outcome drawn from x_j came from θ_s with the chance p_s·θ_s/x_j, and otherwise from y_j. Those
that reach a θ_s sit at the tables of a Chinese restaurant, and each table drew its outcome once:
from y_j or afresh, in the ratio w_s·y_j to ν_s·π (Teh and others, 2006). `trace` follows these
lineages from the start of the response to its end. Given them, `redraw` draws on the way back

    θ_s ~ Dirichlet(w_s·y_j + ν_s·π + the lineages that arrived at s)

With no lineages at all, that is a draw from the prior.

The pair is exact, but for a shortcut at the moves where few lineages would share a table. With T
the lineages that come to the node, by outcome, those have n_s + p_s·|T| + ν_s < SHORTCUT·w_s.
There, no lineage is drawn. The move gets the fractional counts n_s·r_s + p_s·T, and passes on the
share w_s/(w_s + n_s) of its own rollouts. What goes on of T is divided by 1 + |T|·Σ p_s²/w_s. No
table is counted, so the move says nothing of α. A move that pulls to the level takes no shortcut,
because the level is drawn from its tables.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from fpa_bayes.models.branching.kernels.likelihoods import inner, log, log_rising, quick
from fpa_bayes.models.branching.kernels.symbols import EVEN, RETURNING, Concentration, Path, Prior
from fpa_bayes.models.sampling import LEAST_PROBABILITY

SHORTCUT = 0.3


class PathDraw(NamedTuple):
    theta: np.ndarray  # (move + 1, outcome); the last row is the value at the end of the path
    after: np.ndarray  # (node, outcome): y
    x: np.ndarray  # (outcome): room for the node in hand
    passed: np.ndarray  # (outcome): likewise


class Lineages(NamedTuple):
    arrived: np.ndarray  # (move + 1, outcome): how many reach each θ
    seated: np.ndarray  # (move): how many of them were given a table, where ν depends on α
    fresh: np.ndarray  # (move): how many of their tables did not draw from y
    new: np.ndarray  # (outcome): those tables, over the moves that follow the level


@njit(cache=True)
def room_for(path: Path) -> tuple[PathDraw, Lineages]:
    (nodes, outcomes), moves = path.base_share.shape, len(path.prob)
    theta, after = np.empty((moves + 1, outcomes)), np.empty((nodes, outcomes))
    values = PathDraw(theta, after, np.empty(outcomes), np.empty(outcomes))
    arrived = np.empty((moves + 1, outcomes))
    return values, Lineages(arrived, np.empty(moves), np.empty(moves), np.empty(outcomes))


@inner
def novelty(p: float, d: float, total: float) -> float:
    """ν, where `total` is K·α."""
    return 0.5 * p * total * (1 + d)


@inner
def pi_of(alpha: Concentration, s: int, k: int) -> float:
    return alpha.pi[alpha.pull[s], k]


@inner
def total_of(alpha: Concentration, s: int) -> float:
    return alpha.total[alpha.pull[s]]


@quick
def trace(
    path: Path,
    d: np.ndarray,
    alpha: Concentration,
    values: PathDraw,
    lineages: Lineages,
    shortcut: float,
    rng: np.random.Generator,
) -> None:
    """Fill `lineages`. With a `shortcut` of 0, they are exact."""
    theta, after, x, passed = values
    arrived, seated, fresh, by_outcome = lineages
    nodes, outcomes = after.shape
    travelling = arrived[len(d)]
    travelling[:] = 0
    by_outcome[:] = 0
    for j in range(nodes):
        first, last = path.first_move[j], path.first_move[j + 1]
        total, thinning = 0.0, 0.0
        for k in range(outcomes):
            total += travelling[k]
            x[k], passed[k] = after[j, k], path.base_rollouts[j] * path.base_share[j, k]
        for s in range(first, last):
            for k in range(outcomes):
                x[k] += path.prob[s] * (theta[s, k] - after[j, k])
        for s in range(first, last):
            p, n, weight = path.prob[s], path.rollouts[s], 1 / d[s] - 1
            seated[s] = fresh[s] = 0
            new = novelty(p, d[s], total_of(alpha, s))
            if alpha.pull[s] == EVEN and n + p * total + new < shortcut * weight:
                thinning += p * p / weight
                for k in range(outcomes):
                    arrived[s, k] = n * path.share[s, k] + p * travelling[k]
                    passed[k] += n * path.share[s, k] * weight / (weight + n)
                continue
            for k in range(outcomes):
                count, here = int(n * path.share[s, k] + 0.5), p * theta[s, k]
                if travelling[k] > 0:
                    left = int(travelling[k] + rng.random() * (1 - 1e-6))
                    taken = _binomial(left, here / max(x[k], here), rng)
                    travelling[k], count = left - taken, count + taken
                arrived[s, k], x[k] = count, x[k] - here
                if count:
                    from_y, afresh = _seat(
                        count, weight * after[j, k], new * pi_of(alpha, s, k), rng
                    )
                    passed[k] += from_y
                    seated[s] += count * (alpha.pull[s] != RETURNING)
                    fresh[s] += afresh
                    by_outcome[k] += afresh * (alpha.pull[s] != EVEN)
        for k in range(outcomes):
            travelling[k] = travelling[k] / (1 + total * thinning) + passed[k]


@inner
def _binomial(n: int, p: float, rng: np.random.Generator) -> int:
    """By inversion from the mode outwards, which tries about a standard deviation of values."""
    if p <= 1e-15 or p >= 1 - 1e-15:
        return n if p > 0.5 else 0
    odds = p / (1 - p)
    low = high = int((n + 1) * p) if n * p > 8 else 0
    log_mass = n * log(1 - p)
    if low:
        ways = log_rising(n - low + 1.0, float(low)) - log_rising(1.0, float(low))
        log_mass += ways + low * log(odds)
    below = above = np.exp(log_mass)
    left = rng.random() - below
    while left > 0:
        if low > 0 and below >= above:
            below *= low / ((n - low + 1) * odds)
            low, left = low - 1, left - below
            if left <= 0:
                return low
        elif above > 1e-12:
            above *= (n - high) * odds / (high + 1)
            high, left = min(high + 1, n), left - above
        else:
            # Rounding left some of the uniform over.
            return int(n * p + 0.5)
    return high


@inner
def _seat(count: int, from_y: float, afresh: float, rng: np.random.Generator) -> tuple[int, int]:
    """How many of `count` customers open a table of either kind, given the two kinds' weights."""
    tables, fresh, weight = count, 0, from_y + afresh
    # Most open one from y, so skip to those who may not.
    most, customer = 1 - from_y / (weight + count - 1), -1.0
    rate = -log(1 - most) if 1e-6 < most < 0.3 else max(most, 1e-300)
    while True:
        customer += 1 + (np.floor(rng.standard_exponential() / rate) if most < 0.3 else 0)
        if customer >= count:
            return tables, fresh
        place = rng.random() * (most if most < 0.3 else 1) * (weight + customer)
        tables -= place < afresh + customer
        fresh += place < afresh


@quick
def redraw(
    path: Path,
    d: np.ndarray,
    alpha: Concentration,
    arrived: np.ndarray,
    values: PathDraw,
    rng: np.random.Generator,
) -> None:
    """Draw `values` anew, from the end of the path back to its start."""
    theta, after, x, _ = values
    nodes, outcomes = after.shape
    draw_end(alpha, arrived[-1], values, rng)
    for j in range(nodes - 1, -1, -1):
        for k in range(outcomes):
            after[j, k] = max(x[k], LEAST_PROBABILITY)
        for s in range(path.first_move[j], path.first_move[j + 1]):
            weight, new = 1 / d[s] - 1, novelty(path.prob[s], d[s], total_of(alpha, s))
            for k in range(outcomes):
                theta[s, k] = weight * after[j, k] + new * pi_of(alpha, s, k) + arrived[s, k]
            dirichlet(theta[s], rng)
            for k in range(outcomes):
                x[k] += path.prob[s] * (theta[s, k] - after[j, k])


@quick
def draw_end(
    alpha: Concentration, counts: np.ndarray, values: PathDraw, rng: np.random.Generator
) -> None:
    """Begin a backward pass: draw the end of the path into `x`, given the counts that reach it."""
    for k in range(len(counts)):
        values.x[k] = alpha.at_end[k] + max(counts[k], 0.0)
    dirichlet(values.x, rng)
    for k in range(len(counts)):
        values.theta[-1, k] = values.x[k]


@quick
def novelty_score(path: Path, d: np.ndarray, lineages: Lineages, total: float) -> float:
    """The log-likelihood of K·α: Σ_s fresh_s·log(K·α) − log Γ(w_s + ν_s + seated_s)/Γ(w_s + ν_s)"""
    score, log_total = 0.0, log(total)
    for s in range(len(d)):
        if lineages.seated[s]:
            weight = 1 / d[s] - 1 + novelty(path.prob[s], d[s], total)
            score += lineages.fresh[s] * log_total - log_rising(weight, lineages.seated[s])
    return score


@inner
def end_weight(prior: Prior, level: np.ndarray, k: int) -> float:
    """What α_end multiplies."""
    answers = prior.answers[k] if prior.pull[-1] == EVEN else level[k] * prior.answer_count
    return prior.end_factor * answers


@quick
def end_score(prior: Prior, lineages: Lineages, level: np.ndarray, at_end: float) -> float:
    """That of α_end: the Dirichlet-multinomial of the lineages that reach the end."""
    arrived, score, total, count = lineages.arrived[-1], 0.0, 0.0, 0.0
    for k, known in enumerate(prior.known_end):
        shape, seen = at_end * end_weight(prior, level, k) + known, arrived[k] - known
        score, total, count = score + log_rising(shape, seen), total + shape, count + seen
    return score - log_rising(total, count)


@quick
def draw_level(
    prior: Prior, at_end: float, lineages: Lineages, level: np.ndarray, rng: np.random.Generator
) -> None:
    """Every table that drew afresh from it, at a move or at the end, is one observation."""
    for k, known in enumerate(prior.known_end):
        count, afresh = int(lineages.arrived[-1, k] - known + rng.random()), 0
        if count > 0 and prior.pull[-1] != EVEN:
            _, afresh = _seat(count, known, at_end * end_weight(prior, level, k), rng)
        level[k] = prior.evenness * prior.answers[k] + lineages.new[k] + afresh
    dirichlet(level, rng)


@quick
def dirichlet(shape: np.ndarray, rng: np.random.Generator) -> None:
    """Replace `shape` by a draw."""
    peak, total = -1e300, 0.0
    # Where all shapes are small, all Gammas could underflow, so they are kept as logarithms.
    in_logs = True
    for k in range(len(shape)):
        in_logs &= shape[k] < 1
    for k in range(len(shape)):
        # A Gamma of shape a is one of shape a + 1, times exp(−E/a).
        power = rng.standard_exponential() / shape[k] if shape[k] < 1 else 0.0
        if power > 80 and not in_logs:
            shape[k] = 0.0
            continue
        shape[k] = _gamma(shape[k] + (shape[k] < 1), rng)
        if in_logs:
            shape[k] = log(shape[k]) - power
            peak = max(peak, shape[k])
        elif power:
            shape[k] *= np.exp(-power)
    for k in range(len(shape)):
        if in_logs:
            shape[k] = np.exp(max(shape[k] - peak, -80.0))
        total += shape[k]
    for k in range(len(shape)):
        shape[k] = max(shape[k] / total, LEAST_PROBABILITY)


@inner
def _gamma(shape: float, rng: np.random.Generator) -> float:
    """For a shape of 1 or more (Marsaglia and Tsang, 2000)."""
    scale = shape - 1 / 3
    spread = 1 / np.sqrt(9 * scale)
    while True:
        z, u = rng.standard_normal(), rng.random()
        cube = (1 + spread * z) ** 3
        if cube > 0 and (
            u < 1 - 0.0331 * z**4 or log(u) < 0.5 * z * z + scale * (1 - cube + log(cube))
        ):
            return scale * cube
