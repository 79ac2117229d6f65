"""Numba on the CPU."""

import math
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, ClassVar

import numpy as np

from kernelmatch.backends.abilities.transfers import CodeCache
from kernelmatch.backends.base import GlobalSetting
from kernelmatch.backends.function_copier import FunctionCopier
from kernelmatch.backends.host_base import HostBackend, finished
from kernelmatch.backends.numpy_adapter import (
    Dtypes,
    RefusedError,
    finishing,
    refuse,
    with_parameters_by_name,
)
from kernelmatch.core.arrays import Array
from kernelmatch.core.definitions import Kernel
from kernelmatch.core.errors import Unsupported
from kernelmatch.core.machine import core_count

MIN_BYTES_WORTH_COMPILING = 300_000_000
"""Bytes of input, from which Numba is likely to win back the time that it takes to load. It
compiles only once, since `apply` keeps the code on disk."""
_SHARE_BESIDE_READERS = 0.5


class _Jitter(FunctionCopier):
    """Numba calls only what it has compiled, so each helper is compiled too."""

    def __init__(self, function: Callable[..., Any], **options: bool) -> None:
        self._options = options
        super().__init__(function)

    def convert_function(self, function: FunctionType) -> Any:
        import numba

        return numba.njit(**self._options)(function)


def _refuse(error: Exception, files: set[str], code: CodeType) -> None:
    """Numba's first line says only that it failed, and its first place is the innermost."""
    message = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
    lines = [line.strip() for line in message.splitlines()]
    telling = [line for line in lines if line.strip(">") and not line.startswith("Failed in ")]
    reason = re.sub(r" at 0x\w+", "", telling[0] if telling else type(error).__name__)
    paths = {Path(each).name: each for each in files}
    named = re.findall(r'File "(.+?)", line (\d+)', message)
    named += re.findall(r"Raised from (.+) \((\d+)", message)
    places = [(paths[Path(f).name], int(line)) for f, line in named if Path(f).name in paths]
    place = places[0] if places else (code.co_filename, code.co_firstlineno)
    refuse(f"Numba cannot take this: {reason.rstrip(':')}", place, error)


class NumbaCpuBackend(HostBackend):
    name, modules, install = "numba-cpu", ("numba",), "pip install numba"
    cold_cache_variables: ClassVar = {"NUMBA_CACHE_DIR": None}
    has_parallel_copy, widens_on_host = True, True
    as_is_name, serial_name = "as_is", "serial"
    thread_variables = ("NUMBA_NUM_THREADS",)

    def __init__(self, device: str | None) -> None:
        import numba

        self._numba = numba
        self.describe(numba.get_num_threads(), {"numba": numba.__version__})

    @classmethod
    def default_rank(cls, nbytes: int, eight_bit: bool) -> int:
        return 0 if nbytes >= MIN_BYTES_WORTH_COMPILING else 3

    @classmethod
    def global_settings(cls) -> dict[str, GlobalSetting]:
        with suppress(KeyError, ValueError):  # It is not loaded, or has started no threads.
            numba = sys.modules["numba"]
            numba.threading_layer()
            most = numba.config.NUMBA_NUM_THREADS
            return {"numba": GlobalSetting(numba.get_num_threads, numba.set_num_threads, most)}
        return {}

    def run_test_kernel(self, out: Array, x: Array) -> None:
        def double(out: Array, x: Array) -> None:
            for i in range(x.size):
                out[i] = x[i] + x[i]

        self._numba.njit(double)(out, x)

    def new_code_cache(self) -> CodeCache:
        from kernelmatch.backends.numba_shared.cache import CpuCache

        return CpuCache()

    def take(self, function: Callable[..., Any], dtypes: Dtypes) -> Kernel:
        return self.take_adapted(function, partial(with_parameters_by_name, function), dtypes)

    def take_adapted(
        self,
        function: Callable[..., Any],
        adapt: Callable[[Callable[..., Any]], Kernel],
        dtypes: Dtypes,
    ) -> Kernel:
        return self._jitted(function, adapt, dtypes, parallel=True)

    def take_serial(
        self,
        function: Callable[..., Any],
        adapt: Callable[[Callable[..., Any]], Kernel],
        dtypes: Dtypes,
    ) -> Kernel:
        return self._jitted(function, adapt, dtypes, parallel=False)

    def _jitted(
        self,
        function: Callable[..., Any],
        adapt: Callable[[Callable[..., Any]], Kernel],
        dtypes: Dtypes,
        parallel: bool,
    ) -> Kernel:
        """Numba could not compile the adapter, so that stays outside."""
        jitter = _Jitter(function, parallel=parallel, boundscheck=not self.is_measuring)
        if not self._numba.extending.is_jitted(jitted := jitter.function):
            raise RefusedError("Numba compiles only plain functions, and with its JIT enabled")
        # A helper with nothing to run in parallel is no mistake of the user's.
        warnings.filterwarnings("ignore", r"(?s).*'parallel=True' was specified")

        def call(*arguments: Any, **named: Any) -> Any:
            try:
                return jitted(*arguments, **named)
            except (MemoryError, Unsupported):
                raise
            except Exception as error:  # Not all of the compiler's errors are NumbaErrors.
                _refuse(error, jitter.files, function.__code__)

        return finishing(adapt(call), dtypes, finished)

    def copy_at_peak_bandwidth(self, target: Array, source: Array) -> None:
        self._parallel_copy(target.view(np.uint64), source.view(np.uint64))

    @contextmanager
    def leaving_cores_for_readers(self) -> Iterator[None]:
        """A parallel loop waits for its slowest thread, and one that shares a core takes ages."""
        threads = self._numba.get_num_threads()
        self._numba.set_num_threads(min(threads, math.ceil(core_count() * _SHARE_BESIDE_READERS)))
        try:
            yield
        finally:
            self._numba.set_num_threads(threads)

    def widen(self, target: Array, source: Array) -> None:
        self._kept_copy(target.reshape(-1), source.reshape(-1))

    @cached_property
    def _kept_copy(self) -> Callable[[Array, Array], None]:
        return self.new_code_cache().around(self._parallel_copy)

    @cached_property
    def _parallel_copy(self) -> Callable[[Array, Array], None]:
        """Numba's threads start in microseconds; Python's take too long to set a ceiling."""
        numba = self._numba

        def copy(target: Array, source: Array) -> None:
            for i in numba.prange(target.size):
                target[i] = source[i]

        compiled: Callable[[Array, Array], None] = numba.njit(parallel=True)(copy)
        return compiled
