"""Forks and sentences as tables in TRL's preference and stepwise formats."""

import json
import re
import string
import warnings
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fpa_bayes.analysis.curve import MIN_PROBABILITY, Curve
from fpa_bayes.analysis.forks.rollouts import NOT_TEXT, Route, same_question, whole_rollouts
from fpa_bayes.analysis.sentences.importance import along_sentences, effect_columns, sentence_table
from fpa_bayes.data.conversation import Conversation, Message, text_of
from fpa_bayes.data.response import text_between
from fpa_bayes.errors import FpaError, FpaWarning
from fpa_bayes.inference.trees import for_each_question

_PAIR_TYPES = {
    **dict.fromkeys(["prompt", "chosen", "rejected"], str),
    **dict.fromkeys(["effect", "low", "high", "probability"], float),
    **dict.fromkeys(["position", "chosen_branch", "rejected_branch"], int),
    "outcome": str,
}
_TURN = re.compile(r"(?:^|\n\n)(tools|system|developer|user|assistant): ")
_STEP_COLUMNS = ["prompt", "completions", "labels", "effects", "probabilities", "outcome"]


@for_each_question
def preference_pairs(
    fit: xr.DataTree,
    data: xr.Dataset | xr.DataTree,
    outcome: str | None = None,
    *,
    min_size: float | None = None,
    min_probability: float = MIN_PROBABILITY,
    level: float | None = None,
) -> pd.DataFrame:
    """Pair the choices that surely led to success with those that did not, for TRL's DPOTrainer.

    Parameters
    ----------
    fit, data : DataTree, Dataset
        A fit and its rollouts, or a tree of each.
    outcome : str, optional
        What counts as success, by default the correct answer. Of a number, more is better.
    min_size, min_probability, level : float, optional
        A pair is kept if its effect exceeds `min_size` with at least `min_probability`.

    Returns
    -------
    DataFrame
        `prompt` ends at `position`, or before a space there. `chosen` is the better token or
        sentence with a successful rollout, and `rejected` the worse with a failed one. Without the
        rollouts' text they are the two tokens alone. `effect`, `low`, `high` and `probability` are
        of the gain in the chance of success. `chosen_branch` and `rejected_branch` are slots, or
        −1 for sentences. A chat API's rollouts come in TRL's conversational form: `prompt` is the
        messages, `chosen` and `rejected` are whole replies, and `tools` is JSON.

    Examples
    --------
    >>> data = fpa.datasets.example()
    >>> fpa.preference_pairs(fpa.fit(data), data)
    """
    curve = Curve.of(fit, level, min_size, min_probability)
    data = same_question(curve, data)
    prompt, index, rollouts = _prompt(curve), _success(curve, outcome), whole_rollouts(data)
    rows, unwritten = [], 0
    for (better, worse), figures in () if index is None else _sure_choices(curve, index):
        success = curve.outcomes[index or 0]
        if rollouts.empty and not (better.is_one_branch and better.text and worse.text):
            continue
        if any(NOT_TEXT.search(route.text) for route in (better, worse)):
            unwritten += 1
        elif texts := _continued(curve, rollouts, better, worse, success):
            position = curve.positions[min(better.row, worse.row)]
            slots = [each.slots[0] if each.is_one_branch else -1 for each in (better, worse)]
            prefix = prompt + text_between(curve.data, 0, position)
            rows.append((prefix, *texts, *figures, position, *slots, success))
    if rows and curve.is_corrected and not rollouts.empty:
        warnings.warn(
            "the pairs' effects are corrected for the scorer's errors, but the rollout that ends "
            "each side was picked by its outcome as read, and may be one that was misread",
            FpaWarning,
            stacklevel=3,
        )
    if unwritten:
        warnings.warn(
            f"left out {unwritten} pairs whose token has no text of its own; for tokens known only "
            "by their id, load the rollouts with a tokenizer",
            FpaWarning,
            stacklevel=3,
        )
    table = pd.DataFrame(rows, columns=list(_PAIR_TYPES)).astype(_PAIR_TYPES)
    if chat := _chat(curve.data):
        table = _as_conversations(table, chat, curve.data)
    else:
        # A space is part of the next word's token, which TRL 1.13 would drop from the completion.
        spaces = table["prompt"].str.extract(r"( ?)\Z", expand=False)
        table["prompt"] = table["prompt"].str.removesuffix(" ")
        table["chosen"], table["rejected"] = spaces + table["chosen"], spaces + table["rejected"]
    return table.sort_values("position", kind="stable", ignore_index=True)


def _sure_choices(curve: Curve, index: int) -> Iterator[tuple[tuple[Route, ...], list[float]]]:
    """The better and the worse route, with the effect, its interval and its probability."""
    branches = curve.branches
    tried = curve.data["counts"].to_numpy().any(-1) & ~curve.is_added_text
    gain = branches.draws[:, branches.base, index] - branches.draws[..., index]
    for k, sign, figures in _sure(curve, gain * tried[branches.row, branches.slot]):
        yield Route.by_token(curve, branches.row[k], branches.slot[k])[::sign], figures
    if len(rows := curve.sentences) == len(curve.positions):
        is_sentence = np.diff(curve.positions) > 1
        gain = np.diff(along_sentences(curve, index)[:, :-1]) * is_sentence
        for k, sign, figures in _sure(curve, gain):
            yield Route.by_text(curve, rows[k], rows[k + 1])[::sign], figures


def _sure(curve: Curve, gain: np.ndarray) -> Iterator[tuple[int, int, list[float]]]:
    sign = np.where(gain.mean(0) < 0, -1, 1)
    table = pd.DataFrame(effect_columns(curve, sign * gain))
    is_sure = (table["probability"] >= curve.min_probability) & (table["effect"] > 0)
    return ((int(k), sign[k], table.iloc[k].tolist()) for k in np.flatnonzero(is_sure))


def _continued(
    curve: Curve, rollouts: pd.DataFrame, better: Route, worse: Route, success: str
) -> tuple[str, str] | None:
    """Each route with a finished rollout that bears it out, and that is not the other route."""
    if rollouts.empty:
        return better.text, worse.text
    picked = []
    for route, other, sign in ((better, worse, 1), (worse, better, -1)):
        own = route.among(curve, rollouts[rollouts["finished"]])
        if route.name == "resampled":
            own = own[[not text.lstrip().startswith(other.text.strip()) for text in own["text"]]]
        score = sign * curve.kind.values(own, success).dropna()
        if score.empty:
            return None
        picked.append((own["text"][score.idxmax()], sign * score.max()))
    (chosen, higher), (rejected, lower) = picked
    return (chosen, rejected) if higher > lower else None


@for_each_question
def step_labels(
    fit: xr.DataTree,
    data: xr.Dataset | xr.DataTree,
    outcome: str | None = None,
    *,
    min_size: float | None = None,
    min_probability: float = MIN_PROBABILITY,
) -> pd.DataFrame:
    """Label the response's steps as good or bad, for training a process reward model with TRL.

    Parameters
    ----------
    fit, data, outcome
        As for `preference_pairs`.
    min_size, min_probability : float, optional
        A step is bad if it lowers the chance of success by more than `min_size`, and good if it
        does not and leaves that chance above `min_size`. A sentence of which neither has
        `min_probability` is joined to the next, and an unsure end is left out.

    Returns
    -------
    DataFrame
        A row for the response, if any step is sure: the `prompt`, and lists of the steps'
        `completions`, `labels`, `effects` and `probabilities`.

    Examples
    --------
    >>> data = fpa.datasets.example()
    >>> fpa.step_labels(fpa.fit(data), data)
    """
    curve = Curve.of(fit, None, min_size, min_probability)
    same_question(curve, data)
    prompt, index, rows = _prompt(curve), _success(curve, outcome), []
    if index is not None and (steps := list(_sure_steps(curve, index))):
        starts, *columns = map(list, zip(*steps, strict=True))
        prompt += text_between(curve.data, 0, starts[0])
        rows.append([prompt, *columns, curve.outcomes[index]])
    return pd.DataFrame(rows, columns=_STEP_COLUMNS)


def _sure_steps(curve: Curve, index: int) -> Iterator[tuple[int, str, bool, float, float]]:
    """Each one's position, text, label, effect and probability."""
    values, sentences = along_sentences(curve, index), sentence_table(curve)
    known = np.flatnonzero(~np.isnan(values[0]))
    start = known[0] if len(known) else 0
    for stop in known[1:]:
        effect = values[:, stop] - values[:, start]
        is_bad = effect < -curve.min_size
        is_good = ~is_bad & (values[:, stop] > curve.kind.limits[0] + curve.min_size)
        chance, label = max((is_good.mean(), True), (is_bad.mean(), False))
        if chance >= curve.min_probability:
            text = "".join(sentences["text"][start:stop])
            yield sentences["position"][start], text, label, float(effect.mean()), float(chance)
            start = stop


def _success(curve: Curve, outcome: str | None) -> int | None:
    """Its index, or None if no rollout reached the correct answer."""
    if outcome is not None:
        return curve.followed(outcome)
    if (correct := curve.kind.success) is None:
        raise FpaError("the correct answer is not known, so name the outcome that is a success")
    return curve.outcomes.index(correct) if correct in curve.outcomes else None


def _prompt(curve: Curve) -> str:
    """The whole prompt where it was recorded, and else the question with its options."""
    data, attrs = curve.data, curve.data.attrs
    is_every_token = np.array_equal(curve.positions, np.arange(len(curve.positions)))
    if not ("base_token" in data or "base_response" in attrs or is_every_token) or not (
        text_between(data, 0, curve.ends[-1])
    ):
        raise FpaError("training data need the response's text, and these rollouts lack it")
    if "prompt" in attrs:
        return str(attrs["prompt"])
    choices = zip(string.ascii_uppercase, json.loads(attrs.get("choices", "[]")), strict=False)
    lines = [attrs.get("question", ""), *(f"{letter}) {text}" for letter, text in choices)]
    return "\n".join(lines) + "\n\n" if lines[0] else ""


def _chat(data: xr.Dataset) -> Conversation | None:
    """What a chat API was sent. Its template is not known, so `prompt` only lists the turns."""
    attrs = data.attrs
    prompt, ending = str(attrs.get("prompt", "")), "\n\nassistant: " + attrs.get("opening", "")
    if not (_TURN.match(prompt) and prompt.endswith(ending)) or prompt == attrs.get("question"):
        return None
    tools = json.loads(attrs.get("columns", "{}")).get("tools")
    if "conversation" in attrs:
        return Conversation(json.loads(attrs["conversation"]), tools).split_reply()[0]
    # Before format 3, only that list was stored.
    parts = _TURN.split(prompt.removesuffix(ending))
    turns = zip(parts[1::2], parts[2::2], strict=True)
    return Conversation([{"role": role, "content": text} for role, text in turns])


def _as_conversations(pairs: pd.DataFrame, chat: Conversation, data: xr.Dataset) -> pd.DataFrame:
    """TRL can't continue a turn, so both replies hold the text before the fork."""
    reply_start = len(data.attrs["prompt"]) - len(data.attrs.get("opening", ""))
    begun = pairs["prompt"].str[reply_start:]
    columns: dict[str, list[Any]] = {
        side: [[{"role": "assistant", "content": text}] for text in begun + pairs[side]]
        for side in ("chosen", "rejected")
    }
    same: dict[str, Any] = {
        "prompt": list(map(_for_templates, chat)),
        "tools": json.dumps(chat.tools),
    }
    if (thinking := json.loads(data.attrs["settings"]).get("thinking")) is not None:
        same["chat_template_kwargs"] = {"enable_thinking": thinking, "thinking": thinking}
    columns |= {name: [value] * len(pairs) for name, value in same.items()}
    return pairs.assign(**{k: pd.Series(v, pairs.index, object) for k, v in columns.items()})


def _for_templates(turn: Message) -> Message:
    """transformers' templates take content as text, and a call's arguments as a mapping."""
    turn = deepcopy(turn) | {"content": text_of(turn["content"])}
    for call in turn.get("tool_calls", ()):
        with suppress(ValueError):
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    return turn
