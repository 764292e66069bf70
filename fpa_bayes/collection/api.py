"""`collect`: from a prompt and a model, or an episode and its agent, to a folder of rollouts."""

import math
import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fpa_bayes.collection.budget.amounts import goal_of, standing_goal
from fpa_bayes.collection.budget.goal import Goal
from fpa_bayes.collection.episodes.continuer import AgentContinuer
from fpa_bayes.collection.episodes.source import episodes_of
from fpa_bayes.collection.episodes.tries import redraws
from fpa_bayes.collection.opening import opened, opened_episodes
from fpa_bayes.collection.options import CollectOptions, takes_options
from fpa_bayes.collection.questions.conditions import described
from fpa_bayes.collection.questions.question import Question, load_questions
from fpa_bayes.collection.rollouts.designs import DEFAULT_SAMPLES, EvenPlan
from fpa_bayes.collection.rollouts.preflight import Estimate
from fpa_bayes.collection.setup import Setup
from fpa_bayes.data.prices import Price, amount_of
from fpa_bayes.data.schema import Data
from fpa_bayes.errors import FpaError
from fpa_bayes.io.runs.datasets import as_loaded, datasets
from fpa_bayes.io.runs.run import Part, Run, shard_folder


@takes_options
def collect(prompt: Any = None, **options: Any) -> Data | Estimate | None:
    """Collect rollouts into the folder `out`, or resume doing so.

    Parameters
    ----------
    {options}

    Returns
    -------
    xarray.Dataset or xarray.DataTree
        The run as `load` gives it, or None with ``load=False``. A dry run returns its estimate.

    Examples
    --------
    >>> data = fpa.collect("What is 17 × 23?", outcome="math", model="NAME")  # doctest: +SKIP
    """
    given = CollectOptions.of(prompt=prompt, **options)
    episodes, ending = episodes_of(given), {}
    questions: list[Any] = episodes[0] if episodes else _questions(given)
    if not episodes and given.budget is not None and amount_of(given.budget)[1] == "rollouts":
        raise FpaError("only an agent's budget can count rollouts; give tokens, money or samples")
    part = _part(given.shard, len(questions))
    own = questions[part.number - 1 :: part.of] if part else questions
    plan = _plan(given, shard_folder(given.out.expanduser(), part), len(own) / len(questions))
    cap = plan.budget if isinstance(plan, Goal) and plan.price else None
    setup = Setup.of_episodes(given, *episodes) if episodes else Setup.asked(given, questions)
    goal = plan if isinstance(plan, Goal) else None
    keeps = given.load or given.price is not None or goal is not None or setup.is_searching
    run = (
        opened_episodes(setup, part, own, cap)
        if episodes
        else opened(setup, part, own, keeps, cap, goal)
    )
    with run as (collector, source):
        ordered = collector.ledger.ordered
        if given.budget is not None:
            setup.till.allowance = math.inf
        elif cap is None and not given.dry_run:
            collector.approve(collector.lengthening(), "going on with {:,} cut-off rollouts")
        if isinstance(plan, Goal):
            # Imported here so that an even run does not wait for the models.
            from fpa_bayes.collection.budget.live import LiveSupply
            from fpa_bayes.collection.episodes.supply import EpisodeSupply

            if isinstance(source, AgentContinuer):
                supply: LiveSupply = EpisodeSupply(collector, plan, setup, source.spending)
            else:
                supply = LiveSupply(collector, plan, setup)
            if given.dry_run:
                return supply.preflight()
            ending = {"stopped_by": supply.collect().reason}
        else:
            lots = plan.lots(collector.shard, setup)
            if given.dry_run:
                return collector.preflight(lots, check=given.check)
            if lots or (setup.till.is_paid and collector.ledger.missing(ordered)):
                collector.approve(collector.preflight(lots, check=given.check))
            collector.order(lots, asdict(plan))
            if setup.agent and (lots := redraws(collector.shard, setup, plan.samples)):
                collector.order(lots)
        collector.tell_unfinished()
        if not given.load:
            return None
        data = as_loaded(datasets(collector.shard), setup.run.manifest, [collector.shard.bill])
    data.attrs |= ending
    return data


def _plan(given: CollectOptions, folder: Path, share: float) -> EvenPlan | Goal:
    """For the shard in `folder`, which has this `share` of the questions."""
    Price.of(given.price)
    is_even = given.samples is not None or given.every != 1 or given.positions is not None
    aim = {"top": given.top, "min_size": given.min_size, "prior": given.prior}
    has_no_amount = given.budget is None and given.precision is None
    if has_no_amount and not is_even and (goal := standing_goal(given.price, folder, **aim)):
        return goal
    if has_no_amount and given.top is None and given.min_size is None:
        if given.prior is not None:
            raise FpaError(
                "a prior plans a budget or a precision; give one, or fit under the prior"
            )
        if given.positions and given.every > 1:
            raise FpaError("give either positions or every, not both")
        return EvenPlan(given.samples or DEFAULT_SAMPLES, given.every, given.positions or ())
    if is_even:
        raise FpaError(
            "a budget or precision picks the rollouts itself, as top does, so it can't go with "
            "samples, every or positions; drop those, or run them afterwards on the same folder"
        )
    goal = goal_of(given.budget, given.precision, given.price, folder, **aim)
    return goal.with_budget(lambda whole: whole * share)


def _questions(given: CollectOptions) -> list[Question]:
    prompt, run = given.prompt, Run.at(given.out.expanduser())
    wordings = [each.get("prompt") for each in described(given.conditions).values()]
    if prompt is None and given.questions is None:
        prompt = next(iter(wordings), None)
    names = ("tools", "choices", "answer", "base_path", "force")
    fields = {name: getattr(given, name) for name in names}
    begun = run.manifest.questions_digest if run else None
    has_outcome = given.outcome is not None
    return load_questions(
        prompt, given.questions, fields, given.answers_are, given.seed, wordings, begun, has_outcome
    )


def _part(shard: Any, questions: int) -> Part | None:
    if shard is None:
        return None
    written = "/".join(map(str, shard)) if isinstance(shard, tuple | list) else str(shard)
    parts = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", written)
    if not parts or not 1 <= int(parts[1]) <= int(parts[2]):
        raise FpaError(f"the shard is {written!r}; it must be I/N with I from 1 to N, such as 1/4")
    if int(parts[2]) > questions:
        raise FpaError(f"{parts[2]} shards are more than there are questions ({questions})")
    return Part(int(parts[1]), int(parts[2]))
