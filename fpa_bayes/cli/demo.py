"""`fpa demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option


def demo(
    out: Annotated[Path, Option(help="Where the results go.", metavar="FOLDER")] = Path("fpa-demo"),
    seed: Annotated[int, Option(help="Of the fit.", metavar="N")] = 0,
) -> None:
    """Analyse the real rollouts that ship with the package. Needs no GPU or network."""
    from fpa_bayes.cli.fitting.plan import Plan
    from fpa_bayes.cli.fitting.question import Question
    from fpa_bayes.cli.fitting.running import run_one
    from fpa_bayes.datasets.example import example

    data, plan = example(), Plan(seed=seed)
    print(f"Real rollouts of {data.attrs['model']}, recorded in advance.", flush=True)
    run_one(Question(data), plan, out.expanduser())
    print("For your own model and question, see: fpa collect --help")
