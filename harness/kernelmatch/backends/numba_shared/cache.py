"""Keeping on disk what Numba compiles for an implementation, on the CPU and for CUDA.

A dispatcher is lent this cache for one compilation, and only if an implementation's own call asks
for that. Numba's insides change between releases, so any error here means only that it compiles.
"""

import copy
import io
import itertools
import pickle
import secrets
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any

from kernelmatch.backends.abilities.transfers import CodeCache
from kernelmatch.backends.numba_shared.fingerprint import key_for
from kernelmatch.core import disk_cache as disk
from kernelmatch.core.python_signatures import signature_of

_calling: ContextVar["NumbaCache | None"] = ContextVar("calling", default=None)


class NumbaCache(CodeCache, ABC):
    def __init__(self, target: object) -> None:
        """`target` tells the device, and any versions besides Numba's."""
        self._target = target
        self._keys: list[str] = []
        _intercept(self.dispatcher_class())

    def around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **named: Any) -> Any:
            return _call_with(self, function, arguments, named)

        if not callable(function):
            return function  # The verifier says what is wrong with it.
        with suppress(ValueError):  # Some compiled functions do not tell theirs.
            vars(call)["__signature__"] = signature_of(function, follow_wrapped=False)
        return call

    def forget(self) -> None:
        for key in self._keys:
            disk.delete_entry(key)

    @abstractmethod
    def dispatcher_class(self) -> Any: ...

    @abstractmethod
    def packed(self, compiled: Any) -> object:
        """Raises if it cannot serve another process."""

    @abstractmethod
    def unpacked(self, state: Any, context: Any) -> Any: ...

    def compile(self, dispatcher: Any, signature: Any, compile_it: Callable[..., Any]) -> Any:
        if not isinstance(dispatcher, self.dispatcher_class()):
            return compile_it(dispatcher, signature)
        try:
            own = dispatcher._cache
            if own.cache_path is None:  # One with cache=True keeps Numba's own.
                self._keys.append(key := key_for(dispatcher, signature, self._target))
                dispatcher._cache = _Entry(self, key, signature)
        except Exception as error:
            disk.log.debug("%s is not kept: %s", dispatcher, error)
            return compile_it(dispatcher, signature)
        try:
            return compile_it(dispatcher, signature)
        finally:
            dispatcher._cache = own


class _Entry:
    """What a dispatcher asks of its cache."""

    cache_path = None

    def __init__(self, owner: NumbaCache, key: str, signature: Any) -> None:
        self._owner, self._key, self._signature = owner, key, signature

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            if signature is self._signature and (content := disk.read_entry(self._key)):
                return self._owner.unpacked(pickle.loads(content), context)
        except Exception as error:
            disk.log.debug("kept code did not load: %r", error)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            if signature is self._signature:
                disk.write_entry(self._key, _pickled(self._owner.packed(compiled)))
        except Exception as error:
            disk.log.debug("compiled code is not kept: %r", error)


class CpuCache(NumbaCache):
    def __init__(self) -> None:
        from numba.core.registry import cpu_target

        _number_functions_uniquely()
        super().__init__(cpu_target.target_context.codegen().magic_tuple())

    def dispatcher_class(self) -> Any:
        from numba.core.registry import CPUDispatcher

        return CPUDispatcher

    def packed(self, compiled: Any) -> object:
        if compiled.objectmode or compiled.lifted or compiled.library.has_dynamic_globals:
            raise ValueError("it holds Python objects, or addresses in this process")
        description = copy.copy(compiled.fndesc)
        description.global_dict = None
        module = compiled.library._final_module
        linked = (
            each.name
            for each in (*module.functions, *module.global_variables)
            if each.is_declaration
        )
        needs = [each for each in linked if not each.startswith(("llvm.", "NRT_"))]
        return needs, compiled._replace(fndesc=description)._reduce()

    def unpacked(self, state: Any, context: Any) -> Any:
        from llvmlite.binding import address_of_symbol
        from numba.core.compiler import CompileResult
        from numba.core.runtime import rtsys

        needs, reduced = state
        rtsys.initialize(context)
        # Refreshing imports all of Numba's library, and SciPy. Few kernels need either to run.
        if not all(map(address_of_symbol, needs)):
            context.refresh()
        if missing := [each for each in needs if not address_of_symbol(each)]:
            raise LookupError(f"{missing[0]} is not loaded")  # LLVM would abort the process.
        return CompileResult._rebuild(context, *reduced)


class CudaCache(NumbaCache):
    def dispatcher_class(self) -> Any:
        from numba.cuda.dispatcher import CUDADispatcher

        return CUDADispatcher

    def packed(self, compiled: Any) -> object:
        if getattr(compiled, "launch_config_sensitive", False):
            raise ValueError("it depends on the shape of its launch")
        return compiled

    def unpacked(self, state: Any, context: Any) -> Any:
        state.bind()
        return state


def _call_with(keeper: NumbaCache | None, function: Any, arguments: Any, named: Any) -> Any:
    token = _calling.set(keeper)
    try:
        return function(*arguments, **named)
    finally:
        _calling.reset(token)


@cache
def _intercept(dispatcher_class: Any) -> None:
    original = dispatcher_class.compile

    @wraps(original)
    def compile(self: Any, sig: Any) -> Any:
        if (keeper := _calling.get()) is None:
            return original(self, sig)
        # What it calls is compiled into it, and so needs no entry of its own.
        return _call_with(None, keeper.compile, (self, sig, original), {})

    dispatcher_class.compile = compile


@cache
def _number_functions_uniquely() -> None:
    """Symbols are named by a count that starts at 1 in each process. Two closures of one function,
    compiled by two processes and loaded by a third, would share a name, and one would run as both.
    """
    from numba.core.bytecode import FunctionIdentity

    FunctionIdentity._unique_ids = itertools.count(secrets.randbits(62))


def _pickled(state: object) -> bytes:
    from numba.core.environment import Environment
    from numba.core.serialize import NumbaPickler

    class Pickler(NumbaPickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, Environment):
                return _environment, (value.env_name, value.consts)
            return super().reducer_override(value)

    Pickler(stream := io.BytesIO()).dump(state)
    return stream.getvalue()


def _environment(name: str, constants: list[Any]) -> Any:
    """Numba's own way imports the function's module, and generated code has none."""
    environments = sys.modules["numba.core.environment"]
    if (found := environments.lookup_environment(name)) is None:
        found = environments.Environment({"__name__": __name__})
        found.env_name, found.consts[:] = name, constants
        environments.Environment._memo[name] = found
    return found
