"""The code cache of the Numba backends, which finds the jitted functions that a kernel calls."""

import atexit
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial, update_wrapper
from pathlib import Path
from tempfile import mkdtemp
from types import CellType, FunctionType
from typing import Any

from kernelmatch.backends.abilities.code_cache import CodeCache
from kernelmatch.backends.function_copier import package_name
from kernelmatch.backends.numba_shared.cache_key import NotCacheableError
from kernelmatch.backends.numba_shared.cached_copy import CachedCopy
from kernelmatch.backends.numba_shared.cached_dispatcher import CachedDispatcher
from kernelmatch.backends.numba_shared.fingerprint import is_cuda_dispatcher, is_dispatcher
from kernelmatch.core import disk_cache
from kernelmatch.core.definitions import Kernel
from kernelmatch.core.fingerprint import FingerprintError, is_installed
from kernelmatch.core.function_uses import closure_values, code_uses, global_values

_MEMOISED_FUNCTION = type(cache(len))


class NumbaCodeCache(CodeCache):
    """Keeps the machine code of jitted functions on disk, for the CPU or for one CUDA device."""

    def __init__(self, target: object = None) -> None:
        """`target` describes a GPU and its libraries. Numba itself tells CPUs apart."""
        self._target = target
        self._used_keys: list[str] = []
        self._timed_copies: list[CachedCopy] = []

    def wrap(self, kernel: Kernel) -> Kernel:
        make_cached = partial(CachedDispatcher, target=self._target, on_use=self._used_keys.append)
        wrapped: Kernel = _DispatcherReplacer(kernel, make_cached).replace(kernel)
        return wrapped

    def wrap_for_timing(self, kernel: Kernel, folder: Path) -> Kernel:
        def make_cached(original: Any) -> Any:
            if is_cuda_dispatcher(original):  # Numba would not bind a kernel that it has loaded.
                return original
            try:
                copy = CachedCopy(original, Path(mkdtemp(dir=folder)))
            except (NotCacheableError, FingerprintError) as error:
                disk_cache.log.debug("%s is not cached: %s", original.__name__, error)
                return original
            atexit.register(copy.close)
            self._used_keys.append(copy.key)
            self._timed_copies.append(copy)
            return copy.dispatcher

        wrapped: Kernel = _DispatcherReplacer(kernel, make_cached).replace(kernel)
        return wrapped

    def save(self) -> None:
        for copy in self._timed_copies:
            copy.save()

    @contextmanager
    def discarded_on_error(self) -> Iterator[None]:
        used_before = len(self._used_keys)
        try:
            yield
        except Exception:
            for key in self._used_keys[used_before:]:
                disk_cache.delete_entry(key)
            raise


class _DispatcherReplacer:
    """Replaces the jitted functions that Python code reaches through its closures and globals.

    Only the functions that lead to one are copied, and they share all of their other state with
    the originals. A jitted function that is reached in another way is compiled in each process.
    """

    def __init__(self, kernel: Kernel, make_cached: Callable[[Any], Any]) -> None:
        self._package, self._make_cached = package_name(kernel), make_cached
        self._replacements: dict[int, tuple[Any, Any]] = {}
        self._assigned_nonlocals = {
            name
            for function in self._functions_reached_from(kernel)
            for name in code_uses(function.__code__).assigned_nonlocals
        }

    def replace(self, value: Any) -> Any:
        if _is_configured_launch(value):
            configuration = value.griddim, value.blockdim, value.stream, value.sharedmem
            return self.replace(value.dispatcher)[configuration]
        if not (is_dispatcher(value) or isinstance(value, FunctionType)):
            return value
        if id(value) not in self._replacements:
            # The value is held so that its id stays unique, and stands for itself in a cycle.
            self._replacements[id(value)] = value, value
            self._replacements[id(value)] = value, self._replacement_for(value)
        return self._replacements[id(value)][1]

    def _replacement_for(self, value: Any) -> Any:
        if isinstance(value, FunctionType):
            return self._copy_if_needed(value)
        has_numbas_own_cache = value.stats.cache_path is not None
        return value if has_numbas_own_cache else self._make_cached(value)

    def _copy_if_needed(self, function: FunctionType) -> FunctionType:
        old_cells = function.__closure__ or ()
        # A variable that is assigned again keeps its cell, so that every reader sees the change.
        cells = tuple(
            cell if name in self._assigned_nonlocals else self._replace_cell(cell)
            for name, cell in zip(function.__code__.co_freevars, old_cells, strict=True)
        )
        new_globals = self._replaced_globals(function)
        if not new_globals and all(new is old for new, old in zip(cells, old_cells, strict=True)):
            return function
        namespace = function.__globals__
        if new_globals:
            namespace = _GlobalsOverlay(namespace, new_globals)
        copy = FunctionType(function.__code__, namespace, None, function.__defaults__, cells)
        copy.__kwdefaults__ = function.__kwdefaults__
        update_wrapper(copy, function)
        copy.__dict__ = vars(function)  # This also drops the `__wrapped__` that was just added.
        return copy

    def _replace_cell(self, cell: CellType) -> CellType:
        try:
            value = cell.cell_contents
        except ValueError:  # The cell is empty.
            return cell
        if type(value) is _MEMOISED_FUNCTION:
            return CellType(self._replacing_results_of(value))
        replacement = self.replace(value)
        return cell if replacement is value else CellType(replacement)

    def _replacing_results_of(self, memoised: Any) -> Callable[..., Any]:
        """A builder's `functools.cache` may make a jitted function for each shape as it runs."""

        def replace_dispatcher(value: Any) -> Any:
            return self.replace(value) if is_dispatcher(value) else value

        def call(*args: Any, **kwargs: Any) -> Any:
            result = memoised(*args, **kwargs)
            if type(result) is tuple and any(map(is_dispatcher, result)):
                return tuple(map(replace_dispatcher, result))
            return replace_dispatcher(result)

        vars(call).update(cache_clear=memoised.cache_clear, cache_info=memoised.cache_info)
        return call

    def _replaced_globals(self, function: FunctionType) -> dict[str, Any]:
        if code_uses(function.__code__).assigned_globals:
            return {}  # Its module would not see what it wrote to an overlay.
        old = self._user_globals(function)
        new = {name: self.replace(value) for name, value in old.items()}
        return {name: value for name, value in new.items() if value is not old[name]}

    def _user_globals(self, function: FunctionType) -> dict[str, Any]:
        """Return the globals that the function reads, or none if it belongs to a library."""
        package = package_name(function)
        if package == "kernelmatch" or (package != self._package and is_installed(package)):
            return {}
        return global_values(function)

    def _functions_reached_from(self, kernel: Kernel) -> set[FunctionType]:
        functions: set[FunctionType] = set()
        pending: list[Any] = [kernel]
        while pending:
            value = pending.pop()
            if type(value) is _MEMOISED_FUNCTION:
                pending.append(value.__wrapped__)
            elif isinstance(value, FunctionType) and value not in functions:
                functions.add(value)
                pending += [*closure_values(value).values(), *self._user_globals(value).values()]
        return functions


def _is_configured_launch(value: object) -> bool:
    """Return whether the value is a CUDA kernel with its grid, as made by `kernel[grid, block]`."""
    is_launch = package_name(type(value)) == "numba" and hasattr(value, "griddim")
    return is_launch and not getattr(value, "pre_launch_callbacks", None)


class _GlobalsOverlay(dict[str, Any]):
    """A module's globals with a few replaced, each until the module gives it another value."""

    def __init__(self, original: dict[str, Any], replaced: dict[str, Any]) -> None:
        # Python reads names such as `__builtins__` directly, without calling `__missing__`.
        special = {name: value for name, value in original.items() if name.startswith("__")}
        super().__init__(special)
        self._original = original
        self._replaced = {name: (original[name], new) for name, new in replaced.items()}

    def __missing__(self, name: str) -> Any:
        value = self._original[name]
        old, new = self._replaced.get(name, (value, value))
        return new if value is old else value
