"""Groups the stored values between two statements into as few kernels as their order allows."""

from collections.abc import Callable
from dataclasses import dataclass, field

from kernelmatch.compiler.ir.index import Shape, flat_index
from kernelmatch.compiler.ir.values import INT64, Value
from kernelmatch.compiler.kernels import expressions as expr
from kernelmatch.compiler.kernels.expressions import DeviceBuffer, Element
from kernelmatch.compiler.kernels.kernel import (
    MAX_REDUCTIONS,
    MAX_RESULTS,
    FusedKernel,
    KernelReduction,
    axis_symbols,
)
from kernelmatch.compiler.kernels.reducers import Reducer
from kernelmatch.compiler.scheduling.accesses import AccessRules, Domain
from kernelmatch.compiler.scheduling.lowering import Lowering

BufferOf = Callable[[Value], DeviceBuffer | None]


@dataclass(eq=False)
class KernelGroup:
    """Stored values that one kernel computes."""

    domain: Domain
    in_place: bool
    values: list[Value] = field(default_factory=list)
    loaded: set[DeviceBuffer] = field(default_factory=set)
    results: int = 0
    reductions: int = 0


class Fuser:
    """Builds kernels for values, given the buffer of each value that has one."""

    def __init__(
        self, rules: AccessRules, buffer_of: BufferOf, in_place: set[Value], inputs: list[Value]
    ) -> None:
        self._rules, self._buffer_of, self._in_place = rules, buffer_of, in_place
        self._inputs = {*map(buffer_of, inputs)}

    def groups(self, values: list[Value]) -> list[KernelGroup]:
        """Put each value in the first group that is late enough and covers the same elements."""
        groups: list[KernelGroup] = []
        for value in values:
            alone = self.kernel([value])
            domain = self._rules.iteration(value, value in self._in_place).domain
            earliest = 0
            for position, group in enumerate(groups):
                earliest = self._earliest_after(group, position, alone) or earliest
            fitting = (g for g in groups[earliest:] if self._can_join(g, value, domain, alone))
            group = next(fitting, None) or KernelGroup(domain, value in self._in_place)
            groups += [] if group.values else [group]
            group.values.append(value)
            group.loaded.update(alone.read_buffers)
            group.results += len(alone.results)
            group.reductions += sum(len(reduction.terms) for reduction in alone.reductions)
            group.domain = min(group.domain, domain, key=lambda own: own.kept)
        return groups

    def _earliest_after(self, group: KernelGroup, position: int, kernel: FusedKernel) -> int:
        """Return the first position that this group leaves for the kernel, or 0 for any."""
        earliest = position if group.loaded.intersection(kernel.written_buffers) else 0
        for value in group.values:
            buffer = self._buffer_of(value)
            loads = {load.detail[0] for load in kernel.loads if load.detail[0].buffer is buffer}
            # A load from an input means its old values, even if the group is about to update it.
            if loads and buffer and buffer not in self._inputs:
                iteration = self._rules.iteration(value, value in self._in_place)
                own = {Element(buffer, index) for index, _ in iteration.indices}
                is_inlined = iteration.source is value and loads <= own
                earliest = max(earliest, position if is_inlined else position + 1)
        return earliest

    def _can_join(
        self, group: KernelGroup, value: Value, domain: Domain, alone: FusedKernel
    ) -> bool:
        if group.in_place or value in self._in_place or group.domain.shape != domain.shape:
            return False
        reductions = sum(len(reduction.terms) for reduction in alone.reductions)
        has_room = group.results + len(alone.results) <= MAX_RESULTS
        has_room &= group.reductions + reductions <= MAX_REDUCTIONS
        kept = {group.domain.kept, domain.kept}
        return has_room and (len(kept) == 1 or kept == {0, len(domain.shape)})

    def kernel(self, values: list[Value]) -> FusedKernel:
        """Lower the values together, so that none loads another from its buffer."""
        # By the time that an update in place runs, the old array has become the result.
        updated = {value.operands[0]: value for value in values if value in self._in_place}
        lowering = Lowering(
            self._rules, lambda v: None if v in values else self._buffer_of(updated.get(v, v))
        )
        stores, reductions, kept = [], [], []
        for value in values:
            domain, source, indices = self._rules.iteration(value, value in self._in_place)
            shape, buffer = domain.shape, self._buffer_of(value)
            kept.append(domain.kept)
            assert buffer
            for index, source_index in indices:
                target, result = Element(buffer, index), lowering.element(source, source_index)
                if not self._rules.needs_own_kernel(value):
                    stores.append((target, result))
                    continue
                reducer = Reducer(value.detail[0], source.dtype)
                terms = reducer.state(result, _position(domain.shape, domain.kept))
                reductions.append(KernelReduction(reducer, target, terms))
            lowering.lines.add(value.line)
        return FusedKernel(
            shape, min(kept), stores, reductions, lowering.labels, lowering.lines - {0}
        )


def _position(shape: Shape, kept: int) -> expr.Node:
    """Return a term's position among those of its reduction."""
    offset = flat_index(axis_symbols(shape)[kept:], shape[kept:])
    return expr.node("cast", INT64, expr.index_node(offset))
