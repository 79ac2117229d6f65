"""Kernels compute in full precision whatever the caller has set, and leave that as it was."""

import numpy as np
import pytest
from backend_names import opened

import kernelmatch as km
from kernelmatch.backends.torch_backend.settings import TorchSettings

pytestmark = pytest.mark.slow

X = np.full((128, 128), 1 + 2**-14, np.float32)  # TF32 and bfloat16 would round it to 1.
IDENTITY = np.eye(128, dtype=np.float32)


def result_of(backend, kernel, *arrays):
    return backend.to_host(backend.bind_arguments(kernel, [*map(backend.to_device, arrays)], {})())


def torch_state(torch):
    backends, dynamo = torch.backends, torch._dynamo.config
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    switches = backends.cuda.matmul, mkldnn.matmul, mkldnn.conv, cudnn.conv, cudnn.rnn
    return (
        [switch.fp32_precision for switch in switches],
        backends.cuda.matmul.allow_fp16_reduced_precision_reduction,
        [torch.is_autocast_enabled(kind) for kind in ("cpu", "cuda")],
        torch.get_default_dtype(),
        (dynamo.recompile_limit, dynamo.fail_on_recompile_limit_hit),
    )


@pytest.fixture
def torch():
    opened("torch")
    import torch
    import torch._dynamo

    yield torch
    torch.set_default_dtype(torch.float32)
    torch.set_float32_matmul_precision("highest")
    for switch in torch.backends, torch.backends.cuda.matmul, torch.backends.mkldnn.matmul:
        switch.fp32_precision = "none"
    torch.backends.cudnn.allow_tf32 = True  # PyTorch's default, which later tests start from.


def test_jax_keeps_float64_while_the_caller_has_it_off():
    backend = opened("jax")
    import jax

    tiny = np.full(3, 2.0**-40)
    with jax.enable_x64(False), jax.default_matmul_precision("bfloat16"):
        kernel = backend.numpy_compiler.compile(lambda x: (x + tiny) - 1, [tiny.dtype])
        np.testing.assert_array_equal(result_of(backend, kernel, 1 + tiny), 2 * tiny, strict=True)
        np.testing.assert_array_equal(result_of(backend, lambda a, b: a @ b, X, IDENTITY), X)
        assert jax.numpy.ones(1).dtype == np.float32
        assert jax.config.jax_default_matmul_precision == "bfloat16"


def test_apply_leaves_jax_as_it_found_it():
    opened("jax")
    import jax

    x = np.full(9, 1 + 2.0**-40)
    np.testing.assert_array_equal(km.apply(lambda x: x - 1, x, backend="jax"), x - 1)
    config = jax.config
    assert not config.jax_enable_x64
    assert (config.jax_default_matmul_precision, config.jax_default_device) == (None, None)


def test_torch_ignores_the_callers_reduced_precision(torch):
    backend = opened("torch")
    kernels = backend.numpy_compiler.compile(lambda a, b: a @ b, [X.dtype]), torch.matmul
    torch.set_float32_matmul_precision("medium")
    torch.set_default_dtype(torch.float16)
    with torch.autocast("cuda" if backend.device.is_gpu else "cpu"):
        before = torch_state(torch)
        for kernel in kernels:
            np.testing.assert_array_equal(result_of(backend, kernel, X, IDENTITY), X, strict=True)
        assert result_of(backend, lambda: torch.ones(1)).dtype == np.float32
        assert torch_state(torch) == before
    assert torch.get_float32_matmul_precision() == "medium"


@pytest.mark.parametrize("device_type", ["cpu", "cuda"])
def test_torchs_newer_switches_come_back_after_an_error(torch, device_type):
    torch.backends.fp32_precision = "tf32"
    before = torch_state(torch)
    with pytest.raises(ZeroDivisionError), TorchSettings(torch, device_type).applied():
        dnn = torch.backends.cudnn if device_type == "cuda" else torch.backends.mkldnn
        assert dnn.conv.fp32_precision == "ieee"
        assert not torch.backends.cuda.matmul.allow_tf32
        raise ZeroDivisionError
    assert torch_state(torch) == before
    torch.backends.fp32_precision = "ieee"
    assert torch.backends.cuda.matmul.fp32_precision == "ieee"


def test_torch_makes_arrays_in_numpys_default_dtype(torch):
    backend, x = opened("torch"), np.ones(7)
    kernel = backend.numpy_compiler.compile(lambda x: x * np.fft.fftfreq(len(x)), [x.dtype])
    np.testing.assert_allclose(result_of(backend, kernel, x), np.fft.fftfreq(7), rtol=1e-14)
    assert torch.get_default_dtype() == torch.float32


def test_cupy_works_on_the_default_stream_and_leaves_the_callers_current():
    backend, streams = opened("cupy"), []
    import cupy

    def doubled(x):
        streams.append(cupy.cuda.get_current_stream().ptr)
        return 2 * x

    with cupy.cuda.Stream(non_blocking=True) as own:
        np.testing.assert_array_equal(result_of(backend, doubled, X), 2 * X)
        assert cupy.cuda.get_current_stream().ptr == own.ptr
    assert streams == [0]


def test_a_buffer_made_in_inference_mode_serves_a_later_call(torch):
    backend = opened("torch")
    with torch.inference_mode():
        buffers = backend.empty(X.shape, X.dtype), backend.to_device(X)
    for buffer in buffers:
        backend.upload(buffer, IDENTITY)
        np.testing.assert_array_equal(backend.to_host(buffer), IDENTITY)
