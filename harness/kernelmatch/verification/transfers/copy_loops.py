"""The loops that copying threads run, compiled so that they never need the interpreter lock.

Work is a table of rows (target, source, bytes) and three counters that only grow. A row's ticket,
modulo the table's length, is its place.
"""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from kernelmatch.core.arrays import Array

POSTED, CLAIMED, DONE, ACQUIRE, BELLS = 0, 16, 32, 48, 64
"""Places among the counters, on cache lines of their own. Each helper has two from BELLS on."""
_LINE, _PAGE = 64, 4096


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


def _stream_line(_: Any, target: Any, source: Any) -> Any:
    """To an aligned target and past the caches, so that the line is not read first."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        line = ir.VectorType(ir.IntType(64), _LINE // 8).as_pointer()
        to, of = (builder.inttoptr(each, line) for each in arguments)
        store = builder.store(builder.load(of, align=1), to, align=_LINE)
        store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))
        return context.get_dummy_value()

    return types.none(types.int64, types.int64), emit


def _wait_for(_: Any, acquire: Any, lock: Any) -> Any:
    """Call PyThread_acquire_lock, which needs no interpreter lock, by its address."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        number = ir.IntType(32)
        kind = ir.FunctionType(number, [cgutils.voidptr_t, number])
        function = builder.inttoptr(arguments[0], kind.as_pointer())
        builder.call(function, [builder.inttoptr(arguments[1], cgutils.voidptr_t), number(1)])
        return context.get_dummy_value()

    return types.none(types.int64, types.int64), emit


read, add, claim, move = map(intrinsic, (_read, _add, _claim, _move))
stream_line, wait_for = map(intrinsic, (_stream_line, _wait_for))


def _work(counters: Array, table: Array, more: int, bell: int, patience: int) -> None:
    """A caller posts `more` rows, and returns when all are done. A helper never returns: after
    `patience` looks without work it says that it sleeps, and waits for the lock after `bell`.

    A row with no source has its pages touched.
    """
    add(counters, POSTED, more)
    idle = 0
    while bell or read(counters, DONE) < read(counters, POSTED):
        ticket = read(counters, CLAIMED)
        if ticket == read(counters, POSTED):
            idle += 1
            if bell and idle > patience:
                add(counters, bell, 1)
                wait_for(counters[ACQUIRE], counters[bell + 1])
                idle = 0
        elif claim(counters, CLAIMED, ticket):
            row = ticket % len(table)
            target, source, nbytes = table[row, 0], table[row, 1], table[row, 2]
            if source:
                head = min(-target % _LINE, nbytes)
                tail = nbytes - (nbytes - head) % _LINE
                move(target, source, head)
                for offset in range(head, tail, _LINE):
                    stream_line(target + offset, source + offset)
                move(target + tail, source + tail, nbytes - tail)
            else:
                for offset in range(0, nbytes, _PAGE):
                    move(target + offset, table.ctypes.data, 1)
            add(counters, DONE, 1)  # Being atomic, it also waits for the streamed lines.
            idle = 0


def compiled_work() -> Any:
    return numba.njit("void(int64[::1], int64[:, ::1], int64, int64, int64)", nogil=True)(_work)
