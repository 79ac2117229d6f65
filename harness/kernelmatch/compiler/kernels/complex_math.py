"""What the ufuncs mean for complex numbers, in terms of their real and imaginary parts."""

import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from kernelmatch.compiler.ir.values import BOOL
from kernelmatch.compiler.kernels.expressions import Node, by_parts, cast, from_parts, math, select

_MAX_MULTIPLIED_POWER = 100
"""NumPy too multiplies out the integer powers below this."""


def _multiply(a: Node, b: Node) -> Node:
    (x, y), (u, v) = a.parts, b.parts
    return from_parts(x * u - y * v, x * v + y * u)


def _divide(a: Node, b: Node) -> Node:
    """Divide by Smith's method, as NumPy does, which scales by the divisor's larger part."""
    (x, y), (u, v) = a.parts, b.parts
    is_steep = math("fabs", u) < math("fabs", v)
    large, small = select(is_steep, v, u), select(is_steep, u, v)
    ratio = small / large
    scale = u.like(1) / (large + small * ratio)
    real = select(is_steep, x * ratio + y, x + y * ratio) * scale
    imaginary = select(is_steep, y * ratio - x, y - x * ratio) * scale
    by_zero = from_parts(x / math("fabs", u), y / math("fabs", u))
    return select(cast(b, BOOL), from_parts(real, imaginary), by_zero)


def _absolute(a: Node) -> Node:
    """Call `hypot`, which is slow, only where the squares would overflow or lose digits."""
    x, y = a.parts
    square, limits = x * x + y * y, np.finfo(x.dtype)
    is_zero = x.compare("==", 0) & y.compare("==", 0)
    is_safe = ((square > limits.tiny / limits.eps) & (square < limits.max)) | is_zero
    return select(is_safe, math("sqrt", square), math("hypot", x, y))


def _exp(a: Node) -> Node:
    x, y = a.parts
    size = math("exp", x)
    return from_parts(size * math("cos", y), select(y.compare("==", 0), y, size * math("sin", y)))


def _log(a: Node) -> Node:
    return from_parts(math("log", _absolute(a)), math("atan2", *a.parts[::-1]))


def _sqrt(a: Node) -> Node:
    x, y = a.parts
    large = math("sqrt", math("fabs", x) * 0.5 + _absolute(a) * 0.5)
    small = select(large.compare("==", 0), 0, math("fabs", y) / (large * 2))
    return from_parts(select(x < 0, small, large), math("copysign", select(x < 0, large, small), y))


def _power(a: Node, b: Node) -> Node:
    exponent, imaginary = (part.value for part in b.parts)
    if imaginary == 0 and exponent == 0.5:
        return _sqrt(a)
    if imaginary == 0 and exponent in range(1 - _MAX_MULTIPLIED_POWER, _MAX_MULTIPLIED_POWER):
        power = _repeated(a, abs(int(exponent)))
        return _divide(a.like(1), power) if exponent < 0 else power
    of_zero = select(
        cast(b, BOOL), select(b.parts[0] > 0, 0, a.like(np.nan + np.nan * 1j)), a.like(1)
    )
    return select(cast(a, BOOL), _exp(_multiply(b, _log(a))), of_zero)


def _repeated(a: Node, times: int) -> Node:
    if times < 2:
        return a if times else a.like(1)
    half = _repeated(a, times // 2)
    return _multiply(a, _multiply(half, half)) if times % 2 else _multiply(half, half)


def _circular(own: str, other: str, sign: int, a: Node) -> Node:
    x, y = a.parts
    return from_parts(math(own, x) * math("cosh", y), math(other, x) * math("sinh", y) * sign)


def _hyperbolic(own: str, other: str, a: Node) -> Node:
    x, y = a.parts
    return from_parts(math(own, x) * math("cos", y), math(other, x) * math("sin", y))


def _tanh(a: Node) -> Node:
    """This is Kahan's formula, which does not overflow far from the imaginary axis."""
    x, y = a.parts
    tangent, sine = math("tan", y), math("sinh", x)
    scale = tangent * tangent + 1
    divisor = scale * sine * sine + 1
    real = select(math("fabs", x) > 20, math("tanh", x), scale * math("cosh", x) * sine / divisor)
    return from_parts(real, tangent / divisor)


def _tan(a: Node) -> Node:
    return from_parts(*_tanh(from_parts(*a.parts[::-1])).parts[::-1])


def _logarithm_to(base: float, a: Node) -> Node:
    return by_parts(lambda part: part * (1 / np.log(base)), _log(a))


def _either_part(test: Callable[..., Node], *operands: Node) -> Node:
    real, imaginary = map(test, *(operand.parts for operand in operands))
    return real | imaginary


def _differ(a: Node, b: Node) -> Node:
    return _either_part(lambda x, y: x.compare("!=", y), a, b)


COMPLEX_MEANINGS: dict[str, Callable[..., Node]] = {
    "add": partial(by_parts, operator.add),
    "subtract": partial(by_parts, operator.sub),
    "negative": partial(by_parts, operator.neg),
    "positive": lambda a: a,
    "multiply": _multiply,
    "square": lambda a: _multiply(a, a),
    "divide": _divide,
    "reciprocal": lambda a: _divide(a.like(1), a),
    "power": _power,
    "conjugate": lambda a: from_parts(a.parts[0], -a.parts[1]),
    "real": lambda a: a.parts[0],
    "imag": lambda a: a.parts[1],
    "absolute": _absolute,
    "exp": _exp,
    "log": _log,
    "log2": partial(_logarithm_to, 2),
    "log10": partial(_logarithm_to, 10),
    "sqrt": _sqrt,
    "tan": _tan,
    "tanh": _tanh,
    "sin": partial(_circular, "sin", "cos", 1),
    "cos": partial(_circular, "cos", "sin", -1),
    "sinh": partial(_hyperbolic, "sinh", "cosh"),
    "cosh": partial(_hyperbolic, "cosh", "sinh"),
    "equal": lambda a, b: ~_differ(a, b),
    "not_equal": _differ,
    "isnan": lambda a: _differ(a, a),
    "isinf": partial(_either_part, lambda x: math("fabs", x).compare("==", np.inf)),
    "isfinite": lambda a: ~_either_part(lambda x: ~(math("fabs", x) < np.inf), a),
}
