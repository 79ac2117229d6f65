"""What is being ported, with the parts that every library's port shares."""

import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import numpy as np

from kernelmatch.compiler.ir.index import Index, size_of, symbol
from kernelmatch.compiler.ir.statements import Append, Assign, Loop, all_statements
from kernelmatch.compiler.ir.values import Dtype, names_in
from kernelmatch.compiler.kernels.element import ElementFunction, copy_kernel
from kernelmatch.compiler.kernels.expressions import DeviceBuffer
from kernelmatch.compiler.kernels.index_range import index_magnitude
from kernelmatch.compiler.kernels.kernel import FusedKernel
from kernelmatch.compiler.kernels.loop_functions import LoopFunction
from kernelmatch.compiler.kernels.loop_kernel import LoopKernel
from kernelmatch.compiler.refusal import location
from kernelmatch.compiler.scheduling.scheduler import schedule
from kernelmatch.compiler.scheduling.steps import (
    ControlFlow,
    DeviceCopy,
    Launch,
    all_steps,
    buffers_in,
)
from kernelmatch.compiler.tracing.trace import Trace

KernelWork = ElementFunction | LoopFunction
_KERNEL_ENDINGS = ("_at", "_chunk", "_kernel", "_finish")


class PortSubject:
    """A traced function, its schedule and the element function of each kernel."""

    def __init__(
        self, operation: str, trace: Trace, is_standalone: bool = False, taken: Iterable[str] = ()
    ) -> None:
        """A stand-alone port goes into a module that needs no harness, beside the names `taken`."""
        self.operation, self.trace, self.recording = operation, trace, trace.recording
        self.is_standalone, self._names = is_standalone, trace.recording.namespace
        self._names.taken.update(dict.fromkeys(taken))
        self._partials: dict[str, str] = {}
        self.stem = self._names.family(operation, ("_numbers", "_tables", "_globals", "_code"))
        self.schedule = schedule(trace.program, trace.recording, is_standalone)

    @cached_property
    def elements(self) -> dict[FusedKernel | LoopKernel, KernelWork]:
        kernels = self.schedule.kernels
        found: dict[FusedKernel | LoopKernel, KernelWork] = {}
        for kernel in kernels:
            target = next((buffer.name for buffer in kernel.written_buffers), "checks")
            wish = f"{self.stem[:12]}_{target}" if kernels[1:] else self.stem
            name = self._names.family(wish, _KERNEL_ENDINGS)
            details = name, self.recording.examples, self._origin(kernel.lines)
            if isinstance(kernel, LoopKernel):
                found[kernel] = LoopFunction(kernel, *details)
            else:
                found[kernel] = ElementFunction(kernel, *details)
        return found

    @cached_property
    def copied_buffers(self) -> list[DeviceBuffer]:
        steps = (
            step
            for step in all_steps(self.schedule.steps)
            if isinstance(step, DeviceCopy) or isinstance(getattr(step, "statement", None), Append)
        )
        return [buffer for step in steps for buffer in step.reads]

    @cached_property
    def copiers(self) -> dict[Dtype, ElementFunction]:
        """A kernel that copies an array, for each dtype that is copied."""
        return {
            dtype: ElementFunction(
                copy_kernel(dtype),
                self._names.family(f"copy_{dtype}", _KERNEL_ENDINGS),
                {"length": 1},
                "",
            )
            for dtype in dict.fromkeys(buffer.dtype for buffer in self.copied_buffers)
        }

    @cached_property
    def index_limits(self) -> dict[KernelWork, list[Index] | None]:
        """The sizes that each kernel's indices may reach, or None if they must have 64 bits."""
        recording, axes = self.recording, self.recording.known.axes
        static = (name for name in recording.examples if name not in recording.runtime_names)
        known = {name: symbol(name if name in axes else f"abs({name})") for name in static}

        def checked(sizes: list[Index]) -> list[Index] | None:
            is_open = any(recording.is_runtime(n.names) or n.constant >= 2**30 for n in sizes)
            return None if is_open else sizes

        copied = checked([size_of(buffer.shape) for buffer in self.copied_buffers])
        limits: dict[KernelWork, list[Index] | None] = dict.fromkeys(self.copiers.values(), copied)
        for kernel, element in self.elements.items():
            buffers = [*kernel.read_buffers, *kernel.written_buffers]
            sizes = [size_of(buffer.shape) for buffer in buffers]
            own: Index | None = size_of(kernel.shape)
            if isinstance(kernel, LoopKernel):
                own = index_magnitude(kernel, known)
            limits[element] = checked([own, *sizes]) if own else None
        return limits

    @cached_property
    def has_kernel_work(self) -> bool:
        """Whether any kernel does more than hand arrays to host steps and libraries, and back."""
        kernels = self.schedule.kernels
        nodes = (node for kernel in kernels for node in kernel.nodes)
        has_arithmetic = any(node.op not in ("load", "constant") for node in nodes)
        return has_arithmetic or any(isinstance(k, LoopKernel) or k.reductions for k in kernels)

    @cached_property
    def has_only_wide_dtypes(self) -> bool:
        """Whether NumPy's promotion treats its own 64-bit numbers here as it does Python's."""
        known = self.recording.examples.values()
        dtypes = {own.dtype for own in known if isinstance(own, np.generic)}
        dtypes |= {node.dtype for kernel in self.schedule.kernels for node in kernel.nodes}
        dtypes |= {own.dtype for own in (*self.schedule.inputs, *buffers_in(self.schedule.steps))}
        return {dtype.name for dtype in dtypes} <= {"bool", "int64", "float64", "complex128"}

    @cached_property
    def repeats_launches(self) -> bool:
        """Whether some loop of the host's makes mostly the same launches in each iteration."""
        loops = (step for step in all_steps(self.schedule.steps) if isinstance(step, ControlFlow))
        return any(self._is_repeating(step) for step in loops if isinstance(step.statement, Loop))

    def _is_repeating(self, loop: ControlFlow) -> bool:
        assert isinstance(loop.statement, Loop)
        varying = {phi.target for phi in loop.statement.phis if not phi.is_array}
        varying.update(loop.statement.range[:1] if loop.statement.range else ())
        for statement in all_statements([loop.statement]):
            if isinstance(statement, Assign) and names_in(statement.source) & varying:
                varying.add(statement.name)
        launches = (step for step in all_steps([loop]) if isinstance(step, Launch))
        formals = [self.elements[step.kernel].kernel_formals for step in launches]
        sources = (" ".join(formal.source or formal.name for formal in own) for own in formals)
        return 2 * sum(not names_in(own) & varying for own in sources) > len(formals)

    def partials_name(self, formal: str) -> str:
        """Return the host's variable for a reduction's partial results."""
        if formal not in self._partials:
            self._partials[formal] = self._names.fresh(formal)
        return self._partials[formal]

    @cached_property
    def serial_loops(self) -> dict[object, str]:
        """What the report says of each loop in one thread, and each that the host steps through."""
        kernels = (kernel for kernel in self.schedule.kernels if isinstance(kernel, LoopKernel))
        loops = (own for own in all_statements(self.trace.program.body) if isinstance(own, Loop))
        texts: dict[Loop | LoopKernel, str] = {
            **{own: f"runs in one thread, since {own.obstacle}" for own in kernels},
            **{
                own: f"runs from the host, step by step, since it has {own.obstacle} in it"
                for own in loops
            },
        }
        return {
            loop: f"the loop at {location(self.trace.filename, loop.line)} {text}"
            for loop, text in texts.items()
            if loop.obstacle
        }

    def _origin(self, lines: set[int]) -> str:
        if not lines:
            return ""
        # The name goes into comments in C and in Python, within a Python string.
        file = re.sub(r"[^\w. -]", "_", Path(self.trace.filename).name, flags=re.ASCII)[:40]
        first, last = min(lines), max(lines)
        return f"From {file}, " + (
            f"line {first}." if first == last else f"lines {first} to {last}."
        )
