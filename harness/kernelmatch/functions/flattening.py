"""Flatten a call whose arguments hold dicts, lists or objects, so that nothing else meets one."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import partial
from inspect import Parameter
from itertools import combinations
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from kernelmatch.core.arrays import NUMERIC_KINDS
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.flat_function import ArgumentStructure, FlatFunction, user_package_of
from kernelmatch.core.function_uses import closure_values
from kernelmatch.core.parameter_values import MAX_NUMBERS_SHOWN
from kernelmatch.core.randomness.generators import is_generator_object
from kernelmatch.core.structure import Flattener, Part, is_container
from kernelmatch.functions.arguments import declared_arguments
from kernelmatch.functions.examples import is_array, is_data
from kernelmatch.functions.loading import Function


@dataclass(frozen=True)
class FlatCall:
    """A call with no containers among its arguments. It is the user's own if that had none."""

    function: Function
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    holds_arrays: bool = False
    """Whether any of its containers has an array in it."""


@dataclass(frozen=True)
class FlatteningRules:
    """What counts as structure, which depends on where the arguments came from."""

    varied: Collection[str] = ()
    """These arguments get other values later, so they stay whole."""
    stacks_lists: bool = True
    """Whether a list of arrays of one shape is one array, where it is an argument of its own."""
    as_parameters: Collection[str] = ()
    """These leaves are parameters although they are no numbers."""
    is_device_array: Callable[[Any], bool] = lambda value: False


def flatten_call(
    name: str,
    function: Function,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    rules: FlatteningRules | None = None,
) -> FlatCall:
    """Return the flat call. A keyword may name a leaf, such as state_dt, and then replaces it."""
    rules = rules or FlatteningRules()
    unchanged = FlatCall(function, args, kwargs)
    method = function
    if is_container(function) and not isinstance(function, MethodType):
        method = function.__call__  # type: ignore[operator]
    flattener = _CallFlattener(rules, user_package_of(method))
    if isinstance(method, MethodType) and flattener.is_structure(method.__self__):
        function, args = method.__func__, [method.__self__, *args]

    declared = declared_arguments(name, function, len(args), [*kwargs, *rules.varied])
    in_order, remaining = {}, list(args)
    for arg in declared:
        is_set = arg.name in kwargs or arg.name in rules.varied
        if remaining and not (is_set and (is_data(remaining[0]) or is_container(remaining[0]))):
            in_order[arg.name] = remaining.pop(0)
    values = {arg.name: arg.default for arg in declared} | in_order | dict(kwargs)
    is_complete = all(v is not Parameter.empty or k in rules.varied for k, v in values.items())
    structured = [
        arg.name
        for arg in declared
        if arg.name not in rules.varied
        and (
            flattener.is_structure(values[arg.name])
            or flattener.is_constant(in_order.get(arg.name))
        )
    ]
    # With too few or too many examples, binding them says what is wrong, or has its own rules.
    if not structured or remaining or not (is_complete or in_order.keys() & structured):
        return unchanged
    try:
        return flattener.flatten(function, declared, in_order, kwargs, structured)
    except RecursionError:
        raise KernelmatchError(f"the arguments of {name} are nested too deeply") from None


def flattened_arguments(function: Function) -> list[str]:
    """Return the names of the user's arguments that a flat function no longer has."""
    parts = function.structure.parts if isinstance(function, FlatFunction) else {}
    return [name for name, part in parts.items() if part != name]


def around_results(function: Function, arguments: Sequence[str], positional: int) -> FlatFunction:
    """Return a flat function for one that has flat arguments already, but nested results."""
    structure = ArgumentStructure({name: name for name in arguments}, positional, (), ())
    names = tuple(arguments[:positional]), tuple(arguments[positional:])
    return FlatFunction(function, structure, *names, {}, {}, (), user_package_of(function))


class _CallFlattener:
    """Applies the rules to the arguments of one call."""

    def __init__(self, rules: FlatteningRules, user_package: str) -> None:
        self._rules, self._package = rules, user_package

    def is_structure(self, value: Any) -> bool:
        """Return whether an argument is a container that holds arrays, or named parameters."""
        if self._is_leaf(value) or isinstance(value, MethodType):
            return False
        if type(value) in (tuple, list):
            if all(map(self._is_numbers, value)):
                return False
            is_frames = all(is_array(item) or isinstance(item, str) for item in value)
            shapes = {getattr(item, "shape", None) for item in value}
            if self._rules.stacks_lists and is_frames and len(shapes - {None}) <= 1:
                return False
        flattener = Flattener(self._is_leaf, self._is_array)
        flattener.add(value, "")
        return any(self._is_argument("", leaf) for leaf in flattener.leaves.values())

    def is_constant(self, value: Any) -> bool:
        """Return whether an example is code or an object, which no port could compare or store."""
        if isinstance(value, type | list | tuple) or self._is_array(value):
            return False
        is_object = isinstance(value, np.void | Enum | slice) or is_container(value, self._package)
        return is_object or callable(value) or type(value).__module__.startswith("scipy.")

    def flatten(
        self,
        function: Function,
        declared: Sequence[Parameter],
        in_order: Mapping[str, Any],
        kwargs: Mapping[str, Any],
        structured: Collection[str],
    ) -> FlatCall:
        given = {**in_order, **kwargs}
        flattener = Flattener(self._is_leaf, self._is_array, [arg.name for arg in declared])
        # An array that is an argument of its own keeps that name, wherever else it is.
        parts: dict[str, Part] = {
            arg.name: flattener.add_argument(given[arg.name], arg.name)
            if self._is_array(given.get(arg.name))
            else arg.name
            for arg in declared
        }
        flat_args: dict[str, Any] = {}
        flat_kwargs = {
            k: v for k, v in kwargs.items() if k not in structured and parts.get(k, k) == k
        }
        positional, keyword_only, defaults, constants = [], [], {}, {}
        for arg in declared:
            if arg.name in structured:
                known = len(flattener.leaves)
                parts[arg.name] = flattener.add_argument(given.get(arg.name, arg.default), arg.name)
                for name, leaf in list(flattener.leaves.items())[known:]:
                    if not self._is_argument(name, leaf):
                        constants[name] = leaf
                    elif arg.name in in_order:
                        positional.append(name)
                        flat_args[name] = leaf
                    else:
                        keyword_only.append(name)
                        if arg.name in kwargs or not _is_number(leaf):
                            flat_kwargs.setdefault(name, leaf)
                        else:
                            defaults[name] = leaf
            elif parts[arg.name] == arg.name:
                if arg.name in in_order:
                    positional.append(arg.name)
                    flat_args[arg.name] = in_order[arg.name]
                    continue
                keyword_only.append(arg.name)
                if arg.default is not arg.empty:
                    # Any other default is never passed, and says nothing of a setting's type.
                    is_typed = _is_number(arg.default) or isinstance(arg.default, str)
                    is_typed |= is_generator_object(arg.default)
                    defaults[arg.name] = arg.default if is_typed else None

        nodes = tuple(flattener.nodes)
        positional_count = sum(arg.kind is not Parameter.KEYWORD_ONLY for arg in declared)
        structure = ArgumentStructure(parts, positional_count, nodes, tuple(flattener.node_names))
        linked = tuple(_linked_leaves(flattener, constants))
        flat = FlatFunction(
            function,
            structure,
            tuple(positional),
            tuple(keyword_only),
            defaults,
            constants,
            linked,
            self._package,
        )
        held = {part for node in nodes for _, part in node.entries}
        holds_arrays = any(k in held and self._is_array(v) for k, v in flattener.leaves.items())
        return FlatCall(flat, list(flat_args.values()), flat_kwargs, holds_arrays)

    def _is_argument(self, name: str, leaf: Any) -> bool:
        is_parameter = _is_number(leaf) or is_generator_object(leaf)
        return self._is_array(leaf) or is_parameter or name in self._rules.as_parameters

    def _is_array(self, value: Any) -> bool:
        """A subclass or a data frame would lose what it adds to an array, so it is a constant."""
        if type(value) in (np.ndarray, np.memmap):
            return value.dtype.kind in NUMERIC_KINDS and bool(value.size)
        return self._rules.is_device_array(value)

    def _is_leaf(self, value: Any) -> bool:
        is_long = type(value) in (tuple, list) and len(value) > MAX_NUMBERS_SHOWN
        if not is_container(value, self._package) or self._is_array(value):
            return True
        return is_long and all(map(_is_number, value))

    def _is_numbers(self, value: Any) -> bool:
        """Return whether it holds no array and no object, as (3, 3) and [[1, 2], [3, 4]] do not."""
        if type(value) in (tuple, list):
            return all(map(self._is_numbers, value))
        return not (self._is_array(value) or is_container(value, self._package))


def _is_number(value: Any) -> bool:
    """An IntEnum, for one, is more than a number."""
    return type(value) in (bool, int, float, complex) or isinstance(value, np.number | np.bool_)


def _linked_leaves(flattener: Flattener, constants: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    arrays = [(k, v) for k, v in flattener.leaves.items() if isinstance(v, np.ndarray)]
    for (first, a), (second, b) in combinations(arrays, 2):
        if np.may_share_memory(a, b) and np.shares_memory(a, b):
            yield first, second
    for name, constant in constants.items():
        if any(map(flattener.has, _held_by(constant))):
            yield name, ""


def _held_by(value: Any) -> Iterator[Any]:
    """Yield the objects that a function or a partial brings with it."""
    inner: list[Any] = []
    if isinstance(value, FunctionType):
        inner = [*closure_values(value).values(), *(value.__defaults__ or ())]
    elif isinstance(value, partial):
        inner = [value.func, *value.args, *value.keywords.values()]
    yield from (item.__self__ if isinstance(item, MethodType) else item for item in inner)


def require_independent_leaves(name: str, function: Function, updates: Collection[str]) -> None:
    """Raise if the function changes something that a leaf would see, had it not been copied."""
    if not isinstance(function, FlatFunction):
        return
    for first, second in function.linked:
        if second and (first in updates or second in updates):
            raise KernelmatchError(
                f"{first} and {second} share memory, and {name} writes to it, but each array gets "
                "its own on a device; keep one array, and take the view inside the function"
            )
        if not second and (updates or function.layout.slots):
            raise KernelmatchError(
                f"{first} is a function that holds on to the arguments of {name}, which are copied "
                "for each call; make it a method, or pass it what it needs"
            )
