from contextlib import ExitStack

import pytest

from fpa_bayes.engines import connection
from fpa_bayes.engines.choosing import EngineChoice


@pytest.fixture
def waits(monkeypatch):
    """The waits between retries, which are noted and not sat through."""
    noted = []
    monkeypatch.setattr(connection.Connection, "_wait", lambda _, seconds: noted.append(seconds))
    return noted


@pytest.fixture
def start(waits):
    """Start the engine for mock servers or URLs."""
    with ExitStack() as resources:

        def started(*servers, engine=None, model="toy", in_flight=8, timeout=60, **options):
            urls = tuple(getattr(server, "url", server) for server in servers)
            return EngineChoice(engine, urls, options, in_flight, timeout).start(model, resources)

        yield started
