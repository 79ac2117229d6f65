"""A plug-in with an operation of each call signature, and right and faulty kernels for each.

Every kernel is built from one primitive, `axpy(out, a, x, b, y)`: out = a * x + b * y. Each `On...`
class gives that in one library, with `aside=True` to run it on another stream or thread.
"""

import importlib
import threading
from math import ceil

import numpy as np

import kernelmatch as km

BODY = "if (i < n) out[i] = a * x[i] + b * y[i] + step * i;"
CUDA = f"""extern "C" __global__ void axpy(float *out, float a, float *x, float b, float *y,
float step, int n) {{ int i = blockIdx.x * blockDim.x + threadIdx.x; {BODY} }}"""
OPENCL = f"""__kernel void axpy(__global float *out, float a, __global float *x, float b,
__global float *y, float step, int n) {{ int i = get_global_id(0); {BODY} }}"""


def line(shape, rng):
    return 1 + rng.random(shape, np.float32)


def lines(shape, rng):
    return line(shape, rng), line(shape, rng)


ONE_AXIS = {"reference_size": 50_000, "rtol": 1e-6, "atol": 1e-6}


@km.operation(inputs=lines, **ONE_AXIS)
def both(x, y):
    return x + y, x - y


@km.operation(inputs=lines, updates="y", **ONE_AXIS)
def add_to(y, x, gain=2.0):
    y += np.float32(gain) * x


@km.operation(inputs=lines, updates="y", **ONE_AXIS)
def add_and_tell(y, x):
    before = y.copy()
    y += x
    return before


@km.operation(inputs=line, **ONE_AXIS)
def triple(x):
    return 3 * x


@km.operation(inputs=line, **ONE_AXIS)
def same(x):
    return x.copy()


@km.operation(inputs=line, **ONE_AXIS)
def first(x):
    return 2 * x[0]


@km.operation(inputs=line, **ONE_AXIS)
def multiples(x):
    return 2 * x[0], 3 * x[0]


@km.operation(axes="n", **ONE_AXIS)
def ramp(n, step=0.5):
    return np.float32(step) * np.arange(n, dtype=np.float32)


def scalar_arguments(out, a, b, step, n):
    return np.float32(a), np.float32(b), np.float32(step), np.int32(out.size if n is None else n)


class OnNumpy:
    """Gives the sample implementations their arrays and kernels in NumPy."""

    def __init__(self, device):
        self.zeros, self.empty = np.zeros, np.empty

    def axpy(self, out, a, x, b, y, step=0, n=None, aside=False):
        a, b, step, n = scalar_arguments(out, a, b, step, n)
        out[...] = out  # A number in place of an array must raise, as it would in real code.
        flat = np.lib.stride_tricks.as_strided(out, (n,), (4,))
        values = a * np.resize(x, n) + b * np.resize(y, n) + step * np.arange(n, dtype="f4")
        if aside:
            threading.Timer(0.02, np.copyto, (flat, values)).start()
        else:
            flat[:] = values

    def get(self, array):
        return array.copy()


class OnPyOpenCL:
    """Gives the sample implementations their arrays and kernels in PyOpenCL."""

    def __init__(self, device):
        import pyopencl as cl
        import pyopencl.array

        self.function = cl.Program(device.context, OPENCL).build().axpy
        self.queue, self.aside = device.queue, pyopencl.CommandQueue(device.context)
        self.zeros = lambda *args: cl.array.zeros(self.queue, *args)
        self.empty = lambda *args: cl.array.empty(self.queue, *args)

    def axpy(self, out, a, x, b, y, step=0, n=None, aside=False):
        a, b, step, n = scalar_arguments(out, a, b, step, n)
        queue = self.aside if aside else self.queue
        self.function(queue, (max(1, int(n)),), None, out.data, a, x.data, b, y.data, step, n)
        queue.flush()

    def get(self, array):
        return array.get()


class OnPyCuda(OnPyOpenCL):
    """Gives the sample implementations their arrays and kernels in PyCUDA."""

    def __init__(self, device):
        from pycuda import driver, gpuarray
        from pycuda.compiler import SourceModule

        self.function = SourceModule(CUDA).get_function("axpy")
        self.zeros, self.empty, self.aside = gpuarray.zeros, gpuarray.empty, driver.Stream(flags=1)

    def axpy(self, out, a, x, b, y, step=0, n=None, aside=False):
        a, b, step, n = scalar_arguments(out, a, b, step, n)
        shape = {"block": (256, 1, 1), "grid": (ceil((n + 1) / 256), 1)}
        self.function(out, a, x, b, y, step, n, stream=self.aside if aside else None, **shape)


class OnCuPy(OnPyOpenCL):
    """Gives the sample implementations their arrays and kernels in CuPy."""

    def __init__(self, device):
        import cupy

        self.function, self.zeros, self.empty = cupy.RawKernel(CUDA, "axpy"), cupy.zeros, cupy.empty
        self.streams = cupy.cuda.Stream.null, cupy.cuda.Stream(non_blocking=True)

    def axpy(self, out, a, x, b, y, step=0, n=None, aside=False):
        a, b, step, n = scalar_arguments(out, a, b, step, n)
        with self.streams[1 if aside else 0]:
            self.function((ceil((n + 1) / 256),), (256,), (out, a, x, b, y, step, n))


class OnNumbaCuda:
    """Gives the sample implementations their arrays and kernels in Numba CUDA."""

    def __init__(self, device):
        from cuda.bindings import driver
        from numba import cuda

        @cuda.jit
        def function(out, a, x, b, y, step, n):
            i = cuda.grid(1)
            if i < n:
                out[i] = a * x[i] + b * y[i] + step * np.float32(i)

        self.function, self.empty, self.cuda = function, cuda.device_array, cuda
        self.zeros = lambda *args: cuda.to_device(np.zeros(*args))
        self.aside = cuda.external_stream(int(driver.cuStreamCreate(1)[1]))

    def axpy(self, out, a, x, b, y, step=0, n=None, aside=False):
        a, b, step, n = scalar_arguments(out, a, b, step, n)
        if not out.shape:
            view = {**out.__cuda_array_interface__, "shape": (1,), "strides": None}
            out = self.cuda.from_cuda_array_interface(view, owner=out, sync=False)
        launch = self.function[ceil((n + 1) / 256), 256, self.aside if aside else 0]
        launch(out, a, x, b, y, step, n)

    def get(self, array):
        return array.copy_to_host()


class OnTorch:
    """Runs a Triton kernel on a GPU, and NumPy's on the tensors' memory on a CPU."""

    def __init__(self, device):
        import torch

        self.torch, self.device_type = torch, "cuda" if device.is_gpu else "cpu"
        if device.is_gpu:
            self.function = triton_axpy()
            self.streams = torch.cuda.default_stream(), torch.cuda.Stream()

    def empty(self, shape, dtype):
        return self.torch.empty(
            shape, dtype=getattr(self.torch, np.dtype(dtype).name), device=self.device_type
        )

    def zeros(self, shape, dtype):
        return self.empty(shape, dtype).zero_()

    def axpy(self, out, a, x, b, y, step=0, n=None, aside=False):
        n = out.numel() if n is None else n
        if self.device_type == "cpu":
            views = (tensor.numpy() for tensor in (out, x, y))
            OnNumpy(None).axpy(next(views), a, next(views), b, next(views), step, n, aside)
            return
        with self.torch.cuda.stream(self.streams[1 if aside else 0]):
            self.function[(ceil((n + 1) / 256),)](out, float(a), x, float(b), y, float(step), n)

    def get(self, array):
        return array.cpu().numpy().copy()


def triton_axpy():
    global tl  # Triton looks a kernel's names up among the globals.
    import triton
    import triton.language as tl

    @triton.jit(do_not_specialize=["n"])
    def axpy(out, a, x, b, y, step, n):
        i = tl.program_id(0) * 256 + tl.arange(0, 256)
        values = a * tl.load(x + i, mask=i < n) + b * tl.load(y + i, mask=i < n) + step * i
        tl.store(out + i, values, mask=i < n)

    return axpy


LIBRARIES = {
    "numpy": OnNumpy,
    "pyopencl": OnPyOpenCL,
    "pycuda": OnPyCuda,
    "cupy": OnCuPy,
    "numba-cuda": OnNumbaCuda,
    "torch": OnTorch,
}


def kernels(lib):
    """Return the kernels by operation and name. Those named `returns...` have returns=True."""
    kept = {}

    def new(a, x, b=0, y=None, shape=None, **options):
        out = lib.empty(x.shape if shape is None else shape, np.dtype("f4"))
        lib.axpy(out, a, x, b, x if y is None else y, **options)
        return out

    def fill_both(out, x, y, second=-1, n=None):
        lib.axpy(out[0], 1, x, 1, y)
        lib.axpy(out[1], 1, x, second, y, n=n)

    def stale(x):
        return kept.setdefault(id(x), (x, new(1, x)))[1]

    def reused(x):
        out = kept.setdefault(x.shape, lib.empty(x.shape, np.dtype("f4")))
        lib.axpy(out, 3, x, 0, x)
        return out

    def fill_ramp(out, n, step):
        lib.axpy(out, 0, zeros := lib.zeros(out.shape, "f4"), 0, zeros, step)

    def fill_multiples(out, x):
        twice, thrice = out
        lib.axpy(twice, 2, x, 0, x)
        lib.axpy(thrice, 3, x, 0, x)

    def only_multiples_of_16(out, x):
        if len(x) % 16:
            raise km.Unsupported("needs a multiple of 16")
        lib.axpy(out, 3, x, 0, x)

    def add_and_keep(out, y, x):
        lib.axpy(out, 1, y, 0, y)
        lib.axpy(y, 1, y, 1, x)

    def head(x):
        return lib.get(x)[0]

    return {
        "both": {
            "right": fill_both,
            "returns": lambda x, y: (new(1, x, 1, y), new(1, x, -1, y)),
            "second_wrong": lambda out, x, y: fill_both(out, x, y, second=-2),
            "second_short": lambda out, x, y: fill_both(out, x, y, n=len(x) - 1),
            "second_overruns": lambda out, x, y: fill_both(out, x, y, n=len(x) + 3),
            "second_cached": lambda out, x, y: (
                lib.axpy(out[0], 1, x, 1, y),
                lib.axpy(out[1], 1, stale(x), -1, stale(y)),
            ),
            "returns_one": lambda x, y: new(1, x, 1, y),
        },
        "add_to": {
            "right": lambda y, x, gain: lib.axpy(y, 1, y, gain, x),
            "rebinds": lambda y, x, gain: new(1, y, gain, x),
            "overruns": lambda y, x, gain: lib.axpy(y, 1, y, gain, x, n=len(y) + 3),
            "changes_x": lambda y, x, gain: (lib.axpy(y, 1, y, gain, x), lib.axpy(x, 2, x, 0, x)),
            "cached": lambda y, x, gain: lib.axpy(y, 1, y, gain, stale(x)),
            "ignores_gain": lambda y, x, gain: lib.axpy(y, 1, y, 2, x),
            "aside": lambda y, x, gain: lib.axpy(y, 1, y, gain, x, aside=True),
        },
        "add_and_tell": {
            "right": add_and_keep,
            "returns": lambda y, x: (new(1, y), lib.axpy(y, 1, y, 1, x))[0],
            "forgets_y": lambda out, y, x: lib.axpy(out, 1, y, 0, y),
        },
        "triple": {
            "returns": lambda x: new(3, x),
            "only_multiples_of_16": only_multiples_of_16,
            "forgets_to_declare": lambda out, x: new(3, x),
            "returns_short": lambda x: new(3, x, n=len(x) - 1),
            "returns_longer": lambda x: lib.zeros((len(x) + 1,), "f4"),
            "returns_doubles": lambda x: lib.zeros(x.shape, "f8"),
            "returns_reused": reused,
            "returns_cached": lambda x: new(3, stale(x)),
            "returns_lazily": lambda x: (new(3, x) for _ in "1"),
            "returns_aside": lambda x: new(3, x, aside=True),
        },
        "same": {"returns": lambda x: new(1, x), "returns_its_input": lambda x: x},
        "first": {
            "right": lambda out, x: lib.axpy(out, 2, x, 0, x),
            "returns": lambda x: new(2, x, shape=(1,)),
            "returns_a_number": lambda x: float(2 * head(x)),
            "returns_another": lambda x: float(3 * head(x)),
        },
        "multiples": {
            "right": fill_multiples,
            "returns": lambda x: (new(2, x, shape=(1,)), 3 * head(x)),
            "returns_swapped": lambda x: (3 * head(x), 2 * head(x)),
        },
        "ramp": {
            "right": fill_ramp,
            "returns": lambda n, step: new(0, lib.zeros((n,), "f4"), step=step),
            "ignores_step": lambda out, n, step: fill_ramp(out, n, 0.5),
        },
    }


def declare(backend, operation, name):
    km.implementation(operation, backend=backend, name=name, returns=name.startswith("returns"))(
        lambda device: kernels(LIBRARIES[backend](device))[operation][name]
    )


for backend_name in LIBRARIES:
    for operation_name, kernels_by_name in kernels(None).items():
        for kernel_name in kernels_by_name:
            declare(backend_name, operation_name, kernel_name)


def jax_kernels(jax):
    """Return JAX's kernels, which all have returns=True except for `fills_out`."""
    kept, jit = {}, jax.jit if jax else lambda function, **options: function
    return {
        "both": {"right": jit(lambda x, y: (x + y, x - y)), "one": lambda x, y: x + y},
        "add_to": {
            "right": jit(lambda y, x, gain: y + gain * x),
            "donates": jit(lambda y, x, gain: y + gain * x, donate_argnums=0),
            "returns_nothing": lambda y, x, gain: None,
            "unchanged": lambda y, x, gain: y,
            "ignores_gain": lambda y, x, gain: y + 2 * x,
        },
        "add_and_tell": {
            "right": lambda y, x: (y.copy(), y + x),
            "forgets_y": lambda y, x: y.copy(),
            "swapped": lambda y, x: (y + x, y.copy()),
        },
        "triple": {
            "right": lambda x: 3 * x,
            "doubles": lambda x: 3 * x.astype("f8"),
            "on_the_host": lambda x: 3 * np.asarray(x),
            "cached": lambda x: 3 * kept.setdefault(x.shape, x),
            "fills_out": lambda out, x: 3 * x,
        },
        "same": {"right": lambda x: x.copy(), "its_input": lambda x: x},
        "first": {"right": lambda x: 2 * x[0]},
        "multiples": {"right": lambda x: (2 * x[0], float(3 * x[0]))},
        "ramp": {"right": lambda n, step: step * jax.numpy.arange(n, dtype="f4")},
    }


def declare_for_jax(operation, name):
    km.implementation(operation, backend="jax", name=name, returns=name != "fills_out")(
        lambda device: jax_kernels(importlib.import_module("jax"))[operation][name]
    )


for operation_name, kernels_by_name in jax_kernels(None).items():
    for kernel_name in kernels_by_name:
        declare_for_jax(operation_name, kernel_name)
