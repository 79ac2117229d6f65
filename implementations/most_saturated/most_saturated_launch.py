"""The tile that one block of a tuned kernel searches."""

SPACE = {"threads": [512, 128, 256], "loads": [4, 2, 8]}
"""A thread's loads, of 16 pixels each, are all in flight at once."""


def tile_pixels(threads: int, loads: int) -> int:
    return 16 * loads * threads


def macros(threads: int, loads: int) -> list[str]:
    """Compiler options for most_saturated_tuned.cu and most_saturated_tuned.cl."""
    return [f"-DTHREADS={threads}", f"-DLOADS={loads}", f"-DTILE={tile_pixels(threads, loads)}"]
