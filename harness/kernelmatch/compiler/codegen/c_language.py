"""CUDA C and OpenCL C. A complex array is an array of real numbers, twice as long."""

from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np

from kernelmatch.compiler.codegen.language import (
    ATOM,
    CHOICE,
    LOGIC,
    RELATIONS,
    UNARY,
    CodeExpr,
    Language,
    applied,
    infix,
)
from kernelmatch.compiler.codegen.layout import Lines, dedented, indented
from kernelmatch.compiler.ir.index import ONE, Atom, Index, symbol
from kernelmatch.compiler.ir.values import BOOL, INT64, Dtype
from kernelmatch.compiler.kernels import statements as tree
from kernelmatch.compiler.kernels.expressions import Element, Node, part_dtypes
from kernelmatch.compiler.kernels.statements import Formal, KernelFunction

_WIDE_ATOMICS = """
    #pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
    #pragma OPENCL EXTENSION cl_khr_int64_extended_atomics : enable
"""
_ATOMIC_ADD = """
    // OpenCL has no atomic addition of floats, though NVIDIA's hardware has.
    static inline void atomic_add_f{bits}(__global {real} *place, {real} term)
    {{
    #ifdef cl_nv_pragma_unroll
        asm volatile("red.global.add.f{bits} [%0], %1;"
            :: "l"(place), "{real[0]}"(term) : "memory");
    #else
        {word} expected, found = 0;
        do {{
            expected = found;
            {word} sum = as_{word}(as_{real}(expected) + term);
            found = {exchange}((volatile __global {word} *)place, expected, sum);
        }} while (found != expected);
    #endif
    }}
"""
_FLOAT_ATOMICS = {
    "float32": {"bits": "32", "real": "float", "word": "uint", "exchange": "atomic_cmpxchg"},
    "float64": {"bits": "64", "real": "double", "word": "ulong", "exchange": "atom_cmpxchg"},
}


class CudaC(Language):
    """The C of PyCUDA and CuPy."""

    both, either, comment_mark = "&&", "||", "//"
    builtins: ClassVar = {
        "thread": "({index})blockIdx.x * blockDim.x + threadIdx.x",
        "lane": "threadIdx.x",
        "block": "blockIdx.x",
    }
    barrier = "__syncthreads();"
    integers = ("signed char", "short", "int", "long long")
    unsigned = ("unsigned char", "unsigned short", "unsigned", "unsigned long long")
    long_suffix, float_suffix = "ll", "f"
    not_a_number, infinity = 'nanf("")', "__int_as_float(0x7f800000)"
    helper_mark, kernel_mark = "__device__ __forceinline__", 'extern "C" __global__'
    global_mark, shared_mark, stored_bool = "", "__shared__ ", "unsigned char"
    fast_functions: tuple[str, ...] = ("asinh",)

    restrict = "__restrict__"

    def __init__(self, index_type: str = "idx_t") -> None:
        self._index_type = index_type

    def with_wide_index(self) -> Self:
        return type(self)(self.type(INT64))

    def builtin(self, name: str) -> str:
        return self.builtins[name].format(index=self._index_type)

    def type(self, dtype: Dtype | None) -> str:
        if dtype is None:
            return self._index_type
        if dtype.kind in "iu":
            names = self.integers if dtype.kind == "i" else self.unsigned
            return names[dtype.itemsize.bit_length() - 1]
        return {"bool": "bool", "float32": "float", "float64": "double"}[dtype.name]

    def index(self, index: Index) -> str:
        return str(self._without_choices(index)).replace(" // ", " / ")

    def condition(self, bound: Index) -> str:
        return super().condition(self._without_choices(bound)).replace(" // ", " / ")

    def _without_choices(self, index: Index) -> Index:
        return index.rewritten(self._ternary) if " if " in str(index) else index

    def _ternary(self, atom: Atom) -> Index | None:
        if atom.kind != "choice":
            return None
        bound, then, otherwise = atom.operands
        return symbol(f"({self.condition(bound)} ? {self.index(then)} : {self.index(otherwise)})")

    def _cast(self, dtype: Dtype | None, value: CodeExpr) -> CodeExpr:
        return CodeExpr(f"({self.type(dtype)}){value.within(UNARY)}", UNARY)

    def _constant(self, value: np.generic) -> CodeExpr:
        dtype, text = value.dtype, str(value)
        if dtype == BOOL:
            return CodeExpr(text.lower())
        if text in ("nan", "inf", "-inf"):
            name = self.not_a_number if text == "nan" else text.replace("inf", self.infinity)
            return (
                CodeExpr(name, UNARY) if dtype.itemsize == 4 else self._cast(dtype, CodeExpr(name))
            )
        if dtype == np.float32:
            text += "f"
        elif dtype.kind != "f" and dtype.itemsize >= 4:
            suffix = "u" if dtype.kind == "u" else ""
            suffix += self.long_suffix if dtype.itemsize == 8 else ""
            is_least = dtype.kind == "i" and int(text) == np.iinfo(dtype.name).min
            text = f"({int(text) + 1}{suffix} - 1)" if is_least else text + suffix
        return CodeExpr(text, UNARY if text[0] == "-" else ATOM)

    def _place(self, element: Element, part: int) -> str:
        offset = self.offset(element)
        if element.buffer.dtype.kind == "c":
            offset = f"2 * ({offset})" if " " in offset else f"2 * {offset}"
        return (
            f"{element.buffer.name}[{offset} + 1]" if part else f"{element.buffer.name}[{offset}]"
        )

    def operation(self, node: Node, operands: Sequence[CodeExpr]) -> CodeExpr:
        op, dtype = node.op, node.dtype
        if op == "constant":
            return self._constant(node.value)
        if op == "load":
            stored = CodeExpr(self._place(*node.detail))
            # NumPy takes any byte but 0 as true, and a view of uint8 may hold 255.
            return infix(stored, "!=", CodeExpr("0")) if dtype == BOOL else stored
        if op == "extreme":  # A bare number is an int, and `min` needs two of one type.
            return applied(
                node.detail, [self._cast(None, o) if o.text.isdigit() else o for o in operands]
            )
        if op == "cast":
            return self._cast(dtype, operands[0])
        if op == "math":
            return applied(
                node.detail + (self.float_suffix if dtype.itemsize == 4 else ""), operands
            )
        if op == "select":
            condition, then, otherwise = (operand.within(LOGIC) for operand in operands)
            return CodeExpr(f"{condition} ? {then} : {otherwise}", CHOICE)
        if op in ("negate", "~"):
            sign = "-" if op == "negate" else "!" if dtype == BOOL else "~"
            result = CodeExpr(sign + operands[0].within(ATOM), UNARY)
            return self._cast(dtype, result) if sign == "~" and dtype.itemsize < 4 else result
        return self._binary(op, dtype, *operands)

    def _binary(self, op: str, dtype: Dtype, a: CodeExpr, b: CodeExpr) -> CodeExpr:
        if dtype.kind in "bf" or op in RELATIONS:
            return infix(a, {"&": "&&", "|": "||", "^": "!="}.get(op, op), b)
        # Signed overflow is undefined in C, and C multiplies two uint16 as signed.
        could_overflow = op in ("+", "-", "*", "<<") and dtype.kind == "i" and dtype.itemsize >= 4
        if could_overflow or (dtype.itemsize < 4 and op in ("*", "<<")):
            wide = np.dtype(f"u{max(4, dtype.itemsize)}")
            return self._cast(dtype, infix(self._cast(wide, a), op, b))
        return self._cast(dtype, infix(a, op, b)) if dtype.itemsize < 4 else infix(a, op, b)

    def statement(self, statement: object) -> Lines:
        match statement:
            case tree.Declare(name, dtype, value, line):
                return self.with_line(f"{self.type(dtype)} {name} = {self.text(value)};", line)
            case tree.SetVariable(target, value, line):
                return self.with_line(f"{self.text(target)} = {self.text(value)};", line)
            case tree.Store(element, parts):
                return [f"{self._place(element, n)} = {self.text(p)};" for n, p in enumerate(parts)]
            case tree.DeclareArray(name, dtype, length, space):
                mark = self.shared_mark if space == "shared" else ""
                return [f"{mark}{self.type(dtype)} {name}[{length}];"]
            case tree.If(condition, then, otherwise):
                rest = ["} else {", *indented(self.body(otherwise))] if otherwise else []
                return [f"if ({self.text(condition)}) {{", *indented(self.body(then)), *rest, "}"]
            case tree.Accumulate(element, operation, value):
                return [
                    self._atomic(operation, value.dtype, self._place(element, 0), self.text(value))
                ]
            case tree.Forever(body, line):
                return [*self.with_line("while (true) {", line), *indented(self.body(body)), "}"]
            case tree.Jump(keyword):
                return [f"{keyword};"]
            case tree.For():
                return [*self._loop_head(statement), *indented(self.body(statement.body)), "}"]
            case tree.CallFunction(name, arguments, results):
                texts = [*map(self.text, arguments), *(f"&{result.name}" for result in results)]
                return [*self._declarations(results), f"{name}({', '.join(texts)});"]
        return [self.barrier]

    def _atomic(self, operation: str, dtype: Dtype, place: str, value: str) -> str:
        if operation == "add" and dtype == np.int64:  # CUDA only adds unsigned ones.
            place, value = f"*(unsigned long long *)&{place}", f"(unsigned long long)({value})"
        return f"atomic{operation.title()}({f'&{place}'.removeprefix('&*')}, {value});"

    def _declarations(self, formals: Sequence[Formal]) -> Lines:
        types = {self.type(formal.dtype): None for formal in formals}
        names = {t: [f.name for f in formals if self.type(f.dtype) == t] for t in types}
        return [f"{kind} {', '.join(own)};" for kind, own in names.items()]

    def _loop_head(self, loop: tree.For) -> Lines:
        name, start = loop.counter, self.index(loop.start)
        if loop.kind == "halving":
            return [f"for (int {name} = {start}; {name} > 0; {name} /= 2) {{"]
        advance = f"++{name}" if loop.step == ONE else f"{name} += {self.index(loop.step)}"
        test = f"{name} {'>' if loop.kind == 'falling' else '<'} {self.index(loop.stop)}"
        head = self.with_line(
            f"for ({self._index_type} {name} = {start}; {test}; {advance}) {{", loop.line
        )
        return ["#pragma unroll", *head] if loop.kind == "unrolled" else head

    def _formal(self, formal: Formal, is_restricted: bool) -> str:
        if not (formal.is_array and formal.dtype):
            return f"{self.type(formal.dtype)} {formal.name}"
        kind = self.stored_bool if formal.dtype == BOOL else self.type(part_dtypes(formal.dtype)[0])
        name = f"{self.restrict} {formal.name}" if is_restricted else formal.name
        return f"{self.global_mark}{'' if formal.is_written else 'const '}{kind} *{name}"

    def function(self, function: KernelFunction) -> Lines:
        results = function.results
        # A kernel takes each buffer once, so that none of its pointers is another's alias.
        formals = [self._formal(formal, is_restricted=not results) for formal in function.formals]
        if len(results) == 1:
            kind, end = self.type(results[0][0].dtype), [f"return {self.text(results[0][1])};"]
        else:
            formals += [f"{self.type(formal.dtype)} *{formal.name}" for formal, _ in results]
            kind, end = (
                "void",
                [f"*{formal.name} = {self.text(value)};" for formal, value in results],
            )
        mark = self.helper_mark if results else self.kernel_mark
        head = f"{mark} {kind} {function.name}({', '.join(formals) or 'void'})"
        comment = [f"// {function.comment}"] if function.comment else []
        return [*comment, head, "{", *indented([*self.body(function.body), *end]), "}"]


class OpenclC(CudaC):
    """The C of PyOpenCL."""

    builtins: ClassVar = {
        "thread": "get_global_id(0)",
        "lane": "get_local_id(0)",
        "block": "get_group_id(0)",
    }
    barrier = "barrier(CLK_LOCAL_MEM_FENCE);"
    integers, unsigned = ("char", "short", "int", "long"), ("uchar", "ushort", "uint", "ulong")
    long_suffix, float_suffix = "l", ""
    not_a_number, infinity = "NAN", "INFINITY"
    helper_mark, kernel_mark = "static inline", "__kernel"
    global_mark, shared_mark, stored_bool = "__global ", "__local ", "uchar"
    fast_functions, restrict = (), "restrict"

    def _atomic(self, operation: str, dtype: Dtype, place: str, value: str) -> str:
        if dtype.kind == "f":
            return f"atomic_add_f{8 * dtype.itemsize}(&{place}, {value});"
        return f"{'atomic' if dtype.itemsize == 4 else 'atom'}_{operation}(&{place}, {value});"

    def support(self, functions: Sequence[KernelFunction]) -> list[Lines]:
        statements = (s for function in functions for s in tree.all_instructions(function.body))
        dtypes = {s.value.dtype.name for s in statements if isinstance(s, tree.Accumulate)}
        texts = [_WIDE_ATOMICS] if any(name.endswith("64") for name in dtypes) else []
        for name, fields in _FLOAT_ATOMICS.items():
            texts += [_ATOMIC_ADD.format(**fields)] if name in dtypes else []
        return [*map(dedented, texts)]
