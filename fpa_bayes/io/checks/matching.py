"""From sheets and tables to the checks that datasets hold."""

import warnings
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from fpa_bayes.data.checked import BASE, question_of_each, with_checked_each
from fpa_bayes.data.checking import Checking
from fpa_bayes.data.named_outcomes import outcome_name, outcome_names
from fpa_bayes.data.questions import Datasets
from fpa_bayes.data.schema import NO_ID, OTHER
from fpa_bayes.data.scorers import question_asked
from fpa_bayes.errors import FpaError, FpaWarning
from fpa_bayes.io.checks.ids import ID, identified, place_on_sheet, question_codes
from fpa_bayes.io.checks.sheets import Checked, Sheet, read_sheets
from fpa_bayes.io.checks.truths import NEW, truths_of
from fpa_bayes.io.loading import naming
from fpa_bayes.io.tables.cells import first_fault, row_error, shown

_COLUMNS = ["question", "position", "branch", "outcome", "typed", "truth", "labelled_by", "where"]
_LONGEST_NAME, _MOST_NAMES = 100, 5


def with_checks(named: Datasets, checked: Checked | None) -> Datasets:
    """The questions with the truths of their chosen outcome, and who gave those."""
    if checked is None:
        return named
    sheets = _distinct(read_sheets(checked))
    tables = [on_sheets(named, [sheet for sheet in sheets if sheet.has_ids])]
    tables += [_of_table(named, sheet) for sheet in sheets if not sheet.has_ids]
    table = pd.concat(tables, ignore_index=True)
    if (table := table[table["typed"] != ""]).empty:
        raise FpaError("no checked rollout has a truth; fill in that column, and save the file")
    names = sorted({name[:_LONGEST_NAME] for name in table["labelled_by"]})[:_MOST_NAMES]
    record = Checking(by=tuple(names), skipped=sum(map(_skipped, sheets)))
    return record.put_on(with_checked_each(named, table))


def _distinct(sheets: Sequence[Sheet]) -> list[Sheet]:
    """A table's rows have no ids, so only the whole of it can be known again."""
    found: dict[object, Sheet] = {}
    for sheet in sheets:
        rows = sheet.rows.drop(columns=["row", "line"]).itertuples(index=False)
        first = found.setdefault(tuple(sorted(rows)), sheet)
        if first is not sheet and not sheet.has_ids:
            _note(sheet, "the same table was given twice, and is taken once")
    return list(found.values())


def on_sheets(named: Datasets, sheets: Sequence[Sheet]) -> pd.DataFrame:
    """A row for each rollout that they name, by its code. `typed` is empty if it has no truth."""
    tables = [pd.DataFrame(columns=[*_COLUMNS, "code"])]
    if sheets:
        names = {code: name for name, code in question_codes(named).items()}
        rollouts = cache(lambda code: identified(named[names[code]], code))
    for sheet in sheets:
        with naming(sheet.path):
            tables.append(_of_sheet(named, sheet, names, rollouts))
    table = pd.concat(tables).sort_values("typed", key=lambda typed: typed == "", kind="stable")
    given = table[table["typed"] != ""].astype({"truth": str}).drop_duplicates(["code", "truth"])
    for _, both in given[given["code"].duplicated(keep=False)].groupby("code"):
        first, second = (f"{shown(each.typed)} in {each.where}" for each in both[:2].itertuples())
        raise FpaError(f"one rollout has two truths: {first}, and {second}. Keep one")
    return table.drop_duplicates("code").set_index("code")


def _of_sheet(named: Datasets, sheet: Sheet, names: dict[str, str], rollouts: Any) -> pd.DataFrame:
    if not sheet.has_ids:
        raise FpaError("it has no ids, so it is not a sheet from fpa check")
    rows = sheet.rows[(sheet.rows["id"] != "") | (sheet.rows["truth"] != "")]
    if rows.empty:
        raise FpaError("it has no rows")
    rows = rows.assign(id=rows["id"].str.lower().str.split()).explode("id", ignore_index=True)
    parts = rows["id"].fillna("").str.extract(f"^{ID.pattern}$")
    first_fault(rows, parts[0].isna(), "its id is missing or damaged; restore it, or drop the row")
    rows = rows.assign(question=parts[0].map(names), code=parts[1], of=parts[0])
    found = [
        own.merge(rollouts(code), on="code", suffixes=("", " now"))
        for code, own in rows.drop(columns="branch", errors="ignore").groupby("of")
        if code in names
    ]
    if not sum(map(len, found)):
        raise FpaError(_whose(named, set(parts[0])))
    table = pd.concat(found).sort_values("row", kind="stable", ignore_index=True)
    if "asked" in table:
        asked = table["question"].map(cache(lambda name: _words(question_asked(named[name]))))
        first_fault(
            table,
            (table["asked"] != "") & (table["asked"].map(_words) != asked),
            "it asks another question than this outcome's. If the two mean the same, delete the "
            "column 'asked'",
        )
    if lost := len(rows) - len(table):
        _note(sheet, f"{lost:,} of its {len(rows):,} rollouts are not in these data, and left out")
    if changed := (table["id"] != table["id now"]).sum():
        _note(
            sheet,
            f"{changed:,} of its {len(table):,} rollouts have been read anew, and their new "
            "outcomes are used. They were chosen by the old ones, so a new sheet would be fairer",
        )
    return _read(named, sheet, table)


def _words(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))


def _whose(named: Datasets, codes: set[str]) -> str:
    own = outcome_name(named.first)
    for other in outcome_names(named.first)[1:]:
        if codes & set(question_codes(named, other).values()):
            return f"it checks the outcome {other!r}, and not {own!r}; choose that outcome"
    return f"it is a sheet of another run, or of another outcome than {own!r}"


def _of_table(named: Datasets, sheet: Sheet) -> pd.DataFrame:
    rows = sheet.rows[sheet.rows["truth"] != ""]
    with naming(sheet.path):
        table = rows.assign(
            question=question_of_each(named, rows), position=rows["position"].str.lower()
        )
        first_fault(
            table,
            ~table["position"].str.fullmatch(rf"\d+([.,]0)?|{BASE}"),
            f"a position must be a whole number, or {BASE!r} for the base path itself",
        )
        table["position"] = table["position"].str.replace(r"[.,]0$", "", regex=True)
        table["branch"] = table["branch"].replace("", NO_ID) if "branch" in table else NO_ID
        table["count"] = _counts(named, table) if "count" in table else 1
        read = _read(named, sheet, table, "outcome")
        return read.iloc[np.repeat(np.arange(len(read)), table["count"])]


def _counts(named: Datasets, table: pd.DataFrame) -> pd.Series:
    """How many rollouts each row stands for."""
    text = table["count"].mask(table["position"] == BASE, "1")
    first_fault(table, ~text.str.fullmatch(r"\d+([.,]0)?"), "a count must be a whole number")
    counts = text.str.replace(",", ".").astype(float)
    rollouts = sum(int(data["counts"].sum()) for data in named.values())
    is_over = (counts * (table["position"] != BASE)).cumsum() > rollouts
    first_fault(table, is_over, f"the counts add up to more than the data's {rollouts:,} rollouts")
    return counts.astype(int)


def _read(named: Datasets, sheet: Sheet, table: pd.DataFrame, *more: str) -> pd.DataFrame:
    """With the truths, and `more` columns that were typed, as the data spell their outcomes."""
    truths, columns = truths_of(named), {}
    once = table.drop_duplicates("row")
    times = Counter(once["truth"].repeat(1 if sheet.has_ids else once["count"]))
    for column in ("truth", *more):
        values = []
        for name, text, row, line in table[["question", column, "row", "line"]].to_numpy():
            try:
                repeats = times[text] * (column == "truth")
                values.append(truths(name).read(text or OTHER, sheet.decimal_comma, repeats))
            except FpaError as error:
                raise row_error(row, line, f"the {column} {error}") from None
        columns[column] = pd.Series(values, table.index, object)
    if new := sorted({each for name in set(table["question"]) for each in truths(name).unmarked}):
        listed = ", ".join(map(shown, new[:_MOST_NAMES]))
        labels = dict.fromkeys(
            k for name in table["question"].unique() for k in truths(name).labels
        )
        if labels and not columns["truth"][table["truth"] != ""].isin(list(labels)).any():
            raise FpaError(
                f"no truth is one of the labels {', '.join(list(labels)[:_MOST_NAMES])}; it has "
                f"{listed}. Use those labels or, if this is no slip, write {f'{NEW} {new[0]}'!r}"
            )
        _note(sheet, f"no rollout was read as {listed}; such a truth is taken for a new outcome")
    where = [f"{sheet.path}, row {row}" for row in table["row"]]
    by = table.get("labelled_by", "")
    return table.assign(typed=table["truth"], **columns, labelled_by=by, where=where).filter(
        [*_COLUMNS, "code"]
    )


def _skipped(sheet: Sheet) -> int:
    """The blank rows before the last labelled one. To stop early is to take a random part."""
    rows = sheet.rows
    if sheet.has_ids:
        rows = rows[rows["id"] != ""].sort_values("id", key=lambda ids: ids.map(place_on_sheet))
        # Rows that were copied from an earlier sheet come last.
        rows = rows[rows["copied"] == ""] if "copied" in rows else rows
    is_blank = rows["truth"] == ""
    if skipped := int((is_blank & (~is_blank)[::-1].cummax()).sum()):
        _note(
            sheet,
            f"of its {len(rows):,} rows, {skipped:,} were passed over. If they were hard to call, "
            "the correction is biased; label them too",
        )
    return skipped


def _note(sheet: Sheet, note: str) -> None:
    warnings.warn(f"{sheet.path}: {note}", FpaWarning, stacklevel=5)
