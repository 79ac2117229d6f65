"""Does the work of `kernelmatch apply` in a worker process.

A running kernel cannot be interrupted from inside its own process, but a worker can be killed.
"""

from __future__ import annotations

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
    """These are the command's arguments. Unlike an `ApplyRequest`, they need no NumPy import."""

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


def apply_in_process(progress: Progress, arguments: ApplyArguments) -> str | None:
    """Apply the operation. Return a message if the implementation was wrong or failed."""
    from kernelmatch.applying.apply_files import ApplyRequest, apply_files
    from kernelmatch.applying.error_attribution import ImplementationError
    from kernelmatch.applying.implementation_choice import ImplementationPreference

    _, functions = name_stages([parse_stages(arguments.operation)])
    request = ApplyRequest(
        arguments.operation,
        arguments.inputs,
        arguments.out,
        arguments.settings,
        ImplementationPreference(
            arguments.backend, arguments.implementation, arguments.device, arguments.run
        ),
        arguments.overwrite,
        protected_files=[arguments.from_run] if arguments.from_run else [],
        nodata=arguments.nodata,
        tolerance=parse_tolerance(arguments.rtol, arguments.atol, bool(functions)),
    )
    plugin_paths = tuple(str(Path(path).resolve()) for path in arguments.plugins)
    try:
        apply_files(functions, PluginSources(plugin_paths), request, progress)
    except ImplementationError as error:
        return str(error)
    return None


def apply_in_worker(progress: Progress, arguments: ApplyArguments) -> str | None:
    """Call `apply_in_process` in a worker. A crash counts as the implementation's failure."""

    def show_message(message: bytes | methodcaller) -> None:
        if isinstance(message, bytes):
            sys.stdout.buffer.write(message)
            sys.stdout.flush()
        else:
            message(progress)

    # Path.expanduser would raise for a name such as ~result.npy, which is no user's home.
    out = Path(os.path.expanduser(arguments.out)).absolute()  # noqa: PTH111
    from_run = arguments.from_run
    arguments = replace(
        arguments,
        inputs=[_resolve_descriptor(name) for name in arguments.inputs],
        settings={name: _resolve_descriptor(value) for name, value in arguments.settings.items()},
        from_run=from_run.resolve() if from_run and from_run.is_file() else None,
    )
    with open_apply_worker() as (workers, worker):
        worker.on_notification = show_message
        try:
            worker.build(_ProgressForwarder)
            for folder in (out, out.parent):
                workers.delete_at_end(folder, partial_files_pattern(worker.interpreter_pid))
            failure: str | None = worker.call(apply_in_process, arguments)
            return failure
        except WorkerError as error:
            if error.failure.kind != "crash":
                raise KernelmatchError(str(error)) from None
            return (
                f"{arguments.operation} failed: {error}; choose another backend or implementation"
            )


def _resolve_descriptor(name: str) -> str:
    """Resolve a name such as /dev/stdin, which would mean another file in the worker."""
    is_descriptor = name.startswith(("/dev/stdin", "/dev/fd/", "/proc/self/"))
    return os.path.realpath(name) if is_descriptor and Path(name).is_file() else name


class _ProgressForwarder(Progress):
    """This lives in the worker, and sends its progress and its printed text to the command."""

    def __init__(self, step: ReportStep) -> None:
        step("applying it")
        stdout = io.BufferedWriter(_StdoutForwarder())
        sys.stdout = io.TextIOWrapper(
            stdout, sys.stdout.encoding, "backslashreplace", line_buffering=True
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
    """This is the worker's standard output, which sends every write to the command."""

    name = "<stdout>"

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 1

    def write(self, data: Any) -> int:
        notify_parent(bytes(data))
        return len(data)
