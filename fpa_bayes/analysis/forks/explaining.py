"""Why it forks: the rollouts on each side of a fork, and the phrases that tell them apart."""

import re
from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import dataclass
from textwrap import shorten

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from fpa_bayes.analysis.curve import Curve
from fpa_bayes.analysis.findings import Findings
from fpa_bayes.analysis.forks.branches import REST_NAME
from fpa_bayes.analysis.forks.rollouts import Route, same_question, whole_rollouts
from fpa_bayes.errors import FpaError, printable

# Phrases are sought where a rollout parts from the others, and where it concludes.
_HEAD, _TAIL = 1200, 300
_MOST_READ = 200
_FORKS_EXPLAINED = 12
_PHRASE_COLUMNS = ["phrase", "group", "share", "share_elsewhere"]
# A number is one word, and so is each character of a script that puts no space between words.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|\d+(?:[.,]\d+)*|[^\W\u3040-\u9fff]+|[-+*/×=<>%]")
_LONGEST_PHRASE, _LEAST_TEXTS, _MOST_CANDIDATES = 4, 3, 5000
_MOST_A_GROUP = 5
_SHUFFLES, _FALSE_ALARMS = 200, 0.05


@dataclass(frozen=True)
class Group:
    """One outcome's rollouts on one side, from the fork on. `texts` may be fewer than `count`."""

    outcome: str
    count: int
    texts: list[str]


@dataclass(frozen=True)
class Side:
    """The rollouts that go on from `text`, the commonest outcome first."""

    name: str
    text: str
    rollouts: int
    groups: list[Group]


@dataclass(frozen=True, repr=False)
class Explanation:
    position: int
    sides: tuple[Side, Side]
    phrases: pd.DataFrame

    def __repr__(self) -> str:
        lines = [f"At position {self.position}:"]
        for side in self.sides:
            text = f" {shorten(side.text, 60)!r}" if side.text.strip() else ""
            lines.append(f"{side.name}{text}, {side.rollouts} rollouts")
            for group in side.groups[:4]:
                example = f": {shorten(group.texts[0], 80)}" if group.texts else ""
                lines.append(f"  {group.count:>3} × {group.outcome}{example}")
        lines += [
            f"{row.phrase!r} is in {row.share:.0%} of {row.group}, "
            f"and {row.share_elsewhere:.0%} of the others"
            for row in self.phrases.itertuples()
        ]
        return "\n".join(map(printable, lines))


def explain(
    fit: xr.DataTree, data: xr.Dataset | xr.DataTree | None = None, position: int | None = None
) -> Explanation:
    """Show what happened on each side of a fork.

    Parameters
    ----------
    fit : DataTree
        One question's fit.
    data : Dataset, optional
        Its rollouts. Without them, the shortened examples that the fit keeps are read.
    position : int, optional
        By default the largest fork, or else the alternative with most effect.

    Returns
    -------
    Explanation
        Its two `sides` are what was written and the alternative to it, each with `groups` of
        rollouts by outcome. `phrases` is a table of those that tell the sides, or the outcomes,
        apart: the `share` of a `group`'s rollouts that hold each, and its `share_elsewhere`.

    Examples
    --------
    >>> data = fpa.datasets.example()
    >>> print(fpa.explain(fpa.fit(data), data))
    """
    found = Findings.of(fit)
    rollouts = found.examples if data is None else whole_rollouts(same_question(found, data))
    if position is None and found.forks.empty and found.alternatives.empty:
        raise FpaError("there is no fork and no alternative, so give a `position`")
    position = int(found.positions[found.focus if position is None else found.row_of(position)])
    if (why := _explanation(found, rollouts, position)) is None:
        raise FpaError(f"position {position} has no rollouts on both sides to compare")
    return why


def explanations(found: Findings) -> dict[int, Explanation]:
    """Of the largest forks, by position, where the fit keeps text."""
    positions = found.forks["position"].head(_FORKS_EXPLAINED) if len(found.examples) else []
    return {at: why for at in positions if (why := _explanation(found, found.examples, at))}


def _explanation(found: Findings, rollouts: pd.DataFrame, position: int) -> Explanation | None:
    """Against the alternative that explains it or, without one, against resampling the text."""
    fork = found.forks[found.forks["position"] == position]
    sampled = found.alternatives[found.alternatives["rollouts"] > 0]
    if len(fork):
        named = sampled["position"].isin(fork["alternative_position"].dropna())
        candidates = sampled[named & sampled["token"].isin(fork["alternative"])]
    else:
        candidates = sampled[sampled["position"] == position]
    if len(candidates):
        best = candidates.iloc[0]
        routes = Route.by_token(found, found.row(best["position"]), best["branch"])
    else:
        last = fork["span_end"].iloc[0] if len(fork) else position
        before = found.sampled[found.sampled <= found.row(position)]
        after = found.sampled[found.sampled > found.row(last)]
        if not len(before) or not len(after):
            return None
        routes = Route.by_text(found, before[-1], after[0])
    read = found.kind.groups(pd.concat([_read(found, each, rollouts) for each in routes]))
    written, other = (_side(found, route, read[read["side"] == route.name]) for route in routes)
    start = int(found.positions[routes[1].row])
    return Explanation(start, (written, other), _phrase_table(found, read, routes))


def _read(curve: Curve, route: Route, rollouts: pd.DataFrame) -> pd.DataFrame:
    """Each has a `weight`, as a fit keeps the text of more than their share of rare outcomes."""
    own = route.among(curve, rollouts)
    cells = own["branch"].to_numpy(int), curve.data.get_index("outcome").get_indexer(own["outcome"])
    kept = own.groupby(["branch", "outcome"])["text"].transform("size")
    weight = curve.data["counts"].to_numpy()[route.row][cells].clip(1) / kept.to_numpy(float)
    return own.assign(side=route.name, start=len(route.text), weight=weight)


def _side(curve: Curve, route: Route, read: pd.DataFrame) -> Side:
    counts = curve.data["counts"].to_numpy()[route.row, route.slots].sum(0)
    total, seen = max(int(counts.sum()), len(read)), read["outcome"].value_counts()
    sizes = seen if len(read) == total else curve.kind.group_sizes(counts, seen)
    groups = [
        Group(str(outcome), int(count), read["text"][read["outcome"] == outcome].tolist())
        for outcome, count in sizes.sort_values(ascending=False, kind="stable").items()
    ]
    return Side(route.name, REST_NAME if route.is_rest else route.text, total, groups)


def _phrase_table(curve: Curve, read: pd.DataFrame, routes: Sequence[Route]) -> pd.DataFrame:
    turn = pd.Series(curve.rng().random(len(read))).groupby(read["side"].to_numpy()).rank()
    read = read[turn.to_numpy() <= _MOST_READ]
    texts = [
        text if len(text) < head + _TAIL else f"{text[:head]} … {text[-_TAIL:]}"
        for text, head in zip(read["text"], read["start"] + _HEAD, strict=True)
    ]
    # That a side begins with its own text tells nothing, so no phrase may come from there.
    later = [text[start:] for text, start in zip(texts, read["start"], strict=True)]
    allowed = (
        set().union(*map(_phrases_in, later)).difference(*(_phrases_in(r.text) for r in routes))
    )
    tables = {
        by: telling_phrases(texts, list(read[by]), curve.rng(), read["weight"].values, allowed)
        for by in ("side", "outcome")
    }
    table = pd.concat(tables, names=["by"]).reset_index("by").reset_index(drop=True)
    return table[["phrase", "by", "group", "share", "share_elsewhere"]]


def telling_phrases(
    texts: Sequence[str],
    groups: Sequence[str],
    rng: np.random.Generator,
    weights: ArrayLike = 1,
    allowed: Set[tuple[str, ...]] | None = None,
) -> pd.DataFrame:
    """For each group, the phrases that more of its texts hold than of the others.

    Among thousands of phrases some always differ by chance, so one counts only if it beats the
    best phrase in 95% of random regroupings.
    """
    held = [_phrases_in(text) for text in texts]
    tally = Counter(
        phrase for each in held for phrase in each if allowed is None or phrase in allowed
    )
    common = [p for p, n in tally.most_common(_MOST_CANDIDATES) if _LEAST_TEXTS <= n < len(texts)]
    codes, names = pd.factorize(np.asarray(groups, object))
    if not common or len(names) < 2:
        return pd.DataFrame(columns=_PHRASE_COLUMNS)
    holds = np.array([[phrase in each for phrase in common] for each in held])
    centred = ((holds - holds.mean(0)) / holds.std(0)).astype(np.float32)

    def correlations(codes: np.ndarray) -> np.ndarray:
        member = codes == np.arange(len(names))[:, None]
        return (member / member.std(1, keepdims=True)).astype(np.float32) @ centred

    by_chance = [correlations(rng.permutation(codes)).max() for _ in range(_SHUFFLES)]
    bar = np.quantile(by_chance, 1 - _FALSE_ALARMS) + 1e-3
    lengths, rows = [len(phrase) for phrase in common], []
    for code, scores in enumerate(correlations(codes).round(3)):
        chosen: list[tuple[str, ...]] = []
        for k in np.lexsort((np.negative(lengths), -scores))[: (scores > bar).sum()]:
            if len(chosen) < _MOST_A_GROUP and not any(_overlap(common[k], p) for p in chosen):
                chosen.append(common[k])
                shares = (
                    np.average(holds[:, k], weights=np.multiply(among, weights))
                    for among in (codes == code, codes != code)
                )
                spelled = next(each[common[k]] for each in held if common[k] in each)
                rows.append((spelled, names[code], *shares))
    return pd.DataFrame(rows, columns=_PHRASE_COLUMNS)


def _phrases_in(text: str) -> dict[tuple[str, ...], str]:
    """Each run of up to four words, in lower case, with how the text spells it."""
    found = list(_WORD.finditer(text))
    words = [word[0].casefold() for word in found]
    return {
        tuple(words[i : i + n]): text[found[i].start() : found[i + n - 1].end()]
        for n in range(1, _LONGEST_PHRASE + 1)
        for i in range(len(words) - n + 1)
    }


def _overlap(first: tuple[str, ...], second: tuple[str, ...]) -> bool:
    """Whether they share half the words of the shorter one."""
    return 2 * len(set(first) & set(second)) >= min(len(set(first)), len(set(second)))
