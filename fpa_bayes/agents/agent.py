"""What an agent is asked, and what it gives back."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from fpa_bayes.data.turns import TurnEdit


@dataclass(frozen=True)
class Recording:
    """An episode under study, with its `outcome` if that is known. One alone has no `id`.

    No message before the `start` is a turn. The results of the `varying` turns are known to vary.
    Several outcomes are given by name, here and in each `Episode`, and the first is the chosen one.
    """

    id: str
    messages: Sequence[Any]
    outcome: Any = None
    columns: Mapping[str, Any] = field(default_factory=dict)
    start: int = 0
    varying: Collection[int] = ()


class Tab(Protocol):
    """An agent that sees each call to a model keeps to the budget by asking here first."""

    def hold(self, read: int, written: int) -> bool:
        """Set so many tokens aside. False means "ask again soon". It may raise `Unpaid`."""

    def settle(self, held: tuple[int, int], used: tuple[int, int, int]) -> None:
        """The call has ended, and `used` so many tokens read, written, and cached."""


@dataclass(frozen=True)
class Request:
    """Keep `position` turns of the `episode`. The `prefix` is a copy of them, after any `edit`.

    With `redraw`, the last of them keeps only its action, and its tools give new results.
    """

    episode: str
    position: int
    prefix: list[Any]
    seed: int
    columns: Mapping[str, Any] = field(default_factory=dict)
    edit: TurnEdit | None = None
    redraw: bool = False
    tab: Tab | None = None


@dataclass(frozen=True)
class Episode:
    """A finished episode, as an agent's function returns it to `collect`.

    Parameters
    ----------
    outcome : str, bool, int, float or None
        How it ended. A float is a number, and anything else is a label. Give None if a judge or
        another function is to decide.
    messages : list, optional
        The whole episode, or only what follows the prefix. Judges and reports need them.
    input_tokens, output_tokens : int, optional
        What all of its calls to the model read and wrote. Without them, a budget counts rollouts.
    cut_off : bool
        A limit on turns, tokens or time ended it, so its outcome is unknown.
    cached_tokens : int
        How many of the input tokens were read from the provider's cache.
    log : str, optional
        Where its own log is.

    Examples
    --------
    >>> episode = fpa.Episode("solved", input_tokens=5200, output_tokens=310)
    """

    outcome: Any = None
    messages: Sequence[Any] | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cut_off: bool = False
    cached_tokens: int = 0
    log: str | None = None


@dataclass(frozen=True)
class Replayed(Episode):
    """It `is_alike` if its first new results are the recorded ones, but for times and ids."""

    is_alike: bool = False


class Failed(Exception):
    """A try that gave no outcome, and may yet have been billed."""

    def __init__(
        self,
        reason: str = "",
        *,
        input_tokens: int = 0,
        output_tokens: int = 0,
        log: str | None = None,
    ) -> None:
        super().__init__(reason)
        self.billed = Episode(None, None, input_tokens, output_tokens, log=log)


class Unpaid(Failed):
    """The budget ended before the episode did."""


class Diverged(Failed):
    """Raise this in an agent's function when the environment did not come back as recorded.

    The try is noted, is not counted, and is made again with another seed. Raise it only while
    restoring the prefix: to discard a rollout for what the model went on to do biases the curve.

    Parameters
    ----------
    reason : str
        What differed.
    turn : int, optional
        The turn, from 1, whose result differed.
    input_tokens, output_tokens : int
        What the try was billed for, if anything.

    Examples
    --------
    >>> error = fpa.Diverged("the check passed, and had failed", turn=3)
    """

    def __init__(
        self,
        reason: str = "",
        turn: int | None = None,
        *,
        input_tokens: int = 0,
        output_tokens: int = 0,
    ) -> None:
        super().__init__(reason, input_tokens=input_tokens, output_tokens=output_tokens)
        self.turn = None if turn is None else int(turn)


class Agent(Protocol):
    """Finishes `slots` episodes at once. One that raises gets so many `attempts`.

    A run's settings hold `described`.
    """

    described: str
    slots: int
    attempts: int
    can_redraw: bool

    def start(self, folder: Path, resources: ExitStack) -> None:
        """Get ready, for a run in this folder. It is called only if there is work."""

    def finish(self, request: Request) -> Episode:
        """Each call has a thread to itself. An `FpaError` stops the run."""
