"""One command's stay on a Dask worker. This file runs in that worker's own process."""

import os
import pickle
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, suppress
from queue import SimpleQueue
from typing import Any, NamedTuple

import dask.config
import distributed

from kernelmatch.cluster.job_bundle import FILES, Parcel
from kernelmatch.cluster.remote_runner import RUN_FILE, RemoteRunner
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.failure import WorkerError
from kernelmatch.core.workers.group import WorkerGroup
from kernelmatch.core.workers.worker import Worker

LOOK_SECONDS = 0.25

_visits: dict[str, "Visit"] = {}
_one_at_a_time = threading.Lock()
"""Whatever the worker's number of threads, and whoever else is using the cluster."""


class LostError(Exception):
    """The worker, or the way to it, is gone."""


class News(NamedTuple):
    lines: list[str]
    run_file: bytes
    """The share's, if it has changed. It holds every case that the lines tell of."""


def begin(name: str, ticket: str) -> None:
    _visits[name] = Visit(name, ticket)


def perform(name: str, request: bytes) -> bytes:
    """A Dask task. Both ways it is bytes, so that the scheduler needs no kernelmatch."""
    method, arguments = pickle.loads(request)
    try:
        with _one_at_a_time:
            if method is begin:
                begin(name, *arguments)
                return pickle.dumps(None)
            if name not in _visits:  # Dask retries a task where a worker has the same address.
                raise LostError("it was restarted")
            return pickle.dumps(method(_visits[name], *arguments))
    except (KernelmatchError, LostError) as error:
        return pickle.dumps(error)
    except KeyboardInterrupt:  # From a crew that has closed. It would end the Dask worker.
        return pickle.dumps(LostError("its work was cancelled"))


class Visit:
    """It lasts while the client holds its ticket, which Dask drops however the client ends."""

    def __init__(self, name: str, ticket: str) -> None:
        self._name, self._host = name, distributed.get_worker()
        self._crew = WorkerGroup()
        self._errand: Worker[RemoteRunner] | None = None
        threading.Thread(target=self._end_with, args=[ticket], daemon=True).start()

    def receive(self, parcel: Parcel) -> None:
        try:
            for name, piece in parcel:
                path = self._crew.folder / name
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("ab") as stream:
                    stream.write(piece)
        except OSError as error:
            raise KernelmatchError(
                f"cannot store the files that were sent: {error.strerror}; "
                "start the worker with TMPDIR on a larger disk"
            ) from None

    def run_errand(self, method: Callable[..., Any], *arguments: Any) -> Any:
        """Sends news as it goes, so that what has finished outlives this machine."""
        lines: SimpleQueue[str] = SimpleQueue()
        run_file, sent = self._crew.folder / RUN_FILE, None
        run_file.unlink(missing_ok=True)
        with closing(distributed.Queue(self._name)) as post, ThreadPoolExecutor(1) as pool:
            outcome = pool.submit(self._call, lines.put, method, *arguments)
            while True:
                is_last = bool(wait([outcome], LOOK_SECONDS).done)
                said, content = [lines.get() for _ in range(lines.qsize())], b""
                with suppress(FileNotFoundError):
                    status = run_file.stat()
                    if sent != (sent := (status.st_mtime_ns, status.st_size)):
                        content = run_file.read_bytes()
                if (said or content) and not self._crew.closed:
                    post.put(pickle.dumps(News(said, content)))
                if is_last:
                    return outcome.result()

    def _call(self, on_news: Callable[[str], None], method: Callable[..., Any], *rest: Any) -> Any:
        try:
            if self._errand is None or not self._errand.alive:
                self._errand = self._crew.spawn()
                self._errand.build(RemoteRunner, self._crew.folder, self._nannys_variables())
            self._errand.on_notification = on_news
            return self._errand.call(method, *rest)
        except WorkerError as error:
            if self._crew.closed:
                raise KeyboardInterrupt from None
            if error.failure.kind == "crash":  # No user's code runs there, so it is the machine.
                raise LostError(error.failure.cause) from None
            mirror = str(self._crew.folder.resolve() / FILES)
            raise KernelmatchError(str(error).replace(mirror, "")) from None

    def _nannys_variables(self) -> list[str]:
        """They limit BLAS and OpenMP to one thread and slow malloc, which would flatter a GPU."""
        imposed = dask.config.get("distributed.nanny.pre-spawn-environ") if self._host.nanny else {}
        return [name for name, value in imposed.items() if os.environ.get(name) == str(value)]

    def _end_with(self, ticket: str) -> None:
        while ticket in self._host.data and self._host.status.name not in ("closing", "closed"):
            time.sleep(LOOK_SECONDS)
        _visits.pop(self._name, None)
        self._crew.__exit__(KeyboardInterrupt, KeyboardInterrupt(), None)
