"""Patches Numba CUDA so that it really compiles kernels and checks launches, but runs nothing."""

import inspect
from functools import partial
from types import SimpleNamespace

import numpy as np
from cuda.bindings.driver import CUfunction_attribute
from cuda_compilers import require
from numba import cuda
from numba.cuda import dispatcher, types
from numba.cuda.core.sigutils import normalize_signature
from numba.cuda.cudadrv import driver
from numba.cuda.errors import normalize_kernel_dimensions
from numba.cuda.np.numpy_support import from_dtype
from numba.cuda.typing.typeof import typeof

_real_jit = cuda.jit


class DeviceArray:
    """A fake device array, which has a shape and a dtype but no values."""

    def __init__(self, shape, dtype):
        self.shape, self.dtype = tuple(np.atleast_1d(shape).tolist()), np.dtype(dtype)
        self.ndim, self.size = len(self.shape), int(np.prod(self.shape))
        self.nbytes = self.size * self.dtype.itemsize

    def __len__(self):
        return self.shape[0]

    def reshape(self, *shape):
        return to_device(np.empty(self.shape, self.dtype).reshape(*shape))

    def copy_to_host(self):
        return np.ones(self.shape, self.dtype)  # No kernel has run, so the values mean nothing.

    def ravel(self):
        return self.reshape(-1)


def to_device(array):
    return DeviceArray(array.shape, array.dtype)


def _type_of(value):
    require(not isinstance(value, np.ndarray), "a host array is copied both ways on each launch")
    if isinstance(value, DeviceArray):
        return types.Array(from_dtype(value.dtype), value.ndim, "C")
    return typeof(value)


def _asks_for_double(function):
    code = function.__code__
    return not {"float64", "double"}.isdisjoint((*code.co_names, *code.co_freevars))


class Kernel:
    """The result of the fake `cuda.jit`, which compiles to PTX for each set of argument types."""

    def __init__(self, session, signature, options, function):
        self._session, self._options, self._function = session, options, function
        self.overloads = {}
        self._declared = signature and tuple(normalize_signature(signature)[0])
        if self._declared:
            self._compile(self._declared)

    def _compile(self, argument_types):
        if argument_types not in self.overloads:
            capability = divmod(self._session.card.architecture, 10)
            function = self._function
            ptx, _ = cuda.compile_ptx(function, argument_types, cc=capability, **self._options)
            (entry,) = self._session.load(
                ptx, function.__name__, _asks_for_double(function)
            ).values()
            # Kernels that opt in to more shared memory reach the function's handle this way.
            library = SimpleNamespace(get_cufunc=lambda: SimpleNamespace(handle=entry))
            self.overloads[argument_types] = SimpleNamespace(library=library)
        return self.overloads[argument_types].library.get_cufunc().handle

    def __getitem__(self, configuration):
        return partial(self._launch, *(*configuration, 0, 0)[:4])

    def _launch(self, grid, block, stream, shared, *args):
        require(stream == 0, "work goes on the default stream")
        given, name = tuple(map(_type_of, args)), self._function.__name__
        count = len(inspect.signature(self._function).parameters)
        require(len(given) == count, f"{name} takes {count} arguments but is given {len(given)}")
        if self._declared:
            # Numba does not check: it hands whatever it gets to the one version that it has.
            require(
                all(
                    a == b or not (isinstance(a, types.Array) or isinstance(b, types.Array))
                    for a, b in zip(given, self._declared, strict=True)
                ),
                f"{name} takes {self._declared} but is given {given}",
            )
        entry = self._compile(self._declared or given)
        self._session.launch(entry, *normalize_kernel_dimensions(grid, block), shared)


def install(session, patch):
    def jit(function_or_signature=None, device=False, **options):
        if device:
            return _real_jit(function_or_signature, device=True, **options)
        if inspect.isfunction(function_or_signature):
            return Kernel(session, None, options, function_or_signature)
        return partial(Kernel, session, function_or_signature, options)

    def set_attribute(attribute, size, entry, device):
        assert attribute == CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        entry.allow_shared(size)

    def memset(array, value, size):
        require(size <= array.nbytes, f"a memset of {size} bytes overruns {array.nbytes}")

    card = SimpleNamespace(id=0, compute_capability=divmod(session.card.architecture, 10))
    for module in cuda, dispatcher:
        patch.setattr(module, "get_current_device", lambda: card)
    patch.setattr(cuda, "jit", jit)
    patch.setattr(cuda, "synchronize", lambda: None)
    patch.setattr(cuda, "stream", lambda: 1)
    patch.setattr(cuda, "to_device", to_device)
    patch.setattr(cuda, "device_array", DeviceArray)
    patch.setattr(driver, "device_memset", memset)
    patch.setattr(driver, "driver", SimpleNamespace(cuKernelSetAttribute=set_attribute))
