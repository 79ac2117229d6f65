"""Takes a call's arrays to the device, runs the port that fits them, and hands the results back."""

import math
import threading
from collections.abc import Callable, Hashable, Sequence
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np

from kernelmatch.core.arrays import Array, to_native
from kernelmatch.standalone.runtime.replacements import Unsupported


class PortDevice:
    """A device and one stream on it. This class is the CPU, and each GPU library has a subclass.

    For its own arrays, a subclass also says whether one `is_dense`, can `copy` one that is not, and
    gives the address space and the address as `memory_of`.
    """

    array_type: ClassVar[Any] = ()

    @classmethod
    def place_of(cls, arrays: Sequence[Any]) -> tuple[Hashable, tuple[Any, ...]]:
        """Return a key for where a call on these device arrays runs, and the class's arguments."""
        return None, ()

    def begin_call(self) -> None:
        """A library may need a context or a setting until `end_call`."""

    def end_call(self) -> None:
        """Undo what `begin_call` did."""

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Any:
        return np.empty(shape, dtype)

    def upload(self, array: Array) -> Any:
        return array

    def download(self, array: Any, target: Array | None = None) -> Array:
        result: Array = array
        return result


class Port:
    """A function's variants. Each has a guard that declines what it does not cover, and a builder.

    A built variant keeps its working arrays from call to call, so each stream has its own.
    """

    MAX_STREAMS = 8
    _PLAIN_DTYPES = frozenset(map(np.dtype, "bBhHiIlLfdFD"))

    def __init__(
        self,
        device_class: type[PortDevice],
        variants: Sequence[tuple[Callable[..., Any], Callable[..., Any]]],
        inputs: Sequence[str],
        updated: Sequence[str],
        needs_c_order: bool = False,
    ) -> None:
        self._needs_c_order = needs_c_order
        self.variants, self._device_class, self._inputs = variants, device_class, inputs
        self._updated = [inputs.index(name) for name in updated]
        self._devices: dict[Hashable, tuple[PortDevice, dict[Any, Any]]] = {}
        self._lock = threading.Lock()

    def __call__(self, arrays: Sequence[Any], parameters: Sequence[Any]) -> Sequence[Any]:
        array_type = self._device_class.array_type
        on_device = [array for array in arrays if isinstance(array, array_type)]
        natives = (
            arrays if len(on_device) == len(arrays) else [*map(self._native, self._inputs, arrays)]
        )
        builder, numbers = self._choose(natives, parameters)
        if self._needs_c_order and not all(map(_is_in_c_order, arrays)):
            raise ValueError(
                "the original's results depend on the layout of its arrays, and the port has those "
                "of C order; give contiguous arrays"
            )
        key, place = self._device_class.place_of(on_device)
        with self._lock:
            if key not in self._devices:
                self._devices[key] = self._device_class(*place), {}
                if len(self._devices) > self.MAX_STREAMS:
                    del self._devices[next(iter(self._devices))]
            device, kernels = self._devices[key]
            device.begin_call()
            try:
                if self._updated:
                    self._require_updatable(device, arrays)
                if builder not in kernels:
                    kernels[builder] = builder(device)
                dense = [_dense(device, array) for array in natives]
                results = [*kernels[builder](*dense, *numbers)]
                for index in self._updated:
                    _write_back(device, arrays[index], natives[index], dense[index])
                    results = [arrays[index] if own is dense[index] else own for own in results]
                if on_device or not array_type:
                    return results
                return [device.download(r) if isinstance(r, array_type) else r for r in results]
            finally:
                device.end_call()

    def _native(self, name: str, array: Any) -> Any:
        """A subclass of NumPy's array, such as a masked one, has arithmetic of its own."""
        if type(array) is np.ndarray and array.flags.carray and array.dtype in self._PLAIN_DTYPES:
            return array
        if type(array) in (np.ndarray, np.memmap):
            native = to_native(array)
            return native if native.flags.aligned else native.copy()
        if not isinstance(array, self._device_class.array_type):
            kind = f"{type(array).__module__}.{type(array).__name__}".removeprefix("builtins.")
            raise TypeError(f"{name} is a {kind}; give a plain array, as np.asarray({name}) makes")
        return array

    def _choose(self, arrays: Sequence[Any], parameters: Sequence[Any]) -> tuple[Any, Any]:
        needs = []
        for guard, builder in self.variants:
            try:
                return builder, guard(*arrays, *parameters)
            except Unsupported as error:
                needs.append(error.args[0])
        pairs = zip(self._inputs, arrays, strict=True)
        given = "".join(f"; {name} is {a.dtype} of shape {a.shape}" for name, a in pairs)
        raise Unsupported(", or ".join(dict.fromkeys(needs)) + given)

    def _require_updatable(self, device: PortDevice, arrays: Sequence[Any]) -> None:
        """Kernels would not see a write to one input through another."""
        spans = [_span_of(device, array) for array in arrays] if arrays[1:] else []
        for index in self._updated:
            name, array = self._inputs[index], arrays[index]
            if isinstance(array, np.ndarray) and not array.flags.writeable:
                raise ValueError(f"{name} is read-only, but it is updated; give a copy")
            for position, (space, start, end) in enumerate(spans):
                own_space, own_start, own_end = spans[index]
                is_near = space == own_space and start < own_end and own_start < end
                if is_near and position != index and _overlap(device, array, arrays[position]):
                    second = self._inputs[position]
                    raise ValueError(f"{name} is updated, and {second} shares its memory; copy one")


def _is_in_c_order(array: Any) -> bool:
    return bool(_at(0, array).flags.c_contiguous)


def _dense(device: Any, array: Any) -> Any:
    if isinstance(array, np.ndarray):
        return device.upload(array)
    if device.is_dense(array):
        return array
    dense = device.empty(array.shape, array.dtype)
    device.copy(dense, array, is_back=False)
    return dense


def _write_back(device: Any, given: Any, native: Any, dense: Any) -> None:
    if isinstance(given, np.ndarray):
        device.download(dense, native)
        if native is not given:
            given[...] = native
    elif dense is not given:
        device.copy(dense, given, is_back=True)


def _span_of(device: Any, array: Any) -> tuple[Hashable, float, float]:
    """Return an address space, and addresses in it between which the array lies."""
    if isinstance(array, np.ndarray):
        return "host", -math.inf, math.inf
    space, address = device.memory_of(array)
    if device.is_dense(array):
        return space, address, address + array.nbytes
    return space, -math.inf, math.inf


def _overlap(device: Any, a: Any, b: Any) -> bool:
    if isinstance(a, np.ndarray):
        return np.shares_memory(a, b)
    return np.shares_memory(_at(device.memory_of(a)[1], a), _at(device.memory_of(b)[1], b))


def _at(address: int, array: Any) -> Array:
    """Return a NumPy array with this layout, to compare addresses. It must never be read."""
    layout = {"shape": array.shape, "strides": array.strides, "typestr": array.dtype.str}
    # NumPy takes a null address for no data, so both arrays are moved alike.
    data = {"data": (address + 4096, True), "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=layout | data))
