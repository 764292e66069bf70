"""`fpa check`."""

import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from fpa_bayes.cli.collect_options import parameter, resumable, with_options
from fpa_bayes.cli.judge import OF_A_JUDGE, Budget, Yes, judge_from, take_judges_options
from fpa_bayes.cli.options import option
from fpa_bayes.errors import FpaError

_QUESTION = "The question for a stronger judge. Default: that of the run's judge, with its labels."


@with_options(parameter("judge", str, _QUESTION, "QUESTION"), *OF_A_JUDGE)
def check(
    run: Annotated[Path, Argument(help="A run's folder, or a file of rollouts with their text.")],
    out: Annotated[Path, option("The sheet to write.", "FILE.csv")] = Path("checked.csv"),
    outcome: Annotated[str | None, option("Which named outcome to check.", "NAME")] = None,
    size: Annotated[int, option("How many texts, besides the base paths.", "N")] = 150,
    after: Annotated[
        list[Path] | None, option("An earlier sheet, to continue. Repeatable.", "FILE")
    ] = None,
    seed: Annotated[int, option("The seed of the choice.", "N")] = 0,
    budget: Budget = None,
    yes: Yes = False,
    **given: Any,
) -> None:
    """Write a sheet of rollouts to label blind. With --judge-model, a stronger judge labels it."""
    from fpa_bayes.data.scorers import Asked, scorer_of
    from fpa_bayes.io.checks.sheets import read_sheets
    from fpa_bayes.outcomes.checking import api

    question, own, judge = given["judge"], take_judges_options(given), None
    if question or any(own.values()):
        if first := Asked.of(scorer_of(api.with_chosen(run, outcome).first)):
            question, own["reasoning"] = question or first.question, own["reasoning"] or first[3]
            if not (own["labels"] or own["scale"]):
                own["labels" if isinstance(first.replies, dict) else "scale"] = first.replies
        elif not question:
            raise FpaError("no judge read this outcome, so give the question with --judge")
        judge = judge_from(question, own)
    options: dict[str, Any] = {"outcome": outcome, "size": size, "after": after or (), "seed": seed}
    with resumable():
        out = api.check(run, out, judge=judge, budget=budget, yes=yes, **options)
    truths = read_sheets(out)[0].rows["truth"]
    blank, words = (
        (truths == "").sum(),
        ["fpa", "fit", run, *["--outcome", outcome] * bool(outcome)],
    )
    words += [word for sheet in [*(after or ()), out] for word in ("--checked", sheet)]
    todo = f"Fill in the truth of {blank:,}, and save it as CSV UTF-8. " * bool(blank)
    print(f"{out} has {len(truths):,} texts. {todo}Next: {shlex.join(map(str, words))}")
