"""Runs a NumPy function under torch.compile: as one graph, on the device, and never eagerly."""

import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from types import CodeType, FunctionType
from typing import Any, NoReturn

import numpy as np

from kernelmatch.backends.abilities.numpy_compiler import (
    Adapter,
    Dtypes,
    RefusedError,
    convert_number,
    refuse,
    with_converted_results,
    with_parameters_by_name,
)
from kernelmatch.backends.abilities.settings import KernelSettings
from kernelmatch.backends.base import Backend, DeviceArray
from kernelmatch.backends.function_copier import FunctionCopier
from kernelmatch.backends.torch_backend.arrays import is_lazy, torch_dtype
from kernelmatch.backends.torch_backend.loop_limit import has_loop, nested_code, refuse_long_loops
from kernelmatch.core.arrays import has_overlapping_elements
from kernelmatch.core.definitions import Kernel

_INDUCTOR_OPTIONS = {"compile_threads": 1}
"""A pool of compilers takes longer to start than it saves, and is still starting during timing."""


class TorchCompiler:
    """The NumpyCompiler of the PyTorch backend."""

    def __init__(self, backend: Backend, device: Any) -> None:
        import torch

        self._torch, self._backend, self._device = torch, backend, device

    def compile(
        self,
        function: Callable[..., Any],
        dtypes: Dtypes,
        adapt: Adapter | None = None,
        serial: bool = False,
    ) -> Kernel:
        if adapt:
            function = adapt(function)
        compiled = CompiledFunction(function, self._device, self._backend.settings)
        call = with_parameters_by_name(function, compiled)
        return with_converted_results(call, dtypes, self._convert_result, self._is_same_tensor)

    def _is_same_tensor(self, result: Any, tensor: DeviceArray) -> bool:
        """An input that is handed back comes as a new object for the same memory."""
        return (
            self._backend.arrays.is_array(result)
            and result.data_ptr() == tensor.data_ptr()
            and (result.size(), result.stride()) == (tensor.size(), tensor.stride())
        )

    def _convert_result(
        self, result: Any, dtype: np.dtype[Any], inputs: Sequence[DeviceArray]
    ) -> Any:
        """Return the result as a tensor of its own, copied only if it has to be."""
        torch, arrays = self._torch, self._backend.arrays
        if isinstance(result, list):
            result = torch.stack([torch.as_tensor(item, device=self._device) for item in result])
        if not isinstance(result, torch.Tensor):
            return convert_number(result, dtype)
        if result.device != self._device:
            raise RefusedError("its result is not on the card, so it was computed on the host")
        aliases_input = any(arrays.starts_in(result, tensor) for tensor in inputs)
        is_broadcast = not result.is_contiguous() and has_overlapping_elements(
            arrays.layout_of(result)
        )
        if result.dtype != torch_dtype(dtype) or aliases_input or is_broadcast or is_lazy(result):
            return self._backend.empty(result.shape, dtype).copy_(result)
        return result


class CompiledFunction:
    """A NumPy function that takes tensors, with a kernel compiled for each set of shapes.

    Left alone, PyTorch would turn to a slower kernel for any shape once it had seen two. Here only
    the probes of awkward shapes, which are never timed, share such a dynamic kernel.
    """

    def __init__(self, function: Callable[..., Any], device: Any, settings: KernelSettings) -> None:
        import torch

        self._torch, self._device, self._settings = torch, device, settings
        self._copier = _ModulelessCopier(function)
        self._has_loops = any(map(has_loop, self._copier.users_code))
        self._static_kernel = self._compile(dynamic=False, options=_INDUCTOR_OPTIONS)
        self._dynamic_kernel = self._compile(dynamic=True, options=_INDUCTOR_OPTIONS)
        self._first_shapes: list[Any] | None = None
        self._checked_loops: set[object] = set()
        self._checked_graphs: set[object] = set()
        self._creates_arrays = False
        """Whether it makes arrays of its own, which PyTorch would put on the host by default."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._has_loops:
            self._require_short_loops(args, kwargs)
        # PyTorch's stand-ins for np.fft.fftfreq and the like use its default dtype, not NumPy's.
        torch, callers_dtype = self._torch, self._torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)
        try:
            return self._call_or_refuse(args, kwargs)
        finally:
            torch.set_default_dtype(callers_dtype)

    def _compile(self, **options: Any) -> Any:
        compiler = self._torch.compiler
        on_tensors = compiler.wrap_numpy(self._copier.function)

        def never_eager(*args: Any, **kwargs: Any) -> Any:
            if not compiler.is_compiling():
                raise RefusedError("torch.compile is turned off, so NumPy would do the work")
            return on_tensors(*args, **kwargs)

        # PyTorch keeps compiled kernels by code object, so each function needs one of its own.
        code = never_eager.__code__.replace()
        function = FunctionType(code, globals(), closure=never_eager.__closure__)
        return self._torch.compile(function, fullgraph=True, **options)

    def _call_or_refuse(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            if not self._creates_arrays:
                return self._call(args, kwargs)
            with self._card_as_default_device():
                return self._call(args, kwargs)
        except Exception as error:
            if not _is_compile_error(error):
                raise
            if self._creates_arrays or self._device.type != "cuda":
                self._refuse(error)
        self._creates_arrays = True
        return self._call_or_refuse(args, kwargs)

    @contextmanager
    def _card_as_default_device(self) -> Iterator[None]:
        # `with torch.device(...)` will not do: under it, Dynamo cannot add two NumPy arrays.
        torch, dtype = self._torch, self._torch.get_default_dtype()
        with warnings.catch_warnings(action="ignore"):
            torch.set_default_tensor_type(torch.cuda.DoubleTensor)
        try:
            yield
        finally:
            torch.set_default_tensor_type(torch.FloatTensor)
            torch.set_default_dtype(dtype)

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._may_use_dynamic_kernel(args):
            try:
                return self._dynamic_kernel(*args, **kwargs)
            except Exception as error:
                if not _is_compile_error(error):
                    raise
                self._dynamic_kernel = None  # The function needs to know its sizes.
        if self._device.type != "cpu":
            self._require_graph_on_device(args, kwargs)
        return self._static_kernel(*args, **kwargs)

    def _may_use_dynamic_kernel(self, args: tuple[Any, ...]) -> bool:
        if self._first_shapes is None:
            self._first_shapes = _shapes_of(args)
        if self._dynamic_kernel is None or not self._settings.is_probing:
            return False
        return _shapes_of(args) != self._first_shapes

    def _require_graph_on_device(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Trace the function without running it, and raise if any of its arrays is on the host."""
        # A parameter can choose a branch, and each branch has a graph of its own.
        values = (*args, *kwargs.values())
        key = self._creates_arrays, *[v.shape if hasattr(v, "shape") else repr(v) for v in values]
        if key in self._checked_graphs:
            return

        def inspect_graph(graph: Any, example_inputs: list[Any]) -> NoReturn:
            for node in graph.graph.nodes:
                value = node.meta.get("example_value")
                if getattr(value, "ndim", 0) and value.device.type != self._device.type:
                    raise RefusedError("part of it would run on the host")
            self._checked_graphs.add(key)
            raise RefusedError("the graph was only to be inspected")

        try:
            self._compile(dynamic=False, backend=inspect_graph)(*args, **kwargs)
        except Exception:
            if key not in self._checked_graphs:
                raise
        self._checked_graphs.add(key)  # A function with no work on arrays has no graph.

    def _require_short_loops(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """The length of a loop that Dynamo can unroll depends only on shapes and parameters."""
        values = (*args, *kwargs.values())
        key = tuple(v.shape if self._torch.is_tensor(v) else repr(v) for v in values)
        if key not in self._checked_loops:
            numpy_args = map(self._numpy_stand_in, args)
            numpy_kwargs = {name: self._numpy_stand_in(value) for name, value in kwargs.items()}
            trial_call = partial(self._copier.function, *numpy_args, **numpy_kwargs)
            refuse_long_loops(trial_call, self._copier.users_code)
            self._checked_loops.add(key)

    def _numpy_stand_in(self, value: Any) -> Any:
        if not self._torch.is_tensor(value):
            return value
        return np.ones(value.shape, str(value.dtype).removeprefix("torch."))

    def _refuse(self, error: Exception) -> NoReturn:
        message = str(error).strip()
        explanation = re.search(r"Explanation: (?:.*\): got )?(.+)", message)
        reason = explanation[1] if explanation else " ".join(message.splitlines()[:2])
        frames = reversed(getattr(error, "real_stack", None) or ())
        locations = ((f.filename, f.lineno) for f in frames if f.filename in self._copier.files)
        refuse(f"torch.compile cannot take this whole: {reason}", next(locations, None), error)


class _ModulelessCopier(FunctionCopier):
    """Copies a function so that it belongs to no module, and collects the user's code objects."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.users_code: set[CodeType] = set()
        super().__init__(function)

    def convert_function(self, function: FunctionType) -> Any:
        # Dynamo would look globals up in the module of this name, and a notebook's is not here.
        module = function.__globals__.pop("__name__", None)
        if not str(module).startswith("kernelmatch."):
            self.users_code.update(nested_code(function.__code__))
        return function


def _shapes_of(args: tuple[Any, ...]) -> list[Any]:
    return [getattr(arg, "shape", None) for arg in args]


def _is_compile_error(error: Exception) -> bool:
    """Tell torch.compile's errors from a kernel's. PyTorch does not export their base class."""
    return any(cls.__name__ == "TorchDynamoException" for cls in type(error).__mro__)
