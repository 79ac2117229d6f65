"""Objects that a host step gives, such as an interpolator, a k-d tree or a sparse matrix.

The port keeps each in a variable, and every use of one is another host step.
"""

import operator
import re
from collections.abc import Iterator
from inspect import isroutine
from typing import Any, NoReturn

import numpy as np

from kernelmatch.compiler.ir.statements import HostResult, HostStep
from kernelmatch.compiler.refusal import Refusal, located
from kernelmatch.compiler.tracing import build
from kernelmatch.compiler.tracing.arrays import TracedArray
from kernelmatch.compiler.tracing.contents import Contents
from kernelmatch.compiler.tracing.numbers import HostNumber
from kernelmatch.compiler.tracing.recording import RECORDING
from kernelmatch.compiler.tracing.registry import HANDLERS, ON_HOST


class HostObject:
    """An object that `source` gives in any call, and that is `example` in this one."""

    __array_ufunc__ = None

    def __init__(self, source: str, example: Any, title: str, aliases: Contents) -> None:
        """It may hold the arrays that it was made from, so a write to one spoils `aliases`."""
        vars(self).update(_source=source, _example=example, _title=title, _aliases=aliases)

    def as_variable(self) -> HostNumber:
        self._aliases.read()
        return HostNumber(self._source, self._example)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        member, title = getattr(self._example, name), f"{self._title}.{name}"
        if isroutine(member):
            return HostObject(f"{self._source}.{name}", member, title, self._aliases)
        return used(title, getattr, self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        used(self._title, setattr, self, name, value)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return used(self._title, operator.call, self, *args, **kwargs)

    def __getitem__(self, key: Any) -> Any:
        return used(self._title, operator.getitem, self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        used(self._title, operator.setitem, self, key, value)

    def __iter__(self) -> Iterator[Any]:
        """SciPy's tests give tuples that have further attributes."""
        if not isinstance(self._example, tuple):
            self._refuse()
        return (self[position] for position in range(len(self._example)))

    def __neg__(self) -> Any:
        return self.operated("neg", self)

    def operated(self, name: str, *operands: Any) -> Any:
        return used(self._title, getattr(operator, f"__{name}__"), *operands)

    def _refuse(self, *others: Any) -> NoReturn:
        raise Refusal(f"using a {self._title} in this way")

    __bool__ = __len__ = __eq__ = __ne__ = _refuse
    __hash__ = object.__hash__


def used(title: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Record a host step on an object. It may change the object, and give an array of its own."""
    result = HANDLERS[ON_HOST][0](function, *args, **kwargs)
    step = RECORDING.get().scope.block[-1]
    assert isinstance(step, HostStep)
    step.label, step.has_effect = located(title), True
    if not step.results:
        _keep_copies(step)
    objects = [own for own in (*args, *kwargs.values()) if isinstance(own, HostObject)]
    for part in result if isinstance(result, tuple | list) else [result]:
        if isinstance(part, TracedArray) and _is_held(part, objects):
            part.root.read_only_reason = f"an array of a {objects[0]._title}"
        for other in objects if isinstance(part, HostObject) else ():
            part._aliases.may_overlap(other._aliases)
    return result


def _is_held(array: TracedArray, objects: list[HostObject]) -> bool:
    """Return whether a write to the array would reach one of the objects."""
    example = build.example_array(array.read())
    held = (found for own in objects for found in _arrays_in(own._example))
    return any(np.may_share_memory(example, other) for other in held)


def _arrays_in(item: Any) -> Iterator[Any]:
    item = getattr(item, "__self__", item)
    for part in (item, *getattr(item, "__dict__", {}).values()):
        if isinstance(part, np.ndarray):
            yield part


def _keep_copies(step: HostStep) -> None:
    """An object may hold on to a downloaded array, whose memory the port uses again."""
    for name in sorted(step.arrays.keys() - step.written):
        read_only_copy = f"np.broadcast_to({name}.copy(), {name}.shape)"
        if read_only_copy not in step.call:
            step.call = re.sub(rf"\b{name}\b", read_only_copy, step.call)


def host_object(step: HostStep, source: str, item: Any, arrays: dict[str, TracedArray]) -> Any:
    """Return a stand-in for a host step's result that is no array or number."""
    title = type(item).__name__
    if type(item).__module__ == "builtins" or isinstance(item, Iterator | np.dtype):
        raise Refusal(f"{step.label.partition(',')[0]}, which gives a {title},")
    name = RECORDING.get().new_variable("instance", item)
    step.results.append(HostResult(source, name))
    _keep_copies(step)
    aliases = Contents(build.constant(np.zeros(())))
    for array in arrays.values():
        aliases.may_overlap(array.root)
    return HostObject(name, item, title, aliases)
