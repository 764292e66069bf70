"""`fpa judge`, and the options by which any command is given outcomes."""

import re
import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from fpa_bayes.cli.collect_options import defined, parameter, parsed, resumable, with_options
from fpa_bayes.cli.options import Pair, option
from fpa_bayes.errors import FpaError

OF_A_JUDGE = [
    parameter("labels", str, "The judge's possible replies, such as yes,no.", "A,B"),
    parameter("scale", Pair, "The judge's lowest and highest score.", "LOW HIGH"),
    parameter("judge_model", str, "The judge's model.", "NAME"),
    parameter("judge_server", list[str], "The judge's server. Repeatable.", "URL"),
    parameter("judge_engine", str, "The judge's engine, as for --engine.", "NAME"),
    parameter(
        "judge_option", list[str], "An option of the judge's engine. Repeatable.", "NAME=VALUE"
    ),
    parameter("judge_reasoning", bool, "Show the judge the reasoning too.", default=False),
    parameter("judge_price", str, "The judge's price. Default: the run's.", "IN OUT [CACHED]"),
]
OUTCOME_OPTIONS = [
    parameter("regex", str, "Take the outcome from this pattern's last match.", "PATTERN"),
    parameter("judge", str, "Have another model answer this about each rollout.", "QUESTION"),
    *OF_A_JUDGE,
    parameter("name", str, "The name of the judge's or function's outcome.", "NAME"),
]
Budget = Annotated[
    str | None, option("The most money that the run may cost in all. Default: as it was.", "AMOUNT")
]
Yes = Annotated[bool, option("Don't ask before a large spend.", None, "--yes")]


def take_outcome(given: dict[str, Any]) -> Any:
    """Remove `outcome` and the options above from `given`, and return what they describe.

    That is the outcome as Python takes it. A judge comes first, so it is the chosen one.
    """
    other = _rule_or_function(given.pop("outcome"), given.pop("regex"))
    question, name = given.pop("judge"), given.pop("name")
    own = take_judges_options(given)
    if question is None:
        if any(own.values()):
            raise FpaError("the judge's options need its question; give it with --judge")
        return {name: other} if name else other
    asked = judge_from(question, own)
    if other is None and name is None:
        return asked
    others = other if isinstance(other, dict) else {} if other is None else {"answer": other}
    if (name := name or ("score" if own["scale"] else "judgement")) in others:
        raise FpaError(f"two outcomes are named {name!r}; give the judge another --name")
    return {name: asked, **others}


def take_judges_options(given: dict[str, Any]) -> dict[str, Any]:
    own = {each.name.removeprefix("judge_"): given.pop(each.name) for each in OF_A_JUDGE}
    own["engine_options"] = own.pop("option")
    return own | {"labels": None if own["labels"] is None else own["labels"].split(",")}


def judge_from(question: str, options: dict[str, Any]) -> Any:
    from fpa_bayes.outcomes.judges.judge import Judge

    return Judge(question, **parsed(options))


@with_options(*OUTCOME_OPTIONS)
def judge(
    run: Annotated[Path, Argument(help="A folder that fpa collect wrote.")],
    outcome: Annotated[
        str | None, option("math, text, or your own, as FILE.py:NAME.", "KIND")
    ] = None,
    read_cut_off: Annotated[
        bool | None, option("Read cut-off rollouts too. Default: as the run did.")
    ] = None,
    budget: Budget = None,
    yes: Yes = False,
    **given: Any,
) -> None:
    """Add a judge's or a function's outcome to a stored run. Run it again to resume."""
    from fpa_bayes.outcomes import rescoring
    from fpa_bayes.outcomes.named import by_name

    if (asked := take_outcome(given | {"outcome": outcome})) is None:
        raise FpaError("say what to read: a --judge's question, an --outcome or a --regex")
    if outcome and ":" in outcome and not isinstance(asked, dict):
        asked = {outcome.rpartition(":")[2]: asked}
    with resumable():
        rescoring.judge(run, asked, read_cut_off=read_cut_off, budget=budget, yes=yes)
    folder, name = shlex.quote(str(run)), shlex.quote(next(iter(by_name(asked))))
    print(f"The outcome is in {run}. Next: fpa fit {folder} --outcome {name} --out results")


def _rule_or_function(kind: str | None, pattern: str | None) -> Any:
    if pattern is not None:
        if kind is not None:
            raise FpaError("give either --outcome or --regex, not both")
        try:
            return re.compile(pattern)
        except re.error as error:
            raise FpaError(f"--regex {pattern!r} is not a regular expression: {error}") from None
    file, _, name = (kind or "").rpartition(":")
    if not file:
        return kind
    from fpa_bayes.outcomes.functions import Measure
    from fpa_bayes.outcomes.judges.judge import Judge

    found = defined("--outcome", str(kind))
    if not callable(found) and not isinstance(found, Judge | Measure | dict):
        raise FpaError(f"--outcome: {file} has no function {name!r}")
    return found
