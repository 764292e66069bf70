"""The collector works with anything that continues a prefix, and not only with an engine."""

import random
from contextlib import ExitStack

import pytest

import fpa_bayes as fpa
from fpa_bayes.collection.options import CollectOptions
from fpa_bayes.collection.questions.question import load_questions
from fpa_bayes.collection.rollouts.collector import Collector
from fpa_bayes.collection.rollouts.continuer import Job
from fpa_bayes.collection.rollouts.designs import EvenPlan
from fpa_bayes.collection.rollouts.dispatcher import Dispatcher
from fpa_bayes.collection.setup import Setup
from fpa_bayes.data.keys import Key
from fpa_bayes.engines.threads import side_by_side
from fpa_bayes.engines.till import Till
from fpa_bayes.io.runs.journal import Rollout, RolloutId
from fpa_bayes.io.runs.records import Branch, Position, PreparedQuestion
from fpa_bayes.io.runs.writing import ShardWriter

TRUTH = {0: 0.2, 6: 0.9}


class Scripted:
    slots = 4

    def __init__(self, fails_at=None):
        self.fails_at, self.begun = fails_at, []

    def finish(self, job):
        self.begun.append(job.key)
        if job.key.index_in_branch == self.fails_at:
            raise OSError("gone")
        wins = random.Random(str(job.key)).random() < TRUTH[job.key.position]
        return Rollout(job.key, 3, "stop", " won" if wins else " lost", prompt_length=5)

    def work(self, jobs, keep):
        yield from map(keep, side_by_side(self.finish, jobs, self.slots))

    def can_go_longer(self, question):
        return False


def test_a_script_fills_a_run_that_loads_like_any_other(out):
    given = CollectOptions(model="script", outcome=lambda text: text.split()[-1], out=out)
    setup, script = Setup.asked(given, load_questions("Play.", None, {})), Scripted()
    question = PreparedQuestion(
        key=Key(),
        question="Play.",
        choices=(),
        outcomes=(),
        correct_answer=None,
        opening="",
        prompt_token_ids=(),
        max_tokens=100,
        base_response="Open. Close. won",
        base_finish_reason="supplied",
        base_answer="won",
        grid=[Position(position=at, branches=[Branch(is_base=True)]) for at in TRUTH],
    )
    with ExitStack() as resources:
        shard = ShardWriter(setup.run, None, resources)
        shard.update([question])
        collector = Collector(shard, setup, lambda name: script, resources)
        lots = EvenPlan(400).lots(shard, setup)
        assert collector.preflight(lots).tokens == 3 * 800
        collector.order(lots)
    curve = fpa.outcome_curve(fpa.load(out)).sel(outcome="won")
    assert curve.values.tolist() == pytest.approx(list(TRUTH.values()), abs=0.06)
    assert len(script.begun) == len(set(script.begun)) == 800


def test_when_one_fails_the_others_keep_what_they_have_under_way():
    kept, sound, failing = [], Scripted(), Scripted(fails_at=5)
    dispatcher = Dispatcher(Till(), kept.append)
    for name, script in {"a": sound, "b": failing}.items():
        dispatcher.add(script, [Job(RolloutId(name, 0, 0, index)) for index in range(1000)])
    with pytest.raises(OSError, match="gone"):
        dispatcher.run()
    assert 5 <= len(sound.begun) < 1000
    assert {each.key for each in kept} == {*sound.begun, *failing.begun} - {("b", 0, 0, 5)}
