"""A run folder as datasets."""

import json
import warnings
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from fpa_bayes.data.building import build_dataset, build_tree
from fpa_bayes.data.schema import NO_ID
from fpa_bayes.errors import FpaError, FpaWarning
from fpa_bayes.io.runs.journal import Key, Lot, Order, Rollout, keys_by_lot, read_journal
from fpa_bayes.io.runs.records import (
    JOURNAL_FILE,
    MANIFEST_FILE,
    Manifest,
    PreparedQuestion,
    read_manifest,
    read_prepared,
    shard_folder,
)

_COLUMNS = ("outcome", "length", "finish_reason", "logprob", "text")


@dataclass(frozen=True)
class _Contents:
    rollouts: dict[str, list[Rollout]]
    ordered: int
    plan: dict[str, Any]


def read_run(path: Path) -> xr.Dataset | xr.DataTree:
    """The rollouts of a run, finished or not. Questions that have none yet are left out."""
    manifest = read_manifest(path)
    named: dict[str, xr.Dataset] = {}
    for folder in _shards(path, manifest.shards) if manifest.shards else [path]:
        named |= run_datasets(folder)
    started = {name: data for name, data in named.items() if data.sizes["rollout"]} or named
    if not started:
        raise FpaError("none of the run's shards is in this folder yet")
    return build_tree(started) if manifest.many_questions else next(iter(started.values()))


def run_datasets(folder: Path) -> dict[str, xr.Dataset]:
    """A dataset for each question of one run folder, even if it has no rollouts yet."""
    manifest, contents = read_manifest(folder), _usable_rollouts(folder / JOURNAL_FILE)
    usable = sum(map(len, contents.rollouts.values()))
    if usable < contents.ordered:
        warnings.warn(
            f"{folder} is unfinished: {usable:,} of its {contents.ordered:,} rollouts are loaded. "
            "Those after the first unfinished position are left out, since short ones end first. "
            "Run the same collect command again to finish it",
            FpaWarning,
            stacklevel=2,
        )
    return {
        question.name: question_dataset(
            manifest, question, contents.rollouts[question.name], contents.plan
        )
        for question in read_prepared(folder)
    }


def _shards(path: Path, shards: int) -> list[Path]:
    folders = [shard_folder(path, number, shards) for number in range(1, shards + 1)]
    present = [folder for folder in folders if (folder / MANIFEST_FILE).is_file()]
    if missing := [folder.name for folder in folders if folder not in present]:
        note = f"{path} lacks {', '.join(missing)}, so those questions are left out"
        warnings.warn(note, FpaWarning, stacklevel=3)
    expected = read_manifest(path).model_copy(update={"shards": None})
    for folder in present:
        if read_manifest(folder) != expected:
            raise FpaError(f"{folder.name} has other settings or questions; load it by itself")
    return present


def _usable_rollouts(journal: Path) -> _Contents:
    """Rollouts in the order they were ordered, up to the first position that lacks one.

    Which rollouts have finished depends on their length, and length predicts the outcome. Where
    the sequence is cut depends only on rollouts up to the cut, so no later short one gets in.
    """
    lots: list[Lot] = []
    plan: dict[str, Any] = {}
    finished: dict[Key, Rollout] = {}
    for entry in read_journal(journal):
        if isinstance(entry, Order):
            lots += entry.lots
            plan |= entry.plan
        elif entry.outcome is not None:
            finished.setdefault(entry.key, entry)
    usable = defaultdict(list)
    for keys in keys_by_lot(lots):
        if not all(key in finished for key in keys):
            break
        for key in keys:
            usable[key.question].append(finished.pop(key))
    return _Contents(usable, sum(len(lot.branches) for lot in lots), plan)


def question_dataset(
    manifest: Manifest, question: PreparedQuestion, rollouts: list[Rollout], plan: dict[str, Any]
) -> xr.Dataset:
    cells = {
        (point.position, slot): {
            "position": point.position,
            "token_id": branch.token_ids[0] if len(branch.token_ids) == 1 else NO_ID,
            **branch.model_dump(include={"prob", "token", "is_base", "is_forced"}),
        }
        for point in question.grid
        for slot, branch in enumerate(point.branches)
    }
    row_of = {cell: row for row, cell in enumerate(cells)}
    try:
        rows = [row_of[rollout.key.position, rollout.key.branch] for rollout in rollouts]
    except KeyError:
        raise FpaError(f"{JOURNAL_FILE} belongs to another run: its branches differ") from None
    columns = {name: [getattr(rollout, name) for rollout in rollouts] for name in _COLUMNS}
    return build_dataset(
        pd.DataFrame(cells.values()),
        pd.DataFrame({"branch": rows, **columns}, dtype=object),
        design=plan.get("design", manifest.design),
        outcomes=question.outcomes,
        base_tokens=question.base_tokens,
        base_token_ids=question.base_token_ids,
        settings=manifest.settings | plan | {"max_tokens": question.max_tokens},
        question=question.question,
        model=manifest.settings["model"],
        correct_answer=question.correct_answer,
        base_answer=question.base_answer,
        base_response=question.base_response,
        base_finish_reason=question.base_finish_reason,
        choices=json.dumps(question.choices) if question.choices else None,
        opening=question.opening or None,
        branch_prob_error=max(point.prob_error for point in question.grid),
    )
