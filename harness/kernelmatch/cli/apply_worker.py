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

from kernelmatch.cli.prestarted_worker import open_apply_worker
from kernelmatch.core.atomic_write import partial_files_pattern
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.failure import WorkerError
from kernelmatch.core.plain_functions import name_stages, parse_stages
from kernelmatch.core.plugin_sources import PluginSources
from kernelmatch.core.progress import Progress
from kernelmatch.core.stated_tolerance import parse_tolerance
from kernelmatch.core.workers.channel import notify_parent
from kernelmatch.core.workers.worker import ReportStep

if TYPE_CHECKING:
    from kernelmatch.results.records import RunRecord


@dataclass(frozen=True)
class ApplyArguments:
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


def apply_here(progress: Progress, order: ApplyArguments) -> str | None:
    """Returns the implementation's fault, if it has one."""
    from kernelmatch.applying.apply_files import ApplyRequest, apply_files
    from kernelmatch.applying.error_attribution import ImplementationError
    from kernelmatch.applying.implementation_choice import ImplementationPreference
    from kernelmatch.results.tuned_configurations import tuned_configurations_of

    functions = name_stages([parse_stages(order.operation)])[1]
    request = ApplyRequest(
        order.operation,
        order.inputs,
        order.out,
        order.settings,
        ImplementationPreference(order.backend, order.implementation, order.device, order.run),
        order.overwrite,
        protected_files=[order.from_run] if order.from_run else [],
        nodata=order.nodata,
        tolerance=parse_tolerance(order.rtol, order.atol, bool(functions)),
    )
    tuned = tuned_configurations_of(order.run) if order.run else ()
    sources = PluginSources(tuple(str(Path(each).resolve()) for each in order.plugins), tuned=tuned)
    try:
        apply_files(functions, sources, request, progress)
    except ImplementationError as error:
        return str(error)
    return None


def apply_in_worker(progress: Progress, order: ApplyArguments) -> str | None:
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
    with open_apply_worker() as (crew, worker):
        worker.on_notification = show
        try:
            worker.build(_ProgressForwarder)
            for folder in (out, out.parent):
                crew.delete_at_end(folder, partial_files_pattern(worker.interpreter_pid))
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


class _ProgressForwarder(Progress):
    """In the worker: has the command show its progress, and what plug-ins print."""

    def __init__(self, step: ReportStep) -> None:
        step("applying it")
        atexit.register(gc.freeze)  # Python's last collections would walk every library's objects.
        printed = io.BufferedWriter(_StdoutForwarder())
        sys.stdout = io.TextIOWrapper(
            printed, sys.stdout.encoding, "backslashreplace", line_buffering=True
        )

    def start_phase(self, phase: str) -> None:
        notify_parent(methodcaller("start_phase", phase))

    def count_items(self, done: int, total: int, what: str) -> None:
        notify_parent(methodcaller("count_items", done, total, what))

    def finish_case(self, done: int, total: int, outcome: str) -> None:
        notify_parent(methodcaller("finish_case", done, total, outcome))

    def print_line(self, text: str) -> None:
        sys.stdout.flush()
        notify_parent(methodcaller("print_line", text))


class _StdoutForwarder(io.RawIOBase):
    name = "<stdout>"

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 1

    def write(self, data: Any) -> int:
        notify_parent(bytes(data))
        return len(data)
