"""`fpa collect`."""

import re
import shlex
from typing import Any

from fpa_bayes.cli.collect_options import (
    PricedCommand,
    collect_option,
    parsed,
    resumable,
    with_options,
)
from fpa_bayes.cli.judge import OUTCOME_OPTIONS, take_outcome
from fpa_bayes.collection.options import CollectOptions
from fpa_bayes.errors import FpaError

_OFFERED = [name for name in CollectOptions.model_fields if name != "load"]
_LISTS = ("--choices", "--positions", "--sample-id", "--epoch", "--score")
# The groups of the help, in order. Options that none lists go in the last.
_GROUPS = {
    "Arguments": "prompt",
    "Most runs need": "questions choices answer outcome model server engine samples budget top "
    "price out dry_run",
    "An agent's episodes": "transcript agent inspect task sample_id epoch score ignore trust_log",
    "The prompt": "tools thinking chat instruct answers_are conditions",
    "The response under study": "paths base base_path",
    "Sampling": "temperature top_p max_tokens stop seed",
    "Positions and branches": "grid every positions threshold rest force forced_answers design "
    "precision min_size prior",
    "Reading outcomes": "regex ask_model read_cut_off name",
    "A judge": "judge labels scale judge_model judge_server judge_engine judge_option "
    "judge_reasoning judge_price",
    "Running": "engine_options in_flight timeout shard check yes",
}


class CollectCommand(PricedCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        for title, options in grouped(self.get_params(ctx)).items():
            with formatter.section(title):
                formatter.write_dl([each.get_help_record(ctx) for each in options])

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Let an option such as `--choices` take every value up to the next option."""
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


def grouped(options: list[Any]) -> dict[str, list[Any]]:
    left = {each.name: each for each in options}
    groups = {
        title: [left.pop(name) for name in names.split() if name in left]
        for title, names in _GROUPS.items()
    }
    groups["Running"] += left.values()
    return groups


@with_options(*map(collect_option, _OFFERED), *OUTCOME_OPTIONS)
def collect(**given: Any) -> None:
    """Collect rollouts from a model or an agent. Run the same command again to resume."""
    from fpa_bayes.collection import api

    prompt, out = given["prompt"], given["out"]
    if prompt is None and given["questions"] is None and given["choices"]:
        raise FpaError("there is no prompt; put it before --choices, which takes all that follows")
    if prompt is not None and re.fullmatch(r"\S+\.(jsonl|json|csv|tsv|parquet)(\.gz)?", prompt):
        raise FpaError(f"to read the questions in {prompt!r}, put --questions before it")
    given["outcome"] = take_outcome(given)
    with resumable():
        api.collect(**parsed(given), load=False)
    if not given["dry_run"]:
        print(f"The rollouts are in {out}. Next: fpa fit {shlex.quote(str(out))} --out results")
        is_pilot = given["budget"] is not None and given["precision"] is None
        if is_pilot and not (given["agent"] or given["top"]):
            print(f"What a precision would cost: fpa forecast {shlex.quote(str(out))}")
