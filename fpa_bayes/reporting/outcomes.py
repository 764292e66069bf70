"""Each outcome's colour and name, the same in every plot and page."""

import json
import string
from collections.abc import Sequence

import numpy as np
import xarray as xr

from fpa_bayes.data.schema import OTHER
from fpa_bayes.reporting.text import visible

# Okabe and Ito's colours less their yellow, which is lost on white, and then three of Tol's.
PALETTE = (
    "#0072b2",
    "#d55e00",
    "#009e73",
    "#cc79a7",
    "#e69f00",
    "#56b4e9",
    "#332288",
    "#999933",
    "#882255",
)
OTHER_COLOUR = "#7f7f7f"
RARE_COLOUR = "#c9c9c9"
INK = "#222222"


def outcome_colours(data: xr.Dataset) -> dict[str, str]:
    """A colour for each outcome of a question, whatever the model.

    The letters of a multiple choice keep theirs from one question to the next. Where there are more
    outcomes than colours, the rarest share a light grey.
    """
    labels: list[str] = data["outcome"].values.tolist()
    named = [label for label in labels if label != OTHER]
    letters = list(string.ascii_uppercase[: len(PALETTE)])
    if set(named) <= set(letters):
        named = letters
    elif len(named) > len(PALETTE):
        named = _by_importance(data, labels)
    colours = dict(zip(named, PALETTE, strict=False)) | {OTHER: OTHER_COLOUR}
    return {label: colours.get(label, RARE_COLOUR) for label in labels}


def _by_importance(data: xr.Dataset, labels: Sequence[str]) -> list[str]:
    totals = data["counts"].to_numpy().sum((0, 1))
    pinned = np.isin(labels, [data.attrs.get(k, OTHER) for k in ("correct_answer", "base_answer")])
    return [labels[k] for k in np.lexsort((-totals, ~pinned)) if labels[k] != OTHER]


def choices_of(data: xr.Dataset) -> dict[str, str]:
    """The options of a multiple choice, by their letter."""
    choices = json.loads(data.attrs.get("choices", "[]"))
    by_letter = zip(string.ascii_uppercase, choices, strict=False)
    return {letter: str(choice).strip() for letter, choice in by_letter}


def outcome_names(data: xr.Dataset, longest: int = 24) -> dict[str, str]:
    """Each outcome as a legend names it: with its option's text, and a tick if it is correct."""
    choices, names = choices_of(data), {}
    for label in data["outcome"].values.tolist():
        name = visible(f"{label}: {choices[label]}" if label in choices else label, longest)
        names[label] = f"{name} ✓" if label == data.attrs.get("correct_answer") else name
    return names
