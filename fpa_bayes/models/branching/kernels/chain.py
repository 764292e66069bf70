"""A Markov chain over all of the `Branching` model's unknowns. `model.py` has the symbols.

Its updates, each given the rollouts and all unknowns but those that it sums out:

       draws                  sums out                by                      and is
    1  regimes                                        filter, then draw       exact
    2  the tilts, clustering  classes, the path       Metropolis, twice each  approximate
    3  each class in turn     the path                `sweep.py`              approximate
    4  the path, afresh                               `sketch.py`             only a start
    5  lineages                                       `lineages.trace`        exact but a shortcut
    6  α, then α_end          the path                Metropolis, 3 times     exact
       and the level          the path                `lineages.draw_level`   exact
    7  the path                                       `lineages.redraw`       exact

Only 6 and 7 are given the lineages. An iteration runs these updates, in this order:

    warm-up, or no path kept:  1 2 3, and in every third iteration 4 5 6
    draws 0, 2, 4, …:          1 2 3 (twice, but for draw 0), then 4, 5 7, 5 6 7
    draws 1, 3, 5, …:          5 6 7, going on from the last draw's path

Update 3 leaves L_s(c), the likelihood of move s's class given all the other classes. Update 2 uses
these as if the moves were independent, and is left out of the very first iteration. After 4, two or
three passes of 5 and 7 bring the path near its posterior. Nothing corrects 2 or 3, so the chain is
approximate however long it runs.

A hyperparameter is held as the normal score z of its prior quantile, so any prior will do.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from fpa_bayes.models.branching.kernels.likelihoods import inner, quick
from fpa_bayes.models.branching.kernels.lineages import (
    SHORTCUT,
    Lineages,
    PathDraw,
    draw_level,
    end_score,
    end_weight,
    novelty_score,
    redraw,
    room_for,
    trace,
)
from fpa_bayes.models.branching.kernels.regimes import draw_regimes, filter_regimes, score_tilts
from fpa_bayes.models.branching.kernels.sketch import sketch
from fpa_bayes.models.branching.kernels.sweep import no_messages, sweep
from fpa_bayes.models.branching.kernels.symbols import (
    EVEN,
    LEVEL,
    RETURNING,
    Concentration,
    Path,
    Prior,
    State,
    Targets,
)
from fpa_bayes.models.priors import Z_RANGE
from fpa_bayes.models.sampling import LEAST_PROBABILITY

# Each Metropolis update, as the indices in z that it tries to change, in turn.
_TILTS, _ALPHA, _AT_END = map(np.array, ([0, 1, 2, 0, 1, 2], [3, 3, 3], [4, 4, 4]))
_ITERATIONS_A_PATH = 3
_DRAWS_A_SKETCH = 2


class Draws(NamedTuple):
    """Room for a chain's draws. Without rows, `theta`, `curve` and `branches` are not drawn."""

    hyperparameters: np.ndarray  # (draw, hyperparameter)
    level: np.ndarray  # (draw, outcome)
    classes: np.ndarray  # (draw, move)
    regimes: np.ndarray  # (draw, move)
    theta: np.ndarray  # (draw, move + 1, outcome)
    curve: np.ndarray  # (draw, target, outcome)
    branches: np.ndarray  # (draw, target, outcome)
    chances: np.ndarray  # (move, class): the sum over draws of the posterior, given the rest


@njit(cache=True, fastmath=True, error_model="numpy")
def run_chain(
    path: Path,
    prior: Prior,
    curve: Targets,
    branches: Targets,
    state: State,
    warmup: int,
    draws: Draws,
    rng: np.random.Generator,
) -> None:
    """Go on from the `z` and `classes` of `state`. The comments' numbers are the schedule's."""
    messages, (values, lineages) = no_messages(path), room_for(path)
    alpha, d = concentration(prior, state), np.empty(len(path.prob))
    given, reach = (path, prior, state, d, lineages), 2 / np.sqrt(1 + len(d) / 200)
    _fill_factors(prior, state)
    # A bool that is not a literal spares numba a second compilation.
    forward = len(d) < 0
    sweep(path, prior, alpha, state, messages, forward, rng)
    for draw in range(-warmup, len(draws.classes)):
        is_kept = draw >= 0 and len(draws.theta) > 0
        # A draw that goes on from the last one's path costs less, and is closer to exact.
        is_fresh = not is_kept or draw % _DRAWS_A_SKETCH == 0
        for _ in range(is_fresh * (_DRAWS_A_SKETCH if is_kept and draw else 1)):
            filter_regimes(prior, state)
            draw_regimes(prior, state, rng)  # 1
            if draw > -warmup:
                _metropolis(_TILTS, 2 * reach, given, rng)  # 2
            for backward in (not forward, forward):
                sweep(path, prior, alpha, state, messages, backward, rng)  # 3

        if is_kept or draw % _ITERATIONS_A_PATH == 0:
            if is_fresh:
                for s, c in enumerate(state.classes):
                    d[s] = prior.variances[c]
                sketch(path, d, alpha, messages.earlier, values, rng)  # 4
            if is_fresh and is_kept:
                trace(path, d, alpha, values, lineages, SHORTCUT, rng)  # 5
                redraw(path, d, alpha, lineages.arrived, values, rng)  # 7
            trace(path, d, alpha, values, lineages, SHORTCUT, rng)  # 5
            _metropolis(_ALPHA, reach, given, rng)  # 6
            _metropolis(_AT_END, 2.0, given, rng)
            draw_level(prior, _positive(prior, state.z, _AT_END[0]), lineages, state.level, rng)
            alpha = concentration(prior, state)
        if is_kept:
            redraw(path, d, alpha, lineages.arrived, values, rng)  # 7
            for s in range(len(values.theta)):
                for k in range(len(values.x)):
                    draws.theta[draw, s, k] = values.theta[s, k]
            read(path, curve, values, draws.curve[draw])
            read(path, branches, values, draws.branches[draw])
        if draw >= 0:
            _record(prior, state, draws, draw)


@quick
def _record(prior: Prior, state: State, draws: Draws, draw: int) -> None:
    for h in range(len(state.z)):
        draws.hyperparameters[draw, h] = _value(prior, state.z, h)
    for k, share in enumerate(state.level):
        draws.level[draw, k] = share
    for s in range(len(state.classes)):
        draws.classes[draw, s], draws.regimes[draw, s] = state.classes[s], state.regimes[s]
        weight = 0.0
        for c in range(state.odds.shape[1]):
            weight += state.odds[s, c] * state.likelihoods[s, c]
        for c in range(state.odds.shape[1]):
            draws.chances[s, c] += state.likelihoods[s, c] * state.odds[s, c] / weight


@quick
def read(path: Path, targets: Targets, values: PathDraw, into: np.ndarray) -> None:
    """Fill `into` (target, outcome)."""
    for t, j in enumerate(targets.node):
        first = path.first_move[j]
        for k in range(into.shape[1]):
            value = y = values.after[j, k]
            for s in range(first, path.first_move[j + 1]):
                value += targets.weight[t, s - first] * (values.theta[s, k] - y)
            into[t, k] = max(value, LEAST_PROBABILITY)


type _Given = tuple[Path, Prior, State, np.ndarray, Lineages]


@quick
def _metropolis(turns: np.ndarray, reach: float, given: _Given, rng: np.random.Generator) -> None:
    """Propose z + reach·Uniform(0, 1)·Normal(0, 1) at each turn."""
    _, prior, state, _, _ = given
    z, score, is_accepted = state.z, _log_likelihood(turns[0], given), False
    for h in turns:
        old = z[h]
        z[h] += reach * rng.random() * rng.standard_normal()
        least = score + 0.5 * (z[h] ** 2 - old**2) - rng.standard_exponential()
        new = _log_likelihood(h, given)
        score, z[h], is_accepted = (new, z[h], True) if new > least else (score, old, False)
    if turns[0] < _ALPHA[0] and not is_accepted:
        _fill_factors(prior, state)


@quick
def _log_likelihood(h: int, given: _Given) -> float:
    """That of hyperparameter h, given what the schedule says."""
    path, prior, state, d, lineages = given
    if h == _ALPHA[0]:
        return novelty_score(path, d, lineages, prior.answer_count * _positive(prior, state.z, h))
    if h == _AT_END[0]:
        return end_score(prior, lineages, state.level, _positive(prior, state.z, h))
    _fill_factors(prior, state)
    # The classes are summed out, since most only echo these hyperparameters, and would hold them.
    return score_tilts(prior, state)


@quick
def _fill_factors(prior: Prior, state: State) -> None:
    factors, z = state.factors, state.z
    values = _value(prior, z, 0), _value(prior, z, 1), _value(prior, z, 2)
    for kind, r in np.ndindex(factors.shape[:2]):
        peak = -1e300
        for c in range(factors.shape[2]):
            tilt = 0.0
            for h in range(len(values)):
                tilt += values[h] * prior.loadings[h, kind, r, c]
            factors[kind, r, c], peak = tilt, max(peak, tilt)
        for c in range(factors.shape[2]):
            factors[kind, r, c] = np.exp(max(factors[kind, r, c] - peak, -100.0))


@njit(cache=True, fastmath=False)
def concentration(prior: Prior, state: State) -> Concentration:
    alpha, at_end = _positive(prior, state.z, _ALPHA[0]), _positive(prior, state.z, _AT_END[0])
    total = np.full(3, prior.answer_count * alpha)
    total[RETURNING] = prior.returning
    pi, end = np.empty((len(total), len(state.level))), np.empty(len(state.level))
    for k, level in enumerate(state.level):
        pi[EVEN, k] = prior.answers[k] / prior.answer_count
        pi[LEVEL, k] = pi[RETURNING, k] = level
        end[k] = at_end * end_weight(prior, state.level, k)
    return Concentration(total, pi, prior.pull, end)


@inner
def _positive(prior: Prior, z: np.ndarray, h: int) -> float:
    return max(_value(prior, z, h), 1e-8)


@inner
def _value(prior: Prior, z: np.ndarray, h: int) -> float:
    quantiles = prior.quantiles[h]
    place = min(max((z[h] + Z_RANGE) / (2 * Z_RANGE), 0.0), 1.0) * (len(quantiles) - 1)
    i = min(int(place), len(quantiles) - 2)
    return quantiles[i] + (place - i) * (quantiles[i + 1] - quantiles[i])
