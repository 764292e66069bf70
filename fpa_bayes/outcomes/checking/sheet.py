"""What a labeller is shown: the question, and each text as its scorer saw it."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pandas as pd
import xarray as xr

from fpa_bayes.data.checked import BASE
from fpa_bayes.data.named_outcomes import LENGTH, outcome_name
from fpa_bayes.data.questions import Datasets
from fpa_bayes.data.response import has_base_path
from fpa_bayes.data.rollouts import OWN, rollouts_of
from fpa_bayes.data.schema import settings
from fpa_bayes.data.scorers import (
    Asked,
    added_outcomes,
    has_asked_the_model,
    question_asked,
    scorer_noun,
    scorer_of,
)
from fpa_bayes.errors import FpaError
from fpa_bayes.io.checks.ids import identified, place_on_sheet, question_codes
from fpa_bayes.io.checks.truths import truths_of
from fpa_bayes.io.runs.scores import Reply
from fpa_bayes.outcomes.checking.choosing import in_order
from fpa_bayes.outcomes.rescoring import replies_of, subject_of
from fpa_bayes.outcomes.scorer import Shown, Subject

# Their ids must fit in a cell.
_MOST_ALIKE = 500
_IF_ANY = ("reasoning", "labelled_by", "copied")


@dataclass
class Row:
    """One text, and the `ids` of the chosen rollouts that have it."""

    subject: Subject
    reply: Reply
    shown: Shown
    ids: list[str] = field(default_factory=list)
    truth: str = ""
    labelled_by: str = ""
    copied: str = ""


def chosen_rows(named: Datasets, size: int, earlier: pd.DataFrame, seed: int) -> list[Row]:
    """The base paths, and `size` more texts. `earlier` has the other sheets' rows, by code.

    A text that they have already costs no reading, so it comes with its truth and does not count.
    """
    codes, replies = question_codes(named), {}
    for name, data in named.items():
        _require_checkable(data)
        replies[name] = replies_of(name, data)
    subjects = {name: subject_of(name, data, replies[name]) for name, data in named.items()}
    tables = {name: _candidates(named[name], codes[name], replies[name]) for name in named}
    table = pd.concat(tables, names=["question", "number"]).reset_index()
    sees_reasoning = cache(lambda name: _sees_reasoning(named[name]))

    def row_of(index: int) -> Row:
        name, number = table.at[index, "question"], table.at[index, "number"]
        subject = subjects[name]
        reply = replies[name][number - 1] if number else subject.base
        response, reasoning = subject.parts(reply, sees_reasoning(name))
        return Row(subject, reply, Shown(response.strip(), reasoning.strip(), subject.question))

    is_taken, is_base = table["code"].isin(earlier.index), table["position"] == BASE
    before: dict[object, dict[str, str]] = defaultdict(dict)
    for index, code in table.loc[is_taken, "code"].items():
        row, own = row_of(index), earlier.loc[code]
        if not before[text := (row.subject.name, row.shown)].get("truth"):
            before[text] = {"truth": own["typed"], "labelled_by": own["labelled_by"]}
            before[text] |= {"copied": f"from {own['where']}"} if own["typed"] else {}
    rows: dict[object, Row] = {}

    def take(index: int) -> Row:
        row = row_of(index)
        row = rows.setdefault(text := (row.subject.name, row.shown), row)
        vars(row).update(before.get(text, {}))
        row.ids.append(table.at[index, "id"])
        return row

    for index in table.index[is_base & ~is_taken]:
        take(index)
    for index in in_order(table[~is_base].infer_objects(), seed):
        if not is_taken[index]:
            row = take(index)
            size -= len(row.ids) == 1 and not row.truth
            if not size or len(row.ids) == _MOST_ALIKE:
                break
    return sorted(rows.values(), key=lambda row: (bool(row.truth), place_on_sheet(row.ids[0])))


def _require_checkable(data: xr.Dataset) -> None:
    if LENGTH in (outcome_name(data), scorer_of(data)):
        raise FpaError("a length is counted, so there is nothing to check; choose another outcome")
    if has_asked_the_model(data):
        raise FpaError(
            "some of these outcomes are answers that the model was made to give, which no text "
            "shows. Read the texts alone with fpa judge or fpa.reextract, and check that outcome"
        )


def _candidates(data: xr.Dataset, code: str, replies: list[Reply]) -> pd.DataFrame:
    """The base path, and the rollouts of the curve that the scorer was given."""
    record = settings(data) | added_outcomes(data).get(outcome_name(data), {})
    rollouts = rollouts_of(data)
    is_cut_off = [data.attrs.get("base_finish_reason") == "length"]
    is_cut_off += [reply.is_cut_off for reply in replies]
    is_open = ~data["is_forced"].to_numpy()[rollouts.row, rollouts.slot]
    is_open &= np.array([not reply.unseen for reply in replies], bool)
    is_read = ~np.array(is_cut_off) | bool(record.get("read_cut_off"))
    table = identified(data, code)
    return table[is_read & np.append(has_base_path(data), is_open) & (table["lender"] == OWN)]


def _sees_reasoning(data: xr.Dataset) -> bool:
    """No rule does, and a function or an agent may."""
    judge = Asked.of(scorer_of(data))
    return judge.sees_reasoning if judge else scorer_noun(data) != "rule"


def as_table(rows: list[Row], named: Datasets) -> pd.DataFrame:
    truths = truths_of(named)
    told = cache(lambda name: (question_asked(named[name]), truths(name).allowed))
    table = pd.DataFrame(
        [
            (row.truth, *told(row.subject.name), row.shown.question, *row.shown[1::-1])
            for row in rows
        ],
        columns=["truth", "asked", "allowed", "prompt", "reasoning", "response"],
    )
    for name in ("labelled_by", "copied"):
        table[name] = [getattr(row, name) for row in rows]
    table.insert(0, "id", [" ".join(row.ids) for row in rows])
    return table.drop(columns=[name for name in _IF_ANY if not table[name].any()])
