"""`fpa intervene`."""

import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from fpa_bayes.cli.collect_options import collect_option, parameter, parsed, resumable, with_options
from fpa_bayes.cli.judge import OUTCOME_OPTIONS, take_outcome
from fpa_bayes.cli.options import CheckedFiles
from fpa_bayes.collection.options import UNSTORED
from fpa_bayes.errors import printable


@with_options(
    parameter(
        "after",
        str,
        "Insert after this quotation, or the sentence or turn with this number.",
        "PLACE",
    ),
    parameter("position", int, "Insert at this position.", "T"),
    parameter(
        "replace", str, "Replace this quotation or sentence, or this turn's tool result.", "PLACE"
    ),
    parameter("delete", str, "Delete this quotation or sentence.", "PLACE"),
    parameter("text", str, "What to put in.", "TEXT"),
    parameter("samples", int, "Rollouts with the edit, and without it.", "S", default=100),
    parameter("question", str, "Its id, if the run has several.", "ID"),
    parameter("model", str, "The model, if an Inspect run was collected with one.", "NAME"),
    *map(collect_option, UNSTORED),
    *OUTCOME_OPTIONS,
)
def intervene(
    run: Annotated[Path, Argument(help="The folder that fpa collect wrote.")],
    checked: CheckedFiles = None,
    **given: Any,
) -> None:
    """Edit a run's response or episode, and measure what that does to the outcome."""
    from fpa_bayes.pipeline import intervening

    is_judged = given["judge"] is not None
    given["outcome"] = take_outcome(given)
    for place in ("after", "replace", "delete"):
        if (given[place] or "").isdecimal():
            given[place] = int(given[place])
    with resumable():
        effects = intervening.intervene(run, checked=checked, **parsed(given))
    effects = effects.drop(columns=["start", "end"])
    print(printable(effects.to_string(index=False, float_format="{:.2f}".format, max_colwidth=40)))
    if is_judged and not checked:
        print("The effect is on what the judge said. To correct it, give a sheet as --checked.")
    words = ["fpa", "fit", run, *(word for each in checked or () for word in ("--checked", each))]
    print(f"To see it in the report: {shlex.join(map(str, words))} --out results")
