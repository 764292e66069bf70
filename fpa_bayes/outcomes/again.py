"""Extract outcomes again from the rollouts' stored text."""

import json
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np
import xarray as xr

from fpa_bayes.data.building import build_tree, storable
from fpa_bayes.data.rollouts import rollouts_of, with_rollouts
from fpa_bayes.data.schema import OTHER, questions, settings, validate
from fpa_bayes.engines.base import CUT_OFF
from fpa_bayes.errors import FpaError
from fpa_bayes.outcomes.reader import Outcome, describe, make_reader
from fpa_bayes.progress import track


def reextract(
    data: xr.Dataset | xr.DataTree,
    outcome: Outcome = None,
    *,
    choices: Sequence[object] | None = None,
    answer: str | float | None = None,
    read_cut_off: bool = False,
) -> xr.Dataset | xr.DataTree:
    """The same rollouts with their outcomes read by another rule. Nothing is generated.

    The arguments are those of `collect`; `choices` default to the stored ones. The stored correct
    answer is kept if it is still one of the outcomes.
    """
    if isinstance(data, xr.DataTree):
        again = {
            name: reextract(
                each, outcome, choices=choices, answer=answer, read_cut_off=read_cut_off
            )
            for name, each in questions(data).items()
        }
        return build_tree(again)  # type: ignore[arg-type]
    data = validate(data)
    if "rollout_text" not in data or "base_token" not in data:
        raise FpaError("these rollouts have no text, so their outcomes cannot be extracted again")
    stored = json.loads(data.attrs.get("choices", "[]"))
    options = [str(choice) for choice in (stored if choices is None else choices)]
    reader = make_reader(outcome, options)

    def read(response: str, finish_reason: object) -> str:
        return (
            OTHER if finish_reason == CUT_OFF and not read_cut_off else storable(reader(response))
        )

    rollouts = rollouts_of(data)
    pieces = [data.attrs.get("opening", ""), *data["base_token"].values]
    said, ends = "".join(pieces), list(accumulate(map(len, pieces)))
    reasons = rollouts.extras.get("finish_reason", [None] * len(rollouts))
    rows = zip(data["position"].values[rollouts.row], rollouts.extras["text"], reasons, strict=True)
    found = [
        read(said[: ends[position]] + text, reason)
        for position, text, reason in track(rows, "Extracting", len(rollouts))
    ]
    seen = sorted(set(found), key=lambda label: (label == OTHER, label))
    labels = list(dict.fromkeys([*reader.outcomes, *seen])) or [OTHER]
    attrs = data.attrs | {
        "settings": json.dumps(
            settings(data)
            | {"outcome": describe(outcome), "ask_model": False, "read_cut_off": read_cut_off}
        ),
        "choices": json.dumps(options) if options else None,
        "base_answer": read(
            pieces[0] + data.attrs.get("base_response", "".join(pieces[1:])),
            data.attrs.get("base_finish_reason"),
        ),
    }
    if answer is not None:
        attrs["correct_answer"] = reader.correct_label(str(answer))
    elif attrs.get("correct_answer") not in labels or options != stored:
        attrs["correct_answer"] = None
    grid = data.drop_dims("outcome").assign_coords(outcome=labels)
    grid.attrs = {name: value for name, value in attrs.items() if value is not None}
    numbers = {label: number for number, label in enumerate(labels)}
    relabelled = replace(rollouts, outcome=np.array([numbers[each] for each in found], np.int64))
    return validate(with_rollouts(grid, relabelled))
