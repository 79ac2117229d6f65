"""A fake PyCUDA that really compiles its kernels and checks each launch, but runs nothing."""

import struct
import sys
from types import SimpleNamespace

import numpy as np
from cuda_compilers import KernelError, function_in, ptx_type, pycuda_ptx, require

MAX_DYNAMIC_SHARED_SIZE_BYTES = 8


class Allocation:
    """A fake device pointer. It is not an int, so that passing it as a number is caught."""


class GPUArray:
    """A fake device array, which has a shape and a dtype but no values."""

    def __init__(self, shape, dtype):
        self.shape, self.dtype = tuple(np.atleast_1d(shape).tolist()), np.dtype(dtype)
        self.ndim, self.size = len(self.shape), int(np.prod(self.shape))
        self.nbytes = self.size * self.dtype.itemsize
        self.gpudata = self.ptr = Allocation()

    def __len__(self):
        return self.shape[0]

    def get(self):
        return np.ones(self.shape, self.dtype)  # No kernel has run, so the values mean nothing.

    def fill(self, value):
        self.dtype.type(value)


def to_device(array):
    return GPUArray(array.shape, array.dtype)


class Function:
    """A fake kernel, which checks its arguments as PyCUDA would and against the compiled PTX."""

    def __init__(self, session, entry):
        self._session, self._entry = session, entry

    def __call__(self, *args, block, grid=(1, 1), shared=0):
        for argument in args:
            require(
                isinstance(argument, GPUArray | Allocation | np.number),
                f"PyCUDA refuses {type(argument).__name__} as an argument of {self._entry.name}",
            )
        dtypes = [a.dtype if isinstance(a, np.number) else np.dtype(np.intp) for a in args]
        self._launch(dtypes, grid, block, shared)

    def prepare(self, codes):
        self._codes = [c if isinstance(c, str) else np.dtype(c).char for c in codes]
        return self

    def prepared_call(self, grid, block, *args, shared_size=0):
        codes, name = "".join(self._codes), self._entry.name
        require(len(codes) == len(args), f"{name} is prepared for {len(codes)} arguments")
        pairs = zip(codes, args, strict=True)
        try:
            struct.pack(codes, *(0 if c == "P" and type(a) is Allocation else a for c, a in pairs))
        except struct.error as error:
            raise KernelError(f"the arguments of {name} do not fit {codes}: {error}") from None
        dtypes = [np.dtype(f"{'f' if c in 'fd' else 'i'}{struct.calcsize(c)}") for c in codes]
        self._launch(dtypes, grid, block, shared_size)

    def prepared_async_call(self, grid, block, stream, *args):
        require(stream is None, "work goes on the default stream")
        self.prepared_call(grid, block, *args)

    def set_attribute(self, attribute, value):
        assert attribute == MAX_DYNAMIC_SHARED_SIZE_BYTES
        self._entry.allow_shared(value)

    def _launch(self, dtypes, grid, block, shared):
        require(len(block) == 3, f"PyCUDA needs three block sizes, not {block}")
        require(all(type(n) is int for n in (*grid, *block)), "PyCUDA needs sizes of type int")
        self._entry.check_arguments([ptx_type(dtype) for dtype in dtypes])
        self._session.launch(self._entry, grid, block, shared)


def install(session, patch):
    class SourceModule:
        """Stands in for PyCUDA's class, and checks its arguments as PyCUDA would."""

        def __init__(self, source, options=None, no_extern_c=False):
            whole = source if no_extern_c else f'extern "C" {{\n{source}\n}}\n'
            require(not isinstance(options, tuple), "PyCUDA appends to options, so give a list")
            ptx = pycuda_ptx(whole, tuple(options or ()), session.card)
            self._entries = session.load_c(ptx, source)

        def get_function(self, name):
            return Function(session, function_in(self._entries, name))

    def memset(address, value, count):
        require(type(address) is Allocation, "memset takes an array's address")

    modules = {
        "compiler": SimpleNamespace(SourceModule=SourceModule),
        "gpuarray": SimpleNamespace(empty=GPUArray, zeros=GPUArray, to_gpu=to_device),
        "driver": SimpleNamespace(
            memcpy_dtoh=lambda target, address: target.fill(1),
            Stream=lambda: SimpleNamespace(handle=1),
            Context=SimpleNamespace(synchronize=lambda: None),
            function_attribute=SimpleNamespace(
                MAX_DYNAMIC_SHARED_SIZE_BYTES=MAX_DYNAMIC_SHARED_SIZE_BYTES
            ),
            **{f"memset_d{n}{tail}": memset for n in (8, 16, 32) for tail in ("", "_async")},
        ),
    }
    patch.setitem(sys.modules, "pycuda", SimpleNamespace(**modules))
    for name, module in modules.items():
        patch.setitem(sys.modules, f"pycuda.{name}", module)
