"""A library's own arrays stay on its device, in any layout, and on the caller's stream."""

import gc

import module_cases as cases
import numpy as np
import pytest
from backend_names import opened
from module_cases import CASES, noise
from module_kit import ported

pytestmark = pytest.mark.slow


@pytest.fixture(params=["pycuda", "pyopencl", "cupy", "numba-cuda"])
def library(request):
    return opened(request.param)


def test_results_stay_on_the_device_and_numbers_do_not(library):
    function, make = CASES["summary"]
    summary, x = ported(function, make(40), library), library.to_device(noise(70))
    got, wanted = summary(x), function(noise(70))
    assert (got["low"], got["count"]) == (wanted["low"], wanted["count"])
    summary(library.to_device(noise(70, seed=1)))
    gc.collect()
    for own, right in zip(got["parts"], wanted["parts"], strict=True):
        assert isinstance(own, type(x))
        np.testing.assert_allclose(library.to_host(own), right)
    assert summary(library.to_device(np.zeros(4)))["parts"][0].shape == (0,)


@pytest.mark.parametrize("index", [np.s_[:, :], np.s_[2:, :], np.s_[1:9, 2::2]])
def test_a_view_is_updated_in_place(library, index):
    heat, whole, wanted = (
        ported(cases.heat, (noise(9, 7), 3), library),
        noise(11, 14),
        noise(11, 14),
    )
    on_device = library.to_device(whole)
    view = on_device[index]
    assert heat(view, 60) is view
    cases.heat(wanted[index], 60)
    np.testing.assert_allclose(library.to_host(on_device), wanted)


def test_views_that_overlap_are_declined_and_host_arrays_may_be_mixed_in(library):
    add_into = ported(cases.add_into, (noise(9), noise(9)), library)
    x = library.to_device(noise(10))
    with pytest.raises(ValueError, match="shares its memory"):
        add_into(x[1:], x[:-1])
    add_into(x[:5], x[5:])
    add_into(x, np.ones(10))
    wanted = noise(10)
    wanted[:5] += wanted[5:][::-1]
    np.testing.assert_allclose(library.to_host(x), wanted + 1)


def test_results_that_die_in_reference_cycles_spoil_no_later_call(library):
    squared = ported(cases.squared, (noise(9),), library)
    for seed in range(40):
        x = noise(70_000, seed=seed)
        cycle = [squared(library.to_device(x))]
        cycle.append(cycle)
        library.memory.release_unused()
        np.testing.assert_allclose(library.to_host(cycle[0]), x * x)
        del cycle
        gc.collect()


def relax(a, steps):
    for _ in range(steps):
        a = 0.5 * (a + np.roll(a, 1, 0))
    return np.fft.fft(a @ a.T).real


@pytest.mark.parametrize("name", ["cupy", "numba-cuda"])
def test_all_work_is_on_the_callers_stream(name):
    """The work must follow the stream's own, and must not wait for the blocked default stream."""
    backend, cupy = opened(name), opened("cupy") and pytest.importorskip("cupy")
    fast, stream = ported(relax, (noise(9, 7), 3), backend), cupy.cuda.Stream(non_blocking=True)
    spin = cupy.RawKernel(
        'extern "C" __global__ void spin(long long cycles) {'
        "for (long long start = clock64(); clock64() - start < cycles;) {} }",
        "spin",
    )
    source, a = cupy.asarray(noise(64, 50)), cupy.zeros((64, 50))
    given = a
    if name == "numba-cuda":
        from numba import cuda

        interface = a.__cuda_array_interface__ | {"stream": stream.ptr}
        given = cuda.from_cuda_array_interface(interface, a)
    for is_warm in False, True:
        cupy.cuda.Device().synchronize()
        spin((1,), (1,), (np.int64(2e9 * is_warm),), stream=cupy.cuda.Stream.null)
        with stream:
            a.fill(0)
            spin((1,), (1,), (np.int64(1e8),))
            a[...] = source
            result = fast(given, 100)
            got = cupy.asarray(result).get()
        assert not (is_warm and cupy.cuda.Stream.null.done)
        np.testing.assert_allclose(got, relax(noise(64, 50), 100), atol=1e-9)
        del result


def test_opencl_works_on_the_queue_of_the_arrays():
    backend, cl = opened("pyopencl"), pytest.importorskip("pyopencl")
    squared, queue = (
        ported(cases.squared, (noise(9),), backend),
        cl.CommandQueue(backend.device.context),
    )
    x = cl.array.to_device(queue, noise(5))
    assert squared(x).queue is queue
    np.testing.assert_allclose(squared(x).get(), noise(5) ** 2)
    with pytest.raises(ValueError, match="one queue"):
        squared(x.with_queue(None))
