"""What the questions of a run share of their scorer's errors."""

from typing import TYPE_CHECKING

import xarray as xr

from fpa_bayes.data.checked import has_checks, true_labels, without_checked
from fpa_bayes.data.checking import tallied
from fpa_bayes.data.curve import kind_of
from fpa_bayes.data.modelled import with_labels
from fpa_bayes.data.named_outcomes import outcome_name
from fpa_bayes.data.questions import ByQuestion, Datasets
from fpa_bayes.errors import FpaError
from fpa_bayes.inference.choosing import ModelChoice, correcting

if TYPE_CHECKING:
    from fpa_bayes.inference.fitting import FitRequest

# With more labels than this, they are answers, and one question's are not possible in another.
_FEW_LABELS = 10


def with_shared_errors(named: Datasets, model: ModelChoice, request: "FitRequest") -> Datasets:
    """Prepared questions, each with draws of its scorer's errors, if any question was checked.

    Draw i of every question goes with draw i of what they share, so each can be fitted alone.
    """
    if not any(map(has_checks, named.values())):
        return named
    checker = correcting(model, first := next(filter(has_checks, named.values())))
    if len(named) == 1:
        return named
    if any(kind_of(data) is not kind_of(first) for data in named.values()):
        raise FpaError("some of these questions have labels and some numbers; fit them apart")
    found = list(dict.fromkeys(label for data in named.values() for label in true_labels(data)))
    labels = {label for data in named.values() for label in data["outcome"].values.tolist()}
    datasets = [
        with_labels(data, found if len(labels) <= _FEW_LABELS else [])
        for data in named.map(_marked).values()
    ]
    plan = max(map(request.sampling, datasets), key=lambda each: each.draws)
    shared = checker.with_shared_errors(datasets, plan)
    return tallied(datasets).put_on(
        ByQuestion(dict(zip(named, shared, strict=True)), named.left_out)
    )


def _marked(data: xr.Dataset) -> xr.Dataset:
    """As checked, if only in other questions."""
    if has_checks(data):
        return data
    return without_checked(data).assign_attrs(checked_name=outcome_name(data))


def without_shared_errors(data: xr.Dataset) -> xr.Dataset:
    return data.drop_vars([name for name in map(str, data) if name.startswith("given_")])
