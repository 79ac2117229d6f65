"""The Dask tasks of a command. They run in the Dask worker's own process.

The tasks that one command sends to one Dask worker share a session, which holds a temporary folder
and a `RemoteRunner`. The session lasts while the client holds a lease: a small future on that
worker, which Dask drops however the client ends. A worker plug-in or `upload_file` would instead
stay on the cluster after the client was killed.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager, suppress
from queue import SimpleQueue
from typing import Any, NamedTuple

import dask.config
import distributed

from kernelmatch.cluster.job_bundle import FILES_FOLDER, Chunk, write_chunk
from kernelmatch.cluster.remote_runner import RUN_FILE, RemoteRunner, Survey
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.failure import WorkerError
from kernelmatch.core.ids import PlanShare
from kernelmatch.core.workers.group import WorkerGroup
from kernelmatch.core.workers.worker import Worker

POLL_SECONDS = 0.25

_sessions: dict[str, "_Session"] = {}
# One task runs at a time, however many threads the Dask worker has and whoever sent the tasks.
_task_lock = threading.Lock()


class WorkerLostError(Exception):
    """The Dask worker, or the connection to it, is gone."""


class Update(NamedTuple):
    """What a running task has done since its last update."""

    progress_lines: list[str]
    run_file: bytes
    """The share's run file, or nothing if it is unchanged. It has every case in the lines."""


def lease_key(session_id: str) -> str:
    return f"{session_id}-lease"


def open_session(session_id: str) -> None:
    with _task_lock:
        _sessions[session_id] = _Session(session_id)


def store_files(session_id: str, chunk: Chunk) -> None:
    with _use_session(session_id) as session:
        write_chunk(chunk, session.workers.folder)


def survey(session_id: str) -> Survey:
    with _use_session(session_id) as session:
        result: Survey = session.call_runner(RemoteRunner.survey)
        return result


def run_share(
    session_id: str, share: PlanShare, gpu_ids: tuple[str, ...], budget_fraction: float
) -> None:
    with _use_session(session_id) as session:
        session.call_runner(RemoteRunner.run_share, share, gpu_ids, budget_fraction)


@contextmanager
def _use_session(session_id: str) -> Iterator["_Session"]:
    with _task_lock:
        # Dask runs a lost task again if a new worker takes the old one's address.
        if (session := _sessions.get(session_id)) is None:
            raise WorkerLostError("it was restarted")
        try:
            yield session
        except KeyboardInterrupt:  # A closed WorkerGroup raises it, and it would end the worker.
            raise WorkerLostError("its work was cancelled") from None


class _Session:
    """The files and the process that one command has on this Dask worker."""

    def __init__(self, session_id: str) -> None:
        self._id = session_id
        self._dask_worker = distributed.get_worker()
        self.workers = WorkerGroup()
        self._runner: Worker[RemoteRunner] | None = None
        threading.Thread(target=self._close_when_lease_ends, daemon=True).start()

    def call_runner(self, method: Callable[..., Any], *args: Any) -> Any:
        """Call a method of the `RemoteRunner`, and send updates to the client meanwhile.

        Finished cases then survive the loss of this machine. They go by a queue, because the
        scheduler keeps a log of events, and a run file holds previews of the user's data.
        """
        lines: SimpleQueue[str] = SimpleQueue()
        run_file = self.workers.folder / RUN_FILE
        run_file.unlink(missing_ok=True)
        sent_stamp = None
        with closing(distributed.Queue(self._id)) as updates, ThreadPoolExecutor(1) as pool:
            call = pool.submit(self._call, lines.put, method, *args)
            is_done = False
            while not is_done:
                is_done = bool(wait([call], POLL_SECONDS).done)
                # The lines are taken first, so that the file has every case that they mention.
                new_lines, content = [lines.get() for _ in range(lines.qsize())], b""
                with suppress(FileNotFoundError):
                    status = run_file.stat()
                    if (stamp := (status.st_mtime_ns, status.st_size)) != sent_stamp:
                        sent_stamp, content = stamp, run_file.read_bytes()
                if (new_lines or content) and not self.workers.closed:
                    updates.put(Update(new_lines, content)._asdict())
            return call.result()

    def _call(self, on_line: Callable[[str], None], method: Callable[..., Any], *args: Any) -> Any:
        try:
            if self._runner is None or not self._runner.alive:
                self._runner = self.workers.spawn()
                self._runner.build(RemoteRunner, self.workers.folder, self._nanny_variables())
            self._runner.on_notification = on_line
            return self._runner.call(method, *args)
        except WorkerError as error:
            if self.workers.closed:
                raise WorkerLostError("its work was cancelled") from None
            # The runner executes none of the user's code, so a crash is the machine's fault.
            if error.failure.kind == "crash":
                raise WorkerLostError(error.failure.cause) from None
            # Without this prefix, a path in the message is the one that the user knows.
            prefix = str(self.workers.folder.resolve() / FILES_FOLDER)
            raise KernelmatchError(str(error).replace(prefix, "")) from None

    def _nanny_variables(self) -> list[str]:
        """Return the environment variables that Dask's nanny has set.

        They limit BLAS and OpenMP to one thread and slow malloc down, which would flatter a GPU.
        """
        if not self._dask_worker.nanny:
            return []
        variables = dask.config.get("distributed.nanny.pre-spawn-environ")
        return [name for name, value in variables.items() if os.environ.get(name) == str(value)]

    def _close_when_lease_ends(self) -> None:
        worker, lease = self._dask_worker, lease_key(self._id)
        with suppress(KeyboardInterrupt), self.workers:
            while lease in worker.data and worker.status.name not in ("closing", "closed"):
                time.sleep(POLL_SECONDS)
            _sessions.pop(self._id, None)
            raise KeyboardInterrupt  # The group then kills its processes, and does not wait.
