"""One small operation, with a kernel for each kind of fault in each library."""

import threading
import time
from math import ceil

import numpy as np

import kernelmatch as km

THREADS = 256
IN_KERNEL = [
    "right", "one_element", "border", "tail", "misplaced_nan", "imprecise", "unwritten",
    "accumulates", "overruns", "underruns", "overruns_input", "changes_input", "fails_at_1x1",
    "fails_on_negatives", "illegal_address", "endless",
]  # fmt: skip
CODES = {name: code for code, name in enumerate(IN_KERNEL)}

# "Endless" is a minute or so, in case the harness fails to stop it.
BODY = """
    if (i >= n && fault != {overruns}) return;
    float v = 3 * x[i] + 1;
    if (fault == {one_element} && i == n / 2) v += 1;
    if (fault == {border} && i % width == 0) v = 0;
    if (fault == {tail} && i >= n / 4 * 4) v = 0;
    if (fault == {misplaced_nan} && i == n / 2) v = log(-v);
    if (fault == {imprecise}) v *= 1.000004f;
    if (fault == {unwritten} && i == n - 1) return;
    if (fault == {accumulates}) v += out[i];
    if (fault == {underruns} && i == 0) out[-1] = v;
    if (fault == {overruns_input} && i == 0) x[n] = v;
    if (fault == {changes_input} && i == 0) x[0] = v;
    if (fault == {fails_at_1x1} && n == 1) v = 0;
    if (fault == {fails_on_negatives} && x[i] < 0) v = 1;
    if (fault == {illegal_address}) out[(long long)(i + 1) << 44] = v;
    if (fault == {endless} && i == 0)
        for (long long k = 0; k < 10000000000; ++k) v = v * 0.5f + 1;
    out[i] = v;
""".format(**CODES)
CUDA = f"""extern "C" __global__ void triple(float *out, float *x, int n, int width, int fault)
{{ int i = blockIdx.x * blockDim.x + threadIdx.x; {BODY} }}"""
OPENCL = f"""__kernel void triple(__global float *out, __global float *x, int n, int width,
int fault) {{ int i = get_global_id(0); {BODY.replace("long long", "long")} }}"""


@km.operation(
    inputs=lambda shape, rng: rng.random(shape, np.float32),
    rtol=1e-6,
    edge_cases={"negatives": lambda shape, rng: -1 - rng.random(shape, np.float32)},
    reference_size=(512, 512),
)
def triple(x):
    return (3 * x.astype(float) + 1).astype(np.float32)


def blocks(out, fault):
    """The classic mistake is one block too many."""
    return ceil(out.size / THREADS) + (fault == CODES["overruns"])


def scalars(out, fault):
    return np.int32(out.size), np.int32(out.shape[1]), np.int32(fault)


class OnNumpy:
    def __init__(self, device):
        pass

    def launch(self, out, x, fault):
        name, n = IN_KERNEL[fault], out.size
        flat, values = out.reshape(-1), 3 * x.reshape(-1) + 1
        beyond = np.lib.stride_tricks.as_strided
        match name:
            case "one_element":
                values[n // 2] += 1
            case "border":
                values[:: out.shape[1]] = 0
            case "tail":
                values[n // 4 * 4 :] = 0
            case "misplaced_nan":
                values[n // 2] = np.nan
            case "imprecise":
                values *= 1.000004
            case "unwritten":
                flat, values = flat[:-1], values[:-1]
            case "accumulates":
                values += flat
            case "overruns":
                beyond(flat, (blocks(out, fault) * THREADS,))[n:] = 1
            case "underruns":
                beyond(flat, (2,), (-4,))[1] = 1
            case "overruns_input":
                beyond(x.reshape(-1), (n + 1,))[n] = 1
            case "changes_input":
                x[0, 0] += 1
            case "fails_at_1x1" if n == 1:
                values[:] = 0
            case "fails_on_negatives":
                values[x.reshape(-1) < 0] = 1
            case "illegal_address":
                beyond(flat, (2,), (1 << 46,))[1] = 1
            case "endless":
                time.sleep(60)
        flat[:] = values

    def clone(self, x):
        return x.copy()

    def launch_aside(self, out, x):
        threading.Timer(0.02, self.launch, (out, x, 0)).start()

    def synchronise(self):
        pass


class OnPyCuda:
    def __init__(self, device):
        from pycuda import driver
        from pycuda.compiler import SourceModule

        self.function = SourceModule(CUDA).get_function("triple")
        self.aside = driver.Stream(flags=1)  # Non-blocking.
        self.synchronise = driver.Context.synchronize

    def launch(self, out, x, fault, stream=None):
        shape = {"block": (THREADS, 1, 1), "grid": (blocks(out, fault), 1), "stream": stream}
        self.function(out.gpudata, x.gpudata, *scalars(out, fault), **shape)

    def clone(self, x):
        return x.copy()

    def launch_aside(self, out, x):
        self.launch(out, x, 0, self.aside)


class OnCuPy:
    def __init__(self, device):
        import cupy

        self.function = cupy.RawKernel(CUDA, "triple")
        self.aside = cupy.cuda.Stream(non_blocking=True)
        self.synchronise = cupy.cuda.runtime.deviceSynchronize

    def launch(self, out, x, fault):
        self.function((blocks(out, fault),), (THREADS,), (out, x, *scalars(out, fault)))

    def clone(self, x):
        return x.copy()

    def launch_aside(self, out, x):
        with self.aside:
            self.launch(out, x, 0)


class OnPyOpenCL:
    def __init__(self, device):
        import pyopencl as cl

        self.function = cl.Program(device.context, OPENCL).build().triple
        self.queue, self.aside = device.queue, cl.CommandQueue(device.context)
        self.synchronise, self.is_gpu = device.queue.finish, device.is_gpu

    def launch(self, out, x, fault, queue=None):
        items = (blocks(out, fault) * THREADS,)
        self.function(
            queue or self.queue, items, (THREADS,), out.data, x.data, *scalars(out, fault)
        )

    def clone(self, x):
        return x.copy()

    def launch_aside(self, out, x):
        if not self.is_gpu:
            self.delay_aside()
        self.launch(out, x, 0, self.aside)
        self.aside.flush()

    def delay_aside(self):
        """A busy CPU runs the two queues in any order, and the fault is then named as a race."""
        import pyopencl as cl

        gate = cl.UserEvent(self.aside.context)
        cl.enqueue_barrier(self.aside, wait_for=[gate])
        threading.Timer(0.02, gate.set_status, (cl.command_execution_status.COMPLETE,)).start()


def numba_body(out, x, n, width, fault, i):
    """The numbers are the places in IN_KERNEL."""
    if i >= n and fault != 8:
        return
    v = np.float32(3) * x[i] + np.float32(1)
    if fault == 1 and i == n // 2:
        v += np.float32(1)
    if (fault == 2 and i % width == 0) or (fault == 3 and i >= n // 4 * 4):
        v = np.float32(0)
    if fault == 4 and i == n // 2:
        v = np.float32(np.nan)
    if fault == 5:
        v *= np.float32(1.000004)
    if fault == 6 and i == n - 1:
        return
    if fault == 7:
        v += out[i]
    if fault == 9 and i == 0:
        out[-n - 1] = v  # Negative indices wrap once.
    if fault == 10 and i == 0:
        x[n] = v
    if fault == 11 and i == 0:
        x[0] = v
    if fault == 12 and n == 1:
        v = np.float32(0)
    if fault == 13 and x[i] < 0:
        v = np.float32(1)
    if fault == 14:
        out[(i + 1) << 44] = v
    if fault == 15 and i == 0:
        for _ in range(10_000_000_000):
            v = v * np.float32(0.5) + np.float32(1)
    out[i] = v


class OnNumbaCpu(OnNumpy):
    def __init__(self, device):
        import numba

        body = numba.njit(numba_body)

        @numba.njit
        def function(out, x, n, width, fault, items):
            for i in range(items):
                body(out, x, n, width, fault, i)

        self.function = function

    def launch(self, out, x, fault):
        self.function(out.ravel(), x.ravel(), *scalars(out, fault), blocks(out, fault) * THREADS)


class OnNumbaCuda:
    def __init__(self, device):
        from cuda.bindings import driver
        from numba import cuda

        body = cuda.jit(device=True)(numba_body)

        @cuda.jit
        def function(out, x, n, width, fault):
            body(out, x, n, width, fault, cuda.grid(1))

        self.function, self.cuda, self.synchronise = function, cuda, cuda.synchronize
        self.aside = cuda.external_stream(int(driver.cuStreamCreate(1)[1]))  # Non-blocking.

    def launch(self, out, x, fault, stream=0):
        launch = self.function[blocks(out, fault), THREADS, stream]
        launch(out.reshape(out.size), x.reshape(x.size), *scalars(out, fault))

    def clone(self, x):
        return self.cuda.to_device(x.copy_to_host())

    def launch_aside(self, out, x):
        self.launch(out, x, 0, self.aside)


class OnTorch:
    """Another library's faulty kernels, in the tensors' memory: PyTorch's own check bounds."""

    def __init__(self, device):
        import torch

        self.torch, self.is_gpu = torch, device.is_gpu
        self.inner = (OnCuPy if device.is_gpu else OnNumpy)(device)
        self.synchronise = self.inner.synchronise

    def lent(self, *tensors):
        convert = __import__("cupy").asarray if self.is_gpu else self.torch.Tensor.numpy
        return map(convert, tensors)

    def launch(self, out, x, fault):
        self.inner.launch(*self.lent(out, x), fault)

    def clone(self, x):
        return x.clone()

    def launch_aside(self, out, x):
        self.inner.launch_aside(*self.lent(out, x))


LIBRARIES = {
    "numpy": OnNumpy,
    "numba-cpu": OnNumbaCpu,
    "opencv": OnNumpy,
    "pycuda": OnPyCuda,
    "pyopencl": OnPyOpenCL,
    "cupy": OnCuPy,
    "numba-cuda": OnNumbaCuda,
    "torch": OnTorch,
}


def make_kernel(library, fault):
    calls, seen = [], {}

    def cached(out, x):
        if id(x) not in seen:
            seen[id(x)] = x, library.clone(x)
        library.launch(out, seen[id(x)][1], 0)

    def wears_out(out, x):
        calls.append(None)
        library.launch(out, x, CODES["one_element"] if len(calls) > 50 else 0)

    def synchronises(out, x):
        library.launch(out, x, 0)
        library.synchronise()

    if fault in CODES:
        return lambda out, x: library.launch(out, x, CODES[fault])
    return {
        "cached": cached,
        "wears_out": wears_out,
        "aside": library.launch_aside,
        "synchronises": synchronises,
    }[fault]


def declare(backend, fault):
    km.implementation(triple, backend=backend, name=fault)(
        lambda device: make_kernel(LIBRARIES[backend](device), fault)
    )


for each_backend in LIBRARIES:
    for each_fault in [*IN_KERNEL[1:], "cached", "wears_out", "aside", "synchronises", "right"]:
        declare(each_backend, each_fault)
