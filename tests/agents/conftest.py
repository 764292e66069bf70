import pytest

import fpa_bayes as fpa
from tests.agents import vault


@pytest.fixture
def collect(tmp_path):
    def run(agent=vault.finish, transcript=vault.TRANSCRIPT, out="run", **options):
        return fpa.collect(transcript=transcript, agent=agent, out=tmp_path / out, **options)

    return run
