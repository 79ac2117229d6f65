"""Make `km.apply` safe in a forked child, where a library that the parent used can hang or abort.

Such a call is sent to a freshly spawned worker, which the child keeps until it ends.
"""

from __future__ import annotations

import logging
import os
import pickle
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.failure import WorkerError
from kernelmatch.core.source_pickler import dumps_with_source
from kernelmatch.core.workers.channel import notify_parent
from kernelmatch.plugins.pickling import pickling_by_value

if TYPE_CHECKING:
    from kernelmatch.core.workers.group import WorkerGroup
    from kernelmatch.core.workers.worker import ReportStep, Worker

_USE_SPAWN = 'start the processes with multiprocessing.get_context("spawn")'
_T = TypeVar("_T")
_CALLERS_STACK_LEVEL = 7
"""A warning from `_relay` skips two Worker methods, `apply_in_worker` and two of `km.apply`."""

_locks_by_pid: dict[int, threading.RLock] = {}
_workers_by_pid: dict[int, Worker[object]] = {}


def apply_lock() -> threading.RLock:
    """Return the lock that lets one thread at a time into `km.apply`.

    Calls share kernels, which may keep scratch buffers, and Numba's default thread pool aborts the
    process if two threads enter it. Each process has its own lock, since nothing in a forked child
    would release one that was held at the fork.
    """
    return _locks_by_pid.setdefault(os.getpid(), threading.RLock())


def apply_in_worker(
    apply: Callable[..., _T],
    definitions: tuple[Any, Any, tuple[Any, ...]],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    functions: Sequence[object],
) -> _T:
    """Call `apply` in this process's worker, and return its result.

    `definitions` holds the operation, the implementation and the plug-ins, as the user gave them.
    `functions` are the plain functions among them.
    """
    with pickling_by_value(functions):
        pickled_definitions, pickled_arguments = _pickle(definitions), _pickle((args, kwargs))
    pid = os.getpid()
    worker = _workers_by_pid.get(pid)
    try:
        if worker is None or not worker.alive:
            worker = _workers_by_pid[pid] = _worker_group(pid).spawn(shares_stderr=True)
            worker.on_notification = _relay
            worker.build(_set_up_worker)
        result = worker.call(_call_apply, apply, Path.cwd(), pickled_definitions, pickled_arguments)
    except BaseException as error:
        if worker:
            worker.kill()  # After Ctrl-C, its late answer would be taken for the next call's.
        if isinstance(error, WorkerError):
            raise KernelmatchError(f"{error}; this is a forked process, so {_USE_SPAWN}") from None
        raise
    if isinstance(result, Exception):
        raise result
    return result


@cache
def _worker_group(pid: int) -> WorkerGroup:
    """Return this process's group. It is never closed: its watchdog cleans up when we end."""
    from kernelmatch.core.workers.group import WorkerGroup

    return WorkerGroup()


def _pickle(value: object) -> bytes:
    try:
        return dumps_with_source(value)  # A trace needs the source for loops and draws.
    except Exception as error:
        raise KernelmatchError(
            "this backend's library cannot be used after a fork, and the call cannot be sent to a "
            f"fresh process ({error}); {_USE_SPAWN}"
        ) from None


def _relay(message: Warning | logging.LogRecord) -> None:
    """Repeat a worker's warning or log record in this process."""
    if isinstance(message, Warning):
        warnings.warn(message, stacklevel=_CALLERS_STACK_LEVEL)
    elif (log := logging.getLogger(message.name)).isEnabledFor(message.levelno):
        log.handle(message)


# The rest of this file runs in the worker.


class _ParentLogHandler(logging.Handler):
    """A logging handler that sends each record to the parent process."""

    def emit(self, record: logging.LogRecord) -> None:
        notify_parent(record)


def _set_up_worker(report_step: ReportStep) -> object:
    report_step("applying it")
    log = logging.getLogger("kernelmatch")
    log.setLevel(logging.INFO)
    log.addHandler(_ParentLogHandler())
    warnings.showwarning = lambda message, *_, **__: notify_parent(message)
    warnings.filterwarnings("always", category=UserWarning)
    return object()


# Compiled kernels are cached by their definitions' identity, so equal bytes must give one object.
_unpickle_cached = lru_cache(maxsize=128)(pickle.loads)


def _call_apply(
    _: object, apply: Callable[..., _T], cwd: Path, definitions: bytes, arguments: bytes
) -> _T | Exception:
    operation, implementation, plugins = _unpickle_cached(definitions)
    args, kwargs = pickle.loads(arguments)
    os.chdir(cwd)
    try:
        return apply(operation, *args, implementation=implementation, plugins=plugins, **kwargs)
    except KernelmatchError as error:
        return error
