"""Copy a function so that its Numba code checks each index.

Numba checks none by default, so on inputs that we made up it could overwrite any memory.
"""

import sys
from dataclasses import replace
from types import MethodType
from typing import Any
from weakref import WeakKeyDictionary

from kernelmatch.backends.function_copier import FunctionCopier
from kernelmatch.backends.numba_shared.fingerprint import (
    fixed_signatures,
    is_cuda_dispatcher,
    is_dispatcher,
)
from kernelmatch.core.arrays import Array
from kernelmatch.core.flat_function import FlatFunction
from kernelmatch.functions.loading import Function

_CHECKING_OPTIONS = {"boundscheck": True, "parallel": False}
"""Numba leaves the checks out of a parallel loop."""
_checked_dispatchers: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


def with_bounds_checks(function: Function) -> Function:
    """Return the function itself if neither it nor a helper of its is jitted."""
    if "numba" not in sys.modules:
        return function
    if isinstance(function, FlatFunction):
        checked = with_bounds_checks(function.function)
        return function if checked is function.function else replace(function, function=checked)
    if isinstance(function, MethodType):
        checked = with_bounds_checks(function.__func__)
        return function if checked is function.__func__ else MethodType(checked, function.__self__)
    copier = _CheckingCopier(function)
    return copier.function if copier.has_jitted_code else function


class _CheckingCopier(FunctionCopier):
    """Jits each of the user's jitted functions again, only once in a process."""

    def __init__(self, function: Function) -> None:
        self.has_jitted_code = False
        super().__init__(function)

    def convert_array(self, value: Array) -> Any:
        return value

    def convert_other(self, value: Any) -> Any:
        if not is_dispatcher(value) or is_cuda_dispatcher(value):
            return value
        self.has_jitted_code = True
        if value not in _checked_dispatchers:
            _checked_dispatchers[value] = self._jit_again(value)
        return _checked_dispatchers[value]

    def _jit_again(self, dispatcher: Any) -> Any:
        import numba

        is_recursive = id(dispatcher) in self._copies
        options = {**dispatcher.targetoptions, **_CHECKING_OPTIONS}
        jit = numba.jit(locals=dispatcher.locals, **options)
        checked = self._copy_function(dispatcher.py_func, jit, id(dispatcher))
        # Fixed signatures cast the arguments. They can be compiled only once the helpers are there.
        if not is_recursive and (signatures := fixed_signatures(dispatcher)):
            for signature in signatures:
                checked.compile(signature)
            checked.disable_compile()
        return checked
