"""Median networks: fixed lists of compare-and-swap steps, which need no branch on the data.

A network has an even number of slots and brings the middle two values to the middle two slots.
Each NaN and each spare slot is filled with +inf and -inf in turn, which leaves the median where it
is. After an even number of fills it is the mean of the middle two slots, and after an odd number
it is the lower one. With nothing but fills it is (-inf + inf) / 2, which is NaN, as it should be.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np
from numpy.typing import NDArray

MOST_REGISTER_SLOTS = 128
SLOT_STEP = 8


def _batcher_rounds(slots: int) -> Iterator[tuple[NDArray[np.intp], int]]:
    """Batcher's merge exchange sort (Knuth's Algorithm 5.2.2M), which takes any length.

    Each round orders the given slots against those a fixed distance above them.
    """
    powers = [1 << bit for bit in reversed(range((slots - 1).bit_length()))]
    for p in powers:
        for distance, bit in [(p, 0), *((q - p, p) for q in powers if q > p)]:
            yield np.flatnonzero(np.arange(slots - distance) & p == bit), distance


@cache
def median_network(slots: int) -> NDArray[np.int32]:
    """Rows of (low, high) slots to put in order: a sort, less the steps that miss the middle."""
    matters = np.zeros(slots, bool)
    matters[[slots // 2 - 1, slots // 2]] = True
    kept = []
    for low, distance in reversed(list(_batcher_rounds(slots))):
        pairs = np.column_stack([low, low + distance])
        kept.append(pairs[matters[pairs].any(axis=1)])
        matters[kept[-1]] = True
    return np.concatenate(kept[::-1]).astype(np.int32)


def register_slots(count: int) -> int | None:
    """The size of network for a GPU thread, or None where the frames outnumber its registers."""
    return -(-count // SLOT_STEP) * SLOT_STEP if count <= MOST_REGISTER_SLOTS else None


def network_macros(slots: int) -> str:
    """The lines that go in front of stack_median_tuned.cu or .cl."""
    steps = " ".join(f"ORDER({low}, {high})" for low, high in median_network(slots))
    return f"#define SLOTS {slots}\n#define SLOT_STEP {SLOT_STEP}\n#define NETWORK {steps}\n"
