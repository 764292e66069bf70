"""Rollouts of a known curve, as a text engine gives them."""

import numpy as np
import pandas as pd

import fpa_bayes as fpa


def sentences(share, samples, seed, tokens=20, **columns):
    first = np.random.default_rng(seed).binomial(samples, share)
    table = {"position": np.repeat(tokens * np.arange(len(share)), 2), **columns}
    table |= {"outcome": ["A", "B"] * len(share), "count": np.c_[first, samples - first].ravel()}
    return fpa.load(pd.DataFrame(table))
