"""The main loop of a worker process, which builds one object and calls its methods on request.

It is started as a module, not through multiprocessing, so the user's script is never imported
again and needs no `__main__` guard.
"""

import atexit
import faulthandler
import gc
import importlib
import os
import pickle
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from kernelmatch.core.errors import (
    KernelmatchError,
    NoSuchDeviceError,
    UnavailableError,
    Unsupported,
)
from kernelmatch.core.failure import Failure, WorkerError
from kernelmatch.core.machine import apply_thread_limit
from kernelmatch.core.tracebacks import describe_error
from kernelmatch.core.workers.allocator import settle_allocator
from kernelmatch.core.workers.channel import Channel


def failure_of(error: BaseException) -> Failure:
    """Classify an exception, and describe it as data that the parent can unpickle."""
    if isinstance(error, WorkerError):
        return error.failure
    if isinstance(error, Unsupported):
        return Failure("unsupported", f"unsupported: {error}".rstrip(": "))
    if isinstance(error, UnavailableError):
        is_device = isinstance(error, NoSuchDeviceError)
        return Failure("no_such_device" if is_device else "absent", error.cause, fix=error.fix)
    if isinstance(error, KernelmatchError):
        return Failure("error", str(error))
    summary, detail = describe_error(error)
    if isinstance(error, ModuleNotFoundError):
        return Failure("absent", summary, detail)
    if isinstance(error, SystemExit):
        summary = f"it called exit: {summary}"
    elif isinstance(error, MemoryError):
        summary = f"out of memory: {summary}"
    return Failure("error", summary, detail)


def _preload(modules: list[str]) -> None:
    gc.disable()  # Importing makes many objects and no garbage.
    with suppress(Exception):  # The request that needs the module will report the error.
        for name in modules:
            importlib.import_module(name)
    gc.freeze()
    gc.enable()


def main() -> None:
    apply_thread_limit()
    settle_allocator()
    # The pipes get private descriptors, so that plug-ins that print or read cannot spoil them.
    requests = os.fdopen(os.dup(0), "rb")
    channel = Channel(os.fdopen(os.dup(1), "wb"))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    faulthandler.enable(all_threads=False)
    with suppress(OSError):  # If memory runs out, Linux should kill this process, not the parent.
        Path("/proc/self/oom_score_adj").write_text("1000")
    Channel.current = channel
    channel.send("pid", os.getpid())
    # Python's last collections take 0.3 s with Numba loaded. Being first, this hook runs last.
    atexit.register(gc.freeze)
    _preload(sys.argv[1:])
    del sys.argv[1:]
    instance: Any = None
    while True:
        try:
            function, args, kwargs = pickle.load(requests)
        except EOFError:
            return
        try:
            if instance is None:
                instance, result = function(channel.report_step, *args, **kwargs), None
            else:
                result = function(instance, *args, **kwargs)
        except BaseException as error:
            channel.send("failure", failure_of(error))
        else:
            channel.send("result", result)


if __name__ == "__main__":
    main()
