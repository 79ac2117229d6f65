"""Which device arrays of a caller's each backend takes."""

import os
import subprocess
import sys

import numpy as np
import pytest
from backend_names import OPTIONAL_BACKENDS, opened

from kernelmatch.backends import backend_class
from kernelmatch.core.libraries import BACKENDS

CPU, CUDA, PINNED, METAL, ROCM, ONEAPI = 1, 2, 3, 8, 10, 14
CUDA_LIBRARIES = {"pycuda", "cupy", "numba-cuda"}


def array_from(module, dlpack_device=None, **attributes):
    members = {"__module__": module, "__cuda_array_interface__": {}, **attributes}
    if dlpack_device:
        members["__dlpack_device__"] = lambda self: (dlpack_device, 1)
    return type("Array", (), members)()


@pytest.mark.parametrize(
    ("array", "borrowers"),
    [
        (array_from("numba.cuda.cudadrv.devicearray"), CUDA_LIBRARIES),
        (array_from("torch", CUDA), {*CUDA_LIBRARIES, "torch"}),
        (array_from("jaxlib._jax", CUDA), {*CUDA_LIBRARIES, "jax"}),
        (array_from("torch", CUDA, requires_grad=True), set()),
        *((array_from("torch", kind), set()) for kind in (CPU, PINNED, METAL, ROCM, ONEAPI)),
        (array_from("cupy", ROCM), set()),
        (np.ones(3), set()),
    ],
)
def test_only_cuda_libraries_take_arrays_and_only_from_nvidia_cards(array, borrowers):
    assert {
        name for name in BACKENDS if backend_class(name).interop_class.can_borrow(array)
    } == borrowers


@pytest.mark.parametrize("name", OPTIONAL_BACKENDS)
def test_an_array_on_the_second_card_chooses_that_card(name):
    assert backend_class(name).interop_class.device_of(array_from(name, CUDA)) == "1"


TWO_DEVICES = """
import numpy as np, pyopencl as cl, pyopencl.array, kernelmatch as km
from kernelmatch.backends import open_backend

backend = open_backend("pyopencl", "cpu")
context = cl.Context(backend.queue.device.platform.get_devices())
if len(context.devices) < 2:
    raise SystemExit(77)
for device in reversed(context.devices):
    x = cl.array.to_device(cl.CommandQueue(context, device), np.full((4, 4), 100, np.float32))
    result = km.apply("log10", x, device="cpu")
    assert result.queue.device == device and np.allclose(result.get(), 2)
    streams = backend.interop.backend_for(x).staging.copy_streams()
    assert streams.upload_queue.device == streams.download_queue.device == device
"""


@pytest.mark.slow
def test_an_opencl_array_is_computed_on_its_own_device_of_a_context():
    if "PoCL" not in opened("pyopencl").record.versions["platform"]:
        pytest.skip("only PoCL can be asked for two devices")
    environment = {**os.environ, "POCL_DEVICES": "pthread pthread"}
    done = subprocess.run(
        [sys.executable, "-c", TWO_DEVICES], env=environment, capture_output=True, text=True
    )
    if done.returncode == 77:
        pytest.skip("this PoCL does not offer two devices")
    assert done.returncode == 0, done.stderr


def on_a_card(name):
    if not (backend := opened(name)).device.is_gpu:
        pytest.skip(f"{name} has no GPU")
    return backend


@pytest.mark.slow
@pytest.mark.parametrize("name", OPTIONAL_BACKENDS)
def test_a_library_borrows_its_own_array_on_the_card(name):
    backend, values = on_a_card(name), np.arange(6, dtype=np.float32)
    own = backend.interop.export(backend.to_device(values))
    assert backend.interop.can_borrow(own) and backend.interop.device_of(own) is None
    borrowed = backend.interop.borrow(own)
    assert backend.arrays.starts_in(borrowed, own)
    result = backend.bind_arguments(
        backend.numpy_compiler.compile(lambda x: 2 * x, [values.dtype]), [borrowed], {}
    )()
    assert type(backend.interop.export(result)) is type(own)
    np.testing.assert_array_equal(backend.to_host(result), 2 * values)


def test_jax_counts_the_memory_that_its_pool_keeps():
    backend, nbytes = on_a_card("jax"), 1 << 30
    array = backend.to_device(np.zeros(nbytes, np.uint8))
    held = backend.memory.retained_bytes()
    del array
    backend.memory.release_unused()
    assert backend.memory.retained_bytes() >= held + nbytes
