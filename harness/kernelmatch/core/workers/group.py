"""The owner of a run's worker processes and temporary files."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from types import TracebackType
from typing import Any, Self, TypeVar

from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.import_path import import_variables
from kernelmatch.core.workers import watchdog
from kernelmatch.core.workers.worker import Worker

_R = TypeVar("_R")


class WorkerGroup:
    """A context manager that spawns workers and owns a temporary folder.

    Its watchdog process ensures that no worker and no file is left, even if this process is killed.
    """

    def __init__(self) -> None:
        if not hasattr(os, "killpg"):
            raise KernelmatchError(
                "worker processes need POSIX process groups, which native Windows lacks; "
                "run kernelmatch in WSL 2"
            )
        self.folder = Path(tempfile.mkdtemp(prefix="kernelmatch-"))
        self.closed = False
        self._workers: dict[int, Worker[Any]] = {}
        self._folder_numbers = itertools.count()
        self._lock = threading.RLock()
        self._watchdog = subprocess.Popen(
            [sys.executable, "-I", "-S", watchdog.__file__, str(self.folder)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,  # Ctrl-C must not reach it.
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        with self._lock:
            self.closed = True
            workers = list(self._workers.values())
        try:
            if error is None:
                for worker in workers:  # Ask them all first, so that they exit side by side.
                    worker.ask_to_stop()
                for worker in workers:
                    worker.stop()
            else:
                for worker in workers:
                    worker.kill()
        finally:
            assert self._watchdog.stdin is not None
            self._watchdog.stdin.close()
            self._watchdog.wait()

    @property
    def gpu_worker_count(self) -> int:
        """How many workers hold a GPU. Any further processes on the GPU are somebody else's."""
        with self._lock:
            return sum(worker.holds_gpu for worker in self._workers.values())

    def find_gpu_holders(self) -> None:
        """Count the workers in which the user's own code has made a CUDA context, from now on."""
        with self._lock:
            workers = [worker for worker in self._workers.values() if not worker.holds_gpu]
        for worker in workers:
            with suppress(OSError):  # It has ended, or this is not Linux.
                mappings = Path(f"/proc/{worker.interpreter_pid}/maps").read_bytes()
                worker.holds_gpu = b"/dev/nvidia-uvm" in mappings

    def new_folder(self) -> Path:
        """Create an empty folder, which is deleted with the group."""
        folder = self.folder / str(next(self._folder_numbers))
        folder.mkdir()
        return folder

    def delete_at_end(self, folder: Path, pattern: str) -> None:
        """Delete what matches the pattern in this absolute folder, once the workers have gone."""
        with self._lock:
            self._tell_watchdog(f"*{json.dumps([str(folder), pattern])}")

    def spawn(
        self,
        environment: Mapping[str, str] | None = None,
        shares_stderr: bool = False,
        imports: Sequence[str] = (),
    ) -> Worker[Any]:
        """Start a worker. It loads the modules in `imports` while it waits for a request."""
        variables = {**os.environ, **import_variables(), **(environment or {})}
        with self._lock:
            if self.closed:  # The main thread has left the group, so this thread must stop too.
                raise KeyboardInterrupt
            worker: Worker[Any] = Worker(variables, self._on_worker_exit, shares_stderr, imports)
            self._workers[worker.pid] = worker
            self._tell_watchdog(f"+{worker.pid}")
        return worker

    def run_concurrently(
        self, tasks: Iterable[Callable[[], _R]], max_threads: int = 16
    ) -> list[_R]:
        """Run tasks that wait on workers, each in a thread, and return their results in order.

        An error is raised without waiting for the later tasks, which end when the group closes.
        """
        pool = ThreadPoolExecutor(max_threads)
        try:
            futures = [pool.submit(task) for task in tasks]
            return [future.result() for future in futures]
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def in_background(self, task: Callable[[], _R]) -> Future[_R]:
        """Start a task that waits on workers, in a thread that ends when the group closes."""
        pool = ThreadPoolExecutor(1)
        future = pool.submit(task)
        pool.shutdown(wait=False)
        return future

    def _on_worker_exit(self, pid: int) -> None:
        with self._lock:
            self._workers.pop(pid, None)
            self._tell_watchdog(f"-{pid}")

    def _tell_watchdog(self, line: str) -> None:
        assert self._watchdog.stdin is not None
        with suppress(OSError, ValueError):  # It has died, or the group has been closed.
            self._watchdog.stdin.write(f"{line}\n".encode())
