"""Unchanged code gets global arrays and SciPy on its device, and does not run on the host."""

from types import SimpleNamespace

import numba
import numpy as np
import pytest
import scipy.signal
from backend_names import opened
from manual import ROOT
from scipy import constants, ndimage, special
from scipy.special import erf

import kernelmatch as km
from kernelmatch.backends.abilities.numpy_compiler import RefusedError
from kernelmatch.backends.numba_cpu_backend import _JitCopier
from kernelmatch.functions.array_work import works_on_arrays
from kernelmatch.plugins.loader import load_module
from kernelmatch.results.records import JITTED_BASELINE

PROGRAMS = load_module(ROOT / "benchmarks" / "programs.py")
X = np.random.default_rng(0).random((40, 30))
SHIFTS, WEIGHTS = np.array([1, -2]), np.linspace(1, 2, 30)
CONFIG = SimpleNamespace(gains={"row": np.linspace(2, 3, 30)})


@pytest.fixture(params=["cupy", "torch", "jax"])
def backend(request):
    return opened(request.param)


def as_is(backend, function, *args):
    return km.apply(function, *args, implementation=f"{backend.name}/{backend.as_is_name}")


def result_of(backend, function, *arrays, **parameters):
    kernel = backend.numpy_compiler.compile(function, [np.dtype(float)])
    returned = backend.bind_arguments(kernel, [*map(backend.to_device, arrays)], parameters)()
    return backend.to_host(returned)


def with_globals(x):
    return np.roll(x, (SHIFTS[0], SHIFTS[1]), axis=(0, 1)) * WEIGHTS + CONFIG.gains["row"]


def with_special(x):
    from scipy.special import expit

    window = scipy.signal.windows.hann(30)
    return special.ndtr(x) + erf(x) * expit(x) * constants.g + window * special.comb(5, 2)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cupy", "jax"])
@pytest.mark.parametrize("function", [with_globals, with_special])
def test_global_arrays_and_scipy_are_on_the_device(name, function):
    np.testing.assert_allclose(result_of(opened(name), function, X), function(X), rtol=1e-12)


@pytest.mark.slow
def test_cupy_takes_scipys_filters():
    def smooth(x):
        return ndimage.gaussian_filter(x, 1.5)

    np.testing.assert_allclose(result_of(opened("cupy"), smooth, X), smooth(X), rtol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cupy", "jax"])
def test_what_the_library_lacks_of_scipy_is_not_left_to_the_host(name):
    with pytest.raises(RefusedError, match="mathieu_a is not in"):
        result_of(opened(name), lambda x: special.mathieu_a(1, x), X)
    with pytest.raises(RefusedError, match="would run on the host"):
        result_of(opened(name), lambda n: special.mathieu_a(1, range(n)), n=300)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lattice_boltzmann", "mandelbrot", "asian_option", "unwarp"])
def test_cupy_runs_the_programs_that_need_that_help(name):
    backend, function = opened("cupy"), getattr(PROGRAMS, name)
    # `km.apply` compares the result with the function's own.
    results = as_is(backend, function, *PROGRAMS.EXAMPLES[name](np.random.default_rng(0), 41))
    assert np.isfinite(results).all()


def mandelbrot(width, height, limit=5):
    y, x = np.mgrid[:height, :width] / width
    c = x + 1j * y
    z, count = np.zeros_like(c), np.zeros(c.shape)
    for _ in range(limit):
        z = z * z + c
        count += np.abs(z) <= 2
    return count


def ripples(width, height):
    x, y = np.meshgrid(np.linspace(-2, 1, width), np.linspace(-1, 1, height))
    return np.sin(x * y) + np.exp(-x * x)


def python_sum(n):
    return sum(k**0.5 for k in range(n))


def python_rows(n):
    return np.array([[(r * c) % 7 for c in range(n)] for r in range(n)])


def by_element(n):
    xs, out = np.linspace(0, 1, n), np.zeros(n)
    for i in range(n):
        out[i] = np.sin(xs[i])
    return out


@pytest.mark.parametrize(
    ("function", "args", "expected"),
    [
        (mandelbrot, (40, 30), True),
        (ripples, (40, 30), True),
        (lambda n: float((np.ones(n) * 2).sum()), (40,), True),
        (python_sum, (40,), False),
        (python_rows, (40,), False),
        (by_element, (40,), False),
        (lambda n: sum(range(n)), (40,), False),
    ],
)
def test_work_on_arrays_is_told_from_work_in_python(function, args, expected):
    assert works_on_arrays(lambda: function(*args), {}) is expected


@pytest.mark.slow
def test_a_function_of_no_array_runs_on_the_device_or_is_refused(backend):
    if backend.device.is_gpu or backend.name == "jax":  # PyTorch compiles slowly for a CPU.
        np.testing.assert_allclose(as_is(backend, ripples, 40, 30), ripples(40, 30), atol=1e-12)
    with pytest.raises(km.KernelmatchError, match="would not be done on the device"):
        as_is(backend, python_sum, 40)


@pytest.mark.slow
def test_jax_does_not_compute_such_a_function_while_it_compiles():
    backend = opened("jax")
    kernel = backend.numpy_compiler.compile(
        lambda n: np.tanh(np.ones(n)) * np.sin(WEIGHTS[1:]).sum(), [X.dtype]
    )
    with backend.settings.applied():
        compiled = kernel._jit(("n",)).lower(n=3).compile()
    assert " tanh(" in compiled.as_text() and " sine(" in compiled.as_text()


def _scaled_rows(x, gain=2.0):
    out = np.empty_like(x)
    for row in numba.prange(len(x)):
        for column in range(x.shape[1]):
            out[row, column] = gain * x[row, column]
    return out


@pytest.mark.slow
def test_a_jitted_function_is_its_own_baseline_and_serial_has_one_thread():
    run = km.verify(numba.njit(_scaled_rows), inputs=(X,), implementations=["plain", "jax/jit"])
    plain, jax = run.cases
    assert (plain.status, jax.status) == ("ok", "unavailable") and "py_func" in jax.reason
    assert JITTED_BASELINE in run.workloads[0].notes
    function = numba.njit(parallel=True, fastmath=True)(_scaled_rows)
    copy = _JitCopier(function, {"parallel": False}).function
    assert not copy.targetoptions["parallel"] and copy.targetoptions["fastmath"]
    np.testing.assert_array_equal(copy(X), 2 * X)
