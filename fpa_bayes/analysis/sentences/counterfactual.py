"""A sentence's effect against the rollouts that began with something else in its place."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from fpa_bayes.analysis.curve import Curve
from fpa_bayes.analysis.forks.rollouts import same_question, whole_rollouts
from fpa_bayes.analysis.kinds.extremes import Extremes
from fpa_bayes.analysis.own_rollouts import own_draws
from fpa_bayes.analysis.sentences.importance import (
    along_sentences,
    effect_columns,
    extremes_along_sentences,
    sentence_table,
)
from fpa_bayes.data.non_answers import UNKNOWN
from fpa_bayes.data.schema import Data, branch_weights, is_mixture
from fpa_bayes.data.sentences import split_sentences
from fpa_bayes.data.weights import rollout_weights
from fpa_bayes.errors import FpaError, require_fraction
from fpa_bayes.inference.trees import for_each_question
from fpa_bayes.progress import track

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
_LONGEST_SENTENCE = 1000
_BATCH = 256

type Embed = Callable[[list[str]], ArrayLike]


def counterfactual_importance(
    fit: xr.DataTree,
    data: xr.Dataset | xr.DataTree,
    outcome: str | None = None,
    *,
    threshold: float = 0.8,
    embed: str | Embed = EMBEDDER,
    level: float | None = None,
    min_size: float | None = None,
) -> pd.DataFrame:
    """Give each sentence's effect against rollouts whose first sentence differs from it in meaning.

    Parameters
    ----------
    fit, data : DataTree, Dataset
        A fit and its rollouts, with their text; or a tree of each.
    outcome, level, min_size : optional
        As for `importance`.
    threshold : float
        Two sentences differ if the cosine of their embeddings is below this.
    embed : str or callable
        A sentence-transformers model, which needs `fpa-bayes[similarity]`, or your own function
        from a list of texts to their vectors.

    Returns
    -------
    DataFrame
        A row for each sentence. `effect`, with `low` and `high`, is the outcome's chance after the
        sentence less that after a different one. It is NaN if none of the `rollouts` was
        `different`. If some outcomes are unknown, `worst_low` and `worst_high` allow for them.

    Examples
    --------
    >>> fpa.counterfactual_importance(fpa.fit(data), data)  # doctest: +SKIP
    """
    require_fraction("threshold", threshold)
    encode = _pretrained(embed) if isinstance(embed, str) else embed

    @for_each_question
    def table(fit: xr.DataTree, data: Data) -> pd.DataFrame:
        return _table(Curve.of(fit, level, min_size), data, outcome, threshold, encode)

    return table(fit, data)


def _pretrained(name: str) -> Embed:
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError:
        raise FpaError(
            "comparing sentences needs sentence-transformers: pip install 'fpa-bayes[similarity]'"
        ) from None
    try:
        return partial(SentenceTransformer(name).encode, show_progress_bar=False)
    except OSError as error:
        raise FpaError(f"the embedding model {name!r} could not be loaded: {error}") from error


def _table(
    curve: Curve, data: Data, outcome: str | None, threshold: float, embed: Embed
) -> pd.DataFrame:
    index, sentences = curve.followed(outcome), sentence_table(curve)
    rollouts = _openings(same_question(curve, data), sentences["position"].to_numpy())
    if rollouts.empty or not sentences["text"].any():
        raise FpaError("this needs the text of the response and of its rollouts")
    written = sentences["text"].str.strip().to_numpy()[rollouts["sentence"]]
    is_different = _similarity(embed, written, rollouts["first"].to_numpy()) < threshold
    rollouts["value"] = curve.kind.values(rollouts, curve.outcomes[index])
    different = rollouts[is_different & rollouts["value"].notna()]

    total = partial(np.bincount, different["sentence"], minlength=len(sentences))
    seen = total(different["worth"]), total(different["worth"] * different["value"])
    after = along_sentences(curve, index)[:, 1:]
    otherwise = curve.kind.shrunk_mean(after, *seen, curve.rng())
    shift = np.zeros_like(otherwise)
    if curve.is_corrected:
        rows = np.searchsorted(curve.positions, sentences["position"])
        tallies = curve.kind.tallies_of(different, len(rows))
        shift = np.nan_to_num(own_draws(curve, rows, tallies, index, curve.rng()) - otherwise)
    effect = np.where(total() > 0, after - otherwise - shift, np.nan)
    table = sentences[["position", "text"]].assign(
        **effect_columns(curve, effect),
        rollouts=np.bincount(rollouts["sentence"], minlength=len(sentences)),
        different=total(),
        sentence=sentences["sentence"],
        outcome=curve.outcomes[index],
    )
    if curve.worst:
        ends = extremes_along_sentences(curve.worst, index)[:, 1:]
        others = _extremes_otherwise(curve, rollouts[is_different], ends, curve.outcomes[index])
        others = Extremes(*(np.clip(e + shift, *curve.kind.limits) for e in vars(others).values()))
        table = (ends - others).added(table, curve.level)
    table.attrs = {"outcome": curve.outcomes[index], "measured": curve.coverage.spans}
    return table


def _extremes_otherwise(
    curve: Curve, different: pd.DataFrame, after: Extremes, outcome: str
) -> Extremes:
    """Of the outcome among the `different` rollouts, which is shrunk towards that `after`."""
    is_unknown = different["outcome"].isin(UNKNOWN).to_numpy()
    own = curve.kind.extremes(different["value"].fillna(0).to_numpy(), is_unknown, outcome)
    total = partial(np.bincount, different["sentence"], minlength=after.least.shape[1])
    worth = different["worth"].to_numpy()
    least, most = (
        curve.kind.shrunk_mean(centre, total(worth), total(worth * values), curve.rng())
        for centre, values in ((after.least, own.least), (after.most, own.most))
    )
    return Extremes(least, most)


def _openings(data: xr.Dataset, starts: np.ndarray) -> pd.DataFrame:
    """The rollouts from each sentence's start, with their `first` sentence and their `worth`."""
    table = whole_rollouts(data)
    rows = np.searchsorted(data["position"], table["position"].to_numpy(int))
    cells = rows, table["branch"].to_numpy(int)
    worth = rollout_weights(data["counts"].values.sum(-1), branch_weights(data), is_mixture(data))
    table = table.assign(worth=worth[cells])
    table = table[table["position"].isin(starts) & (table["worth"] > 0)]
    openings = (text[:_LONGEST_SENTENCE].strip() for text in table["text"])
    first = [text and split_sentences(text)[0].strip() for text in openings]
    return table.assign(first=first, sentence=np.searchsorted(starts, table["position"]))


def _similarity(embed: Embed, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The cosine of each pair of texts. Each distinct text is embedded once."""
    codes, texts = pd.factorize(np.concatenate([first, second]))
    count = -(-len(texts) // _BATCH)
    batches = track(np.array_split(texts, count), "Embedding sentences", count)
    vectors = np.concatenate([np.asarray(embed(list(batch)), np.float32) for batch in batches])
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    ours, theirs = np.split(codes, 2)
    return np.where(ours == theirs, 1, np.einsum("ij,ij->i", vectors[ours], vectors[theirs]))
