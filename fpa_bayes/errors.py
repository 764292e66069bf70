"""The library's own error and warning."""

from collections.abc import Collection
from numbers import Integral


class FpaError(ValueError):
    """Something the user can mend. The message says what was wrong, where, and what to do."""


class FpaWarning(UserWarning):
    """Something the user should know before relying on a result."""


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise FpaError(f"unknown {name} {value!r}; choose from {', '.join(choices)}")


def require_whole(name: str, value: object, least: int = 1) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise FpaError(f"{name} is {value!r}; it must be a whole number, {least} or more")


def require_fraction(name: str, value: float) -> None:
    if not 0 < value < 1:
        raise FpaError(f"{name} is {value!r}; it must lie between 0 and 1")
