"""The Numba CPU backend runs jitted code on NumPy's arrays, and jits plain functions."""

import inspect
import math
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, ClassVar, NoReturn

import numpy as np

from kernelmatch.backends.abilities.diagnosis import Diagnosis
from kernelmatch.backends.abilities.memory import DeviceMemory
from kernelmatch.backends.abilities.numpy_compiler import (
    Adapter,
    Dtypes,
    RefusedError,
    refuse,
    with_converted_results,
    with_parameters_by_name,
)
from kernelmatch.backends.abilities.settings import GlobalSetting, KernelSettings
from kernelmatch.backends.function_copier import FunctionCopier
from kernelmatch.backends.host import HostBackend, convert_host_result
from kernelmatch.backends.numba_shared.fingerprint import fixed_signatures, is_dispatcher
from kernelmatch.core.arrays import Array
from kernelmatch.core.definitions import Kernel
from kernelmatch.core.errors import Unsupported
from kernelmatch.core.machine import core_count

MIN_BYTES_WORTH_COMPILING = 300_000_000
"""From this much input, Numba is likely to win back the time that it takes to load. It compiles
only once, since `apply` keeps the code on disk."""
_SHARE_OF_CORES_WHILE_READING = 0.5


class NumbaCpuBackend(HostBackend):
    """Runs functions that Numba has compiled for the CPU."""

    name = "numba-cpu"
    modules = ("numba",)
    cold_cache_variables: ClassVar = {"NUMBA_CACHE_DIR": None}
    thread_variables = ("NUMBA_NUM_THREADS",)
    variable_prefixes = ("NUMBA_",)
    as_is_name = "as_is"
    serial_name = "serial"
    compiles_for_shapes = False
    has_parallel_copy = True
    diagnosis = Diagnosis(name, "numba", "pip install numba")

    def open(self, device: str | None) -> None:
        import numba

        from kernelmatch.backends.numba_shared.cache import NumbaCodeCache

        self._numba = numba
        self.open_cpu(numba.get_num_threads(), {"numba": numba.__version__})
        self.settings = _NumbaSettings()
        self.memory = _NumbaMemory(self)
        self.code_cache = NumbaCodeCache()
        self.numpy_compiler = NumbaCompiler(self.settings)
        self.widen_on_host = self._widen

    def run_test_kernel(self, out: Array, x: Array) -> None:
        def double(out: Array, x: Array) -> None:
            for i in range(x.size):
                out[i] = x[i] + x[i]

        self._numba.njit(double)(out, x)

    @classmethod
    def default_rank(cls, nbytes: int, eight_bit: bool) -> int:
        return 0 if nbytes >= MIN_BYTES_WORTH_COMPILING else 3

    @classmethod
    def global_settings(cls) -> dict[str, GlobalSetting]:
        with suppress(KeyError, ValueError):  # Numba is not loaded, or has started no threads.
            numba = sys.modules["numba"]
            numba.threading_layer()
            default = numba.config.NUMBA_NUM_THREADS
            return {"numba": GlobalSetting(numba.get_num_threads, numba.set_num_threads, default)}
        return {}

    def _widen(self, target: Array, source: Array) -> None:
        self._cached_copy(target.reshape(-1), source.reshape(-1))

    @cached_property
    def _cached_copy(self) -> Kernel:
        return self.code_cache.wrap(_new_parallel_copy())


def _new_parallel_copy() -> Kernel:
    import numba

    def copy(target: Array, source: Array) -> None:
        for i in numba.prange(target.size):
            target[i] = source[i]

    kernel: Kernel = numba.njit(parallel=True)(copy)
    return kernel


class _NumbaMemory(DeviceMemory):
    """Copies on Numba's threads, which start in microseconds. Python's would lower the ceiling."""

    def copy_at_peak_bandwidth(self, target: Array, source: Array) -> None:
        self._copy(target.view(np.uint64), source.view(np.uint64))

    @cached_property
    def _copy(self) -> Kernel:
        from kernelmatch.backends.numba_shared.cached_dispatcher import CachedDispatcher

        words, kernel = np.empty(0, np.uint64), _new_parallel_copy()
        if is_dispatcher(kernel):
            kernel = CachedDispatcher(kernel).compiled_for(words, words)
        return kernel


class _NumbaSettings(KernelSettings):
    """Controls how many threads Numba uses."""

    @contextmanager
    def leaving_cores_for_readers(self) -> Iterator[None]:
        """A parallel loop waits for its slowest thread, and one that shares a core is very slow."""
        import numba

        threads = numba.get_num_threads()
        numba.set_num_threads(min(threads, math.ceil(core_count() * _SHARE_OF_CORES_WHILE_READING)))
        try:
            yield
        finally:
            numba.set_num_threads(threads)


class NumbaCompiler:
    """A NumpyCompiler that passes the function and its helpers to `numba.njit`."""

    def __init__(self, settings: KernelSettings) -> None:
        self._settings = settings

    def compile(
        self,
        function: Callable[..., Any],
        dtypes: Dtypes,
        adapt: Adapter | None = None,
        serial: bool = False,
    ) -> Kernel:
        import numba

        options = {"parallel": not serial, "boundscheck": not self._settings.is_measuring}
        copier = _JitCopier(function, options)
        jitted = copier.function
        if not numba.extending.is_jitted(jitted):
            raise RefusedError("Numba compiles only plain functions, and with its JIT enabled")
        # A helper with nothing to run in parallel is no mistake of the user's.
        warnings.filterwarnings("ignore", r"(?s).*'parallel=True' was specified")

        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                return jitted(*args, **kwargs)
            except (MemoryError, Unsupported):
                raise
            except Exception as error:  # Not all of the compiler's errors are NumbaErrors.
                _refuse_at_users_line(error, copier.files, inspect.unwrap(function).__code__)

        # Numba could not compile the adapter, so that stays outside.
        kernel = adapt(call) if adapt else with_parameters_by_name(function, call)
        return with_converted_results(kernel, dtypes, convert_host_result)


class _JitCopier(FunctionCopier):
    """Jits a function and each of its helpers, since Numba calls only what it has compiled."""

    def __init__(self, function: Callable[..., Any], options: Mapping[str, Any]) -> None:
        self._original, self._options = function, options
        super().__init__(function)

    def convert_function(self, function: FunctionType) -> Any:
        import numba

        return numba.njit(**self._options)(function)

    def convert_other(self, value: Any) -> Any:
        """Jit a jitted function again, with the user's other options, to set its threads.

        A helper may be called inside a parallel loop, so none gains threads.
        """
        import numba

        is_parallel = self._options["parallel"]
        if not is_dispatcher(value) or (is_parallel and value is not self._original):
            return value
        if fixed_signatures(value):  # These cast the arguments, and are compiled at once.
            if value.targetoptions.get("parallel") and not is_parallel:
                raise RefusedError(f"{value.__name__} has parallel=True and fixed signatures")
            return value
        jit = numba.jit(locals=value.locals, **{**value.targetoptions, **self._options})
        return self._copy_function(value.py_func, jit, id(value))


def _refuse_at_users_line(error: Exception, user_files: set[str], code: CodeType) -> NoReturn:
    """Raise RefusedError with the reason and the location that Numba's long message holds.

    The message's first line says only that a step failed, and its first location is the innermost.
    """
    message = re.sub(r"\x1b\[[0-9;]*m", "", str(error))  # These are terminal colour codes.
    lines = [line.strip() for line in message.splitlines()]
    reasons = [line for line in lines if line.strip(">") and not line.startswith("Failed in ")]
    reason = re.sub(r" at 0x\w+", "", reasons[0] if reasons else type(error).__name__)

    paths_by_name = {Path(file).name: file for file in user_files}
    mentioned = re.findall(r'File "(.+?)", line (\d+)', message)
    mentioned += re.findall(r"Raised from (.+) \((\d+)", message)
    locations = [
        (paths_by_name[Path(file).name], int(line))
        for file, line in mentioned
        if Path(file).name in paths_by_name
    ]
    location = locations[0] if locations else (code.co_filename, code.co_firstlineno)
    refuse(f"Numba cannot take this: {reason.rstrip(':')}", location, error)
