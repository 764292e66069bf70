"""Declaring a command's options briefly."""

from typing import Any

from typer import Option


def option(text: str, metavar: str | None = None, *names: str) -> Any:
    return Option(*names, help=text, metavar=metavar)
