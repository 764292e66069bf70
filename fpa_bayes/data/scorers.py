"""What a dataset records of the scorer that read its chosen outcome."""

import json
from typing import Any, NamedTuple

import xarray as xr

from fpa_bayes.data.named_outcomes import ANSWER, LENGTH, outcome_name, outcome_names
from fpa_bayes.data.schema import settings

RULES = ("choice", "math", "text", "regex")


class Asked(NamedTuple):
    """What a judge was asked. `replies` are its labels with their meanings, or its scale."""

    question: str
    replies: dict[str, str] | list[float]
    model: str
    sees_reasoning: bool

    @classmethod
    def of(cls, scorer: str | None) -> "Asked | None":
        """None unless the scorer that is so described is a judge."""
        if not (scorer and scorer.startswith("judge [")):
            return None
        question, replies, model, *more = json.loads(scorer.removeprefix("judge "))
        return cls(question, replies, model, more[:1] == ["reasoning"])


def added_outcomes(data: xr.Dataset) -> dict[str, dict[str, Any]]:
    return json.loads(data.attrs.get("added_outcomes", "{}"))


def scorer_of(data: xr.Dataset) -> str | None:
    """As a run describes it. A table of rollouts records none."""
    if later := added_outcomes(data).get(name := outcome_name(data)):
        return later["scorer"]
    return LENGTH if name == LENGTH else _own_scorers(data).get(name)


def scorer_noun(data: xr.Dataset) -> str:
    sort = (scorer_of(data) or "").partition(" ")[0]
    return "rule" if sort in RULES else sort if sort in ("judge", "function") else "scorer"


def question_asked(data: xr.Dataset) -> str:
    """The judge's question, or one that a rule or function can be taken to answer."""
    if judge := Asked.of(scorer_of(data)):
        return judge.question
    if scorer_noun(data) == "rule":
        return "Which final answer does the response give?"
    return f"What is the true value of the outcome {outcome_name(data)!r}?"


def has_asked_the_model(data: xr.Dataset) -> bool:
    """It is asked in place of the first rule or, without one, of the first outcome."""
    if not (settings(data).get("ask_model") and (scorers := _own_scorers(data))):
        return False
    rules = [name for name, each in scorers.items() if each.split()[0] in RULES]
    return outcome_name(data) == next(iter(rules or scorers))


def _own_scorers(data: xr.Dataset) -> dict[str, str]:
    """Of the outcomes that the run was collected with, by name."""
    scorers = settings(data).get("outcome", {})
    if not isinstance(scorers, dict):
        # A run's only outcome has one of the usual names for its sort of scorer.
        usual = {"judge": ["score", "judgement"], "function": [ANSWER, "score"], LENGTH: ["tokens"]}
        names = set(usual.get(str(scorers).partition(" ")[0], [ANSWER])) & set(outcome_names(data))
        names -= set(added_outcomes(data))
        scorers = dict.fromkeys(names, scorers) if len(names) == 1 else {}
    default = "choice" if "choices" in data.attrs else "text"
    return {name: scorer or default for name, scorer in scorers.items()}
