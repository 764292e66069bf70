"""The rates at which labels are misread, from the checked rollouts of many questions at once.

Here a checked rollout's label as read is explained by its truth. Where one label was checked more
often than another, that shifts the log-odds by the log of the ratio (Breslow and Cain, 1988).
Unchecked rollouts take no part. They are so many that what the model merely assumes of their
curves would outweigh the checks.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr
from scipy.optimize import minimize
from scipy.special import expit

from fpa_bayes.data.keys import Key
from fpa_bayes.models.branching.layout import modelled_counts
from fpa_bayes.models.misreading.checks import checks_of, confused_labels, ending_of, is_read
from fpa_bayes.models.misreading.priors import Misreading
from fpa_bayes.models.misreading.terms import Columns, Design, Learned, Stretches, Terms
from fpa_bayes.models.sampling import Sampling

# A curve's chain needs several iterations to follow new rates, so each draw of them serves three.
HELD = 3
# The standard deviation of the prior of how the choice of rollouts favours a label.
_FAVOUR = 1.5


def with_shared_rates(
    datasets: Sequence[xr.Dataset], priors: Misreading, sampling: Sampling
) -> list[xr.Dataset]:
    """Each question with draws of its own rates, in variables whose names begin with `given_`."""
    confused = set().union(*map(confused_labels, datasets))
    keys = [Key.of(data.attrs) for data in datasets]
    tables = [_checks(data, confused).assign(question=q) for q, data in enumerate(datasets)]
    checks, terms = pd.concat(tables, ignore_index=True), Terms.of(keys)
    checks["offset"], checks["weight"] = _choice(datasets, checks)
    checks["is_wrong"] = checks["read"] != checks["truth"]
    stretches = list(map(Stretches.of, datasets))

    def part(rows: pd.DataFrame) -> tuple[np.ndarray, Columns]:
        question, label = rows[["question", "label"]].iloc[0]
        waves = stretches[question].waves[stretches[question].of_row[rows["row"]]]
        return rows.index.to_numpy(), terms.columns(keys[question], label, waves)

    design = Design.of(part(rows) for _, rows in checks.groupby(["question", "label"]))
    seen = np.array([checks["is_wrong"], np.ones(len(checks)), checks["offset"]], float)
    plan = replace(sampling, draws=-(-sampling.draws // HELD))
    learned = Learned.of(design, seen, priors.quantiles(), False, plan)
    wrong, odds = checks[checks["is_wrong"]], _odds_of_misread_endings(checks)

    def given(question: int, data: xr.Dataset) -> xr.Dataset:
        labels, takes_part = data["outcome"].values.tolist(), is_read(data, confused)
        columns = (terms.columns(keys[question], k, stretches[question].waves) for k in labels)
        rates = expit(np.stack(list(map(learned.predicted, columns)), -1).clip(-20, 20))
        others, pairs = wrong[wrong["question"] != question], np.zeros((len(labels),) * 2)
        at = np.array([data.get_index("outcome").get_indexer(others[k]) for k in ("label", "as")])
        np.add.at(pairs, tuple(at[:, (at >= 0).all(0)]), others["weight"][(at >= 0).all(0)])
        draws = ("given_chain", "given_draw")
        return data.assign(
            given_rates=((*draws, "given_stretch", "outcome"), np.float32(rates * takes_part)),
            given_values=((*draws, "given_name"), learned.values),
            given_misreadings=(("outcome", "given_read"), pairs),
            given_ending_odds=odds,
        )

    return [given(question, data) for question, data in enumerate(datasets)]


def _checks(data: xr.Dataset, confused: set[str]) -> pd.DataFrame:
    checks, labels = checks_of(data), data["outcome"].to_numpy().astype(object)
    checks = checks[is_read(data, confused)[checks["truth"]]]
    names = {"label": labels[checks["truth"]], "as": labels[checks["read"]]}
    return checks.assign(**names, is_ending=checks["row"] >= ending_of(data).row)


def _choice(datasets: Sequence[xr.Dataset], checks: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """For each check, how much likelier a misreading of it was to be chosen than a right reading,
    as a log, and its weight among the misreadings of its truth.

    Within a position, the log of a rollout's chance is fitted as an effect of its label as read,
    under its condition, and of that label's shares there and in the question.
    """
    if checks.empty:
        return np.empty(0), np.empty(0)
    options = pd.concat(_options(datasets[q], rows) for q, rows in checks.groupby("question"))
    check, label = options["check"].to_numpy(), pd.factorize(options["name"])[0]
    shares, rollouts = (
        np.log(options[["here", "in_all"]].to_numpy()),
        options["rollouts"].to_numpy(),
    )
    is_chosen = options["read"].to_numpy() == checks["read"].to_numpy()[check]

    def chances(effects: np.ndarray) -> np.ndarray:
        return np.exp(shares @ effects[:2] + effects[2:][label])

    def loss(effects: np.ndarray) -> tuple[float, np.ndarray]:
        mass = rollouts * chances(effects)
        share = mass / np.bincount(check, mass)[check]
        slope = np.append((share - is_chosen) @ shares, np.bincount(label, share - is_chosen))
        value = effects @ effects / (2 * _FAVOUR**2) - np.log(share[is_chosen]).sum()
        return value, slope + effects / _FAVOUR**2

    start = np.zeros(label.max() + 3)
    effects = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=[(-9, 9)] * len(start)).x
    # Had the rollout been read otherwise, it would have added to that label's share.
    shares = np.log(options[["here_if_read", "in_all"]].to_numpy())
    chance, is_true = chances(effects), options["read"].to_numpy() == checks["truth"].values[check]
    usual = np.bincount(check, chance * rollouts) / np.bincount(check, rollouts)
    weight = pd.Series(usual / chance[is_chosen]).where(checks["read"] != checks["truth"])
    by_truth = weight.groupby(checks["label"])
    weight = (
        weight * by_truth.transform("sum") / (weight**2).groupby(checks["label"]).transform("sum")
    ).fillna(0)
    found = weight.groupby([checks["label"], checks["as"]]).sum().to_dict()
    pairs = zip(checks["label"].to_numpy()[check], options["as"], strict=True)
    towards = (np.array([found.get(pair, 0) for pair in pairs]) + options["in_all"]) * ~is_true
    wrong = np.bincount(check, towards * chance) / np.bincount(check, towards)
    return np.log(wrong / chance[is_true]), weight.to_numpy()


def _options(data: xr.Dataset, checks: pd.DataFrame) -> pd.DataFrame:
    """A row for each label that each of one question's `checks` could have been read as."""
    counts, labels = modelled_counts(data).sum(1), data["outcome"].to_numpy().astype(object)
    here, read = counts[checks["row"]], np.arange(len(labels))
    rollouts, is_other = here.sum(1, keepdims=True), checks[["read"]].to_numpy() != read
    columns = {
        "check": checks.index.to_numpy()[:, None],
        "read": read,
        "as": labels,
        "name": labels + "\0" + Key.of(data.attrs).condition,
        "rollouts": here,
        "here": np.maximum(here, 1) / rollouts,
        "here_if_read": (here + is_other) / rollouts,
        "in_all": (counts.sum(0) + 1) / (counts.sum() + 1),
    }
    return pd.DataFrame({k: np.broadcast_to(v, here.shape).ravel() for k, v in columns.items()})


def _odds_of_misread_endings(checks: pd.DataFrame) -> float:
    """Under 1 if checked endings were misread less often than other rollouts read like them."""
    rates = checks[~checks["is_ending"]].groupby("as")["is_wrong"].mean()
    endings = checks[checks["is_ending"]].groupby(["question", "as"])["is_wrong"].mean()
    expected = rates.reindex(endings.index.get_level_values("as")).sum()
    return min(((endings >= 0.5).sum() + 1) / (expected + 1), 1.0)
