"""Call a maker: the user's function that makes a plain function's arguments for a size."""

import pickle
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from inspect import Parameter
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.fingerprint import Fingerprint, FingerprintError
from kernelmatch.core.flat_function import FlatFunction
from kernelmatch.core.parameter_values import describe_settings
from kernelmatch.core.plugin_cwd import in_plugin_cwd
from kernelmatch.core.python_signatures import effective_signature
from kernelmatch.core.sizes import Size
from kernelmatch.core.text import join_names, pluralise
from kernelmatch.core.tracebacks import describe_error
from kernelmatch.core.units import format_size
from kernelmatch.functions.arguments import BoundArguments, bind_examples, declared_arguments
from kernelmatch.functions.casting import DTYPE, cast_within, parse_dtype
from kernelmatch.functions.examples import as_example
from kernelmatch.functions.flattening import FlatteningRules, flatten_call
from kernelmatch.functions.loading import Function

_LENGTH_DEFAULTS = (int, np.integer, type(None))


@dataclass(frozen=True)
class ExampleMaker:
    """A maker, with the names of the settings that go to it. Those are its options."""

    name: str
    function: Function
    options: Mapping[str, Parameter]
    positional: tuple[Parameter, ...]
    """The other arguments that can take a length, in order. The last may be `*args`."""
    casts: bool = False
    """Whether the option `dtype` is none of its arguments, and casts what it returns."""

    @classmethod
    def from_function(cls, name: str, function: Function, names: Sequence[str]) -> "ExampleMaker":
        """`names` are those of the user's settings, of which it takes the ones that it declares."""
        try:
            declared = list(effective_signature(function).parameters.values())
        except (TypeError, ValueError):
            raise KernelmatchError(
                f"{name} has no signature that Python can read; call it from a function of your own"
            ) from None
        by_name = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
        options = {arg.name: arg for arg in declared if arg.name in names and arg.kind in by_name}
        rest = [arg for arg in declared if arg.name not in options]
        positional = tuple(arg for arg in rest if arg.kind <= Parameter.VAR_POSITIONAL)
        return cls(name, function, options, positional)

    def with_cast(self) -> "ExampleMaker":
        """Return a maker that has the option `dtype`, if this one lacks it."""
        if DTYPE in self.options:
            return self
        option = Parameter(DTYPE, Parameter.KEYWORD_ONLY)
        return replace(self, options={**self.options, DTYPE: option}, casts=True)

    def axes_for(self, sizes: Sequence[Size]) -> tuple[str, ...]:
        """Return the names of the lengths that it is given for these sizes, which may be none."""
        named = [arg for arg in self.positional if arg.kind is not Parameter.VAR_POSITIONAL]
        required = [arg.name for arg in named if arg.default is arg.empty]
        usable = list(required)
        for arg in named[len(required) :]:
            if not isinstance(arg.default, _LENGTH_DEFAULTS) or isinstance(arg.default, bool):
                break
            usable.append(arg.name)
        takes_more = len(usable) == len(named) < len(self.positional)
        if not sizes or not (usable or takes_more):
            return tuple(required)
        rank = len(sizes[0])
        for size in sizes:
            if len(size) != rank:
                raise KernelmatchError(
                    f"{format_size(sizes[0])} and {format_size(size)} cannot both be sizes for "
                    f"{self.name}; give each the same number of lengths"
                )
        if rank < len(required) or (rank > len(usable) and not takes_more):
            lengths = required if rank < len(required) else usable
            raise KernelmatchError(
                f"{format_size(sizes[0])} is no size for {self.name}, which takes "
                f"{pluralise(len(lengths), 'length')}; write {' x '.join(lengths)}, or give "
                "what is no length by name, with --param"
            )
        return (*usable, *(f"n{n + 1}" for n in range(len(usable), rank)))[:rank]

    def as_keywords(self, options: Mapping[str, Any]) -> dict[str, Any]:
        own = (k for k in options if not (self.casts and k == DTYPE))
        return {k: _as_declared(options[k], self.options[k].default) for k in own}

    def make(self, size: Size, options: Mapping[str, Any], seed: int) -> Any:
        """Return what it returns. Raise KernelmatchError if it fails."""
        kwargs = self.as_keywords(options)
        args = list(size)
        if options and all(arg.kind is arg.POSITIONAL_OR_KEYWORD for arg in self.positional):
            # An option may stand before a length.
            kwargs |= {arg.name: args.pop(0) for arg in self.positional[: len(size)]}
        try:
            with in_plugin_cwd(), _seeded(seed):
                made = self.function(*args, **kwargs)
        except (Exception, SystemExit) as error:
            summary, detail = describe_error(error)
            raise KernelmatchError(
                f"{self.describe_call(size, options)} fails: {summary}\n{detail}".rstrip()
            ) from None
        return cast_within(made, parse_dtype(options[DTYPE])) if self.casts else made

    def describe_call(self, size: Size, options: Mapping[str, Any]) -> str:
        settings = (describe_settings({name: options[name]}) for name in self.as_keywords(options))
        call = f"{self.name}({', '.join([*map(str, size), *settings])})"
        return f"{call} as {options[DTYPE]}" if self.casts else call


class MadeCall(NamedTuple):
    """The function, flattened if need be, and the arguments that the maker gave for one size."""

    size: Size
    function: Function
    arguments: BoundArguments
    form: tuple[str, ...] | int | None
    """The keys of the dict or the length of the tuple that it returned, or None for one value."""


def differing_constants(first: Function, second: Function) -> set[str]:
    """Return the leaves that two flat functions hold as constants, with other values."""
    if not (isinstance(first, FlatFunction) and isinstance(second, FlatFunction)):
        return set()

    def is_same(a: Any, b: Any) -> bool:
        if a is b:
            return True
        with suppress(FingerprintError):
            return Fingerprint().digest(a) == Fingerprint().digest(b)
        with suppress(Exception):  # A library's object can be compared only if it can be pickled.
            return pickle.dumps(a) == pickle.dumps(b)
        return False

    shared = first.constants.keys() & second.constants.keys()
    return {name for name in shared if not is_same(first.constants[name], second.constants[name])}


@dataclass(frozen=True)
class MadeExamples:
    """The source of a function's arguments at any size, for one value of each option."""

    name: str
    function: Function
    maker: ExampleMaker
    options: Mapping[str, Any]
    settings: Mapping[str, Any]
    """These go to the function, as `varied` does."""
    varied: Mapping[str, Sequence[Any]]
    as_parameters: frozenset[str] = frozenset()
    """The leaves that are no numbers, but that differ between the sizes or the variants."""

    def bind(self, size: Size, seed: int = 0) -> MadeCall:
        call = self.maker.describe_call(size, self.options)
        returned = self.maker.make(size, self.options, seed)
        made, named = self._split(returned, call)
        rules = FlatteningRules(self.varied, stacks_lists=False, as_parameters=self.as_parameters)
        flat = flatten_call(self.name, self.function, made, {**named, **self.settings}, rules)

        def read(name: str, value: Any) -> Any:
            return value if name in self.as_parameters else as_example(f"{name} of {call}", value)

        names: Iterable[str] = (f"example {n}" for n in count(1))
        if isinstance(flat.function, FlatFunction):
            names = flat.function.positional
        arguments = bind_examples(
            self.name,
            flat.function,
            [read(name, value) for name, value in zip(names, flat.args, strict=False)],
            {name: value for name, value in flat.kwargs.items() if name in self.settings},
            self.varied,
            extra_keywords=[*flat.kwargs, *self.varied],
            named_examples={
                k: read(k, v) for k, v in flat.kwargs.items() if k not in self.settings
            },
            made_by=call,
        ).with_native_arrays()
        form = tuple(named) or (len(made) if made is returned else None)
        return MadeCall(size, flat.function, arguments, form)

    def _split(self, made: Any, call: str) -> tuple[Sequence[Any], Mapping[str, Any]]:
        """Return the positional and the named examples among what the maker returned."""
        if not isinstance(made, Mapping):
            return made if type(made) in (tuple, list) else [] if made is None else [made], {}
        keywords = [key for key in made if isinstance(key, str)]
        names = [arg.name for arg in declared_arguments(self.name, self.function, 0, keywords)]
        if unknown := [key for key in made if key not in names]:
            raise KernelmatchError(
                f"{call} returns a dict with {unknown[0]!r}, but {self.name} takes "
                f"{join_names(names, 9)}; use those names, or to pass the dict as one argument, "
                "return it in a tuple"
            )
        return [], made


def _as_declared(value: Any, default: Any) -> Any:
    """Turn text such as float32 into a dtype or a NumPy type, if the default is one."""
    is_numpy_type = isinstance(default, type) and issubclass(default, np.generic)
    is_dtype_name = isinstance(value, str) and value in np.sctypeDict
    if is_dtype_name and (is_numpy_type or isinstance(default, np.dtype)):
        return np.dtype(value).type if is_numpy_type else np.dtype(value)
    return value


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seed the global generators, so that a maker that uses them gives every run the same data."""
    numpy_state, python_state = np.random.get_state(), random.getstate()
    np.random.seed(seed)
    random.seed(seed)
    try:
        yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)
