import time
import uuid

import fpa_bayes as fpa
from fpa_bayes.data.same_action import same_action
from tests.agents import vault


def test_only_a_result_that_differs_in_more_than_times_and_ids_is_another(tmp_path):
    def turn(verdict="PASS", owner=48213, at=None):
        result = f"{verdict} for id={owner} at {at or time.time_ns()}, job {uuid.uuid4()}"
        return vault.messages_of([("check", result)])

    kinds = iter([{}] * 7 + [{"verdict": "FAIL"}] * 2 + [{"owner": 99107}])

    def finish(prefix, seed):
        return fpa.Episode("done", prefix + ([] if prefix[1:] else turn(**next(kinds))))

    transcript = [{"role": "user", "content": "You are 48213."}, *turn(at=1_741_210_595)]
    data = fpa.collect(transcript=transcript, agent=finish, samples=10, out=tmp_path / "run")
    assert same_action(data)[0].sum(1).tolist() == [7, 3]
