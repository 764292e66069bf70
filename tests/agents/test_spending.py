"""Budgets, against the agent's own record of what it spent."""

import asyncio
import json
import random

import pytest

import fpa_bayes as fpa
from tests.agents import vault

PRICE = (3, 15, 0.3)
pytestmark = pytest.mark.filterwarnings("ignore:the budget had no room")


def recording(turns):
    return vault.OPENING + vault.messages_of([("look", "x" * 300)] * turns)


class Metered:
    """Each turn reads all before it, and a system prompt that the recording does not show."""

    def __init__(self, turns, spread=0.0, cached=0.0):
        self.turns, self.spread, self.cached = turns, spread, cached
        self.transcripts = {name: recording(count) for name, count in turns.items()}
        self.calls = self.tokens = self.money = self.running = self.most_running = 0

    def finish(self, prefix, seed, episode, position):
        left = range(position, self.turns[episode or next(iter(self.turns))])
        share = 1 - self.spread * random.Random(seed).random()
        read, written = int(share * sum(500 + 200 * turn for turn in left)), 50 * len(left)
        cached = int(self.cached * read)
        self.calls, self.tokens = self.calls + 1, self.tokens + read + written
        self.money += (3 * (read - cached) + 15 * written + 0.3 * cached) / 1e6
        return fpa.Episode("ab"[seed % 2], None, read, written, cached_tokens=cached)

    async def at_once(self, prefix, seed, episode, position):
        self.running += 1
        self.most_running = max(self.most_running, self.running)
        await asyncio.sleep(0.005)
        self.running -= 1
        return self.finish(prefix, seed, episode, position)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_mixed_episodes_use_most_of_a_budget_and_no_more(collect, seed):
    rng, is_async, is_money = random.Random(seed), seed % 2, seed // 2 % 2
    turns = rng.sample([rng.randint(2, 5), rng.randint(5, 12), rng.randint(20, 30)], 3)
    agent = Metered(
        dict(zip("abc", turns, strict=True)), rng.choice([0, 0.5]), rng.choice([0, 0.9])
    )
    amount = round(50_000 * 20 ** rng.random()) * (PRICE[0] if is_money else 1)
    plan = {"budget": f"${amount / 1e6}", "price": PRICE} if is_money else {"budget": amount}
    data = collect(agent.at_once if is_async else agent.finish, agent.transcripts, **plan)
    assert 0.75 * amount <= (1e6 * agent.money if is_money else agent.tokens) <= amount
    assert sum(each.sizes["rollout"] for each in data.children.values()) == agent.calls


@pytest.mark.slow
def test_an_episode_that_is_too_dear_is_named_and_waits_for_a_higher_budget(collect, tmp_path):
    agent = Metered({"long": 40, "short": 3})
    with pytest.warns(fpa.FpaWarning, match="no room for a rollout of .?long"):
        data = collect(agent.at_once, agent.transcripts, budget=12_000)
    assert 9_000 < agent.tokens <= 12_000 and data.attrs["stopped_by"] == "budget"
    assert fpa.load(tmp_path / "run")["short"].dataset.equals(data["short"].dataset)
    data = collect(agent.at_once, agent.transcripts, budget=5_000_000)
    assert agent.tokens <= 5_000_000 and data["long"]["rollout_position"].min() == 0
    assert agent.most_running > 1


@pytest.mark.slow
@pytest.mark.parametrize("budget", [20_000, 30_000])
def test_costs_that_belie_the_recording_are_learnt_before_many_calls_begin(collect, budget):
    spent = []

    async def finish(prefix, seed, position):
        await asyncio.sleep(0.005)
        spent.append(1000 * (1, 3, 9, 9, 9, 9, 0)[position])
        return fpa.Episode("ab"[seed % 2], input_tokens=spent[-1], output_tokens=0)

    collect(finish, recording(6), budget=budget)
    assert budget - 2 * 9000 < sum(spent) <= budget


@pytest.mark.slow
def test_cached_input_is_planned_at_its_own_price(collect):
    agent = Metered({"a": 6}, cached=0.9)
    expected = collect(agent.finish, agent.transcripts, samples=3, price=PRICE, dry_run=True)
    assert expected.cost == pytest.approx(agent.money)
    data = collect(agent.finish, agent.transcripts, budget="$1", price=PRICE)
    assert 0.9 < agent.money <= 1 and data.attrs["cost"] == pytest.approx(agent.money)


def test_a_price_that_is_given_later_knows_what_was_cached(collect):
    agent = Metered({"a": 3}, cached=0.9)
    collect(agent.finish, agent.transcripts, samples=2)
    data = collect(agent.finish, agent.transcripts, samples=2, price=PRICE)
    assert data.attrs["cost"] == pytest.approx(agent.money)


def test_cached_tokens_that_were_counted_apart_are_billed_too(collect):
    episode = fpa.Episode("a", input_tokens=10, output_tokens=5, cached_tokens=9000)
    data = collect(lambda prefix, seed: episode, samples=2, price=PRICE)
    assert json.loads(data.attrs["bill"])[0]["read"] == 10 * 9010
    assert data.attrs["cost"] == pytest.approx(10 * (3 * 10 + 15 * 5 + 0.3 * 9000) / 1e6)


@pytest.mark.slow
def test_an_edit_that_cannot_fit_is_refused_after_a_few_trials(collect, tmp_path):
    agent = Metered({"a": 6})
    collect(agent.at_once, recording(6), samples=2, price=PRICE)
    calls, budget = agent.calls, f"${agent.money + 0.55}"
    edit = {"after": 2, "text": "Stop.", "samples": 20}
    with pytest.raises(fpa.FpaError, match="too little for these 34 rollouts"):
        fpa.intervene(tmp_path / "run", agent=agent.at_once, budget=budget, **edit)
    assert agent.calls - calls == 4
    # The run had two of the untouched side, and the other 34 cost $0.59.
    fpa.intervene(tmp_path / "run", agent=agent.at_once, budget=f"${agent.money + 0.75}", **edit)
    assert agent.calls - calls == 38


@pytest.mark.slow
def test_a_budget_says_its_unit_and_may_be_given_in_rollouts(collect):
    agent = Metered({"a": 6})
    with pytest.warns(fpa.FpaWarning, match="taken for tokens.*'500 rollouts'"):
        collect(agent.finish, agent.transcripts, budget=500)
    data = collect(agent.finish, agent.transcripts, budget="100 rollouts", price=PRICE)
    assert 95 <= agent.calls <= 100 and data["a"].sizes["rollout"] == agent.calls
    with pytest.raises(fpa.FpaError, match="only an agent's budget"):
        fpa.collect("Why?", budget="100 rollouts")
