"""Fingerprints of code that uses Numba. Nothing here imports Numba."""

import sys
from typing import Any

from kernelmatch.backends.function_copier import package_name
from kernelmatch.core.fingerprint import Fingerprint


class NumbaFingerprint(Fingerprint):
    """A Fingerprint that also follows jitted functions, intrinsics and Numba's types."""

    def __init__(self, *user_functions: object) -> None:
        super().__init__(user_functions)
        self.dispatchers: list[Any] = []
        """The user's jitted functions that were met."""

    def add(self, value: Any) -> None:
        # `from numba import types` gives this alias only once something has been compiled.
        is_alias = value is sys.modules.get("numba.types", self)
        super().add(sys.modules["numba.core.types"] if is_alias else value)

    def describe_library_object(self, value: Any) -> object:
        if is_dispatcher(value):
            self.dispatchers.append(value)
            options = tuple(sorted(value.targetoptions.items()))
            return value.py_func, options, getattr(value, "locals", None), fixed_signatures(value)
        if package_name(type(value)) == "numba":
            class_names = [cls.__name__ for cls in type(value).__mro__]
            if class_names[0].endswith("Intrinsic"):
                return value.__wrapped__
            if "Signature" in class_names:
                return value.return_type, value.args
            if "Type" in class_names:
                return value.name, value.key
        return super().describe_library_object(value)


def is_dispatcher(value: object) -> bool:
    """Return whether the value is what `numba.jit` or `numba.cuda.jit` makes of a function."""
    return package_name(type(value)) == "numba" and hasattr(type(value), "enable_caching")


def is_cuda_dispatcher(dispatcher: object) -> bool:
    return type(dispatcher).__module__.startswith("numba.cuda")


def fixed_signatures(dispatcher: Any) -> tuple[Any, ...]:
    """Return the signatures that a CPU function is limited to, which make it cast its arguments."""
    if dispatcher.signatures and not is_cuda_dispatcher(dispatcher):
        try:
            dispatcher.compile(dispatcher.signatures[0])  # It has this one, so nothing compiles.
        except RuntimeError:  # It may compile no others.
            return tuple(dispatcher.nopython_signatures)
    return ()
