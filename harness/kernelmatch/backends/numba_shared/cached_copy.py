"""Copies a jitted function, so that Numba's own `cache=True` keeps its code under a key of ours.

Numba caches by source file, so the copy gets a file that is named by our key. Numba's files live in
a temporary folder and are copied to and from core/disk_cache, which checks and trims its entries.
"""

import inspect
import os
import pickle
import secrets
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numba

from kernelmatch.backends.function_copier import FunctionCopier
from kernelmatch.backends.numba_shared.cache_key import NotCacheableError, cache_key
from kernelmatch.backends.numba_shared.fingerprint import is_cuda_dispatcher, is_dispatcher
from kernelmatch.core import disk_cache
from kernelmatch.core.arrays import Array
from kernelmatch.core.function_uses import closure_values

CallShape = tuple[int, tuple[str, ...]]
"""How many arguments a call has, and the keywords of the last ones."""

_MAX_CONSTANT_ARRAY_BYTES = 10**6
"""Numba builds a contiguous array of up to this size into the code, and others by address."""

_RECURSIVE_CALL_MARK = ".numba.unresolved$"
"""Numba's IR has this in the name of the pointer through which a recursive call goes."""


class CachedCopy:
    """A copy of a jitted function, which loads what `save` has kept instead of compiling it."""

    def __init__(
        self, original: Any, folder: Path, target: object = None, call: CallShape | None = None
    ) -> None:
        """`dispatcher` takes the arguments of `call` by position, or else those of the original.

        `target` describes the device. Raise NotCacheableError or FingerprintError if there is no
        sound key.
        """
        code = original.py_func.__code__
        has_only_named = not (code.co_kwonlyargcount or code.co_flags & inspect.CO_VARARGS)
        if has_only_named and call == (code.co_argcount, ()):
            call = None
        self.key = cache_key(original, call, target)
        file = folder / f"kernel_{self.key}.py"
        file.write_text(source := _entry_source(file.stem, original.py_func, call))
        os.utime(file, (0, 0))  # Older versions of Numba compare the file's date.
        copy: Any = _FreshCopy(original).function
        if call is None and _can_be_cached_itself(copy):
            self.dispatcher = _jit_as_if_from(file, copy)
        elif call or has_only_named:
            namespace: dict[str, Any] = {"__name__": __name__, f"{file.stem}_body": copy}
            exec(compile(source, file, "exec"), namespace)
            namespace[file.stem].__defaults__ = None if call else copy.py_func.__defaults__
            self.dispatcher = _jit_entry(original, namespace[file.stem])
        else:
            raise NotCacheableError("it is a closure with *args or keyword-only parameters")
        self._numbas_folder = Path(self.dispatcher.stats.cache_path)
        self._saved_count = 0
        if kept := disk_cache.read_entry(self.key):
            for name, content in pickle.loads(kept).items():
                (self._numbas_folder / name).write_bytes(content)

    def save(self) -> None:
        """Keep what Numba has compiled since the last time, along with what was kept before."""
        missed = self.dispatcher.stats.cache_misses
        if len(missed) > self._saved_count:
            self._saved_count = len(missed)
            if not any(_is_recursive(self.dispatcher, signature) for signature in missed):
                files = {path.name: path.read_bytes() for path in self._numbas_files()}
                disk_cache.write_entry(self.key, pickle.dumps(files))

    def close(self) -> None:
        """Delete Numba's files. With NUMBA_CACHE_DIR set, they are not in our temporary folder."""
        for path in self._numbas_files():
            path.unlink(missing_ok=True)
        with suppress(OSError):
            self._numbas_folder.rmdir()

    def _numbas_files(self) -> list[Path]:
        return list(self._numbas_folder.glob(f"*{self.key}*.*.*"))


def _can_be_cached_itself(dispatcher: Any) -> bool:
    """Numba's index has a pickle of the closure, where a jitted helper is new in each process.

    Other functions are called through an entry function, which adds a third to the compiling.
    """
    values = closure_values(dispatcher.py_func).values()
    is_stable = all(isinstance(value, ModuleType | int | float | None) for value in values)
    return is_stable and not is_cuda_dispatcher(dispatcher)


def _jit_as_if_from(file: Path, dispatcher: Any) -> Any:
    """Numba names its files as it wraps the function, and later errors need the real source."""
    function = dispatcher.py_func
    code, unique_name = function.__code__, function.__qualname__
    function.__code__ = code.replace(co_filename=str(file), co_firstlineno=1)
    function.__qualname__ = "kernel"
    cached = numba.jit(function, cache=True, locals=dispatcher.locals, **dispatcher.targetoptions)
    function.__code__, function.__qualname__ = code, unique_name
    return cached


def _entry_source(name: str, function: FunctionType, call: CallShape | None) -> str:
    """Return a function that passes its arguments on, the last ones by the call's keywords."""
    count, keywords = call or (function.__code__.co_argcount, ())
    parameters = (
        [f"arg{i}" for i in range(count)] if call else function.__code__.co_varnames[:count]
    )
    positional_count = count - len(keywords)
    by_keyword = zip(keywords, parameters[positional_count:], strict=True)
    passed = [*parameters[:positional_count], *(f"{key}={value}" for key, value in by_keyword)]
    return f"def {name}({', '.join(parameters)}):\n    return {name}_body({', '.join(passed)})\n"


def _jit_entry(original: Any, entry: Any) -> Any:
    if is_cuda_dispatcher(original):
        from numba import cuda

        return cuda.jit(entry, cache=True, **original.targetoptions)
    return numba.njit(entry, cache=True, nogil=original.targetoptions.get("nogil", False))


def _is_recursive(dispatcher: Any, signature: tuple[Any, ...]) -> bool:
    """Numba links a recursive call only as it compiles, so such code would crash if loaded."""
    if is_cuda_dispatcher(dispatcher) or signature not in dispatcher.signatures:
        return False
    return _RECURSIVE_CALL_MARK in dispatcher.inspect_llvm(signature)


class _FreshCopy(FunctionCopier):
    """Copies a jitted function and its jitted helpers, none of them compiled yet.

    Compiling copies leaves the user's functions uncompiled, so that they can be cached again.
    """

    def __init__(self, dispatcher: Any) -> None:
        self._root = dispatcher
        super().__init__(dispatcher)

    def convert_function(self, function: FunctionType) -> Any:
        raise NotCacheableError(f"it calls {function.__name__}, which is not jitted")

    def convert_array(self, value: Array) -> Any:
        if value.nbytes > _MAX_CONSTANT_ARRAY_BYTES or not value.flags.forc:
            raise NotCacheableError("it holds the address of a global array")
        return super().convert_array(value)

    def convert_other(self, value: Any) -> Any:
        if not is_dispatcher(value):
            return value
        function = value.py_func
        if value is not self._root and not self._is_user_code(
            function, function.__code__.co_filename
        ):
            return value
        return self._copy_function(function, partial(self._jit_like, value), id(value))

    def _jit_like(self, original: Any, copy: FunctionType) -> Any:
        # Numba tells symbols apart by a count that starts anew in each process. Two closures of
        # one function, compiled by two processes and loaded by a third, would share a symbol, and
        # one would run as both.
        copy.__qualname__ = f"{copy.__name__}_{secrets.token_hex(8)}"
        # Loading the code imports the function's module, and generated code has none.
        copy.__module__ = copy.__globals__["__name__"] = __name__
        options = dict(original.targetoptions)
        if not is_cuda_dispatcher(original):
            if original is self._root:  # If the entry inlined it, it would lose its other options.
                options.pop("inline", None)
            return numba.jit(copy, locals=original.locals, **options)
        from numba import cuda

        if original is self._root:  # The entry function must become the kernel, not call it.
            options["forceinline"] = True
        return cuda.jit(copy, **options)
