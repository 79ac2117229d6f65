"""Staged transfers, `out=`, and arrays that are on a device already."""

import numpy as np
import pytest
from backend_names import opened

import kernelmatch as km
from kernelmatch.core.array_pool import pooled_empty
from kernelmatch.core.parallel import consume_in_thread, prefetch
from kernelmatch.verification.transfers import pipeline as conveyor
from kernelmatch.verification.transfers import staged as transfers

LIBRARIES = ["pyopencl", "pycuda", "cupy", "numba-cuda"]
RNG = np.random.default_rng(0)
X = 1 + RNG.random((300, 70), np.float32)


@pytest.fixture
def small_legs(monkeypatch):
    monkeypatch.setattr(conveyor, "CHUNK_BYTES", 30_000)
    monkeypatch.setattr(transfers, "MIN_STAGED_BYTES", 2000)
    monkeypatch.setattr(conveyor, "CHUNKS_PER_LARGE_CHUNK", 1)


@pytest.mark.parametrize("library", ["numpy", *LIBRARIES])
def test_bands_lanes_and_widening_change_no_result(library, request):
    opened(library)
    heights = RNG.integers(-30000, 30000, (300, 70), np.int16)
    picture = RNG.integers(0, 256, (300, 70, 3), np.uint8)
    jobs = [("slope", heights), ("log10", heights.view(np.uint16)[::-1]), ("hsv", picture)]
    whole = [
        km.apply(name, given.astype("u1" if name == "hsv" else "f4"), backend=library)
        for name, given in jobs
    ]
    request.getfixturevalue("small_legs")
    for (name, given), wanted in zip(jobs, whole, strict=True):
        np.testing.assert_array_equal(km.apply(name, given, backend=library), wanted)


def test_a_kernel_that_declines_bands_gets_the_whole(small_legs):
    opened("pyopencl")

    @km.operation(inputs=lambda shape, rng: rng.random(shape, np.float32), by_rows=True)
    def twice(x):
        return 2 * x

    @km.implementation(twice, backend="pyopencl")
    def fussy(device):
        def kernel(out, x):
            if x.shape[1] == 70 and len(x) != 300:
                raise km.Unsupported("not that height")
            out[...] = 2 * x

        return kernel

    assert np.array_equal(km.apply(twice, X, implementation=fussy), 2 * X)


@pytest.mark.parametrize("library", ["numpy", *LIBRARIES])
def test_out_may_be_strided_or_the_input_itself(library, small_legs):
    opened(library)
    wanted = km.apply("slope", X, backend=library)
    plain, strided, same = np.empty_like(X), np.empty_like(X, order="F"), X.copy()
    for given, out in ((X, plain), (X, strided), (same, same)):
        assert km.apply("slope", given, out=out, backend=library) is out
        np.testing.assert_array_equal(out, wanted)


def test_a_result_owns_its_memory_and_a_masked_out_loses_its_mask():
    assert km.apply("log10", np.ones((600, 600), np.float32)).flags.owndata
    assert not km.apply("log10", X, out=np.ma.masked_less(X, 1.5)).mask.any()


def test_a_wrong_row_ends_a_batch_although_later_results_are_ready(tmp_path):
    opened("pyopencl")

    @km.operation(inputs=lambda shape, rng: rng.random(shape, np.float32), by_rows=True)
    def twice(x):
        return 2 * x

    @km.implementation(twice, backend="pyopencl")
    def plain(device):
        def kernel(out, x):
            out[...] = x * np.float32(3 if x.shape == X.shape else 2)

        return kernel

    for number in range(5):
        np.save(tmp_path / f"{number}.npy", X)
    with pytest.raises(km.KernelmatchError, match="plain is wrong"):
        km.apply(twice, tmp_path, implementation=plain)


def test_an_out_that_does_not_fit_is_left_alone():
    out = np.zeros(X.shape)
    with pytest.raises(km.KernelmatchError, match="out is 300x70 float64, but log10 gives 300x70"):
        km.apply("log10", X, out=out)
    assert not out.any()


@pytest.mark.parametrize("library", LIBRARIES)
def test_device_arrays_go_in_and_come_out(library):
    backend = opened(library)
    x, out = backend.to_device(X), backend.to_device(0 * X)
    result = km.apply("log10", x)
    assert backend.arrays.is_array(result)
    np.testing.assert_allclose(backend.to_host(result), np.log10(X), atol=1e-6)
    counts = backend.to_device((1000 * X).astype(np.uint16))
    assert km.apply("calibrate", counts, bias=1, dark=0 * X, flat=x, out=out) is out
    wanted = ((1000 * X).astype(np.uint16) - 1) / (X / X.mean())
    np.testing.assert_allclose(backend.to_host(out), wanted, rtol=1e-5)
    np.testing.assert_array_equal(km.apply("log10", x, out=0 * X), backend.to_host(result))
    with pytest.raises(km.KernelmatchError, match=r"float64 on the device.*make it 300x70 float32"):
        km.apply("log10", backend.to_device(X.astype(float)))
    with pytest.raises(km.KernelmatchError, match="give the stack as one array"):
        km.apply("stack_mean", [x, x])
    with pytest.raises(km.KernelmatchError, match="out must be an array"):
        km.apply("log10", x, out=[out])
    with pytest.raises(km.KernelmatchError, match="numpy cannot run log10 on an array of"):
        km.apply("log10", x, backend="numpy")


def test_an_opencl_array_stays_in_its_own_context():
    backend = opened("pyopencl")
    import pyopencl as cl
    import pyopencl.array

    queue = cl.CommandQueue(cl.Context([backend.queue.device]))
    result = km.apply("log10", pyopencl.array.to_device(queue, X))
    assert result.context == queue.context
    np.testing.assert_allclose(result.get(), np.log10(X), atol=1e-6)
    with pytest.raises(km.KernelmatchError, match=">u2 on the device"):
        km.apply("log10", pyopencl.array.to_device(queue, X.astype(">u2")))


def test_a_tensor_on_the_card_gets_a_tensor_back():
    opened("cupy")
    torch = pytest.importorskip("torch")
    result = km.apply("log10", torch.from_numpy(X).cuda())
    assert result.is_cuda
    np.testing.assert_allclose(result.cpu().numpy(), np.log10(X), atol=1e-6)


def test_memory_is_only_used_again_when_no_view_of_it_is_left():
    first = pooled_empty((1 << 20,), np.dtype("u2"))
    view, address = first[5:].view("i2"), first.ctypes.data
    del first
    assert (second := pooled_empty((1 << 20,), np.dtype("u2"))).ctypes.data != address
    del view
    assert pooled_empty(second.shape, second.dtype).ctypes.data == address


def failing_after(count, closed):
    try:
        yield from range(count)
        raise km.KernelmatchError("bad file")
    finally:
        closed.append(True)


def test_an_error_in_reading_arrives_after_the_items_before_it():
    seen, closed = [], []
    with pytest.raises(km.KernelmatchError, match="bad file"):
        consume_in_thread(seen.extend, prefetch(failing_after(5, closed), 2))
    assert seen == [0, 1, 2, 3, 4] and closed


def test_an_error_in_writing_stops_the_work():
    work = iter(range(1000))
    with pytest.raises(ZeroDivisionError):
        consume_in_thread(lambda items: [1 / (3 - each) for each in items], work)
    assert next(work) < 10
