"""Proof that a backend works: a kernel compiled, launched and checked. An import proves nothing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from kernelmatch.backends.base import Backend
from kernelmatch.backends.diagnosis import explain_failure
from kernelmatch.model.definitions import Device

_COUNT = 64


def prove(backend: Backend) -> None:
    """Raises UnavailableError. It can also crash, so it belongs in a worker."""
    name = backend.record.name
    values = np.arange(_COUNT, dtype=np.float32)
    try:
        out = backend.to_device(np.zeros_like(values))
        _DOUBLERS[name](backend.device, out, backend.to_device(values))
        backend.wait()
        doubled = backend.to_host(out)
    except Exception as error:
        raise explain_failure(name, f"{type(error).__name__}: {error}") from error
    if not np.array_equal(doubled, 2 * values):
        raise explain_failure(name, "a test kernel gave a wrong result")


def _numpy(device: Device, out: Any, x: Any) -> None:
    np.add(x, x, out=out)


def _numba_cpu(device: Device, out: Any, x: Any) -> None:
    import numba

    def double(out: Any, x: Any) -> None:
        for i in range(x.size):
            out[i] = x[i] + x[i]

    numba.njit(double)(out, x)


def _opencv(device: Device, out: Any, x: Any) -> None:
    import cv2

    out[:] = cv2.add(x, x).ravel()


def _pycuda(device: Device, out: Any, x: Any) -> None:
    from pycuda.compiler import SourceModule

    source = "__global__ void twice(float *o, float *x) { o[threadIdx.x] = 2 * x[threadIdx.x]; }"
    SourceModule(source).get_function("twice")(out, x, block=(_COUNT, 1, 1))


def _pyopencl(device: Device, out: Any, x: Any) -> None:
    import pyopencl as cl

    source = """__kernel void twice(__global float *o, __global float *x)
                { o[get_global_id(0)] = 2 * x[get_global_id(0)]; }"""
    program = cl.Program(device.context, source).build()
    program.twice(device.queue, (_COUNT,), None, out.data, x.data)


def _cupy(device: Device, out: Any, x: Any) -> None:
    import cupy

    cupy.ElementwiseKernel("float32 x", "float32 o", "o = 2 * x", "twice")(x, out)


def _numba_cuda(device: Device, out: Any, x: Any) -> None:
    from numba import cuda

    def double(out: Any, x: Any) -> None:
        i = cuda.grid(1)
        out[i] = x[i] + x[i]

    cuda.jit(double)[1, _COUNT](out, x)


_DOUBLERS: dict[str, Callable[[Device, Any, Any], None]] = {
    "numpy": _numpy,
    "numba-cpu": _numba_cpu,
    "opencv": _opencv,
    "pycuda": _pycuda,
    "pyopencl": _pyopencl,
    "cupy": _cupy,
    "numba-cuda": _numba_cuda,
}
