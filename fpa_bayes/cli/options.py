"""Declaring a command's options briefly."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option


def option(text: str, metavar: str | None = None, *names: str) -> Any:
    return Option(*names, help=text, metavar=metavar)


Pair = tuple[float, float]
CheckedFiles = Annotated[
    list[Path] | None,
    option("A labelled sheet from fpa check, to correct the judge's errors. Repeatable.", "FILE"),
]
Level = Annotated[float | None, option("The level of every interval. Default: the fits'.", "P")]

Behaviour = Annotated[
    str | None,
    option(
        "The label whose rate to state, or correct or wrong. Default: the one that --base asked "
        "for, a judge's yes, or the correct answer.",
        "LABEL",
    ),
]
