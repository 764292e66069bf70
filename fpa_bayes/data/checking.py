"""What the checks of a whole run found, and who made them. Each question's dataset has it."""

import json
from collections import Counter
from collections.abc import Collection
from typing import Any

import pandas as pd
import xarray as xr
from pydantic import BaseModel

from fpa_bayes.data.checked import base_truth, checked_table, has_checks
from fpa_bayes.data.named_outcomes import is_numeric, outcome_info
from fpa_bayes.data.questions import Datasets
from fpa_bayes.data.response import has_base_path
from fpa_bayes.data.schema import NOT_ANSWERS, OTHER

_FEW_LABELS, _MOST_PAIRS = 3, 8


class Checking(BaseModel, frozen=True):
    """`by` names the labellers, with "" for one who gave no name. They `skipped` some rows.

    Of the checked `rollouts` and `bases`, some were `wrong`. `pairs` has the errors worth listing:
    a truth, the label that it was read as, how many had both, and how many were read so. Scores
    that were checked lie at a mean `distance` from their truths.
    """

    by: tuple[str, ...] = ("",)
    skipped: int = 0
    questions: int = 0
    rollouts: int = 0
    wrong: int = 0
    bases: int = 0
    bases_wrong: int = 0
    pairs: tuple[tuple[str, str, int, int], ...] = ()
    distance: float | None = None

    def put_on(self, named: Datasets) -> Datasets:
        return named.map(lambda data: data.assign_attrs(checking=self.model_dump_json()))


def checking_of(data: xr.Dataset) -> Checking:
    stored = Checking.model_validate_json(data.attrs.get("checking", "{}"))
    return stored if stored.questions > 1 else tallied([data])


def is_base_unchecked(data: xr.Dataset) -> bool:
    """Whether checks left out the base path. One that was cut off is on no sheet."""
    is_open = has_base_path(data) and data.attrs.get("base_finish_reason") != "length"
    return has_checks(data) and is_open and base_truth(data) is None


def is_base_misread(data: xr.Dataset) -> bool:
    truth, read = base_truth(data), outcome_info(data).base
    return truth is not None and truth == truth and truth != (OTHER if read is None else read)


def tallied(datasets: Collection[xr.Dataset]) -> Checking:
    first, table = next(iter(datasets)), pd.concat(map(checked_table, datasets))
    stored = json.loads(first.attrs.get("checking", "{}"))
    wrong = table[table["truth"].astype(str) != table["outcome"].astype(str)]
    own: dict[str, Any]
    if is_numeric(first):
        distance = (table["truth"] - table["outcome"]).abs().mean()
        own = {"distance": None if pd.isna(distance) else distance}
    else:
        found = Counter(zip(wrong["truth"], wrong["outcome"], strict=True))
        labels = dict.fromkeys(label for data in datasets for label in data["outcome"].values)
        if len(answers := [each for each in labels if each not in NOT_ANSWERS]) <= _FEW_LABELS:
            found.update({(a, b): 0 for a in answers for b in answers if a != b})
        read = Counter(table["outcome"])
        own = {"pairs": [(*pair, n, read[pair[1]]) for pair, n in found.most_common(_MOST_PAIRS)]}
    return Checking(
        **{name: stored[name] for name in ("by", "skipped") if name in stored},
        questions=len(datasets),
        rollouts=len(table),
        wrong=len(wrong),
        bases=sum(base_truth(data) is not None for data in datasets),
        bases_wrong=sum(map(is_base_misread, datasets)),
        **own,
    )
