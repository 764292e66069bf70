"""`check`: from rollouts to a sheet that someone labels."""

import os
from pathlib import Path

from fpa_bayes.data.named_outcomes import select_outcome
from fpa_bayes.data.questions import Datasets, questions
from fpa_bayes.data.schema import Data
from fpa_bayes.errors import FpaError, require_whole
from fpa_bayes.io.checks.matching import on_sheets
from fpa_bayes.io.checks.sheets import Checked, read_sheets, require_unlabelled, write_sheet
from fpa_bayes.io.loading import load
from fpa_bayes.io.runs.run import Run
from fpa_bayes.outcomes.checking.sheet import as_table, chosen_rows
from fpa_bayes.outcomes.checking.stronger_judge import label, labeller, require_comparable
from fpa_bayes.outcomes.judges.judge import Judge


def check(
    run: str | os.PathLike[str] | Data,
    out: str | Path = "checked.csv",
    *,
    outcome: str | None = None,
    size: int = 150,
    after: Checked = (),
    judge: Judge | None = None,
    budget: float | str | None = None,
    yes: bool = False,
    seed: int = 0,
) -> Path:
    """Write a sheet of the rollouts whose outcome is most worth checking, without their labels.

    Fill in its column `truth`, and give the file to `fit` as `checked`.

    Parameters
    ----------
    run : path, Dataset or DataTree
        A folder that `collect` wrote, or rollouts that have both their own text and the base
        path's, as a file from `save` does. A table of rollouts seldom has the base path.
    out : str or Path
        The CSV file. One that has been labelled is never replaced.
    outcome : str, optional
        Which of the named outcomes to check.
    size : int
        How many texts to choose, besides the base paths.
    after : path or list of paths
        Earlier sheets, which this one continues without repeats.
    judge : Judge, optional
        A stronger judge that fills in the truths. The run's folder stores its verdicts, so an
        interrupted call resumes.
    budget, yes
        For that judge, as in `fpa.judge`.
    seed : int
        Of the choice.

    Returns
    -------
    Path
        The sheet.

    Examples
    --------
    >>> fpa.check(fpa.datasets.example(), "checked.csv", size=20)
    """
    require_whole("size", size)
    require_whole("seed", seed, least=0)
    out, stored = Path(out).expanduser(), Run.at(run)
    if judge is not None and not (isinstance(judge, Judge) and stored):
        raise FpaError("to have the sheet labelled, give an fpa.Judge and the run's folder")
    if judge is None and budget is not None:
        raise FpaError("a budget is for a judge that labels the sheet, and there is none")
    require_unlabelled(out, by=(by := labeller(judge) if judge else None))
    named, sheets = with_chosen(run, outcome), read_sheets(after)
    if out.exists() and any(each.path.exists() and out.samefile(each.path) for each in sheets):
        raise FpaError(f"{out} is an earlier sheet; choose another name for this one")
    if not (rows := chosen_rows(named, size, on_sheets(named, sheets), seed)):
        raise FpaError("there is no rollout left to check")
    if judge and stored:
        require_comparable(judge, named)
        label([row for row in rows if not row.truth], named, stored, judge, budget, yes)
    require_unlabelled(out, {row.ids[0]: row.truth for row in rows}, by)
    write_sheet(as_table(rows, named), out)
    return out


def with_chosen(run: str | os.PathLike[str] | Data, outcome: str | None) -> Datasets:
    data = load(run) if isinstance(run, str | os.PathLike) else run
    return questions(data).map(lambda each: select_outcome(each, outcome))
