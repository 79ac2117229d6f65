"""`km.apply` takes arrays that are on a device already, and leaves its results there."""

import logging
from types import SimpleNamespace

import numpy as np
import pytest
from backend_names import opened
from numpy.testing import assert_allclose, assert_array_equal

import kernelmatch as km
from kernelmatch.applying.device_arrays import is_on_device

LIBRARIES = ["pyopencl", "pycuda", "cupy", "numba-cuda"]
X = 1 + np.random.default_rng(0).random((300, 70), np.float32)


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


@pytest.mark.parametrize(("kind", "is_device"), [(1, False), (3, False), (8, True), (14, True)])
def test_any_vendors_array_is_on_a_device(kind, is_device):
    """The kinds are DLPack's numbers for the CPU, pinned memory, Metal and oneAPI."""
    array = SimpleNamespace(__dlpack_device__=lambda: (kind, 0), shape=(4, 4), dtype="float32")
    assert is_on_device(array) == is_device
    for operation in ("log10", np.sqrt) if is_device else ():
        with pytest.raises(km.KernelmatchError, match=r"no library here .* give a NumPy array"):
            km.apply(operation, array)


def test_a_read_only_out_is_refused():
    opened("jax")
    import jax.numpy as jnp

    for out in (jnp.zeros(X.shape, np.float32), np.broadcast_to(np.float32(0), X.shape)):
        with pytest.raises(km.KernelmatchError, match="out must be an array that can be written"):
            km.apply("log10", X, out=out)


def relaxed(x, gain, mask):
    x += gain * mask
    return x.sum(axis=0)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pyopencl", "pycuda", "cupy", "numba-cuda", "torch", "jax"])
def test_a_function_takes_arrays_on_a_device(name, caplog):
    backend = opened(name)
    if name in ("torch", "jax") and not backend.device.is_gpu:
        pytest.skip(f"{name} has no GPU, so its arrays are on the host")
    caplog.set_level(logging.INFO, "kernelmatch")

    def on_device(array):
        return backend.interop.export(backend.to_device(array))

    for image in (X, 2 * X):
        x, mask = on_device(image), on_device(image > 1.5)
        sums, updated = km.apply(relaxed, x, 0.5, mask=mask)
        assert type(sums) is type(updated) is type(x)
        assert_allclose(backend.to_host(updated), image + 0.5 * (image > 1.5), 1e-6)
        assert_allclose(backend.to_host(sums), relaxed(image.copy(), 0.5, image > 1.5), 1e-5)
        assert_array_equal(backend.to_host(x), image)
    assert f"relaxed/{name}/" in caplog.text
    got = km.apply(km.chain("log10", lambda y: y * 2), on_device(X))
    assert_allclose(backend.to_host(got), 2 * np.log10(X), atol=1e-6)
