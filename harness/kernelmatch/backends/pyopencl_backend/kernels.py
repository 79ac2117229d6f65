"""Launches the harness's own OpenCL kernels, which are in kernels.cl."""

import math
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from kernelmatch.backends.abilities import DeviceArray

_GROUP_SIZE = 256
_FILL_ITEMS = 1 << 20
_MAX_COMPARE_ITEMS = 1 << 26
_MAX_WIDEN_ITEMS = 1 << 22


class OpenCLKernels:
    """The copy, fill, compare and widen kernels for one queue. They are built at first use."""

    def __init__(self, queue: Any) -> None:
        self._queue = queue

    @cached_property
    def _kernels(self) -> dict[str, Any]:
        import pyopencl as cl

        source = Path(__file__).with_suffix(".cl").read_text()
        program = cl.Program(self._queue.context, source).build()
        # Each look-up in a program makes a new kernel object, which costs as much as five launches.
        names = "copy_bytes", "fill_bytes", "compare_bytes", "widen"
        return {name: getattr(program, name) for name in names}

    def copy(self, target: DeviceArray, source: DeviceArray) -> None:
        """Copy a multiple of 4096 bytes."""
        items = target.data.size // 16
        group_size = min(_GROUP_SIZE, self._queue.device.max_work_group_size)
        self._kernels["copy_bytes"](self._queue, (items,), (group_size,), target.data, source.data)

    def fill(self, target: DeviceArray, byte: int) -> None:
        args = target.data, np.uint64(target.nbytes), np.uint8(byte)
        self._kernels["fill_bytes"](self._queue, (_FILL_ITEMS,), None, *args)

    def compare(self, flag: DeviceArray, first: DeviceArray, second: DeviceArray) -> None:
        """Set the one byte of `flag` if the arrays differ in any bit."""
        items = min(_in_whole_groups(first.nbytes), _MAX_COMPARE_ITEMS)
        args = flag.data, first.data, second.data, np.uint64(first.nbytes)
        self._kernels["compare_bytes"](self._queue, (items,), None, *args)

    def widen(self, target: DeviceArray, source: DeviceArray) -> None:
        """Convert int16 or uint16 to float32."""
        items = min(_in_whole_groups(source.size), _MAX_WIDEN_ITEMS)
        sign_bit = 0x8000 if source.dtype.kind == "i" else 0
        args = target.data, source.data, np.uint64(source.size), np.int32(sign_bit)
        self._kernels["widen"](self._queue, (items,), None, *args)


def _in_whole_groups(count: int) -> int:
    return math.ceil(count / _GROUP_SIZE) * _GROUP_SIZE
