"""What each ufunc means for one element, once its operands have the dtypes of NumPy's loop."""

import operator
from functools import partial
from typing import Any

import numpy as np

from kernelmatch.compiler.ir.values import BOOL, Dtype
from kernelmatch.compiler.kernels.complex_math import COMPLEX_MEANINGS
from kernelmatch.compiler.kernels.expressions import (
    Node,
    cast,
    constant,
    from_parts,
    math,
    select,
)
from kernelmatch.compiler.kernels.routines import Meaning, polynomial, routine
from kernelmatch.compiler.kernels.special_math import SPECIAL_MEANINGS

_SAME_NAME = "sin cos tan sinh cosh tanh exp exp2 expm1 log log2 log10 log1p sqrt cbrt hypot"
C_NAMES = {
    **{name: name for name in (*_SAME_NAME.split(), "copysign", "fabs", "rint")},
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
}
COMPARISONS = {
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
    "equal": "==",
    "not_equal": "!=",
}


def _is_float(a: Node) -> bool:
    return a.dtype.kind == "f"


def _is_nan(a: Node) -> Node:
    return a.compare("!=", a) if _is_float(a) else constant(False, BOOL)


def _is_zero(a: Node) -> Node:
    return a.compare("==", 0)


@routine
def _maximum(named: Any, a: Node, b: Node) -> Node:
    return select((a > b) | _is_nan(a) if _is_float(a) else a > b, a, b)


@routine
def _minimum(named: Any, a: Node, b: Node) -> Node:
    return select((a < b) | _is_nan(a) if _is_float(a) else a < b, a, b)


def _divided(named: Any, a: Node, b: Node) -> tuple[Node, Node, Node]:
    """Return the truncated quotient, its remainder, and whether flooring takes one from it."""
    if _is_float(a):
        rest = named("rest", math("fmod", a, b))
        quotient = (a - rest) / b
    else:
        # Dividing by 0 traps on a CPU, and so does dividing the least integer by -1.
        traps = _is_zero(b) | b.compare("==", -1) if a.dtype.kind == "i" else _is_zero(b)
        divisor = named("divisor", select(traps, 1, b))
        quotient = named("quotient", a / divisor)
        rest = named("rest", a - quotient * divisor)
    if a.dtype.kind == "u":
        return quotient, rest, constant(False, BOOL)
    return quotient, rest, named("rounded_up", rest.compare("!=", 0) & ((rest < 0) ^ (b < 0)))


@routine
def _floor_divide(named: Any, a: Node, b: Node) -> Node:
    quotient, _, rounded_up = _divided(named, a, b)
    floored = named("floored", select(rounded_up, quotient - 1, quotient))
    if not _is_float(a):
        whole = select(b.compare("==", -1), -a, floored) if a.dtype.kind == "i" else floored
        return select(_is_zero(b), 0, whole)
    whole = named("whole", math("floor", floored))
    nearest = named("nearest", select(floored - whole > 0.5, whole + 1, whole))
    signed = select(_is_zero(floored), math("copysign", a.like(0), named("ratio", a / b)), nearest)
    return select(_is_zero(b), a / b, signed)


@routine
def _remainder(named: Any, a: Node, b: Node) -> Node:
    _, rest, rounded_up = _divided(named, a, b)
    moved = select(rounded_up, rest + b, rest)
    return select(_is_zero(rest), math("copysign", a.like(0), b), moved) if _is_float(a) else moved


@routine
def _truncated_remainder(named: Any, a: Node, b: Node) -> Node:
    rest: Node = named("rest", _remainder(a, b))
    if a.dtype.kind == "u":
        return rest
    return select(rest.compare("!=", 0) & ((a < 0) ^ (b < 0)), rest - b, rest)


def _shift(op: str, a: Node, b: Node) -> Node:
    bits: int = 8 * a.dtype.itemsize
    if b.op == "constant" and 0 <= b.value < bits:
        return a.binary(op, b)
    emptied = a.binary(op, bits - 1) if op == ">>" and a.dtype.kind == "i" else a.like(0)
    is_short = cast(b, np.dtype(f"u{a.dtype.itemsize}")) < bits
    return select(is_short, a.binary(op, b & (bits - 1)), emptied)


@routine
def _sign(named: Any, a: Node) -> Node:
    rest = select(_is_zero(a), 0, a)
    return select(a > 0, 1, rest if a.dtype.kind == "u" else select(a < 0, -1, rest))


@routine
def _logaddexp(named: Any, a: Node, b: Node) -> Node:
    gain = named("gain", math("log1p", math("exp", -math("fabs", a - b))))
    return select(a.compare("==", b), a + np.log(2), select(a > b, a, b) + gain)


def _logaddexp2(a: Node, b: Node) -> Node:
    gain = math("log1p", math("exp2", -math("fabs", a - b))) * float(np.log2(np.e))
    return select(a.compare("==", b), a + 1, select(a > b, a, b) + gain)


# (arcsinh(a) / a - 1) / a² in powers of a², highest first: a Chebyshev fit for |a| <= 0.5.
_ARCSINH_TERMS = (-0.014288508, 0.028783606, -0.044506513, 0.07499582, -0.16666664)


@partial(routine, replaces="asinh")
def _arcsinh(named: Any, a: Node) -> Node:
    """This is for float32, to 4 units in the last place. glibc's and OpenCL's `asinhf` is slow."""
    size = named("size", math("fabs", a))
    square = named("square", a * a)
    near_zero = size + size * square * named("series", polynomial(_ARCSINH_TERMS, square))
    is_huge = named("is_huge", size > 4096)  # There the root is `size`, and may have overflowed.
    grown = named("grown", select(is_huge, size, size + math("sqrt", square + 1)))
    far = named("far", math("log", grown) + select(is_huge, a.like(np.log(2)), a.like(0)))
    return math("copysign", select(size < 0.5, near_zero, far), a)


def _absolute(a: Node) -> Node:
    if _is_float(a):
        return math("fabs", a)
    return select(a < 0, -a, a) if a.dtype.kind == "i" else a


def _repeated(a: Node, times: int) -> Node:
    if times < 2:
        return a if times else a.like(1)
    half = _repeated(a, times // 2)
    return half * half * a if times % 2 else half * half


@routine
def _integer_power(named: Any, a: Node, b: Node) -> Node:
    """Multiply the squares that the exponent's bits select. The exponent is not negative."""
    bits = 8 * a.dtype.itemsize
    power: Node = a.like(1)
    square = a
    for bit in range(bits - (a.dtype.kind == "i")):
        power = named("power", power * select(_is_zero(b & (1 << bit)), 1, square))
        square = named("square", square * square)
    return power


def _ldexp(a: Node, b: Node) -> Node:
    return math(
        "ldexp", a, cast(_maximum(_minimum(b, b.like(9999)), b.like(-9999)), np.dtype("i4"))
    )


def _power(a: Node, b: Node) -> Node:
    if not _is_float(a) and b.op != "constant":
        return _integer_power(a, b)
    if not _is_float(a) or b.value in (0, 1, 2, 3, 4):
        return _repeated(a, int(b.value))
    if b.value == 0.5:
        return math("sqrt", a)
    if a.value in (2, 0.5):  # NVIDIA's pow is not exact even for whole powers of 2.
        return math("exp2", b if a.value == 2 else -b)
    if b.op == "number":
        # NumPy takes the root for a lone exponent of 0.5. pow differs from that at -inf and -0.0.
        return select(b.compare("==", 0.5), math("sqrt", a), math("pow", a, b))
    return a.like(1) / a if b.value == -1 else math("pow", a, b)


def _compare(op: str, a: Node, b: Node) -> Node:
    if a.dtype == BOOL:
        a, b = (cast(operand, np.dtype(np.uint8)) for operand in (a, b))
    if a.dtype == b.dtype:
        return a.compare(op, b)
    # This leaves int64 with uint64, which NumPy compares exactly.
    signed = a if a.dtype.kind == "i" else b
    if_negative = op in (("<", "<=", "!=") if signed is a else (">", ">=", "!="))
    unsigned = np.dtype(np.uint64)
    return select(signed < 0, if_negative, cast(a, unsigned).compare(op, cast(b, unsigned)))


def _logical(op: str, a: Node, b: Node) -> Node:
    return cast(a, BOOL).binary(op, cast(b, BOOL))


def _rounding(name: str, a: Node) -> Node:
    return math(name, a) if _is_float(a) else a


def _extreme(name: str, a: Node, b: Node) -> Node:
    if a.dtype == BOOL:
        return a | b if name.startswith(("max", "fmax")) else a & b
    if name.startswith("f") and _is_float(a):
        return math(name, a, b)
    return _maximum(a, b) if "max" in name else _minimum(a, b)


def _is_infinite(a: Node) -> Node:
    return math("fabs", a).compare("==", np.inf) if _is_float(a) else constant(False, BOOL)


_MEANINGS: dict[str, Meaning] = {
    **SPECIAL_MEANINGS,
    **{name: partial(math, own) for name, own in C_NAMES.items()},
    **{name: partial(_compare, op) for name, op in COMPARISONS.items()},
    **{name: partial(_rounding, name) for name in ("floor", "ceil", "trunc")},
    **{name: partial(_extreme, name) for name in ("maximum", "minimum", "fmax", "fmin")},
    **dict.fromkeys(("radians", "deg2rad"), lambda a: a * (a.dtype.type(np.pi) / 180)),
    **dict.fromkeys(("degrees", "rad2deg"), lambda a: a * (180 / a.dtype.type(np.pi))),
    **dict.fromkeys(("positive", "conjugate"), lambda a: a),
    **dict.fromkeys(("power", "float_power"), _power),
    "complex": from_parts,
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "invert": operator.invert,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "logical_and": partial(_logical, "&"),
    "logical_or": partial(_logical, "|"),
    "logical_xor": partial(_logical, "^"),
    "logical_not": lambda a: ~cast(a, BOOL),
    "left_shift": partial(_shift, "<<"),
    "right_shift": partial(_shift, ">>"),
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "fmod": lambda a, b: math("fmod", a, b) if _is_float(a) else _truncated_remainder(a, b),
    "square": lambda a: a * a,
    "reciprocal": lambda a: a.like(1) / a,
    "absolute": _absolute,
    "sign": _sign,
    "arcsinh": lambda a: _arcsinh(a) if a.dtype.itemsize == 4 else math("asinh", a),
    "logaddexp": _logaddexp,
    "heaviside": lambda a, b: select(_is_zero(a), b, select(a < 0, 0, _sign(a))),
    "logaddexp2": _logaddexp2,
    "ldexp": _ldexp,
    "signbit": lambda a: math("copysign", a.like(1), a) < 0,
    "isnan": _is_nan,
    "isinf": _is_infinite,
    "isfinite": lambda a: math("fabs", a) < np.inf if _is_float(a) else constant(True, BOOL),
}


def has_kernel(name: str, dtype: Dtype) -> bool:
    """Return whether a ufunc can be ported, for a loop whose first operand has this dtype."""
    if dtype.kind == "c":
        return name in COMPLEX_MEANINGS
    return name in _MEANINGS and (name != "reciprocal" or dtype.kind == "f")


def apply_meaning(name: str, *operands: Node) -> Node:
    return (COMPLEX_MEANINGS if operands[0].dtype.kind == "c" else _MEANINGS)[name](*operands)
