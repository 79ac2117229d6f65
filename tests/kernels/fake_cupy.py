"""A fake CuPy that really compiles its kernels and checks each launch, but runs nothing.

Arrays are NumPy's, and NumPy answers library calls, so that later kernels get the right types.
"""

import json
import sys
import warnings
from functools import partial
from types import SimpleNamespace

import cupy
import numpy as np
from cuda.bindings import nvrtc
from cuda_compilers import function_in, nvrtc_ptx, ptx_type, require

_OPTIONS = ("-ftz=true", "--std=c++17", f"-I{cupy._core.core._get_header_dir_path()}")
_CUPY_HEADERS = "".join(
    f"#include <cupy/{name}>\n"
    for name in ("complex.cuh", "carray.cuh", "atomics.cuh", "math_constants.h")
)
_c_type = cupy._core._kernel._get_typename


def to_device(array):
    return array.copy()


def _compile(session, source, options=()):
    require(isinstance(options, tuple), "CuPy takes options as a tuple")
    all_options = *cupy._core.core._get_cccl_include_options(), *options, *_OPTIONS
    return session.load_c(nvrtc_ptx(source, all_options, session.card.architecture), source)


class RawFunction:
    """A fake raw kernel, which checks its arguments against the compiled PTX."""

    def __init__(self, session, entry):
        self._session, self._entry = session, entry

    def __call__(self, grid, block, args, *, shared_mem=0, stream=None):
        require(stream is None, "work goes on the default stream")
        require(type(grid) is type(block) is tuple, "CuPy takes the grid and the block as tuples")
        # An array goes as its address, and a Python number as int64 or float64.
        dtypes = [np.intp if isinstance(a, np.ndarray) else np.asarray(a).dtype for a in args]
        self._entry.check_arguments([ptx_type(np.dtype(dtype)) for dtype in dtypes])
        self._session.launch(self._entry, grid, block, shared_mem)

    max_dynamic_shared_size_bytes = property(fset=lambda self, n: self._entry.allow_shared(n))


class RawModule:
    """A fake `cupy.RawModule`, which compiles with the options that CuPy adds."""

    def __init__(self, session, *, code, options=()):
        self._session, self._entries = session, _compile(session, code, options)

    def get_function(self, name):
        return RawFunction(self._session, function_in(self._entries, name))


class CompiledModule(RawModule):
    """A fake `cupy.cuda.Module`, whose "binary" is a source and the options to compile it with."""

    def __init__(self, session):
        self._session = session

    def load(self, binary):
        source, options = json.loads(binary)
        ptx = nvrtc_ptx(source, tuple(options), self._session.card.architecture)
        self._entries = self._session.load_c(ptx, source)


def _cuda_namespace(session):
    def compile_using_nvrtc(source, options):
        require(isinstance(options, tuple), "CuPy takes options as a tuple")
        return json.dumps([source, options]).encode(), None

    return SimpleNamespace(
        Module=partial(CompiledModule, session),
        Stream=lambda non_blocking: SimpleNamespace(ptr=1),
        get_current_stream=lambda: SimpleNamespace(synchronize=lambda: None),
        # No real card has this capability, so nothing cached here is ever loaded on one.
        Device=lambda: SimpleNamespace(compute_capability="fake"),
        nvrtc=SimpleNamespace(getVersion=nvrtc.nvrtcVersion),
        compiler=SimpleNamespace(compile_using_nvrtc=compile_using_nvrtc),
    )


def raw_kernel(session, code, name, options=()):
    return RawModule(session, code=code, options=options).get_function(name)


def _bind(kernel, args):
    """Return (parameter, argument, C type) triples, and typedefs for placeholders such as T."""
    bound, placeholders = [], {}
    for parameter, value in zip((*kernel.in_params, *kernel.out_params), args, strict=False):
        dtype = np.asarray(value).dtype
        if parameter.dtype is None:
            wanted = placeholders.setdefault(parameter.ctype, dtype)
        else:
            wanted = parameter.dtype
        require(
            dtype == wanted or not isinstance(value, np.ndarray),
            f"{kernel.name} takes {parameter.name} as {wanted} but is given {dtype}",
        )
        bound.append((parameter, value, _c_type(wanted)))
    return bound, "".join(f"typedef {_c_type(d)} {name};\n" for name, d in placeholders.items())


def _qualifier(parameter):
    return "const " if parameter.is_const else ""


def _run_elementwise(session, kernel, args, size=None):
    """Wrap the body as CuPy does. CuPy itself would accept any text until the first launch."""
    require(
        len(args) == kernel.nargs,
        f"{kernel.name} takes {kernel.nargs} arguments but is given {len(args)}",
    )
    bound, typedefs = _bind(kernel, args)
    shapes = [v.shape for p, v, _ in bound if isinstance(v, np.ndarray) and not p.raw]
    require(bool(shapes) == (size is None), f"{kernel.name} needs size= if all arrays are raw")
    declarations, elements = [], []
    for parameter, value, c_type in bound:
        const = _qualifier(parameter)
        if not isinstance(value, np.ndarray):
            require(parameter.is_const, f"output {parameter.name} of {kernel.name} is no array")
            declarations.append(f"const {c_type} {parameter.name}")
        elif parameter.raw:
            declarations.append(f"{const}CArray<{c_type}, 1, true, true> {parameter.name}")
        else:
            require(
                parameter.is_const or value.shape == np.broadcast_shapes(*shapes),
                f"output {parameter.name} of {kernel.name} does not have the shape of the inputs",
            )
            declarations.append(f"{const}CArray<{c_type}, 1, true, true> _raw_{parameter.name}")
            elements.append(
                f"{const}{c_type} &{parameter.name} = _raw_{parameter.name}[_ind.get()];"
            )
    source = f"""{_CUPY_HEADERS}{typedefs}{kernel.preamble}
        extern "C" __global__ void {kernel.name}({", ".join(declarations)}, CIndexer<1> _ind) {{
            {kernel.kwargs.get("loop_prep", "")};
            CUPY_FOR(i, _ind.size()) {{
                _ind.set(i);
                {" ".join(elements)}
                {kernel.operation};
            }}
            {kernel.kwargs.get("after_loop", "")};
        }}"""
    entries = _compile(session, source, kernel.kwargs.get("options", ()))
    session.launch(entries[kernel.name], (1,), (128,))


def elementwise_kernel(session, *definition, **kwargs):
    kernel = cupy.ElementwiseKernel(*definition, **kwargs)
    return lambda *args, size=None: _run_elementwise(session, kernel, args, size)


def reduction_kernel(session, *definition, **kwargs):
    kernel = cupy.ReductionKernel(*definition, **kwargs)

    def reduce(*inputs, axis=None):
        (result,) = kernel.out_params
        shape = np.broadcast_arrays(*inputs)[0].any(axis=axis).shape
        out = np.zeros(shape, inputs[0].dtype if result.dtype is None else result.dtype)
        bound, typedefs = _bind(kernel, (*inputs, out))
        values = ", ".join(f"{_qualifier(p)}{c_type} &{p.name}" for p, _, c_type in bound)
        source = f"""{_CUPY_HEADERS}{typedefs}{kernel.preamble}
            typedef {kernel.reduce_type} _type_reduce;
            extern "C" __global__ void {kernel.name}({values}) {{
                _type_reduce a = _type_reduce({kernel.identity});
                _type_reduce b = static_cast<_type_reduce>({kernel.map_expr});
                a = ({kernel.reduce_expr});
                {kernel.post_map_expr};
            }}"""
        session.launch(_compile(session, source, kernel.options)[kernel.name], (1,), (512,))
        return out

    return reduce


def _unbacked(array):
    """Return a real CuPy array with no memory behind it, which is enough for tracing."""
    memory = cupy.cuda.UnownedMemory(4096, array.nbytes, None, device_id=0)
    return cupy.ndarray(array.shape, array.dtype, cupy.cuda.MemoryPointer(memory, 0))


def fuse(session, *decorated, kernel_name="fused"):
    """CuPy traces the function into an ElementwiseKernel, which is then checked like any other."""
    state = cupy._core._fusion_thread_local.thread_local

    def call(function, *args):
        operands = [_unbacked(a) if isinstance(a, np.ndarray) else a for a in args]
        state.history, state.is_old_fusing = cupy._core.fusion._FusionHistory(), True
        try:
            kernel, _ = state.history.get_fusion(function, operands, kernel_name)
        finally:
            state.history, state.is_old_fusing = None, False
        _run_elementwise(session, kernel, args)

    def decorate(function):
        return partial(call, function)

    return decorate(*decorated) if decorated else decorate


class FakeCupy:
    """The object that stands in for the `cupy` module."""

    def __init__(self, session):
        self._session = session
        self.RawKernel = partial(raw_kernel, session)
        self.RawModule = partial(RawModule, session)
        self.ElementwiseKernel = partial(elementwise_kernel, session)
        self.ReductionKernel = partial(reduction_kernel, session)
        self.cuda = _cuda_namespace(session)
        self.asnumpy = np.ones_like  # No kernel has run, so the values mean nothing.
        self.fuse = partial(fuse, session)
        self.cublas = SimpleNamespace(gemm=self._gemm)

    def _gemm(self, transpose_a, transpose_b, a, b, out, alpha, beta):
        require(a.dtype == b.dtype == out.dtype, "cuBLAS takes matrices of one dtype")
        require((a @ b).shape == out.shape, "the product does not fit its output")
        self._session.library_calls += 1

    def __getattr__(self, name):
        real = getattr(cupy, name)
        if isinstance(real, type) or cupy._core._fusion_thread_local.is_fusing():
            return real

        def library_call(*args, **kwargs):
            self._session.library_calls += 1
            with warnings.catch_warnings(action="ignore"):
                answer = getattr(np, name)(*args, **kwargs)
            return np.asarray(answer) if isinstance(answer, np.generic) else answer

        return library_call


def install(session, patch):
    patch.setitem(sys.modules, "cupy", FakeCupy(session))
    raw = SimpleNamespace(setMathMode=lambda handle, mode: None, CUBLAS_DEFAULT_MATH=0)
    patch.setitem(sys.modules, "cupy.cuda", SimpleNamespace(cublas=raw, get_cublas_handle=int))
