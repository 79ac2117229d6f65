"""Each check on CUDA kernels fails for a kernel that has the fault that it looks for."""

import numpy as np
import pytest
from cuda_dry_run import H100, SMALL_CARD, KernelError, dry_run

import kernelmatch as km

HALVE = """extern "C" __global__ void halve(float *out, const float *x, size_t n) {
    size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
    if (i < n) out[i] = x[i] * 0.5f;
}"""
WITH_FLOAT64 = HALVE.replace("0.5f", "0.51")
BOUNDED = HALVE.replace("void", "void __launch_bounds__(128)")
WITH_TILE = HALVE.replace(
    "if (i < n)", "__shared__ float t[BYTES / 4]; t[i] = x[i]; __syncthreads(); out[0] = t[n];"
)
REGISTER_HOG = """extern "C" __global__ void halve(float *out, const volatile float *x, size_t n) {
    float kept[100];
    _Pragma("unroll") for (int k = 0; k < 100; ++k) kept[k] = x[k];
    _Pragma("unroll") for (int k = 99; k >= 0; --k) ((volatile float *)out)[k] = kept[k];
}"""


@km.operation(inputs=lambda shape, rng: rng.random(shape, np.float32))
def halve(x):
    return x / 2


def check(backend, build, card=SMALL_CARD):
    return dry_run(halve, km.implementation(halve, backend=backend, name="t")(build), card)


def with_pycuda(source, name, size, grid, threads, shared, opt_in):
    from pycuda import compiler, driver

    function = compiler.SourceModule(source).get_function(name)
    if opt_in:
        function.set_attribute(driver.function_attribute.MAX_DYNAMIC_SHARED_SIZE_BYTES, opt_in)
    return lambda out, x: function(out, x, *size, block=(threads, 1, 1), grid=grid, shared=shared)


def with_cupy(source, name, size, grid, threads, shared, opt_in):
    import cupy

    function = cupy.RawKernel(source, name)
    if opt_in:
        function.max_dynamic_shared_size_bytes = opt_in
    return lambda out, x: function(grid, (threads,), (out, x, *size), shared_mem=shared)


def check_c(backend, card=SMALL_CARD, **changes):
    right = {"source": HALVE, "name": "halve", "size": [np.uint64(1)], "grid": (1, 1)}
    settings = {**right, "threads": 256, "shared": 0, "opt_in": 0, **changes}
    build = {"pycuda": with_pycuda, "cupy": with_cupy}[backend]
    return check(backend, lambda device: build(**settings), card)


@pytest.mark.parametrize("backend", ["pycuda", "cupy"])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"source": HALVE.replace("x[i]", "y[i]")}, '"y" is undefined'),
        ({"source": HALVE.replace("size_t i", 'asm("bogus;"); size_t i')}, "does not assemble"),
        ({"name": "half"}, "no function half, only halve"),
        ({"size": []}, r"is given \(int64, int64\)"),
        ({"size": [np.int32(1)]}, r"is given \(int64, int64, int32\)"),
        ({"size": [np.float64(1)]}, r"is given \(int64, int64, float64\)"),
        ({"grid": (0, 1)}, "cannot have a grid"),
        ({"grid": (1, 65536)}, "cannot have a grid"),
        ({"threads": 2048}, "cannot have a block"),
        ({"source": BOUNDED}, "allows 128 threads"),
        ({"source": REGISTER_HOG, "threads": 1024}, "registers"),
        ({"shared": 50_000}, "dynamic shared memory, not 50000"),
        ({"shared": 50_000, "opt_in": 50_000}, "the card has 49152"),
        ({"source": WITH_TILE.replace("BYTES", "40000"), "shared": 10_000}, "not 10000"),
        ({"source": WITH_TILE.replace("BYTES", "50000")}, "too much shared data"),
        ({"source": f"// no double here\n{WITH_FLOAT64}"}, "float64 arithmetic"),
    ],
)
def test_a_fault_in_cuda_c_is_named(backend, changes, message):
    with pytest.raises(KernelError, match=message):
        check_c(backend, **changes)


@pytest.mark.parametrize("backend", ["pycuda", "cupy"])
def test_what_is_legal_passes(backend):
    assert check_c(backend, H100, shared=50_000, opt_in=50_000).launches
    assert check_c(backend, source=HALVE.replace("0.5f", "(double)0.51")).launches


def test_only_pycuda_adds_extern_c():
    mangled = HALVE.replace('extern "C" ', "")
    assert check_c("pycuda", source=mangled).launches
    with pytest.raises(KernelError, match="no function halve"):
        check_c("cupy", source=mangled)


def test_pycuda_refuses_a_bare_number():
    with pytest.raises(KernelError, match="refuses int"):
        check_c("pycuda", size=[1])


@pytest.mark.parametrize(
    ("codes", "message"), [("PPi", "is given"), ("PP", "prepared for 2"), ("PNN", "do not fit")]
)
def test_a_prepared_call_must_match(codes, message):
    def build(device):
        from pycuda.compiler import SourceModule

        call = SourceModule(HALVE).get_function("halve").prepare(codes).prepared_call
        return lambda out, x: call((1, 1), (32, 1, 1), out.gpudata, x.gpudata, x.size)

    with pytest.raises(KernelError, match=message):
        check("pycuda", build)


@pytest.mark.parametrize(
    ("inputs", "body", "message"),
    [
        ("float32 x", "out = y", '"y" is undefined'),
        ("float32 x", "x = 0", "modifiable"),
        ("T x", "out = x * 0.51", "float64 arithmetic"),
        ("int32 x", "out = x", "takes x as int32"),
        ("float32 x, float32 y", "out = x", "takes 3 arguments"),
    ],
)
def test_a_fault_in_an_elementwise_kernel_is_named(inputs, body, message):
    def build(device):
        import cupy

        kernel = cupy.ElementwiseKernel(inputs, "float32 out", body)
        return lambda out, x: kernel(x, out)

    with pytest.raises(KernelError, match=message):
        check("cupy", build)


def test_a_reduction_kernel_is_compiled():
    def build(device):
        import cupy

        total = cupy.ReductionKernel("T x", "T y", "x", "a + c", "y = a", "0", "total")
        return lambda out, x: total(x)

    with pytest.raises(KernelError, match='"c" is undefined'):
        check("cupy", build)


def check_numba(factor, signature=None, threads=32, shared=0):
    def build(device):
        from numba import cuda

        @cuda.jit(signature, launch_bounds=64)
        def scale(out, x):
            out[0, 0] = x[0, 0] * factor

        return lambda out, x: scale[1, threads, 0, shared](out, x)

    return check("numba-cuda", build)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"factor": 0.51}, "float64 arithmetic"),
        ({"signature": "void(float32[:, :], int16[:, ::1])"}, "but is given"),
        ({"threads": 128}, "allows 64 threads"),
        ({"shared": 50_000}, "dynamic shared memory"),
    ],
)
def test_a_fault_in_a_numba_kernel_is_named(changes, message):
    with pytest.raises(KernelError, match=message):
        check_numba(**{"factor": np.float32(0.51), **changes})


def test_a_numba_kernel_is_typed():
    assert check_numba(np.float32(0.51)).launches
    with pytest.raises(Exception, match="No implementation of function"):
        check_numba(None)
