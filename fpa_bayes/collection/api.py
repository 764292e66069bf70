"""`collect`: from a prompt and a model to a folder of rollouts."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import xarray as xr

from fpa_bayes.collection.budget.goal import Goal
from fpa_bayes.collection.collector import open_collector
from fpa_bayes.collection.designs import EvenPlan
from fpa_bayes.collection.preflight import Estimate
from fpa_bayes.collection.questions import Question, make_question, make_questions, read_questions
from fpa_bayes.collection.run import Run
from fpa_bayes.collection.settings import make_settings
from fpa_bayes.engines.base import Engine, Messages
from fpa_bayes.engines.choosing import EngineChoice
from fpa_bayes.errors import FpaError, require_choice
from fpa_bayes.io.runs.reading import read_run
from fpa_bayes.io.runs.writing import stored_manifest
from fpa_bayes.outcomes.reader import Outcome, describe

_DEFAULT_SAMPLES = 20


def collect(
    prompt: str | Messages | None = None,
    *,
    questions: str | Path | Sequence[Mapping[str, Any]] | None = None,
    model: str | Path | None = None,
    out: str | Path = "run",
    choices: Sequence[object] | None = None,
    answer: str | float | None = None,
    outcome: Outcome = None,
    ask_model: bool = False,
    read_cut_off: bool = False,
    samples: int | None = None,
    budget: int | None = None,
    precision: float | None = None,
    design: str = "per-branch",
    grid: str = "token",
    every: int = 1,
    positions: Iterable[int] | None = None,
    force: Mapping[int, Any] | None = None,
    base_path: str | Sequence[int] | None = None,
    threshold: float = 0.05,
    temperature: float = 1.0,
    max_tokens: int | None = None,
    stop: str | Sequence[str] = (),
    chat: bool = True,
    instruct: bool = True,
    seed: int = 0,
    engine: str | Engine | None = None,
    server: str | Sequence[str] = (),
    engine_options: Mapping[str, Any] | None = None,
    in_flight: int | None = None,
    timeout: float = 3600.0,
    shard: str | tuple[int, int] | None = None,
    check: bool = True,
    dry_run: bool = False,
    load: bool = True,
) -> xr.Dataset | xr.DataTree | Estimate | None:
    """Collect rollouts into the folder `out`, or resume doing so, and return them.

    Give a `prompt`, as text or a list of chat messages, for a Dataset. Or give `questions`, a JSON
    Lines file or a list of its objects, for a DataTree. With `dry_run`, only the preflight runs
    and its `Estimate` is returned. With `load=False` the rollouts stay on disk, and nothing is
    returned.

    `samples` is the paper's even design, and 20 by default. A `budget` of tokens or a `precision`
    makes the run adaptive instead. docs/collecting.md describes every setting.
    """
    require_choice("design", design, ("per-branch", "mixture"))
    plan = _plan(samples, every, positions, budget, precision)
    fields = {"choices": choices, "answer": answer, "base_path": base_path, "force": force}
    asked = _questions(prompt, questions, fields)
    choice = EngineChoice(engine, _several(server), engine_options or {}, in_flight, timeout)
    folder = Path(out).expanduser()
    stored = stored_manifest(folder)
    settings = make_settings(
        model=str(model or choice.default_model(stored.settings["model"] if stored else None)),
        design=design,
        grid=grid,
        threshold=threshold,
        temperature=temperature,
        max_tokens=max_tokens,
        stop=_several(stop),
        chat=chat,
        instruct=instruct,
        outcome=describe(outcome),
        ask_model=ask_model,
        read_cut_off=read_cut_off,
        seed=seed,
        model_options=choice.model_options(),
    )
    run = Run(asked, settings, folder, outcome, questions is not None, _shard(shard, len(asked)))
    with open_collector(run, partial(choice.start, settings.model)) as collector:
        if isinstance(plan, Goal):
            # Imported here so that an even run does not wait for the models.
            from fpa_bayes.collection.adaptive import LiveSource

            source = LiveSource(collector, run, plan, check)
            if dry_run:
                return source.dry_run()
            ending = {"stopped_by": source.collect().reason}
        else:
            lots, ending = plan.lots(collector.questions, settings, collector.ledger.ordered), {}
            if dry_run:
                return collector.preflight(lots, check=check)
            if lots:
                collector.preflight(lots, check=check)
            collector.order(lots, plan.record())
    if not load:
        return None
    data = read_run(run.folder)
    data.attrs |= ending
    return data


def _plan(
    samples: int | None,
    every: int,
    positions: Iterable[int] | None,
    budget: int | None,
    precision: float | None,
) -> EvenPlan | Goal:
    if budget is None and precision is None:
        chosen = () if positions is None else tuple(positions)
        return EvenPlan(_DEFAULT_SAMPLES if samples is None else samples, every, chosen)
    if samples is not None or every != 1 or positions is not None:
        raise FpaError(
            "a budget or precision picks the rollouts itself, so it can't go with samples, every "
            "or positions; drop those, or run them afterwards on the same folder"
        )
    return Goal.of(budget, precision)


def _several(value: str | Sequence[str]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(value)


def _questions(
    prompt: str | Messages | None,
    questions: str | Path | Sequence[Mapping[str, Any]] | None,
    fields: Mapping[str, Any],
) -> list[Question]:
    if (prompt is None) == (questions is None):
        raise FpaError("give either one prompt or a file of --questions")
    if questions is None:
        kind = "prompt" if isinstance(prompt, str) else "messages"
        return [make_question({"id": "the question", kind: prompt, **fields}, "the question")]
    if isinstance(questions, str | Path):
        return read_questions(Path(questions).expanduser(), fields)
    if not questions:
        raise FpaError("the list of questions is empty")
    return make_questions({f"question {i}": row for i, row in enumerate(questions, 1)}, fields)


def _shard(shard: str | tuple[int, int] | None, questions: int) -> tuple[int, int] | None:
    if shard is None:
        return None
    written = shard if isinstance(shard, str) else "/".join(map(str, shard))
    parts = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", written)
    if not parts or not 1 <= int(parts[1]) <= int(parts[2]):
        raise FpaError(f"the shard is {written!r}; it must be I/N with I from 1 to N, such as 1/4")
    if int(parts[2]) > questions:
        raise FpaError(f"{parts[2]} shards are more than there are questions ({questions})")
    return int(parts[1]), int(parts[2])
