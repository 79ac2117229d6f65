"""What Numba's machine code for a function depends on.

Numba's own key will not do: it leaves out globals and helpers, so it goes stale, and it holds a
closure's helpers by a number that is new in each process, so it misses.
"""

import os
import sys
from collections.abc import Iterator
from functools import cache
from types import FunctionType
from typing import Any
from weakref import WeakKeyDictionary

from kernelmatch.core import __version__
from kernelmatch.core.fingerprint import Fingerprint, FingerprintError, package_of

_REGISTRIES = {
    "numba.core.typing.templates": "builtin_registry",
    "numba.core.imputils": "builtin_registry",
    "numba.cuda.typing.templates": "builtin_registry",
    "numba.cuda.core.imputils": "builtin_registry",
    "numba.cuda.cudaimpl": "registry",
}
_before_compiling: WeakKeyDictionary[Any, str] = WeakKeyDictionary()


class NumbaFingerprint(Fingerprint):
    """Also of jitted functions, intrinsics and Numba's types. It does not import Numba."""

    def __init__(self, *own: object) -> None:
        super().__init__(own)
        self.dispatchers: list[Any] = []

    def add(self, value: Any) -> None:
        # `from numba import types` gives this alias only once something has been compiled.
        is_alias = value is sys.modules.get("numba.types", self)
        super().add(sys.modules["numba.core.types"] if is_alias else value)

    def describe_library_object(self, value: Any) -> object:
        if package_of(type(value)) != "numba":
            return super().describe_library_object(value)
        kinds = {each.__name__ for each in type(value).__mro__}
        if "_DispatcherBase" in kinds:
            self.dispatchers.append(value)
            fixed = None if value._can_compile else tuple(value.nopython_signatures)
            options = tuple(sorted(value.targetoptions.items()))
            pipeline = value._compiler.pipeline_class
            return value.py_func, options, getattr(value, "locals", None), fixed, pipeline
        if "_Intrinsic" in kinds:
            return value._name, value._defn, value._prefer_literal
        if "Signature" in kinds:
            return value.return_type, value.args
        if "Type" in kinds:
            return value.name, value.key
        return super().describe_library_object(value)


def key_for(dispatcher: Any, signature: object, target: object) -> str:
    """Raises OpaqueError if its code must not be kept."""
    walk = NumbaFingerprint(dispatcher.py_func)
    key = walk.digest(dispatcher, signature, target, _compiler(), _settings(), tuple(_extensions()))
    for each in walk.dispatchers:
        if not _is_current(each) and each is not dispatcher:
            raise FingerprintError(f"{each.__name__} may have been compiled with other values")
    return key


def _is_current(dispatcher: Any) -> bool:
    """Numba freezes globals as it compiles, and links the code that a helper already has."""
    now = NumbaFingerprint(dispatcher.py_func).digest(dispatcher)
    if not dispatcher.overloads:
        _before_compiling[dispatcher] = now
    return _before_compiling.get(dispatcher) == now and dispatcher._cache.cache_path is None


@cache
def _compiler() -> tuple[str, ...]:
    names = "numba", "llvmlite", "numpy"
    return __version__, *(sys.modules[name].__version__ for name in names)


def _settings() -> str:
    """Such as bounds checks and the level of optimisation."""
    config = vars(sys.modules["numba.core.config"])
    plain = {k: v for k, v in config.items() if k.isupper() and isinstance(v, int | str | None)}
    # numba.cuda adds its own only as its parts load, so those are taken where it takes them.
    settled = {k: v for k, v in plain.items() if not k.startswith("CUDA_")}
    settled |= {k: v for k, v in os.environ.items() if k.startswith("NUMBA_CUDA_")}
    return repr(sorted(settled.items()))


def _extensions() -> Iterator[object]:
    """With `@overload` or `@lower_builtin`, a function's code lies in a registry."""
    for module, name in _REGISTRIES.items():
        registry = getattr(sys.modules.get(module), name, None)
        for entries in getattr(registry, "__dict__", {}).values():
            for code in map(_code_in, entries if isinstance(entries, list) else ()):
                if isinstance(code, FunctionType) and not _is_numbas(code):
                    yield code


def _code_in(entry: Any) -> object:
    if not isinstance(entry, tuple):
        return getattr(entry, "_overload_func", None)
    # An intrinsic registers itself as it is compiled. It is followed by its name.
    is_lowering = len(entry) == 3 or isinstance(entry[1], tuple)
    return entry[0] if is_lowering and entry[0] is not entry[1] else None


def _is_numbas(function: FunctionType) -> bool:
    return str(function.__globals__.get("__name__")).partition(".")[0] == "numba"
