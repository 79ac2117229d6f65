"""What the ufuncs of `scipy.special` mean for one real number, under SciPy's names."""

from functools import partial
from math import prod
from typing import Any

import numpy as np

from kernelmatch.compiler.kernels.expressions import Node, math, select
from kernelmatch.compiler.kernels.routines import Meaning, polynomial, routine

_ROOT_HALF = 0.5**0.5

# These are the numerators and denominators of Wichura's algorithm AS 241 (1988).
# fmt: off
_CENTRE = (
    (2509.0809287301227, 33430.575583588128, 67265.770927008701, 45921.953931549871,
     13731.693765509461, 1971.5909503065514, 133.14166789178438, 3.3871328727963666),
    (5226.4952788528546, 28729.085735721943, 39307.895800092711, 21213.794301586596,
     5394.1960214247511, 687.18700749205791, 42.313330701600911, 1.0),
)
_NEAR_TAIL = (
    (7.7454501427834141e-4, 2.2723844989269185e-2, 0.24178072517745061, 1.2704582524523684,
     3.6478483247632046, 5.7694972214606914, 4.6303378461565453, 1.4234371107496836),
    (1.0507500716444168e-9, 5.4759380849953449e-4, 1.5198666563616457e-2, 0.14810397642748007,
     0.68976733498510000, 1.6763848301838038, 2.0531916266377588, 1.0),
)
_FAR_TAIL = (
    (2.0103343992922881e-7, 2.7115555687434876e-5, 1.2426609473880784e-3, 2.6532189526576123e-2,
     0.29656057182850489, 1.7848265399172913, 5.4637849111641144, 6.6579046435011038),
    (2.0442631033899398e-15, 1.4215117583164459e-7, 1.8463183175100547e-5, 7.8686913114561326e-4,
     1.4875361290850615e-2, 0.13692988092273581, 0.59983220655588794, 1.0),
)
# fmt: on
_ERFCX_TERMS = [(-1) ** n * prod(range(1, 2 * n, 2)) / 2**n for n in reversed(range(8))]
"""These are the asymptotic series of √π a erfcx(a), in powers of 1 / a²."""


def _is(a: Node, number: float) -> Node:
    return a.compare("==", number)


def _is_nan(a: Node) -> Node:
    return a.compare("!=", a)


def _leading_bits(a: Node) -> Node:
    """Round a number below 32 to so few bits that a product of two such is exact in float32."""
    return math("rint", a * 64) * (1 / 64)


@routine
def _ndtr(named: Any, a: Node) -> Node:
    scaled = named("scaled", a * -_ROOT_HALF)
    plain: Node = named("plain", math("erfc", scaled) * 0.5)
    if a.dtype.itemsize == 8:
        return plain
    # SciPy works in float64. In the lower tail, erfc magnifies the rounding of `scaled` by a².
    factor, high = round(_ROOT_HALF * 4096) / 4096, named("high", _leading_bits(-a))
    rest = high * (_ROOT_HALF - factor) - (a + high) * _ROOT_HALF
    lost = named("lost", (high * factor - scaled) + rest)
    return select((a < -1) & (a > -16), plain - plain * (scaled * lost * 2), plain)


@routine
def _erfcx(named: Any, a: Node) -> Node:
    high = named("high", _leading_bits(a))
    growth = math("exp", high * high) * math("exp", (a - high) * (a + high))
    near = named("product", growth * math("erfc", a))
    inverse = named("inverse", a.like(1) / a)
    far = named("series", polynomial(_ERFCX_TERMS, inverse * inverse)) * inverse * np.pi**-0.5
    return select(a > (25 if a.dtype.itemsize == 8 else 8), far, select(a < -30, np.inf, near))


@routine
def _log_ndtr(named: Any, a: Node) -> Node:
    lower = math("log", _erfcx(a * -_ROOT_HALF) * 0.5) - a * 0.5 * a
    return select(a < -1, lower, math("log1p", -_ndtr(-a)))


@routine
def _normal_quantile(named: Any, a: Node, b: Node) -> Node:
    """`a` is the probability less a half, and `b` the logarithm of the smaller tail's."""

    def ratio(name: str, terms: Any, at: Node) -> Node:
        result: Node = named(name, polynomial(terms[0], at) / polynomial(terms[1], at))
        return result

    depth = named("depth", math("sqrt", -b))
    centre = a * ratio("centre", _CENTRE, a.like(0.180625) - a * a)
    far = select(_is(depth, np.inf), depth, ratio("far_tail", _FAR_TAIL, depth - 5))
    tail = select(depth > 5, far, ratio("near_tail", _NEAR_TAIL, depth - 1.6))
    return select(math("fabs", a) < 0.425, centre, math("copysign", tail, a))


def _ndtri(a: Node) -> Node:
    return _normal_quantile(a - 0.5, math("log", select(a < 0.5, a, a.like(1) - a)))


def _erfinv(a: Node) -> Node:
    return _normal_quantile(a * 0.5, math("log", (a.like(1) - math("fabs", a)) * 0.5)) * _ROOT_HALF


def _erfcinv(a: Node) -> Node:
    tail = math("log", select(a < 1, a, a.like(2) - a)) - np.log(2)
    return _normal_quantile((a.like(1) - a) * 0.5, tail) * _ROOT_HALF


@routine
def _logit(named: Any, a: Node) -> Node:
    odds = named("odds", a / (a.like(1) - a))
    # Near a half, the logarithm of the odds would lose the digits of its small result.
    return select((a < 0.3) | (a > 0.65), math("log", odds), math("atanh", a * 2 - 1) * 2)


def _times_logarithm(name: str, a: Node, b: Node) -> Node:
    return select(_is(a, 0) & ~_is_nan(b), 0, a * math(name, b))


def _entr(a: Node) -> Node:
    return select(a < 0, -np.inf, select(_is(a, 0), 0, -a * math("log", a)))


@routine
def _rel_entr(named: Any, a: Node, b: Node) -> Node:
    ratio, limits = named("ratio", a / b), np.finfo(a.dtype)
    is_normal = (ratio > limits.tiny) & (ratio < np.inf)
    apart = select(is_normal, math("log", ratio), math("log", a) - math("log", b))
    gain = named("gain", select((ratio > 0.5) & (ratio < 2), math("log1p", (a - b) / b), apart))
    edge = select(_is(a, 0) & ~(b < 0), 0, a.like(np.inf))
    return select(_is_nan(a) | _is_nan(b), np.nan, select((a > 0) & (b > 0), a * gain, edge))


def _huber(a: Node, b: Node) -> Node:
    size = math("fabs", b)
    return select(a < 0, np.inf, select(size.compare("<=", a), b * 0.5 * b, a * (size - a * 0.5)))


def _exprel(a: Node) -> Node:
    root = math("exp", a * 0.5)  # The quotient may be finite where exp(a) is not.
    large = select(_is(a, np.inf), a, root / a * root)
    return select(_is(a, 0), 1, select(a > 80, large, math("expm1", a) / a))


def _log_expit(a: Node) -> Node:
    return select(a < 0, a, a.like(0)) - math("log1p", math("exp", -math("fabs", a)))


SPECIAL_MEANINGS: dict[str, Meaning] = {
    "erf": partial(math, "erf"),
    "erfc": partial(math, "erfc"),
    "gamma": partial(math, "tgamma"),
    "gammaln": lambda a: select(_is(a, -np.inf), a, math("lgamma", a)),
    "erfcx": _erfcx,
    "erfinv": _erfinv,
    "erfcinv": _erfcinv,
    "ndtr": _ndtr,
    "log_ndtr": _log_ndtr,
    "ndtri": _ndtri,
    "expit": lambda a: a.like(1) / (math("exp", -a) + 1),
    "log_expit": _log_expit,
    "logit": _logit,
    "xlogy": partial(_times_logarithm, "log"),
    "xlog1py": partial(_times_logarithm, "log1p"),
    "entr": _entr,
    "rel_entr": _rel_entr,
    "huber": _huber,
    "exprel": _exprel,
    "exp10": lambda a: math("pow", a.like(10), a),
}
