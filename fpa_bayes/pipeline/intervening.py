"""`intervene`: from the user's edit of a response to its effect."""

import warnings
from collections import defaultdict, deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from fpa_bayes.analysis.sentences.forced_text import interventions
from fpa_bayes.collection.budget.amounts import goal_of
from fpa_bayes.collection.episodes.edits import edited
from fpa_bayes.collection.opening import opened, opened_episodes
from fpa_bayes.collection.options import CollectOptions
from fpa_bayes.collection.paths.base_paths import some
from fpa_bayes.collection.paths.edits import Edit, Place
from fpa_bayes.collection.paths.wanted import GREEDY
from fpa_bayes.collection.rollouts.designs import side_lots
from fpa_bayes.collection.rollouts.holdings import Holdings
from fpa_bayes.collection.setup import Setup
from fpa_bayes.data.building import build_tree
from fpa_bayes.data.edits import Side, sides_of
from fpa_bayes.data.limits import check_limit
from fpa_bayes.data.named_outcomes import ANSWER
from fpa_bayes.errors import FpaError, FpaWarning, require_whole
from fpa_bayes.inference.fitting import fit
from fpa_bayes.io.checks.matching import with_checks
from fpa_bayes.io.checks.sheets import Checked, read_sheets
from fpa_bayes.io.loading import naming
from fpa_bayes.io.runs.bill import BILL_FILE, MODEL, Bill, terms_in
from fpa_bayes.io.runs.datasets import datasets
from fpa_bayes.io.runs.records import ALONE, PreparedEpisode, PreparedQuestion
from fpa_bayes.io.runs.run import Part, Run
from fpa_bayes.io.runs.writing import ShardWriter
from fpa_bayes.outcomes.checking.api import with_chosen
from fpa_bayes.outcomes.named import One, Outcome, Outcomes, by_name
from fpa_bayes.outcomes.rescoring import add_outcomes
from fpa_bayes.pipeline.fitting import fitted, with_errors
from fpa_bayes.pipeline.plan import Plan


def intervene(
    run: str | Path,
    *,
    after: Place | None = None,
    text: str | None = None,
    samples: int = 100,
    position: int | None = None,
    replace: Place | None = None,
    delete: Place | None = None,
    question: str | None = None,
    checked: Checked | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Edit a run's response or episode, add rollouts of the edit, and estimate its effect.

    The effect is measured against rollouts of the untouched response up to the same place.

    In an agent's episode a number is that of a turn, from 1. `after` and `position` add a user's
    message, and `replace` and `delete` change a tool's result. Give the `agent` again, or
    the `task` of an Inspect log.

    Parameters
    ----------
    run : str or Path
        The folder that `collect` wrote.
    after : str or int, optional
        Insert `text` after this: a quotation from the response, or a sentence's number from 1.
    text : str, optional
        What to put in.
    samples : int, default 100
        Rollouts of the edited response, and of the untouched one. Those that the run has count.
    position : int, optional
        Insert `text` at this position of the run.
    replace : str or int, optional
        Put `text` in place of this quotation or sentence.
    delete : str or int, optional
        Leave out this quotation or sentence, and let the model go on from before it.
    question : str, optional
        The question's id, if the run has several, and the path if that has several, as in "q7#2".
        The edit is tried under all its conditions.
    checked : path, DataFrame or list, optional
        As for `fit`. Without it, the effect is on the outcome as read.
    **options
        What a run does not store, as `collect` was given it: `engine`, `server`,
        `engine_options`, `in_flight` and `timeout`, an `outcome` that is a function or a judge,
        a loaded `model`, and `conditions` that have servers or loaded models of their own. An
        `outcome` that the run was not collected with is added as by `judge`, and the effect is then
        on that one. A budget in money that the run was given holds for edits too: `budget` raises
        it, `price` sets its price, and `yes` goes on without asking where there is none.

    Returns
    -------
    pandas.DataFrame
        The effects of all of the question's edits so far, as `interventions` gives them.

    Examples
    --------
    >>> fpa.intervene("run/", after="is larger.", text="Wait, is it?")  # doctest: +SKIP
    """
    edit = Edit(text, after, position, replace, delete)
    require_whole("samples", samples)
    check_limit("rollouts", 2 * samples)
    if (stored := Run.at(run)) is None:
        what = run if isinstance(run, str | Path) else type(run).__name__
        raise FpaError(f"{what} is not a run; give the folder that collect wrote")
    options["outcome"], added = _parted(stored, options.get("outcome"))
    has_agent = "agent" in stored.manifest.settings
    setup = (Setup.stored_episodes if has_agent else Setup.stored)(stored, options)
    part, chosen = _find(stored, question)
    # A place that is not there is refused before an engine starts.
    for each in chosen.values():
        edited(each, edit) if isinstance(each, PreparedEpisode) else edit.span(each)
    if checked is not None:
        # So is a sheet that can't be used. One of an added outcome can only be opened as yet.
        read_sheets(checked) if added else with_checks(with_chosen(run, None), checked)
    names, cap = [each.name for each in chosen.values()], _cap(stored, part, setup.settings)
    with (
        opened_episodes(setup, part, cap=cap) if has_agent else opened(setup, part, cap=cap) as (
            collector,
            source,
        )
    ):
        shard = collector.shard
        sides = [each for name in names for each in _added(edit, shard, name, source)]
        holdings = Holdings(shard)
        lots = [lot for each in sides for lot in side_lots(*each, samples, setup, holdings)]
        if lots and setup.till.is_paid:
            collector.approve(collector.preflight(lots))
        collector.order(lots)
        collector.tell_unfinished()
    shards = add_outcomes(stored, added, yes=setup.settings.yes) if added else [shard]
    outcome, seed = next(iter(added), None), setup.settings.seed
    if checked is not None:
        # The whole run's checks count.
        plan = Plan(seed=seed)
        whole = with_errors(plan, with_checks(with_chosen(run, outcome), checked))
        fits = {
            name: fitted(whole.first if whole.is_lone else whole[name], plan) for name in chosen
        }
        return interventions(xr.DataTree.from_dict(fits) if names[1:] else fits[min(chosen)])
    named = datasets(next(each for each in shards if names[0] in each.questions))
    data = build_tree({name: named[name] for name in chosen}) if names[1:] else named[min(chosen)]
    return interventions(fit(data, outcome=outcome, seed=seed))


def _cap(run: Run, part: Part | None, given: CollectOptions) -> float | None:
    """The run's budget in money still holds. Of a new one, the shard gets what the others leave."""
    folder = run.folder(part)
    if given.budget is None:
        return terms_in(folder / BILL_FILE).budget
    goal = goal_of(
        given.budget, None, given.price or terms_in(folder / BILL_FILE).prices.get(MODEL), folder
    )
    if goal.price is None:
        raise FpaError(
            "an edit's budget is the money that the run may cost in all. Give a price, and "
            "write the amount as '$20'"
        )
    others = [run.folder(each) / BILL_FILE for each in run.parts()[0] if each != part]
    return max((goal.budget or 0) - sum(Bill().read(each).cost() for each in others), 0)


def _added(
    edit: Edit, shard: ShardWriter, name: str, engines: Any
) -> list[tuple[PreparedQuestion, Side]]:
    """Add the edit to one question, and give its two sides."""
    question = shard.questions[name]
    changed, made = (
        edited(question, edit)
        if isinstance(question, PreparedEpisode)
        else edit.applied(question, engines.continuer(name).engine)
    )
    shard.update([changed])
    return [(changed, side) for side in sides_of(made.model_dump())]


def _find(run: Run, question: str | None) -> tuple[Part | None, dict[str, PreparedQuestion]]:
    """The shard that has this path, and the path under each condition, by its dataset's name."""
    found: dict[str, dict[str, PreparedQuestion]] = defaultdict(dict)
    parts, barren = {}, set()
    with naming(run.path):
        for part in run.parts()[0]:
            shard = run.shard(part)
            # The journal's orders say how many paths the run has.
            if shard.manifest.settings.get("base", GREEDY) != GREEDY:
                with warnings.catch_warnings(action="ignore", category=FpaWarning):
                    deque(shard.replay(), maxlen=0)
            for name, each in shard.studied().items():
                known_as = name if name == question else shard.key_of(each).base_path.name or ALONE
                if each.has_base_path:
                    found[known_as][name], parts[known_as] = each, part
                else:
                    barren |= {name, each.key.question}
    if question in barren:
        raise FpaError(
            f"{question} has no response to edit, since none of its samples had the outcome that "
            "--base asked for; the run has only the rollouts from its start"
        )
    if question is None and len(found) == 1:
        [question] = found
    if question is None or question not in found:
        raise FpaError(f"name the question to edit with --question: one of {some(list(found))}")
    return parts[question], found[question]


def _parted(run: Run, outcome: Outcome) -> tuple[Outcome, dict[str, One]]:
    """The outcomes that the run was collected with, and the others."""
    if outcome is None:
        return outcome, {}
    stored, named = run.manifest.settings["outcome"], by_name(outcome)
    if isinstance(stored, Mapping):
        own = {name: named.pop(name) for name in stored if name in named}
        return own or None, named
    for name, each in named.items():
        if name == ANSWER or Outcomes(each).described == stored:
            return named.pop(name), named
    return None, named
