"""The numbers that the report's script draws, ready for JSON."""

import base64
from typing import Any

import numpy as np
import pandas as pd

from fpa_bayes.analysis.comparison import Analysis
from fpa_bayes.analysis.findings import Findings
from fpa_bayes.analysis.kinds.extremes import WORST
from fpa_bayes.data.response import pieces, text_between
from fpa_bayes.data.schema import base_slots
from fpa_bayes.reporting import prose
from fpa_bayes.reporting.episode import EpisodeParts
from fpa_bayes.reporting.outcomes import PALETTE, looks, on_dark
from fpa_bayes.reporting.plots.marks import fork_label
from fpa_bayes.reporting.scale import Scale
from fpa_bayes.reporting.sentences import of_each_sentence
from fpa_bayes.reporting.text import quoted, visible
from fpa_bayes.reporting.unknown import shows_worst_case

# `assets/data.js` undoes this.
_STEPS, _UNKNOWN = 65_530, 65_535
_EXAMPLES_A_BRANCH = 3
_STATISTICS = ("mean", "low", "high", *WORST)
_OF_EFFECT = {
    "effect": "mean",
    "effect_low": "low",
    "effect_high": "high",
    "worst_effect_low": "worst_low",
    "worst_effect_high": "worst_high",
}


def payload(analysis: Analysis, episode: EpisodeParts) -> dict[str, Any]:
    """Arrays with an outcome axis are flat, with that axis last."""
    found, reference = analysis.main, analysis.reference_curve
    forced, scale = found.forced_curve, Scale.of(found, reference)
    return {
        "showsWorstCase": shows_worst_case(found),
        "minSize": found.min_size,
        "unit": found.unit,
        "first": int(found.unit.is_numbered),
        "isEpisode": found.unit.is_episode,
        "scale": {
            name: getattr(scale, name) for name in ("label", "digits", "low", "high", "ticks")
        }
        | {"kind": found.kind.name, "fall": _colours(PALETTE[1])},
        "outcomes": [
            {"label": look.short, "whole": visible(look.label), "rare": look.is_rare}
            | _colours(look.colour)
            for look in sorted(looks(found).values(), key=lambda look: look.index)
        ],
        "edges": [*found.positions.tolist(), int(found.coverage.length)],
        "gaps": np.array(found.coverage.gaps).tolist(),
        "textBefore": text_between(found.data, 0, found.positions[0]),
        "pieces": pieces(found.data),
        "sentences": _sentences(found),
        "rollouts": found.curve["rollouts"].values.tolist(),
        "raw": packed(found.curve["raw"]),
        "asRead": packed(found.as_read.curve["mean"]) if found.as_read else None,
        "reference": None if reference is None else packed(reference),
        "forced": None if forced is None else _estimates(forced),
        "models": [_model(each) for each in analysis.models],
        "branches": _branches(found),
        "examples": {} if episode.actions else _examples(found),
        "actions": episode.actions,
        "notes": episode.notes,
        "focus": found.opening_row,
    }


def packed(values: Any) -> tuple[float, int, str]:
    """A unit, the code of 0, and each number's code in two bytes. Signs and zeros are kept."""
    values = np.asarray(values, float)
    known = values[~np.isnan(values)] if not np.isnan(values).all() else np.zeros(1)
    unit = max(np.ptp(known) / _STEPS, 1e-12 * np.abs(known).max(), np.finfo("f").tiny)
    units = np.sign(values) * np.maximum(np.rint(abs(values) / unit), 1)
    zero = -int(np.nan_to_num(np.fmin.reduce(units, axis=None, initial=np.nan)))
    codes = np.nan_to_num(units + zero, nan=_UNKNOWN)
    return float(unit), zero, base64.b64encode(codes.astype("<u2").tobytes()).decode()


def _estimates(figures: Any) -> dict[str, Any]:
    return {name: packed(figures[name]) for name in _STATISTICS if name in figures}


def _colours(colour: str) -> dict[str, str]:
    return {"colour": colour, "onDark": on_dark(colour)}


def _model(found: Findings) -> dict[str, Any]:
    forks = [
        {
            "row": found.row(fork["position"]),
            "first": fork["span_start"],
            "last": fork["span_end"],
            "label": fork_label(found, fork),
            "told": prose.jump(found, fork),
        }
        for fork in found.forks.to_dict("records")
    ]
    return {
        **_estimates(found.curve),
        "step": packed(found.curve["step"]),
        "forkProbability": packed(found.curve["fork_probability"]),
        "forks": forks,
        "cuts": found.cuts.tolist(),
    }


def _sentences(found: Findings) -> list[dict[str, Any]]:
    return [
        {"number": row["sentence"], "start": row["position"], "end": row["end"]}
        | ({"told": told} if told else {})
        for row, told in of_each_sentence(found)
    ]


def _branches(found: Findings) -> dict[str, Any]:
    """Every branch, in the order of positions. Those of row r are `starts[r]` to `starts[r+1]`."""
    table, shares = found.shown_branches, found.branch_outcomes
    row, slot = np.searchsorted(found.positions, table["position"]), table["branch"]
    return {
        "starts": [0, *np.bincount(row).cumsum().tolist()],
        "slot": slot.tolist(),
        "baseSlot": base_slots(found.data).tolist(),
        "token": [quoted(token, 80) for token in table["token"]],
        "forced": np.flatnonzero(table["is_forced"]).tolist(),
        "probability": packed(table["token_prob"]),
        "rollouts": table["rollouts"].tolist(),
        **_estimates({name: each.values[row, slot] for name, each in shares.items()}),
        "effect": _estimates(table.rename(columns=_OF_EFFECT)),
        "decisive": [found.row(each) for each in found.decisive_alternatives["position"]],
    }


def _examples(found: Findings) -> dict[str, list[tuple[int, str, str]]]:
    """Under "ROW,SLOT", each one's outcome by index (−1 for a number) and shown, and its text."""
    examples: dict[str, list[tuple[int, str, str]]] = {}
    named, scale = looks(found), Scale.of(found)
    table = found.examples.drop_duplicates(["position", "branch", "text"])
    # Each outcome of a branch gets an example before any gets a second.
    turn = table.groupby(["position", "branch", "outcome"]).cumcount().to_numpy()
    by_branch = table.iloc[turn.argsort(kind="stable")].groupby(["position", "branch"])
    for each in by_branch.head(_EXAMPLES_A_BRANCH).to_dict("records"):
        look = named.get(each["outcome"])
        outcome = (look.index, look.short) if look else (-1, visible(each["outcome"]))
        if pd.notna(each["value"]):
            outcome = (-1, f"{each['value']:,.6g}".replace("-", "−") + scale.unit)
        key = f"{found.row(each['position'])},{each['branch']}"
        examples.setdefault(key, []).append((*outcome, each["text"]))
    return examples
