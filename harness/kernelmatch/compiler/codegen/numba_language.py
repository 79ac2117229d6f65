"""The Python that Numba compiles, for the CPU and for CUDA."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np

from kernelmatch.compiler.codegen.language import (
    ATOM,
    CHOICE,
    COMPARISON,
    LOGIC,
    RELATIONS,
    UNARY,
    CodeExpr,
    Language,
    applied,
    infix,
)
from kernelmatch.compiler.codegen.layout import Lines, assignment, indented
from kernelmatch.compiler.ir.index import ONE, ZERO, Index, symbol
from kernelmatch.compiler.ir.values import BOOL, Dtype
from kernelmatch.compiler.kernels import statements as tree
from kernelmatch.compiler.kernels.body import ROUNDED
from kernelmatch.compiler.kernels.expressions import Element, Node
from kernelmatch.compiler.kernels.statements import KernelFunction
from kernelmatch.compiler.kernels.ufuncs import C_NAMES
from kernelmatch.compiler.tracing.numbers import source_of

_NUMPY_NAMES = {own: name for name, own in C_NAMES.items()} | {"pow": "power"}
_MATH_NAMES = {"erf": "erf", "erfc": "erfc", "tgamma": "gamma", "lgamma": "lgamma"}


def numpy_type(dtype: Dtype) -> str:
    return "np.bool_" if dtype == BOOL else f"np.{dtype.name}"


def _constant_name(length: Index) -> str:
    """Name a length such as `9 * threads`, since Numba takes no expression for a shared array's."""
    return "_".join(str(length).split(" * ")[::-1])


class NumbaPython(Language):
    """Numba's Python for the CPU."""

    both, either, comment_mark = "and", "or", "#"

    def __init__(self, caches: bool = False) -> None:
        """Numba `caches` a kernel on disk only if that is at the top level of a file."""
        self._caches = caches

    def _mark(self, function: KernelFunction) -> str:
        if function.results:
            return '@numba.njit(error_model="numpy", forceinline=True)'
        is_parallel = any(getattr(own, "kind", "") == "parallel" for own in function.body)
        options = ", parallel=True" * is_parallel + ", cache=True" * self._caches
        return f'@numba.njit(error_model="numpy"{options})'

    def _math(self, node: Node) -> str:
        if node.detail in _MATH_NAMES:
            return f"math.{_MATH_NAMES[node.detail]}"
        return f"np.{_NUMPY_NAMES.get(node.detail, node.detail)}"

    def _place(self, element: Element) -> str:
        # `flat` skips the test for a negative index, which would stop vectorisation.
        return f"{element.buffer.name}.flat[{self.offset(element)}]"

    def _constant(self, node: Node) -> CodeExpr:
        if node.dtype.name not in ("bool", "float64", "int64"):
            text = f"{numpy_type(node.dtype)}({node.value!s})"
            return CodeExpr(text if np.isfinite(node.value) else source_of(node.value))
        text = source_of(node.value.item())
        return CodeExpr(text, UNARY if text[0] == "-" else ATOM)

    def operation(self, node: Node, operands: Sequence[CodeExpr]) -> CodeExpr:
        op, dtype, own = node.op, node.dtype, numpy_type(node.dtype)
        if op == "constant":
            return self._constant(node)
        if op == "load":
            element, part = node.detail
            is_complex = element.buffer.dtype.kind == "c"
            return CodeExpr(self._place(element) + ((".real", ".imag")[part] if is_complex else ""))
        if op == "extreme":
            return applied(node.detail, operands)
        if op in ("cast", "math"):
            return applied(own if op == "cast" else self._math(node), operands)
        if op == "select":
            condition, then, otherwise = (operand.within(LOGIC) for operand in operands)
            return CodeExpr(f"{then} if {condition} else {otherwise}", CHOICE)
        if op == "~" and dtype == BOOL:
            return CodeExpr(f"not {operands[0].within(ATOM)}", COMPARISON)
        if op in ("negate", "~"):
            result = CodeExpr(op.replace("negate", "-") + operands[0].within(ATOM), UNARY)
            return result if op == "negate" else applied(own, [result])
        a, b = operands
        if op == "!=" and a == b and node.operands[0].dtype.kind == "f":
            return applied("math.isnan", [a])
        if dtype.kind in "bf" or op in RELATIONS:
            return infix(a, op, b)
        # Numba widens integers to 64 bits, and assumes that signed ones never overflow.
        if dtype == np.int64 and op in ("+", "-", "*"):
            a, b = (applied("np.uint64", [operand]) for operand in (a, b))
        return applied(own, [infix(a, op.replace("/", "//"), b)])

    def statement(self, statement: object) -> Lines:
        match statement:
            case tree.Declare(name, _, value, line):
                return self.with_line(f"{name} = {self.text(value)}", line)
            case tree.SetVariable(target, value, line):
                return self.with_line(f"{self.text(target)} = {self.text(value)}", line)
            case tree.Store(element, parts):
                texts = ", ".join(map(self.text, parts))
                return [f"{self._place(element)} = {f'complex({texts})' if parts[1:] else texts}"]
            case tree.DeclareArray(name, dtype, length, space):
                if space == "heap":
                    return [f"{name} = np.empty({length}, {numpy_type(dtype)})"]
                return [
                    f"{name} = cuda.{space}.array({_constant_name(length)}, {numpy_type(dtype)})"
                ]
            case tree.If(condition, then, otherwise):
                rest = ["else:", *indented(self.body(otherwise))] if otherwise else []
                return [
                    f"if {self.text(condition)}:",
                    *indented(self.body(then) or ["pass"]),
                    *rest,
                ]
            case tree.Accumulate():
                return [self._accumulation(statement)]
            case tree.Forever(body, line):
                return [*self.with_line("while True:", line), *indented(self.body(body))]
            case tree.Jump(keyword):
                return [keyword]
            case tree.For():
                return self._loop(statement)
            case tree.CallFunction(name, arguments, results):
                call = applied(name, [*map(self.expression, arguments)]).text
                return [assignment([own.name for own in results], [call]) if results else call]
        return ["cuda.syncthreads()"]

    def _accumulation(self, statement: tree.Accumulate) -> str:
        """Numba has no atomics on the CPU, so a loop that accumulates runs in one thread there."""
        place, value = self._place(statement.element), self.text(statement.value)
        if statement.operation == "add":
            return f"{place} += {value}"
        return f"{place} = {statement.operation}({place}, {value})"

    def _loop(self, loop: tree.For) -> Lines:
        name, body = loop.counter, self.body(loop.body) or ["pass"]
        if loop.kind == "halving":
            return [
                f"{name} = {loop.start}",
                f"while {name} > 0:",
                *indented([*body, f"{name} //= 2"]),
            ]
        limits = [loop.start, loop.stop, loop.step]
        if loop.step == ONE:
            limits = limits[1:2] if loop.start == ZERO else limits[:2]
        if loop.kind == "parallel" and " if " in str(loop.stop):  # Numba would not see the prange.
            return [f"groups = {loop.stop}", *self._loop(replace(loop, stop=symbol("groups")))]
        counting = "numba.prange" if loop.kind == "parallel" else "range"
        head = f"for {name} in {counting}({', '.join(map(str, limits))}):"
        return [*self.with_line(head, loop.line), *indented(body)]

    def function(self, function: KernelFunction) -> Lines:
        head = f"def {function.name}({', '.join(formal.name for formal in function.formals)}):"
        results = ", ".join(self.text(value) for _, value in function.results)
        body = [*self.body(function.body), *([f"return {results}"] if results else [])]
        comment = [f"# {function.comment}"] if function.comment else []
        return [*comment, self._mark(function), head, *indented(body)]


class NumbaCudaPython(NumbaPython):
    """Numba's Python for CUDA."""

    builtins: ClassVar = {
        "thread": "cuda.grid(1)",
        "lane": "cuda.threadIdx.x",
        "block": "cuda.blockIdx.x",
    }
    fast_functions = ("asinh",)

    def _mark(self, function: KernelFunction) -> str:
        if function.results:
            return "@cuda.jit(device=True, forceinline=True)"
        return "@cuda.jit(cache=True)" if self._caches else "@cuda.jit"

    def support(self, functions: Sequence[KernelFunction]) -> list[Lines]:
        statements = (s for function in functions for s in tree.all_instructions(function.body))
        lengths = {str(s.length): s.length for s in statements if isinstance(s, tree.DeclareArray)}
        return [[f"{_constant_name(own)} = {text}" for text, own in lengths.items() if " " in text]]

    def _math(self, node: Node) -> str:
        return f"libdevice.{node.detail}{'f' if node.dtype.itemsize == 4 else ''}"

    def _accumulation(self, statement: tree.Accumulate) -> str:
        element, value = statement.element, self.text(statement.value)
        arguments = f"{element.buffer.name}, {self.offset(element)}, {value}"
        return f"cuda.atomic.{statement.operation}({arguments})"

    def operation(self, node: Node, operands: Sequence[CodeExpr]) -> CodeExpr:
        if node.op == "*" and node.detail == ROUNDED:
            # Numba cannot turn fused multiply-adds off, and NumPy rounds each product.
            return applied(f"libdevice.{'f' if node.dtype.itemsize == 4 else 'd'}mul_rn", operands)
        return super().operation(node, operands)
