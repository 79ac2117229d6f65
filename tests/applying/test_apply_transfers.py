"""Staged transfers, `out=` and the reading and writing threads change no result."""

import numpy as np
import pytest
from backend_names import opened

import kernelmatch as km
from kernelmatch.core.array_pool import pooled_empty
from kernelmatch.core.parallel import consume_in_thread, prefetch
from kernelmatch.verification.transfers import pipeline, staged

LIBRARIES = ["pyopencl", "pycuda", "cupy", "numba-cuda"]
RNG = np.random.default_rng(0)
X = 1 + RNG.random((300, 70), np.float32)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(pipeline, "CHUNK_BYTES", 30_000)
    monkeypatch.setattr(staged, "MIN_STAGED_BYTES", 2000)
    monkeypatch.setattr(pipeline, "CHUNKS_PER_LARGE_CHUNK", 1)


@pytest.mark.parametrize("library", ["numpy", *LIBRARIES])
def test_bands_staging_and_widening_change_no_result(library, request):
    opened(library)
    heights = RNG.integers(-30000, 30000, (300, 70), np.int16)
    picture = RNG.integers(0, 256, (300, 70, 3), np.uint8)
    jobs = [("slope", heights), ("log10", heights.view(np.uint16)[::-1]), ("hsv", picture)]
    whole = [
        km.apply(name, given.astype("u1" if name == "hsv" else "f4"), backend=library)
        for name, given in jobs
    ]
    request.getfixturevalue("small_chunks")
    for (name, given), wanted in zip(jobs, whole, strict=True):
        np.testing.assert_array_equal(km.apply(name, given, backend=library), wanted)


def test_a_kernel_that_declines_bands_gets_the_whole(small_chunks):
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
def test_out_may_be_strided_or_the_input_itself(library, small_chunks):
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
        consume_in_thread(lambda items: [1 / (3 - item) for item in items], work)
    assert next(work) < 10
