"""Fit the `branching` model's prior on step sizes to the even rows, by stochastic EM.

The odd rows are left for checking. Prints the constants of `inference/branching/prior.py`.
"""

import numpy as np
from common import stores
from scipy.optimize import minimize
from scipy.special import softmax

import fpa_bayes as fpa
from fpa_bayes.models.kernels.gibbs import sample_classes
from fpa_bayes.models.steps.layout import FREE, Layout
from fpa_bayes.models.steps.prior import FEATURES, VARIANCES, StepPrior, step_features
from fpa_bayes.progress import track

CLASSES = len(VARIANCES)
ROUNDS = 40
# Two steps of each class, and a weak ridge, keep rare classes and features in bounds.
PSEUDO_STEPS, RIDGE = 2.0, 0.05


def training_sets():
    for model in ("llama", "deepseek"):
        for path in stores(model)[::2]:
            data = fpa.load(path)
            mixture = fpa.thin(data, samples=100)
            yield from (data, mixture, fpa.thin(data, samples=20))
            if model == "llama":
                yield mixture.assign_attrs(has_branch_probs=0)


def as_prior(values):
    branch, free, tilts = np.split(values, [CLASSES, 2 * CLASSES])
    return StepPrior(tuple(softmax(branch)), tuple(softmax(free)), tuple(tilts))


def loss(values, is_free, features, shares):
    prior = as_prior(values)
    probabilities = prior.probabilities(is_free, features)
    weights = np.concatenate([prior.branch_weights, prior.free_weights])
    excess, tilts = probabilities - shares, values[2 * CLASSES :]
    by_kind = np.concatenate([excess[~is_free].sum(0), excess[is_free].sum(0)])
    by_feature = features.T @ (excess @ np.linspace(0, 1, CLASSES))
    value = -(shares * np.log(probabilities)).sum() - PSEUDO_STEPS * np.log(weights).sum()
    gradient = [by_kind + PSEUDO_STEPS * (CLASSES * weights - 1), by_feature + 2 * RIDGE * tilts]
    return value + RIDGE * tilts @ tilts, np.concatenate(gradient)


def main():
    rng, paths, kinds, features = np.random.default_rng(0), [], [], []
    for data in training_sets():
        layout = Layout.of(data)
        paths.append(layout.path)
        kinds.append(layout.step_slot == FREE)
        features.append(step_features(data, layout))
    values = np.concatenate([np.tile(-0.7 * np.arange(CLASSES), 2), np.zeros(len(FEATURES))])
    for done in track(range(ROUNDS), "Learning", ROUNDS):
        shares = []
        for path, is_free, each in zip(paths, kinds, features, strict=True):
            prior = as_prior(values).probabilities(is_free, each)
            classes = sample_classes(path, VARIANCES, prior, 1e6, 4, 8, rng)
            shares.append(np.eye(CLASSES)[classes].mean(0))
        known = (np.concatenate(kinds), np.vstack(features), np.vstack(shares))
        best = minimize(loss, values, known, "L-BFGS-B", jac=True, options={"maxiter": 15}).x
        # EM creeps, so all but the last rounds overshoot.
        values += (1.8 if done < ROUNDS - 4 else 1.0) * (best - values)
    for name, numbers in vars(as_prior(values)).items():
        print(name, "=", tuple(float(f"{number:.2g}") for number in numbers))


if __name__ == "__main__":
    main()
