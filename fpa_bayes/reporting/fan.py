"""The page and files of a question's paths."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path as FilePath
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from fpa_bayes.analysis.groups.fan import Fan, Path, Sheaf
from fpa_bayes.data.response import text_between
from fpa_bayes.data.scorers import scorer_noun
from fpa_bayes.data.sharing import own_tokens
from fpa_bayes.inference.result import is_corrected
from fpa_bayes.reporting import prose
from fpa_bayes.reporting.figures import new_figure, png
from fpa_bayes.reporting.plots.fans import PANEL_HEIGHT, FanLook, draw_fan
from fpa_bayes.reporting.scale import Scale
from fpa_bayes.reporting.scorer import unchecked
from fpa_bayes.reporting.templating import render_template, written
from fpa_bayes.reporting.text import capital, counted, quoted, visible, with_and

_MOST_POINTS, _MOST_NAMED, _MOST_OUTCOMES = 300, 4, 8
_LONGEST_TEXT = 90


def write_fan_files(fan: Fan, folder: FilePath, place: str, links: Mapping[str, str]) -> None:
    written(render_fan(fan, place, links), folder / "paths.html")
    figure = new_figure(PANEL_HEIGHT * len(fan.sheaves), width=9)
    draw_fan(figure, fan, fan.followed(None))
    (folder / "paths.png").write_bytes(png(figure))


def render_fan(fan: Fan, place: str | None = None, links: Mapping[str, str] | None = None) -> str:
    """A page that has a `place` below an index has `links` to its paths' own reports."""
    look, followed = FanLook(fan), fan.followed(None)
    common = [label for label, each in look.outcomes.items() if not each.is_rare]
    outcomes = common[:_MOST_OUTCOMES] + [followed] * (followed not in common[:_MOST_OUTCOMES])
    drawing = _Drawing(look)
    return render_template(
        "fan.html",
        fan=fan,
        look=look,
        place=place,
        links=links or {},
        attrs=fan.first.data.attrs,
        followed=followed,
        headlines={label: fan_headline(fan, label) for label in outcomes},
        details=list(_details(fan)),
        glossary=prose.glossary(fan.first),
        drawing=drawing,
        rows={path.name: _row(sheaf, path, look) for sheaf in fan.sheaves for path in sheaf.paths},
    )


def fan_headline(fan: Fan, outcome: str) -> str:
    scale, paths = Scale.of(fan.first), counted(len({path.number for path in fan.paths}), "path")
    starts = [
        Scale.of(start).estimate(*start.first_and_last(outcome)[0])
        + f" under {visible(sheaf.condition)}" * (len(fan.sheaves) > 1)
        for sheaf in fan.sheaves
        if (start := sheaf.start) and outcome in start.outcomes and start.measured[0]
    ]
    if not starts:
        return f"{paths} of one question, with no start in common."
    return f"At the start of the {paths}, {scale.followed(outcome)} is {with_and(starts)}."


def _details(fan: Fan) -> Iterator[str]:
    first = fan.sheaves[0]
    ends = Counter(path.own_outcome for path in first.paths if isinstance(path.own_outcome, str))
    told = [f"{n:,} in {quoted(str(k))}" for k, n in ends.most_common(_MOST_NAMED)]
    if rest := len(first.paths) - sum(n for _, n in ends.most_common(_MOST_NAMED)):
        told += [f"{rest:,} otherwise"] * bool(told)
    if told:
        verb = "ends" if ends.most_common(1)[0][1] == 1 else "end"
        yield f"Of the paths, {with_and(told).replace(' in ', f' {verb} in ', 1)}."
    if fan.are_picked:
        yield "They were picked for their outcome, so only the start says how often it happens."
    for sheaf in fan.sheaves:
        under = f"under {visible(sheaf.condition)}, " * (len(fan.sheaves) > 1)
        forking = sum(len(path.found.true_forks) > 0 for path in sheaf.paths)
        said = (
            f"{under}a fork was found in {forking or 'none'} of {counted(len(sheaf.paths), 'path')}"
        )
        if start := sheaf.start:
            said += f", and the start has {counted(int(start.counts[0].sum()), 'rollout')}"
        yield f"{capital(said)}."
    if is_corrected(fan.first.fit):
        yield f"All of this is corrected for the {scorer_noun(fan.first.data)}’s errors."
    if note := unchecked(fan.first, "The curves are"):
        yield note
    if tokens := sum(own_tokens(path.found.data) for path in fan.paths):
        yield f"In all, the rollouts cost {counted(tokens, 'generated token')}."


def _row(sheaf: Sheaf, path: Path, look: FanLook) -> dict[str, Any]:
    found, scale, own = path.found, Scale.of(path.found), path.own_outcome
    if isinstance(own, str):
        ending = look.outcomes[own].legend if own in look.outcomes else visible(own, 32)
    else:
        ending = "not known" if own is None else scale.size(own)
    since = int(found.positions[path.first_own_row])
    numbers = {each.name: each.number for each in sheaf.paths}
    others = [str(numbers[name]) for name in path.shared.get(since, ()) if name != path.name]
    company = counted(len(others), "other")
    if len(others) <= _MOST_NAMED:
        company = f"path{'s' * (len(others) > 1)} {with_and(others)}" if others else ""
    return {
        "ending": ending,
        "since": f"{found.counting} {found.numbered(since)}" if path.first_own_row else "the start",
        "company": company * bool(path.first_own_row),
        "text": quoted(text_between(found.data, since, since + 4 * _LONGEST_TEXT), _LONGEST_TEXT),
        "forks": [_fork(path, fork) for fork in found.true_forks.to_dict("records")],
        "missed": scale.bound(found.largest_jump_bound) + scale.missed(found),
        "failed": found.checks_with("fail"),
    }


def _fork(path: Path, fork: Mapping[Any, Any]) -> dict[str, Any]:
    scale = Scale.of(path.found)
    size = scale.cell(fork, "size", "size_low", "size_high")
    return {
        "position": fork["position"],
        "place": prose.place(path.found, fork),
        "size": f"{size}, {scale.shift(fork)}",
        "text": quoted(fork["text"], 2 * _LONGEST_TEXT),
    }


class _Drawing:
    """A fan's shapes in percent of its chart, from the top left."""

    def __init__(self, look: FanLook) -> None:
        self.look, self.fork = look, _fork
        self.x_ticks = self._ticks(
            MaxNLocator(8, integer=True, steps=[1, 2, 5, 10]), look.left, look.right
        )
        self.y_ticks = look.scale.ticks
        if not look.scale.outcomes_in_legend:
            self.y_ticks = self._ticks(MaxNLocator(5), look.low, look.high)

    @staticmethod
    def _ticks(locator: MaxNLocator, low: float, high: float) -> list[tuple[float, str]]:
        values = np.asarray(locator.tick_values(low, high)).tolist()
        return [(value, f"{value:z,.6g}") for value in values if low <= value <= high]

    def x(self, position: Any) -> Any:
        return np.round(100 * (position - self.look.left) / (self.look.right - self.look.left), 2)

    def y(self, value: Any) -> Any:
        return np.round(100 * (self.look.high - value) / (self.look.high - self.look.low), 1)

    def line(self, points: np.ndarray) -> str:
        return "".join(self._through(*run[:2]) for run in self._runs(points))

    def band(self, points: np.ndarray) -> str:
        return "".join(
            self._through(np.append(x, x[::-1]), np.append(low, high[::-1])) + "Z"
            for x, _, low, high in self._runs(points)
        )

    def _through(self, positions: np.ndarray, values: np.ndarray) -> str:
        pairs = zip(self.x(positions), self.y(values), strict=True)
        return "M" + " ".join(f"{x:g},{y:g}" for x, y in pairs)

    @staticmethod
    def _runs(points: np.ndarray) -> Iterator[np.ndarray]:
        """The unbroken parts. A long one keeps evenly spaced points, and its largest steps."""
        rows = np.flatnonzero(np.isfinite(points[1]))
        for run in np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1) if len(rows) else ():
            steps = np.argsort(-np.abs(np.diff(points[1, run])))[: _MOST_POINTS // 4]
            even = np.linspace(0, len(run) - 1, _MOST_POINTS).round().astype(int)
            yield points[:, run[np.unique(np.concatenate([even, steps, steps + 1]))]]
