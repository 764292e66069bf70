"""How much each sentence moves the chance of one outcome, or the mean of a number."""

import numpy as np
import pandas as pd
import xarray as xr

from fpa_bayes.analysis.curve import Curve
from fpa_bayes.analysis.kinds.extremes import WORST, Extremes
from fpa_bayes.analysis.worst_case import WorstCase
from fpa_bayes.data.facts import position_facts
from fpa_bayes.data.named_outcomes import outcome_info
from fpa_bayes.data.non_answers import UNFINISHED, UNKNOWN
from fpa_bayes.data.response import pieces
from fpa_bayes.inference.result import interval
from fpa_bayes.inference.trees import for_each_question


@for_each_question
def importance(
    fit: xr.DataTree,
    outcome: str | None = None,
    *,
    level: float | None = None,
    min_size: float | None = None,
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
    level, min_size : float, optional
        As for `forks`.

    Returns
    -------
    DataFrame
        A row for each sentence, in order. `effect`, with `low` and `high`, is the chance `after`
        the sentence less that `before` it, and NaN where it was not `measured`. `probability` is
        that it exceeds `min_size` in its direction, and `rank` 1 is the largest. If some outcomes
        are unknown, `worst_low` and `worst_high` give the interval that holds whatever they were.

    Examples
    --------
    >>> fpa.importance(fpa.fit(fpa.datasets.example())).nsmallest(3, "rank")
    """
    return importance_table(Curve.of(fit, level, min_size), outcome)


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
    own = outcome_info(data).base
    if own is None or own in UNKNOWN or data.attrs.get("base_finish_reason") in UNFINISHED:
        return np.nan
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


def importance_table(curve: Curve, outcome: str | None = None) -> pd.DataFrame:
    index, sentences = curve.followed(outcome), sentence_table(curve)
    values = along_sentences(curve, index)
    mean = values.mean(0, dtype=float)
    table = sentences[["position", "text"]].assign(
        **effect_columns(curve, np.diff(values)),
        before=mean[:-1],
        after=mean[1:],
        rank=pd.Series(-abs(np.diff(mean))).rank(method="first").astype("Int64"),
        **sentences[["sentence", "end"]],
        outcome=curve.outcomes[index],
        measured=~np.isnan(np.diff(mean)),
    )
    facts = position_facts(curve.data).iloc[curve.sentences].reset_index(drop=True)
    table = table.join(facts.rename(columns={name: f"{name}_fact" for name in [*table, *WORST]}))
    if curve.worst:
        table = extremes_along_sentences(curve.worst, index).steps.added(table, curve.level)
    table.attrs = {"outcome": curve.outcomes[index], "measured": curve.coverage.spans}
    return table
