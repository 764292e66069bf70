"""The episodes of an Inspect log, and its task as their agent. Importing this imports Inspect."""

from collections.abc import Mapping, Sequence

from fpa_bayes.agents.agent import Agent, Recording
from fpa_bayes.collection.options import CollectOptions
from fpa_bayes.errors import FpaError

try:
    from fpa_bayes.agents.inspect import logs
    from fpa_bayes.agents.inspect.agent import InspectAgent
    from fpa_bayes.agents.inspect.rebuilding import Rebuilder
except ImportError as error:
    raise FpaError(f'to study a log, pip install "fpa-bayes[inspect]" ({error})') from error


def logged_episodes(given: CollectOptions) -> tuple[list[Recording], Agent | None]:
    """Without an agent, if the user has given a function of their own."""
    log = logs.opened(given.inspect)
    recorded = logs.picked(log, given.sample_id, given.epoch, given.score)
    if len(recorded) == 1:
        recorded = dict.fromkeys([""], *recorded.values())
    scorers, source = logs.scorers_in(recorded), {"log": log.location, "ignore": given.ignore}
    # A function of the user's gives one outcome, which stands for the first scorer's.
    scorers = scorers[:1] if given.agent else scorers
    recordings = [each.as_recording(name, scorers, source) for name, each in recorded.items()]
    return recordings, None if given.agent else _agent(given, log, recorded, given.ignore)


def stored_agent(given: CollectOptions, recordings: Sequence[Recording]) -> Agent:
    """For a stored run. Its folder has no more say than a log in what runs, or is contacted."""
    source = recordings[0].columns["inspect"]
    if given.inspect is None and "://" in source["log"]:
        raise FpaError(f"give the run's log again with --inspect; it was {source['log']}")
    log, recorded = logs.opened(given.inspect or source["log"]), {}
    for each in recordings:
        place = [str(each.columns["sample_id"])], [each.columns["epoch"]]
        (recorded[each.id],) = logs.picked(log, *place, ()).values()
        if recorded[each.id].as_recording("", (), {}).messages != each.messages:
            raise FpaError(f"{log.location} is not the log that this run was collected from")
    return _agent(given, log, recorded, given.ignore or source["ignore"])


def _agent(
    given: CollectOptions,
    log: logs.EvalLog,
    recorded: Mapping[str, logs.Recorded],
    ignore: Sequence[str],
) -> Agent:
    if len(given.server) > 1:
        raise FpaError("Inspect takes one server, and several were given")
    server = next(iter(given.server), None)
    rebuilder = Rebuilder(log, given.task, given.model, server, given.trust_log)
    return InspectAgent(rebuilder, recorded, ignore, given.in_flight)
