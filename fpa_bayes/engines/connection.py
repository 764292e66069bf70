"""HTTP to one or more servers: retries, failing over, and requests side by side."""

import os
import queue
import threading
from collections.abc import Callable, Generator, Iterable, Sequence
from itertools import count
from typing import Any

import httpx
import tenacity

from fpa_bayes.engines.base import ready
from fpa_bayes.errors import FpaError

KEY_VARIABLE = "VLLM_API_KEY"
ATTEMPTS = 9
FIRST_WAIT_SECONDS = 0.5
_LONGEST_WAIT_SECONDS = 30.0
_CONNECT_SECONDS = 10.0
_TRANSIENT_STATUS = (408, 409, 425, 429)


class _TransientError(Exception):
    pass


class Server:
    """An address. Its `name` is safe to print: no user, password, path or query."""

    def __init__(self, address: str) -> None:
        try:
            self._url = httpx.URL(address.strip() if "://" in address else f"http://{address}")
            usable = self._url.scheme in ("http", "https") and self._url.host
        except httpx.InvalidURL:
            usable = False
        if not usable:
            raise FpaError("a server's address is not a URL such as http://localhost:8000")
        self.name = f"{self._url.scheme}://{self._url.netloc.decode()}"
        key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (key.isascii() and key.isprintable()):
            raise FpaError(f"{KEY_VARIABLE} has a character that a key cannot have")
        self.headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._secrets = [key, self._url.password, self._url.username, *self._url.params.values()]

    def url(self, route: str) -> httpx.URL:
        root = self._url.path.rstrip("/").removesuffix("/completions").removesuffix("/v1")
        return self._url.copy_with(path=root + route)

    def quote(self, text: str) -> str:
        """A server's words, which may echo a secret, made safe to print."""
        for secret in filter(None, self._secrets):
            text = text.replace(secret, "…")
        return repr(text[:300])


class Connection:
    def __init__(self, addresses: Sequence[str], timeout: float) -> None:
        self.servers = [Server(address) for address in addresses]
        self._timeout = httpx.Timeout(timeout, connect=min(timeout, _CONNECT_SECONDS))
        self._tls = httpx.create_ssl_context()
        # A client for each request under way: one pool of hundreds is slow to search.
        self._idle: list[queue.SimpleQueue[httpx.Client]] = [queue.SimpleQueue() for _ in addresses]
        self._busy = [0] * len(addresses)
        self._turn = count()
        self._lock = threading.Lock()
        self._closed = threading.Event()

    def call(self, route: str, body: Any = None, *, only: int | None = None) -> Any:
        """The JSON reply to a POST of `body`, or to a GET. A retry goes to another server.

        With `only`, that one server is asked, and given up on sooner.
        """
        tried: list[int] = []
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_TransientError),
            stop=tenacity.stop_after_attempt(ATTEMPTS if only is None else 4)
            | tenacity.stop_when_event_set(self._closed),
            wait=tenacity.wait_exponential(FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS)
            + tenacity.wait_random(0, FIRST_WAIT_SECONDS),
            reraise=True,
        )
        try:
            return retrying(self._call_once, route, body, tried, only)
        except _TransientError as error:
            raise FpaError(
                f"{error}, after {len(tried)} tries. When the server is well, run the same "
                "command; it resumes where it stopped"
            ) from None

    def close(self) -> None:
        self._closed.set()
        for idle in self._idle:
            while not idle.empty():
                idle.get().close()

    def _call_once(self, route: str, body: Any, tried: list[int], only: int | None) -> Any:
        with self._lock:
            first = next(self._turn)
            numbers = [(first + step) % len(self.servers) for step in range(len(self.servers))]
            best = min(numbers, key=lambda each: (tried.count(each), self._busy[each]))
            number = best if only is None else only
            self._busy[number] += 1
            idle = self._idle[number]
            client = None if idle.empty() else idle.get()
        tried.append(number)
        client = client or httpx.Client(timeout=self._timeout, verify=self._tls)
        try:
            return _exchange(client, self.servers[number], route, body)
        finally:
            with self._lock:
                self._busy[number] -= 1
            client.close() if self._closed.is_set() else idle.put(client)


def _exchange(client: httpx.Client, server: Server, route: str, body: Any) -> Any:
    method = "GET" if body is None else "POST"
    try:
        reply = client.request(method, server.url(route), json=body, headers=server.headers)
    except httpx.RequestError as error:
        cause = f"{type(error).__name__} {server.quote(str(error))}"
        raise _TransientError(f"{server.name} did not answer ({cause})") from None
    if reply.is_success:
        try:
            return reply.json()
        except ValueError:
            raise _TransientError(f"{server.name} answered {route} with no JSON") from None
    complaint = (
        f"{server.name} answered {route} with {reply.status_code} {server.quote(reply.text)}"
    )
    if reply.is_server_error or reply.status_code in _TRANSIENT_STATUS:
        raise _TransientError(complaint)
    if reply.status_code in (401, 403):
        raise FpaError(f"{server.name} refused the key; set {KEY_VARIABLE} to the server's key")
    if "chat template" in reply.text:
        complaint += "; for a model without one, pass --plain (chat=False in Python)"
    raise FpaError(complaint)


def side_by_side[A, B](
    work: Callable[[A], B], items: Iterable[A | None], most: int
) -> Generator[B]:
    """Results as they finish, with at most `most` under way.

    After a failure nothing new starts, and what is under way is delivered before it is raised.
    The threads are daemons, so Ctrl-C does not wait for a long rollout as an executor would.
    """
    results: queue.SimpleQueue[tuple[Any, Exception | None]] = queue.SimpleQueue()

    def run(item: A) -> None:
        try:
            results.put((work(item), None))
        except Exception as error:
            results.put((None, error))

    waiting, running, failure = iter(items), 0, None
    while True:
        for item in ready(waiting, 0 if failure else most - running):
            threading.Thread(target=run, args=(item,), daemon=True).start()
            running += 1
        if not running:
            break
        result, error = results.get()
        running -= 1
        failure = failure or error
        if not error:
            yield result
    if failure:
        raise failure
