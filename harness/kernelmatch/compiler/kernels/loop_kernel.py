"""A launch that runs an explicit loop."""

from dataclasses import dataclass, replace
from functools import cached_property

from kernelmatch.compiler.ir.index import Shape, symbol
from kernelmatch.compiler.ir.statements import Range
from kernelmatch.compiler.kernels import statements as tree
from kernelmatch.compiler.kernels.expressions import DeviceBuffer, Node, walk

WORKER = symbol("worker")


@dataclass(eq=False)
class LoopKernel:
    """One launch, in which each worker runs `before`, some iterations of `body`, and `after`."""

    levels: list[tree.For]
    before: tree.Body
    body: tree.Body
    after: tree.Body
    workers: str
    """This is the host's variable for their number."""
    labels: dict[Node, tuple[str, int]]
    lines: set[int]
    line: int
    obstacle: str
    """This says why a loop of the user's runs in one thread, if it does."""
    fault_status: DeviceBuffer
    shape: Shape = ()

    @property
    def status(self) -> list[DeviceBuffer]:
        is_checking = any(node.op == "checked" for node in self.nodes)
        return [self.fault_status] if is_checking or self.fault_status in self._stored else []

    @cached_property
    def instructions(self) -> list[tree.Instruction]:
        heads = [replace(level, body=[]) for level in self.levels]
        return [*tree.all_instructions([*heads, *self.before, *self.body, *self.after])]

    @cached_property
    def nodes(self) -> list[Node]:
        return walk(value for statement in self.instructions for value in tree.values_of(statement))

    @property
    def read_buffers(self) -> list[DeviceBuffer]:
        return [*dict.fromkeys(node.detail[0].buffer for node in self.nodes if node.op == "load")]

    @property
    def written_buffers(self) -> list[DeviceBuffer]:
        return [buffer for buffer in self._stored if buffer is not self.fault_status]

    @property
    def _stored(self) -> list[DeviceBuffer]:
        writes = (s for s in self.instructions if isinstance(s, tree.Store | tree.Accumulate))
        return [*dict.fromkeys(statement.element.buffer for statement in writes)]


def count_of(level: tree.For) -> str:
    """Return Python for the number of a loop's iterations."""
    return f"len({Range(level.counter, level.start, level.stop, level.step)})"
