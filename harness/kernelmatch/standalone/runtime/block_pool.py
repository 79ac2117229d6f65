"""Reuses device memory, since allocating it takes longer than many kernels do."""

from collections import deque
from collections.abc import Callable
from typing import Any


class BlockInUse:
    """Holds a block of memory for as long as an array or a view of it lives, then gives it back."""

    def __init__(self, nbytes: int, block: Any, free_blocks: deque[tuple[int, Any]]) -> None:
        self.block, self._nbytes, self._free_blocks = block, nbytes, free_blocks

    def __del__(self) -> None:
        self._free_blocks.append((self._nbytes, self.block))


class BlockPool:
    """The latest blocks to have been given back, for the work of one stream."""

    MAX_FREE_BLOCKS = 16

    def __init__(self, allocate: Callable[[int], Any]) -> None:
        self._allocate = allocate
        self._free_blocks: deque[tuple[int, Any]] = deque(maxlen=self.MAX_FREE_BLOCKS)

    def take(self, nbytes: int) -> BlockInUse:
        for _ in range(len(self._free_blocks)):
            size, block = self._free_blocks.popleft()
            if size == nbytes:
                return BlockInUse(nbytes, block, self._free_blocks)
            self._free_blocks.append((size, block))
        return BlockInUse(nbytes, self._allocate(max(1, nbytes)), self._free_blocks)
