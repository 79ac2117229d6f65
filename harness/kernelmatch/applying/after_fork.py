"""`km.apply` in a forked child, where a library that the parent has used can hang or abort.

Such a call goes to a worker, which the child keeps until it ends.
"""

from __future__ import annotations

import logging
import os
import pickle
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernelmatch.backends.numba_shared.fingerprint import NumbaFingerprint
from kernelmatch.core.arrays import Array
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.failure import WorkerError
from kernelmatch.core.fingerprint import FingerprintError
from kernelmatch.core.interruptible_wait import slices
from kernelmatch.core.workers.channel import notify_parent

if TYPE_CHECKING:
    from kernelmatch.core.workers.group import WorkerGroup
    from kernelmatch.core.workers.worker import ReportStep, Worker

_SPAWN = 'start the processes with multiprocessing.get_context("spawn")'

_locks: dict[int, threading.RLock] = {}
_workers: dict[int, Worker[object]] = {}


@contextmanager
def one_at_a_time() -> Iterator[None]:
    """Kernels are shared between calls and may keep scratch buffers, and Numba's default thread
    pool aborts the process if two threads enter it.

    Each process has its own lock, since nothing in a child would release one that was held.
    """
    lock = _locks.setdefault(os.getpid(), threading.RLock())
    for seconds in slices():
        if lock.acquire(timeout=seconds):
            break
    try:
        yield
    finally:
        lock.release()


def apply_in_worker(
    apply: Callable[..., Array],
    definitions: tuple[Any, Any, tuple[Any, ...]],
    arrays: Sequence[Any],
    named: Mapping[str, Any],
    functions: Sequence[object],
) -> Array:
    """`definitions` are the operation, the implementation and the plug-ins, as they were given.

    `functions` are the plain functions among them.
    """
    with _by_value(functions):
        call = _pickled(definitions), _pickled((arrays, named))
    worker = _workers.get(os.getpid())
    try:
        if worker is None or not worker.alive:
            worker = _workers[os.getpid()] = _crew(os.getpid()).spawn(shares_stderr=True)
            worker.on_notification = _repeat
            worker.build(_start)
        result = worker.call(_apply, apply, Path.cwd(), *call)
    except BaseException as error:
        if worker:
            worker.kill()  # After Ctrl-C, its answer would be taken for the next call's.
        if isinstance(error, WorkerError):
            raise KernelmatchError(f"{error}; this is a forked process, so {_SPAWN}") from None
        raise
    if isinstance(result, Exception):
        raise result
    return result


@cache
def _crew(process: int) -> WorkerGroup:
    """Never closed: its janitor cleans up when this process ends, however it ends."""
    from kernelmatch.core.workers.group import WorkerGroup

    return WorkerGroup()


def _pickled(value: object) -> bytes:
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(value))
    except Exception as error:
        raise KernelmatchError(
            "this backend's library cannot be used after a fork, and the call cannot be sent to a "
            f"fresh process ({error}); {_SPAWN}"
        ) from None


@contextmanager
def _by_value(functions: Sequence[object]) -> Iterator[None]:
    """Else the worker would import their modules anew, without the globals that were set since."""
    import cloudpickle

    walk = NumbaFingerprint(*functions)
    with suppress(FingerprintError):  # It has still noted the code that it followed until then.
        walk.digest(*functions)
    registered = cloudpickle.list_registry_pickle_by_value()
    names = {name for name in walk.user_modules - registered if name in sys.modules}
    with ExitStack() as undo:
        for module in map(sys.modules.__getitem__, names):
            cloudpickle.register_pickle_by_value(module)
            undo.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


# Compiled kernels are found by their definitions' identity, so the worker must keep the same ones.
_unpickled_once = lru_cache(maxsize=128)(pickle.loads)


def _repeat(news: Warning | logging.LogRecord) -> None:
    if isinstance(news, Warning):
        warnings.warn(news, stacklevel=6)  # Through the worker's two methods, to the user's call.
    elif (log := logging.getLogger(news.name)).isEnabledFor(news.levelno):
        log.handle(news)


class _ToParent(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        notify_parent(record)


def _start(step: ReportStep) -> object:
    step("applying it")
    log = logging.getLogger("kernelmatch")
    log.setLevel(logging.INFO)
    log.addHandler(_ToParent())
    warnings.showwarning = lambda message, *_, **__: notify_parent(message)
    warnings.filterwarnings("always", category=UserWarning)
    return object()


def _apply(
    _: object, apply: Callable[..., Array], folder: Path, definitions: bytes, call: bytes
) -> Array | Exception:
    operation, implementation, plugins = _unpickled_once(definitions)
    arrays, named = pickle.loads(call)
    os.chdir(folder)
    try:
        return apply(operation, *arrays, implementation=implementation, plugins=plugins, **named)
    except KernelmatchError as error:
        return error
