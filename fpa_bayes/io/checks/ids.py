"""The ids of a sheet. They tell a labeller nothing, and outlast a run's growth and rescoring."""

import re
from collections import Counter
from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr

from fpa_bayes.data.checked import BASE
from fpa_bayes.data.named_outcomes import is_numeric, outcome_info, outcome_name
from fpa_bayes.data.response import has_base_path, response_length, text_between
from fpa_bayes.data.rollouts import LENDER, OWN, rollouts_of
from fpa_bayes.data.schema import OTHER, settings
from fpa_bayes.io.runs.scores import digest_of

# No spreadsheet takes these for a number or a date, and they spell no word.
_LETTERS = "bcdfghjklmnpqrstvwxz"
# A base path's code begins with one of these, so it is among the first rows of a sheet.
_EARLY = _LETTERS[:3]
# Of the question and outcome, of the rollout, and of the label that it had when it was chosen.
ID = re.compile(f"([{_LETTERS}]{{7}})-([{_LETTERS}]{{9}})([{_LETTERS}]{{2}})")


def _code(length: int, *parts: object) -> str:
    number = int(digest_of(*parts), 16)
    return "".join(_LETTERS[number // 20**place % 20] for place in range(length))


def place_on_sheet(ids: str) -> str:
    """Rows are sorted by this, which shuffles them but for the base paths."""
    return ids.partition("-")[2]


def question_codes(named: Mapping[str, xr.Dataset], outcome: str | None = None) -> dict[str, str]:
    """They rest on what was asked and answered, so that a question may be renamed or taken out."""
    codes, seen = {}, Counter[str]()
    for name, data in named.items():
        told = [str(data.attrs.get(each)) for each in ("question", "model", "condition", "path_id")]
        told += [str(settings(data).get(each)) for each in ("seed", "temperature")]
        response = text_between(data, 0, response_length(data) * has_base_path(data))
        alike = digest_of(*told, response)
        codes[name] = _code(7, alike, seen[alike], outcome or outcome_name(data))
        seen[alike] += 1
    return codes


def identified(data: xr.Dataset, question: str) -> pd.DataFrame:
    """The base path and each rollout: its `code`, `id`, `position`, `branch` and `outcome`."""
    rollouts, base = rollouts_of(data), outcome_info(data).base
    if is_numeric(data):
        read = [np.nan if base is None else base, *rollouts.extras["value"].tolist()]
    else:
        read = [base or OTHER, *data["outcome"].to_numpy()[rollouts.outcome].tolist()]
    table = pd.DataFrame(
        {
            "position": [BASE, *data["position"].to_numpy()[rollouts.row].tolist()],
            "branch": [0, *rollouts.slot],
            "text": ["", *rollouts.extras.get("text", [""] * len(rollouts))],
            "lender": [OWN, *rollouts.extras.get(LENDER, [OWN] * len(rollouts))],
        }
    )
    table["repeat"] = table.groupby(list(table.columns), sort=False).cumcount()
    codes = [_code(9, question, *row) for row in table.itertuples(index=False)]
    codes[0] = _EARLY[_LETTERS.index(codes[0][0]) % len(_EARLY)] + codes[0][1:]
    ids = [f"{question}-{c}{_code(2, c, str(each))}" for c, each in zip(codes, read, strict=True)]
    return table[["position", "branch", "lender"]].assign(outcome=read, code=codes, id=ids)
