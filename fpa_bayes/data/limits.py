"""The largest input that the library accepts."""

from fpa_bayes.errors import FpaError

LIMITS = {
    "bytes": 2**30,
    "positions": 200_000,
    "branches at one position": 128,
    "outcomes": 20_000,
    "cells (positions × branches × outcomes)": 100_000_000,
    "rollouts": 20_000_000,
}


def check_limit(what: str, amount: int) -> None:
    if amount > LIMITS[what]:
        raise FpaError(f"too many {what}: {amount:,}, and the limit is {LIMITS[what]:,}")


def check_shape(positions: int, branches: int, outcomes: int) -> None:
    check_limit("positions", positions)
    check_limit("branches at one position", branches)
    check_limit("outcomes", outcomes)
    check_limit("cells (positions × branches × outcomes)", positions * branches * outcomes)
