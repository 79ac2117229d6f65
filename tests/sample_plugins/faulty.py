"""A plug-in with one small operation, and a kernel for each kind of fault in each library.

Each `On...` class launches one kernel, whose `fault` argument chooses what it does wrong.
"""

import threading
import time
from math import ceil

import numpy as np
from numpy.lib.stride_tricks import as_strided

import kernelmatch as km

THREADS = 256
KERNEL_FAULTS = [
    "right", "one_element", "border", "tail", "misplaced_nan", "imprecise", "unwritten",
    "accumulates", "overruns", "underruns", "overruns_input", "changes_input", "fails_at_1x1",
    "fails_on_negatives", "illegal_address", "endless",
]  # fmt: skip
FAULT_CODES = {name: code for code, name in enumerate(KERNEL_FAULTS)}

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
""".format(**FAULT_CODES)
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


def block_count(out, fault):
    """The kernel that overruns makes the classic mistake of launching one block too many."""
    needed = ceil(out.size / THREADS)
    return needed + 1 if fault == FAULT_CODES["overruns"] else needed


def scalar_arguments(out, fault):
    return np.int32(out.size), np.int32(out.shape[1]), np.int32(fault)


class OnNumpy:
    """Imitates the faults of a GPU kernel, with a timer thread in place of a second stream."""

    def __init__(self, device):
        pass

    def launch(self, out, x, fault):
        name, n = KERNEL_FAULTS[fault], out.size
        flat, values = out.reshape(-1), 3 * x.reshape(-1) + 1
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
                as_strided(flat, (block_count(out, fault) * THREADS,))[n:] = 1
            case "underruns":
                as_strided(flat, (2,), (-4,))[1] = 1
            case "overruns_input":
                as_strided(x.reshape(-1), (n + 1,))[n] = 1
            case "changes_input":
                x[0, 0] += 1
            case "fails_at_1x1" if n == 1:
                values[:] = 0
            case "fails_on_negatives":
                values[x.reshape(-1) < 0] = 1
            case "illegal_address":
                as_strided(flat, (2,), (1 << 46,))[1] = 1
            case "endless":
                time.sleep(60)
        flat[:] = values

    def clone(self, x):
        return x.copy()

    def launch_on_side_stream(self, out, x):
        threading.Timer(0.02, self.launch, (out, x, 0)).start()

    def synchronise(self):
        pass


class OnPyCuda:
    """Builds the faulty kernels with PyCUDA."""

    def __init__(self, device):
        from pycuda import driver
        from pycuda.compiler import SourceModule

        self.function = SourceModule(CUDA).get_function("triple")
        self.side_stream = driver.Stream(flags=1)  # Non-blocking.
        self.synchronise = driver.Context.synchronize

    def launch(self, out, x, fault, stream=None):
        shape = {"block": (THREADS, 1, 1), "grid": (block_count(out, fault), 1), "stream": stream}
        self.function(out.gpudata, x.gpudata, *scalar_arguments(out, fault), **shape)

    def clone(self, x):
        return x.copy()

    def launch_on_side_stream(self, out, x):
        self.launch(out, x, 0, self.side_stream)


class OnCuPy:
    """Builds the faulty kernels with CuPy."""

    def __init__(self, device):
        import cupy

        self.function = cupy.RawKernel(CUDA, "triple")
        self.side_stream = cupy.cuda.Stream(non_blocking=True)
        self.synchronise = cupy.cuda.runtime.deviceSynchronize

    def launch(self, out, x, fault):
        self.function(
            (block_count(out, fault),), (THREADS,), (out, x, *scalar_arguments(out, fault))
        )

    def clone(self, x):
        return x.copy()

    def launch_on_side_stream(self, out, x):
        with self.side_stream:
            self.launch(out, x, 0)


class OnPyOpenCL:
    """Builds the faulty kernels with PyOpenCL."""

    def __init__(self, device):
        import pyopencl as cl

        self.function = cl.Program(device.context, OPENCL).build().triple
        self.queue, self.side_stream = device.queue, cl.CommandQueue(device.context)
        self.synchronise, self.is_gpu = device.queue.finish, device.is_gpu

    def launch(self, out, x, fault, queue=None):
        items = (block_count(out, fault) * THREADS,)
        self.function(
            queue or self.queue, items, (THREADS,), out.data, x.data, *scalar_arguments(out, fault)
        )

    def clone(self, x):
        return x.copy()

    def launch_on_side_stream(self, out, x):
        if not self.is_gpu:
            self.delay_side_stream()
        self.launch(out, x, 0, self.side_stream)
        self.side_stream.flush()

    def delay_side_stream(self):
        """A busy CPU runs the two queues in any order, and the fault is then named as a race."""
        import pyopencl as cl

        gate = cl.UserEvent(self.side_stream.context)
        cl.enqueue_barrier(self.side_stream, wait_for=[gate])
        threading.Timer(0.02, gate.set_status, (cl.command_execution_status.COMPLETE,)).start()


def numba_body(out, x, n, width, fault, i):
    """The fault numbers are indices into KERNEL_FAULTS."""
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
    """Loops over the threads that a GPU would launch."""

    def __init__(self, device):
        import numba

        body = numba.njit(numba_body)

        @numba.njit
        def function(out, x, n, width, fault, items):
            for i in range(items):
                body(out, x, n, width, fault, i)

        self.function = function

    def launch(self, out, x, fault):
        self.function(
            out.ravel(), x.ravel(), *scalar_arguments(out, fault), block_count(out, fault) * THREADS
        )


class OnNumbaCuda:
    """Builds the faulty kernels with Numba CUDA."""

    def __init__(self, device):
        from cuda.bindings import driver
        from numba import cuda

        body = cuda.jit(device=True)(numba_body)

        @cuda.jit
        def function(out, x, n, width, fault):
            body(out, x, n, width, fault, cuda.grid(1))

        self.function, self.cuda, self.synchronise = function, cuda, cuda.synchronize
        self.side_stream = cuda.external_stream(int(driver.cuStreamCreate(1)[1]))  # Non-blocking.

    def launch(self, out, x, fault, stream=0):
        launch = self.function[block_count(out, fault), THREADS, stream]
        launch(out.reshape(out.size), x.reshape(x.size), *scalar_arguments(out, fault))

    def clone(self, x):
        return self.cuda.to_device(x.copy_to_host())

    def launch_on_side_stream(self, out, x):
        self.launch(out, x, 0, self.side_stream)


class OnTorch:
    """Runs CuPy's or NumPy's kernels on the tensors' memory, since PyTorch's own check bounds."""

    def __init__(self, device):
        self.is_gpu = device.is_gpu
        self.inner = (OnCuPy if device.is_gpu else OnNumpy)(device)
        self.synchronise = self.inner.synchronise

    def views(self, *tensors):
        if not self.is_gpu:
            return [tensor.numpy() for tensor in tensors]
        import cupy

        return [cupy.asarray(tensor) for tensor in tensors]

    def launch(self, out, x, fault):
        self.inner.launch(*self.views(out, x), fault)

    def clone(self, x):
        return x.clone()

    def launch_on_side_stream(self, out, x):
        self.inner.launch_on_side_stream(*self.views(out, x))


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
        library.launch(out, x, FAULT_CODES["one_element"] if len(calls) > 50 else 0)

    def synchronises(out, x):
        library.launch(out, x, 0)
        library.synchronise()

    if fault in FAULT_CODES:
        return lambda out, x: library.launch(out, x, FAULT_CODES[fault])
    return {
        "cached": cached,
        "wears_out": wears_out,
        "aside": library.launch_on_side_stream,
        "synchronises": synchronises,
    }[fault]


def declare(backend, fault):
    km.implementation(triple, backend=backend, name=fault)(
        lambda device: make_kernel(LIBRARIES[backend](device), fault)
    )


for backend_name in LIBRARIES:
    for fault_name in [*KERNEL_FAULTS[1:], "cached", "wears_out", "aside", "synchronises", "right"]:
        declare(backend_name, fault_name)
