"""The rollouts behind a fit, with their text, as a table, and those on each side of a fork.

The sides are the two ways to go on from a position that a fork sets against each other.
"""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr

from fpa_bayes.analysis.curve import Curve
from fpa_bayes.data.modelled import relabelled
from fpa_bayes.data.named_outcomes import outcome_name, select_outcome
from fpa_bayes.data.non_answers import UNFINISHED, WITHHELD
from fpa_bayes.data.response import text_between, unit_of
from fpa_bayes.data.rollouts import rollouts_of
from fpa_bayes.data.schema import Data, base_slots, branch_weights, validate
from fpa_bayes.data.turns import shown
from fpa_bayes.errors import FpaError

_COLUMNS = ["position", "branch", "outcome", "value", "text"]
# A token known only by its id, or one that is half a character.
NOT_TEXT = re.compile(r"^#\d+$|\ufffd")


def kept_examples(curve: Curve) -> pd.DataFrame:
    """The shortened rollouts that the fit itself keeps."""
    if "examples" not in curve.fit.children:
        return pd.DataFrame(columns=_COLUMNS)
    table = curve.fit["examples"].to_dataset().to_dataframe()
    table = table.rename(columns=lambda name: name.removeprefix("example_"))
    # An empty example reads as a response that ended there.
    table = table[(table["outcome"] != WITHHELD.label) | (table["text"] != "")]
    return _with_tokens(curve.data, table.reindex(columns=_COLUMNS).reset_index(drop=True))


def same_question(curve: Curve, data: Data) -> xr.Dataset:
    """`data` with the fit's outcomes, if they are rollouts of the fit's own branches."""
    if isinstance(data, xr.DataTree) and len(data.children) == 1:
        (data,) = data.children.values()
    data = validate(data.to_dataset() if isinstance(data, xr.DataTree) and data.is_leaf else data)
    if not all(
        np.array_equal(data[name], curve.data[name]) for name in ("position", "branch_token")
    ):
        raise FpaError("`data` has other positions or branches than the fit; give what was fitted")
    return relabelled(select_outcome(data, outcome_name(curve.data)), curve.data)


def whole_rollouts(data: xr.Dataset) -> pd.DataFrame:
    """A row for each rollout that has text, which starts at its position."""
    if "rollout_text" not in data:
        return pd.DataFrame(columns=_COLUMNS)
    rollouts = rollouts_of(data)
    columns = (
        data["position"].to_numpy()[rollouts.row],
        rollouts.slot,
        data["outcome"].to_numpy()[rollouts.outcome],
        rollouts.extras.get("value", np.nan),
        pd.Series(rollouts.extras["text"], dtype=object),
    )
    table = pd.DataFrame(dict(zip(_COLUMNS, columns, strict=True)))
    if unit_of(data).is_episode:
        table["text"] = table["text"].map(shown, na_action="ignore")
    table["finished"] = ~np.isin(rollouts.extras.get("finish_reason", ""), list(UNFINISHED))
    return _with_tokens(data, table[table["text"].notna()])


def _with_tokens(data: xr.Dataset, table: pd.DataFrame) -> pd.DataFrame:
    """A run's text starts with the branch's token, where a user's table may start after it."""
    rows = np.searchsorted(data["position"], table["position"].to_numpy(int))
    cells = rows, table["branch"].to_numpy(int)
    tokens = np.where(data["is_forced"], "", data["branch_token"].to_numpy())[cells]
    texts = [
        text if text.startswith(token) or NOT_TEXT.search(token) else token + text
        for token, text in zip(tokens, table["text"], strict=True)
    ]
    return table.assign(text=pd.Series(texts, table.index, object))


@dataclass(frozen=True)
class Route:
    """It begins with `text`, and goes on with the rollouts of some `slots` of a `row`."""

    name: str
    text: str
    row: int
    slots: np.ndarray
    is_one_branch: bool = False
    is_rest: bool = False

    def among(self, curve: Curve, rollouts: pd.DataFrame) -> pd.DataFrame:
        """Its rollouts, each with all of its text from where the routes part."""
        own = rollouts[rollouts["position"] == curve.positions[self.row]]
        own = own[own["branch"].isin(self.slots)]
        return own if self.is_one_branch else own.assign(text=self.text + own["text"])

    @classmethod
    def by_token(cls, curve: Curve, row: int, slot: int) -> tuple[Self, Self]:
        """The token that was written, and the alternative in `slot`."""
        tokens, base = curve.data["branch_token"].to_numpy()[row], base_slots(curve.data)[row]
        is_rest = bool(curve.data["is_rest"][row, slot])
        written = cls("written", tokens[base], row, np.array([base]), True)
        other = "" if is_rest else tokens[slot]
        return written, cls("alternative", other, row, np.array([slot]), True, is_rest)

    @classmethod
    def by_text(cls, curve: Curve, start: int, stop: int) -> tuple[Self, Self]:
        """The text that was written from one row to another, and resampling it."""
        in_curve = branch_weights(curve.data) > 0
        text = text_between(curve.data, curve.positions[start], curve.positions[stop])
        text += curve.unit.joint
        written = cls("written", text, stop, np.flatnonzero(in_curve[stop]))
        return written, cls("resampled", "", start, np.flatnonzero(in_curve[start]))
