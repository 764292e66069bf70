"""Run the policy against a supply of rollouts, live or recorded."""

import warnings
from typing import Protocol

import xarray as xr

from fpa_bayes.collection.budget.goal import Goal, Reason, Stop
from fpa_bayes.collection.budget.planners import ToPrecision
from fpa_bayes.collection.budget.policy import Policy
from fpa_bayes.collection.budget.tally import Tally
from fpa_bayes.data.modelled import as_modelled
from fpa_bayes.errors import FpaWarning, require_whole


class Supply(Protocol):
    def tallies(self) -> list[Tally]:
        """Each question as it stands."""

    def used(self) -> tuple[int, int]:
        """The tokens read and generated so far."""

    def serve(self, policy: Policy) -> None:
        """Get the rollouts that the policy asks for, until it asks for no more."""


def policy_for(supply: Supply, goal: Goal, seed: int) -> Policy:
    require_whole("seed", seed, least=0)
    read, generated = supply.used()
    return Policy(supply.tallies(), goal, seed, generated + goal.input_share * read)


def spend(supply: Supply, goal: Goal, seed: int) -> Stop:
    supply.serve(policy := policy_for(supply, goal, seed))
    reason: Reason = "budget" if policy.is_spent else "rollouts"
    widest = None
    if goal.precision is not None:
        # The running tally may order or pool labels unlike `fit`, so a fresh one has the last word.
        while policy.sent and not policy.is_spent:
            supply.serve(policy := policy_for(supply, goal, seed))
        widest = max(p.widest() for p in policy.planners if isinstance(p, ToPrecision))
        reason = "cap" if policy.is_spent else "rollouts"
        reason = "precision" if widest <= goal.precision else reason
    read, generated = supply.used()
    return Stop(reason, generated, widest, goal.price.cost(read, generated) if goal.price else None)


def quietly_modelled(data: xr.Dataset) -> xr.Dataset:
    """As `fit` will see it, which then says so itself if it pools outcomes."""
    with warnings.catch_warnings(action="ignore", category=FpaWarning):
        return as_modelled(data)
