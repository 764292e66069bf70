"""`fpa demo`."""

from pathlib import Path
from typing import Annotated

from fpa_bayes.cli.options import option


def demo(
    out: Annotated[Path, option("The folder for the results.", "FOLDER")] = Path("fpa-demo"),
    seed: Annotated[int, option("The seed of the fit.", "N")] = 0,
) -> None:
    """Analyse the real rollouts that ship with the package. Needs no GPU or network."""
    from fpa_bayes import analyse, datasets
    from fpa_bayes.cli.printout import FITTING, print_results

    data = datasets.example()
    print(f"Real rollouts of {data.attrs['model']}, recorded in advance. {FITTING}", flush=True)
    print_results(analyse(data, out, seed=seed))
    print("For your own model and question, see: fpa collect --help")
