"""A typed table as one dataset for each question."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fpa_bayes.data.building import build_dataset, build_tree
from fpa_bayes.data.facts import with_facts
from fpa_bayes.data.keys import Key
from fpa_bayes.data.limits import check_limit, check_shapes
from fpa_bayes.data.named_outcomes import ANSWER, NAMED, VALUE, OutcomeInfo, with_outcome
from fpa_bayes.data.rollouts import shuffler
from fpa_bayes.data.schema import BRANCH_FLAGS, DESIGNS, OTHER, UNITS
from fpa_bayes.data.units import Unit
from fpa_bayes.errors import FpaError
from fpa_bayes.io.tables.branches import find_branches, find_design, grid_of, on_grid
from fpa_bayes.io.tables.cells import first_fault, shown, trimmed
from fpa_bayes.io.tables.columns import FURTHER_OUTCOME, NAMES, REQUIRED
from fpa_bayes.io.tables.copies import LENT_BY, with_lenders, with_prefixes
from fpa_bayes.io.tables.labels import outcome_labels, sort_key
from fpa_bayes.io.tables.parsing import ParsedTable

_ROLLOUT_COLUMNS = ("length", "logprob", "finish_reason", "text")
_OF_THE_BASE_PATH = {
    "base_path_outcome": "base_answer",
    "base_path_finish_reason": "base_finish_reason",
    "base_path_length": "base_length",
    "base_path_is_rollout": "base_is_rollout",
}


def assemble(
    table: ParsedTable, design: str | None, outcomes: Sequence[str], notes: list[str]
) -> xr.Dataset | xr.DataTree:
    """The table's questions. What the user should know about them is added to `notes`."""
    blank = _blank_columns(table.rows)
    if missed := [name for name in blank if name not in _ROLLOUT_COLUMNS]:
        notes.append(f"no row has a value for {' or '.join(missed)}, so that was left out")
    rows = table.rows.drop(columns=blank)
    paths = rows["base_path_id"].fillna(0) if "base_path_id" in rows else 0
    keys = pd.DataFrame({"id": _names(rows, "question"), "path": paths})
    keys["condition"] = _names(rows, "condition")
    group = keys.groupby(list(keys), observed=True).ngroup()
    check_limit("questions", group.nunique())
    extras = _Extras(table.others, group, rows["position"])
    parts = rows.join(extras.outcomes.add_prefix(NAMED)).groupby(group)
    found = [_Question(_filled(part), table, design, outcomes, notes) for _, part in parts]
    check_shapes(*(question.shape for question in found))
    if not any(question.branches["rollouts"].any() for question in found):
        raise FpaError("every count is 0, so there are no rollouts at all")
    if empty := sum(question.empty_outcomes for question in found):
        notes.append(
            f"{empty} empty outcome{' was' if empty == 1 else 's were'} counted as {OTHER}"
        )

    built = {}
    for question in found:
        own_id, path, condition = keys.loc[question.rows.index[0]]
        name = (key := Key(own_id, int(path), condition)).name
        if name in built:
            raise FpaError(f"two questions would both be named {shown(name)}; change one's id")
        try:
            built[name] = question.dataset(key, extras)
        except FpaError as error:
            raise FpaError(f"question {shown(name)}: {error}" if name else str(error)) from None
    return build_tree(with_prefixes(built)) if len(built) > 1 else built.popitem()[1]


class _Extras:
    """A table's other columns: further outcomes, and facts about questions and positions.

    A column is a fact about what it has one value for. One that has several is left out.
    """

    def __init__(self, others: pd.DataFrame, question: pd.Series, position: pd.Series) -> None:
        names = {name: found[1] for name in others if (found := FURTHER_OUTCOME.fullmatch(name))}
        names = {header: name for header, name in names.items() if name != "length"}
        if twice := [name for name, n in Counter(names.values()).items() if n > 1]:
            raise FpaError(f"several columns hold the outcome {twice[0]!r}; rename all but one")
        self.outcomes = others[list(names)].rename(columns=names)
        self._lenders = others.filter([LENT_BY]).select_dtypes("number").dropna(axis=1)
        facts = others.drop(columns=[*names, *self._lenders]).dropna(axis=1, how="all")
        # `to_table` marks a search's samples so. Other values make it a fact like any other.
        marks = facts.filter(["searched"]).astype(str).map(str.lower)
        self._searched = marks.loc[:, marks.isin(["true", "false"]).all()] == "true"
        facts = facts.drop(columns=self._searched.columns)
        by_question = facts.groupby(question).nunique().max() <= 1
        by_position = facts.groupby([question, position]).nunique().max() <= 1
        self.of_questions = facts.loc[:, by_question]
        self.of_positions = facts.loc[:, by_position & ~by_question]
        # With one value for each question, a column of this name is a fact like any other.
        self._read = facts.loc[:, ~by_question].filter(["prompt_length"]).select_dtypes("number")

    def added(self, data: xr.Dataset, position: pd.Series, order: pd.Index) -> xr.Dataset:
        """`position` is that of the question's rows, and `order` has each rollout's row."""
        for name, column in self.outcomes.loc[order].items():
            if column.notna().any():
                info = OutcomeInfo(kind="number" if column.dtype == float else "label")
                data = with_outcome(data, str(name), column, info)
        for name, column in self._searched.loc[order].items():
            data = data.assign({f"rollout_{name}": ("rollout", column.to_numpy(bool))})
        for _, column in self._lenders.loc[order].items():
            data = with_lenders(data, column.to_numpy(int))
        facts: dict[Any, Any] = {}
        for name, column in self.of_questions.loc[position.index].items():
            for fact in column.dropna().head(1).tolist():
                facts[name] = int(fact) if isinstance(fact, float) and fact.is_integer() else fact
        by_position = self.of_positions.loc[position.index].groupby(position).first()
        by_position = by_position.reindex(data["position"].to_numpy())
        for name, column in self._read.loc[order].items():
            if (column.between(0, 2**31) & (column % 1 == 0)).all():
                data = data.assign({f"rollout_{name}": ("rollout", column.to_numpy(int))})
                by_position = by_position.drop(columns=[name], errors="ignore")
        return with_facts(data, facts, dict(by_position.items()))


class _Question:
    """Everything about a question that is known before memory is spent on its arrays."""

    def __init__(
        self,
        rows: pd.DataFrame,
        table: ParsedTable,
        design: str | None,
        outcomes: Sequence[str],
        notes: list[str],
    ) -> None:
        if rows["outcome"].dtype == float:
            values = rows["outcome"]
            rows = rows.assign(value=values, outcome=np.where(values.isna(), "", VALUE))
        codes, spellings = pd.factorize(rows["outcome"])
        declared = outcomes or table.declared
        label_of = outcome_labels(list(spellings), declared, table.decimal_comma, notes)
        found = [label_of[spelling] for spelling in spellings]
        is_empty = np.array([not label for label in found])[codes]
        self.empty_outcomes = int(rows["count"].to_numpy()[is_empty].sum())
        present = {*outcomes, *found, OTHER if self.empty_outcomes else ""} - {""}
        first = [label for label in dict.fromkeys(declared) if label in present]
        self.labels = pd.Index(first + sorted(present - set(first), key=sort_key), object)
        check_limit("outcomes", len(self.labels))
        outcome = self.labels.get_indexer([label or OTHER for label in found])[codes]
        self._label_of = label_of
        self.branches, branch = find_branches(rows)
        stated = design or _stated(rows, "design", DESIGNS)
        self.design = find_design(rows, self.branches, stated, notes)
        self.rows = rows.assign(outcome=outcome, branch=branch)
        self.unit = Unit(_stated(rows, "position_unit", UNITS) or Unit.TOKEN)
        widths = self.branches["position"].value_counts()
        self.grid = grid_of(widths.index, self.unit)
        self.shape = len(self.grid), int(widths.max()), len(self.labels)

    def dataset(self, key: Key, extras: _Extras) -> xr.Dataset:
        rollouts, unit = self._rollouts(key), self.unit.value
        data = build_dataset(
            on_grid(self.branches, self.grid),
            rollouts,
            design=self.design,
            outcomes=list(self.labels),
            question=key.question or None,
            **key.attrs,
            position_unit=unit,
            **self._ending(),
            has_branch_probs=int("token_prob" in self.rows),
            **(self._base_path(key) if "token" in self.rows and unit != "character" else {}),
        )
        if "value" in rollouts:
            data = with_outcome(data, ANSWER, rollouts["value"], OutcomeInfo(kind="number"))
        return extras.added(data, self.rows["position"], rollouts.index)

    def _rollouts(self, key: Key) -> pd.DataFrame:
        """One row for each rollout, in an order that owes nothing to the order of the table.

        `thin` and `replay` take the first rollouts as a fair sample, and a table may be sorted.
        """
        names = [n for n in ("branch", "outcome", "value", *_ROLLOUT_COLUMNS) if n in self.rows]
        ties = [name for name in self.rows if name.startswith(NAMED)]
        rows = self.rows.sort_values([*names, *ties])
        order = np.repeat(np.arange(len(rows), dtype=np.int32), rows["count"].to_numpy(np.int64))
        counted = rows[rows["count"] > 0]
        sizes = counted.groupby(["branch", "value" if "value" in rows else "outcome"])[
            "count"
        ].sum()
        shuffler(key.name, np.sort(sizes), np.unique(counted.get("value", []))).shuffle(order)
        rows["outcome"] = pd.Categorical.from_codes(rows["outcome"], self.labels)
        return rows[names].take(order)

    def _ending(self) -> dict[str, Any]:
        """The attributes that the columns about the base path give."""
        found: dict[str, Any] = {}
        for name, attribute in _OF_THE_BASE_PATH.items():
            if name in self.rows:
                stated = self.rows[~_is_empty(self.rows[name])]
                value = stated[name].iloc[0]
                first_fault(stated, stated[name] != value, f"{name} differs from its first row")
                found[attribute] = trimmed(value) if isinstance(value, str) else int(value)
        if label := self._label_of.get(found.get("base_answer", "")):
            found["base_answer"] = label
        return found

    def _base_path(self, key: Key) -> dict[str, Any]:
        """The response's pieces, if the table has the base token of every position from 0 on."""
        base = self.branches[self.branches["is_base"]]
        # Two paths whose tokens are guessed would seem to be the same.
        is_guessed = "is_base" not in self.rows and not self.branches["position"].is_unique
        if len(base) != self.branches["position"].max() + 1 or (key.path and is_guessed):
            return {}
        return {"base_tokens": base["token"].tolist(), "base_token_ids": base["token_id"].tolist()}


def _is_empty(column: pd.Series) -> pd.Series:
    return column == "" if isinstance(column.dtype, pd.CategoricalDtype) else column.isna()


def _blank_columns(rows: pd.DataFrame) -> list[str]:
    optional = [name for name in NAMES if name in rows and name not in (*REQUIRED, "count")]
    return [name for name in optional if _is_empty(rows[name]).all()]


def _names(rows: pd.DataFrame, column: str) -> pd.Categorical:
    """Each row's question or condition; "" if the table has none.

    Questions take their natural order. Conditions keep the table's, as the first is the baseline.
    """
    if column not in rows:
        return pd.Categorical.from_codes(np.zeros(len(rows), int), [""])
    spellings = [trimmed(text) for text in rows[column].cat.categories]
    order = sorted(spellings, key=sort_key)
    if column == "condition":
        order = [spellings[code] for code in rows[column].cat.codes.unique()] + order
    names = pd.Index(order, object).unique()
    codes = names.get_indexer(spellings)[rows[column].cat.codes]
    if column == "question":
        first_fault(rows, codes == names.get_loc(""), "question is empty")
    return pd.Categorical.from_codes(codes, names)


def _filled(rows: pd.DataFrame) -> pd.DataFrame:
    """One question's rows, without the columns it has no use for and with no gap in the others."""
    rows = rows.drop(columns=_blank_columns(rows))
    if "count" not in rows:
        rows = rows.assign(count=1.0)
    rows = rows.fillna({name: 0 for name in BRANCH_FLAGS if name in rows})
    needed = {"length": rows["count"] > 0, "token_prob": rows.get("is_forced", 0) == 0}
    for name in ("position", "count", "token_prob", "length"):
        if name in rows:
            first_fault(rows, rows[name].isna() & needed.get(name, True), f"{name} is empty")
    return rows


def _stated(rows: pd.DataFrame, name: str, choices: Sequence[str]) -> str | None:
    if name not in rows:
        return None
    stated = rows[name].cat.remove_unused_categories().map(lambda text: text.strip().lower())
    first_fault(
        rows,
        ~stated.isin(choices),
        lambda row: f"{name} is {shown(row[name])}; choose from {', '.join(choices)}",
    )
    first_fault(rows, stated != stated.iloc[0], f"{name} differs from the question's first row")
    return stated.iloc[0]
