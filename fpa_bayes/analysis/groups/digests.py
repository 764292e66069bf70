"""What a summary over many questions needs of each fit."""

from dataclasses import dataclass, field, replace

import numpy as np

from fpa_bayes.analysis.curve import Curve
from fpa_bayes.analysis.findings import Findings
from fpa_bayes.analysis.forks.settling import settled_rows
from fpa_bayes.analysis.groups.pairing import Origin
from fpa_bayes.data.response import has_base_path, token_positions
from fpa_bayes.inference.result import is_corrected

DRAWS = 200
PROGRESS = np.linspace(0, 1, 41)

# A curve at each PROGRESS: the mean of all its draws, and some of them.
type Along = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Digest:
    """Draws of one question's measures. It is small, so that thousands fit in memory."""

    measures: dict[str, np.ndarray]  # (draw)
    settled_token: np.ndarray  # (draw): where it settles or, if it never does, the last position
    curves: dict[str, Along]
    rollouts: float  # at a sampled position, on average
    spacing: float  # tokens between sampled positions
    design: str
    is_whole: bool
    left_out: float = 0.0  # the share of rollouts without a number, where that has no worst case
    unit: str = "token"  # of `settled_token`
    has_path: bool = True
    origin: Origin = field(default_factory=Origin)
    is_checked: bool = False  # its draws are then in line with those of the other questions
    # The same where the unknown outcomes make each chance and step least, and most.
    extremes: tuple["Digest", ...] = ()

    def at_worst(self, side: int) -> "Digest":
        return self.extremes[side] if self.extremes else self

    @property
    def unsettled(self) -> Along:
        """Whether the answer has yet to settle."""
        settled_at = self.measures["settled_at"][:, None]
        return _along((settled_at > PROGRESS) | (settled_at == 1))

    @classmethod
    def of(cls, found: Findings) -> "Digest":
        progress, tokens = found.positions / found.coverage.length, token_positions(found.data)
        unit, counted = (
            (found.part, found.positions) if found.unit.is_numbered else ("token", tokens)
        )
        along = rows_along(progress)
        labels = found.kind.summarised(found.final_answer)
        followed = {name: label for name, label in labels.items() if label is not None}

        def digest(
            curves: dict[str, np.ndarray], has_fork: bool, steps: np.ndarray, rows: np.ndarray
        ) -> "Digest":
            measures = {"has_fork": np.full(len(steps), has_fork)}
            measures["largest_step"] = steps.max(1, initial=0)
            measures |= found.kind.settling(rows, progress)
            return cls(
                {name: each.astype(float) for name, each in measures.items()},
                np.append(counted, counted[-1])[rows],
                {name: _along(each) for name, each in curves.items()},
                float(found.counts[found.sampled].sum() / len(found.sampled)),
                float(np.ptp(tokens[found.sampled]) / max(len(found.sampled) - 1, 1)),
                str(found.data.attrs["design"]),
                is_whole(found),
                found.left_out,
                unit,
                has_base_path(found.data),
                Origin.of(found.data),
                is_corrected(found.fit),
            )

        draws, rows, has_fork = (
            found.draws[:, along],
            settled_rows(found),
            len(found.true_forks) > 0,
        )
        means = {name: draws @ np.isin(found.outcomes, label) for name, label in followed.items()}
        own = digest(means, has_fork, found.steps[:, found.is_of_the_answer], rows)
        if not (worst := found.worst):
            return own
        ends = {name: worst.of(label)[:, along] for name, label in followed.items()}
        must, may = (
            jumps.any(1).mean() >= found.min_probability
            for jumps in (worst.jumps.least, worst.jumps.most)
        )
        steps, early = worst.steps, settled_rows(found, with_unknown=True)
        least = digest({k: v.least for k, v in ends.items()}, has_fork and must, steps.least, rows)
        most = digest({k: v.most for k, v in ends.items()}, has_fork or may, steps.most, early)
        return replace(own, extremes=(least, most))


def is_whole(curve: Curve) -> bool:
    """A long stretch between two measured positions is only a long step."""
    return has_base_path(curve.data) and bool(curve.measured.all()) and curve.coverage.reaches_end


def rows_along(progress: np.ndarray) -> np.ndarray:
    """The row that holds at each PROGRESS: a position's value lasts until the next one."""
    return np.maximum(np.searchsorted(progress, PROGRESS + 1e-9, side="right") - 1, 0)


def _along(draws: np.ndarray) -> Along:
    picked = np.linspace(0, len(draws) - 1, DRAWS).astype(int)
    return draws.mean(0, dtype=float), draws[picked].astype(np.float32)
