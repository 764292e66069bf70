"""Read outcomes again from the rollouts' stored text."""

import json
from collections.abc import Sequence

import xarray as xr

from fpa_bayes.data.building import gathered
from fpa_bayes.data.named_outcomes import ANSWER, OutcomeInfo, with_outcome
from fpa_bayes.data.response import response_length, text_between
from fpa_bayes.data.rollouts import rollouts_of
from fpa_bayes.data.schema import OTHER, Data, questions, settings
from fpa_bayes.engines.base import CUT_OFF
from fpa_bayes.errors import FpaError
from fpa_bayes.outcomes.reader import Outcome, describe, make_reader
from fpa_bayes.progress import track


def reextract(
    data: Data,
    outcome: Outcome = None,
    *,
    choices: Sequence[object] | None = None,
    answer: str | float | None = None,
    read_cut_off: bool = False,
) -> Data:
    """Read the rollouts' outcomes by another rule. Nothing is generated, and no file changes.

    Parameters
    ----------
    data : Dataset or DataTree
        Rollouts that have their text.
    outcome : str, pattern or function, optional
        As for `collect`.
    choices : sequence, optional
        The options of a multiple choice. By default, the stored ones.
    answer : str or float, optional
        The correct answer. By default the stored one, if it is still one of the outcomes.
    read_cut_off : bool
        Read rollouts that reached the token limit too.

    Returns
    -------
    Dataset or DataTree
        The same rollouts with their new outcomes.

    Examples
    --------
    >>> data = fpa.reextract(fpa.datasets.example(), lambda text: "1889" in text)
    """
    named = questions(data).items()
    return gathered({k: _again(v, outcome, choices, answer, read_cut_off) for k, v in named})


def _again(
    data: xr.Dataset,
    outcome: Outcome,
    choices: Sequence[object] | None,
    answer: str | float | None,
    read_cut_off: bool,
) -> xr.Dataset:
    if "rollout_text" not in data or not ("base_token" in data or "base_response" in data.attrs):
        raise FpaError("these rollouts have no text, so their outcomes cannot be extracted again")
    stored = json.loads(data.attrs.get("choices", "[]"))
    options = [str(choice) for choice in (stored if choices is None else choices)]
    reader, opening = (
        make_reader(outcome, options, None if answer is None else str(answer)),
        data.attrs.get("opening", ""),
    )

    def read(text: str, finish_reason: object) -> str:
        return OTHER if finish_reason == CUT_OFF and not read_cut_off else reader(opening + text)

    rollouts = rollouts_of(data)
    before = [text_between(data, 0, position) for position in data["position"].values]
    reasons = rollouts.extras.get("finish_reason", [None] * len(rollouts))
    rows = zip(rollouts.row, rollouts.extras["text"], reasons, strict=True)
    found = [
        read(before[row] + text, why) for row, text, why in track(rows, "Reading", len(rollouts))
    ]
    correct = data.attrs.get("correct_answer") if options == stored else None
    if answer is not None:
        correct = reader.correct_label(str(answer))
    elif correct not in (*reader.outcomes, *found):
        correct = None
    base = data.attrs.get("base_response", text_between(data, 0, response_length(data)))
    base = read(base, data.attrs.get("base_finish_reason"))
    info = OutcomeInfo(labels=reader.outcomes, base=base, correct=correct)
    data = with_outcome(data, ANSWER, found, info, instead=True)
    rule = {"outcome": describe(outcome), "ask_model": False, "read_cut_off": read_cut_off}
    data.attrs |= {"settings": json.dumps(settings(data) | rule), "choices": json.dumps(options)}
    if not options:
        del data.attrs["choices"]
    return data
