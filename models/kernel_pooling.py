"""The paper's pooling, written out: PELT's segments, and a Gaussian kernel inside each."""

import numpy as np
import pymc as pm

import fpa_bayes as fpa


def build(data, penalty=16.0, bandwidth=8.0):
    positions, counts = data["position"].values, fpa.position_counts(data).values
    sampled = np.flatnonzero(counts.any(1))
    ends = fpa.changepoints(counts[sampled], "multinomial", penalty)
    distance = np.abs(positions[:, None] - positions)
    segment = np.searchsorted(ends, distance[:, sampled].argmin(1), side="right")

    weights = np.exp(-0.5 * (distance / bandwidth) ** 2) * (segment[:, None] == segment)
    # A position's neighbours make its prior, and its own counts the likelihood.
    np.fill_diagonal(weights, 0)
    prior = 1 / counts.shape[1] + weights @ counts
    with pm.Model(coords=fpa.coords(data)) as model:
        fpa.observe(data, pm.Dirichlet("outcome_prob", prior, dims=("position", "outcome")))
    return model
