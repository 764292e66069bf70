"""A question's branches and design, from its rows."""

import numpy as np
import pandas as pd

from fpa_bayes.data.schema import BRANCH_FLAGS, NO_ID
from fpa_bayes.data.units import Unit
from fpa_bayes.errors import FpaError
from fpa_bayes.io.tables.cells import first_fault, shown

BRANCH_COLUMNS = ("branch_slot", "token", "token_id", "token_prob", *BRANCH_FLAGS)
_KINDS = ("is_forced", "is_rest", "is_cue")
# Two requests for one token's probability differ a little, and so do two roundings of it.
_SAME_PROBABILITY = 0.005


def find_branches(rows: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
    """The table of branches that `build_dataset` takes, and each row's place in it.

    The table also has each branch's number of `rollouts`. Its order doesn't depend on the rows'.
    """
    groups = rows.groupby(_identity(rows), sort=True)
    branch = groups.ngroup().to_numpy()
    _, first = np.unique(branch, return_index=True)
    heads = rows.iloc[first].reset_index(drop=True)
    branches = pd.DataFrame(
        {
            "position": heads["position"].astype(np.int64),
            "token_id": heads["token_id"].fillna(NO_ID) if "token_id" in rows else NO_ID,
            **{kind: heads[kind] == 1 if kind in rows else False for kind in _KINDS},
            "rollouts": groups["count"].sum().to_numpy(),
        }
    ).astype({"token_id": np.int64})
    tokens = heads["token"] if "token" in rows else [""] * len(heads)
    branches["token"] = [
        f"#{token_id}" if token_id != NO_ID and "token" not in rows else token
        for token, token_id in zip(tokens, branches["token_id"], strict=True)
    ]
    if "token_prob" in rows:
        _check_agreement(rows, heads, branch, "token_prob", _SAME_PROBABILITY)
        branches["prob"] = groups["token_prob"].max().to_numpy()
    else:
        # These only put the branches in order; the dataset leaves them out.
        branches["prob"] = branches["rollouts"] / max(branches["rollouts"].sum(), 1)
    if "is_base" in rows:
        _check_agreement(rows, heads, branch, "is_base", 0)
        _check_one_base(heads)
        branches["is_base"] = heads["is_base"] == 1
    elif any(name in rows for name in BRANCH_COLUMNS):
        kept = branches[~branches["is_forced"] & ~branches["is_rest"]]
        branches["is_base"] = branches.index.isin(kept.groupby("position")["prob"].idxmax())
    return branches, branch


def grid_of(positions: pd.Index, unit: Unit) -> pd.Index:
    """Numbered sentences and turns each have an effect of their own, whether sampled or not."""
    return pd.RangeIndex(positions.min(), positions.max() + 1) if unit.is_numbered else positions


def on_grid(branches: pd.DataFrame, grid: pd.Index) -> pd.DataFrame:
    """With an empty base branch for each position that has none, after the others."""
    empty = {"token": "", "token_id": NO_ID, "prob": 1.0, "rollouts": 0, "is_base": True}
    added = pd.DataFrame({"position": grid.difference(pd.Index(branches["position"]))})
    added = added.assign(**empty, **dict.fromkeys(_KINDS, False))[branches.columns]
    return pd.concat([branches, added], ignore_index=True) if len(added) else branches


def find_design(
    rows: pd.DataFrame, branches: pd.DataFrame, stated: str | None, notes: list[str]
) -> str:
    kept = branches[~branches["is_forced"]]
    if "token_prob" in rows:
        if not {"token", "token_id", "branch_slot"} & set(rows) and not kept["position"].is_unique:
            notes.append("there is no token column, so branches were told apart by token_prob")
        if unweighted := int(kept.loc[kept["prob"] == 0, "rollouts"].sum()):
            notes.append(f"{unweighted} rollouts have a token_prob of 0, and so no weight")
        # A mixture can't be told from an adaptive run.
        sizes = kept["rollouts"][kept.groupby("position")["rollouts"].transform("sum") > 0]
        return stated or ("per-branch" if sizes.nunique() == 1 else "adaptive")
    if kept["position"].is_unique or stated == "mixture":
        return stated or "mixture"
    if stated:
        raise FpaError(f"the design {stated!r} weights branches, so it needs a token_prob column")
    notes.append(
        "there is no token_prob column, so each position's rollouts were summed over its tokens; "
        "that is right only if the tokens were sampled from the model"
    )
    return "mixture"


def _identity(rows: pd.DataFrame) -> list[pd.Series]:
    """What tells one branch from another."""
    keys = [rows["position"]]
    keys += [rows[name].fillna(-1) for name in ("branch_slot", "token_id") if name in rows]
    named = np.zeros(len(rows), bool)
    if "token" in rows:
        token = rows["token"].cat
        keys.append(token.codes)
        # Many different tokens are half a character, and all of those look alike.
        legible = [bool(text) and "\ufffd" not in text for text in token.categories]
        named |= np.array(legible)[token.codes]
    if "token_id" in rows:
        named |= rows["token_id"].notna().to_numpy()
    keys += [
        rows[name].mask(named, 0).fillna(-1) for name in ("token_prob", "is_base") if name in rows
    ]
    keys += [rows[kind] for kind in _KINDS if kind in rows]
    return [key.rename(None) for key in keys]


def _check_agreement(
    rows: pd.DataFrame, heads: pd.DataFrame, branch: np.ndarray, name: str, tolerance: float
) -> None:
    values = rows[name].groupby(branch)
    spread = (values.max() - values.min()).to_numpy()
    differs = (spread > tolerance)[branch] & (rows[name] != heads[name].to_numpy()[branch])
    if differs.any():
        head = heads.iloc[branch[np.argmax(differs)]]
        first_fault(
            rows,
            differs,
            f"{name} differs from row {int(head['row'])}, which has the same token at position "
            f"{int(head['position'])}; tell two tokens apart with a token_id column, and two "
            "questions with a question column",
        )


def _check_one_base(heads: pd.DataFrame) -> None:
    bases = heads[heads["is_base"] == 1].sort_values("row")

    def problem(second: pd.Series) -> str:
        first = bases[bases["position"] == second["position"]].iloc[0]
        token = f", {shown(first['token'])}" if "token" in bases else ""
        return (
            f"position {int(first['position'])} has two base tokens; the other is in row "
            f"{int(first['row'])}{token}"
        )

    first_fault(bases, bases["position"].duplicated(), problem)
