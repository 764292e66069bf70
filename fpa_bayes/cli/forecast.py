"""`fpa forecast`."""

from pathlib import Path
from typing import Annotated

import typer


def forecast(
    pilot: Annotated[Path, typer.Argument(help="A run folder or file with a few rollouts.")],
    precision: Annotated[
        list[float] | None,
        typer.Option(help="A half-width of the 90% intervals; repeat it for more. [default: 0.05]"),
    ] = None,
    price: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="IN OUT", help="What a million input and output tokens cost."),
    ] = None,
    prior: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A learned prior, if the run will plan by one."),
    ] = None,
    seed: Annotated[int, typer.Option(help="For the fit of the pilot.")] = 0,
) -> None:
    """Say what a precision will cost, judging from a pilot run."""
    import fpa_bayes as fpa

    data = fpa.load(pilot)
    for half_width in precision or [0.05]:
        print(fpa.forecast(data, half_width, price=price, prior=prior, seed=seed))
