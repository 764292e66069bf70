"""A question's checked rollouts, as indices of its counts."""

from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd
import xarray as xr

from fpa_bayes.data.checked import base_truth, checked_cells, checked_table
from fpa_bayes.data.non_answers import UNKNOWN
from fpa_bayes.data.schema import NO_ID, RARE, branch_weights
from fpa_bayes.models.branching.layout import ends_on_grid, modelled_counts
from fpa_bayes.models.misreading.truths import Ending

# A position is read alike if one label has more than this share of its rollouts.
_ALIKE = 0.95


def checks_of(data: xr.Dataset) -> pd.DataFrame:
    """Those in the curve: `row`, `slot`, `read`, `truth`, and whether the slot `is_known`."""
    table, (row, slot, read) = checked_table(data), checked_cells(data).T
    # One that was read as "Other" and rightly so keeps the kind of unknown outcome that it has.
    truth = np.where(table["truth"] == table["outcome"], read, indices(data, table["truth"]))
    columns = {"row": row, "slot": slot, "read": read, "truth": truth}
    checks = pd.DataFrame(columns | {"is_known": table["branch"] != NO_ID})
    return checks[branch_weights(data)[row, slot] > 0]


def indices(data: xr.Dataset, labels: Iterable[str | None]) -> np.ndarray:
    """Among the modelled outcomes, where rare ones are pooled. None is −1."""
    known = {label: k for k, label in enumerate(data["outcome"].values.tolist())}
    found = [-1 if each is None else known.get(each, known.get(RARE, -1)) for each in labels]
    return np.array(found, np.int64)


def confused_labels(data: xr.Dataset) -> set[str]:
    checks = checks_of(data).query("read != truth")
    return set(data["outcome"].values[checks[["read", "truth"]].to_numpy().ravel()].tolist())


def is_read(data: xr.Dataset, confused: Collection[str]) -> np.ndarray:
    """(outcome): whether it takes part in errors. An unknown outcome is a fact and no reading,
    so it stays unknown, unless a check has found it `confused` with another."""
    takes_part = np.array([k not in UNKNOWN or k in confused for k in data["outcome"].values])
    return takes_part & (takes_part.sum() > 1)


def is_blind(data: xr.Dataset) -> bool:
    """Whether nearly all rollouts were read alike, and checks found that wrong."""
    counts = modelled_counts(data).sum((0, 1))
    return bool(counts.max() > _ALIKE * counts.sum() and confused_labels(data))


def ending_of(data: xr.Dataset, odds: float = 1.0) -> Ending:
    counts = modelled_counts(data).sum(1)
    last = np.flatnonzero(counts.any(1))[-1]
    read = int(counts[last].argmax())
    is_mixed = (counts[:, read] <= _ALIKE * counts.sum(1)) & counts.any(1)
    # The rollouts from the first position share none of the response.
    row = int(np.flatnonzero(is_mixed).max(initial=0)) + 1
    own, truth = indices(data, [data.attrs.get("base_answer"), base_truth(data)]).tolist()
    return Ending(row, read, own, truth, odds, ends_on_grid(data) and max(own, truth) >= 0)
