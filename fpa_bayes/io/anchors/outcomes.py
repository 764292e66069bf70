"""What was measured in a problem's folder. Each task has its own names for that."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fpa_bayes.data.rollouts import shuffler
from fpa_bayes.data.schema import OTHER
from fpa_bayes.errors import FpaError
from fpa_bayes.io.tables.cells import as_text
from fpa_bayes.io.tables.columns import how_to_name

type Record = Mapping[str, Any]

_ROLLOUTS_A_SENTENCE = 100
_SHARES_THAT_SHOW_A_SIZE = 5
_CORRECT = "correct"
_FLAG = re.compile(r"(contains|is|has)_(\w{1,50})")
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_RATE = re.compile(r"(?!.*importance)(\w+)_rate")


@dataclass(frozen=True)
class Measure:
    """A field of rollouts, such as `answer` or `contains_blackmail`, or a summary's share of it."""

    field: str
    gold: str | None = None

    @property
    def name(self) -> str:
        if found := _FLAG.fullmatch(self.field) or _RATE.fullmatch(self.field):
            return found.groups()[-1]
        return _CORRECT if self.field == "accuracy" else self.field

    @property
    def correct(self) -> str | None:
        return _CORRECT if self.name == _CORRECT else self.gold

    def label(self, ending: Record) -> str:
        if self.gold is not None and ending.get("is_correct") is True:
            return self.gold
        if isinstance(value := ending.get(self.field), bool) and self.field != "answer":
            return self.verdict(value)
        return " ".join(as_text(value).split()) or OTHER

    def verdict(self, holds: bool) -> str:
        return self.name if holds else "wrong" if self.name == _CORRECT else f"not {self.name}"


def with_flags_read(ending: Record) -> Record:
    """Some scripts write a flag as text, or as 0 and 1."""
    written = {k: as_text(v).strip().lower() for k, v in ending.items() if _FLAG.fullmatch(k)}
    return {**ending, **{k: _TRUTHS[text] for k, text in written.items() if text in _TRUTHS}}


def flags(endings: Iterable[Record]) -> list[Measure]:
    """The fields that say yes or no of a rollout, with correctness first."""
    names = {k for each in endings for k, v in each.items() if isinstance(v, bool)}
    found = sorted(filter(_FLAG.fullmatch, names), key=lambda name: (name != "is_correct", name))
    return list(map(Measure, found))


def of_rollouts(
    rollouts: Sequence[Record], base: Record, gold: str | None, chosen: str | None
) -> Measure:
    """The `chosen` field, or else the answer, or else the first flag."""
    fields = dict.fromkeys(name for each in rollouts for name in each)
    if chosen is None and not any(as_text(each.get("answer")) for each in rollouts):
        chosen = next((flag.field for flag in flags(rollouts)), None)
    if (chosen := chosen or "answer") not in fields:
        raise _unknown(f"its rollouts have no {chosen!r}", fields)
    if chosen != "answer":
        return Measure(chosen)
    right = (as_text(each.get("answer")) for each in (base, *rollouts) if each.get("is_correct"))
    return Measure(chosen, gold or next(filter(None, map(str.strip, right)), None))


def of_summary(sentences: Sequence[Record], chosen: str | None) -> Measure:
    """The `chosen` field, or else the only one that holds a share of rollouts."""
    numbers = sorted({k for each in sentences for k, v in each.items() if type(v) in (int, float)})
    shares = [name for name in numbers if name == "accuracy" or _RATE.fullmatch(name)]
    if chosen in numbers or (chosen is None and len(shares) == 1):
        return Measure(chosen or shares[0])
    if chosen is None and shares:
        raise _unknown("its sentences have several shares", shares)
    wanted = repr(chosen) if chosen else "an accuracy or a rate"
    raise _unknown(f"it has neither chunk_N/solutions.json nor {wanted} for its sentences", numbers)


def from_shares(sentences: Mapping[int, Record], measure: Measure) -> list[tuple[int, str]]:
    """Each rollout's sentence and outcome. Their number is the largest that makes shares whole."""
    known = {k: each for k, each in sentences.items() if each.get(measure.field) is not None}
    for number, each in known.items():
        if type(share := each[measure.field]) not in (int, float) or not 0 <= share <= 1:
            raise FpaError(f"chunk {number}: {measure.field} is {share!r}; it must be from 0 to 1")
    shares = np.array([each[measure.field] for each in known.values()], float)
    different = [each.get("different_trajectories_fraction") or 0 for each in known.values()]
    sizes = np.arange(_ROLLOUTS_A_SENTENCE, 0, -1)
    counts = np.multiply.outer(np.array([shares, different]), sizes)
    is_whole = np.isclose(counts, counts.round(), rtol=0, atol=1e-6)
    fit = is_whole[0] * (1 + is_whole[1])
    # Shares that are all tenths come from 10 rollouts, and 100 would claim too much certainty.
    needed = sizes[::-1][fit[:, ::-1].argmax(1)].max()
    is_shown = np.count_nonzero(shares % 1) >= _SHARES_THAT_SHOW_A_SIZE and fit.any(1).all()
    if is_shown and 2 * needed <= _ROLLOUTS_A_SENTENCE:
        fit[:, sizes > needed] = 0
    rng = shuffler("", shares)
    return [
        (number, measure.verdict(holds))
        for number, share, size in zip(known, shares, sizes[fit.argmax(1)], strict=True)
        for holds in rng.permutation(np.arange(size) < round(size * share))
    ]


def _unknown(problem: str, fields: Iterable[str]) -> FpaError:
    if listed := ", ".join(list(fields)[:20]):
        problem += f"; if the outcome is one of {listed}, {how_to_name('outcome', 'NAME')}"
    return FpaError(problem)
