"""What the harness relies on, on every backend that is present."""

from functools import cache

import numpy as np
import pytest
from backend_names import OPTIONAL_BACKENDS, built

from kernelmatch.applying.verification_key import verification_key
from kernelmatch.backends.abilities.timer import HostClockTimer
from kernelmatch.backends.base import Backend
from kernelmatch.core.disk_cache import write_entry
from kernelmatch.core.plugin_sources import PluginSources
from kernelmatch.measuring.clocks import DeviceSampler
from kernelmatch.plugins.catalog import load_catalog
from kernelmatch.verification import verifier

ARRAYS = {
    "image": np.arange(35, dtype=np.float32).reshape(5, 7),
    "one": np.array([[7]], np.uint8),
    "scalar": np.array(2.5),
    "cube": np.arange(24, dtype=np.int64).reshape(2, 3, 4),
    "complex": np.array([1 + 2j, 3j], np.complex64),
    "half": np.array([1, 2, 3], np.float16),
    "mask": np.array([True, False, True]),
}


def downloaded(backend, array, like):
    host = np.zeros_like(like)
    backend.download(host, array)
    return host


def test_a_backend_must_implement_only_a_dozen_methods():
    assert len(Backend.__abstractmethods__) <= 12


def test_it_compiles_and_launches_and_describes_itself(backend):
    backend.self_test()
    device = backend.record.device
    assert device.is_gpu == backend.device.is_gpu != device.label.endswith("(CPU)")
    assert backend.device.multiprocessors >= 1
    assert (backend.record.threads is None) == device.is_gpu
    assert backend.free_memory() > 0 and backend.memory.max_allocation_bytes() > 0


@pytest.mark.parametrize("values", ARRAYS.values(), ids=ARRAYS)
def test_arrays_cross_unchanged_by_every_path(backend, values):
    plain = backend.empty(values.shape, values.dtype)
    inside = backend.empty(values.shape, values.dtype)
    if backend.has_mutable_arrays:
        inside = backend.views.view(
            backend.views.allocate_block(8192), 4096, values.shape, values.dtype
        )
    pinned = backend.empty_pinned(values.shape, values.dtype)
    pinned[...] = values
    for array, source in ((plain, values), (inside, pinned)):
        layout = backend.arrays.layout_of(array)
        assert (layout.shape, layout.dtype) == (values.shape, values.dtype)
        backend.upload(array, source)
        np.testing.assert_array_equal(downloaded(backend, array, values), values)
    np.testing.assert_array_equal(backend.to_host(backend.to_device(values)), values)


def test_an_upload_is_a_copy_and_so_is_each_download(backend):
    values = backend.empty_pinned((1024,), np.dtype(np.float32))
    values[:], array = 1, backend.empty(values.shape, values.dtype)
    backend.upload(array, values)
    backend.synchronize()
    for _ in range(2):
        values[:] = 2
        backend.download(values, array)
        assert set(values) == {1}


def test_a_copy_takes_a_plane_from_an_offset(backend):
    cube = ARRAYS["cube"]
    plane = backend.empty(cube.shape[1:], cube.dtype)
    backend.copy(plane, backend.to_device(cube), cube[0].nbytes)
    np.testing.assert_array_equal(downloaded(backend, plane, cube[1]), cube[1])


def test_fill_and_copy_touch_only_their_bytes(backend):
    if not backend.has_mutable_arrays:
        pytest.skip("it cannot write to part of an array")
    block = backend.views.allocate_block(8192)
    backend.fill(block, 1)
    view = backend.views.view(block, 4096, (3,), np.dtype(np.uint8))
    backend.fill(view, 2)
    backend.views.write_bytes(block, 4101, np.array([9], np.uint8))
    target = backend.empty((7,), np.dtype(np.uint8))
    backend.copy(target, block, 4095)
    assert downloaded(backend, target, np.zeros(7, np.uint8)).tolist() == [1, 2, 2, 2, 1, 1, 9]


def test_fill_and_copy_reach_past_4_gigabytes(backend):
    nbytes = 5 << 30
    if not backend.has_mutable_arrays:
        pytest.skip("it replaces whole arrays, and takes no offsets of ours")
    if not backend.device.is_gpu or backend.memory.max_allocation_bytes() < 3 * nbytes:
        pytest.skip(f"{backend.device.name} is no GPU with room for it")
    source, target = backend.views.allocate_block(nbytes), backend.views.allocate_block(nbytes)
    found = np.zeros(2, np.uint8)
    backend.fill(source, 7)
    backend.copy(target, source)
    for offset in (0, 3 << 30, nbytes - 2):
        backend.views.read_bytes(found, target, offset)
        assert found.tolist() == [7, 7]


def test_the_copy_that_sets_the_ceiling_moves_every_byte(backend):
    values = np.random.default_rng(0).integers(1, 256, 3 * 4096, np.uint8)
    source = backend.views.allocate_block(values.size)
    target = backend.views.allocate_block(values.size)
    backend.upload(source, values)
    backend.fill(target, 0)
    backend.memory.copy_at_peak_bandwidth(target, source)
    np.testing.assert_array_equal(downloaded(backend, target, values), values)


def test_a_real_gpus_own_clock_passes_its_check(backend):
    if not backend.device.is_gpu:
        pytest.skip(f"{backend.device.name} is no GPU, so the host's clock times it")
    if not backend.pci_address:
        pytest.skip("only NVIDIA's markers are known to hold")
    backend.self_test()
    if backend.name == "jax":
        assert isinstance(backend.device_timer(), HostClockTimer)
        assert "streams of its own" in backend.record.notes[0]
        return
    assert backend.record.notes == ()
    assert not isinstance(backend.device_timer(), HostClockTimer)


def test_the_device_clock_gives_a_reading(backend):
    timer = backend.device_timer()
    if timer is None:
        pytest.skip("calls are timed on the host")
    block = backend.views.allocate_block(32 << 20)
    assert DeviceSampler(lambda: backend.fill(block, 3), timer)() > 0
    assert downloaded(backend, block, np.zeros(32 << 20, np.uint8)).min() == 3


@pytest.fixture(scope="module")
def shared_probes():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(verifier, "probes_for", cache(verifier.probes_for))
        yield


@pytest.mark.slow
@pytest.mark.usefixtures("shared_probes")
@pytest.mark.parametrize("name", load_catalog(PluginSources()).operations)
def test_every_built_in_implementation_passes_the_verifier(backend, catalog, name):
    """This goes through `apply`'s cache, where later tests find the pass and the compiled code."""
    if backend.name in OPTIONAL_BACKENDS:
        pytest.skip(f"{backend.name} has no built-in implementations")
    operation = catalog.operation(name)
    own = [i for i in catalog.implementations_of(name) if i.backend == backend.record.name]
    assert own or backend.name == "opencv" or (name, backend.name) == ("gemm", "numba-cpu")
    for implementation in own:
        key = verification_key(operation, implementation, backend)
        verifier.verify_probes(backend, operation, built(implementation, backend))
        write_entry(key, b"")


@pytest.mark.parametrize("place", [None, 0, 500, 1030])
def test_arrays_compared_on_the_device_differ_by_any_one_bit(backend, place):
    if not backend.compare_on_device:
        pytest.skip(f"{backend.name} compares on the host")
    first = np.full(1031, np.nan, np.float32)
    second = first.copy()
    if place is not None:
        second.view(np.uint32)[place] ^= 1 << (31 if place else 0)
    flag = backend.to_device(np.zeros(1, np.uint8))
    backend.compare_on_device(flag, backend.to_device(first), backend.to_device(second))
    assert backend.to_host(flag)[0] == (place is not None)
