"""`fpa collect`."""

import json
import re
import runpy
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument
from typer.core import TyperCommand

from fpa_bayes.cli.options import option
from fpa_bayes.errors import FpaError

_LISTS = ("--choices", "--positions")
_INTERRUPTED = 130
_MOST_POSITIONS = 1_000_000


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


def collect(
    prompt: Annotated[str | None, Argument(help="The question to put to the model.")] = None,
    questions: Annotated[
        Path | None, option("A JSON Lines file of prompts or conversations.", "FILE")
    ] = None,
    model: Annotated[str | None, option("A Hugging Face name, or a folder.", "NAME")] = None,
    out: Annotated[Path, option("The run's folder, to start or resume.", "FOLDER")] = Path("run"),
    choices: Annotated[
        list[str] | None, option("The options of a multiple choice.", "TEXT...")
    ] = None,
    answer: Annotated[str | None, option("The correct answer, if known.", "TEXT")] = None,
    outcome: Annotated[
        str | None, option("choice, math, text, or your function as FILE.py:NAME.", "KIND")
    ] = None,
    regex: Annotated[
        str | None, option("Take the outcome from this pattern's last match.", "PATTERN")
    ] = None,
    ask_model: Annotated[
        bool, option("Ask the model for an answer that is unclear.", None, "--ask-model")
    ] = False,
    read_cut_off: Annotated[
        bool, option("Look for an answer in cut-off rollouts too.", None, "--read-cut-off")
    ] = False,
    samples: Annotated[
        int | None, option("Rollouts for each branch or position. Default: 20.", "S")
    ] = None,
    budget: Annotated[
        int | None, option("Spend this many tokens, where they cut error.", "TOKENS")
    ] = None,
    precision: Annotated[
        float | None, option("Go on until every 90% interval is within ± this.", "ERROR")
    ] = None,
    design: Annotated[
        str, option("per-branch: S for each branch. mixture: S for each position.", "NAME")
    ] = "per-branch",
    grid: Annotated[str, option("A position at each token or sentence.", "UNIT")] = "token",
    every: Annotated[int, option("Sample every N-th position.", "N")] = 1,
    positions: Annotated[
        list[str] | None, option("Sample only these, such as 3 10-14.", "T...")
    ] = None,
    force: Annotated[
        list[str] | None, option("Add your own branch at a position. Repeatable.", "T=TEXT")
    ] = None,
    base_path: Annotated[
        str | None, option("A response to analyse in place of the greedy one.", "TEXT")
    ] = None,
    threshold: Annotated[float, option("The least probability of a branch.", "P")] = 0.05,
    temperature: Annotated[float, option("Of the rollouts.", "T")] = 1.0,
    max_tokens: Annotated[
        int | None, option("The longest response. Default: 4096, or what fits.", "N")
    ] = None,
    stop: Annotated[
        list[str] | None, option("End a response at this text. Repeatable.", "TEXT")
    ] = None,
    plain: Annotated[
        bool, option("Continue the prompt as plain text, with no chat template.", None, "--plain")
    ] = False,
    instruct: Annotated[bool, option("Add the options and how to answer to the prompt.")] = True,
    seed: Annotated[int, option("Every rollout's seed follows from this.", "N")] = 0,
    engine: Annotated[
        str | None, option("vllm or torch. Default: the best one installed.", "NAME")
    ] = None,
    server: Annotated[
        list[str] | None, option("A vLLM server; its key is $VLLM_API_KEY. Repeatable.", "URL")
    ] = None,
    engine_option: Annotated[
        list[str] | None, option("Such as tensor_parallel_size=4. Repeatable.", "NAME=VALUE")
    ] = None,
    in_flight: Annotated[int | None, option("The most rollouts under way at once.", "N")] = None,
    timeout: Annotated[float, option("How long to wait for a server.", "SECONDS")] = 3600.0,
    shard: Annotated[str | None, option("Collect part I of N of the questions.", "I/N")] = None,
    check: Annotated[bool, option("Stop if most of the preflight gives no outcome.")] = True,
    dry_run: Annotated[bool, option("Stop after the preflight.", None, "--dry-run")] = False,
) -> None:
    """Collect rollouts from a model. Run the same command again to resume."""
    from fpa_bayes.collection import api

    if prompt is None and questions is None and choices:
        raise FpaError("there is no prompt; put it before --choices, which takes all that follows")
    if prompt is not None and re.fullmatch(r"\S+\.jsonl", prompt):
        raise FpaError(f"to read the questions in {prompt!r}, put --questions before it")
    try:
        api.collect(
            prompt,
            questions=questions,
            model=model,
            out=out,
            choices=choices or None,
            answer=answer,
            outcome=_outcome(outcome, regex),
            ask_model=ask_model,
            read_cut_off=read_cut_off,
            samples=samples,
            budget=budget,
            precision=precision,
            design=design,
            grid=grid,
            every=every,
            positions=_positions(positions) if positions else None,
            force=_forced(force or []) or None,
            base_path=base_path,
            threshold=threshold,
            temperature=temperature,
            max_tokens=max_tokens,
            stop=[text.replace(r"\n", "\n") for text in stop or []],
            chat=not plain,
            instruct=instruct,
            seed=seed,
            engine=engine,
            server=server or (),
            engine_options=dict(map(_engine_option, engine_option or [])),
            in_flight=in_flight,
            timeout=timeout,
            shard=shard,
            check=check,
            dry_run=dry_run,
            load=False,
        )
    except KeyboardInterrupt:
        print("Stopped. Run the same command to resume.", file=sys.stderr)
        raise typer.Exit(_INTERRUPTED) from None
    if not dry_run:
        print(f"The rollouts are in {out}. Next: fpa fit {shlex.quote(str(out))} --out results")
        if budget is not None and precision is None:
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


def _positions(words: list[str]) -> list[int]:
    positions: list[int] = []
    for word in " ".join(words).replace(",", " ").split():
        ends = re.fullmatch(r"(\d+)(?:-(\d+))?", word)
        span = range(int(ends[1]), int(ends[2] or ends[1]) + 1) if ends else range(0)
        if not span or span.stop > _MOST_POSITIONS:
            raise FpaError(f"--positions has {word!r}; give numbers or ranges, such as 3 10-14")
        positions += span
    return positions


def _forced(words: list[str]) -> dict[int, list[str]]:
    forced: dict[int, list[str]] = {}
    for word in words:
        position, _, text = word.partition("=")
        if not position.strip().isdecimal() or not text:
            raise FpaError(f"--force is {word!r}; give a position and text, such as '12= However'")
        forced.setdefault(int(position), []).append(text)
    return forced


def _engine_option(word: str) -> tuple[str, Any]:
    name, equals, value = word.partition("=")
    if not equals:
        raise FpaError("--engine-option takes NAME=VALUE, such as tensor_parallel_size=4")
    name = name.strip("- ").replace("-", "_")
    try:
        is_word = name == "revision"
        return name, value if is_word else json.loads(value.lower() if value.isalpha() else value)
    except ValueError:
        return name, value
