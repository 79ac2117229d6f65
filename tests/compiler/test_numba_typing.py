"""A function under `@njit` is ported with Numba's types, and not with NumPy's."""

import math

import numba
import numpy as np
import pytest
from numba import float32, njit, prange
from porting_kit import needs_gpu_port
from three_ways import Traced, assert_same

from kernelmatch.compiler import UnportableError

pytestmark = pytest.mark.slow


@njit
def mean_of(u, w):
    return (u + w) // 2


@njit
def of_arrays(u, w, f, i, p):
    wrapped, scaled = u + w, f.copy()
    scaled *= p
    counts = u.copy()
    counts += w
    return (
        *(wrapped // 2, (u + w) // 2, (u - w) > 0, mean_of(u, w) * w, u * 2, u / w, -u, counts),
        *(f * p, f * 2, f * i, f**2, f > 0.1, np.sqrt(u), np.maximum(f, 0), np.exp(f * 2), scaled),
        *(
            np.where(f > 0, f, 0),
            np.clip(f, 0.2, p),
            f - f.std(),
            u / u.max(),
            i << 30,
            u * f.sum(),
        ),
    )


@njit
def of_numbers(u, w, f, i, p):
    total, product, best, least = 0, np.float32(1), 0.1, u[0]
    out, small = np.zeros(8), np.zeros(8, numba.uint8)
    for k in prange(8):
        total += u[k]
        product *= f[k]
        if f[k] > best:
            best = f[k]
        if i[k] < least:
            least = i[k]
        out[k] = math.sqrt(f[k]) + math.log(u[k]) + math.floor(f[k] * 9) + max(f[k], 0.1)
        small[k] = 250 + k
    return (
        *(total, product, best, least, out, small, u[0] + w[0], u[1] * w[1] - 1, i[0] * i[1] << 20),
        *(
            f[0] * 3,
            f[1] ** 2,
            f[2] / u[2],
            f[3] == 0.1,
            float(f[4]) * f[5],
            int(f[0] * 99),
            ~u[0] & 511,
        ),
        *(math.sqrt(-p), math.erf(f[1]), math.atan2(f[0], 2), float32(p) * 3.3, round(f[1] * 9)),
        *(math.gamma(p), f.astype(numba.float64), abs(i[0]) // 7, math.isnan(f[0]), u[0] / w[0]),
    )


@njit
def in_long_loops(u, w, f, i, p):
    out, total = np.zeros_like(u), 0
    for k in prange(1, len(u) - 1):
        near, rise = 0, 0.0
        for step in range(-1, 2):
            near += u[k + step]
        if f[k] > rise:
            rise = f[k]
        out[k] = near // 3 + math.floor(rise * 3) + np.int32(k)
        total += w[k]
    return out, total


@njit("float32(float32, int64)")
def declared(x, n):
    return x / n


@njit
def largest(f):
    return f.max()


def from_python(u, w, f, i, p):
    return f * largest(f), u * declared(p, p + 3), mean_of(u, w) + 1, f * 2.0, u + w


def _arguments(seed, length):
    rng = np.random.default_rng(seed)
    u, w = rng.integers(100, 256, (2, length), np.uint8)
    f, i = rng.normal(size=length).astype(np.float32), rng.integers(-9e4, 9e4, length, np.int32)
    f[3] = 0.1
    return {"u": u, "w": w, "f": f, "i": i, "p": 0.7 + seed}


@pytest.mark.parametrize("function", [of_arrays, of_numbers, in_long_loops, from_python])
def test_the_trace_and_the_port_give_what_numba_gives(function):
    traced, other = Traced(function, **_arguments(0, 40)), _arguments(1, 53)
    assert traced.host_steps == []
    wanted = traced.in_numpy(**other)
    for got in traced.interpreted(**other), traced.port()(**other):
        for position, (own, right) in enumerate(zip(got[0], wanted[0], strict=True)):
            try:
                assert_same([[own]], [[right]], 1e-6)
            except AssertionError as error:
                pytest.fail(f"result {position}: {error}")


@pytest.mark.parametrize("function", [of_arrays, of_numbers, in_long_loops])
def test_the_compiled_port_does_too(backend, function):
    needs_gpu_port(backend, unless=False)
    traced, other = Traced(function, **_arguments(0, 40)), _arguments(1, 53)
    assert_same(traced.port(backend)(**other), traced.in_numpy(**other), 1e-6)


def test_types_that_the_trace_cannot_follow_are_refused():
    @njit(locals={"total": numba.int8})
    def narrow(u):
        total = u[0] + u[1]
        return u * total

    with pytest.raises(UnportableError, match=r"locals= option.*cast those variables"):
        Traced(narrow, np.ones(9, np.uint8))
