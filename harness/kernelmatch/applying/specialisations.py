"""Wrap a plain function as an operation inside `apply`, and reuse that while it stays valid."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kernelmatch.applying.code_key import code_key
from kernelmatch.core.arrays import Array
from kernelmatch.core.definitions import Definition, Implementation, Operation
from kernelmatch.core.flat_function import FlatFunction
from kernelmatch.core.flat_results import ResultLayout
from kernelmatch.core.libraries import BASELINE_BACKEND
from kernelmatch.core.plain_functions import PlainFunction
from kernelmatch.core.plugin_cwd import in_plugin_cwd
from kernelmatch.core.randomness.generators import generators_among
from kernelmatch.core.silenced_output import silenced_output
from kernelmatch.core.stated_tolerance import StatedTolerance
from kernelmatch.functions.analysis import analyse_one_call
from kernelmatch.functions.arguments import BoundArguments
from kernelmatch.functions.definitions import unported_implementations
from kernelmatch.functions.function_info import FunctionInfo
from kernelmatch.functions.loading import Function
from kernelmatch.functions.wrapping import analyse_and_port
from kernelmatch.verification.shape_inference import shape_rule_of

_MAX_CACHED = 16
_MAX_EXAMPLE_LENGTH = 256

Shapes = tuple[tuple[int, ...], ...]
_HeldNumbers = tuple[tuple[str, str], ...]
"""The name and the repr of each number that is in one of the caller's dicts or objects."""


@dataclass(frozen=True)
class WrapOptions:
    """The parts of the user's request that affect how a function is wrapped."""

    numpy_only: bool
    device: str | None
    tolerance: StatedTolerance | None


@dataclass(frozen=True, eq=False)
class Specialisation:
    """A function's operation and implementations, for inputs of certain dtypes and ranks."""

    info: FunctionInfo
    operation: Operation
    implementations: Sequence[Implementation]
    example_shapes: Shapes
    function: Function
    """If this is a flat function, it knows which results are entries of the arguments."""

    @property
    def definitions(self) -> list[Definition]:
        return [self.operation, *self.implementations]

    @property
    def changing_parameters(self) -> set[str]:
        """The numbers that the function itself changes from call to call, such as a clock."""
        rebound = self.function.rebound_leaves if isinstance(self.function, FlatFunction) else set()
        return rebound & self.operation.defaults.keys()

    def is_made_for(self, arguments: BoundArguments) -> bool:
        return self.example_shapes == arguments.shapes and all(
            repr(self.operation.defaults[name]) == repr(arguments.values[name])
            for name in self.changing_parameters
        )

    def may_accept(self, shapes: Shapes) -> bool:
        """Return whether it is worth trying on these shapes. The first result is still checked."""
        return self.info.has_probes and shape_rule_of(self.operation).accepts_shapes(shapes)


_cache: dict[tuple[object, Shapes, _HeldNumbers], Specialisation] = {}
"""Compiled kernels are cached by their definitions' identity, so this keeps those alive too."""


class SpecialisationCache:
    """Finds or makes specialisations of one function, with its present code and parameters."""

    def __init__(
        self,
        plain: PlainFunction,
        function: Function,
        arguments: BoundArguments,
        options: WrapOptions,
    ) -> None:
        self._name, self._function, self._options = plain.name, function, options
        nodes = function.structure.nodes if isinstance(function, FlatFunction) else ()
        held, parameters = {part for n in nodes for _, part in n.entries}, arguments.parameters
        # Each call brings its own generators, though a chain's stage keeps those that it has.
        passed = set() if plain.is_stage else generators_among(parameters).keys()
        self._held = tuple((k, repr(v)) for k, v in parameters.items() if k in held - passed)
        with_types = {k: type(v) if k in held | passed else v for k, v in parameters.items()}
        # A function with no key gets a unique one, so only this cache object finds its entries.
        code = code_key(plain.name, function, with_types) or object()
        self._key = plain, code, options, arguments.positional, tuple(arguments.arrays)

    def get(
        self,
        arguments: BoundArguments,
        exact_shapes: bool,
        load_examples: Callable[[], BoundArguments],
    ) -> Specialisation:
        """Return a specialisation for the shapes and dtypes of `arguments`.

        Without `exact_shapes`, one that was made for other shapes or other changing parameters may
        be returned, to save compiling. Values are needed only to make a new one, and come from
        `load_examples`.
        """
        types = tuple((a.dtype.newbyteorder("="), a.ndim) for a in arguments.arrays.values())
        key, shapes = (self._key, types), arguments.shapes
        if (key, shapes, self._held) in _cache:
            return _cache[key, shapes, self._held]
        if not exact_shapes:
            for (cached_key, cached_shapes, held), cached in reversed(_cache.items()):
                differing = {name for name, _ in set(held) ^ set(self._held)}
                fits = cached_key == key and differing <= cached.changing_parameters
                if fits and (cached_shapes == shapes or cached.may_accept(shapes)):
                    return cached
        function = self._function
        if isinstance(function, FlatFunction):  # Its first call decides what its results are.
            function = replace(function, layout=ResultLayout())
        made = _specialise(self._name, function, load_examples(), self._options)
        _cache[key, shapes, self._held] = made
        for oldest in list(_cache)[:-_MAX_CACHED]:
            del _cache[oldest]
        return made


@in_plugin_cwd()
def specialise_for_numpy(
    name: str, function: Function, arguments: BoundArguments
) -> tuple[Specialisation, list[Array]]:
    """Wrap the function by calling it just once, and return that call's results too.

    Nothing is compiled, so nothing is cached.
    """
    info, results = analyse_one_call(name, function, arguments)
    # Other caches hold on to operations, and must not keep the caller's arrays alive.
    info = replace(info, arguments=arguments.with_placeholder_arrays())
    in_numpy = _numpy_only(unported_implementations(info, function, {}, None))
    operation = info.operation(function)
    return Specialisation(info, operation, in_numpy, arguments.shapes, function), results


def _specialise(
    name: str, function: Function, examples: BoundArguments, options: WrapOptions
) -> Specialisation:
    # A stage is traced even for NumPy, since only that shows whether its chain can go in bands.
    with silenced_output():
        info, ports, _ = analyse_and_port(name, function, examples, options.tolerance)
    info = _with_private_examples(info)
    operation = info.operation(function)
    unported = unported_implementations(info, function, ports.refused, options.device)
    if options.numpy_only:
        # The function is compared with itself, so measuring a tolerance would only cost time.
        operation = replace(operation, has_measured_tolerance=False)
        return Specialisation(info, operation, _numpy_only(unported), examples.shapes, function)
    implementations = [*ports.implementations, *unported]
    return Specialisation(info, operation, implementations, examples.shapes, function)


def _numpy_only(implementations: Iterable[Implementation]) -> list[Implementation]:
    return [found for found in implementations if found.backend == BASELINE_BACKEND]


def _with_private_examples(info: FunctionInfo) -> FunctionInfo:
    """Copy the examples, so that the cache neither holds the caller's arrays nor sees them change.

    Probes need only a small crop, so a function that has probes keeps no more than that.
    """
    arrays, dims = list(info.arguments.arrays.values()), info.dims
    if arrays and info.has_probes:
        size = tuple(min(length, _MAX_EXAMPLE_LENGTH) for length in dims.example_size)
        rng = np.random.default_rng(0) if info.probe_values == "shifted" else None
        arrays = dims.resized(arrays, size, rng, info.sorted_inputs)
        dims = replace(dims, example_size=size)
    copies = [np.array(array) for array in arrays]
    return replace(info, arguments=info.arguments.with_arrays(copies), dims=dims)
