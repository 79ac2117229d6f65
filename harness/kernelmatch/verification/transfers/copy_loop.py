"""The compiled loop that the copying threads run, and the atomic operations that it needs.

The work is a ring of tasks (target, source, bytes), with three counters that only grow. A task's
ticket, modulo the ring's length, is its index.
"""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from kernelmatch.core.arrays import Array

POSTED, CLAIMED, DONE, ACQUIRE, HELPERS = 0, 16, 32, 48, 64
"""These index the state, on separate cache lines. Each helper has a sleep flag and a lock."""
_LINE, _PAGE = 64, 4096


def _counter(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    state = context.make_array(signature.args[0])(context, builder, args[0])
    return builder.gep(state.data, [args[1]])


def _read(_: Any, state: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(_counter(context, builder, signature, args), "seq_cst", 8)

    return types.int64(state, types.int64), emit


def _add(_: Any, state: Any, index: Any, amount: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        counter = _counter(context, builder, signature, args)
        return builder.atomic_rmw("add", counter, args[2], "seq_cst")

    return types.int64(state, types.int64, types.int64), emit


def _claim(_: Any, state: Any, index: Any, ticket: Any) -> Any:
    """Increment the counter if it still equals `ticket`, and return whether it did."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        counter = _counter(context, builder, signature, args)
        following = builder.add(args[2], args[2].type(1))
        return builder.extract_value(builder.cmpxchg(counter, args[2], following, "seq_cst"), 1)

    return types.boolean(state, types.int64, types.int64), emit


def _move(_: Any, target: Any, source: Any, nbytes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        ends = [builder.inttoptr(address, cgutils.voidptr_t) for address in args[:2]]
        cgutils.raw_memcpy(builder, *ends, args[2], 1)
        return context.get_dummy_value()

    return types.none(types.int64, types.int64, types.int64), emit


def _stream_line(_: Any, target: Any, source: Any) -> Any:
    """Copy a cache line to an aligned target, past the caches so that it is not read first."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        line = ir.VectorType(ir.IntType(64), _LINE // 8).as_pointer()
        to, source_line = (builder.inttoptr(address, line) for address in args)
        store = builder.store(builder.load(source_line, align=1), to, align=_LINE)
        store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))
        return context.get_dummy_value()

    return types.none(types.int64, types.int64), emit


def _wait_for(_: Any, acquire: Any, lock: Any) -> Any:
    """Call PyThread_acquire_lock, which needs no interpreter lock, by its address."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        number = ir.IntType(32)
        kind = ir.FunctionType(number, [cgutils.voidptr_t, number])
        function = builder.inttoptr(args[0], kind.as_pointer())
        builder.call(function, [builder.inttoptr(args[1], cgutils.voidptr_t), number(1)])
        return context.get_dummy_value()

    return types.none(types.int64, types.int64), emit


read, add, claim, move = map(intrinsic, (_read, _add, _claim, _move))
stream_line, wait_for = map(intrinsic, (_stream_line, _wait_for))


def _work(state: Array, queue: Array, new_tasks: int, sleep_flag: int, max_polls: int) -> None:
    """Run tasks. One with no source only writes to each page of its target.

    The caller posts `new_tasks`, and returns when all are done. A helper has a `sleep_flag`, and
    never returns: after `max_polls` without work it sets that flag, and waits for its lock.
    """
    add(state, POSTED, new_tasks)
    idle = 0
    while sleep_flag or read(state, DONE) < read(state, POSTED):
        ticket = read(state, CLAIMED)
        if ticket == read(state, POSTED):
            idle += 1
            if sleep_flag and idle > max_polls:
                add(state, sleep_flag, 1)
                wait_for(state[ACQUIRE], state[sleep_flag + 1])
                idle = 0
        elif claim(state, CLAIMED, ticket):
            row = ticket % len(queue)
            target, source, nbytes = queue[row, 0], queue[row, 1], queue[row, 2]
            if source:
                head = min(-target % _LINE, nbytes)
                tail = nbytes - (nbytes - head) % _LINE
                move(target, source, head)
                for offset in range(head, tail, _LINE):
                    stream_line(target + offset, source + offset)
                move(target + tail, source + tail, nbytes - tail)
            else:
                for offset in range(0, nbytes, _PAGE):
                    move(target + offset, state[1:].ctypes.data, 1)  # This is always 0.
            add(state, DONE, 1)  # Being atomic, it also waits for the streamed lines.
            idle = 0


work = numba.njit(nogil=True)(_work)
