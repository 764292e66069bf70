"""`fpa fit`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument

from fpa_bayes.cli.options import Behaviour, CheckedFiles, Pair, option
from fpa_bayes.errors import FpaError


def fit(
    source: Annotated[
        Path,
        Argument(metavar="INPUT", help="A file of rollouts, a run's folder or a folder of files."),
    ],
    out: Annotated[Path, option("The folder for the results.", "FOLDER")] = Path("results"),
    model: Annotated[
        str,
        option(
            "branching, segments, pooled or raw; a .py file with build(data); a formula such as "
            "'~ tag + entropy', for one model over many questions; or a prior's file, like the "
            "population.json that such a fit wrote.",
            "NAME",
        ),
    ] = "branching",
    outcome: Annotated[
        str | None, option("Which named outcome to fit, such as a judge's, or length.", "NAME")
    ] = None,
    claim: Behaviour = None,
    checked: CheckedFiles = None,
    samples: Annotated[
        int | None, option("Fit S rollouts a position, and score against the rest.", "S")
    ] = None,
    stride: Annotated[int, option("With --samples, use every N-th position.", "N")] = 1,
    budget: Annotated[
        float | None, option("Fit what an adaptive run of this many tokens would see.", "TOKENS")
    ] = None,
    precision: Annotated[
        float | None, option("Fit what an adaptive run to this precision would see.", "ERROR")
    ] = None,
    top: Annotated[
        int | None, option("Aim that run at the K sentences that matter most.", "K")
    ] = None,
    price: Annotated[
        Pair | None,
        option("The price of a million input and output tokens. --budget is then money.", "IN OUT"),
    ] = None,
    reference: Annotated[Path | None, option("Other rollouts to score against.", "PATH")] = None,
    level: Annotated[float, option("The level of every credible interval.", "P")] = 0.9,
    min_size: Annotated[
        float | None,
        option(
            "The least jump that counts as a fork. Default: 0.1, or set by a number's spread.",
            "SIZE",
        ),
    ] = None,
    min_probability: Annotated[float, option("The least probability of a fork.", "P")] = 0.9,
    cost: Annotated[
        str | None, option("PELT's cost: multinomial or l2. Default: tuned.", "NAME")
    ] = None,
    penalty: Annotated[float | None, option("PELT's penalty. Default: tuned.", "X")] = None,
    bandwidth: Annotated[
        float | None, option("The kernel's width. Default: tuned.", "TOKENS")
    ] = None,
    sampler: Annotated[
        str,
        option(
            "auto, the model's own, or nuts, to sample through PyMC. "
            "For branching, both draw the curve with the model's own chain.",
            "NAME",
        ),
    ] = "auto",
    draws: Annotated[
        int | None, option("Draws for each of 4 chains. Default: 250, or what fits.", "N")
    ] = None,
    tune: Annotated[int | None, option("Warm-up draws of each chain.", "N")] = None,
    target_accept: Annotated[
        float | None, option("NUTS's target rate of acceptance. Raise it if chains diverge.", "P")
    ] = None,
    counterfactual: Annotated[
        bool,
        option(
            "Also rank sentences by counterfactual importance. Needs the similarity extra.",
            None,
            "--counterfactual",
        ),
    ] = False,
    numeric: Annotated[
        bool, option("Read a table's outcomes as numbers.", None, "--numeric")
    ] = False,
    tokenizer: Annotated[
        str | None, option("A tokenizer's name or folder, to name tokens known only by id.", "NAME")
    ] = None,
    column: Annotated[
        list[str] | None, option("A table's name for a column. Repeatable.", "OURS=THEIRS")
    ] = None,
    design: Annotated[
        str | None, option("How a table was sampled: mixture, per-branch or adaptive.", "NAME")
    ] = None,
    jobs: Annotated[
        int | None, option("Questions to fit at once. Default: one a core, up to 8.", "N")
    ] = None,
    seed: Annotated[int, option("The seed of the thinning and the fit.", "N")] = 0,
) -> None:
    """Find the forks in recorded rollouts, and write a report."""
    options = {name: value for name, value in locals().items() if name != "column"}
    from fpa_bayes.cli.printout import FITTING, print_results
    from fpa_bayes.pipeline.analysing import analyse

    print(FITTING, file=sys.stderr)
    print_results(analyse(columns=_columns(column), **options))


def _columns(words: list[str] | None) -> dict[str, str | None] | None:
    columns: dict[str, str | None] = {}
    for word in words or ():
        ours, _, theirs = word.partition("=")
        if not ours.strip() or not (theirs or word == "count="):
            raise FpaError(f"--column is {word!r}; give OURS=THEIRS, such as position=step")
        columns[ours.strip()] = theirs or None
    return columns or None
