"""The client's end of a scheduler, and of each of its workers."""

import operator
import pickle
import re
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pkgutil import resolve_name
from typing import Any

import distributed

from kernelmatch.cluster.version import BUILD
from kernelmatch.cluster.visit import LOOK_SECONDS, LostError, News, begin, perform
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.interruptible_wait import slices
from kernelmatch.core.text import one_line

CONNECT_SECONDS = 5
_LONGEST_NAME = 60


class StoppedError(Exception):
    """The command is ending."""


class _Client(distributed.Client):  # type: ignore[misc]
    def __del__(self) -> None:
        """Dask's, in a client that failed to start, waits out a timeout and prints a traceback."""


@contextmanager
def connected(scheduler: object) -> Iterator[Any]:
    """A client that the user gave stays open."""
    if isinstance(scheduler, distributed.Client):
        if scheduler.asynchronous or scheduler.status != "running":
            raise KernelmatchError("that Dask client is closed or asynchronous; give an open one")
        yield scheduler
        return
    # Given no address, Dask would start a cluster of its own.
    if not (isinstance(scheduler, str) and re.fullmatch(r"\S+:\d+/?", scheduler)):
        raise KernelmatchError(
            f"{scheduler!r} is no scheduler; give its address with the port, as tcp://HOST:8786, "
            "or from Python a distributed.Client"
        )
    try:
        client = _client_of(scheduler.rstrip("/"))
    except Exception as error:
        raise KernelmatchError(
            f"cannot reach a Dask scheduler at {scheduler} ({_cause(error)}); "
            "check the address, and that `dask scheduler` is running there"
        ) from None
    try:
        yield client
    finally:
        with suppress(Exception):  # The scheduler may be gone.
            client.close(timeout=CONNECT_SECONDS)


def _client_of(address: str) -> Any:
    """Dask's time limit does not hold where a port is open but silent, as a web server's is."""
    made: Future[Any] = Future()

    def connect() -> None:
        try:
            made.set_result(_Client(address, timeout=CONNECT_SECONDS, set_as_default=False))
        except Exception as error:
            made.set_exception(error)

    threading.Thread(target=connect, daemon=True).start()
    return made.result(CONNECT_SECONDS + 1)


def workers_of(client: Any) -> dict[str, str]:
    """The address of each, by a name that is safe as a file's."""
    try:
        for seconds in slices(CONNECT_SECONDS):
            if client.nthreads():
                break
            time.sleep(seconds)
        found = client.scheduler_info(n_workers=-1)["workers"]
        given = {address: str(facts["name"]) for address, facts in found.items()}
        _require_same_build(client, given)
    except OSError as error:
        raise KernelmatchError(f"lost the scheduler ({_cause(error)}); start it again") from None
    if not given:
        raise KernelmatchError(
            "the scheduler has no worker; on each machine, start one for each card: "
            f"dask worker {client.scheduler.address} --nthreads 1"
        )
    return file_names(given)


def file_names(given: dict[str, str]) -> dict[str, str]:
    """A worker that nobody named goes by its address, which is not for files that get shared."""
    named: dict[str, str] = {}
    for address, name in sorted(given.items(), key=lambda each: (each[1], each[0])):
        stem = re.sub(r"[^\w.-]+", "-", "" if name == address else name)
        stem = stem[:_LONGEST_NAME].strip(".-") or "worker"
        if stem.isdecimal():
            stem = f"worker-{stem}"
        taken = {each.casefold() for each in named}
        choices = (stem, *(f"{stem}-{number}" for number in range(2, len(given) + 1)))
        named[next(each for each in choices if each.casefold() not in taken)] = address
    return named


def _require_same_build(client: Any, names: dict[str, str]) -> None:
    """Only the standard library is sure to be there, so it does the asking."""

    def ask(name: str, addresses: list[str]) -> Any:
        return client.run(resolve_name, name, workers=addresses, on_error="return")

    for address, build in ask("kernelmatch.cluster.version:BUILD", list(names)).items():
        if isinstance(build, OSError):
            raise KernelmatchError(
                f"worker {names[address]} does not answer the scheduler ({_cause(build)}); "
                "open its port to the scheduler, or stop it"
            )
        if not isinstance(build, str):
            version = ask("kernelmatch:__version__", [address])[address]
            has = f"kernelmatch {version}" if isinstance(version, str) else "no kernelmatch"
            build = f"{has} ({_cause(build)})"
        if build != BUILD:
            raise KernelmatchError(
                f"worker {names[address]} has {build}, and this is {BUILD}; "
                "install the same on both, and restart the worker"
            )


class Remote:
    """Every task is tied to the one worker: Dask would retry it on any kind of device."""

    def __init__(self, client: Any, address: str, stopping: threading.Event) -> None:
        self._client, self._address, self._stopping = client, address, stopping
        self._name = f"kernelmatch-{uuid.uuid4().hex}"
        self._post: Any = None
        self._held: list[Any] = []

    def begin(self) -> None:
        with _losing():
            self._post = distributed.Queue(self._name, self._client)
            self._held += [
                self._submit("entry", resolve_name, f"{perform.__module__}:{perform.__name__}"),
                ticket := self._submit("ticket", int),
            ]
        self._wait_for(ticket, lambda news: None)
        self.call(begin, ticket.key)

    def call(
        self,
        method: Callable[..., Any],
        *arguments: Any,
        on_news: Callable[[News], None] = lambda news: None,
    ) -> Any:
        """A method of the worker's `Visit`. Raises LostError, StoppedError or KernelmatchError."""
        if self._stopping.is_set():
            raise StoppedError
        request = pickle.dumps((method, arguments))
        with _losing():
            task = self._submit(method.__name__, operator.call, self._held[0], self._name, request)
        self._held.append(task)
        self._wait_for(task, on_news)
        with _losing():
            outcome = pickle.loads(self._held.pop().result(CONNECT_SECONDS))
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def end(self) -> None:
        """The worker then stops what it is doing for us, and deletes our files."""
        with suppress(LostError), _losing():
            self._client.cancel(self._held)
            if self._post:
                self._post.close()
        self._held = []

    def _submit(self, what: str, function: Callable[..., Any], *arguments: Any) -> Any:
        key = f"kernelmatch-{what}-{uuid.uuid4().hex}"
        where = {"workers": [self._address], "allow_other_workers": False}
        return self._client.submit(function, *arguments, key=key, **where)

    def _wait_for(self, task: Any, on_news: Callable[[News], None]) -> None:
        ended = threading.Event()
        task.add_done_callback(lambda _: ended.set())
        while True:
            is_done, is_stopping = ended.wait(LOOK_SECONDS), self._stopping.is_set()
            with _losing("the scheduler does not answer: "):
                is_there = self._address in self._client.nthreads()
                letters = self._post.get(batch=True)
            for each in letters:
                on_news(pickle.loads(each))
            if is_stopping:
                raise StoppedError
            if not is_there:
                raise LostError("it left the cluster")
            if is_done:
                return


@contextmanager
def _losing(lead: str = "") -> Iterator[None]:
    """Dask has many errors for a broken connection, and few share a base."""
    try:
        yield
    except Exception as error:
        # It goes into run files, which name no host.
        raise LostError(lead + re.sub(r"( to)? \w+://\S+", "", _cause(error))) from None


def _cause(error: BaseException) -> str:
    words = re.sub(r"^in <.*?>: ", "", one_line(str(error)))[:200]
    return words or ("no answer" if isinstance(error, TimeoutError) else type(error).__name__)
