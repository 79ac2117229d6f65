"""What one launch computes, and what every kind of device needs to know about that."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from kernelmatch.compiler.ir.index import Shape, flat_index, size_of, symbol
from kernelmatch.compiler.kernels.expressions import DeviceBuffer, Element, Node, walk
from kernelmatch.compiler.kernels.reducers import Reducer

MAX_RESULTS = 30
"""A function in Numba cannot return a longer tuple."""
MAX_REDUCTIONS = 10
"""So many partial results for each of 512 threads fit in the 48 KB that a block always has."""
SIZE = "size"


class KernelReduction(NamedTuple):
    """A reduction that a kernel's threads share."""

    reducer: Reducer
    target: Element
    terms: tuple[Node, ...]


@dataclass(eq=False)
class FusedKernel:
    """Evaluates expressions at every index of a box, and stores or reduces them."""

    shape: Shape
    kept: int
    """The reductions are along all but this many leading axes."""
    stores: list[tuple[Element, Node]]
    reductions: list[KernelReduction] = field(default_factory=list)
    labels: dict[Node, tuple[str, int]] = field(default_factory=dict)
    """The user's name and line for each node that has one."""
    lines: set[int] = field(default_factory=set)

    @cached_property
    def results(self) -> list[Node]:
        """The numbers that are computed for one index: those to store, then those to reduce."""
        stored = [part for _, value in self.stores for part in value.parts]
        return [*stored, *(term for reduction in self.reductions for term in reduction.terms)]

    @cached_property
    def nodes(self) -> list[Node]:
        return walk(self.results)

    @cached_property
    def loads(self) -> list[Node]:
        return [node for node in self.nodes if node.op == "load"]

    @property
    def read_buffers(self) -> list[DeviceBuffer]:
        return [*dict.fromkeys(load.detail[0].buffer for load in self.loads)]

    @property
    def written_buffers(self) -> list[DeviceBuffer]:
        targets = [element for element, _ in self.stores] + [r.target for r in self.reductions]
        return [*dict.fromkeys(element.buffer for element in targets)]

    @property
    def status(self) -> list[DeviceBuffer]:
        """The buffer that a failed check writes its code to, if the kernel has any checks."""
        return [*{node.detail[0] for node in self.nodes if node.op == "checked"}]

    @property
    def is_grouped(self) -> bool:
        """Whether it has many reductions, each of which a group of threads does."""
        return bool(self.reductions and self.kept)

    @cached_property
    def has_neighbouring_groups(self) -> bool:
        """Whether neighbours in memory mostly go to different reductions, as in `vector @ a`."""
        axes = axis_names(len(self.shape))
        offsets = [load.detail[0].offset for load in self.loads]
        large = [own for own in offsets if {axes[self.kept - 1], axes[-1]} <= own.names]
        across, along = (sum(own.slope(axes[n]) == 1 for own in large) for n in (self.kept - 1, -1))
        return across > along

    @cached_property
    def own_loads(self) -> list[Node]:
        """The loads whose offset is the thread's own position in the box."""
        return [load for load in self.loads if self.is_own(load.detail[0])]

    def is_own(self, element: Element) -> bool:
        is_as_large = size_of(element.buffer.shape) == size_of(self.shape)
        return is_as_large and element.offset == flat_index(axis_symbols(self.shape), self.shape)

    @cached_property
    def is_flat(self) -> bool:
        """Whether the box's shape does not matter, so that threads can run along one long axis."""
        axes, own = set(axis_names(len(self.shape))), set(self.own_loads)
        indices = (index for node in self.nodes if node not in own for index in node.indices)
        stores_own = all(self.is_own(element) for element, _ in self.stores)
        return stores_own and not self.is_grouped and not any(i.names & axes for i in indices)


def axis_names(rank: int) -> tuple[str, ...]:
    leading = (f"axis{axis}" for axis in range(rank - 3))
    return ("i",) if rank == 1 else (*leading, *("plane", "row", "column")[max(0, 3 - rank) :])


def axis_symbols(shape: Shape) -> Shape:
    """Return the position of a thread along each axis of the box."""
    return tuple(map(symbol, axis_names(len(shape)), shape))
