"""Submits tasks to one Dask worker, receives their updates, and notices if the worker is lost."""

import operator
import pickle
import re
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import distributed

from kernelmatch.cluster.connection import TIMEOUT_SECONDS, describe_dask_error
from kernelmatch.cluster.worker_tasks import Update, WorkerLostError, lease_key
from kernelmatch.core.errors import KernelmatchError


class SessionClient:
    """The client's end of a session on one Dask worker. It runs one task at a time.

    Only `result` raises, so a caller handles a failure at any step in that one place.
    """

    def __init__(self, client: Any, address: str, task_ended: threading.Event) -> None:
        self._client, self._address, self._task_ended = client, address, task_ended
        self._id = f"kernelmatch-{uuid.uuid4().hex}"
        self._updates: Any = None
        self._lease: Any = None
        self._future: Any = None
        self._loss: WorkerLostError | None = None

    def submit(self, task: Callable[..., Any], **kwargs: Any) -> None:
        """Start `task(session_id, **kwargs)`, where `task` is a function of `worker_tasks`."""
        with self._noting_loss():
            if self._lease is None:
                self._updates = distributed.Queue(self._id, self._client)
                self._lease = self._submit(lease_key(self._id), str, self._id)
            # The scheduler unpickles what it is given, and may have no kernelmatch of its own.
            key = f"kernelmatch-{task.__name__}-{uuid.uuid4().hex}"
            bound = self._submit(f"{key}-load", pickle.loads, pickle.dumps(partial(task, **kwargs)))
            self._future = self._submit(key, operator.call, bound, self._lease)
            self._future.add_done_callback(lambda _: self._task_ended.set())

    def poll(self) -> tuple[list[Update], bool]:
        """Return the task's new updates, and whether it is over and will send no more."""
        updates, is_done = [], False
        if not self._loss:
            with self._noting_loss("the scheduler does not answer: "):
                is_done = self._future.done()
                # A task that is tied to a lost worker does not fail. It waits for that worker.
                if self._address not in self._client.nthreads():
                    self._loss = WorkerLostError("it left the cluster")
                updates = [Update(**fields) for fields in self._updates.get(batch=True)]
        return updates, is_done or self._loss is not None

    def result(self) -> Any:
        """Return what the finished task returned. Raise KernelmatchError or WorkerLostError."""
        if not self._loss:
            with self._noting_loss():
                return self._future.result(TIMEOUT_SECONDS)
        assert self._loss is not None
        raise self._loss

    def close(self) -> None:
        """Drop the lease, upon which the Dask worker stops our work and deletes our files."""
        with suppress(Exception):  # The scheduler may be gone.
            if self._lease is not None:
                self._client.cancel(self._lease)
                self._updates.close()

    def _submit(self, key: str, function: Callable[..., Any], *args: Any) -> Any:
        # The task is tied to its worker, or Dask would retry it on any kind of device.
        return self._client.submit(
            function, *args, key=key, workers=[self._address], allow_other_workers=False
        )

    @contextmanager
    def _noting_loss(self, prefix: str = "") -> Iterator[None]:
        try:
            yield
        except KernelmatchError:
            raise
        except Exception as error:  # Dask's errors for a broken connection share no base class.
            # The message goes into run files, which must name no host.
            cause = re.sub(r"( to)? \w+://\S+", "", describe_dask_error(error))
            self._loss = WorkerLostError(prefix + cause)
