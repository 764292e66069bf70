"""Work on many questions at once, under one progress bar."""

import io
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import redirect_stderr
from typing import Any

import joblib

from fpa_bayes.data.questions import ByQuestion
from fpa_bayes.errors import FpaWarning, require_whole
from fpa_bayes.progress import track

# Each process holds its own copy of the libraries, about half a gigabyte.
_MOST_JOBS_UNASKED = 8
_MOST_NAMED = 10

# The questions that gave a warning, and the first one's text.
type _Note = tuple[tuple[str, ...], str]


class _OfQuestions(FpaWarning):
    """It keeps its `note`, so that work on groups of questions can gather theirs again."""

    note: _Note


def map_questions[T, R](
    work: Callable[[str, T], R],
    named: Mapping[str, T],
    jobs: int | None = None,
    description: str = "Fitting",
) -> ByQuestion[R]:
    """The results of `work(name, item)`. A question for which it raises is left out.

    Each kind of warning is given once, at the end, with the names of its questions.
    """
    jobs = min(joblib.cpu_count(), _MOST_JOBS_UNASKED) if jobs is None else jobs
    require_whole("jobs", jobs)
    parallel = joblib.Parallel(min(jobs, len(named) or 1), return_as="generator", max_nbytes=None)
    done = parallel(joblib.delayed(_attempt)(work, *each) for each in named.items())
    results: ByQuestion[Any] = ByQuestion()
    heard: list[_Note] = []
    for (result, notes), name in zip(track(done, description, len(named)), named, strict=True):
        heard += notes
        (results.left_out if isinstance(result, Exception) else results)[name] = result
    for warning in _gathered(heard):
        warnings.warn(warning, stacklevel=3)
    return results


def _gathered(notes: list[_Note]) -> Iterator[FpaWarning]:
    """Warnings are of one kind if they are alike up to their first colon, but for figures."""
    kinds: defaultdict[str, list[_Note]] = defaultdict(list)
    for names, text in notes:
        kinds[re.sub(r"\d[\d.,]*", "", text.partition(": ")[0])].append((names, text))
    for alike in kinds.values():
        first, *others = dict.fromkeys(name for names, _ in alike for name in names)
        named, text = ", ".join(others[:_MOST_NAMED]), alike[0][1]
        named += f" and {len(others) - _MOST_NAMED:,} more" * (len(others) > _MOST_NAMED)
        warning = _OfQuestions(first + f" (and likewise {named})" * bool(others) + f": {text}")
        warning.note = (first, *others), text
        yield warning


def _attempt(work: Callable[..., Any], name: str, item: object) -> tuple[Any, list[_Note]]:
    # A question's own progress bars stay unseen.
    with warnings.catch_warnings(record=True) as caught, redirect_stderr(io.StringIO()):
        warnings.simplefilter("always", FpaWarning)
        try:
            result = work(name, item)
        except Exception as error:
            result = error
    said = [warning.message for warning in caught]
    return result, [w.note if isinstance(w, _OfQuestions) else ((name,), str(w)) for w in said]
