"""Sizes the blocks of the stack_clipped kernels, and puts their source together."""

from pathlib import Path

from ..common.sorting_networks import network_macros, sorting_network

SHARED_BYTES = 32 << 10  # Every GPU offers a block at least this much shared memory.
WARP = 32


def threads_that_fit(slots: int | None, threads: int) -> int:
    """Return `threads`, or fewer if shared memory cannot hold all of their sorted values."""
    return min(threads, SHARED_BYTES // (4 * slots * WARP) * WARP) if slots else threads


def plain_source() -> str:
    return Path(__file__).with_name("stack_clipped_plain.c").read_text()


def tuned_source(slots: int | None, threads: int) -> tuple[str, str]:
    """Return a source and its kernel's name: a network of `slots`, or else the plain kernel."""
    if not slots:
        return plain_source(), "stack_clipped_plain"
    macros = f"#define THREADS {threads}\n{network_macros(slots, sorting_network(slots))}"
    kernel = Path(__file__).with_name("stack_clipped_tuned.c").read_text()
    return macros + kernel, "stack_clipped_tuned"
