"""What a report shows of an agent's episode, beside all that it shows of a response."""

from collections import defaultdict
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from typing import Any

import pandas as pd

from fpa_bayes.analysis.actions import divergence_table, pooled_actions
from fpa_bayes.analysis.findings import Findings
from fpa_bayes.data.actions import NOT_KEPT
from fpa_bayes.data.turns import Turn, base_turns
from fpa_bayes.reporting.listings import Listing
from fpa_bayes.reporting.outcomes import looks
from fpa_bayes.reporting.scale import Scale
from fpa_bayes.reporting.text import ColumnWriters, TableRow, counted, percent, quoted, visible

_TURNS_LISTED, _MOST_ROWS = 4, 30


class EpisodeParts:
    """A response has none of them, so each is then empty."""

    def __init__(self, found: Findings) -> None:
        self.found, self.scale, self.looks = found, Scale.of(found), looks(found)
        self.turns: list[Turn] = base_turns(found.data)
        self.diverged = divergence_table(found)

    @cached_property
    def actions(self) -> dict[int, list[dict[str, Any]]]:
        """By row, each action with the groups of rollouts that took it."""
        by_row, table = defaultdict(list), self.found.actions
        rows = [] if table is None else pooled_actions(table).to_dict("records")
        key = itemgetter("position", "action", "tools", "is_recorded")
        for (position, action, _, is_recorded), own in groupby(rows, key):
            groups = [self._group(row) for row in own]
            by_row[self.found.row(position)].append(
                {"action": action, "recorded": is_recorded, "groups": groups}
                | {"rollouts": sum(group["rollouts"] for group in groups)}
            )
        return dict(by_row)

    @cached_property
    def notes(self) -> dict[int, list[tuple[str, str]]]:
        """By row, a word to mark the turn with, and a sentence for when it is selected."""
        notes, found, scale = defaultdict(list), self.found, self.scale
        for row in found.luck.to_dict("records"):
            said = (
                f"Of this turn’s effect on {scale.followed(row['outcome'])}, the model’s choice "
                f"is {self._part(row, 'choice')}, and the luck of the result is "
                f"{self._part(row, 'luck')}."
            )
            notes[found.row(row["position"])].append(("result varies", said))
        for row in self.diverged[self.diverged["turn"] > 0].to_dict("records"):
            said = f"{counted(row['replays'], 'replay')} diverged here, and none is counted."
            why = f" One reason: {visible(row['reason'], 300)}" * bool(row["reason"])
            notes[found.row(row["turn"] - 1)].append(("diverged", said + why))
        edits = found.interventions if self.turns else None
        for row in [] if edits is None else edits.to_dict("records"):
            text = quoted(row["text"], 200)
            effect = scale.cell(row, "effect", "low", "high", signed=True)
            what = f"Putting {text} for {quoted(row['replaced'], 80)} in the result"
            if row["kind"] == "insert":
                what = f"Adding {text} {'after' if row['end'] else 'before'} this turn"
            elif not text:
                what = f"Deleting {quoted(row['replaced'], 200)} from the result"
            said = f"{what} changes {scale.followed(row['outcome'])} by {effect}."
            notes[found.row(max(row["end"] - 1, 0))].append(("edited", said))
        return dict(notes)

    @property
    def has_inspect_logs(self) -> bool:
        table = self.found.actions
        return table is not None and bool(table["log"].str.contains(r"\.eval, sample ").any())

    def listings(self) -> dict[str, Listing]:
        return {"instead": self._instead(), "luck": self._luck(), "diverged": self._diverged()}

    def _group(self, row: TableRow) -> dict[str, Any]:
        look = self.looks.get(row["outcome"])
        label = look.short if look else visible(row["outcome"])
        if pd.notna(row["mean"]):
            label = f"mean {self.scale.size(row['mean'])}"
        shown = {name: row[name] for name in ("rollouts", "example", "log")}
        return shown | {"outcome": look.index if look else -1, "label": label}

    def _part(self, row: TableRow, part: str) -> str:
        return self.scale.cell(row, part, f"{part}_low", f"{part}_high", signed=True)

    def _instead(self) -> Listing:
        """The turn that the page opens on, and then those of the largest forks."""
        found = self.found
        spans = found.true_forks[["span_start", "span_end"]].to_numpy()
        within = (found.row(at) for first, last in spans for at in range(first, last + 1))
        rows = dict.fromkeys([found.opening_row, *within])
        table = pd.DataFrame(
            each | {"position": found.positions[row]}
            for row in list(rows)[:_TURNS_LISTED]
            for each in self.actions.get(row, ())
            if each["action"] != NOT_KEPT
        )
        columns: ColumnWriters = {
            "Turn": lambda row: row["position"] + 1,
            "Action": lambda row: visible(row["action"], 200) + " (as recorded)" * row["recorded"],
            "Rollouts": lambda row: f"{row['rollouts']:,}",
            "They ended in": lambda row: ", ".join(
                f"{group['label']} ({group['rollouts']:,})" for group in row["groups"]
            ),
        }
        caption = "The rollouts that began just before a deciding turn. These are raw counts"
        caption += " of the outcomes as read." if self.found.is_corrected else "."
        return Listing("What the other rollouts did", caption, table, columns)

    def _luck(self) -> Listing:
        level = self.scale.level
        columns: ColumnWriters = {
            "Turn": itemgetter("turn"),
            "Action": lambda row: visible(row["action"], 80),
            "Other results": lambda row: f"{percent(row['varied'])} of {row['rollouts']:,}",
            "Effect on": lambda row: self.scale.followed(row["outcome"]),
            f"Choice ({level})": lambda row: self._part(row, "choice"),
            f"Luck ({level})": lambda row: self._part(row, "luck"),
        }
        caption = (
            "At these turns the same message can get another result. Choice is the change once the "
            "model has sent it, and luck is the further change once its result is known."
        )
        table = self.found.luck.sort_values("luck", key=lambda luck: -luck.abs())
        return Listing("Choice and luck", caption, table, columns, _MOST_ROWS, "luck.csv")

    def _diverged(self) -> Listing:
        table = self.diverged.sort_values("replays", ascending=False, kind="stable")
        columns: ColumnWriters = {
            "Turn": lambda row: row["turn"] or "unknown",
            "Replays": lambda row: f"{row['replays']:,}",
            "One reason": lambda row: visible(row["reason"], 300) or "–",
        }
        caption = (
            f"{counted(int(table['replays'].sum()), 'replay')} did not reproduce the recording. "
            "None of them is counted."
        )
        table = table.assign(position=(table["turn"] - 1).clip(lower=0))
        return Listing("Replays that diverged", caption, table, columns, _MOST_ROWS, "the run")
