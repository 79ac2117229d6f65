"""Reuses device memory, since allocating it takes longer than many kernels do."""

import weakref
from collections import deque
from collections.abc import Callable
from typing import Any


class BlockInUse:
    """An array and its views hold this, and its block goes back to the pool when they have gone."""

    def __init__(self, block: Any) -> None:
        self.block = block


class BlockPool:
    """The latest blocks to have been given back, for the work of one stream."""

    MAX_FREE_BLOCKS = 16

    def __init__(self, allocate: Callable[[int], Any]) -> None:
        self._allocate = allocate
        self._free_blocks: deque[tuple[int, Any]] = deque(maxlen=self.MAX_FREE_BLOCKS)

    def take(self, nbytes: int) -> BlockInUse:
        owner = BlockInUse(self._block(nbytes))
        # The finalizer must hold the block itself. Were that garbage along with its array, as in a
        # reference cycle, Numba would free it before a `__del__` could put it back.
        weakref.finalize(owner, self._free_blocks.append, (nbytes, owner.block)).atexit = False
        return owner

    def _block(self, nbytes: int) -> Any:
        for _ in range(len(self._free_blocks)):
            size, block = self._free_blocks.popleft()
            if size == nbytes:
                return block
            self._free_blocks.append((size, block))
        return self._allocate(max(1, nbytes))
