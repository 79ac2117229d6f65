"""CUDA C and OpenCL C."""

from collections.abc import Sequence

import numpy as np

from kernelmatch.compiler.graph import BOOL, Dtype, Node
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
from kernelmatch.compiler.linear import Linear


class CudaC(Language):
    both, either, negation, over, truths = " && ", " || ", "!", "/", ("false", "true")
    thread = "(idx_t)blockIdx.x * blockDim.x + threadIdx.x"
    lane, block_number, barrier = "threadIdx.x", "(idx_t)blockIdx.x", "__syncthreads();"
    integers = ("signed char", "short", "int", "long long")
    unsigned = ("unsigned char", "unsigned short", "unsigned", "unsigned long long")
    long_suffix, float_suffix = "ll", "f"
    not_a_number, infinity = 'nanf("")', "__int_as_float(0x7f800000)"
    helper_mark, kernel_mark = "__device__ __forceinline__", 'extern "C" __global__'
    global_mark, shared_mark, stored_bool = "", "__shared__ ", "unsigned char"
    fast_functions: tuple[str, ...] = ("asinh",)

    def type(self, dtype: Dtype | None) -> str:
        if dtype is None:
            return "idx_t"
        if dtype.kind in "iu":
            names = self.integers if dtype.kind == "i" else self.unsigned
            return names[dtype.itemsize.bit_length() - 1]
        return {"bool": "bool", "float32": "float", "float64": "double"}[dtype.name]

    def _cast(self, dtype: Dtype, value: Phrase) -> Phrase:
        return Phrase(f"({self.type(dtype)}){value.within(UNARY)}", UNARY)

    def _constant(self, value: np.generic) -> Phrase:
        dtype, text = value.dtype, str(value)
        if dtype == BOOL:
            return Phrase(self.truths[bool(value)])
        if text in ("nan", "inf", "-inf"):
            name = self.not_a_number if text == "nan" else text.replace("inf", self.infinity)
            return Phrase(name, UNARY) if dtype.itemsize == 4 else self._cast(dtype, Phrase(name))
        if dtype.kind == "f":
            text += "f" * (dtype.itemsize == 4)
        elif dtype.itemsize >= 4:
            suffix = "u" * (dtype.kind == "u") + self.long_suffix * (dtype.itemsize == 8)
            is_least = dtype.kind == "i" and int(text) == np.iinfo(dtype.name).min
            text = f"({int(text) + 1}{suffix} - 1)" if is_least else text + suffix
        return Phrase(text, UNARY if text[0] == "-" else ATOM)

    def phrase(self, node: Node, operands: Sequence[Phrase], is_added: bool = False) -> Phrase:
        op, dtype = node.op, node.dtype
        if op == "constant":
            return self._constant(node.value)
        if op == "cast":
            return self._cast(dtype, operands[0])
        if op == "math":
            return applied(node.detail + self.float_suffix * (dtype.itemsize == 4), operands)
        if op == "select":
            condition, then, otherwise = (each.within(LOGIC) for each in operands)
            return Phrase(f"{condition} ? {then} : {otherwise}", CHOICE)
        if op in ("negate", "~"):
            sign = "-" if op == "negate" else "!" if dtype == BOOL else "~"
            made = Phrase(sign + operands[0].within(ATOM), UNARY)
            return self._cast(dtype, made) if sign == "~" and dtype.itemsize < 4 else made
        a, b = operands
        if dtype.kind in "bf" or op in RELATIONS:
            return infix(a, {"&": "&&", "|": "||", "^": "!="}.get(op, op), b)
        # Signed overflow is undefined in C, and C multiplies two uint16 as signed.
        could_overflow = op in ("+", "-", "*", "<<") and dtype.kind == "i" and dtype.itemsize >= 4
        if could_overflow or (dtype.itemsize < 4 and op in ("*", "<<")):
            wide = np.dtype(f"u{max(4, dtype.itemsize)}")
            return self._cast(dtype, infix(self._cast(wide, a), op, b))
        return self._cast(dtype, infix(a, op, b)) if dtype.itemsize < 4 else infix(a, op, b)

    def item(self, array: str, offset: str) -> str:
        return f"{array}[{offset}]"

    def load(self, array: str, offset: str, dtype: Dtype) -> Phrase:
        stored = Phrase(self.item(array, offset))
        # NumPy takes any byte but 0 as true, and a view of uint8 may hold 255.
        return infix(stored, "!=", Phrase("0")) if dtype == BOOL else stored

    def as_index(self, length: Linear) -> str:
        # A bare number is an int, and `min` needs two of one type.
        return str(length) if length.terms else f"(idx_t){length}"

    def declare(self, name: str, dtype: Dtype | None, value: str) -> str:
        return f"{self.type(dtype)} {name} = {value};"

    def assign(self, target: str, value: str) -> str:
        return f"{target} = {value};"

    def array(self, name: str, dtype: Dtype, length: str, is_shared: bool = False) -> str:
        return f"{self.shared_mark * is_shared}{self.type(dtype)} {name}[{length}];"

    def branch(self, condition: str, then: Lines, otherwise: Lines | None = None) -> Lines:
        rest = ["} else {", *indented(otherwise)] if otherwise else []
        return [f"if ({condition}) {{", *indented(then), *rest, "}"]

    def loop(self, name: str, start: str, stop: str, body: Lines, step: str = "1") -> Lines:
        advance = f"++{name}" if step == "1" else f"{name} += {step}"
        head = f"for (idx_t {name} = {start}; {name} < {stop}; {advance}) {{"
        return [*["#pragma unroll"] * (name == "k"), head, *indented(body), "}"]

    def halving(self, name: str, start: str, body: Lines) -> Lines:
        return [f"for (int {name} = {start}; {name} > 0; {name} /= 2) {{", *indented(body), "}"]

    def _slot(self, slot: Formal) -> str:
        if not slot.is_array:
            return f"{self.type(slot.dtype)} {slot.name}"
        kind = self.stored_bool if slot.dtype == BOOL else self.type(slot.dtype)
        return f"{self.global_mark}{'const ' * (not slot.is_written)}{kind} *{slot.name}"

    def function(
        self, name: str, slots: Sequence[Formal], body: Lines, results: Sequence[tuple[Formal, str]]
    ) -> Lines:
        arguments = [*map(self._slot, slots)]
        if len(results) == 1:
            kind, end = self.type(results[0][0].dtype), [f"return {results[0][1]};"]
        else:
            arguments += [f"{self.type(slot.dtype)} *{slot.name}" for slot, _ in results]
            kind, end = "void", [f"*{slot.name} = {value};" for slot, value in results]
        head = f"{self.helper_mark} {kind} {name}({', '.join(arguments) or 'void'})"
        return [head, "{", *indented([*body, *end]), "}"]

    def receive(
        self, name: str, given: Sequence[str], results: Sequence[tuple[Formal, str]]
    ) -> Lines:
        if len(results) == 1:
            return [f"{results[0][1]} = {name}({', '.join(given)});"]
        arguments = ", ".join([*given, *(f"&{slot.name}" for slot, _ in results)])
        return [
            *(f"{self._slot(slot)};" for slot, _ in results),
            f"{name}({arguments});",
            *(f"{place} = {slot.name};" for slot, place in results),
        ]

    def kernel(self, name: str, slots: Sequence[Formal], body: Lines) -> Lines:
        head = f"{self.kernel_mark} void {name}({', '.join(map(self._slot, slots))})"
        return [head, "{", *indented(body), "}"]


class OpenclC(CudaC):
    thread, lane, block_number = "get_global_id(0)", "get_local_id(0)", "get_group_id(0)"
    barrier = "barrier(CLK_LOCAL_MEM_FENCE);"
    integers, unsigned = ("char", "short", "int", "long"), ("uchar", "ushort", "uint", "ulong")
    long_suffix, float_suffix = "l", ""
    not_a_number, infinity = "NAN", "INFINITY"
    helper_mark, kernel_mark = "static inline", "__kernel"
    global_mark, shared_mark, stored_bool = "__global ", "__local ", "uchar"
    fast_functions = ()
