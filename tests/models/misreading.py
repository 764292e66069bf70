"""Rollouts of a known curve as a judge with known errors reads them, and checks of some."""

import numpy as np
import pandas as pd

import fpa_bayes as fpa
from fpa_bayes.data.checked import with_checked_each
from fpa_bayes.data.questions import questions

LABELS = np.array(["hack", "honest", "partial", *map(str, range(60))], object)


def two_way(miss, invent):
    """(…, truth, read), where the first label is the behaviour."""
    miss, invent = np.broadcast_arrays(miss, invent)
    return np.stack([np.stack([1 - miss, miss], -1), np.stack([invent, 1 - invent], -1)], -2)


def picked(chances, rng):
    return (rng.random((len(chances), 1)) > chances.cumsum(1)[:, :-1]).sum(1)


def judged(curve, confusion, rng, samples=20, gap=25):
    """A row for each rollout, with its `position`, `outcome` as read and `truth`."""
    curve = np.column_stack([curve, 1 - curve]) if curve.ndim == 1 else curve
    rows = np.repeat(np.arange(len(curve)), samples)
    truth = picked(curve[rows], rng)
    confusion = np.broadcast_to(confusion, (*curve.shape, curve.shape[1]))
    read = picked(confusion[rows, truth], rng)
    return pd.DataFrame({"position": rows * gap, "outcome": LABELS[read], "truth": LABELS[truth]})


def chosen(rollouts, number, rng, by=()):
    """At random, or about as many from each group `by` these columns as it can give."""
    shuffled = rollouts.iloc[rng.permutation(len(rollouts))]
    if by:
        shuffled = shuffled.iloc[np.argsort(shuffled.groupby(list(by)).cumcount(), kind="stable")]
    return shuffled[:number]


def loaded(rollouts, **options):
    return fpa.load(rollouts.drop(columns="truth"), **options)


def with_checked(data, table):
    return with_checked_each(questions(data), table).gathered()
