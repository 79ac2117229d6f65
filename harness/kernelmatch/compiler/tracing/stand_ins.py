"""Copies of the user's functions that see stand-ins for whatever cannot dispatch by itself.

The user's modules and NumPy are left as they are, since other threads may be using them.
"""

import builtins
import logging
import sys
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from kernelmatch.compiler.refusal import USERS_GLOBAL, Refusal
from kernelmatch.compiler.tracing import branches, build, lists, loops
from kernelmatch.compiler.tracing.arrays import TracedArray, is_traced, note_names
from kernelmatch.compiler.tracing.builtin_stand_ins import STAND_INS
from kernelmatch.compiler.tracing.contents import Contents
from kernelmatch.compiler.tracing.host_steps import (
    MAX_FOLDED_ELEMENTS,
    public_name,
    record_host_step,
)
from kernelmatch.compiler.tracing.numbers import NUMBERS, HostNumber, example_of
from kernelmatch.compiler.tracing.recompile import rewritten_code
from kernelmatch.compiler.tracing.recording import RECORDING
from kernelmatch.compiler.tracing.registry import CREATORS, dispatch
from kernelmatch.compiler.tracing.rewrite import HOOKS
from kernelmatch.compiler.tracing.snapshot import LazyGlobals, Snapshot, is_plain_object
from kernelmatch.core.fingerprint import is_installed
from kernelmatch.core.flat_function import FlatFunction

_ARRAY_LIBRARIES = ("numpy", "scipy")
_MODULES_WITH_STAND_INS = ("numpy", "math", "cmath")
_IMPURE_MODULES = ("numpy.random", "random", "_random", "secrets")


def _module_of(function: Any) -> str:
    owner = getattr(function, "__self__", None)
    if owner is not None and not isinstance(owner, ModuleType):
        return str(type(owner).__module__)
    return str(getattr(function, "__module__", None) or type(function).__module__)


class _ModuleStandIn:
    """A module whose attributes are replaced as globals are."""

    def __init__(self, module: ModuleType, swap: Callable[[str, Any], Any]) -> None:
        self.__module, self.__swap = module, swap

    def __getattr__(self, name: str) -> Any:
        return self.__swap(name, getattr(self.__module, name))


class _TracedGlobals(LazyGlobals):
    """A module's globals, each replaced by its stand-in when it is first read."""

    def __init__(self, original: dict[str, Any], hooks: "Hooks", is_users: bool) -> None:
        # Python reads names such as `__builtins__` directly, without calling `__missing__`.
        super().__init__({k: v for k, v in original.items() if k.startswith("__")})
        self.update({HOOKS: hooks, USERS_GLOBAL: is_users, "__builtins__": hooks.builtins})
        self._original, self._hooks, self.fetched = original, hooks, {}

    def __missing__(self, name: str) -> Any:
        if name not in self.fetched:
            self.fetched[name] = self._hooks.from_outside(name, self._original[name])
        return self.fetched[name]


class Hooks:
    """What rewritten code calls, and the copies of functions that one attempt has made."""

    BREAKS, CONTINUES = branches.BREAKS, branches.CONTINUES
    both, either = staticmethod(branches.both), staticmethod(branches.either)
    choose, negation = staticmethod(branches.choose), staticmethod(branches.negation)
    run_if, proceed = staticmethod(branches.run_if), staticmethod(branches.proceed)
    run_for, run_while = staticmethod(loops.run_for), staticmethod(loops.run_while)
    raising, returning = staticmethod(branches.raising), staticmethod(branches.returning)
    returned_value, new_list = staticmethod(branches.returned_value), staticmethod(lists.new_list)

    def __init__(self, users_package: str) -> None:
        self._users_package = users_package
        self._copies: dict[int, tuple[Any, Any]] = {}
        """The original is held beside its copy, so that its id stays its own."""
        self._outside: list[Snapshot] = []
        self.builtins = {name: STAND_INS.get(id(v), v) for name, v in vars(builtins).items()}
        self.builtins["__import__"] = lambda *args: self._swapped("", __import__(*args))

    def restore_outside_state(self) -> None:
        """Take the stand-ins out of any global list or object that the function put them in."""
        for snapshot in reversed(self._outside):
            snapshot.restore()

    def from_outside(self, name: str, value: Any) -> Any:
        """Return what traced code sees for a global, a free variable or a default."""
        if not isinstance(value, FunctionType | ModuleType):
            self._outside.append(Snapshot.of(value))
            self._outside[-1].memories.clear()
        return self._swapped(name, value)

    def _swapped(self, name: str, value: Any) -> Any:
        if id(value) in STAND_INS:
            return STAND_INS[id(value)]
        if id(value) in self._copies:
            return self._copies[id(value)][1]
        if isinstance(value, ModuleType) and value.__name__ in _MODULES_WITH_STAND_INS:
            return _ModuleStandIn(value, self._swapped)
        if type(value) is np.ndarray and value.dtype.kind in "biufc":
            # Arithmetic on a global array is part of every call, so it must not be folded.
            table = build.renamed(build.constant(value), name)
            array = TracedArray(Contents(table, "an array from outside the function"))
            return self._copies.setdefault(id(value), (value, array))[1]
        if isinstance(value, FunctionType) and self._is_users(value):
            return self._copy(value)
        return partial(dispatch, value) if any(value is f for f in CREATORS) else value

    def _is_users(self, function: Any) -> bool:
        module = _module_of(function)
        return module.partition(".")[0] == self._users_package or not is_installed(module)

    def _copy(self, function: FunctionType) -> FunctionType:
        if isinstance(function.__globals__, _TracedGlobals):
            return function
        if id(function) in self._copies:
            found: FunctionType = self._copies[id(function)][1]
            return found
        original, code = function.__globals__, rewritten_code(function.__code__)
        if id(original) not in self._copies:
            is_users = self._is_users(function)
            self._copies[id(original)] = original, _TracedGlobals(original, self, is_users)
        old_cells = dict(
            zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        )
        new = {name: cell for name, cell in old_cells.items() if id(cell) not in self._copies}
        self._copies |= {id(cell): (cell, CellType()) for cell in new.values()}
        cells = tuple(self._copies[id(old_cells[name])][1] for name in code.co_freevars)
        copy = FunctionType(code, self._copies[id(original)][1], None, None, cells)
        self._copies[id(function)] = function, copy  # A cell may lead back to the function.
        for name, cell in new.items():
            if cell != CellType():
                self._copies[id(cell)][1].cell_contents = self.from_outside(
                    name, cell.cell_contents
                )
        copy.__defaults__ = tuple(self.from_outside("", v) for v in function.__defaults__ or ())
        keywords = function.__kwdefaults__ or {}
        copy.__kwdefaults__ = {k: self.from_outside(k, v) for k, v in keywords.items()}
        vars(copy).update(vars(function))
        return copy

    def callee(self, function: Any) -> Any:
        """Return what traced code calls in place of a function."""
        if id(function) in STAND_INS:
            return STAND_INS[id(function)]
        module = _module_of(function)
        if module.startswith(_IMPURE_MODULES) and not self._is_users(function):
            raise Refusal("drawing random numbers", "draw them first, and pass them as an argument")
        if module.partition(".")[0] in _ARRAY_LIBRARIES:
            return partial(_call_library, function)
        if module.partition(".")[0] == "tqdm":  # A progress bar is output, like `print`.
            is_range = function.__name__ == "trange"
            return lambda *args, **_: STAND_INS[id(range)](*args) if is_range else args[0]
        if function is next and RECORDING.get().scope.depth:
            raise Refusal("taking from an iterator in a loop or a branch", "index an array instead")
        return self._python_callee(function)

    def _python_callee(self, function: Any) -> Any:
        if isinstance(function, partial):
            return partial(self.callee(function.func), *function.args, **function.keywords)
        if isinstance(function, MethodType) and self._is_users(function):
            return partial(self.callee(function.__func__), function.__self__)
        if isinstance(getattr(function, "__dict__", {}).get("py_func"), FunctionType):  # Numba's
            return self.callee(function.py_func)
        if isinstance(function, FunctionType) and not isinstance(function.__globals__, LazyGlobals):
            if self._is_users(function):
                return self._copy(function)
            return (
                partial(self._call_installed, function) if _is_third_party(function) else function
            )
        if type(function) is type and self._is_users(function):
            return partial(self._construct, function)
        if is_plain_object(function) and isinstance(type(function).__call__, FunctionType):
            return partial(self.callee(type(function).__call__), function)
        return function

    def statement_callee(self, function: Any) -> Any:
        """Return the callee of a call whose result is not used. A port prints and logs nothing."""
        is_logging = isinstance(getattr(function, "__self__", None), logging.Logger)
        is_message = function is STAND_INS[id(print)] or function is warnings.warn
        if not (is_message or is_logging or _module_of(function) == "logging"):
            return self.callee(function)
        recording = RECORDING.get()
        recording.is_formatting = True  # The arguments are evaluated next.
        return lambda *args, **kwargs: setattr(recording, "is_formatting", False)

    def _construct(self, kind: Any, /, *args: Any, **kwargs: Any) -> Any:
        if kind.__new__ is not object.__new__:
            return kind(*args, **kwargs)
        instance = object.__new__(kind)
        self.callee(kind.__init__)(instance, *args, **kwargs)
        return instance

    def _call_installed(self, function: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
        """Trace through another package's function if that works, or else make it a host step."""
        if not is_traced((args, kwargs)):
            return function(*args, **kwargs)
        recording = RECORDING.get()
        state, start = Snapshot.of(args, kwargs), recording.checkpoint()
        try:
            return self._copy(function)(*args, **kwargs)
        except (Refusal, Exception):
            state.restore()
            recording.roll_back(start)
        return record_host_step(function, *args, **kwargs)


def _is_third_party(function: FunctionType) -> bool:
    package = _module_of(function).partition(".")[0]
    return package != "kernelmatch" and package not in sys.stdlib_module_names


def _call_library(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Trace a call of NumPy or SciPy, whether or not the function would dispatch by itself."""
    note_names()
    if any(function is creator for creator in CREATORS):
        return dispatch(function, *args, **kwargs)
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ndarray):
        function, args = getattr(np.ndarray, function.__name__), (owner, *args)
    if not is_traced((args, kwargs)):
        result = function(*args, **kwargs)
        # Computing a large array is part of the function's work, even from constants.
        if type(result) is not np.ndarray or result.size <= MAX_FOLDED_ELEMENTS:
            is_fresh = type(result) is np.ndarray and result.base is None
            is_numeric = is_fresh and result.dtype.kind in "biufc"
            return TracedArray(build.constant(result)) if is_numeric else result
    elif not kwargs and all(isinstance(arg, (HostNumber, *NUMBERS)) for arg in args):
        name = public_name(function)
        if isinstance(function, np.ufunc) and name and not name[0]:
            return function(*args)
        if name and not name[0] and isinstance(function(*map(example_of, args)), NUMBERS):
            return HostNumber.of_call(name[1], function, *args)
    return dispatch(function, *args, **kwargs)


def with_stand_ins(function: Any) -> tuple[Callable[..., Any], Hooks]:
    """Return the function that a trace calls in place of the user's."""
    is_flat = isinstance(function, FlatFunction)
    users_function = function.function if is_flat else function
    package = _module_of(users_function).partition(".")[0]
    hooks = Hooks("" if package in (*_ARRAY_LIBRARIES, "kernelmatch", "builtins") else package)
    traced = hooks.callee(hooks.from_outside("", users_function))
    return replace(function, function=traced) if is_flat else traced, hooks
