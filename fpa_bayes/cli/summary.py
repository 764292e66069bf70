"""`fpa summary`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from fpa_bayes.cli.options import Behaviour, Level, option


def summary(
    groups: Annotated[
        list[Path],
        Argument(
            metavar="RESULTS...",
            help="A folder that fpa fit wrote, or a file of fits, for each group of questions.",
        ),
    ],
    out: Annotated[Path, option("The folder for the summary.", "FOLDER")] = Path("summary"),
    by: Annotated[
        str | None,
        option("Group the questions by this fact, such as subject.", "NAME"),
    ] = None,
    outcome: Behaviour = None,
    level: Level = None,
    min_size: Annotated[
        float | None,
        option("The least jump that counts as a fork. Default: as in each fpa fit.", "SIZE"),
    ] = None,
    seed: Annotated[int | None, option("Of the intervals. Default: the fits' own.", "N")] = None,
) -> None:
    """Summarise many questions, and compare groups of them."""
    from fpa_bayes.analysis.groups.grouping import grouped
    from fpa_bayes.cli.printout import print_summary
    from fpa_bayes.pipeline.claiming import leading_rates
    from fpa_bayes.pipeline.contrasting import named_paths
    from fpa_bayes.pipeline.summarising import summarised, write_summary

    fits = grouped(named_paths(groups) if len(groups) > 1 else groups[0], by, min_size)
    found = summarised(fits, level, seed, leading_rates(fits, outcome, level))
    print_summary(found, write_summary(found, out).path)
