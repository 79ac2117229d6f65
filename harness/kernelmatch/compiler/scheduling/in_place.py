"""Decides whether one kernel can both read an array and update a part of it in place."""

from collections.abc import Iterator

from kernelmatch.compiler.ir.index import Shape
from kernelmatch.compiler.ir.values import Value, upstream
from kernelmatch.compiler.ir.window import broadcast_index
from kernelmatch.compiler.scheduling.accesses import AccessRules

_MAX_ACCESSES = 500


def staged_parts(
    updates: set[Value], values: list[Value], roots: set[Value], rules: AccessRules
) -> Iterator[Value]:
    """Yield the new parts to store before their updates. Statements take the `roots`."""
    replaced = {update.operands[0] for update in updates}
    for update in updates:
        old, new = update.operands
        inlined = upstream([new], lambda value: value in updates or rules.needs_own_kernel(value))
        # An array that is read after its update would have to be copied whole.
        may_need_copy = not replaced.isdisjoint({*inlined} - {old})
        if old in rules.needed_for(new) and (
            may_need_copy or _is_shared(update, values, roots) or not _reads_are_safe(update, rules)
        ):
            yield new


def _is_shared(update: Value, values: list[Value], roots: set[Value]) -> bool:
    """Return whether something else uses what the new part computes from the old array."""
    (old, new), derived = update.operands, set[Value]()
    for value in upstream([new]):
        if old in value.operands or derived.intersection(value.operands):
            derived.add(value)
    others = (value for value in values if value not in derived and value is not update)
    return not derived.isdisjoint([*roots, *(own for value in others for own in value.operands)])


def _reads_are_safe(update: Value, rules: AccessRules) -> bool:
    """Return whether no thread reads an element that another thread writes."""
    domain, new, indices = rules.iteration(update, in_place=True)
    if not domain.shape:
        return True
    old, window = update.operands[0], update.detail
    own = {target for target, _ in indices}
    fixed_axes = {*range(len(old.shape))} - {stride.axis for stride in window.strides if stride}

    def is_outside(index: Shape) -> bool:
        gaps = (index[axis] - window.origin[axis] for axis in fixed_axes)
        return any(gap.constant and not gap.terms for gap in gaps)

    pending = [(new, broadcast_index(index, new.shape)) for _, index in indices]
    seen: set[tuple[Value, Shape]] = set()
    while pending and len(seen) < _MAX_ACCESSES:
        value, index = access = pending.pop()
        if access in seen:
            continue
        seen.add(access)
        if value is old:
            if index not in own and not is_outside(index):
                return False
        elif value in rules.sunk:
            return False
        elif not (value.is_stored or rules.needs_own_kernel(value)):
            pending += rules.operands_at(value, index)
    return not pending
