"""How much each sentence moves the chance of one outcome, or the mean of a number."""

from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from fpa_bayes.analysis.curve import Curve
from fpa_bayes.analysis.kinds.extremes import WORST, Extremes
from fpa_bayes.analysis.misreading import base_draws
from fpa_bayes.analysis.sentences.stretch_search import StretchSearch
from fpa_bayes.analysis.worst_case import WorstCase
from fpa_bayes.data.checked import base_truth
from fpa_bayes.data.facts import position_facts
from fpa_bayes.data.named_outcomes import outcome_info
from fpa_bayes.data.non_answers import UNFINISHED, UNKNOWN
from fpa_bayes.data.response import pieces
from fpa_bayes.inference.result import interval
from fpa_bayes.inference.trees import for_each_question

# The columns of a stretch that the row of each of its sentences repeats.
_OF_ITS_STRETCH = ["first", "last", "effect", "low", "high", *WORST]


@for_each_question
def importance(
    fit: xr.DataTree,
    outcome: str | None = None,
    *,
    level: float | None = None,
    min_size: float | None = None,
    min_probability: float | None = None,
) -> pd.DataFrame:
    """Give each sentence's signed effect on the chance of an outcome.

    Parameters
    ----------
    fit : DataTree
        One fit, or a tree of them. A fit on tokens is read by sentences.
    outcome : str, optional
        By default the correct answer. If that is unknown, or stays under 5% while another answer
        moves, it is the base path's answer, or else the one that moves most. For a number, the
        effect is on its mean.
    level, min_size, min_probability : float, optional
        As for `forks`.

    Returns
    -------
    DataFrame
        A row for each sentence, in order. `effect`, with `low` and `high`, is the chance `after`
        the sentence less that `before` it, and NaN where it was not `measured`. `probability` is
        that it exceeds `min_size` in its direction, and `rank` 1 is the largest. If some outcomes
        are unknown, `worst_low` and `worst_high` give the interval that holds whatever they were.
        A sentence that lies in one of the `stretches` has its rank as `stretch`, and its figures
        as `stretch_first`, `stretch_last`, `stretch_effect`, `stretch_low` and `stretch_high`.

    Examples
    --------
    >>> fpa.importance(fpa.fit(fpa.datasets.example())).nsmallest(3, "rank")
    """
    return Ranking(Curve.of(fit, level, min_size, min_probability), outcome).sentences


@for_each_question
def stretches(
    fit: xr.DataTree,
    outcome: str | None = None,
    *,
    level: float | None = None,
    min_size: float | None = None,
    min_probability: float | None = None,
) -> pd.DataFrame:
    """Name the sentences that mattered, together where the rollouts cannot tell them apart.

    Parameters
    ----------
    fit, outcome, level : optional
        As for `importance`.
    min_size, min_probability : float, optional
        A stretch is named if its effect exceeds `min_size` with at least this probability. The
        defaults are those of `forks`.

    Returns
    -------
    DataFrame
        A row for each stretch, largest first, from its `first` sentence to its `last`, which may
        be the same. `effect` is their joint effect, and the other columns are as in `importance`.
        `likeliest` is the sentence that probably has most of it. No stretch divides a fork.

    Examples
    --------
    >>> fpa.stretches(fpa.fit(fpa.datasets.example()))[["first", "last", "effect", "low", "high"]]
    """
    return Ranking(Curve.of(fit, level, min_size, min_probability), outcome).stretches


def along_sentences(curve: Curve, index: int) -> np.ndarray:
    """(draw, sentence + 1): an outcome before each sentence and at the end; NaN if not measured."""
    return _along(curve, index, curve.draws[..., index])


def extremes_along_sentences(worst: WorstCase, index: int) -> Extremes:
    curve, ends = worst.curve, worst.of(worst.curve.outcomes[index])
    return Extremes(_along(curve, index, ends.least), _along(curve, index, ends.most))


def _along(curve: Curve, index: int, draws: np.ndarray) -> np.ndarray:
    rows, end = curve.sentences, _at_the_end(curve, index, draws)
    values = np.where(curve.measured[rows], draws[:, rows], np.nan)
    return np.column_stack([values, np.broadcast_to(end, len(values))])


def _at_the_end(curve: Curve, index: int, draws: np.ndarray) -> np.ndarray | float:
    """After the last sentence of a finished response, its own outcome is certain."""
    data, last = curve.data, len(curve.positions) - 1
    if not curve.coverage.reaches_end:
        return np.nan
    if curve.sentences[-1] < last:
        return draws[:, last] if curve.measured[last] else np.nan
    own = outcome_info(data).base if base_truth(data) is None else base_truth(data)
    if own is None or own in UNKNOWN or data.attrs.get("base_finish_reason") in UNFINISHED:
        return np.nan
    if (true := base_draws(curve.fit)) is not None:
        return true[:, index]
    base_path = pd.DataFrame({"outcome": [own], "value": [own]})
    return float(curve.kind.values(base_path, curve.outcomes[index]).item())


def sentence_table(curve: Curve) -> pd.DataFrame:
    """Each sentence's `position`, `text`, number from 1 (`sentence`) and `end`."""
    rows, texts = curve.sentences, pieces(curve.data)
    stops, before = np.append(rows[1:], len(texts)), np.arange(len(rows))
    if curve.unit.is_numbered:
        stops, before = rows + 1, curve.positions[rows]
    return pd.DataFrame(
        {
            "position": curve.positions[rows],
            "text": ["".join(texts[start:stop]) for start, stop in zip(rows, stops, strict=True)],
            "sentence": before + 1,
            "end": curve.ends[stops - 1],
        }
    )


def effect_columns(curve: Curve, effect: np.ndarray) -> dict[str, np.ndarray]:
    """Of draws (draw, row) of a signed effect."""
    mean, (low, high) = effect.mean(0, dtype=float), interval(effect, curve.level)
    large = (np.sign(mean) * effect > curve.min_size).mean(0)
    probability = np.where(np.isnan(mean), np.nan, large)
    return {"effect": mean, "low": low, "high": high, "probability": probability}


class Ranking:
    """The effects of one fit's sentences on one outcome, singly and in stretches."""

    def __init__(self, curve: Curve, outcome: str | None = None) -> None:
        index = curve.followed(outcome)
        self.curve, self.outcome = curve, curve.outcomes[index]
        self.values, self._texts = along_sentences(curve, index), sentence_table(curve)
        self.extremes = extremes_along_sentences(curve.worst, index) if curve.worst else None

    def _runs(self, start: np.ndarray, stop: np.ndarray) -> pd.DataFrame:
        """A row for each range of sentences, with its joint effect."""
        curve, values, texts = self.curve, self.values, self._texts
        mean, words = values.mean(0, dtype=float), texts["text"].tolist()
        joined = (curve.unit.joint.join(words[a:b]) for a, b in zip(start, stop, strict=True))
        table = pd.DataFrame(
            {
                "position": texts["position"].to_numpy()[start],
                "text": pd.Series(joined, dtype=texts["text"].dtype),
                **effect_columns(curve, values[:, stop] - values[:, start]),
                "before": mean[start],
                "after": mean[stop],
                "rank": pd.Series(-abs(mean[stop] - mean[start])).rank(method="first"),
                "sentence": texts["sentence"].to_numpy()[start],
                "end": texts["end"].to_numpy()[stop - 1],
                "outcome": self.outcome,
            }
        ).astype({"rank": "Int64"})
        if self.extremes:
            table = (self.extremes[:, stop] - self.extremes[:, start]).added(table, curve.level)
        return table

    def _as_stretches(self, likeliest: np.ndarray, *ends: np.ndarray) -> pd.DataFrame:
        table, numbers = self._runs(*ends), self._texts["sentence"].to_numpy()
        # On a sparse grid of numbered sentences, one row stands for several.
        last = table["end"] if self.curve.unit.is_numbered else numbers[ends[1] - 1]
        head = pd.DataFrame({"first": table.pop("sentence"), "last": last})
        table = head.assign(likeliest=numbers[likeliest]).join(table)
        table.attrs = {"outcome": self.outcome, "measured": self.curve.coverage.spans}
        return table.sort_values("rank", ignore_index=True)

    @cached_property
    def stretches(self) -> pd.DataFrame:
        found = list(StretchSearch(self.curve, self.values).stretches())
        return self._as_stretches(*np.array(found, int).reshape(-1, 3).T)

    @cached_property
    def sentences(self) -> pd.DataFrame:
        curve, each, named = self.curve, np.arange(len(self._texts)), self.stretches
        table = self._runs(each, each + 1)
        worst = table.filter(WORST)
        table = table.drop(columns=worst.columns).assign(measured=table["effect"].notna())
        inside = np.full(len(table), -1)
        for k, (start, end) in enumerate(named[["position", "end"]].to_numpy()):
            inside[slice(*table["position"].searchsorted([start, end]))] = k
        its = named.astype({"first": "Int64", "last": "Int64"}).reindex(inside)
        own = its.filter(_OF_ITS_STRETCH).add_prefix("stretch_").set_index(table.index)
        own.insert(0, "stretch", its["rank"].array)
        facts = position_facts(curve.data).iloc[curve.sentences].reset_index(drop=True)
        facts = facts.rename(columns={name: f"{name}_fact" for name in [*table, *own, *WORST]})
        table = pd.concat([table, facts, own, worst], axis=1)
        table.attrs = named.attrs
        return table

    @cached_property
    def listed(self) -> pd.DataFrame:
        """The stretches, which are `named`, and then the other measured sentences by size."""
        table = self.sentences
        rest = np.flatnonzero(table["stretch"].isna() & table["measured"])
        others = self._as_stretches(rest, rest, rest + 1)
        parts = [self.stretches.assign(named=True), others.assign(named=False)]
        return pd.concat(parts, ignore_index=True)
