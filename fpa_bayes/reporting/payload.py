"""The numbers that the report's script draws, ready for JSON."""

import base64
from typing import Any

import numpy as np
import pandas as pd

from fpa_bayes.analysis.comparison import Analysis
from fpa_bayes.analysis.findings import Findings
from fpa_bayes.data.response import text_between
from fpa_bayes.data.schema import base_slots, has_branch_probs
from fpa_bayes.reporting.outcomes import RARE_COLOUR, outcome_colours
from fpa_bayes.reporting.text import level_name, quoted, visible

# `assets/data.js` undoes this.
_SCALE, _UNKNOWN = 65_534, 65_535
_STATISTICS = ("mean", "low", "high")


def payload(analysis: Analysis) -> dict[str, Any]:
    """Arrays with an outcome axis are flat, with that axis last."""
    found, reference = analysis.main, analysis.reference_curve
    data, colours = found.data, outcome_colours(found.data)
    return {
        "level": level_name(found.level),
        "minSize": found.min_size,
        "minProbability": found.min_probability,
        "outcomes": [
            {"label": visible(label), "colour": colour, "rare": colour == RARE_COLOUR}
            for label, colour in colours.items()
        ],
        "edges": [*found.positions.tolist(), int(found.ends[-1])],
        "textBefore": text_between(data, 0, found.positions[0]),
        "pieces": found.pieces,
        "rollouts": found.curve["rollouts"].values.tolist(),
        "raw": packed(found.curve["raw"]),
        "reference": None if reference is None else packed(reference),
        "models": [_model(each) for each in analysis.models],
        "branches": _branches(found),
        "examples": _examples(found),
        "focus": found.focus if len(found.forks) or len(found.decisive_alternatives) else 0,
    }


def packed(shares: Any) -> str:
    """Numbers from 0 to 1, or NaN, in two bytes each."""
    scaled = np.rint(np.clip(np.asarray(shares, float), 0, 1) * _SCALE)
    return base64.b64encode(np.nan_to_num(scaled, nan=_UNKNOWN).astype("<u2").tobytes()).decode()


def _model(found: Findings) -> dict[str, Any]:
    curve = found.curve
    forks = [
        {
            "row": found.row(fork["position"]),
            "first": fork["span_start"],
            "last": fork["span_end"],
            "text": quoted(fork["text"], 16),
            "size": [fork["size"], fork["size_low"], fork["size_high"]],
            "probability": fork["probability"],
        }
        for fork in found.forks.to_dict("records")
    ]
    return {
        **{name: packed(curve[name]) for name in (*_STATISTICS, "step")},
        "forkProbability": packed(curve["fork_probability"]),
        "forks": forks,
        "cuts": found.cuts.tolist(),
    }


def _branches(found: Findings) -> dict[str, Any]:
    """Every branch, in the order of positions. Those of row r are `starts[r]` to `starts[r+1]`."""
    data = found.data
    present = data["is_branch"].to_numpy()
    row, slot = np.nonzero(present)
    shares = found.branch_outcomes
    keys = pd.MultiIndex.from_arrays([found.positions[row], slot])
    effects = found.alternatives.set_index(["position", "branch"]).reindex(keys)
    probability = data["branch_prob"].to_numpy()[present]
    return {
        "starts": [0, *present.sum(1).cumsum().tolist()],
        "slot": slot.tolist(),
        "baseSlot": base_slots(data).tolist(),
        "token": [quoted(token, 80) for token in data["branch_token"].to_numpy()[present]],
        "forced": np.flatnonzero(data["is_forced"].to_numpy()[present]).tolist(),
        "probability": packed(probability * (1 if has_branch_probs(data) else np.nan)),
        "rollouts": data["counts"].to_numpy()[present].sum(-1).tolist(),
        **{name: packed(shares[name].to_numpy()[present]) for name in _STATISTICS},
        "effect": packed(effects[["effect", "effect_low", "effect_high"]]),
        "decisive": [found.row(each) for each in found.decisive_alternatives["position"]],
    }


def _examples(found: Findings) -> dict[str, list[tuple[int, str]]]:
    """Each one's outcome and text, under "ROW,SLOT"."""
    examples: dict[str, list[tuple[int, str]]] = {}
    for position, slot, outcome, text in found.examples[
        ["position", "branch", "outcome", "text"]
    ].values:
        examples.setdefault(f"{found.row(position)},{slot}", []).append(
            (found.outcomes.index(outcome), text)
        )
    return examples
