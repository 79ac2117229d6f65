"""Compiles a jitted function through Numba's own `cache=True`, under a key of ours.

Numba caches by source file. So for each signature we generate a file that is named by our key,
with one entry function that calls the user's, and let Numba cache that. Numba's files live in a
temporary folder and are copied to and from core/disk_cache, which checks and trims its entries.
"""

import os
import pickle
import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import FunctionType
from typing import Any

import numba

from kernelmatch.backends.function_copier import FunctionCopier
from kernelmatch.backends.numba_shared.cache_key import NotCacheableError, cache_key
from kernelmatch.backends.numba_shared.fingerprint import is_cuda_dispatcher, is_dispatcher
from kernelmatch.core import disk_cache
from kernelmatch.core.arrays import Array

_MAX_CONSTANT_ARRAY_BYTES = 10**6
"""Numba builds a contiguous array of up to this size into the code, and others by address."""

_RECURSIVE_CALL_MARK = ".numba.unresolved$"
"""Numba's IR has this in the name of the pointer through which a recursive call goes."""


class CachedDispatcher:
    """Stands in for a jitted function, and loads its machine code from disk if that is there.

    Whatever cannot be cached, or fails to compile, is left to the original function.
    """

    def __init__(self, original: Any, target: object, on_use: Callable[[str], object]) -> None:
        """`target` describes the device. `on_use` is told the key of each entry that is used."""
        self._original, self._target, self._on_use = original, target, on_use
        self._typeof = original.typeof_pyval if is_cuda_dispatcher(original) else numba.typeof
        self._entries: dict[object, Any] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        values = (*args, *kwargs.values())
        if entry := self._entry_for(values, tuple(kwargs)):
            return entry(*values)
        return self._original(*args, **kwargs)

    def __getitem__(self, launch_configuration: Any) -> Callable[..., Any]:
        """Return a call that launches a CUDA kernel with this grid and block."""

        def launch(*args: Any) -> Any:
            return (self._entry_for(args, ()) or self._original)[launch_configuration](*args)

        return launch

    def compiled_for(self, *args: Any) -> Any:
        """Return Numba's own function for such arguments, which is some 25 µs quicker to call."""
        return self._entry_for(args, ()) or self._original

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    def _entry_for(self, values: Sequence[Any], keywords: tuple[str, ...]) -> Any:
        """Return the compiled entry function for these arguments, or None to use the original."""
        if self._original.overloads:  # Its code is compiled already, and may have been set up.
            return None
        try:
            signature = tuple(map(self._typeof, values))
            if (signature, keywords) not in self._entries:
                self._entries[signature, keywords] = self._load_or_compile(signature, keywords)
            return self._entries[signature, keywords]
        except Exception as error:  # If the code is at fault, the original will raise as well.
            disk_cache.log.debug("%s is not cached: %s", self._original.__name__, error)
            return None

    def _load_or_compile(self, signature: tuple[Any, ...], keywords: tuple[str, ...]) -> Any:
        key = cache_key(self._original, signature, keywords, self._target)
        self._on_use(key)
        name = f"kernel_{key}"
        with TemporaryDirectory() as folder:
            file = Path(folder, f"{name}.py")
            file.write_text(source := _entry_source(name, len(signature), keywords))
            os.utime(file, (0, 0))  # Older versions of Numba compare the file's date.
            namespace = {"__name__": __name__, "function": _FreshCopy(self._original).function}
            exec(compile(source, file, "exec"), namespace)
            entry = _jit_entry(self._original, namespace[name])
            _compile_through_disk_cache(entry, signature, key)
        return entry


def _entry_source(name: str, count: int, keywords: tuple[str, ...]) -> str:
    """Return a function of `count` arguments that passes them on, the last ones by keyword."""
    parameters = [f"arg{index}" for index in range(count)]
    positional_count = count - len(keywords)
    by_keyword = zip(keywords, parameters[positional_count:], strict=True)
    passed = parameters[:positional_count] + [f"{key}={value}" for key, value in by_keyword]
    return f"def {name}({', '.join(parameters)}):\n    return function({', '.join(passed)})\n"


def _jit_entry(original: Any, entry: Any) -> Any:
    if is_cuda_dispatcher(original):
        from numba import cuda

        return cuda.jit(entry, cache=True, **original.targetoptions)
    return numba.njit(entry, cache=True, nogil=original.targetoptions.get("nogil", False))


def _compile_through_disk_cache(entry: Any, signature: tuple[Any, ...], key: str) -> None:
    """Give Numba the files that were kept for this key, compile, and keep what it has written."""
    folder = Path(entry.stats.cache_path)
    our_files = partial(folder.glob, f"*{key}*.*.*")
    try:
        if kept := disk_cache.read_entry(key):
            for name, content in pickle.loads(kept).items():
                (folder / name).write_bytes(content)
        compiled = entry.compile(signature)
        if is_cuda_dispatcher(entry):
            compiled.bind()  # Numba binds a kernel that it compiles, but not one that it loads.
        if entry.stats.cache_misses and _can_be_loaded(entry, signature):
            files = {path.name: path.read_bytes() for path in our_files()}
            disk_cache.write_entry(key, pickle.dumps(files))
    finally:
        # With NUMBA_CACHE_DIR set, Numba's folder is not inside our temporary one.
        for path in list(our_files()):
            path.unlink()
        with suppress(OSError):
            folder.rmdir()


def _can_be_loaded(entry: Any, signature: tuple[Any, ...]) -> bool:
    """Numba links a recursive call only as it compiles, so such code would crash if loaded."""
    return is_cuda_dispatcher(entry) or _RECURSIVE_CALL_MARK not in entry.inspect_llvm(signature)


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
