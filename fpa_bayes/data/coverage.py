"""Which part of the response was measured, and which tokens' outcomes were never sampled."""

import json
from dataclasses import dataclass

import numpy as np
import xarray as xr

from fpa_bayes.data.response import (
    END_OF_REASONING,
    response_length,
    text_between,
    unit_of,
)
from fpa_bayes.data.schema import branch_weights, has_branch_probs
from fpa_bayes.data.sentences import split_sentences
from fpa_bayes.data.units import Unit

# A stretch without rollouts is a gap, and not the grid's own spacing, if it passes both of these.
_USUAL_SPACINGS, _SHARE_OF_RESPONSE = 8, 0.1
# Rollouts' lengths tell how far a response goes on only roughly, so they must pass these too.
_SHARE_IF_ESTIMATED, _TOKENS_IF_ESTIMATED = 1 / 3, 50
_SENTENCES_BETWEEN_POSITIONS = 3
_GAPS_NAMED = 3


@dataclass(frozen=True)
class Coverage:
    """Stretches are (start, stop) in the unit of positions, without `stop` itself."""

    measured: np.ndarray  # (position)
    gaps: list[tuple[int, int]]
    length: int  # of the response; estimated where its text is unknown
    unit: Unit
    rollouts: int
    planned: int | None  # the rollouts that an unfinished run ordered

    @property
    def spans(self) -> list[tuple[int, int]]:
        edges = [0, *(edge for gap in self.gaps for edge in gap), self.length]
        return [(a, b) for a, b in zip(edges[::2], edges[1::2], strict=True) if a < b]

    @property
    def share(self) -> float:
        return sum(stop - start for start, stop in self.spans) / self.length

    @property
    def is_whole(self) -> bool:
        return not self.gaps and self.planned is None

    @property
    def reaches_end(self) -> bool:
        return not self.gaps or self.gaps[-1][1] < self.length

    @property
    def sentence(self) -> str:
        whole, unit = self.unit.whole, "position" if self.unit.is_numbered else self.unit
        if self.gaps:
            named = ", ".join(f"{start:,}–{stop - 1:,}" for start, stop in self.gaps[:_GAPS_NAMED])
            more = f" and {len(self.gaps) - _GAPS_NAMED} more" * (len(self.gaps) > _GAPS_NAMED)
            if self.reaches_end and self.gaps[0][0] > 0:
                more += ", except their effect as a whole"
            said = (
                f"{min(self.share, 0.99):.0%} of the {whole} was measured. "
                f"Nothing is known of {unit}s {named}{more}."
            )
        else:
            said = f"Rollouts were taken all along {unit}s 0–{self.length - 1:,}."
        if self.planned is None:
            return said
        return f"The run is unfinished, with {self.rollouts:,} of {self.planned:,} rollouts. {said}"


def sampled_rows(data: xr.Dataset) -> np.ndarray:
    """The rows whose curve has rollouts."""
    return np.flatnonzero((data["counts"].to_numpy().any(-1) & (branch_weights(data) > 0)).any(1))


def kept_mass(data: xr.Dataset) -> np.ndarray:
    """At each position, the probability of the tokens that have a branch; 1 where it is unknown."""
    if not has_branch_probs(data):
        return np.ones(data.sizes["position"])
    return np.minimum(np.where(branch_weights(data) > 0, data["branch_prob"], 0).sum(1), 1)


def missing_mass(data: xr.Dataset) -> np.ndarray:
    return 1 - kept_mass(data)


def coverage_of(data: xr.Dataset) -> Coverage:
    positions, rows = data["position"].to_numpy().astype(np.int64), sampled_rows(data)
    seen, length = positions[rows], _length(data, rows)
    # The stretches before, between and after the sampled positions.
    starts, stops = np.append(0, seen + 1), np.append(seen, length)
    spacing = np.median(np.diff(seen)) if len(seen) > 1 else 1
    is_gap = stops - starts > max(_USUAL_SPACINGS * spacing, _SHARE_OF_RESPONSE * length)
    if spacing > 2:
        # On a grid of sentences, a long one is no gap. Other tools split them a little otherwise.
        for k in np.flatnonzero(is_gap & (np.diff([-1, *rows, len(positions)]) == 1)):
            text = text_between(data, starts[k], stops[k])
            is_gap[k] = not 0 < len(split_sentences(text)) <= _SENTENCES_BETWEEN_POSITIONS
    if "planned" in data:
        waiting = np.setdiff1d(positions[data["planned"].to_numpy() > 0], seen)
        is_gap[np.searchsorted(seen, waiting)] = True
    elif data.attrs["design"] == "adaptive":
        # It looked along the whole grid, and left these out as not worth their cost.
        is_gap[1:-1] = False
    diverged = [each["position"] for each in json.loads(data.attrs.get("divergences", "[]"))]
    is_gap[np.searchsorted(seen, np.setdiff1d(diverged, seen))] = True
    measured = ~is_gap[np.searchsorted(seen, positions)]
    measured[rows] = True
    gaps = list(zip(starts[is_gap].tolist(), stops[is_gap].tolist(), strict=True))
    planned = int(data["planned"].sum()) if "planned" in data else None
    return Coverage(measured, gaps, length, unit_of(data), int(data["counts"].sum()), planned)


def _length(data: xr.Dataset, rows: np.ndarray) -> int:
    """A grid that stops inside the reasoning is a study of that, and not of the answer after it."""
    length, last = response_length(data), int(data["position"].values[-1])
    if unit_of(data).is_episode:
        return length
    if "base_token" not in data and "base_response" not in data.attrs:
        return length if len(rows) < 4 else _estimated_length(data, rows, length)
    reasoning, closed, _ = text_between(data, last, length).partition(END_OF_REASONING)
    if not closed:
        return length
    if unit_of(data).is_character:
        return last + max(len(reasoning), 1)
    ends = np.cumsum([len(token) for token in data["base_token"].values[last:]])
    return last + int(np.searchsorted(ends, len(reasoning))) + 1


def _estimated_length(data: xr.Dataset, rows: np.ndarray, length: int) -> int:
    """Without the text, a response whose last rollouts are still long goes on past the grid."""
    scale = 1 / unit_of(data).tokens
    tokens = data["generated_tokens"].to_numpy()[rows].sum(1)
    left = scale * tokens / data["counts"].to_numpy()[rows].sum((1, 2))
    positions = data["position"].to_numpy()[rows].astype(float)
    # Lengths that do not fall along the response say nothing about where it ends.
    if np.polyfit(positions, left, 1)[0] > -0.3:
        return length
    whole = int(np.median((positions + left)[-3:]))
    least = max(_SHARE_IF_ESTIMATED * whole, scale * _TOKENS_IF_ESTIMATED)
    return whole if whole - length > least else length
