"""Uses the lifetimes of buffers to swap them in place of copying, and to share their memory."""

from collections import Counter

from kernelmatch.compiler.ir.index import size_of
from kernelmatch.compiler.ir.statements import Loop
from kernelmatch.compiler.kernels.expressions import DeviceBuffer
from kernelmatch.compiler.scheduling.steps import (
    ControlFlow,
    DeviceCopy,
    Launch,
    Step,
    Swap,
    Transfer,
    all_steps,
    buffers_in,
)

_Live = frozenset[DeviceBuffer]


def resolve_transfers(steps: list[Step], live: _Live = frozenset(), rewrite: bool = True) -> _Live:
    """Replace each transfer by swaps and copies, and return the buffers that are live before."""
    for position in reversed(range(len(steps))):
        step = steps[position]
        if isinstance(step, ControlFlow) and isinstance(step.statement, Loop):
            live = _resolve_loop(step, live, rewrite)
        elif isinstance(step, ControlFlow):
            live = frozenset().union(*(resolve_transfers(b, live, rewrite) for b in step.blocks))
        else:
            live = live.difference(step.writes)
            if rewrite and isinstance(step, Transfer):
                steps[position : position + 1] = _swaps_and_copies(step.sources, live)
            live = live.union(step.reads)
    return live


def _resolve_loop(loop: ControlFlow, after: _Live, rewrite: bool) -> _Live:
    def at_start(at_end: _Live, rewrite: bool) -> _Live:
        before_body = resolve_transfers(loop.second, at_end, rewrite)
        return resolve_transfers(loop.first, before_body | after, rewrite)

    return at_start(at_start(after, False) | after, rewrite)


def _swaps_and_copies(sources: dict[DeviceBuffer, DeviceBuffer], kept: _Live) -> list[Step]:
    """Swap wherever the source is not needed afterwards. The copies follow the swap."""
    takers = {source: target for target, source in sources.items() if source is target}
    for target, source in sources.items():
        if target.is_scratch and source.is_scratch and source not in kept:
            takers.setdefault(source, target)
    swapped = {target: source for source, target in takers.items() if source is not target}
    for source in [source for source in swapped.values() if source not in swapped]:
        freed = takers[source]
        while freed in takers:
            freed = takers[freed]
        swapped[source] = freed
    swapped = dict(sorted(swapped.items(), key=lambda pair: pair[0].name))
    copied = {
        target: takers.get(source, source)
        for target, source in sources.items()
        if takers.get(source) is not target
    }
    return [kind(pairs) for kind, pairs in ((Swap, swapped), (DeviceCopy, copied)) if pairs]


def shared_memory(steps: list[Step]) -> dict[DeviceBuffer, DeviceBuffer]:
    """Return, for each scratch buffer that can, an earlier one whose memory it takes over."""
    uses = Counter(buffer for step in all_steps(steps) for buffer in buffers_in_step(step))
    swapped = {b for step in all_steps(steps) if isinstance(step, Swap) for b in step.sources}
    owners: dict[DeviceBuffer, DeviceBuffer] = {}
    for block in (steps, *(block for step in all_steps(steps) for block in step.blocks)):
        own_uses = Counter(buffer for step in all_steps(block) for buffer in buffers_in_step(step))
        last_use = {b: position for position, step in enumerate(block) for b in buffers_in([step])}
        busy_until: dict[DeviceBuffer, int] = {}
        seen: set[DeviceBuffer] = set()
        for position, step in enumerate(block):
            for buffer in step.writes if isinstance(step, Launch) else ():
                is_new = buffer not in seen and buffer not in step.reads
                is_local = own_uses[buffer] == uses[buffer] and is_new
                if buffer.is_scratch and is_local and buffer not in swapped:
                    free = (b for b, end in busy_until.items() if end < position)
                    owner = next((other for other in free if _is_alike(buffer, other)), buffer)
                    owners[buffer], busy_until[owner] = owner, last_use[buffer]
            seen.update(buffers_in([step]))
    return {buffer: owner for buffer, owner in owners.items() if owner is not buffer}


def buffers_in_step(step: Step) -> set[DeviceBuffer]:
    return {*step.reads, *step.writes}


def _is_alike(one: DeviceBuffer, other: DeviceBuffer) -> bool:
    return one.dtype == other.dtype and size_of(one.shape) == size_of(other.shape)
