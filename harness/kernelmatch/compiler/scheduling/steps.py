"""A scheduled program: what the host does, in order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from kernelmatch.compiler.ir.statements import Branch, Fetch, HostStep, Loop, Statement
from kernelmatch.compiler.ir.values import KernelFault, Value
from kernelmatch.compiler.kernels.expressions import DeviceBuffer
from kernelmatch.compiler.kernels.kernel import FusedKernel
from kernelmatch.compiler.kernels.loop_kernel import LoopKernel
from kernelmatch.core.arrays import Array


@dataclass(eq=False)
class Step:
    """One thing that the host does."""

    @property
    def reads(self) -> list[DeviceBuffer]:
        return []

    @property
    def writes(self) -> list[DeviceBuffer]:
        return []

    @property
    def blocks(self) -> tuple[list["Step"], ...]:
        return ()


@dataclass(eq=False)
class Launch(Step):
    """Runs a kernel."""

    kernel: FusedKernel | LoopKernel
    updated: Sequence[DeviceBuffer] = ()
    """The buffers that it writes in place, and may leave partly as they were."""

    @property
    def reads(self) -> list[DeviceBuffer]:
        return [*self.kernel.read_buffers, *self.kernel.status, *self.updated]

    @property
    def writes(self) -> list[DeviceBuffer]:
        return self.kernel.written_buffers


@dataclass(eq=False)
class RaiseFault(Step):
    """Downloads the status, and raises the error of any check that a kernel has failed."""

    status: DeviceBuffer

    @property
    def reads(self) -> list[DeviceBuffer]:
        return [self.status]


@dataclass(eq=False)
class Transfer(Step):
    """Gives each target the data of its source, all at once."""

    sources: dict[DeviceBuffer, DeviceBuffer]

    @property
    def reads(self) -> list[DeviceBuffer]:
        return [*self.sources.values()]

    @property
    def writes(self) -> list[DeviceBuffer]:
        return [*self.sources]


class Swap(Transfer):
    """A transfer that only exchanges the host's variables."""


class DeviceCopy(Transfer):
    """A transfer that copies, one pair after another."""


@dataclass(eq=False)
class HostStatement(Step):
    """A statement of the IR that has no blocks, and the buffer of each array that it names."""

    statement: Statement
    buffers: dict[Value, DeviceBuffer] = field(default_factory=dict)

    @property
    def reads(self) -> list[DeviceBuffer]:
        return [buffer for buffer in self.buffers.values() if buffer not in self.writes]

    @property
    def writes(self) -> list[DeviceBuffer]:
        if isinstance(self.statement, Fetch):
            return [*self.buffers.values()]
        results = self.statement.results if isinstance(self.statement, HostStep) else []
        return [self.buffers[target] for _, target in results if isinstance(target, Value)]


@dataclass(eq=False)
class ControlFlow(Step):
    """A loop with its header and its body, or a branch with its two sides."""

    statement: Loop | Branch
    first: list[Step]
    second: list[Step]

    @property
    def blocks(self) -> tuple[list[Step], ...]:
        return self.first, self.second


class Schedule(NamedTuple):
    """The steps of a call, and the buffers that come from outside it."""

    steps: list[Step]
    inputs: list[DeviceBuffer]
    outputs: list[DeviceBuffer]
    tables: dict[DeviceBuffer, Array]
    """These are constants, which are uploaded once."""
    shared_memory: dict[DeviceBuffer, DeviceBuffer]
    """A scratch buffer here takes over the memory of an earlier one."""
    faults: dict[KernelFault, int]
    allocates_outputs: bool
    """Whether its first use of an output allocates that. Otherwise the caller gives them all."""

    @property
    def kernels(self) -> list[FusedKernel | LoopKernel]:
        return [step.kernel for step in all_steps(self.steps) if isinstance(step, Launch)]


def all_steps(steps: list[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        for block in step.blocks:
            yield from all_steps(block)


def buffers_in(steps: list[Step]) -> list[DeviceBuffer]:
    return [*dict.fromkeys(b for step in all_steps(steps) for b in (*step.reads, *step.writes))]
