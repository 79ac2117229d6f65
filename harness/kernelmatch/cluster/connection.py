"""Connects to a Dask scheduler, lists its workers, and checks that they have this kernelmatch."""

import re
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from pkgutil import resolve_name
from typing import Any, TypeVar

import distributed

from kernelmatch.cluster.version import FULL_VERSION
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.text import one_line

_R = TypeVar("_R")

TIMEOUT_SECONDS = 5
_MAX_NAME_LENGTH = 60
_MAX_ERROR_LENGTH = 200


@contextmanager
def connect(scheduler: object) -> Iterator[Any]:
    """Yield a Dask client for an address. If given a client, yield that and leave it open."""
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
    open_client = partial(
        distributed.Client, scheduler.rstrip("/"), timeout=TIMEOUT_SECONDS, set_as_default=False
    )
    try:
        client = call_with_timeout(open_client, TIMEOUT_SECONDS + 1)
    except Exception as error:
        raise KernelmatchError(
            f"cannot reach a Dask scheduler at {scheduler} ({describe_dask_error(error)}); "
            "check the address, and that `dask scheduler` is running there"
        ) from None
    try:
        yield client
    finally:
        with suppress(Exception):  # The scheduler may be gone.
            client.close(timeout=TIMEOUT_SECONDS)


def call_with_timeout(function: Callable[[], _R], seconds: float) -> _R:
    """Call `function` on a daemon thread, and raise TimeoutError if it takes too long.

    Dask's own timeouts do not apply to a port that is open but silent, such as a web server's.
    """
    future: Future[_R] = Future()

    def call() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return future.result(seconds)


def list_workers(client: Any) -> dict[str, str]:
    """Return each Dask worker's address, by a name that is safe to use as a file name."""
    try:
        with suppress(TimeoutError):  # The lack of a worker is reported below.
            client.wait_for_workers(1, timeout=TIMEOUT_SECONDS)
        workers = client.scheduler_info(n_workers=-1)["workers"]
        names = {address: str(info["name"]) for address, info in workers.items()}
        _require_same_version(client, names)
    except OSError as error:
        raise KernelmatchError(
            f"lost the scheduler ({describe_dask_error(error)}); start it again"
        ) from None
    if not names:
        raise KernelmatchError(
            "the scheduler has no worker; on each machine, start one for each card: "
            f"dask worker {client.scheduler.address} --nthreads 1"
        )
    return assign_file_names(names)


def assign_file_names(names_by_address: dict[str, str]) -> dict[str, str]:
    """Return the addresses by distinct file names, which are made from the workers' names."""
    addresses: dict[str, str] = {}
    for name, address in sorted((name, address) for address, name in names_by_address.items()):
        # Dask names an unnamed worker after its address, which must stay out of shared files.
        stem = "" if name == address else re.sub(r"[^\w.-]+", "-", name)
        stem = stem[:_MAX_NAME_LENGTH].strip(".-") or "worker"
        if stem.isdecimal():
            stem = f"worker-{stem}"
        taken = {file_name.casefold() for file_name in addresses}
        file_name, number = stem, 1
        while file_name.casefold() in taken:
            number += 1
            file_name = f"{stem}-{number}"
        addresses[file_name] = address
    return addresses


def _require_same_version(client: Any, names_by_address: dict[str, str]) -> None:
    def look_up(name: str, addresses: list[str]) -> Any:
        # A worker may have no kernelmatch, so the function that it runs is the standard library's.
        return client.run(resolve_name, name, workers=addresses, on_error="return")

    versions = look_up("kernelmatch.cluster.version:FULL_VERSION", list(names_by_address))
    for address, version in versions.items():
        name = names_by_address[address]
        if isinstance(version, OSError):
            raise KernelmatchError(
                f"worker {name} does not answer the scheduler ({describe_dask_error(version)}); "
                "open its port to the scheduler, or stop it"
            )
        if not isinstance(version, str):
            release = look_up("kernelmatch:__version__", [address])[address]
            installed = f"kernelmatch {release}" if isinstance(release, str) else "no kernelmatch"
            version = f"{installed} ({describe_dask_error(version)})"
        if version != FULL_VERSION:
            raise KernelmatchError(
                f"worker {name} has {version}, and this is {FULL_VERSION}; "
                "install the same on both, and restart the worker"
            )


def describe_dask_error(error: BaseException) -> str:
    """Return one short line for one of Dask's errors, some of which have no message."""
    message = re.sub(r"^in <.*?>: ", "", one_line(str(error)))[:_MAX_ERROR_LENGTH]
    return message or ("no answer" if isinstance(error, TimeoutError) else type(error).__name__)
