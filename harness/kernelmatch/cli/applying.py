"""The work of `kernelmatch apply`, which a worker does so that any kernel can be interrupted."""

from __future__ import annotations

import atexit
import gc
import io
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from operator import methodcaller
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernelmatch.cli.head_start import applying_worker
from kernelmatch.core.atomic import unfinished_pattern
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.failure import WorkerError
from kernelmatch.core.plain_functions import placed, stages_in
from kernelmatch.core.plugin_sources import Sources
from kernelmatch.core.progress import Progress
from kernelmatch.core.tolerance import stated_tolerance
from kernelmatch.core.workers.channel import tell_parent
from kernelmatch.core.workers.worker import Step

if TYPE_CHECKING:
    from kernelmatch.results.records import RunRecord


@dataclass(frozen=True)
class Order:
    """The command's arguments. Unlike a `Request`, making one does not import NumPy."""

    operation: str
    inputs: list[str]
    out: str
    settings: Mapping[str, str]
    backend: str | None
    implementation: str | None
    device: str | None
    from_run: Path | None
    run: RunRecord | None
    plugins: tuple[str, ...]
    overwrite: bool
    nodata: float | None
    rtol: float | None = None
    atol: float | None = None


def apply_here(progress: Progress, order: Order) -> str | None:
    """Returns the implementation's fault, if it has one."""
    from kernelmatch.applying.batch import Request, apply_files
    from kernelmatch.applying.blame import ImplementationError
    from kernelmatch.applying.choice import Wish
    from kernelmatch.results.tuned import tuned_in

    functions = placed([stages_in(order.operation)])[1]
    request = Request(
        order.operation,
        order.inputs,
        order.out,
        order.settings,
        Wish(order.backend, order.implementation, order.device, order.run),
        order.overwrite,
        also_read=[order.from_run] if order.from_run else [],
        nodata=order.nodata,
        tolerance=stated_tolerance(order.rtol, order.atol, bool(functions)),
    )
    tuned = tuned_in(order.run) if order.run else ()
    sources = Sources(tuple(str(Path(each).resolve()) for each in order.plugins), tuned=tuned)
    try:
        apply_files(functions, sources, request, progress)
    except ImplementationError as error:
        return str(error)
    return None


def apply_in_worker(progress: Progress, order: Order) -> str | None:
    """As `apply_here`. A crash is the implementation's fault too."""

    def show(news: bytes | methodcaller) -> None:
        if isinstance(news, bytes):
            sys.stdout.buffer.write(news)
            sys.stdout.flush()
        else:
            news(progress)

    out = Path(os.path.expanduser(order.out)).absolute()  # noqa: PTH111
    order = replace(
        order,
        inputs=[_for_any_process(each) for each in order.inputs],
        settings={name: _for_any_process(value) for name, value in order.settings.items()},
        from_run=order.from_run.resolve() if order.from_run and order.from_run.is_file() else None,
    )
    with applying_worker() as (crew, worker):
        worker.on_news = show
        try:
            worker.build(_Relay)
            for folder in (out, out.parent):
                crew.delete_at_end(folder, unfinished_pattern(worker.interpreter_pid))
            fault: str | None = worker.call(apply_here, order)
            return fault
        except WorkerError as error:
            if error.failure.kind != "crash":
                raise KernelmatchError(str(error)) from None
            return f"{order.operation} failed: {error}; choose another backend or implementation"


def _for_any_process(name: str) -> str:
    """A name for one of this process's descriptors would mean another file in the worker."""
    is_descriptor = name.startswith(("/dev/stdin", "/dev/fd/", "/proc/self/"))
    return os.path.realpath(name) if is_descriptor and Path(name).is_file() else name


class _Relay(Progress):
    """In the worker: has the command show its progress, and what plug-ins print."""

    def __init__(self, step: Step) -> None:
        step("applying it")
        atexit.register(gc.freeze)  # Python's last collections would walk every library's objects.
        printed = io.BufferedWriter(_Printed())
        sys.stdout = io.TextIOWrapper(
            printed, sys.stdout.encoding, "backslashreplace", line_buffering=True
        )

    def announce(self, phase: str) -> None:
        tell_parent(methodcaller("announce", phase))

    def count(self, done: int, total: int, what: str) -> None:
        tell_parent(methodcaller("count", done, total, what))

    def finish(self, done: int, total: int, outcome: str) -> None:
        tell_parent(methodcaller("finish", done, total, outcome))

    def say(self, text: str) -> None:
        sys.stdout.flush()
        tell_parent(methodcaller("say", text))


class _Printed(io.RawIOBase):
    name = "<stdout>"

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 1

    def write(self, data: Any) -> int:
        tell_parent(bytes(data))
        return len(data)
