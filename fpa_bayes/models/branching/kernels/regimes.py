"""The hidden Markov chain that lets large moves cluster.

P(move s has the class c | regime) ∝ odds[s, c] · factors[kind[s], regime, c]

At move s the regime is drawn anew with the chance `switch[s]`, and otherwise stays as it was.
"""

import numpy as np

from fpa_bayes.models.branching.kernels.likelihoods import choose, quick
from fpa_bayes.models.branching.kernels.symbols import Prior, State

# A long product is moved into its logarithm before it falls below this.
_TINY = 1e-40


@quick
def filter_regimes(prior: Prior, state: State) -> None:
    """Fill `filtered`, by the forward filter."""
    odds, switch, filtered = prior.odds, prior.switch, state.filtered
    _, regimes, size = state.factors.shape
    for s, kind in enumerate(prior.kind):
        total = 0.0
        for r in range(regimes):
            normaliser = 0.0
            for c in range(size):
                normaliser += state.factors[kind, r, c] * odds[s, c]
            stays = filtered[s - 1, r] * (1 - switch[s]) if s else 0.0
            seen = state.factors[kind, r, state.classes[s]] / normaliser
            filtered[s, r] = (stays + switch[s] / regimes) * seen
            total += filtered[s, r]
        for r in range(regimes):
            filtered[s, r] /= total


@quick
def draw_regimes(prior: Prior, state: State, rng: np.random.Generator) -> None:
    """Draw `regimes` from `filtered`, from the last move back."""
    switch, filtered, regimes = prior.switch, state.filtered, state.regimes
    last = len(regimes) - 1
    for s in range(last, -1, -1):
        stays = (1 - switch[s + 1]) * filtered[s, regimes[s + 1]] if s < last else 0.0
        if stays and rng.random() * (stays + switch[s + 1] / filtered.shape[1]) < stays:
            regimes[s] = regimes[s + 1]
        else:
            regimes[s] = choose(filtered[s], rng.random())


@quick
def score_tilts(prior: Prior, state: State) -> float:
    """Σ_s log Σ_c P(c | regime)·L_s(c): each class is summed out with the others as they are."""
    result, product = 0.0, 1.0
    for s, regime in enumerate(state.regimes):
        normaliser = weight = 0.0
        for c in range(prior.odds.shape[1]):
            odds = state.factors[prior.kind[s], regime, c] * prior.odds[s, c]
            normaliser, weight = normaliser + odds, weight + odds * state.likelihoods[s, c]
        product *= weight / normaliser
        if product < _TINY:
            result, product = result + np.log(product), 1.0
    return result + np.log(product)
