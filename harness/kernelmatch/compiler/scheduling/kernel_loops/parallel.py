"""Shares a loop's iterations among workers, as far as their independence is proved."""

import re
from dataclasses import replace
from typing import NamedTuple

from kernelmatch.compiler.kernels import statements as tree
from kernelmatch.compiler.kernels.expressions import DeviceBuffer, walk
from kernelmatch.compiler.scheduling.kernel_loops.dependence import can_break, conflicts
from kernelmatch.compiler.scheduling.kernel_loops.reductions import (
    RunningTotal,
    assignments_in,
    is_only_marked,
    with_atomics,
)
from kernelmatch.compiler.scheduling.kernel_loops.thread_code import CarriedNumber, ThreadCode


class SharedLoop(NamedTuple):
    """The loops whose iterations the workers share, and one such iteration."""

    levels: list[tree.For]
    body: tree.Body
    reducers: dict[CarriedNumber, str]
    obstacle: str = ""
    """If there are no levels, and the body is the whole loop, this says why."""


def share(code: ThreadCode, status: DeviceBuffer) -> SharedLoop:
    """Return the loop with as many of its outer levels in parallel as can be."""
    loop, ignored = code.loop, {status, *code.private}

    def serial(obstacle: str) -> SharedLoop:
        return SharedLoop([], [loop], {}, obstacle)

    if isinstance(loop, tree.Forever) or can_break(loop.body):
        return serial("each iteration decides whether there is a next")
    reducers, totals = {}, set[str]()
    every_part = {part.detail for number in code.carried for part in number.variable.parts}
    needed = {
        p.detail for number in code.carried for p in number.variable.parts if number.is_needed
    }
    for number in code.carried:
        parts = [RunningTotal(part, loop.body) for part in number.variable.parts]
        totals.update(*(part.names for part in parts))
        reached = {name for part in parts for name in part.names}
        if not (number.is_needed or any(part.is_used for part in parts) or reached & needed):
            continue  # This is scratch space, which each iteration fills before it reads it.
        kinds = {part.reducer if len(part.names & every_part) == 1 else "" for part in parts}
        if kinds != {"add"} if parts[1:] else "" in kinds:
            return serial(_carrying(number, code, any(part.is_used for part in parts)))
        reducers[number] = kinds.pop()
    body = loop.body
    for buffer, line in conflicts(loop, ignored).items():
        if is_only_marked(body, buffer):
            ignored.add(buffer)
            continue
        if (atomic := with_atomics(body, buffer)) is None:
            name = _users_name(buffer.name) or "an array"
            return serial(f"line {line} may write an element of {name} that another iteration uses")
        body = atomic
    levels = [loop]
    while inner := _next_level(body, tree.names_set_in([loop]), totals, ignored, status):
        levels.append(inner)
        body = inner.body
    return SharedLoop(levels, body, reducers)


def _carrying(number: CarriedNumber, code: ThreadCode, is_used_inside: bool) -> str:
    part = number.variable.parts[0]
    name = code.labels.get(part, (part.detail,))[0]
    is_ours = name == "value" or name.startswith(("is_same", "has_"))
    what = "a value" if is_ours else f"a value of {_users_name(name)}"
    user = "the next iteration" if is_used_inside else "later code"
    return f"line {number.line} leaves {what} that {user} needs"


def _users_name(name: str) -> str:
    """Take off what was added to a name to make it unique."""
    return re.sub(r"(_now)?_?(_\d+)?$", "", name, count=1)


def _next_level(
    body: tree.Body,
    varying: set[str],
    totals: set[str],
    ignored: set[DeviceBuffer],
    status: DeviceBuffer,
) -> tree.For | None:
    """Return the body's one loop, with the rest of the body moved in, if it is parallel too."""
    position = next(
        (n for n, statement in enumerate(body) if isinstance(statement, tree.For)), None
    )
    if position is None:
        return None
    inner, around = body[position], [*body[:position], *body[position + 1 :]]
    assert isinstance(inner, tree.For)
    limits = inner.start.names | inner.stop.names | inner.step.names
    declared = {s.name for s in tree.all_instructions(inner.body) if isinstance(s, tree.Declare)}
    carried = {name for name, _ in assignments_in(inner.body)} - declared
    if carried - totals or can_break(inner.body) or limits & varying:
        return None
    is_adding = any(
        name in totals and value.op != "variable" for name, value in assignments_in(around)
    )
    if is_adding or any(not _can_be_repeated(s, status) for s in tree.all_instructions(around)):
        return None
    level = replace(inner, body=[*body[:position], *inner.body, *body[position + 1 :]])
    return None if conflicts(level, ignored) else level


def _can_be_repeated(statement: tree.Instruction, status: DeviceBuffer) -> bool:
    """Return whether it is cheap, and writes nothing but variables and the status."""
    if isinstance(statement, tree.Store):
        return statement.element.buffer is status
    is_long = any(node.op == "loop" for node in walk(tree.values_of(statement)))
    return not (is_long or isinstance(statement, tree.Accumulate | tree.For | tree.Forever))
