"""Checks of whatever read the outcomes."""

import json
from collections.abc import Iterator

import numpy as np
import xarray as xr

from fpa_bayes.data.checked import has_checks
from fpa_bayes.data.checking import checking_of, is_base_unchecked
from fpa_bayes.data.named_outcomes import outcome_name
from fpa_bayes.data.scorers import scorer_noun
from fpa_bayes.inference.checks.record import Check

_FEWEST_CHECKED = 30


def scorer_checks(data: xr.Dataset) -> Iterator[Check]:
    yield from _agreement(data)
    if is_base_unchecked(data):
        yield Check(
            "base path unchecked",
            np.nan,
            f"The base path itself was not checked. If the {scorer_noun(data)} misread it, a last "
            "step of the curve, and the outcome that it settles on, may be false.",
            "Label more of the sheet from the top, or give your table a row with the position "
            "'base'.",
            warn=True,
        )
    if has_checks(data):
        yield _errors(data)
    elif scorer_noun(data) == "judge":
        yield Check(
            "judge errors",
            np.nan,
            "No rollout was checked, so the curve is of what the judge said.",
            "Label a sheet from fpa check, and give it to the fit as --checked.",
            warn=True,
        )


def _agreement(data: xr.Dataset) -> Iterator[Check]:
    tally = json.loads(data.attrs.get("judge_agreement", "{}")).get(outcome_name(data))
    if tally and tally["pairs"]:
        share = tally["agreed"] / tally["pairs"]
        yield Check(
            "judge agreement",
            share,
            f"Asked twice, the judge agreed with itself on {tally['agreed']:,} of "
            f"{tally['pairs']:,} rollouts ({share:.0%}). That shows how steady it is, and not "
            "whether it is right.",
            "Its noise makes every step look smaller than it is. Make its question sharper, or "
            "use a stronger model.",
            warn=share < 0.9,
            fail=share < 0.7 and not has_checks(data),
        )


def _errors(data: xr.Dataset) -> Check:
    found, noun = checking_of(data), scorer_noun(data)
    whose = f"{found.rollouts:,} checked rollouts" + " of the run" * (found.questions > 1)
    said = f"The {noun} misread {found.wrong:,} of {whose}"
    if found.distance is not None:
        said = f"The {noun} was off by {found.distance:.3g} on average in {whose}"
    remedy = "With so few, the correction rests much on its prior. Check more."
    if found.skipped:
        remedy = (
            f"The labeller passed over {found.skipped:,} texts. If those were the hard ones, the "
            "correction is biased. Label them too."
        )
    return Check(
        f"{noun} errors",
        found.wrong / max(found.rollouts, 1) if found.distance is None else found.distance,
        f"{said}, and the curve allows for that.",
        remedy,
        warn=found.skipped > 0 or found.rollouts < _FEWEST_CHECKED,
    )
