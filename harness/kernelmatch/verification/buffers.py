"""Holds a kernel's arrays on its device, and binds the kernel to them.

Verifying, timing and `apply` all call kernels through this module, so all make the same call.
"""

import operator
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelmatch.backends.base import Backend, DeviceArray
from kernelmatch.core.arrays import Array
from kernelmatch.core.call_signature import ArraySpec, CallSignature
from kernelmatch.core.definitions import Kernel
from kernelmatch.core.errors import KernelmatchError, Unsupported
from kernelmatch.core.randomness.reseeding import not_for_caller
from kernelmatch.verification.evaluate import returned_outputs
from kernelmatch.verification.return_values import IMMUTABLE_ADVICE, checked_returns


@dataclass(eq=False)
class CompiledKernel:
    """A kernel, together with what is known about how to call it."""

    kernel: Kernel
    returns: bool = False
    """Whether it returns its results. Otherwise it writes them into `out`."""
    packs_scalars: bool | None = None
    """Whether it takes a tuple of numbers as one `out` array. None until a call has shown that."""
    takes_bands: bool = True
    """Becomes False once the kernel has raised Unsupported for a band of rows."""
    release: Callable[[], object] = lambda: None
    """Frees the arrays that a chain's kernel keeps between calls."""


class KernelBuffers:
    """The device arrays for calls of one signature. Outputs are allocated on first use."""

    def __init__(self, backend: Backend, signature: CallSignature) -> None:
        self.backend = backend
        self.signature = signature
        self.inputs: list[DeviceArray] = [None] * len(signature.inputs)
        self.returned: object = None
        """What the last call gave, if its kernel returns its results."""
        self._outputs: dict[CallSignature, list[DeviceArray]] = {}
        self._download_targets: dict[CallSignature, list[Array]] = {}
        self._aliases: dict[CompiledKernel, tuple[Any, ...]] = {}

    def _allocate(self, spec: ArraySpec, is_input: bool) -> DeviceArray:
        return self.backend.empty(spec.shape, spec.dtype)

    def set_inputs(self, inputs: Sequence[DeviceArray]) -> None:
        if any(map(operator.is_not, inputs, self.inputs)):
            self.inputs = [*inputs]
            self._aliases.clear()

    def set_outputs(self, outputs: Sequence[DeviceArray]) -> None:
        self._outputs[self.signature] = [*outputs]
        self._aliases.clear()

    def drop_user_arrays(self) -> None:
        """Drop every reference to an array that may be the user's, so that it can be freed."""
        self.inputs = [None] * len(self.inputs)
        self.returned = None
        self._aliases.clear()
        if self.backend.shares_host_memory:
            self._outputs.clear()

    def drop_aliases(self, compiled: CompiledKernel) -> None:
        """Drop the array objects that `bind` made for a kernel, and so the kernel too."""
        self._aliases.pop(compiled, None)

    def upload(self, arrays: Sequence[Array], setup_inputs: Container[int] = ()) -> None:
        """Copy the arrays into the inputs, except those whose index is in `setup_inputs`."""
        for index, (target, source) in enumerate(zip(self.inputs, arrays, strict=True)):
            if index not in setup_inputs:
                self.backend.upload(target, source)

    def outputs(self, signature: CallSignature) -> list[DeviceArray]:
        if signature not in self._outputs:
            arrays = [self._allocate(spec, is_input=False) for spec in signature.outputs]
            self._outputs[signature] = arrays
        return self._outputs[signature]

    def download_targets(self, signature: CallSignature) -> list[Array]:
        """Return reusable host arrays to download the results into."""
        if signature not in self._download_targets:
            # Verifying needs two sets, with scalars packed and not. `apply` may ask for any number.
            if len(self._download_targets) > 1:
                self._download_targets.clear()
            self._download_targets[signature] = [spec.empty() for spec in signature.results]
        return self._download_targets[signature]

    def free_download_targets(self) -> None:
        self._download_targets.clear()

    def bind(self, compiled: CompiledKernel, parameters: Mapping[str, Any]) -> "KernelCall":
        """Return a call of the kernel on these buffers."""
        if not (self.backend.has_mutable_arrays or compiled.returns):
            raise KernelmatchError(
                f"the arrays of {self.backend.name} cannot be written to. {IMMUTABLE_ADVICE}"
            )
        signature = self.signature
        if signature.returns_scalars and compiled.packs_scalars is None and not compiled.returns:
            self._detect_scalar_packing(compiled, parameters)
        if compiled.packs_scalars:
            signature = signature.with_scalars_packed()
        outputs = [] if compiled.returns else self.outputs(signature)
        # Each kernel gets its own array objects, so that it cannot reshape another kernel's. They
        # stay the same between calls, so a cache keyed by them affects checks as it does timings.
        if compiled not in self._aliases:
            self._aliases[compiled] = tuple(map(self.backend.views.alias, (*outputs, *self.inputs)))
        return KernelCall(self, compiled, signature, outputs, self._aliases[compiled], parameters)

    def bind_to_arrays(
        self,
        compiled: CompiledKernel,
        parameters: Mapping[str, Any],
        outputs: Sequence[DeviceArray],
        inputs: Sequence[DeviceArray],
    ) -> "KernelCall":
        """Return a call on other arrays of this signature, which the kernel gets unaliased."""
        arrays = (*outputs, *inputs)
        return KernelCall(self, compiled, self.signature, [*outputs], arrays, parameters)

    def _detect_scalar_packing(
        self, compiled: CompiledKernel, parameters: Mapping[str, Any]
    ) -> None:
        """Find by a trial call whether a kernel does `out[:] = low, high` or `low, high = out`."""
        compiled.packs_scalars = True
        try:
            with not_for_caller():
                self.bind(compiled, parameters).run()
        except Exception as error:
            del self._aliases[compiled]
            if isinstance(error, Unsupported):
                compiled.packs_scalars = None
                raise
            compiled.packs_scalars = False


class KernelCall:
    """A kernel bound to its arrays and parameters, ready to be run any number of times."""

    def __init__(
        self,
        buffers: KernelBuffers,
        compiled: CompiledKernel,
        signature: CallSignature,
        outputs: list[DeviceArray],
        arrays: Sequence[DeviceArray],
        parameters: Mapping[str, Any],
    ) -> None:
        """`arrays` are the objects that the kernel gets: the outputs, and then the inputs."""
        self.compiled = compiled
        self.signature = signature
        self.outputs = outputs
        self._buffers = buffers
        self._backend = buffers.backend
        self._inputs = arrays[len(outputs) :]
        self._parameters = parameters
        self.run_bare = self._bind(arrays[: len(outputs)], self._inputs)
        """Calls the kernel with no overhead. Pass what it returns to `store_returned`."""
        self.run: Callable[[], object] = self._run_and_store if compiled.returns else self.run_bare

    def _bind(self, outputs: Sequence[Any], inputs: Sequence[Any]) -> Callable[[], object]:
        args = inputs if self.compiled.returns else self.signature.kernel_arguments(outputs, inputs)
        return self._backend.bind_arguments(self.compiled.kernel, args, self._parameters)

    def _run_and_store(self) -> object:
        self._buffers.returned = returned = self.run_bare()
        return returned

    def store_returned(self, returned: object) -> None:
        if self.compiled.returns:
            self._buffers.returned = returned

    def pass_arguments_to(self, function: Callable[..., Any]) -> Any:
        """Call another function with the kernel's arguments."""
        args = self.signature.kernel_arguments(self.outputs, self._inputs)
        return function(*args, **self._parameters)

    def use_returned_shapes(self) -> None:
        """Take the outputs' shapes from the last call, for when the reference was not run."""
        signature = self.signature
        updated = [self._inputs[index] for index in signature.updated_indices]
        outputs = returned_outputs(self._buffers.returned, updated)
        shapes = [tuple(getattr(output, "shape", ())) for output in outputs]
        if not self._backend.has_mutable_arrays:  # The updated inputs were returned last.
            shapes = shapes[: len(shapes) - len(updated)]
        if len(shapes) == len(signature.outputs):
            pairs = zip(shapes, signature.outputs, strict=True)
            shapes = [shape if spec.shape else () for shape, spec in pairs]
            input_shapes = [spec.shape for spec in signature.inputs]
            self.signature = signature.with_shapes(input_shapes, shapes)

    def results(self) -> list[Any]:
        """Return the last call's results: device arrays, and any numbers that it returned."""
        return self._results(self._buffers.returned, self.outputs, self._inputs)

    def _results(
        self, returned: object, outputs: Sequence[Any], inputs: Sequence[Any]
    ) -> list[Any]:
        if self.compiled.returns:
            outputs = checked_returns(self._backend, self.signature, returned, inputs)
            if not self._backend.has_mutable_arrays:
                return [*outputs]  # The updated inputs are among them.
        unaliased = self._buffers.inputs if inputs is self._inputs else inputs
        return [*outputs, *(unaliased[index] for index in self.signature.updated_indices)]

    def download(self, targets: Sequence[Array], results: Sequence[Any] | None = None) -> None:
        """Copy `results`, or else the last call's, into host arrays."""
        for target, result in zip(targets, results or self.results(), strict=True):
            if isinstance(result, np.generic):
                target[...] = result
            else:
                self._backend.download(target.reshape(result.shape), result)

    def read(self) -> Sequence[Array]:
        """Return the last call's results as host arrays, which the next call may overwrite."""
        self._backend.synchronize()
        if self._backend.shares_host_memory:
            pairs = zip(map(np.asarray, self.results()), self.signature.results, strict=True)
            return [
                array if array.shape == spec.shape else array.reshape(spec.shape)
                for array, spec in pairs
            ]
        targets = self._buffers.download_targets(self.signature)
        self.download(targets)
        return targets

    def allocating_round_trip(self, arrays: Sequence[Array], setup_inputs: Container[int]) -> None:
        """Upload, run and download with newly allocated arrays, as a library's tutorial does."""
        backend, inputs = self._backend, self._inputs
        if not backend.shares_host_memory:
            inputs = [
                resident if index in setup_inputs else backend.to_device(array)
                for index, (resident, array) in enumerate(zip(inputs, arrays, strict=True))
            ]
        specs = self.signature.outputs[: len(self.outputs)]
        outputs = [backend.empty(spec.shape, spec.dtype) for spec in specs]
        returned = self._bind(outputs, inputs)()
        if not backend.shares_host_memory:
            for result in self._results(returned, outputs, inputs):
                if not isinstance(result, np.generic):
                    backend.to_host(result)
