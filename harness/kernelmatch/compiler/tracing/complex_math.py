"""Stand-ins for `cmath`, in terms of NumPy's complex functions and of `math`."""

import cmath
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from kernelmatch.compiler.tracing.arrays import is_traced
from kernelmatch.compiler.tracing.builtin_stand_ins import STAND_INS, on_host
from kernelmatch.compiler.tracing.conversions import converted

_LIKE_NUMPYS = "exp log10 sqrt sin cos tan sinh cosh tanh"
_TESTS = "isnan isinf isfinite"


def _applied(ufunc: np.ufunc, kind: type, z: Any) -> Any:
    return converted(kind, ufunc(converted(complex, z)))


def _log(*numbers: Any) -> Any:
    logarithm, *bases = (_applied(np.log, complex, z) for z in numbers)
    return logarithm / bases[0] if bases else logarithm


def _phase(z: Any) -> Any:
    z = converted(complex, z)
    return converted(float, np.arctan2(z.imag, z.real))


def _rect(radius: Any, angle: Any) -> Any:
    parts = (converted(float, radius) * STAND_INS[id(own)](angle) for own in (math.cos, math.sin))
    return STAND_INS[id(complex)](*map(on_host, parts))


def _called(name: str, traced: Callable[..., Any], *args: Any) -> Any:
    return traced(*map(on_host, args)) if is_traced(args) else getattr(cmath, name)(*args)


_TRACED: dict[str, Callable[..., Any]] = {
    **{name: partial(_applied, getattr(np, name), complex) for name in _LIKE_NUMPYS.split()},
    **{name: partial(_applied, getattr(np, name), bool) for name in _TESTS.split()},
    "log": _log,
    "phase": _phase,
    "polar": lambda z: (abs(converted(complex, z)), _phase(z)),
    "rect": _rect,
}
STAND_INS.update({id(getattr(cmath, n)): partial(_called, n, own) for n, own in _TRACED.items()})
