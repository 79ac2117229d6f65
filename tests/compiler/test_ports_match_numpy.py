"""The property: whatever the dtypes and values, a port gives what NumPy gives."""

import platform

import numpy as np
import pytest
from porting_kit import BENCHMARKS, call, module_of, needs_port, ports_of
from random_expressions import PARAMETERS, expressions, source_of, special_inputs
from three_ways import Traced

from kernelmatch.compiler import write_ports
from kernelmatch.compiler.kernels.ufuncs import C_NAMES


def _differences(got, wanted):
    is_same = (got == wanted) | ((got != got) & (wanted != wanted))
    return np.flatnonzero(~is_same)


@pytest.mark.parametrize("seed", range(2))
def test_random_expressions_match_exactly(backend, seed):
    needs_port(backend)
    texts, inputs = expressions(seed, 30), special_inputs(3000, seed)
    function = module_of(source_of(texts)).mixed
    kernel = ports_of(function, **inputs, **PARAMETERS)[backend.name](backend.device)
    for parameters in PARAMETERS, {"whole": 5, "real": 0.75}:
        got, wanted = call(backend, kernel, function, *inputs.values(), **parameters)
        for text, own, right in zip(texts, got, wanted, strict=True):
            for i in _differences(own, right)[:1]:
                given = {name: array[i] for name, array in inputs.items() if name in text}
                pytest.fail(f"{text} of {given} is {own[i]}, not {right[i]}")


def test_each_rounded_function_is_close(backend):
    needs_port(backend)
    names = sorted({*C_NAMES, "logaddexp", "power", "heaviside"} - {"sqrt", "rint"})
    ufuncs = [getattr(np, ufunc_name) for ufunc_name in names]

    def rounded(x, y, exponent):
        return *(ufunc(*(x, y)[: ufunc.nin]) for ufunc in ufuncs), x**exponent, x**-1

    x, y = (special_inputs(3000, seed)["f4"] for seed in (0, 1))
    kernel = ports_of(rounded, x, y, 1.5)[backend.name](backend.device)
    got, wanted = call(backend, kernel, rounded, x, y, exponent=0.5)
    for name, own, right in zip([*ufuncs, "** 0.5", "** -1"], got, wanted, strict=True):
        np.testing.assert_allclose(own, right, rtol=3e-6, atol=1e-44, err_msg=str(name))


def test_arcsinh_is_close_at_every_magnitude(backend):
    needs_port(backend)

    def stretched(x):
        return (np.arcsinh(x),)

    x = np.geomspace(1e-30, 3e38, 200_000).astype(np.float32)
    x = np.concatenate([x, -x, np.float32([0, -0.0, np.inf, -np.inf])])
    kernel = ports_of(stretched, x)[backend.name](backend.device)
    ((got,), _) = call(backend, kernel, stretched, x)
    np.testing.assert_array_max_ulp(got, np.arcsinh(x, dtype=float).astype(np.float32), 5)
    assert np.array_equal(np.signbit(got), np.signbit(x))


def test_the_magnitude_of_a_complex_number_neither_overflows_nor_underflows():
    parts = np.array([0, 5e-324, 1e-170, 3, 1e170, 1e308, np.inf, np.nan])
    z = np.empty((8, 8), complex)
    z.real, z.imag = parts, parts[:, None]
    ((got,), _) = Traced(lambda z: abs(z), z).port()()
    np.testing.assert_allclose(got, abs(z), rtol=4e-16)


def test_a_long_float32_sum_keeps_its_digits(backend):
    needs_port(backend)
    x = np.full((2048, 2049), 0.1, np.float32)

    def total(x):
        return (x.sum(),)

    ((got,), _) = call(backend, ports_of(total, x)[backend.name](backend.device), total, x)
    assert got == pytest.approx(x.sum(dtype=float), rel=1e-6)


@pytest.mark.parametrize("backend", ["pycuda", "pyopencl", "cupy"], indirect=True)
def test_the_wide_index_of_huge_arrays_gives_the_same(backend):
    def both(x):
        return BENCHMARKS.laplacian(x), x.max()

    x = np.random.default_rng(0).random((37, 301), np.float32)
    text = write_ports(both, {"x": x}, "both").text
    assert "< 2**30" in text
    builder = getattr(module_of(text.replace("< 2**30", "< 0")), f"both_{backend.name}")
    np.testing.assert_equal(*call(backend, builder(backend.device), both, x))


def _results(backend, function, *arrays, **parameters):
    kernel = ports_of(function, *arrays, **parameters)[backend.name](backend.device)
    return call(backend, kernel, function, *arrays, **parameters)


def test_subnormal_numbers_are_kept(backend):
    needs_port(backend)

    def faint(x, gain):
        return np.log(x), x * gain, x > 0, x.astype(float), x.max(), x.sum(axis=0), x * 0 + 1e-42

    x = np.float32([[1e-40, 3e-39, 1e-45], [2e-41, 1e-38, 7e-44]])
    for got, wanted in zip(*_results(backend, faint, x, gain=0.75), strict=True):
        np.testing.assert_allclose(got.astype(float), wanted.astype(float), rtol=1e-6)


def test_any_byte_but_zero_is_true(backend):
    needs_port(backend)

    def counted(a, b):
        shifted = a[1:] * np.int32(3) + b[:-1]
        return a.sum(axis=0), a.sum(), a == b, a ^ b, ~a, shifted, a[::-1] & b, a.T != b.T, a.all()

    rng = np.random.default_rng(0)
    stored = rng.choice(np.uint8([0, 1, 2, 128, 255]), (2, 37, 45))
    kernel = ports_of(counted, *(stored != 0))[backend.name](backend.device)
    got, _ = call(backend, kernel, counted, *stored.view(bool))
    np.testing.assert_equal(tuple(got), counted(*(stored != 0)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_float_that_no_integer_holds_is_cast_as_in_numpy(backend, dtype):
    needs_port(backend)

    def truncated(x):
        # NumPy's own uint32 differs between its vector loop and its scalar one.
        return tuple(x.astype(code) for code in ("i1", "u1", "i2", "u2", "i4", "i8", "u8"))

    x = np.array([np.nan, np.inf, 2**31, 3e9, 2**63, 1e19, 2**64, 1e30, 300.7, 0.9], dtype)
    if platform.machine() not in ("x86_64", "AMD64"):
        x = x[:2]  # Elsewhere, NumPy's loops for narrow integers disagree among themselves.
    np.testing.assert_equal(*_results(backend, truncated, np.concatenate([x, -x])))


def test_an_empty_selection_has_numpys_statistics(backend):
    needs_port(backend)

    def statistics(x):
        return x[x > 9].std(), x[x > 9].all()

    with pytest.warns(RuntimeWarning):
        np.testing.assert_equal(*_results(backend, statistics, np.arange(10, dtype=np.float32)))


def test_the_sign_of_zero_is_kept(backend):
    needs_port(backend)

    def inverses(x, exponent):
        return 1 / x**exponent, 1 / np.clip(x, 0, 1), 1 / np.clip(x, -1, 0)

    x = np.float32([-0.0, 0, 4, -np.inf, np.nan])
    np.testing.assert_equal(*_results(backend, inverses, x, exponent=0.5))
