"""`fpa collect`."""

import re
import runpy
import shlex
from typing import Annotated, Any

from typer.core import TyperCommand

from fpa_bayes.cli.collect_options import parsed, resumable, with_options
from fpa_bayes.cli.options import option
from fpa_bayes.collection.options import Options
from fpa_bayes.errors import FpaError

_LISTS = ("--choices", "--positions")


class CollectCommand(TyperCommand):
    """Lets `--choices` and `--positions` take every value up to the next option."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spread: list[str] = []
        listing = None
        for number, word in enumerate(args):
            if word == "--":
                spread += args[number:]
                break
            if word.startswith("--"):
                name = word.partition("=")[0]
                listing = name if name in _LISTS else None
            elif listing and spread[-1] != listing:
                spread.append(listing)
            spread.append(word)
        return super().parse_args(ctx, spread)


@with_options(name for name in Options.model_fields if name != "load")
def collect(
    regex: Annotated[
        str | None, option("Take the outcome from this pattern's last match.", "PATTERN")
    ] = None,
    **given: Any,
) -> None:
    """Collect rollouts from a model. Run the same command again to resume."""
    from fpa_bayes.collection import api

    prompt, out = given["prompt"], given["out"]
    if prompt is None and given["questions"] is None and given["choices"]:
        raise FpaError("there is no prompt; put it before --choices, which takes all that follows")
    if prompt is not None and re.fullmatch(r"\S+\.(jsonl|json|csv|tsv|parquet)", prompt):
        raise FpaError(f"to read the questions in {prompt!r}, put --questions before it")
    given["outcome"] = _outcome(given["outcome"], regex)
    with resumable():
        api.collect(**parsed(given), load=False)
    if not given["dry_run"]:
        print(f"The rollouts are in {out}. Next: fpa fit {shlex.quote(str(out))} --out results")
        if given["budget"] is not None and given["precision"] is None:
            print(f"What a precision would cost: fpa forecast {shlex.quote(str(out))}")


def _outcome(kind: str | None, pattern: str | None) -> Any:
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
    try:
        function = runpy.run_path(file).get(name)
    except Exception as error:
        raise FpaError(f"--outcome: {file} could not be run: {error!r}") from None
    if not callable(function):
        raise FpaError(f"--outcome: {file} has no function {name!r}")
    return function
