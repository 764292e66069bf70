"""What an episode's rollouts did in place of each turn, and where its replays diverged."""

import json

import pandas as pd
import xarray as xr

from fpa_bayes.analysis.curve import Curve
from fpa_bayes.data.actions import NO_TURN, NOT_KEPT, action_of
from fpa_bayes.data.turns import base_turns
from fpa_bayes.errors import FpaError
from fpa_bayes.inference.trees import for_each_question

_ACTION = ["turn", "position", "action", "tools", "is_recorded"]
_MOST_APART = 5


@for_each_question
def actions(fit: xr.DataTree) -> pd.DataFrame:
    """Count what an episode's rollouts did at each turn, and how they ended.

    Parameters
    ----------
    fit : DataTree
        One fit of an agent's episode, or a tree of them.

    Returns
    -------
    DataFrame
        A row for each `turn`, `action` and `outcome`, with the number of `rollouts`. An action is
        a turn's tool calls, or else its text; `tools` names the calls, and `is_recorded` marks
        what the episode itself did. `example` outlines one of those rollouts, and `log` says
        where it is kept. For a number, `mean` is theirs. These are raw counts of outcomes as
        read, and not the curve.

    Examples
    --------
    >>> fpa.actions(fpa.fit(fpa.load("run/"))).query("turn == 3")  # doctest: +SKIP
    """
    if (table := action_table(Curve.of(fit))) is None:
        raise FpaError("actions are those of an agent's episode, and this fit has no messages")
    return table


def action_table(curve: Curve) -> pd.DataFrame | None:
    if "actions" not in curve.fit.children:
        return None
    table = curve.fit["actions"].to_dataset().to_dataframe()
    table = table.rename(columns=lambda name: name.removeprefix("group_"))
    recorded = dict(enumerate(map(action_of, base_turns(curve.data))))
    table["turn"] = table["position"] + 1
    table["is_recorded"] = table["position"].map(recorded).fillna(NO_TURN) == table["action"]
    return _ordered(table)


def pooled_actions(table: pd.DataFrame) -> pd.DataFrame:
    """With each turn's rare actions pooled by their tools, since free text seldom repeats."""
    own = table.groupby(_ACTION, sort=False)["rollouts"].sum().reset_index()
    is_common = (own.groupby("turn").cumcount() < _MOST_APART) & (own["rollouts"] > 1)
    rare = own[~(is_common | own["is_recorded"] | own["action"].isin([NOT_KEPT, NO_TURN]))]
    rare = rare[rare.duplicated(["turn", "tools"], keep=False)]
    kinds = rare.groupby(["turn", "tools"])["action"].transform("size")
    names = [
        f"{count:,} different {f'calls of {tools}' if tools else 'messages'}"
        for count, tools in zip(kinds, rare["tools"], strict=True)
    ]
    table = table.merge(rare[_ACTION].assign(pool=pd.Series(names, rare.index, object)), "left")
    table["action"] = table["pool"].where(table["pool"].notna(), table["action"])
    table["mean"] *= table["rollouts"]
    how = {"rollouts": "sum", "mean": lambda sums: sums.sum(min_count=1)}
    table = table.groupby([*_ACTION, "outcome"]).agg(how | {"example": "first", "log": "first"})
    return _ordered(table.assign(mean=table["mean"] / table["rollouts"]).reset_index())


def divergence_table(curve: Curve) -> pd.DataFrame:
    """A row for each `turn`, with the number of `replays` and a `reason`. Turn 0 is unknown."""
    places = json.loads(curve.data.attrs.get("divergences", "[]"))
    table = pd.DataFrame([each | {"turn": each["turn"] or 0} for each in places])
    by_turn = table.reindex(columns=["turn", "count", "reason"]).groupby("turn", as_index=False)
    return by_turn.agg(replays=("count", "sum"), reason=("reason", "first"))


def _ordered(table: pd.DataFrame) -> pd.DataFrame:
    """At each turn the recorded action, and then the commonest."""
    table = table.assign(total=table.groupby(_ACTION)["rollouts"].transform("sum"))
    order = {"turn": True, "is_recorded": False, "total": False, "action": True, "rollouts": False}
    table = table.sort_values(list(order), ascending=list(order.values()), ignore_index=True)
    return table[[*_ACTION, "outcome", "rollouts", "mean", "example", "log"]]
