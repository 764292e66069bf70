"""The options of collection as a command takes them."""

import json
import re
import runpy
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from inspect import Parameter, Signature, signature
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any, get_args

from typer import Argument, Exit
from typer.core import TyperCommand

from fpa_bayes.cli.options import option
from fpa_bayes.collection.options import CollectOptions
from fpa_bayes.errors import FpaError

_INTERRUPTED = 130
_MOST_POSITIONS = 1_000_000
_FLAGS = {
    "chat": "--chat/--plain",
    "engine_options": "--engine-option",
    "conditions": "--condition",
}


def with_options[F: Callable[..., Any]](*options: Parameter) -> Callable[[F], F]:
    """Give a command these options in place of its `**given`."""

    def decorate(command: F) -> F:
        *own, _ = signature(command).parameters.values()
        command.__signature__ = Signature([*own, *options])  # type: ignore[attr-defined]
        return command

    return decorate


def parameter(
    name: str, kind: Any, text: str, metavar: str | None = None, default: Any = None
) -> Parameter:
    """An option for `with_options`. A switch that is not off by default has a --no- form too."""
    flag = name.replace("_", "-")
    both = f"/--no-{flag}" if kind is bool and default is not False else ""
    declared = option(text, metavar, _FLAGS.get(name, f"--{flag}{both}"))
    annotation = Annotated[kind | None, Argument(help=text) if name == "prompt" else declared]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def collect_option(name: str) -> Parameter:
    field = CollectOptions.model_fields[name]
    text, metavar = str(field.description), field.title
    if name in _REPEATED:
        text += "" if str(metavar).endswith("...") else " Repeatable."
        return parameter(name, list[str], text, metavar)
    kinds = {field.annotation, *get_args(field.annotation)}
    kind = next((each for each in (bool, int, float, Path) if each in kinds), str)
    return parameter(name, kind, text, metavar, field.default)


def parsed(given: Mapping[str, Any]) -> dict[str, Any]:
    """The options that were given, as Python takes them."""
    return {
        name: (_REPEATED | {"price": _price, "agent": _agent}).get(name, lambda same: same)(value)
        for name, value in given.items()
        if value is not None
    }


@contextmanager
def resumable() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        print("Stopped. Run the same command to resume.", file=sys.stderr)
        raise Exit(_INTERRUPTED) from None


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


def _conditions(words: list[str]) -> dict[str, dict[str, Any]]:
    """NAME alone changes nothing, NAME=TEXT is a prompt, and NAME.FIELD=VALUE any field."""
    conditions: dict[str, dict[str, Any]] = {}
    for word in words:
        target, equals, value = word.partition("=")
        found = re.fullmatch(r"(.*?)(?:\.([a-z_-]+))?", target.strip(), re.DOTALL)
        assert found
        fields, field = conditions.setdefault(found[1], {}), found[2] or "prompt"
        if field == "server":
            fields.setdefault(field, []).append(value)
        elif field == "engine-option":
            fields.setdefault("engine_options", {}).update([_engine_option(value)])
        elif equals:
            fields[field] = re.sub(r"\\n(?![a-z])", "\n", value)
    return conditions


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


def defined(flag: str, place: str) -> Any:
    """What a file defines, given FILE.py:NAME. As a script can, it imports its neighbours."""
    file, _, name = place.rpartition(":")
    if not file:
        raise FpaError(f"{flag} is {place!r}; give a file and a function in it, as FILE.py:NAME")
    sys.path.append(str(Path(file).resolve().parent))
    try:
        found = runpy.run_path(file).get(name)
    except Exception as error:
        raise FpaError(f"{flag}: {file} could not be run: {error!r}") from None
    if found is None:
        raise FpaError(f"{flag}: {file} has no function {name!r}")
    return found


def _agent(place: str) -> Any:
    return defined("--agent", place)


def _price(word: str) -> list[float]:
    try:
        return [float(each.removeprefix("$")) for each in word.split()]
    except ValueError:
        raise FpaError(f"the price is {word!r}; give two or three numbers, such as 0.5 2") from None


class PricedCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Let a price take two values, and a third if that is a number."""
        joined, words = [], list(args)
        while words:
            joined.append(word := words.pop(0))
            flag, equals, first = word.partition("=")
            if flag in ("--price", "--judge-price") and "--" not in joined:
                words[:0], joined[-1] = [first] * bool(equals), flag
                count = len(list(takewhile(re.compile(r"\$?[\d.e+-]*\d\.?").fullmatch, words[:3])))
                joined.append(" ".join(words[: count or 1]))
                del words[: count or 1]
        return super().parse_args(ctx, joined)


_REPEATED: dict[str, Callable[[list[str]], Any]] = {
    "choices": list,
    "server": list,
    **dict.fromkeys(["sample_id", "epoch", "score", "ignore"], list),
    "positions": _positions,
    "conditions": _conditions,
    "force": _forced,
    "stop": lambda texts: [text.replace(r"\n", "\n") for text in texts],
    "engine_options": lambda words: dict(map(_engine_option, words)),
}
