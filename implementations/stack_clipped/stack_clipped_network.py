"""Sorting networks: fixed lists of compare-and-swap steps, which need no branch on the data."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

MOST_REGISTER_SLOTS = 128
SLOT_STEP = 8
SHARED_BYTES = 32 << 10  # What every GPU offers a block.
WARP = 32
SPACE = {"threads": [128, 32, 64, 256]}


@cache
def sorting_network(slots: int) -> NDArray[np.int32]:
    """Rows of (low, high) slots to put in order: Batcher's merge exchange, for any length."""
    powers = [1 << bit for bit in reversed(range((slots - 1).bit_length()))]
    steps = [np.empty((0, 2), np.intp)]
    for p in powers:
        for distance, bit in [(p, 0), *((q - p, p) for q in powers if q > p)]:
            low = np.flatnonzero(np.arange(slots - distance) & p == bit)
            steps.append(np.column_stack([low, low + distance]))
    return np.concatenate(steps).astype(np.int32)


def register_slots(count: int) -> int | None:
    """The size of network for a GPU thread, or None where the frames outnumber its registers."""
    return -(-count // SLOT_STEP) * SLOT_STEP if count <= MOST_REGISTER_SLOTS else None


def threads_that_fit(slots: int | None, threads: int) -> int:
    """Each thread of a tuned kernel keeps its sorted values in shared memory."""
    return min(threads, SHARED_BYTES // (4 * slots * WARP) * WARP) if slots else threads


def network_macros(slots: int, threads: int) -> str:
    """The lines that go in front of stack_clipped_tuned.cu or .cl."""
    steps = " ".join(f"ORDER({low}, {high})" for low, high in sorting_network(slots))
    macros = {"SLOTS": slots, "SLOT_STEP": SLOT_STEP, "THREADS": threads, "NETWORK": steps}
    return "".join(f"#define {name} {value}\n" for name, value in macros.items())
