"""Metropolis updates of a sparse regression whose coefficients have learned spreads.

It explains errors: their log-odds for labels, and their size for numbers. Hyperparameter 0 is the
usual chance of an error, on whose log-odds the coefficients of group 1 are centred. For numbers it
is the noise. Hyperparameter g is the spread of group g. Each is held as the normal score of its
prior quantile, and is updated both with the coefficients fixed and with them moving along.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from fpa_bayes.models.priors import Z_RANGE

_TINY = 1e-9
compiled = njit(cache=True, error_model="numpy")


class Regression(NamedTuple):
    first: np.ndarray  # (coefficient + 1): coefficient j has the entries first[j]:first[j + 1]
    case: np.ndarray  # (entry)
    value: np.ndarray  # (entry)
    group: np.ndarray  # (coefficient)
    errors: np.ndarray  # (case): how many were misread or, for numbers, by how much
    trials: np.ndarray  # (case)
    offset: np.ndarray  # (case): what the choice of rollouts adds to the log-odds
    quantiles: np.ndarray  # (hyperparameter, normal score)
    is_numeric: bool
    # The unknowns.
    z: np.ndarray  # (hyperparameter)
    coefficients: np.ndarray  # (coefficient)
    predicted: np.ndarray  # (case)


@compiled
def update(model: Regression, sweeps: int, rng: np.random.Generator) -> None:
    for _ in range(sweeps):
        values = hyperparameters(model)
        for j in range(len(model.group)):
            _update_coefficient(model, j, values, rng)
        for h in range(len(model.z)):
            if h and not (model.group == h).any():
                model.z[h] = rng.standard_normal()
            else:
                _update_hyperparameter(model, h, False, rng)
                _update_hyperparameter(model, h, True, rng)


@compiled
def hyperparameters(model: Regression) -> np.ndarray:
    values, last = np.empty(len(model.z)), model.quantiles.shape[1] - 1
    for h, quantiles in enumerate(model.quantiles):
        place = min(max((model.z[h] + Z_RANGE) / (2 * Z_RANGE), 0.0), 1.0) * last
        i = min(int(place), last - 1)
        values[h] = max(quantiles[i] + (place - i) * (quantiles[i + 1] - quantiles[i]), _TINY)
    return values


@compiled
def centre(group: int, usual: float, is_numeric: bool) -> float:
    return 0.0 if is_numeric or group != 1 else np.log(usual / max(1 - usual, _TINY))


@compiled
def noise_variance(noise: float, cases: int) -> float:
    """As if one more number were off by a standard deviation, since a few can agree by luck."""
    return noise**2 + 1 / (cases + 1)


@njit(cache=True, error_model="numpy", inline="always")
def _score(model: Regression, case: int, predicted: float, variance: float) -> float:
    if model.is_numeric:
        return -0.5 * ((model.errors[case] - predicted) ** 2 / variance + np.log(variance))
    if not model.trials[case]:
        return 0.0
    odds = predicted + model.offset[case]
    return model.errors[case] * odds - model.trials[case] * np.logaddexp(0.0, odds)


@njit(cache=True, error_model="numpy", inline="always")
def _update_coefficient(
    model: Regression, j: int, values: np.ndarray, rng: np.random.Generator
) -> None:
    variance, spread = noise_variance(values[0], len(model.errors)), values[model.group[j]]
    errors, trials, weight = 0.5, 1.0, 0.0
    for e in range(model.first[j], model.first[j + 1]):
        errors += model.errors[model.case[e]]
        trials += model.trials[model.case[e]]
        weight += model.trials[model.case[e]] * model.value[e] ** 2
    weight *= 1 / variance if model.is_numeric else errors / trials * (1 - errors / trials)
    step = 2.2 * rng.standard_normal() / np.sqrt(weight + spread**-2)
    old = model.coefficients[j] - centre(model.group[j], values[0], model.is_numeric)
    gain = (old**2 - (old + step) ** 2) / (2 * spread**2)
    for e in range(model.first[j], model.first[j + 1]):
        case = model.case[e]
        gain += _score(model, case, model.predicted[case] + step * model.value[e], variance)
        gain -= _score(model, case, model.predicted[case], variance)
    if gain > -rng.standard_exponential():
        model.coefficients[j] += step
        for e in range(model.first[j], model.first[j + 1]):
            model.predicted[model.case[e]] += step * model.value[e]


@compiled
def _update_hyperparameter(
    model: Regression, h: int, carries: bool, rng: np.random.Generator
) -> None:
    """If it `carries` the coefficients along, they keep their own normal scores."""
    old, z = hyperparameters(model), model.z[h]
    model.z[h] += 2 * rng.random() ** 2 * rng.standard_normal()
    new, gain = hyperparameters(model), (z**2 - model.z[h] ** 2) / 2
    coefficients, predicted, g = model.coefficients.copy(), model.predicted.copy(), max(h, 1)
    before, after = centre(g, old[0], model.is_numeric), centre(g, new[0], model.is_numeric)
    for j in np.flatnonzero(model.group == g):
        score = (coefficients[j] - before) / old[g]
        if carries:
            coefficients[j] = after + score * new[g]
            for e in range(model.first[j], model.first[j + 1]):
                change = coefficients[j] - model.coefficients[j]
                predicted[model.case[e]] += change * model.value[e]
        else:
            gain += (score**2 - ((coefficients[j] - after) / new[g]) ** 2) / 2
            gain += np.log(old[g] / new[g])
    if carries or (model.is_numeric and not h):
        cases = len(predicted)
        was, now = noise_variance(old[0], cases), noise_variance(new[0], cases)
        for case in range(cases):
            gain += _score(model, case, predicted[case], now)
            gain -= _score(model, case, model.predicted[case], was)
    if gain > -rng.standard_exponential():
        for j in range(len(coefficients)):
            model.coefficients[j] = coefficients[j]
        for case in range(len(predicted)):
            model.predicted[case] = predicted[case]
    else:
        model.z[h] = z
