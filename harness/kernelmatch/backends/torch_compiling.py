"""A NumPy function under torch.compile: whole, never eager, and compiled few times."""

import re
import warnings
from collections.abc import Callable
from functools import partial
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from kernelmatch.backends.function_copier import FunctionCopier
from kernelmatch.backends.numpy_adapter import RefusedError, refuse
from kernelmatch.backends.torch_loops import has_loop, nested_code, refuse_long_loops

_OPTIONS = {"compile_threads": 1}
"""A pool of compilers takes longer to start than it saves, and is still starting during timing."""


class _Detacher(FunctionCopier):
    def __init__(self, function: Callable[..., Any]) -> None:
        self.users_code: set[CodeType] = set()
        super().__init__(function)

    def convert_function(self, function: FunctionType) -> Any:
        if not str(function.__globals__.get("__name__")).startswith("kernelmatch."):
            self.users_code.update(nested_code(function.__code__))
        # Dynamo would look globals up in the module of that name, and a notebook's is not here.
        function.__globals__.pop("__name__", None)
        return function


class CompiledFunction:
    """Each size gets the kernel that a first torch.compile at that size gives.

    Left alone, PyTorch would turn to a slower kernel for any size once it had seen two. Only the
    probes of awkward shapes, which are never timed, share such a kernel.
    """

    def __init__(
        self, function: Callable[..., Any], place: Any, is_probing: Callable[[], bool]
    ) -> None:
        import torch

        self._torch, self._place, self._is_probing = torch, place, is_probing
        copier = _Detacher(function)
        self._files = copier.files
        self._exact = self._compile(copier.function, dynamic=False)
        self._general = self._compile(copier.function, dynamic=True)
        self._function, self._users_code = function, copier.users_code
        self._has_loops = any(map(has_loop, copier.users_code))
        self._short_enough: set[object] = set()
        self._first_shapes: list[Any] | None = None
        self._makes_arrays = False
        """Whether it has arrays of its own, which PyTorch would put on the host."""

    def _compile(self, function: Callable[..., Any], dynamic: bool) -> Any:
        compiler = self._torch.compiler
        on_tensors = compiler.wrap_numpy(function)

        def whole(*arguments: Any, **named: Any) -> Any:
            if not compiler.is_compiling():
                raise RefusedError("torch.compile is turned off, so NumPy would do the work")
            return on_tensors(*arguments, **named)

        def inductor(graph: Any, inputs: list[Any]) -> Any:
            """The default compiler, once nothing in the graph is left to the host."""
            from torch import _inductor

            for node in graph.graph.nodes:
                value = node.meta.get("example_value")
                if getattr(value, "ndim", 0) and value.device.type != self._place.type:
                    raise RefusedError("part of it would run on the host")
            return _inductor.compile(graph, inputs, _OPTIONS)

        # Compiled kernels are kept by code object, so each needs one of its own.
        own = FunctionType(whole.__code__.replace(), globals(), closure=whole.__closure__)
        return self._torch.compile(own, fullgraph=True, dynamic=dynamic, backend=inductor)

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        if self._has_loops:
            self._require_short_loops(arguments, named)
        # PyTorch's stand-ins for np.fft.fftfreq and the like use its default dtype, not NumPy's.
        torch, dtype = self._torch, self._torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)
        try:
            return self._call_or_refuse(arguments, named)
        finally:
            torch.set_default_dtype(dtype)

    def _call_or_refuse(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        try:
            if self._makes_arrays:
                return self._call_with_the_card_as_default(arguments, named)
            return self._call(arguments, named)
        except self._torch._dynamo.exc.TorchDynamoException as error:
            if self._makes_arrays or self._place.type != "cuda":
                self._refuse(error)
        self._makes_arrays = True
        return self._call_or_refuse(arguments, named)

    def _require_short_loops(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> None:
        """A loop that Dynamo can unroll has a length that only shapes and parameters decide."""
        values = (*arguments, *named.values())
        key = tuple(
            value.shape if self._torch.is_tensor(value) else repr(value) for value in values
        )
        if key not in self._short_enough:
            by_name = {name: self._stand_in(value) for name, value in named.items()}
            call = partial(self._function, *map(self._stand_in, arguments), **by_name)
            refuse_long_loops(call, self._users_code)
            self._short_enough.add(key)

    def _stand_in(self, value: Any) -> Any:
        if not self._torch.is_tensor(value):
            return value
        return np.ones(value.shape, str(value.dtype).removeprefix("torch."))

    def _call_with_the_card_as_default(self, arguments: Any, named: dict[str, Any]) -> Any:
        # Not `with torch.device(...)`: under it, Dynamo cannot add two NumPy arrays.
        torch, dtype = self._torch, self._torch.get_default_dtype()
        with warnings.catch_warnings(action="ignore"):
            torch.set_default_tensor_type(torch.cuda.DoubleTensor)
        try:
            return self._call(arguments, named)
        finally:
            torch.set_default_tensor_type(torch.FloatTensor)
            torch.set_default_dtype(dtype)

    def _call(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        if self._is_awkward(arguments):
            try:
                return self._call_general(arguments, named)
            except self._torch._dynamo.exc.TorchDynamoException:
                self._general = None  # It needs to know its sizes, so each gets a compile.
        return self._exact(*arguments, **named)

    def _is_awkward(self, arguments: tuple[Any, ...]) -> bool:
        if self._first_shapes is not None and not (self._general and self._is_probing()):
            return False
        shapes = [getattr(each, "shape", None) for each in arguments]
        if self._first_shapes is None:
            self._first_shapes = shapes
        return shapes != self._first_shapes

    def _call_general(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        from torch.fx.experimental import _config as sizes

        # Otherwise a length of 1, and two lengths that are equal, would each cost a compile.
        with (
            sizes.patch(backed_size_oblivious=True, use_duck_shape=False),
            self._torch._dynamo.config.patch(specialize_float=True),
        ):
            return self._general(*arguments, **named)

    def _refuse(self, error: Exception) -> None:
        message = str(error).strip()
        frames = reversed(getattr(error, "real_stack", None) or ())
        places = ((each.filename, each.lineno) for each in frames if each.filename in self._files)
        explained = re.search(r"Explanation: (?:.*\): got )?(.+)", message)
        reason = explained[1] if explained else " ".join(message.splitlines()[:2])
        refuse(f"torch.compile cannot take this whole: {reason}", next(places, None), error)
