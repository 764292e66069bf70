"""One table of every token of every question, for probing studies."""

from collections.abc import Mapping
from itertools import product

import numpy as np
import pandas as pd
import xarray as xr

from fpa_bayes.analysis.findings import Findings
from fpa_bayes.analysis.kinds.extremes import WORST
from fpa_bayes.data.schema import NO_ID, base_slots
from fpa_bayes.inference.result import fits_of, keys_of
from fpa_bayes.inference.trees import with_keys

_STATISTICS = ("mean", "low", "high")


def token_table(
    fits: xr.DataTree,
    *,
    level: float | None = None,
    min_size: float | None = None,
    min_probability: float | None = None,
) -> pd.DataFrame:
    """Give a row for each token, for probing studies.

    Parameters
    ----------
    fits : DataTree
        One fit, or a tree of them.
    level, min_size, min_probability : float, optional
        As for `forks`.

    Returns
    -------
    DataFrame
        Where positions count characters, a row is the text from one position to the next.
        A token has the figures of the last `position` at or before it. The curve is in `mean_A`,
        `low_A`, `high_A` and so on. Where the questions' outcomes differ, the columns are numbered
        instead, and `outcome_1` says what `mean_1` is of. If some outcomes are unknown,
        `worst_low_A`, `worst_high_A` and so on follow.

    Examples
    --------
    >>> fpa.token_table(fpa.fit(fpa.simulate(positions=20)[0]))
    """
    named = fits_of(fits)
    parts = named.map(lambda fit: token_rows(Findings.of(fit, level, min_size, min_probability)))
    return with_keys(joined(parts), keys_of(named))


def token_rows(found: Findings) -> pd.DataFrame:
    """One question's part of the table, with numbered outcomes."""
    data, curve = found.data, found.curve
    if "base_token" in data:
        index, text = np.arange(data.sizes["token"]), data["base_token"].to_numpy()
        ids = data["base_token_id"].to_numpy() if "base_token_id" in data else NO_ID
    else:
        index, text = found.positions, found.base_texts
        ids = data["branch_token_id"].to_numpy()[np.arange(len(index)), base_slots(data)]
    in_fork = np.zeros(found.ends[-1], bool)
    for first, last in found.true_forks[["span_start", "span_end"]].to_numpy():
        in_fork[first : last + 1] = True

    by_position = {
        "position": pd.array(found.positions, "Int64"),
        "rollouts": pd.array(curve["rollouts"].to_numpy(), "Int64"),
        "measured": pd.array(found.measured, "boolean"),
        "step": curve["step"].to_numpy(),
        "fork_probability": curve["fork_probability"].to_numpy(),
        "correct_probability": np.nan if found.correct is None else found.correct["mean"].values,
    }
    for k, outcome in enumerate(found.outcomes):
        by_position[f"outcome_{k + 1}"] = outcome
        by_position |= {f"{name}_{k + 1}": curve[name].to_numpy()[:, k] for name in _STATISTICS}
    for k, name in product(range(len(found.outcomes)), WORST if found.worst else ()):
        by_position[f"{name}_{k + 1}"] = curve[name].to_numpy()[:, k]
    rows = np.searchsorted(found.positions, index, side="right") - 1
    tokens = {"token_index": index, "token_id": ids, "token": text, "in_fork": in_fork[index]}
    # The last position does not stand for a long stretch after it that has no rollouts.
    for start, stop in found.coverage.gaps:
        rows[(start <= index) & (index < stop) & ~np.isin(index, found.positions)] = -1
    figures = pd.DataFrame(by_position).reindex(rows).reset_index(drop=True)
    figures["measured"] = figures["measured"].fillna(False).astype(bool)
    return pd.concat([pd.DataFrame(tokens), figures], axis=1)


def joined(parts: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """The `token_rows` of each question as one table."""
    table = pd.concat(parts, names=["question", None]).reset_index(0).reset_index(drop=True)
    table = table[sorted(table, key=lambda name: str(name).startswith(WORST))]
    outcomes = table.filter(regex=r"^outcome_\d+$")[table["position"].notna()].drop_duplicates()
    if len(outcomes) > 1:
        return table
    names = {
        f"{statistic}_{k + 1}": f"{statistic}_{outcome}"
        for k, outcome in enumerate(outcomes.iloc[0])
        for statistic in (*_STATISTICS, *WORST)
    }
    return table.drop(columns=outcomes.columns).rename(columns=names)
