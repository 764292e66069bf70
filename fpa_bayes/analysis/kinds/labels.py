"""An outcome that is a label. Its curve is each label's chance, and a distance is a TVD."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import gammaln, softmax

from fpa_bayes.analysis.kinds.extremes import Extremes
from fpa_bayes.data.checked import true_labels
from fpa_bayes.data.curve import curve_of, variance_of
from fpa_bayes.data.modelled import relabelled
from fpa_bayes.data.non_answers import UNKNOWN
from fpa_bayes.data.schema import CUT_OFF_LABEL, NOT_ANSWERS, OTHER, branch_weights, is_mixture
from fpa_bayes.data.weights import normalise, tvd
from fpa_bayes.errors import FpaError, require_fraction
from fpa_bayes.inference.result import interval
from fpa_bayes.models.observations import Observations
from fpa_bayes.models.predictive import replicate
from fpa_bayes.models.sampling import CURVE_DIMS, dirichlet

MIN_SIZE = 0.1
# The kinds of jump that are no fork of the answer, with the label whose share jumps.
NOT_FORKS = {each.kind: label for label, each in UNKNOWN.items()}
# Coverage is counted where the reference lies in this range: at 0 or 1 an interval has no say.
UNDECIDED = (0.05, 0.95)
_BLOCK = 2000
# An outcome whose chance stays under this is hardly reached.
_SLIGHT = 0.05
_MOST_PREDICTED, _REPLICATES = 90, 200

_PRECISIONS = 1 / np.array([1e-4, 1e-3, 0.005, 0.025, 0.1, 0.35, 0.9]) - 1
# The share of a uniform distribution in a branch's prior, so that a new outcome can appear.
_FLOOR = 0.01
# Of each precision against the one before. It is mild, so that a branch's own counts soon decide.
_CLASS_ODDS = 0.7


@dataclass(frozen=True)
class Labels:
    """The labels of one question's `data`. `Number` has the same methods."""

    data: xr.Dataset

    name = "labels"
    error_name = "tvd"
    limits = (0.0, 1.0)  # of the curve's values
    distance = staticmethod(tvd)
    is_bounded = True

    @cached_property
    def outcomes(self) -> list[str]:
        return self.data["outcome"].values.tolist()

    @property
    def raw(self) -> np.ndarray:
        """The curve without a model: (position, outcome)."""
        return curve_of(self.data).to_numpy()

    @property
    def directions(self) -> np.ndarray:
        """What the last axis of a `change` stands for."""
        return np.array(self.outcomes, object)

    @staticmethod
    def change(before: np.ndarray, after: np.ndarray) -> np.ndarray:
        return after - before

    def net(self, change: np.ndarray) -> np.ndarray:
        """A change as one figure, which is what the label that gains most gains."""
        return change.max(-1)

    def least_size(self, asked: float | None) -> float:
        """The least jump that counts as a fork."""
        require_fraction("min_size", size := MIN_SIZE if asked is None else asked)
        return size

    def digits(self, min_size: float) -> int:
        return 2

    def reach(self, branch_means: np.ndarray) -> float:
        """How far from the curve a token that was never sampled may lead."""
        return 1.0

    def mass_to_explain(self, step: float) -> float:
        """The probability that unsampled tokens need, to be named as the cause of a step."""
        return step / 2

    def jump_kinds(self, change: np.ndarray, start: Any, end: Any, min_size: float) -> list[str]:
        """Whether each mean change is one of the answer, or only of how often there is none.

        `change` is (change, direction), and each was seen in the rows from `start` to `end`. It
        is of the answer if half of it, or more than `min_size`, passes from answer to answer.
        """
        data, is_answer = self.data, ~np.isin(self.outcomes, list(UNKNOWN))
        gained, lost = (np.maximum(sign * change[:, is_answer], 0).sum(1) for sign in (1, -1))
        labels = self.directions[(np.abs(change) * ~is_answer).argmax(1)]
        labels[np.minimum(gained, lost) >= np.minimum(np.abs(change).sum(1) / 4, min_size)] = None
        if "cut_off" in data and OTHER in labels and CUT_OFF_LABEL not in self.outcomes:
            # Data with fixed categories count both under "Other", and the cut-off ones beside it.
            other = data["counts"].sel(outcome=OTHER).to_numpy().sum(1)
            surplus = np.append(0, (2 * data["cut_off"].to_numpy().sum(1) - other).cumsum())
            labels[(labels == OTHER) & (surplus[end + 1] > surplus[start])] = CUT_OFF_LABEL
        return [UNKNOWN[label].kind if label in UNKNOWN else "answer" for label in labels]

    @cached_property
    def _reached(self) -> list[str]:
        """Without forced text, so that adding an edit changes nothing else."""
        unforced = self.data["counts"].to_numpy()[~self.data["is_forced"].to_numpy()]
        is_found = np.isin(self.outcomes, true_labels(self.data))
        return self.directions[unforced.any(0) | is_found].tolist()

    def final_answer(self, last: np.ndarray, true: np.ndarray | None) -> str | None:
        """The base path's answer, or else the one that leads in the `last` row of the curve.

        `true` has draws of that answer, where the scorer may have misread it.
        """
        own = self.data.attrs.get("base_answer")
        own = own if true is None else self.outcomes[true.mean(0).argmax()]
        if own in self.outcomes and own not in NOT_ANSWERS:
            return own
        answers = [label for label in self._reached if label not in NOT_ANSWERS]
        return max(answers, key=lambda label: last[self.outcomes.index(label)], default=None)

    @property
    def success(self) -> str | None:
        """The correct answer, which a table may give as the label "correct"."""
        named = (label for label in self.outcomes if label.casefold() == "correct")
        known = self.data.attrs.get("correct_answer")
        return known if known in self.outcomes else next(named, known)

    def default_outcome(self, final_answer: str | None, chances: np.ndarray) -> str | None:
        """The outcome that effects are on, among `chances` (row, outcome) that are compared.

        It is the correct answer, unless that is never reached, or hardly so while another moves.
        """
        if self.success not in self.outcomes:
            return final_answer
        if chances[:, self.outcomes.index(self.success)].max() >= _SLIGHT:
            return self.success
        moves = np.ptp(chances, axis=0) * ~np.isin(self.outcomes, NOT_ANSWERS)
        if moves.max() < _SLIGHT:
            return self.success if self.success in self._reached else final_answer
        if final_answer is not None and moves[self.outcomes.index(final_answer)] >= _SLIGHT:
            return final_answer
        return self.outcomes[moves.argmax()]

    def means(self, tallies: np.ndarray) -> np.ndarray:
        """(group, outcome): what each group's rollouts show, without a model."""
        return normalise(tallies)

    def summarised(self, final_answer: str | None) -> dict[str, str | None]:
        """The outcomes whose curves are averaged over questions, by what they have in common."""
        return {
            "final answer": final_answer,
            "correct answer": self.data.attrs.get("correct_answer"),
        }

    def settling(self, rows: np.ndarray, progress: np.ndarray) -> dict[str, np.ndarray]:
        """A summary's measures of the `rows` from which each draw's answer is settled."""
        return {"settles": rows < len(progress), "settled_at": np.append(progress, 1)[rows]}

    def quantity(self, outcome: str) -> str:
        return f'the chance of "{outcome}"'

    def values(self, rollouts: pd.DataFrame, outcome: str) -> pd.Series:
        """What each rollout adds to the mean that is the curve of `outcome`; NaN for nothing."""
        return (rollouts["outcome"] == outcome).astype(float)

    def groups(self, rollouts: pd.DataFrame) -> pd.DataFrame:
        """The rollouts that have an outcome, with `outcome` as a label to group them by."""
        return rollouts

    def group_sizes(self, counts: np.ndarray, read: pd.Series) -> pd.Series:
        """How many rollouts with these `counts` each group has, where only some were `read`."""
        return pd.Series(counts, self.outcomes)[counts > 0]

    @property
    def tallies(self) -> np.ndarray:
        """(position, branch, …): all that matters of each branch's rollouts. Tallies add up."""
        return self.data["counts"].to_numpy()

    def sums(self, outcomes: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """(position, branch): the rollouts behind the curve of these `outcomes`, and their sum."""
        return self.tallies.sum(-1), self.tallies @ np.isin(self.outcomes, outcomes)

    def tallies_of(self, rollouts: pd.DataFrame, sentences: int) -> np.ndarray:
        """Those of each sentence, from `rollouts` that have a `sentence` and a `worth`."""
        table = rollouts.groupby(["sentence", "outcome"])["worth"].sum().unstack(fill_value=0)
        return table.reindex(range(sentences), columns=self.outcomes, fill_value=0).to_numpy(float)

    def rollouts(self, tallies: np.ndarray) -> np.ndarray:
        return tallies.sum(1).astype(int)

    def shrunk(self, centre: np.ndarray, seen: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Posterior draws for groups of rollouts with tallies `seen`, each near its `centre`.

        They are θ ~ Dirichlet(centre · precision), with the precision unknown.
        """
        centre = (1 - _FLOOR) * centre + _FLOOR / centre.shape[-1]
        alpha = centre.mean(0, dtype=float)[:, None] * _PRECISIONS[:, None]
        evidence = (gammaln(alpha + seen[:, None]) - gammaln(alpha)).sum(-1)
        evidence += gammaln(_PRECISIONS) - gammaln(_PRECISIONS + seen.sum(1, keepdims=True))
        evidence += np.log(_CLASS_ODDS) * np.arange(len(_PRECISIONS))
        cumulative = softmax(evidence, axis=1).cumsum(1)
        classes = (rng.random((*centre.shape[:2], 1)) > cumulative[:, :-1]).sum(-1)
        return dirichlet(centre * _PRECISIONS[classes, None] + seen, rng)

    def shrunk_mean(
        self, centre: np.ndarray, count: np.ndarray, total: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """The same for one outcome, (draw, group), from the `count` and `total` of its `values`."""
        both = np.nan_to_num(np.dstack([centre, 1 - centre]))
        return self.shrunk(both, np.column_stack([total, count - total]), rng)[..., 0]

    def own_draws(
        self, seen: np.ndarray, index: int, draws: int, rng: np.random.Generator
    ) -> np.ndarray:
        """(draw, group): an outcome from each group's tallies alone, under Jeffreys' prior."""
        hits = seen[:, index]
        return rng.beta(hits + 0.5, seen.sum(1) - hits + 0.5, (draws, len(seen)))

    def own_interval(
        self, draws: np.ndarray, seen: np.ndarray, index: int, level: float
    ) -> np.ndarray:
        """Of `own_draws`. With equal tails it would rule out a share of 0 or 1 that was seen."""
        ends = interval(draws, level)
        ends[0, seen[:, index] == 0], ends[1, seen[:, index] == seen.sum(1)] = 0, 1
        return ends

    def unknown_draws(
        self, draws: np.ndarray, labels: list[str], rng: np.random.Generator, cells: Any = None
    ) -> np.ndarray:
        """The chances of the unknown `labels` beside the `draws` of the curve, or of `cells`."""
        return draws[..., np.isin(self.outcomes, labels)]

    def extremes(self, values: np.ndarray, unknown: np.ndarray, outcome: str) -> Extremes:
        """Of an outcome's `values`, where this share of the rollouts is `unknown`."""
        return Extremes(values, values if outcome in UNKNOWN else np.minimum(values + unknown, 1))

    def size_extremes(
        self, sizes: np.ndarray, draws: np.ndarray, unknown: np.ndarray, *pairs: np.ndarray
    ) -> Extremes:
        """Of the `sizes` between two lists of rows of `draws`, with their `unknown_draws`."""
        before, after = (unknown[:, rows] for rows in pairs)
        least = sizes - np.maximum(before, after).sum(-1)
        return Extremes(least.clip(0), (sizes + np.minimum(before, after).sum(-1)).clip(max=1))

    def filled(self, seen: np.ndarray, index: int) -> list[np.ndarray]:
        """Tallies whose unknown outcomes count against an outcome, and for it."""
        is_unknown = np.isin(self.outcomes, list(UNKNOWN))
        most = np.where(is_unknown, 0, seen)
        most[:, index] += seen[:, is_unknown].sum(1)
        return [seen, seen if is_unknown[index] else most]

    def predictive_shares(
        self, draws: np.ndarray, sampled: np.ndarray, seed: int
    ) -> tuple[str, xr.DataTree] | None:
        """The least certain label, and its observed and replicated shares in some rows."""
        mean = draws.mean(0, dtype=float)
        outcome = int((mean * (1 - mean)).sum(0).argmax())
        rows = sampled[:: -(-len(sampled) // _MOST_PREDICTED)]
        seen = Observations.of(data := self.data.isel(position=rows))
        some = draws[:: -(-len(draws) // _REPLICATES)][:, rows]
        counts, totals = replicate(seen, some, np.random.default_rng(seed)), seen.counts.sum(1)
        groups = {
            "observed_data": ("position", seen.counts[:, outcome] / totals),
            "posterior_predictive": (CURVE_DIMS[:3], counts[None, ..., outcome] / totals),
        }
        coords = {"position": data["position"].to_numpy()}
        tree = {name: xr.Dataset({"share": values}, coords) for name, values in groups.items()}
        return self.outcomes[outcome], xr.DataTree.from_dict(tree)

    def known_curve(self, known: xr.DataArray) -> xr.DataArray:
        """A reference curve that the user gave, as (position, outcome)."""
        if set(known.dims) != {"position", "outcome"}:
            raise FpaError("a reference curve must have the dims position and outcome")
        return relabelled(known, self.data).transpose("position", "outcome")

    def sampled_curve(self, reference: xr.Dataset) -> tuple[xr.DataArray, xr.DataArray]:
        """The raw curve of other rollouts and its variance, each (position, outcome)."""
        reference = relabelled(reference, self.data)
        return complete_curve(reference), variance_of(reference, ddof=1)

    @staticmethod
    def covered(
        draws: np.ndarray,
        truth: np.ndarray,
        noise: np.ndarray,
        level: float,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Whether intervals hold a `truth` of variance `noise`, and how wide they are."""
        undecided = (truth > UNDECIDED[0]) & (truth < UNDECIDED[1])
        covered, width = [], []
        # In blocks of positions, so that a long path's draws are never copied whole.
        for start in range(0, len(truth), _BLOCK):
            block = slice(start, start + _BLOCK)
            chosen = undecided[block]
            values, open_draws = truth[block][chosen], draws[:, block][:, chosen]
            jitter = rng.standard_normal(open_draws.shape, np.float32)
            jitter *= np.sqrt(noise[block][chosen], dtype=np.float32)
            below, above = interval(open_draws + jitter, level)
            covered.append((below <= values) & (values <= above))
            width.append(np.ptp(interval(open_draws, level), axis=0))
        return np.concatenate(covered), np.concatenate(width)


def complete_curve(reference: xr.Dataset) -> xr.DataArray:
    """The raw curve, NaN where a branch has no rollouts and so the curve would be another."""
    curve = curve_of(reference)
    if is_mixture(reference):
        return curve
    missing = ~reference["counts"].any("outcome") & (branch_weights(reference) > 0)
    return curve.where(~missing.any("branch"))
