"""The routines of the OpenCL port: a product, a sort and an FFT, from the files beside this."""

import math
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from kernelmatch.backends.routines.base import NeedsNumpyError, RoutineArray, Routines
from kernelmatch.backends.routines.fft_plan import fft_steps, roots_of_unity
from kernelmatch.core.arrays import Array
from kernelmatch.core.definitions import Device
from kernelmatch.core.errors import Unsupported

_INTEGER_TYPES = {1: "char", 2: "short", 4: "int", 8: "long"}
_FLOAT_TYPES = {"f": "float", "d": "double", "F": "float2", "D": "double2"}
_GROUP_SIZE = 256
_RESULTS_PER_SIDE = 4
_MIN_SLICE_DEPTH = 256
_GROUPS_PER_UNIT = 2
_MAX_ROOT_TABLES = 16
_RUN_LENGTH, _MERGED_PER_ITEM = 32, 8
_SOURCES = {
    "product.cl": Path(__file__).with_name("product.cl").read_text(),
    "fft.cl": Path(__file__).with_name("fft.cl").read_text(),
    "sort.cl": Path(__file__).with_name("sort.cl").read_text(),
}


class OpenCLRoutines(Routines):
    """OpenCL has no vendor's library, so linear algebra runs on the host."""

    def __init__(self, device: Device) -> None:
        import pyopencl

        super().__init__(device)
        self._cl, self._queue = pyopencl, device.queue
        self._programs: dict[Any, dict[str, Any]] = {}
        self._buffers: dict[str, Any] = {}
        self._roots = lru_cache(_MAX_ROOT_TABLES)(self._uploaded_roots)

    def lacking_library(self, routine: str) -> str:
        return "" if routine in ("matmul", "fft", "sort", "argsort") else "an OpenCL library"

    def _run(self, routine: str, out: RoutineArray, *arrays: RoutineArray, **options: Any) -> str:
        getattr(self, f"_{routine}")(out, *arrays, **options)
        return ""

    def _kernels(self, file: str, dtype: np.dtype[Any], **constants: int) -> dict[str, Any]:
        key = file, dtype, *constants.values()
        if key not in self._programs:
            if dtype.char in "dD" and not self._queue.device.double_fp_config:
                raise Unsupported("the device has no float64")
            sign = "" if dtype.kind == "i" else "u"
            name = _FLOAT_TYPES.get(dtype.char) or sign + _INTEGER_TYPES[dtype.itemsize]
            header = "".join(f"#define {word} {value:d}\n" for word, value in constants.items())
            source = f"{header}typedef {name} T;\n{_SOURCES[file]}"
            program = self._cl.Program(self._device.context, source).build()
            self._programs[key] = {kernel.function_name: kernel for kernel in program.all_kernels()}
        return self._programs[key]

    def _scratch(self, name: str, nbytes: int) -> Any:
        if name not in self._buffers or self._buffers[name].size < nbytes:
            flags = self._cl.mem_flags.READ_WRITE
            self._buffers[name] = self._cl.Buffer(self._device.context, flags, nbytes)
        return self._buffers[name]

    def _launch(self, kernel: Any, items: int, *arguments: Any) -> None:
        """Run a kernel whose first argument is the number of work-items that it needs."""
        whole_groups = math.ceil(items / _GROUP_SIZE) * _GROUP_SIZE
        kernel(self._queue, (whole_groups,), None, *map(_as_argument, (items, *arguments)))

    def _matmul(
        self, out: RoutineArray, a: RoutineArray, b: RoutineArray, transposed: str = ""
    ) -> None:
        (count, rows, columns), device = out.shape, self._device
        depth = a.size // (count * rows)
        side = min(16, math.isqrt(device.max_threads_per_block))
        kernels = self._kernels(
            "product.cl",
            out.dtype,
            IS_COMPLEX=out.dtype.kind == "c",
            A_BY_COLUMNS="a" in transposed,
            B_BY_COLUMNS="b" in transposed,
            SIDE=side,
            RESULTS=_RESULTS_PER_SIDE,
        )
        tile = side * _RESULTS_PER_SIDE
        tiles = count * math.ceil(rows / tile) * math.ceil(columns / tile)
        # A small result of a long sum would leave most of the device idle, so the sum is split.
        wanted = _GROUPS_PER_UNIT * device.multiprocessors // tiles
        slices = max(1, min(wanted, depth // _MIN_SLICE_DEPTH))
        target = out.buffer.data
        if slices > 1:
            target = self._scratch("partial sums", slices * out.size * out.dtype.itemsize)
        arguments = target, a.buffer.data, b.buffer.data, count, rows, columns, depth, slices
        group = side * side
        kernels["product"](
            self._queue, (tiles * slices * group,), (group,), *map(_as_argument, arguments)
        )
        if slices > 1:
            self._launch(kernels["add_slices"], out.size, out.buffer.data, target, slices)

    def _fft(
        self,
        out: RoutineArray,
        a: RoutineArray,
        function: str,
        s: tuple[int, ...],
        axes: tuple[int, ...],
    ) -> None:
        name, dtype = function.rpartition(".")[2], np.result_type(a.dtype, np.complex64)
        kernels = self._kernels("fft.cl", np.finfo(dtype).dtype)
        steps, source = fft_steps(a.shape, name, s, axes), a.buffer.data
        nbytes = max(step.size for step in steps) * dtype.itemsize
        for number, (kernel, size, numbers) in enumerate(steps, 1):
            is_last = number == len(steps)
            target = out.buffer.data if is_last else self._scratch(f"spectrum {number % 2}", nbytes)
            roots = [self._roots(numbers[0], name[0] == "i", dtype)] if kernel == "combine" else []
            self._launch(kernels[kernel], size, target, source, *numbers, *roots)
            source = target

    def _uploaded_roots(self, length: int, is_inverse: bool, dtype: np.dtype[Any]) -> Any:
        flags = self._cl.mem_flags.READ_ONLY | self._cl.mem_flags.COPY_HOST_PTR
        roots = roots_of_unity(length, is_inverse, dtype)
        return self._cl.Buffer(self._device.context, flags, hostbuf=roots)

    def _sort(self, out: RoutineArray, a: RoutineArray) -> None:
        self._merge_sort(a, out.buffer.data, None)

    def _argsort(self, out: RoutineArray, a: RoutineArray, kind: str) -> None:
        keys = self._scratch("sorted keys", a.size * a.dtype.itemsize)
        kernels = self._merge_sort(a, keys, out.buffer.data)
        if kind != "stable":
            has_ties, flag = np.zeros(1, np.int32), self._scratch("has ties", 4)
            self._cl.enqueue_copy(self._queue, flag, has_ties)
            self._launch(kernels["find_ties"], a.size, flag, keys, a.shape[-1])
            self._cl.enqueue_copy(self._queue, has_ties, flag)
            if has_ties[0]:
                raise NeedsNumpyError("with ties")

    def _merge_sort(self, a: RoutineArray, keys: Any, order: Any) -> dict[str, Any]:
        """Sort each row into `keys`, and put the elements' old positions in `order`, if any."""
        length, has_order = a.shape[-1], order is not None
        kernels = self._kernels(
            "sort.cl",
            a.dtype,
            IS_FLOAT=a.dtype.kind == "f",
            HAS_ORDER=has_order,
            RUN=_RUN_LENGTH,
            MERGED=_MERGED_PER_ITEM,
        )
        passes = ((length - 1) // _RUN_LENGTH).bit_length()
        pairs = [(keys, order)]
        if passes:
            spare_order = self._scratch("order", 8 * a.size) if has_order else None
            pairs.append((self._scratch("keys", a.size * a.dtype.itemsize), spare_order))
        # The passes go to and fro between two pairs of buffers, and must end in the first.
        self._launch(kernels["sort_runs"], a.size, *pairs[passes % 2], a.buffer.data, length)
        items = a.size // length * math.ceil(length / _MERGED_PER_ITEM)
        for done in range(passes):
            target, source = pairs[(passes - done - 1) % 2], pairs[(passes - done) % 2]
            self._launch(kernels["merge"], items, *target, *source, length, _RUN_LENGTH << done)
        return kernels

    def _wait(self) -> None:
        self._queue.finish()

    def _download(self, source: RoutineArray) -> Array:
        target = np.empty(source.shape, source.dtype)
        if target.size:
            self._cl.enqueue_copy(self._queue, target, source.buffer.data)
        return target

    def _upload(self, target: RoutineArray, source: Array) -> None:
        self._cl.enqueue_copy(self._queue, target.buffer.data, source)


def _as_argument(argument: Any) -> Any:
    return np.int64(argument) if isinstance(argument, int | np.integer) else argument
