"""Fit one question, or many at once, and put the results in place."""

import io
import shutil
import warnings
from collections.abc import Mapping
from contextlib import redirect_stderr
from pathlib import Path

import joblib

from fpa_bayes.cli.fitting.plan import Plan
from fpa_bayes.cli.fitting.printing import print_analysis, print_files, print_index
from fpa_bayes.cli.fitting.question import Question, analyse, with_replays, write_results
from fpa_bayes.cli.fitting.sources import Sources
from fpa_bayes.errors import FpaError, FpaWarning
from fpa_bayes.progress import track
from fpa_bayes.reporting.folder import (
    INDEX_FILES,
    QUESTION_FILES,
    question_folders,
    replacing_results,
    require_replaceable,
)
from fpa_bayes.reporting.index import Entry, write_index
from fpa_bayes.reporting.text import visible

# Each process holds its own copy of the libraries, about half a gigabyte.
_MOST_JOBS_UNASKED = 8


def run(sources: Sources, plan: Plan, out: Path) -> None:
    sources.require_apart_from(out)
    named, failures = sources.read()
    if "" in named:
        run_one(named[""], plan, out)
    else:
        _run_many(named, failures, plan, out)


def run_one(question: Question, plan: Plan, out: Path) -> None:
    require_replaceable(out / name for name in QUESTION_FILES)
    with replacing_results(out) as scratch:
        analysis = analyse(with_replays({"": question}, plan)[""], plan)
        write_results(analysis, scratch)
    print_analysis(analysis)
    print_files(out, QUESTION_FILES)


def _run_many(
    named: Mapping[str, Question], unread: Mapping[str, str], plan: Plan, out: Path
) -> None:
    empty = [name for name, question in named.items() if not question.recorded["counts"].any()]
    failures = dict(unread) | dict.fromkeys(empty, "there are no rollouts at all")
    named = {name: question for name, question in named.items() if name not in empty}
    folders = question_folders(named)
    inner = [folder / name for folder in folders.values() for name in QUESTION_FILES]
    require_replaceable(out / path for path in [*map(Path, INDEX_FILES), *inner])
    jobs = min(plan.jobs or min(joblib.cpu_count(), _MOST_JOBS_UNASKED), max(len(named), 1))
    entries = []
    with replacing_results(out) as scratch:
        done = joblib.Parallel(jobs, return_as="generator", max_nbytes=None)(
            joblib.delayed(_attempt)(name, question, plan, scratch, folders[name])
            for name, question in with_replays(named, plan).items()
        )
        for (result, notes), name in zip(track(done, "Fitting", len(named)), named, strict=True):
            for note in notes:
                warnings.warn(visible(f"{name}: {note}"), FpaWarning, stacklevel=2)
            if isinstance(result, Entry):
                entries.append(result)
            else:
                failures[name] = result
        if not entries:
            raise FpaError(f"no question could be fitted:{_listed(failures)}")
        write_index(entries, scratch, failures)
    print_index(entries)
    print_files(out, (*INDEX_FILES, "a folder for each question"))
    if failures:
        total = len(failures) + len(entries)
        raise FpaError(f"{len(failures)} of {total} could not be fitted:{_listed(failures)}")


def _attempt(
    name: str, question: Question, plan: Plan, root: Path, folder: Path
) -> tuple[Entry | str, list[str]]:
    """The question's entry in the index or why it has none, and the notes on it."""
    # One bar shows the progress of all, so a question's own stay unseen.
    with warnings.catch_warnings(record=True) as caught, redirect_stderr(io.StringIO()):
        warnings.simplefilter("always", FpaWarning)
        result: Entry | str
        try:
            analysis = analyse(question, plan)
            result = Entry.of(name, folder, analysis)
            write_results(analysis, root / folder, name)
        except Exception as error:
            shutil.rmtree(root / folder, ignore_errors=True)
            result = str(error) if isinstance(error, FpaError) else repr(error)
    return result, list(dict.fromkeys(str(warning.message) for warning in caught))


def _listed(failures: Mapping[str, str]) -> str:
    lines = (why if f"{name}:" in why else f"{name}: {why}" for name, why in failures.items())
    return "".join(f"\n  {visible(line)}" for line in lines)
