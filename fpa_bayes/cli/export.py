"""`fpa export`."""

from collections.abc import Collection
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from fpa_bayes.cli.options import CheckedFiles, option
from fpa_bayes.errors import FpaError, printable


class Format(StrEnum):
    preference = "preference"
    stepwise = "stepwise"


def export(
    source: Annotated[
        Path,
        Argument(metavar="INPUT", help="A file of rollouts, a run's folder or a folder of files."),
    ],
    out: Annotated[Path, option("A new .jsonl or .parquet file.", "FILE")],
    form: Annotated[
        Format, option("TRL's format: pairs of choices, or labelled steps.", None, "--format")
    ] = Format.preference,
    success: Annotated[
        str | None, option("The label to train towards. Default: the correct answer.", "LABEL")
    ] = None,
    outcome: Annotated[
        str | None, option("Which of the rollouts' named outcomes to fit.", "NAME")
    ] = None,
    checked: CheckedFiles = None,
    min_size: Annotated[
        float | None, option("The least effect that counts. Default: 0.1 for labels.", "X")
    ] = None,
    min_probability: Annotated[float, option("How sure each row must be.", "P")] = 0.9,
    tokenizer: Annotated[
        str | None, option("A tokenizer, for tokens that are known only by their id.", "NAME")
    ] = None,
    jobs: Annotated[
        int | None, option("Questions to fit at once. Default: one a core, up to 8.", "N")
    ] = None,
    seed: Annotated[int, option("The seed of the fit.", "N")] = 0,
) -> None:
    """Write the forks in recorded rollouts as training data."""
    if out.suffix not in (".jsonl", ".parquet"):
        raise FpaError(f"{out}: the name must end in .jsonl or .parquet")
    if out.exists():
        raise FpaError(f"{out} exists; remove it, or choose another name")
    import fpa_bayes as fpa
    from fpa_bayes.data.keys import Key
    from fpa_bayes.data.named_outcomes import select_outcome
    from fpa_bayes.data.questions import checked_questions
    from fpa_bayes.inference.parallel import map_questions
    from fpa_bayes.inference.trees import with_questions
    from fpa_bayes.io.checks.matching import with_checks
    from fpa_bayes.io.files import atomic_path
    from fpa_bayes.pipeline.fitting import fitted, with_errors
    from fpa_bayes.pipeline.plan import Plan
    from fpa_bayes.reporting.text import counted

    table_of = fpa.preference_pairs if form == Format.preference else fpa.step_labels
    loaded = checked_questions(fpa.load(source, tokenizer=tokenizer))
    loaded = loaded.attempt(lambda _, data: select_outcome(data, outcome), "Choosing the outcome")
    plan = Plan(seed=seed)
    loaded = with_errors(plan, with_checks(loaded, checked)) if loaded else loaded
    named = {name or source.stem: data for name, data in loaded.items()}

    def work(_: str, data: Any) -> Any:
        fit = fitted(data, plan)
        return table_of(fit, data, success, min_size=min_size, min_probability=min_probability)

    # A fit is let go as soon as it is read, so that a large folder needs little memory.
    tables = map_questions(work, named, jobs)
    tables.left_out |= loaded.left_out
    for name, error in tables.left_out.items():
        print(printable(f"Left out {name}: {error}"))
    if not sum(map(len, tables.values())):
        advice = "; collect more rollouts, or lower --min-probability" if tables else ""
        raise FpaError(f"there is nothing sure enough to export{advice}")
    table = with_questions(tables, {name: Key.of(data.attrs, name) for name, data in named.items()})
    _require_writable(table["prompt"], out)
    with atomic_path(out) as scratch:
        if out.suffix == ".parquet":
            table.to_parquet(scratch)
        else:
            table.to_json(scratch, orient="records", lines=True, force_ascii=False)
    sources = f"{table['question'].nunique():,} of {counted(len(named), 'question')}"
    print(printable(f"Wrote {counted(len(table), 'row')} from {sources} to {out}."))
    print("Train with max_length=None: by default TRL cuts or drops what exceeds 1,024 tokens.")
    if tables.left_out:
        raise SystemExit(1)


def _require_writable(prompts: Collection[Any], out: Path) -> None:
    """TRL takes one form of row, and Parquet would give every message the fields of all others."""
    chats = [prompt for prompt in prompts if not isinstance(prompt, str)]
    if 0 < len(chats) < len(prompts):
        raise FpaError(
            "some of these rollouts come from a chat API and some do not, and TRL can't read both "
            "forms from one file; export them apart"
        )
    is_plain = all(turn.keys() == {"role", "content"} for chat in chats for turn in chat)
    if out.suffix == ".parquet" and not is_plain:
        raise FpaError(f"{out}: Parquet would alter these conversations; write a .jsonl file")
