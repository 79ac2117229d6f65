"""Hash a plain function, to tell when kernels compiled from it may be reused in this process."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import fields, is_dataclass
from functools import partial
from operator import attrgetter, is_
from types import BuiltinFunctionType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np

from kernelmatch.backends.numba_shared.fingerprint import NumbaFingerprint
from kernelmatch.core.disk_cache import log
from kernelmatch.core.fingerprint import FingerprintError
from kernelmatch.core.flat_function import users_function
from kernelmatch.core.function_uses import DATA_READERS, code_uses
from kernelmatch.core.randomness.generators import generator_of, is_generator_object

_PURE_PACKAGES = {
    *("numpy", "scipy", "numba", "kernelmatch", "builtins", "math", "cmath", "statistics"),
    *("operator", "_operator", "itertools", "functools", "_functools", "collections", "copy"),
    *("dataclasses", "enum", "typing", "abc", "numbers", "fractions", "contextlib", "warnings"),
    *("random", "_random"),
}
"""The results of these packages follow from their arguments, except for `DATA_READERS`.
Random numbers are drawn anew in each call, and are never part of a kernel."""
_DYNAMIC_LOOKUPS = {"getattr", "vars", "__dict__", "attrgetter"}
"""The key covers only the attributes that the code names, and these can reach the others."""
_cell_contents = attrgetter("cell_contents")


class _ProcessFingerprint(NumbaFingerprint):
    """A fingerprint in which a random generator is its identity, since its state may change."""

    def add(self, value: Any) -> None:
        owner = value if is_generator_object(value) else generator_of(value)
        # The kernels that are stored under the key hold the generator, so its id stays its own.
        super().add(value if owner is None else (id(owner), getattr(value, "__name__", "")))

    @property
    def visited(self) -> list[object]:
        """Each value that was added, other than tuples, code, numbers and text."""
        return [value for _, value in self._seen.values()]


class CodeSnapshot:
    """All that `code_key` read of a function, kept so that a change shows without hashing it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        """Raise FingerprintError if the function has no key."""
        fingerprint = _ProcessFingerprint(function)
        _pure_digest(fingerprint, function)
        values = fingerprint.visited
        self._arrays = [
            (own, _content_of(own)) for own in values if type(own) in (np.ndarray, np.void)
        ]
        self._readers = [read for own in values if (read := _reader_of(own, fingerprint.names))]
        self._parts = self._read()

    def _read(self) -> list[object]:
        return [part for read in self._readers for part in read()]

    def is_current(self) -> bool:
        try:
            parts = self._read()
        except (AttributeError, ValueError):  # A field or a variable has been deleted.
            return False
        is_same = len(parts) == len(self._parts) and all(map(is_, parts, self._parts))
        return is_same and all(_content_of(own) == content for own, content in self._arrays)


def _content_of(array: Any) -> object:
    return array.dtype, array.shape, array.strides, array.tobytes()


def _reader_of(value: Any, names: Collection[str]) -> Callable[[], Iterable[object]] | None:
    """Return what reads the objects that the value holds now, unless it can never hold others."""
    if type(value) is FunctionType:
        namespace, used = value.__globals__, code_uses(value.__code__).global_names
        cells = value.__closure__ or ()
        return lambda: (
            *(value.__code__, value.__defaults__, value.__kwdefaults__),
            *map(namespace.get, used),
            *map(_cell_contents, cells),
        )
    if type(value) in (list, set):
        return lambda: (*value, value)
    if type(value) in (dict, MappingProxyType):
        return lambda: (*value, *value.values(), value)
    if isinstance(value, ModuleType):
        members = vars(value)
        return partial(map, members.get, [name for name in names if name in members])
    if isinstance(value, type):
        return (
            None if value.__module__ in _PURE_PACKAGES else lambda: (*vars(value).values(), value)
        )
    if is_dataclass(value):
        fields_of = attrgetter("__class__", "__class__", *(own.name for own in fields(value)))
        return lambda: (*fields_of(value), getattr(value, "__dict__", None))
    if isinstance(value, np.ndarray | np.generic | np.ufunc | BuiltinFunctionType):
        return None
    # The dict of an object's attributes has been visited too.
    return lambda: (type(value), getattr(value, "__dict__", None))


def code_key(name: str, function: Callable[..., Any], *values: object) -> str | None:
    """Hash the values, and the function's code, helpers and globals.

    Return None if the function may read anything else, such as a file or the environment. A trace
    would have turned what it read into a constant.
    """
    try:
        return _pure_digest(_ProcessFingerprint(users_function(function)), function, *values)
    except FingerprintError as error:
        log.debug("%s is compiled every time: %s", name, error)
        return None


def _pure_digest(fingerprint: _ProcessFingerprint, *values: object) -> str:
    key = fingerprint.digest(*values)
    if fingerprint.uses_cached_function:
        raise FingerprintError("it uses a cached function")
    readers = (DATA_READERS | _DYNAMIC_LOOKUPS).intersection(fingerprint.names)
    if impure := (fingerprint.packages - _PURE_PACKAGES) | readers:
        raise FingerprintError(f"it uses {min(impure)}, which may read outside state")
    return key
