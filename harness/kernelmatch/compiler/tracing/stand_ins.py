"""Copies of the user's functions that see stand-ins for whatever cannot dispatch by itself.

The user's modules and NumPy are left as they are, since other threads may be using them.
"""

import builtins
import logging
import sys
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from kernelmatch.compiler.refusal import USERS_GLOBAL, Refusal
from kernelmatch.compiler.tracing import (
    branches,
    build,
    element_maps,
    iteration,
    lists,
    loops,
    operators,
)
from kernelmatch.compiler.tracing import complex_math as complex_math
from kernelmatch.compiler.tracing import nested_loops as nested_loops
from kernelmatch.compiler.tracing import sequence_builtins as sequence_builtins
from kernelmatch.compiler.tracing.arrays import TracedArray, as_array, is_traced, note_names
from kernelmatch.compiler.tracing.builtin_stand_ins import STAND_INS, percent_formatted, specimen
from kernelmatch.compiler.tracing.contents import Contents
from kernelmatch.compiler.tracing.host_steps import (
    MAX_FOLDED_ELEMENTS,
    public_name,
    record_host_step,
    with_traced_constants,
)
from kernelmatch.compiler.tracing.namespaces import (
    Accessor,
    LibraryStandIn,
    ModuleAccessor,
    TracedGlobals,
)
from kernelmatch.compiler.tracing.numba_typing import call_compiled, in_numpys_terms
from kernelmatch.compiler.tracing.numbers import NUMBERS, HostNumber, example_of, is_runtime
from kernelmatch.compiler.tracing.random_draws import random_callee
from kernelmatch.compiler.tracing.recompile import rewritten_code
from kernelmatch.compiler.tracing.recording import RECORDING
from kernelmatch.compiler.tracing.registry import CREATORS, dispatch
from kernelmatch.compiler.tracing.sequences import ITERATOR_REFUSAL, contains, unpacked
from kernelmatch.compiler.tracing.snapshot import (
    LazyGlobals,
    Snapshot,
    is_plain_object,
    is_users_class,
    watch_outside,
)
from kernelmatch.compiler.tracing.sparse_matrices import is_sparse, sparse_method
from kernelmatch.compiler.tracing.syntax import HOOKS
from kernelmatch.core.fingerprint import is_installed
from kernelmatch.core.flat_function import FlatFunction

_ARRAY_LIBRARIES = ("numpy", "scipy")
_CACHED_FUNCTION = type(cache(abs))
_MODULES_WITH_STAND_INS = ("numpy", "math", "cmath", "numba", "numba.core.types")


def _module_of(function: Any) -> str:
    owner = getattr(function, "__self__", None)
    if owner is not None and not isinstance(owner, ModuleType):
        return str(type(owner).__module__)
    return str(getattr(function, "__module__", None) or type(function).__module__)


class Hooks:
    """What rewritten code calls, and the copies of functions that one attempt has made."""

    BREAKS, CONTINUES = branches.BREAKS, branches.CONTINUES
    both, either = staticmethod(branches.both), staticmethod(branches.either)
    choose, negation = staticmethod(branches.choose), staticmethod(branches.negation)
    run_if, proceed = staticmethod(branches.run_if), staticmethod(branches.proceed)
    run_while, is_none = staticmethod(loops.run_while), staticmethod(branches.is_none)
    raising, returning = staticmethod(branches.raising), staticmethod(branches.returning)
    returned_value, new_list = staticmethod(branches.returned_value), staticmethod(lists.new_list)
    generator, contains = staticmethod(iteration.generator), staticmethod(contains)
    unpacked, compared_to_none = staticmethod(unpacked), staticmethod(branches.compared_to_none)
    generator_expression = staticmethod(iteration.generator_expression)
    list_comprehension = staticmethod(iteration.list_comprehension)
    percent_formatted, operated = staticmethod(percent_formatted), staticmethod(operators.operated)
    run_clause, collected = staticmethod(iteration.run_clause), staticmethod(iteration.collected)

    def __init__(self, users_package: str) -> None:
        self._users_package = users_package
        self._copies: dict[int, tuple[Any, Any]] = {}
        """The original is held beside its copy, so that its id stays its own."""
        self.builtins = {name: STAND_INS.get(id(v), v) for name, v in vars(builtins).items()}
        self.builtins["__import__"] = lambda *args: self._swapped("", __import__(*args))

    def from_outside(self, name: str, value: Any) -> Any:
        """Return what traced code sees for a global, a free variable or a default."""
        if not isinstance(value, FunctionType):
            watch_outside(value)
        return self._swapped(name, value)

    def run_for(self, iterable: Any, *parts: Any) -> branches.BlockExit:
        """Trace a `for` statement, and the `__iter__` of an object of the user's."""
        if is_plain_object(iterable) and isinstance(
            getattr(iterable, "__iter__", None), MethodType
        ):
            iterable = self.callee(iterable.__iter__)()
        return iteration.run_for(iterable, *parts)

    def watched(self, owner: Any) -> Any:
        """Return what traced code takes an attribute or an item from, or assigns one to."""
        if isinstance(owner, ModuleType) and self._is_users_module(owner.__name__):
            return ModuleAccessor(owner, self._globals(vars(owner), is_users=True))
        is_container = isinstance(owner, dict | list | tuple) or is_plain_object(owner)
        if is_container or is_users_class(owner) or is_sparse(owner):
            return Accessor(owner, self.read_only, self.callee)
        return self.read_only("", owner)

    def read_only(self, name: str, value: Any) -> Any:
        """Return a real array as a traced one that refuses writes, and anything else as it is."""
        if type(value) is not np.ndarray or value.dtype.kind not in "biufc":
            return value
        if id(value) not in self._copies:
            # Arithmetic on a global array is part of every call, so it must not be folded.
            table = build.renamed(build.constant(value), name)
            array = TracedArray(Contents(table, "an array from outside the function"))
            self._copies[id(value)] = value, array
        return self._copies[id(value)][1]

    def _swapped(self, name: str, value: Any) -> Any:
        value = in_numpys_terms(value)
        if id(value) in STAND_INS:
            return STAND_INS[id(value)]
        if isinstance(value, ModuleType) and value.__name__ in _MODULES_WITH_STAND_INS:
            return LibraryStandIn(value, self._swapped)
        if isinstance(value, FunctionType) and self._is_users(value) and not _is_generic(value):
            return self._copy(value)
        is_creator = any(value is creator for creator in CREATORS)
        return partial(dispatch, value) if is_creator else self.read_only(name, value)

    def _is_users(self, function: Any) -> bool:
        return self._is_users_module(_module_of(function))

    def _is_users_module(self, name: str) -> bool:
        return name.partition(".")[0] == self._users_package or not is_installed(name)

    def _globals(self, original: dict[str, Any], is_users: bool) -> Any:
        if id(original) not in self._copies:
            added = {HOOKS: self, USERS_GLOBAL: is_users, "__builtins__": self.builtins}
            variables = TracedGlobals(original, self.from_outside, added)
            self._copies[id(original)] = original, variables
            watch_outside(variables)
        return self._copies[id(original)][1]

    def _copy(self, function: FunctionType) -> FunctionType:
        if isinstance(function.__globals__, TracedGlobals):
            return function
        if id(function) in self._copies:
            found: FunctionType = self._copies[id(function)][1]
            return found
        code = rewritten_code(function.__code__)
        variables = self._globals(function.__globals__, self._is_users(function))
        old_cells = dict(
            zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        )
        new = {name: cell for name, cell in old_cells.items() if id(cell) not in self._copies}
        self._copies |= {id(cell): (cell, CellType()) for cell in new.values()}
        cells = tuple(self._copies[id(old_cells[name])][1] for name in code.co_freevars)
        copy = FunctionType(code, variables, None, None, cells)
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
        watch_outside(copy)
        return copy

    def callee(self, function: Any) -> Any:
        """Return what traced code calls in place of a function."""
        if id(function) in STAND_INS:
            return STAND_INS[id(function)]
        if mapped := element_maps.mapped_callee(function, self.callee):
            return mapped
        module = _module_of(function)
        is_users = self._is_users(getattr(function, "__func__", function))
        if not is_users and (draw := random_callee(function, module)):
            return draw
        if module.partition(".")[0] in _ARRAY_LIBRARIES:
            return partial(_call_library, function)
        if module.partition(".")[0] == "tqdm":  # A progress bar is output, like `print`.
            is_range = function.__name__ == "trange"
            return lambda *args, **_: STAND_INS[id(range)](*args) if is_range else args[0]
        if module in ("decimal", "fractions"):  # These take only Python's own numbers.
            return lambda *args, **kwargs: function(*map(_real_number, args), **kwargs)
        if function is next and RECORDING.get().scope.depth:
            raise Refusal(*ITERATOR_REFUSAL)
        return self._python_callee(function)

    def _python_callee(self, function: Any) -> Any:
        if isinstance(function, partial):
            return partial(self.callee(function.func), *function.args, **function.keywords)
        if _is_generic(function) and self._is_users(function):
            return partial(self._call_generic, function)
        if isinstance(function, _CACHED_FUNCTION) and self._is_users(function):
            return partial(self._call_cached, function)
        if isinstance(function, MethodType) and self._is_users(function):
            return partial(self.callee(function.__func__), function.__self__)
        if isinstance(getattr(function, "__dict__", {}).get("py_func"), FunctionType):  # Numba's
            return partial(call_compiled, function, self.callee(function.py_func))
        if isinstance(function, FunctionType) and not isinstance(function.__globals__, LazyGlobals):
            if self._is_users(function):
                return self._copy(function)
            return (
                partial(self._call_installed, function) if _is_third_party(function) else function
            )
        if type(function).__call__ is type.__call__ and self._is_users(function):
            return partial(self._construct, function)
        if is_plain_object(function) and isinstance(type(function).__call__, FunctionType):
            return partial(self.callee(type(function).__call__), function)
        return function

    def statement_callee(self, function: Any) -> Any:
        """Return the callee of a call whose result is not used. A port prints and logs nothing."""
        is_logging = isinstance(getattr(function, "__self__", None), logging.Logger)
        is_message = function is STAND_INS[id(print)] or function is warnings.warn
        is_message |= any(
            getattr(function, "__self__", None) is f for f in (sys.stdout, sys.stderr)
        )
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

    def _call_generic(self, function: Any, first: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Choose by the type that the first argument has when NumPy runs the function."""
        return self.callee(function.dispatch(type(specimen(first))))(first, *args, **kwargs)

    def _call_cached(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Pass by the cache if the call has numbers that it could not look up until run time."""
        is_computed = any(
            isinstance(item, TracedArray) or is_runtime(item) for item in (*args, *kwargs.values())
        )
        if is_computed:
            return self.callee(function.__wrapped__)(*args, **kwargs)
        return function(*map(_real_number, args), **{k: _real_number(v) for k, v in kwargs.items()})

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


def _real_number(item: Any) -> Any:
    return item.fixed() if isinstance(item, HostNumber) else item


def _is_generic(function: Any) -> bool:
    """Return whether `functools.singledispatch` made it."""
    return isinstance(function, FunctionType) and {"dispatch", "registry"} <= vars(function).keys()


def _is_third_party(function: FunctionType) -> bool:
    package = _module_of(function).partition(".")[0]
    return package != "kernelmatch" and package not in sys.stdlib_module_names


def _call_library(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Trace a call of NumPy or SciPy, whether or not the function would dispatch by itself."""
    note_names()
    if any(function is creator for creator in CREATORS):
        return dispatch(function, *args, **kwargs)
    owner = getattr(function, "__self__", None)
    if is_sparse(owner):
        product = sparse_method(owner, function.__name__, *map(_as_operand, args))
        if product is not NotImplemented:
            return product
    if isinstance(owner, np.ndarray):
        function, args = getattr(np.ndarray, function.__name__), (owner, *args)
    if not is_traced((args, kwargs)):
        arrays = [a for a in (*args, *kwargs.values()) if type(a) is np.ndarray]
        if any(array.dtype.kind in "biufc" for array in arrays):  # The call may write to one.
            return dispatch(
                function, *map(_as_operand, args), **{k: _as_operand(v) for k, v in kwargs.items()}
            )
        result = function(*args, **kwargs)
        # Computing a large array is part of the function's work, even from constants.
        if type(result) is not np.ndarray or result.size <= MAX_FOLDED_ELEMENTS:
            return with_traced_constants(result)
    elif not kwargs and all(isinstance(arg, (HostNumber, *NUMBERS)) for arg in args):
        name = public_name(function)
        if isinstance(function, np.ufunc) and name and not name[0]:
            return function(*args)
        if name and not name[0] and isinstance(function(*map(example_of, args)), NUMBERS):
            return HostNumber.of_call(name[1], function, *args)
    return dispatch(function, *args, **kwargs)


def _as_operand(argument: Any) -> Any:
    return as_array(argument) if type(argument) is np.ndarray else argument


def with_stand_ins(function: Any) -> Callable[..., Any]:
    """Return the function that a trace calls in place of the user's."""
    is_flat = isinstance(function, FlatFunction)
    users_function = function.function if is_flat else function
    package = _module_of(users_function).partition(".")[0]
    hooks = Hooks("" if package in (*_ARRAY_LIBRARIES, "kernelmatch", "builtins") else package)
    traced: Callable[..., Any] = hooks.callee(hooks.from_outside("", users_function))
    return replace(function, function=traced) if is_flat else traced
