"""A fitted curve, read once. Every table, sentence, plot and summary takes its claims from here."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr
from scipy.ndimage import maximum_filter1d

from fpa_bayes.analysis.forks.attribution import CERTAIN, chance_to_differ, room_to_move
from fpa_bayes.analysis.forks.branch_draws import BranchDraws
from fpa_bayes.analysis.forks.distance import sizes_between
from fpa_bayes.analysis.kinds.extremes import WORST
from fpa_bayes.analysis.kinds.labels import Labels
from fpa_bayes.analysis.kinds.number import Number
from fpa_bayes.analysis.misreading import base_draws
from fpa_bayes.analysis.worst_case import WorstCase, unknown_shares
from fpa_bayes.data.coverage import Coverage, coverage_of, sampled_rows
from fpa_bayes.data.edits import edits_of, sides_of
from fpa_bayes.data.named_outcomes import is_numeric
from fpa_bayes.data.response import pieces, response_length, unit_of
from fpa_bayes.data.schema import base_slots
from fpa_bayes.data.sentences import split_sentences
from fpa_bayes.data.units import Unit
from fpa_bayes.errors import FpaError, require_choice
from fpa_bayes.inference.result import (
    curve_draws,
    data_of,
    interval,
    is_corrected,
    level_of,
    one_fit,
)
from fpa_bayes.models.observations import Observations

MIN_PROBABILITY = 0.9
# A model that is blind to the tokens' probabilities may put a jump this far from its cause.
REACH = 7
_PUNCTUATION = re.compile(r"[.!?。\n]")


@dataclass(frozen=True)
class Curve:
    """One fit's arrays, with the settings by which it is read. A number is a single outcome."""

    fit: xr.DataTree
    data: xr.Dataset
    draws: np.ndarray  # (draw, position, outcome)
    sampled: np.ndarray  # the rows that have rollouts
    coverage: Coverage
    level: float
    min_size: float
    min_probability: float

    @classmethod
    def of(
        cls,
        fit: xr.DataTree,
        level: float | None = None,
        min_size: float | None = None,
        min_probability: float | None = None,
    ) -> Self:
        """What is not given is as it was for the results that the fit was stored with, if any."""
        data = data_of(fit := one_fit(fit))
        min_size = fit.attrs.get("min_size") if min_size is None else min_size
        if min_probability is None:
            min_probability = float(fit.attrs.get("min_probability", MIN_PROBABILITY))
        if not 0 <= min_probability <= 1:
            raise FpaError(f"min_probability is {min_probability!r}; it must lie between 0 and 1")
        settings = level_of(fit, level), _kind_of(data).least_size(min_size), min_probability
        return cls(fit, data, curve_draws(fit), sampled_rows(data), coverage_of(data), *settings)

    def by(self, unit: str | None) -> Self:
        """With "sentence", the same curve at the positions that start one."""
        if unit is None:
            return self
        require_choice("by", unit, ["sentence"])
        if len(rows := self.sentences) == len(self.positions) or self.unit.is_numbered:
            return self
        return replace(
            self,
            data=self.data.isel(position=rows),
            draws=self.draws[:, rows],
            sampled=np.unique(np.searchsorted(rows, self.sampled, side="right") - 1),
            coverage=replace(self.coverage, measured=self.measured[rows]),
        )

    @cached_property
    def kind(self) -> Labels | Number:
        return _kind_of(self.data)

    @property
    def is_corrected(self) -> bool:
        """Whether it is of the true outcome. Counts and example rollouts are as read even then."""
        return is_corrected(self.fit)

    def require_labels(self, otherwise: str) -> None:
        if is_numeric(self.data):
            raise FpaError(otherwise)

    @property
    def unit(self) -> Unit:
        return unit_of(self.data)

    @property
    def digits(self) -> int:
        """The decimal places to which a claim is rounded."""
        return self.kind.digits(self.min_size)

    @property
    def measured(self) -> np.ndarray:
        return self.coverage.measured

    @cached_property
    def positions(self) -> np.ndarray:
        return self.data["position"].to_numpy().astype(np.int64)

    @cached_property
    def ends(self) -> np.ndarray:
        """For each position, where the text that it stands for stops."""
        return np.append(self.positions[1:], response_length(self.data))

    @cached_property
    def base_texts(self) -> np.ndarray:
        """What was written at each position: a token, or else all up to the next."""
        if not self.unit.is_token:
            return np.array(pieces(self.data), object)
        tokens = self.data["branch_token"].to_numpy()
        return tokens[np.arange(len(tokens)), base_slots(self.data)]

    @cached_property
    def counts(self) -> np.ndarray:
        """(position, label): the rollouts of the curve, without those from forced text."""
        unforced = ~self.data["is_forced"].to_numpy()
        return self.data["counts"].to_numpy().sum(1, where=unforced[..., None])

    @property
    def edits(self) -> list[dict[str, Any]]:
        return edits_of(self.data)

    @property
    def is_added_text(self) -> np.ndarray:
        """(position, branch): cues and edits, which have tables of their own."""
        added = self.data["is_cue"].to_numpy() | np.asarray(self.data.get("is_redraw", False))
        for position, slot in (side for edit in self.edits for side in sides_of(edit)):
            if slot is not None and position in self.positions:
                added[self.row(position), slot] = True
        return added

    @cached_property
    def sentences(self) -> np.ndarray:
        """The rows that start a sentence: all of a grid of sentences, or of one without text."""
        texts = pieces(self.data)
        text, rows = "".join(texts), np.arange(len(texts))
        if self.unit.is_episode:
            # No turn begins at the end of an episode.
            return rows[: max(len(rows) - 1, 1)]
        if not self._is_token_grid or not _PUNCTUATION.search(text):
            return rows
        sentences = split_sentences(text)
        starts = np.cumsum([len(each) for each in sentences]) - [len(s.lstrip()) for s in sentences]
        found = np.searchsorted(np.cumsum([len(each) for each in texts]), starts, side="right")
        return np.union1d([0], found[found < len(rows)])

    @property
    def _is_token_grid(self) -> bool:
        if not self.unit.is_token or not len(spacing := np.diff(self.positions)):
            return False
        return bool(np.median(spacing) <= 2 or np.ptp(spacing) == 0)

    @property
    def has_sentences(self) -> bool:
        """False if `sentences` are only the positions of a grid of tokens, for want of a text."""
        return not self._is_token_grid or len(self.sentences) < len(self.positions)

    @property
    def counting(self) -> str:
        return self.unit.counting

    @property
    def part(self) -> str:
        """What `sentences` are to a reader."""
        return self.unit.part

    @property
    def whole(self) -> str:
        return self.unit.whole

    @property
    def result(self) -> str:
        return self.unit.result

    @property
    def axis_name(self) -> str:
        return self.unit.axis_name

    def numbered(self, position: int) -> int:
        """A position, in the unit of `counting`."""
        if not self.unit.is_character:
            return position + self.unit.is_numbered
        return int(self.positions[self.sentences].searchsorted(position, side="right"))

    @property
    def outcomes(self) -> list[str]:
        return self.kind.outcomes

    @cached_property
    def final_answer(self) -> str | None:
        """The base path's answer, or else the one that leads where measuring ends."""
        return self.kind.final_answer(self.mean[self.sampled[-1]], base_draws(self.fit))

    @cached_property
    def default_outcome(self) -> str | None:
        return self.kind.default_outcome(self.final_answer, self.mean[self.measured])

    def followed(self, outcome: str | None) -> int:
        """The index of the outcome that was asked for, or of the default one."""
        if outcome is None and (outcome := self.default_outcome) is None:
            raise FpaError("no rollout gave an answer, so name the `outcome` to follow")
        require_choice("outcome", outcome, self.outcomes)
        return self.outcomes.index(outcome)

    @cached_property
    def mean(self) -> np.ndarray:
        return self.draws.mean(0, dtype=float)

    @cached_property
    def bounds(self) -> np.ndarray:
        """The ends of the interval: (2, position, outcome)."""
        return interval(self.draws, self.level)

    @cached_property
    def unknown(self) -> dict[str, float]:
        """The share of the rollouts that has each label of an unknown outcome, if any has."""
        return unknown_shares(replace(self, data=data_of(self.fit)))

    @cached_property
    def worst(self) -> WorstCase | None:
        """How far those could move each claim. None without them, or without a limit to it."""
        return WorstCase(self) if self.unknown and self.kind.is_bounded else None

    @property
    def left_out(self) -> float:
        """The share of rollouts that the claims leave out, as they could have had any number."""
        return 0.0 if self.worst else sum(self.unknown.values())

    @property
    def estimates(self) -> dict[str, np.ndarray]:
        """The mean, the interval and any worst case, each (position, outcome)."""
        named = dict(zip(("mean", "low", "high"), [self.mean, *self.bounds], strict=True))
        return named | (dict(zip(WORST, self.worst.bounds, strict=True)) if self.worst else {})

    @cached_property
    def branches(self) -> BranchDraws:
        return BranchDraws(self.fit, self.kind, self.draws)

    def change(self, start: int, end: int) -> np.ndarray:
        """From one row to another: (draw, direction)."""
        return self.kind.change(self.draws[:, start], self.draws[:, end])

    def before_and_after(self, fork: Mapping[Any, Any], outcome: str) -> np.ndarray:
        """An outcome's `estimates` on each side of a row of the table of forks."""
        return self._estimates_at(np.array(self.rows_around(fork)), outcome)

    def rows_around(self, fork: Mapping[Any, Any]) -> tuple[int, int]:
        """The row before a fork's stretch, and the row after it."""
        return self.row(fork["span_start"]), self.row(fork["span_end"]) + 1

    def first_and_last(self, outcome: str) -> np.ndarray:
        """An outcome's `estimates` at the first measured position, and at the last."""
        return self._estimates_at(np.flatnonzero(self.measured)[[0, -1]], outcome)

    def _estimates_at(self, rows: np.ndarray, outcome: str) -> np.ndarray:
        index = self.outcomes.index(outcome)
        return np.column_stack([each[rows, index] for each in self.estimates.values()])

    @cached_property
    def _sizes(self) -> tuple[np.ndarray, np.ndarray]:
        rows = np.arange(len(self.positions))
        sizes = sizes_between(self.draws, rows[:-1], rows[1:], self.kind.change)
        # Beyond the outermost measured positions, a step is the prior's alone.
        first, last = np.flatnonzero(self.measured)[[0, -1]]
        for each in sizes:
            each[..., :first] = each[..., last:] = 0
        return sizes

    @property
    def steps(self) -> np.ndarray:
        """The size of the step from each position to the next: (draw, position − 1)."""
        return self._sizes[0]

    @property
    def mean_steps(self) -> np.ndarray:
        """The size of each step of the mean curve."""
        return self._sizes[1]

    @cached_property
    def can_jump(self) -> np.ndarray:
        """For each step, whether its token's alternatives have the probability to make a jump."""
        return room_to_move(self.data) > max(CERTAIN, self.min_size / np.ptp(self.kind.limits))

    @cached_property
    def jumps(self) -> np.ndarray:
        """Whether each step is a jump of more than `min_size`: (draw, position − 1)."""
        rows = np.arange(len(self.positions))
        real = self.chance_to_differ(rows[:-1], rows[1:], odds=1 / len(rows))
        jumps = (self.steps > self.min_size) & maximum_filter1d(self.can_jump, 2 * REACH + 1)
        return jumps if (real == 1).all() else jumps & (self.rng().random(jumps.shape) < real)

    def kinds(self, start: np.ndarray, end: np.ndarray) -> list[str]:
        """What changes from each row of `start` to that of `end`, as `forks` names it."""
        change = self.kind.change(self.mean[start], self.mean[end])
        return self.kind.jump_kinds(change, start, end, self.min_size)

    def chance_to_differ(self, before: np.ndarray, after: np.ndarray, odds: float) -> np.ndarray:
        """That pairs of rows differ at all, which only the raw model's draws leave unasked.

        It draws each position apart from the others, so that any two would seem to.
        """
        if self.fit.attrs["model"] != "raw" or is_numeric(self.data):
            return np.ones(len(before))
        seen = Observations.of(self.data)
        nearest = seen.sampled[seen.nearest_sample]
        chance = chance_to_differ(seen.counts[nearest[before]], seen.counts[nearest[after]], odds)
        return chance * (nearest[before] != nearest[after])

    def rng(self, *key: int) -> np.random.Generator:
        return np.random.default_rng([self.fit.attrs["seed"], 2, *key])

    def row(self, position: int) -> int:
        """The row of the last position at or before this one."""
        return int(np.searchsorted(self.positions, position, side="right")) - 1

    def row_of(self, position: int) -> int:
        """The row of a position that the user named."""
        if position not in self.positions:
            nearest = self.positions[np.abs(self.positions - position).argmin()]
            raise FpaError(f"the fit has no position {position}; the nearest is {nearest}")
        return self.row(position)


def _kind_of(data: xr.Dataset) -> Labels | Number:
    return Number(data) if is_numeric(data) else Labels(data)
