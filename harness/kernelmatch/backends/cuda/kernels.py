"""Launches the harness's own CUDA kernels, which are in kernels.ptx."""

import math
from ctypes import c_void_p
from functools import cached_property
from pathlib import Path

from kernelmatch.backends.abilities import DeviceArray
from kernelmatch.backends.cuda.driver import address_of, launch, load_kernels

_THREADS_PER_BLOCK = 256
_MAX_BLOCKS = 16384
_COPIED_BYTES_PER_THREAD = 16


class CudaKernels:
    """The copy, compare and widen kernels. They load into the current context at first use."""

    @cached_property
    def _functions(self) -> dict[str, c_void_p]:
        names = "copy_bytes", "compare_bytes", "widen"
        functions = load_kernels(Path(__file__).with_suffix(".ptx"), *names)
        return dict(zip(names, functions, strict=True))

    def copy(self, target_address: int, source_address: int, nbytes: int) -> None:
        """Copy a multiple of 4096 bytes."""
        blocks = nbytes // (_COPIED_BYTES_PER_THREAD * _THREADS_PER_BLOCK)
        function = self._functions["copy_bytes"]
        launch(function, blocks, _THREADS_PER_BLOCK, target_address, source_address)

    def compare(self, flag: DeviceArray, first: DeviceArray, second: DeviceArray) -> None:
        """Set the one byte of `flag` if the arrays differ in any bit."""
        addresses = address_of(flag), address_of(first), address_of(second)
        blocks = _blocks_for(first.nbytes)
        launch(
            self._functions["compare_bytes"], blocks, _THREADS_PER_BLOCK, *addresses, first.nbytes
        )

    def widen(self, target: DeviceArray, source: DeviceArray) -> None:
        """Convert int16 or uint16 to float32."""
        count = math.prod(source.shape)
        sign_bit = 0x8000 if source.dtype.kind == "i" else 0
        args = address_of(target), address_of(source), count, sign_bit
        launch(self._functions["widen"], _blocks_for(count), _THREADS_PER_BLOCK, *args)


def _blocks_for(count: int) -> int:
    """Return the size of the grid for a grid-stride loop over `count` items."""
    return min(math.ceil(count / _THREADS_PER_BLOCK), _MAX_BLOCKS)
