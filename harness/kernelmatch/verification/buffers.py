"""A call's arrays on a device. This is the only place that calls a kernel."""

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
from kernelmatch.verification.evaluate import returned_outputs
from kernelmatch.verification.return_values import IMMUTABLE_ADVICE, checked_returns


@dataclass(eq=False)
class CompiledKernel:
    kernel: Kernel
    returns: bool = False
    packs_scalars: bool | None = None
    """Whether it takes a tuple of numbers as one `out` array; None until that is known."""
    takes_bands: bool = True
    """Until it has declined one."""
    release: Callable[[], object] = tuple
    """Frees what it keeps between calls, where the harness made it."""


class KernelBuffers:
    """The inputs, and outputs for the kernels that want them."""

    def __init__(self, backend: Backend, form: CallSignature) -> None:
        self.backend, self.signature = backend, form
        self.inputs: list[DeviceArray] = [None] * len(form.inputs)
        self.returned: object = None
        """By the last call of a kernel that returns its results."""
        self._outputs: dict[CallSignature, list[DeviceArray]] = {}
        self._landings: dict[CallSignature, list[Array]] = {}
        self._aliases: dict[CompiledKernel, tuple[Any, ...]] = {}

    def _allocate(self, spec: ArraySpec, is_input: bool) -> DeviceArray:
        return self.backend.empty(spec.shape, spec.dtype)

    def set_inputs(self, inputs: Sequence[DeviceArray]) -> None:
        if any(map(operator.is_not, inputs, self.inputs)):
            self.inputs = [*inputs]
            self._aliases.clear()

    def set_outputs(self, outputs: Sequence[DeviceArray]) -> None:
        """Have kernels fill these arrays."""
        self._outputs[self.signature] = [*outputs]
        self._aliases.clear()

    def drop_user_arrays(self) -> None:
        """Of all arrays that may be the caller's."""
        self.inputs, self.returned = [None] * len(self.inputs), None
        self._aliases.clear()
        if self.backend.shares_host_memory:
            self._outputs.clear()

    def upload(self, arrays: Sequence[Array], setup: Container[int] = ()) -> None:
        for place, (target, source) in enumerate(zip(self.inputs, arrays, strict=True)):
            if place not in setup:
                self.backend.upload(target, source)

    def bind_to_arrays(
        self,
        compiled: CompiledKernel,
        parameters: Mapping[str, Any],
        outputs: Sequence[DeviceArray],
        inputs: Sequence[DeviceArray],
    ) -> "KernelCall":
        """On other arrays of its form, whose objects the kernel may keep."""
        return KernelCall(
            self, compiled, self.signature, [*outputs], (*outputs, *inputs), parameters
        )

    def outputs(self, form: CallSignature) -> list[DeviceArray]:
        if form not in self._outputs:
            self._outputs[form] = [self._allocate(spec, is_input=False) for spec in form.outputs]
        return self._outputs[form]

    def download_targets(self, form: CallSignature) -> list[Array]:
        """Ordinary arrays to download the results into."""
        if form not in self._landings:
            if (
                len(self._landings) > 1
            ):  # Only a rig has two forms, and `apply` may have any number.
                self._landings.clear()
            self._landings[form] = [spec.empty() for spec in form.results]
        return self._landings[form]

    def drop_aliases(self, compiled: CompiledKernel) -> None:
        self._aliases.pop(compiled, None)

    def bind(self, compiled: CompiledKernel, parameters: Mapping[str, Any]) -> "KernelCall":
        if not (self.backend.has_mutable_arrays or compiled.returns):
            raise KernelmatchError(
                f"the arrays of {self.backend.name} cannot be written to. {IMMUTABLE_ADVICE}"
            )
        if (
            self.signature.returns_scalars
            and compiled.packs_scalars is None
            and not compiled.returns
        ):
            # Either `out[:] = low, high` or `low, high = out` is a fair reading of such a result.
            compiled.packs_scalars = True
            try:
                self.bind(compiled, parameters).run()
            except Exception as error:
                compiled.packs_scalars = None if isinstance(error, Unsupported) else False
                del self._aliases[compiled]
                if compiled.packs_scalars is None:
                    raise
        form = self.signature.with_scalars_packed() if compiled.packs_scalars else self.signature
        outputs = [] if compiled.returns else self.outputs(form)
        # Its own array objects, so that it can reshape nobody else's. They stay the same from
        # call to call, so that a cache keyed by them shows in the checks as it would in the times.
        if compiled not in self._aliases:
            self._aliases[compiled] = tuple(map(self.backend.views.alias, (*outputs, *self.inputs)))
        return KernelCall(self, compiled, form, outputs, self._aliases[compiled], parameters)


class KernelCall:
    """One kernel on one set of buffers."""

    def __init__(
        self,
        buffers: KernelBuffers,
        compiled: CompiledKernel,
        form: CallSignature,
        outputs: list[DeviceArray],
        arrays: Sequence[DeviceArray],
        parameters: Mapping[str, Any],
    ) -> None:
        self.signature, self.outputs = form, outputs
        self._buffers, self._backend, self.compiled = buffers, buffers.backend, compiled
        self._inputs, self._parameters = arrays[len(outputs) :], parameters
        self.run_bare = self._bind(arrays[: len(outputs)], self._inputs)
        """The kernel with nothing around it. Give what it returns to `keep`."""
        self.run: Callable[[], object] = self._run_and_keep if compiled.returns else self.run_bare

    def _bind(self, outputs: Sequence[Any], inputs: Sequence[Any]) -> Callable[[], object]:
        arguments = (
            inputs if self.compiled.returns else self.signature.kernel_arguments(outputs, inputs)
        )
        return self._backend.bind_arguments(self.compiled.kernel, arguments, self._parameters)

    def pass_arguments_to(self, function: Callable[..., Any]) -> Any:
        """Call something else with the kernel's arguments."""
        return function(
            *self.signature.kernel_arguments(self.outputs, self._inputs), **self._parameters
        )

    def store_returned(self, returned: object) -> None:
        if self.compiled.returns:
            self._buffers.returned = returned

    def _run_and_keep(self) -> object:
        self._buffers.returned = returned = self.run_bare()
        return returned

    def use_returned_shapes(self) -> None:
        """Where the reference has not been asked for them."""
        updated = [self._inputs[place] for place in self.signature.updated_indices]
        shapes = [
            tuple(getattr(each, "shape", ()))
            for each in returned_outputs(self._buffers.returned, updated)
        ]
        if not self._backend.has_mutable_arrays:
            shapes = shapes[: len(shapes) - len(updated)]
        if len(shapes) == len(self.signature.outputs):
            shapes = [
                new if old.shape else ()
                for new, old in zip(shapes, self.signature.outputs, strict=True)
            ]
            self.signature = self.signature.with_shapes(
                [each.shape for each in self.signature.inputs], shapes
            )

    def results(self) -> list[Any]:
        """The last call's: device arrays, and any numbers that it returned."""
        return self._results(self._buffers.returned, self.outputs, self._inputs)

    def _results(
        self, returned: object, outputs: Sequence[Any], inputs: Sequence[Any]
    ) -> list[Any]:
        if self.compiled.returns:
            outputs = checked_returns(self._backend, self.signature, returned, inputs)
            if not self._backend.has_mutable_arrays:
                return [*outputs]  # The updated inputs are among them.
        own = self._buffers.inputs if inputs is self._inputs else inputs
        return [*outputs, *(own[place] for place in self.signature.updated_indices)]

    def download(self, targets: Sequence[Array], results: Sequence[Any] | None = None) -> None:
        for target, result in zip(targets, results or self.results(), strict=True):
            if isinstance(result, np.generic):
                target[...] = result
            else:
                self._backend.download(target.reshape(result.shape), result)

    def read(self) -> Sequence[Array]:
        """The last call's results on the host, in its form. The next call may overwrite them."""
        self._backend.synchronize()
        if self._backend.shares_host_memory:
            pairs = zip(self.results(), self.signature.results, strict=True)
            arrays = ((np.asarray(result), spec.shape) for result, spec in pairs)
            return [each if each.shape == shape else each.reshape(shape) for each, shape in arrays]
        self.download(landings := self._buffers.download_targets(self.signature))
        return landings

    def allocating_round_trip(self, arrays: Sequence[Array], setup: Container[int]) -> None:
        """Allocating everything, as the library's tutorial does."""
        backend, specs = self._backend, self.signature.outputs[: len(self.outputs)]
        inputs = self._inputs
        if not backend.shares_host_memory:
            pairs = enumerate(zip(inputs, arrays, strict=True))
            inputs = [old if n in setup else backend.to_device(new) for n, (old, new) in pairs]
        outputs = [backend.empty(spec.shape, spec.dtype) for spec in specs]
        returned = self._bind(outputs, inputs)()
        if not backend.shares_host_memory:
            for result in self._results(returned, outputs, inputs):
                if not isinstance(result, np.generic):
                    backend.to_host(result)
