"""Translates the host's Python for a number into an expression that a thread evaluates.

Python's integers have 64 bits there. What would overflow, or raise in Python, fails the call.
"""

import ast
import math
import operator
from collections.abc import Mapping
from contextlib import suppress
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from kernelmatch.compiler.ir.index import Index, symbol
from kernelmatch.compiler.ir.values import BOOL, INT64, Dtype, KernelFault, names_in
from kernelmatch.compiler.kernels import expressions as expr
from kernelmatch.compiler.kernels.expressions import Node
from kernelmatch.compiler.kernels.faults import FaultTable
from kernelmatch.compiler.kernels.ufuncs import C_NAMES, COMPARISONS, apply_meaning, has_kernel
from kernelmatch.compiler.scheduling.kernel_loops.nest import NoKernelLoopError

_FLOAT64: Dtype = np.dtype(np.float64)
_PYTHON_TYPES = {"b": bool, "i": int, "f": float, "c": complex}
_OPERATORS = """Add:add Sub:subtract Mult:multiply Div:divide FloorDiv:floor_divide Mod:remainder
    Pow:power LShift:left_shift RShift:right_shift BitAnd:bitwise_and BitOr:bitwise_or
    BitXor:bitwise_xor USub:negative UAdd:positive Invert:invert Lt:less LtE:less_equal Gt:greater
    GtE:greater_equal Eq:equal NotEq:not_equal"""
_UFUNCS = dict(pair.split(":") for pair in _OPERATORS.split())
_MATH_NAMES = {own: name for name, own in C_NAMES.items()} | {"pow": "power", "lgamma": "gammaln"}
_ROUNDINGS = {
    "int": "trunc",
    "round": "rint",
    **{f"math.{n}": n for n in ("floor", "ceil", "trunc")},
}
_SMALL_FACTOR = 2**20
_LARGEST_INTEGER = 2.0**63 * (1 - 2.0**-50)
"""The margin is for the rounding of the float64 that estimates an integer result."""


class _Operand(NamedTuple):
    """A number, whether it is one of Python's own, and its index if it follows the counters."""

    node: Node
    is_python: bool
    index: Index | None = None  # type: ignore[assignment]


def dtype_of(example: Any) -> Dtype:
    dtype = np.dtype(type(example))
    if dtype.kind not in "biufc":
        raise NoKernelLoopError(f"a {type(example).__name__}")
    return dtype


class PythonTranslator:
    """Translates expressions over the host's variables and a thread's."""

    def __init__(self, examples: Mapping[str, Any], faults: FaultTable) -> None:
        self._examples, self._faults, self._where = examples, faults, ""
        self.variables: dict[str, Node] = {}
        """The thread's variables."""
        self.counters: set[str] = set()

    def translate(self, source: str, dtype: Dtype, line: int) -> Node:
        self._where = f"line {line}"
        if source == "None":  # The variable is not set yet.
            return expr.constant(0, dtype)
        return expr.cast(self._visit(ast.parse(source, mode="eval").body).node, dtype)

    def _visit(self, tree: ast.expr) -> _Operand:
        source = ast.unparse(tree)
        if not names_in(source) & (self.variables.keys() | self.counters):
            return self._from_host(source)
        match tree:
            case ast.Name(name) if name in self.counters:
                return _of_index(symbol(name))
            case ast.Name(name):
                example = self._examples[name]
                return _Operand(self.variables[name], not isinstance(example, np.generic))
            case ast.UnaryOp(ast.Not(), operand):
                return _Operand(~self._truth(operand), True)
            case ast.UnaryOp(op, operand):
                return self._operator(op, self._visit(operand))
            case ast.BinOp(left, op, right):
                return self._operator(op, self._visit(left), self._visit(right))
            case ast.Compare(left, ops, others):
                sides = [*map(self._visit, (left, *others))]
                tests = [*map(self._operator, ops, sides, sides[1:])]
                return tests[0]._replace(node=reduce(operator.and_, (t.node for t in tests)))
            case ast.BoolOp(op, values):
                join = operator.and_ if isinstance(op, ast.And) else operator.or_
                return _Operand(reduce(join, map(self._truth, values)), True)
            case ast.IfExp(test, then, otherwise):
                nodes = self._visit(then).node, self._visit(otherwise).node  # Both have one type.
                return _Operand(expr.select(self._truth(test), *nodes), True)
            case ast.Attribute(value, "real" | "imag" as part):
                own = self._visit(value)
                parts = (*own.node.parts, own.node.parts[0].like(0))
                return _Operand(parts[part == "imag"], own.is_python)
            case ast.Call(function, arguments, []):
                return self._call(ast.unparse(function), [*map(self._visit, arguments)])
        raise NoKernelLoopError(source)

    def _truth(self, tree: ast.expr) -> Node:
        return expr.cast(self._visit(tree).node, BOOL)

    def _from_host(self, source: str) -> _Operand:
        names = names_in(source) & self._examples.keys()
        example = _example(source, {name: self._examples[name] for name in names})
        if type(example) is int and (source in names or (not names and abs(example) < 2**63)):
            return _of_index(symbol(source) if names else Index.of(example))
        if type(example) is int and not names:
            raise NoKernelLoopError("an integer of over 64 bits")
        dtype = dtype_of(example)
        node = expr.host_number(source, dtype) if names else expr.constant(example, dtype)
        return _Operand(node, not isinstance(example, np.generic))

    def _checked(self, number: Node, condition: Node, error: str) -> Node:
        return self._faults.checked(number, condition, KernelFault(f"{error}, {self._where}"))

    def _fitting(self, number: Node, estimate: Node) -> Node:
        fault = KernelFault(f"the port needs Python integers of 64 bits, {self._where}", True)
        return self._faults.checked(number, expr.math("fabs", estimate) < _LARGEST_INTEGER, fault)

    def _operator(self, op: ast.AST, *operands: _Operand) -> _Operand:
        name = _UFUNCS.get(type(op).__name__)
        if name is None:
            raise NoKernelLoopError(f"the operator {type(op).__name__}")
        if not all(operand.is_python for operand in operands):
            return _Operand(_ufunc(name, operands), False)
        if not name.startswith("bitwise"):  # Python counts with bools.
            operands = tuple(_as(o, INT64) if o.node.dtype == BOOL else o for o in operands)
        if name in ("divide", "floor_divide", "remainder"):
            divisor = operands[1].node
            divisor = self._checked(divisor, expr.cast(divisor, BOOL), "ZeroDivisionError")
            operands = operands[0], _Operand(divisor, True)
        if all(operand.node.dtype == INT64 for operand in operands) and len(operands) == 2:
            return self._on_integers(name, *operands)
        return _Operand(_ufunc(name, operands), True)

    def _on_integers(self, name: str, a: _Operand, b: _Operand) -> _Operand:
        is_scaling = any(
            o.node.op == "constant" and abs(o.node.value) < _SMALL_FACTOR for o in (a, b)
        )
        if (
            a.index
            and b.index
            and (name in ("add", "subtract") or (name == "multiply" and is_scaling))
        ):
            return _of_index(getattr(operator, name[:3])(a.index, b.index))
        x, y = (expr.cast(operand.node, _FLOAT64) for operand in (a, b))
        if name == "power" and b.node.op != "constant":
            return _Operand(self._exact_integer(expr.math("rint", expr.math("pow", x, y))), True)
        result = _ufunc(name, (a, b))
        if name == "left_shift":
            result = self._fitting(result, x * expr.math("exp2", y))
        elif name in ("multiply", "power") or (
            name in ("add", "subtract") and not (a.index or b.index)
        ):
            result = self._fitting(result, apply_meaning(name, x, y))
        return _Operand(result, True)

    def _exact_integer(self, whole: Node) -> Node:
        """Convert a power that was computed in float64, which must be too small to be off by 1."""
        return self._fitting(expr.node("cast", INT64, whole), whole * 2.0**14)

    def _call(self, name: str, operands: list[_Operand]) -> _Operand:
        first, (module, _, own) = operands[0], name.rpartition(".")
        if name in _ROUNDINGS and not operands[1:]:
            return self._integer(_ROUNDINGS[name], first)
        if name in ("bool", "float", "complex") and not operands[1:]:
            return _as(first, np.dtype(name))._replace(is_python=True)
        if name == "complex" and all(operand.node.dtype.kind != "c" for operand in operands):
            return _Operand(expr.from_parts(*(expr.cast(o.node, _FLOAT64) for o in operands)), True)
        if name in ("min", "max"):  # The trace has given the operands one type.
            beats = "less" if name == "min" else "greater"
            nodes = (operand.node for operand in operands)
            best = reduce(lambda a, b: expr.select(apply_meaning(beats, b, a), b, a), nodes)
            return _Operand(best, first.is_python)
        if name in ("np.round", "np.around") and not operands[1:] and first.node.dtype.kind == "f":
            return _Operand(_ufunc("rint", operands), False)
        if name == "abs":
            return _Operand(_ufunc("absolute", operands), first.is_python)
        if module == "math":
            return self._mathematical(own, [expr.cast(o.node, _FLOAT64) for o in operands])
        if module == "np" and isinstance(getattr(np, own, None), type):
            return self._numpy_scalar(np.dtype(own), first)
        if module == "np" and isinstance(getattr(np, own, None), np.ufunc):
            return _Operand(_ufunc(getattr(np, own).__name__, operands), False)
        raise NoKernelLoopError(name)

    def _integer(self, rounding: str, number: _Operand) -> _Operand:
        if number.node.dtype.kind in "bi" or number.node.dtype.name in (
            "uint8",
            "uint16",
            "uint32",
        ):
            return _as(number, INT64)._replace(is_python=True)
        estimate = expr.cast(number.node, _FLOAT64)
        whole = expr.math(rounding, estimate) if number.node.dtype.kind == "f" else number.node
        whole = self._checked(
            whole, apply_meaning("isfinite", estimate), "ValueError: no integer is infinite or NaN"
        )
        return _Operand(self._fitting(expr.node("cast", INT64, whole), estimate), True)

    def _numpy_scalar(self, dtype: Dtype, number: _Operand) -> _Operand:
        result = expr.cast(number.node, dtype)
        if (
            number.is_python
            and number.node.dtype == INT64
            and dtype.kind in "iu"
            and dtype != INT64
        ):
            fits = apply_meaning("equal", expr.cast(result, INT64), number.node)
            fits = fits & ~(number.node < 0) if dtype == np.uint64 else fits
            result = self._checked(result, fits, f"OverflowError: an integer does not fit {dtype}")
        return _Operand(result, False)

    def _mathematical(self, name: str, operands: list[Node]) -> _Operand:
        if name == "log" and operands[1:]:
            above, below = (self._mathematical(name, [operand]) for operand in operands)
            return self._operator(ast.Div(), above, below)
        own = _MATH_NAMES.get(name, name)
        is_binary = name in ("pow", "atan2", "hypot", "copysign", "fmod")
        if name == "remainder" or len(operands) != 1 + is_binary or not has_kernel(own, _FLOAT64):
            raise NoKernelLoopError(f"math.{name}")
        result = apply_meaning(own, *operands)
        if result.dtype == BOOL or name in (
            "fabs",
            "atan",
            "atan2",
            "tanh",
            "erf",
            "erfc",
            "copysign",
        ):
            return _Operand(result, True)
        # Python raises where it would make NaN of numbers, or an infinity of finite ones.
        had_nan = reduce(operator.or_, (apply_meaning("isnan", o) for o in operands))
        had_inf = reduce(operator.or_, (apply_meaning("isinf", o) for o in operands))
        is_fine = (
            apply_meaning("isfinite", result) | had_nan | (had_inf & apply_meaning("isinf", result))
        )
        return _Operand(
            self._checked(result, is_fine, f"math.{name} is out of its domain or range"), True
        )


def _example(source: str, examples: Mapping[str, Any]) -> Any:
    """Return a number of the expression's type. The examples of run-time numbers are made up."""
    others = [{name: type(own)(number) for name, own in examples.items()} for number in (2, 0.5)]
    for values in examples, *others:
        with suppress(ArithmeticError, ValueError), np.errstate(all="ignore"):
            return eval(source, {"np": np, "math": math, **values})
    raise NoKernelLoopError(source)


def _of_index(index: Index) -> _Operand:
    return _Operand(expr.index_value(index), True, index)


def _as(operand: _Operand, dtype: Dtype) -> _Operand:
    is_same = operand.node.dtype == dtype
    return operand if is_same else _Operand(expr.cast(operand.node, dtype), operand.is_python)


def _ufunc(name: str, operands: Any) -> Node:
    """Apply a ufunc with NumPy's promotion, in which Python's numbers are weak beside NumPy's."""
    has_numpy = not all(operand.is_python for operand in operands)
    weak = "fc" if name in COMPARISONS else "ifc"  # An integer is compared by its value.
    kinds = [
        _PYTHON_TYPES[dtype.kind]
        if has_numpy and operand.is_python and dtype.kind in weak
        else dtype
        for operand in operands
        for dtype in [operand.node.dtype]
    ]
    *loop, _ = getattr(np, name).resolve_dtypes((*kinds, None))
    nodes = [expr.cast(operand.node, own) for operand, own in zip(operands, loop, strict=True)]
    is_integer_power = name == "power" and loop[0].kind in "iu"
    if is_integer_power and (nodes[1].op != "constant" or nodes[1].value < 0):
        raise NoKernelLoopError("an integer power")
    if np.float16 in loop or not has_kernel(name, loop[0]):
        raise NoKernelLoopError(f"np.{name} of {loop[0]}")
    return apply_meaning(name, *nodes)
