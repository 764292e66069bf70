"""`fpa study`."""

from pathlib import Path
from typing import Annotated

import typer

from fpa_bayes.errors import FpaError


def study(
    stores: Annotated[
        list[Path], typer.Argument(help="Files or folders of rollouts; each folder is a group.")
    ],
    out: Annotated[Path, typer.Option(help="The folder for the results. A rerun resumes.")],
    samples: Annotated[str, typer.Option(help="Rollouts at a position (S).")] = "5,10,20,30,50,100",
    strides: Annotated[str, typer.Option(help="Every N-th position.")] = "1,2,4,8,16,32",
    budgets: Annotated[str, typer.Option(help="Adaptive budgets, as the cost of S.")] = "2,5,10",
    seeds: Annotated[str, typer.Option(help="The figures are means over these.")] = "0",
    showcase: Annotated[
        Path | None, typer.Option(help="The first figure's question. [default: the largest]")
    ] = None,
    jobs: Annotated[int, typer.Option(help="Workers; -1 is one on each core.")] = -1,
) -> None:
    """Reproduce the paper's experiments on recorded rollouts, with our models beside its own."""
    from fpa_bayes.studies.page import headlines
    from fpa_bayes.studies.running import study as run

    results = run(
        stores,
        out,
        samples=_numbers("--samples", samples),
        strides=_numbers("--strides", strides),
        budgets=_numbers("--budgets", budgets),
        seeds=_numbers("--seeds", seeds),
        showcase=showcase,
        jobs=jobs,
    )
    print(*headlines(results), sep="\n")
    print(f"Wrote study.html, study.csv, study.nc, by_question.csv and figures/ to {out}")


def _numbers(option: str, text: str) -> list[int]:
    try:
        return [int(number) for number in text.replace(",", " ").split()]
    except ValueError:
        raise FpaError(f"{option} is {text!r}; give whole numbers, such as 5,20") from None
