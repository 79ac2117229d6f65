"""The loops that copying threads run, compiled so that they never need the interpreter lock.

Work is a table of rows (target, source, bytes) and three counters that only grow. A row's ticket,
modulo the table's length, is its place.
"""

from typing import Any

import numba
from numba.core import cgutils, types
from numba.extending import intrinsic

from kernelmatch.base.arrays import Array

POSTED, CLAIMED, DONE = 0, 16, 32
"""Places among the counters, a cache line or two apart."""
PAGE = 4096


def _counter(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    counters = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(counters.data, [arguments[1]])


def _read(_: Any, counters: Any, place: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(_counter(context, builder, signature, arguments), "seq_cst", 8)

    return types.int64(counters, types.int64), emit


def _add(_: Any, counters: Any, place: Any, amount: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        counter = _counter(context, builder, signature, arguments)
        return builder.atomic_rmw("add", counter, arguments[2], "seq_cst")

    return types.int64(counters, types.int64, types.int64), emit


def _claim(_: Any, counters: Any, place: Any, ticket: Any) -> Any:
    """Count on from `ticket`, unless another thread has."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        counter = _counter(context, builder, signature, arguments)
        following = builder.add(arguments[2], arguments[2].type(1))
        return builder.extract_value(
            builder.cmpxchg(counter, arguments[2], following, "seq_cst"), 1
        )

    return types.boolean(counters, types.int64, types.int64), emit


def _move(_: Any, target: Any, source: Any, nbytes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        ends = [builder.inttoptr(each, cgutils.voidptr_t) for each in arguments[:2]]
        cgutils.raw_memcpy(builder, *ends, arguments[2], 1)
        return context.get_dummy_value()

    return types.none(types.int64, types.int64, types.int64), emit


read, add, claim, move = map(intrinsic, (_read, _add, _claim, _move))


def _work(counters: Array, table: Array, more: int, patience: int) -> None:
    """Post `more` rows, and take rows until all are done and `patience` looks have found no other.

    A row with no source has its pages touched.
    """
    add(counters, POSTED, more)
    idle = 0
    while idle < patience or (more and read(counters, DONE) < read(counters, POSTED)):
        ticket = read(counters, CLAIMED)
        if ticket == read(counters, POSTED):
            idle += 1
        elif claim(counters, CLAIMED, ticket):
            target, source, nbytes = table[ticket % len(table)]
            if source:
                move(target, source, nbytes)
            else:
                for offset in range(0, nbytes, PAGE):
                    move(target + offset, table.ctypes.data, 1)
            add(counters, DONE, 1)
            idle = 0


def compiled_work() -> Any:
    return numba.njit("void(int64[::1], int64[:, ::1], int64, int64)", nogil=True)(_work)
