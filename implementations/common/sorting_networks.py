"""Sorting networks: fixed lists of compare-and-swap steps, which need no branch on the data.

stack_median and stack_clipped use them to order each pixel's values, which they keep in slots.
A network is an array of (low, high) rows: each step moves the smaller value to the low slot.
"""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Network = NDArray[np.int32]

# With more than 256 threads, a block would not have the registers for the longest network.
NETWORK_BLOCK_SIZES = {"threads": [128, 32, 64, 256]}
MAX_SLOTS_ON_A_GPU = 128
# PoCL's compile time grows so steeply with the network that 128 slots take many minutes.
MAX_SLOTS_IN_CPU_OPENCL = 40
# Slot counts are rounded up to a multiple of this, so that one kernel serves several frame counts.
SLOT_STEP = 8
# These are bit patterns of a float32: all bits but the sign, and infinity.
MAGNITUDE_BITS, INFINITY_BITS = 0x7FFFFFFF, 0x7F800000


def _batcher_rounds(slots: int) -> Iterator[NDArray[np.intp]]:
    """Yield the rounds of Batcher's merge exchange sort (Knuth's Algorithm 5.2.2M).

    It works for any number of slots, and the steps within a round touch different slots.
    """
    powers = [1 << bit for bit in reversed(range((slots - 1).bit_length()))]
    for p in powers:
        for distance, bit in [(p, 0), *((q - p, p) for q in powers if q > p)]:
            low = np.flatnonzero(np.arange(slots - distance) & p == bit)
            yield np.column_stack([low, low + distance])


@cache
def sorting_network(slots: int) -> Network:
    no_steps = np.empty((0, 2), np.intp)  # A single slot has no rounds.
    return np.concatenate([no_steps, *_batcher_rounds(slots)]).astype(np.int32)


@cache
def median_network(slots: int) -> Network:
    """Return only those steps of a sort that bring the middle two values to the middle two slots.

    `slots` must be even. Callers fill each NaN and each spare slot with +inf and -inf in turn,
    which leaves the median where it is. After an even number of fills, the median is the mean of
    the middle two slots, and after an odd number it is the lower one. With nothing but fills it is
    (-inf + inf) / 2, which is NaN, as it should be.
    """
    matters = np.zeros(slots, bool)
    matters[[slots // 2 - 1, slots // 2]] = True
    kept = []
    for steps in reversed(list(_batcher_rounds(slots))):
        kept.append(steps[matters[steps].any(axis=1)])
        matters[kept[-1]] = True
    return np.concatenate(kept[::-1]).astype(np.int32)


def register_slots(frame_count: int, max_slots: int = MAX_SLOTS_ON_A_GPU) -> int | None:
    """Return the size of a GPU thread's network, or None if there are too many frames for one."""
    return -(-frame_count // SLOT_STEP) * SLOT_STEP if frame_count <= max_slots else None


def network_macros(slots: int, network: Network) -> str:
    """Return the C macros that go in front of a kernel that runs this network."""
    steps = " ".join(f"ORDER({low}, {high})" for low, high in network)
    defines = f"#define SLOTS {slots}\n#define SLOT_STEP {SLOT_STEP}\n#define NETWORK {steps}\n"
    return defines + Path(__file__).with_name("sorting_networks.h").read_text()


def order_rows(rows: list[Any], spare: Any, steps: list[list[int]]) -> None:
    """Run a network on all columns of `rows` at once, in NumPy.

    To save a copy in each step, the arrays in the list swap places with `spare`.
    """
    for low, high in steps:
        np.minimum(rows[low], rows[high], out=spare)
        np.maximum(rows[low], rows[high], out=rows[high])
        rows[low], spare = spare, rows[low]


def flip_negative_bits(bits: Any) -> Any:
    """Turn a float32's bits into an integer key that sorts as the float does, or turn a key back.

    Numba's CPU kernels run their networks on these keys. With floats, LLVM turns each min and max
    into a masked store, which is four times slower on AMD's Zen 3.
    """
    return np.int32(bits ^ ((bits >> 31) & MAGNITUDE_BITS))
