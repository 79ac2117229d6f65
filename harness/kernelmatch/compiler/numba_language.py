"""The Python that Numba compiles, for the CPU and for CUDA."""

from collections.abc import Sequence

import numpy as np

from kernelmatch.compiler.graph import BOOL, Dtype, Node
from kernelmatch.compiler.host import source_of
from kernelmatch.compiler.language import (
    ATOM,
    CHOICE,
    LOGIC,
    RELATIONS,
    UNARY,
    Formal,
    Language,
    Phrase,
    applied,
    infix,
)
from kernelmatch.compiler.layout import Lines, indented
from kernelmatch.compiler.ufuncs import C_NAMES

_NUMPY_NAMES = {own: name for name, own in C_NAMES.items()} | {"pow": "power"}


def numpy_type(dtype: Dtype) -> str:
    return "np.bool_" if dtype == BOOL else f"np.{dtype.name}"


class NumbaPython(Language):
    both, either, negation, over, truths = " and ", " or ", "not ", "//", ("False", "True")
    helper_mark = '@numba.njit(error_model="numpy", forceinline=True)'
    kernel_mark = '@numba.njit(error_model="numpy", parallel=True)'

    def _math(self, node: Node) -> str:
        return f"np.{_NUMPY_NAMES.get(node.detail, node.detail)}"

    def phrase(self, node: Node, operands: Sequence[Phrase], is_added: bool = False) -> Phrase:
        op, dtype, own = node.op, node.dtype, numpy_type(node.dtype)
        if op == "constant":
            if dtype.name not in ("bool", "float64", "int64"):
                is_finite = np.isfinite(node.value)
                return Phrase(f"{own}({node.value!s})" if is_finite else source_of(node.value))
            text = source_of(node.value.item())
            return Phrase(text, UNARY if text[0] == "-" else ATOM)
        if op in ("cast", "math"):
            return applied(own if op == "cast" else self._math(node), operands)
        if op == "select":
            condition, then, otherwise = (each.within(LOGIC) for each in operands)
            return Phrase(f"{then} if {condition} else {otherwise}", CHOICE)
        if op == "~" and dtype == BOOL:
            return Phrase(f"not {operands[0].within(ATOM)}", CHOICE)
        if op in ("negate", "~"):
            made = Phrase(op.replace("negate", "-") + operands[0].within(ATOM), UNARY)
            return made if op == "negate" else applied(own, [made])
        a, b = operands
        if dtype.kind in "bf" or op in RELATIONS:
            return infix(a, op, b)
        # Numba widens integers to 64 bits, and assumes that signed ones never overflow.
        if dtype == np.int64 and op in ("+", "-", "*"):
            a, b = (applied("np.uint64", [each]) for each in (a, b))
        return applied(own, [infix(a, op.replace("/", "//"), b)])

    def item(self, array: str, offset: str) -> str:
        # `flat` skips the test for a negative index, which would stop vectorisation.
        return f"{array}.flat[{offset}]"

    def declare(self, name: str, dtype: Dtype | None, value: str) -> str:
        return self.assign(name, value)

    def assign(self, target: str, value: str) -> str:
        return f"{target} = {value}"

    def array(self, name: str, dtype: Dtype, length: str, is_shared: bool = False) -> str:
        space = "shared" if is_shared else "local"
        return f"{name} = cuda.{space}.array({length}, {numpy_type(dtype)})"

    def branch(self, condition: str, then: Lines, otherwise: Lines | None = None) -> Lines:
        rest = ["else:", *indented(otherwise)] if otherwise else []
        return [f"if {condition}:", *indented(then), *rest]

    def loop(self, name: str, start: str, stop: str, body: Lines, step: str = "1") -> Lines:
        limits = [start, stop, step] if step != "1" else [stop] if start == "0" else [start, stop]
        return [f"for {name} in range({', '.join(limits)}):", *indented(body)]

    def halving(self, name: str, start: str, body: Lines) -> Lines:
        return [f"{name} = {start}", f"while {name} > 0:", *indented([*body, f"{name} //= 2"])]

    def _defined(self, mark: str, name: str, slots: Sequence[Formal], body: Lines) -> Lines:
        return [mark, f"def {name}({', '.join(each.name for each in slots)}):", *indented(body)]

    def function(
        self, name: str, slots: Sequence[Formal], body: Lines, results: Sequence[tuple[Formal, str]]
    ) -> Lines:
        end = f"return {', '.join(value for _, value in results)}"
        return self._defined(self.helper_mark, name, slots, [*body, end])

    def receive(
        self, name: str, given: Sequence[str], results: Sequence[tuple[Formal, str]]
    ) -> Lines:
        call = f"{name}({', '.join(given)})"
        if len(results) == 1:
            return [f"{results[0][1]} = {call}"]
        names = ", ".join(slot.name for slot, _ in results)
        stores = (f"{place} = {slot.name}" for slot, place in results)
        return [f"({names}) = {call}" if len(names) > 60 else f"{names} = {call}", *stores]

    def kernel(self, name: str, slots: Sequence[Formal], body: Lines) -> Lines:
        return self._defined(self.kernel_mark, name, slots, body)


class NumbaCudaPython(NumbaPython):
    thread, lane, block_number = "cuda.grid(1)", "cuda.threadIdx.x", "cuda.blockIdx.x"
    barrier = "cuda.syncthreads()"
    helper_mark, kernel_mark = "@cuda.jit(device=True, forceinline=True)", "@cuda.jit"
    fast_functions = ("asinh",)

    def _math(self, node: Node) -> str:
        return f"libdevice.{node.detail}{'f' * (node.dtype.itemsize == 4)}"

    def phrase(self, node: Node, operands: Sequence[Phrase], is_added: bool = False) -> Phrase:
        if is_added and node.op == "*" and node.dtype.kind == "f":
            # Numba cannot turn fused multiply-adds off, and NumPy rounds each product.
            return applied(f"libdevice.{'f' if node.dtype.itemsize == 4 else 'd'}mul_rn", operands)
        return super().phrase(node, operands)
