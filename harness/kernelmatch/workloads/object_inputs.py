"""Prepares examples that are a script's or a notebook's own objects for the trip to a worker."""

import pickle
from collections.abc import Callable, Iterable
from functools import partial
from types import MethodType
from typing import Any

import numpy as np

from kernelmatch.core.structure import Flattener, is_container
from kernelmatch.plugins.pickling import pickle_function


class PickledInputs(tuple[Any, ...]):
    """Examples that travel as a function does, so that their methods keep their source lines."""

    pickled: bytes

    def __reduce__(self) -> tuple[Callable[[bytes], "PickledInputs"], tuple[bytes]]:
        return _unpickle, (self.pickled,)


def _unpickle(pickled: bytes) -> PickledInputs:
    return _with_pickle(pickle.loads(pickled).args, pickled)


def _with_pickle(values: Iterable[Any], pickled: bytes) -> PickledInputs:
    inputs = PickledInputs(values)
    inputs.pickled = pickled
    return inputs


def examples(*values: Any) -> tuple[Any, ...]:
    """An error in pickling a partial of this function calls its arguments by this name."""
    return values


def with_source_lines(values: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return the values as they are, unless they hold an instance of a class of the user's."""
    kinds = {node.kind for node in _flattened(values).nodes}
    if kinds <= {tuple, list, dict} or any(isinstance(value, str) for value in values):
        return values
    return _with_pickle(values, pickle_function(partial(examples, *values)).pickled)


def is_method_of(owner: object, function: object) -> bool:
    return isinstance(function, MethodType) and function.__self__ is owner


def unbind_if_shared(
    function: Any, values: tuple[Any, ...], is_shared_with_rival: bool = False
) -> tuple[Any, tuple[Any, ...]]:
    """Make a method's object its first example, if a rival or another example shares any of it.

    Pickled apart, they would arrive with a copy each.
    """
    if isinstance(function, MethodType):
        in_object, in_values = _flattened(function.__self__), _flattened(values)
        parts = [*in_values.containers[1:], *in_values.leaves.values()]
        if is_shared_with_rival or any(map(in_object.has, parts)):
            return function.__func__, (function.__self__, *values)
    return function, values


def _flattened(value: Any) -> Flattener:
    def is_leaf(item: Any) -> bool:
        return not is_container(item) or (type(item) is tuple and not item)

    flattener = Flattener(is_leaf, lambda leaf: isinstance(leaf, np.ndarray))
    flattener.add(value, "")
    return flattener
