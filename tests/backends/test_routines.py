"""Each backend's routines give what `in_numpy` defines, and say where they ran."""

import shutil
import subprocess
import sys

import cupy_on_the_host
import numpy as np
import pytest

import kernelmatch as km
from kernelmatch.backends import open_backend
from kernelmatch.backends.routines.in_numpy import IN_NUMPY
from kernelmatch.core.call_log import observe_calls

PORTED = ("pycuda", "pyopencl", "cupy", "numba-cuda", "numba-cpu")
SPARE = 3


def random(dtype, *shape):
    real, imaginary = np.random.default_rng(sum(shape)).normal(size=(2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def products():
    for dtype, transposed in ("f", ""), ("d", "a"), ("F", "b"), ("D", "ab"):
        for count, rows, columns, depth in (
            (1, 1, 1, 1),
            (2, 65, 7, 19),
            (1, 5, 66, 530),
            (1, 2, 3, 0),
        ):
            a, b = random(dtype, count, rows, depth), random(dtype, count, depth, columns)
            pair = a.mT if "a" in transposed else a, b.mT if "b" in transposed else b
            yield "matmul", pair, {"transposed": transposed}


def sorts():
    for shape in (1,), (32,), (33,), (3, 65), (2, 2, 129), (700,):
        keys = np.round(random("f", *shape) * 3)
        keys[keys == 2], keys[keys == -2], keys[keys == 4] = np.nan, -np.nan, np.inf
        yield "sort", [keys], {}
        yield "argsort", [keys], {"kind": "stable"}
        yield "argsort", [random("f", *shape)], {"kind": "quicksort"}
    yield "sort", [(random("d", 2, 70) * 2**60).astype(np.int64).view(np.uint64)], {}


def transforms():
    for function, dtype in ("fftn", "F"), ("ifftn", "D"), ("rfftn", "f"), ("irfftn", "D"):
        for s, axes in (
            ((6,), (2,)),
            ((5, 6), (1, 2)),
            ((4, 5, 6), (2, 1, 0)),
            ((7,), (0,)),
            ((3, 16), (0, 2)),
            ((4, 5, 6), (0, 1, 2)),
        ):
            options = {"function": f"numpy.fft.{function}", "s": s, "axes": axes}
            yield "fft", [random(dtype, 4, 5, 6)], options
    for dtype, length in ("F", 1021), ("D", 2 * 3 * 7 * 64), ("F", 11 * 13):
        options = {"function": "numpy.fft.fftn", "s": (length,), "axes": (0,)}
        yield "fft", [random(dtype, length, 2)], options
    yield "fft", [random("D", 1, 1)], {"function": "scipy.fft.fftn", "s": (1, 1), "axes": (0, 1)}


def linalg():
    for dtype, shape in ("f", (9, 9)), ("D", (9, 9)), ("d", (3, 40, 40)), ("F", (2, 1, 1)):
        a = random(dtype, *shape) + np.eye(shape[-1], dtype=dtype) * 30
        yield from ((name, [a], {}) for name in ("inv", "cholesky", "det", "slogdet", "svdvals"))
        yield from (("eigvalsh", [a], {"triangle": triangle}) for triangle in "LU")
        yield "solve", [a, a[..., :2]], {}


def run(backend, library, routine, arrays, options):
    """Compare with NumPy, in buffers that are flat and too long, as a port's may be."""
    with np.errstate(all="ignore"):
        wanted = np.asarray(IN_NUMPY[routine](*arrays, **options))
    blank = np.full(wanted.shape, 77, wanted.dtype)
    padded = [np.append(a, np.full(SPARE, 77, a.dtype)) for a in (blank, *arrays)]
    buffers = [*map(backend.to_device, (array.copy() for array in padded))]
    pairs = zip(buffers, (array.shape for array in (blank, *arrays)), strict=True)
    with np.errstate(all="ignore"):
        library.call(routine, "np.call, mine.py line 3", *pairs, **options)
    got, *inputs = map(backend.to_host, buffers)
    for after, before in zip(
        [got[-SPARE:], *inputs], [padded[0][-SPARE:], *padded[1:]], strict=True
    ):
        np.testing.assert_array_equal(after, before)
    message = f"{routine} of {arrays[0].dtype}{arrays[0].shape} with {options}"
    if "sort" in routine:
        np.testing.assert_array_equal(got[:-SPARE], wanted.ravel(), message)
    else:  # TF32 would be a hundred times further off than this.
        rtol = max(20 * np.finfo(wanted.dtype).eps, 1e-12)
        atol = rtol * np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(got[:-SPARE], wanted.ravel(), rtol, atol, err_msg=message)


def run_all(backend, family):
    library = km.library_routines(backend.name, backend.device)
    with observe_calls() as log:
        for case in family():
            run(backend, library, *case)
    return [*log.borrowed], [*log.host_seconds]


FAMILIES = {products: "cuBLAS", sorts: "Thrust", transforms: "cuFFT", linalg: "cuSOLVER"}


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_a_backend_gives_numpys_results(backend, family):
    if backend.name not in PORTED:
        pytest.skip(f"{backend.name} has no ports")
    borrowed, on_host = run_all(backend, family)
    if backend.name == "pyopencl":
        assert (borrowed, bool(on_host)) == ([], family is linalg)
    else:
        library = "NumPy" if backend.name == "numba-cpu" else FAMILIES[family]
        assert (borrowed[0], on_host) == (f"{library} for np.call, mine.py line 3", [])


@pytest.mark.parametrize("family", FAMILIES)
def test_the_calls_of_cupy_are_right_without_a_card(monkeypatch, family):
    declared = run_all(cupy_on_the_host.install(monkeypatch), family)
    assert declared == ([f"{FAMILIES[family]} for np.call, mine.py line 3"], [])


def test_without_cupy_a_call_is_a_named_host_step(monkeypatch):
    backend = cupy_on_the_host.install(monkeypatch, has_libraries=False)
    assert run_all(backend, products) == ([], ["np.call without CuPy, mine.py line 3"])
    with pytest.raises(km.Unsupported, match="the port needs CuPy"):
        km.library_routines("pycuda", None, only_work=["matmul"])


def test_opencl_leaves_a_transform_of_a_large_prime_length_to_numpy(backend):
    if backend.name != "pyopencl":
        pytest.skip("the other backends borrow a library that takes any length")
    options = {"function": "numpy.fft.fftn", "s": (1031,), "axes": (0,)}
    _, (step,) = run_all(backend, lambda: [("fft", [random("D", 1031)], options)])
    assert step == "np.call of a length with a prime factor over 1024, mine.py line 3"


def check_bad_matrices(backend):
    library = km.library_routines(backend.name, backend.device)
    for shape in (4, 4), (3, 4, 4):
        ones = backend.to_device(np.ones(shape)), shape
        out = backend.to_device(np.zeros(shape)), shape
        for routine, operands in ("inv", [ones]), ("solve", [ones, ones]), ("cholesky", [ones]):
            with pytest.raises(np.linalg.LinAlgError):
                library.call(routine, "np.call", out, *operands)
        run(backend, library, "slogdet", [np.ones(shape)], {})
        run(backend, library, "inv", [np.where(np.eye(4), np.nan, np.ones(shape))], {})


def test_a_bad_matrix_gives_numpys_error_or_its_nan(backend):
    if backend.name not in PORTED:
        pytest.skip(f"{backend.name} has no ports")
    check_bad_matrices(backend)


def test_it_does_without_a_card_too(monkeypatch):
    check_bad_matrices(cupy_on_the_host.install(monkeypatch))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("oclgrind"), reason="oclgrind is not on PATH")
def test_the_opencl_kernels_have_no_stray_access_or_race(tmp_path):
    log = tmp_path / "oclgrind.log"
    command = "oclgrind", "--data-races", "--log", log, sys.executable, __file__
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, log.read_text()) == (0, ""), done.stderr


if __name__ == "__main__":
    simulator = open_backend("pyopencl", "oclgrind")
    routines = km.library_routines("pyopencl", simulator.device)
    run(simulator, routines, "argsort", [random("f", 3, 70)], {"kind": "quicksort"})
    run(simulator, routines, "matmul", [random("f", 1, 65, 17), random("f", 1, 17, 3)], {})
    for function, dtype in ("rfftn", "f"), ("irfftn", "F"):
        options = {"function": f"numpy.fft.{function}", "s": (3, 18), "axes": (0, 1)}
        run(simulator, routines, "fft", [random(dtype, 4, 7)], options)
