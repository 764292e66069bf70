"""`fpa contrast`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from fpa_bayes.cli.options import Behaviour, Level, option


def contrast(
    a: Annotated[
        Path,
        Argument(help="A fit, or a folder that fpa fit wrote. Given alone, it holds both sides."),
    ],
    b: Annotated[Path | None, Argument(help="The same under another condition.")] = None,
    out: Annotated[Path, option("The folder for the contrast.", "FOLDER")] = Path("contrast"),
    names: Annotated[
        tuple[str, str] | None, option("What to call them. Default: their conditions.", "A B")
    ] = None,
    outcome: Behaviour = None,
    level: Level = None,
) -> None:
    """Compare two conditions, such as with a hint and without, on one response or many."""
    from fpa_bayes.cli.printout import print_contrast
    from fpa_bayes.pipeline.contrasting import contrast_of, write_contrast

    found = contrast_of(a, b, names, outcome, level)
    print_contrast(found, write_contrast(found, out).path)
