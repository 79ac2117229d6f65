"""Puts together the source of each stack_median kernel, in the C that CUDA and OpenCL share."""

from pathlib import Path

from ..common.sorting_networks import median_network, network_macros


def keys_source() -> str:
    return Path(__file__).with_name("stack_median_keys.h").read_text()


def plain_source() -> str:
    return keys_source() + Path(__file__).with_name("stack_median_plain.c").read_text()


def tuned_source(slots: int | None, threads: int) -> tuple[str, str]:
    """Return a source and its kernel's name: a network of `slots`, or else the radix selection."""
    if slots:
        kernel = Path(__file__).with_name("stack_median_tuned.c").read_text()
        return network_macros(slots, median_network(slots)) + kernel, "stack_median_tuned"
    kernel = Path(__file__).with_name("stack_median_radix.c").read_text()
    return f"#define THREADS {threads}\n{keys_source()}{kernel}", "stack_median_radix"
