"""Runs the IR in NumPy. It defines what the IR means, and needs no compiler or device."""

import math
import time
from collections.abc import Mapping
from importlib import import_module
from itertools import count
from typing import Any

import numpy as np

from kernelmatch.compiler.ir.index import Shape
from kernelmatch.compiler.ir.statements import (
    Append,
    Assign,
    Block,
    Branch,
    Fetch,
    HostStep,
    Loop,
    Phi,
    Program,
    Raise,
    Read,
    Require,
    Statement,
)
from kernelmatch.compiler.ir.values import Op, Value, gathered, placeholders, upstream
from kernelmatch.core.arrays import Array
from kernelmatch.core.errors import KernelmatchError, Unsupported


class Interpreter:
    """The arrays and the host's variables of one call."""

    def __init__(self, arrays: Mapping[Value, Array], variables: Mapping[str, Any]) -> None:
        self.arrays = dict(arrays)
        self.variables = {"np": np, "math": math, "time": time, **variables}
        self.makes_checks = True

    def run(self, program: Program) -> list[Array]:
        """Return the outputs, and then the final values of the inputs that are written to."""
        self._run_block(program.body)
        return [self.array(v) for v in (*program.outputs.values(), *program.updates.values())]

    def array(self, root: Value) -> Array:
        with np.errstate(all="ignore"):
            for value in upstream([root], self.arrays.__contains__):
                if value not in self.arrays:
                    self.arrays[value] = np.asarray(self._compute(value), value.dtype)
        return self.arrays[root]

    def _number(self, source: str | None) -> Any:
        return eval(str(source), self.variables)

    def _shape(self, shape: Shape) -> tuple[int, ...]:
        return tuple(max(0, length.at(self.variables)) for length in shape)

    def _positions(self, indices: Shape, shape: Shape, *arrays: Array) -> tuple[Array, ...]:
        """Evaluate indices that have placeholders, at every element of the shape."""
        lengths = self._shape(shape)
        grid = {f"@{n}": axis for n, axis in enumerate(np.indices(lengths, sparse=True))}
        grid |= {str(gathered(n)): array for n, array in enumerate(arrays)}
        return tuple(np.broadcast_to(index.at(self.variables | grid), lengths) for index in indices)

    def _compute(self, value: Value) -> Any:
        operands = [self.arrays[operand] for operand in value.operands]
        match value.op:
            case Op.CONSTANT:
                return value.detail
            case Op.NUMBER:
                return value.dtype.type(self._number(value.detail))
            case Op.INDEX:
                return self._positions((value.detail,), value.shape)[0]
            case Op.MAP:
                return _apply(value, operands)
            case Op.MOVE | Op.GATHER:
                moved = operands[0][self._positions(value.detail, value.shape, *operands[1:])]
                return np.broadcast_to(moved, self._shape(value.shape))
            case Op.CHECKED:
                checked = np.where(operands[1], operands[0], 0)
                if self.makes_checks and checked.size and not operands[1].all():
                    message, is_unsupported = value.detail
                    raise (Unsupported if is_unsupported else KernelmatchError)(message)
                return checked
            case Op.UPDATE:
                window, updated = value.detail, operands[0].copy()
                index = window.outward(placeholders(window.shape))
                updated[self._positions(index, window.shape)] = operands[1]
                return updated
            case Op.REDUCE:
                name, axes = value.detail
                if name in ("argmin", "argmax"):
                    return getattr(np, name)(operands[0], *axes)
                return getattr(np, name).reduce(operands[0], axes, value.dtype)
        raise AssertionError(f"{value.name or value.op} is used before it is set")

    def _run_block(self, block: Block) -> None:
        for statement in block:
            self._run_statement(statement)

    def _run_statement(self, statement: Statement) -> None:
        match statement:
            case Assign():
                self.variables[statement.name] = self._number(statement.source)
            case Read():
                self.variables[statement.name] = self.array(statement.value)[()]
            case Append():
                self.variables[statement.name].append(self.array(statement.value))
            case Fetch():
                self.arrays[statement.result] = self._number(statement.source)
            case Require():
                if not self._number(statement.condition):
                    raise Unsupported(f"the port needs {statement.condition}")
            case Raise():
                raise KernelmatchError(statement.message)
            case HostStep():
                self._run_host_step(statement)
            case Branch():
                side = "first" if self._number(statement.condition) else "second"
                self._run_block(statement.then if side == "first" else statement.otherwise)
                self._bind(statement.phis, self._incoming(statement.phis, side), "target")
            case Loop():
                self._run_loop(statement)

    def _run_loop(self, loop: Loop) -> None:
        carried, outer = self._incoming(loop.phis, "first"), dict(self.arrays)
        for position in self._number(str(loop.range)) if loop.range else count():
            self._bind(loop.phis, carried, "argument")
            if loop.range:
                self.variables[loop.range.counter] = position
            self._run_block(loop.header)
            if not self._number(loop.condition):
                break
            self._run_block(loop.body)
            carried = self._incoming(loop.phis, "second")
            self.arrays = dict(outer)  # What the iteration computed is out of date.
            self._bind(loop.phis, carried, "argument")
            if self._number(loop.stop):
                break
        self._bind(loop.phis, carried, "target")

    def _incoming(self, phis: list[Phi], side: str) -> list[Any]:
        def evaluate(phi: Phi) -> Any:
            source = getattr(phi, side)
            if not phi.is_array:
                return self._number(source)
            unset = np.zeros(self._shape(phi.target.shape), phi.target.dtype)
            return unset if source is None else self.array(source)

        return [*map(evaluate, phis)]

    def _bind(self, phis: list[Phi], incoming: list[Any], role: str) -> None:
        for phi, item in zip(phis, incoming, strict=True):
            if phi.is_array:
                self.arrays[getattr(phi, role)] = item
            else:
                self.variables[phi.target] = item

    def _run_host_step(self, step: HostStep) -> None:
        scope = self.variables | {name: self.array(v).copy() for name, v in step.arrays.items()}
        exec(f"import {step.module}\n{step.call}" if step.module else step.call, scope)
        for source, target in step.results:
            item = eval(source, scope)
            if isinstance(target, Value):
                self.arrays[target] = item
                lengths = zip(map(str, target.shape), item.shape, strict=True)
                self.variables |= {name: length for name, length in lengths if name in step.lengths}
            else:
                self.variables[target] = item


def _apply(value: Value, operands: list[Array]) -> Any:
    if value.detail == "cast":
        is_dropping = operands[0].dtype.kind == "c" and value.dtype.kind not in "cb"
        return (operands[0].real if is_dropping else operands[0]).astype(value.dtype)
    if value.detail == "complex":
        pair = np.stack(np.broadcast_arrays(*operands), axis=-1)
        return pair.view(value.dtype)[..., 0]
    library = np if hasattr(np, value.detail) else import_module("scipy.special")
    return getattr(library, value.detail)(*operands)
