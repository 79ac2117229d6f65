"""Puts the C library's allocator in the state that a long-running program reaches."""

import ctypes

# glibc raises its thresholds for blocks of up to 32 MiB. The margin leaves room for its header and
# for rounding up to a page, which may have 64 KiB.
_BLOCK_BYTES = (32 << 20) - (128 << 10)


def settle_allocator() -> None:
    """Allocate and free one large block, as any program that handles large arrays soon does.

    Until then glibc returns freed memory to the system, so NumPy's temporary arrays are faulted in
    again on every call, which can take several times as long as the arithmetic. Unlike `mallopt`,
    this keeps the user's own settings, such as MALLOC_TRIM_THRESHOLD_, in force.

    Call it early: a block that fits in a hole in the heap changes no threshold.
    """
    # Python's own allocations may clear the block, which would touch every page of it.
    libc = ctypes.CDLL(None)
    libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
    libc.free(libc.malloc(_BLOCK_BYTES))


def return_free_pages() -> None:
    """Give the system the holes that a compiler has left in glibc's heap. No threshold changes."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(ctypes.c_size_t(0))
