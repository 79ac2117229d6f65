"""A device's memory as a whole: its limits, the library's pool, and its peak bandwidth."""

from kernelmatch.backends.abilities import BackendCore, DeviceArray


class DeviceMemory:
    """What a backend knows of its memory. The defaults suit a library that has no pool."""

    def __init__(self, backend: BackendCore) -> None:
        self._backend = backend

    def max_allocation_bytes(self) -> int:
        """Return the size of the largest single array that could be allocated now."""
        return self._backend.free_memory()

    def release_unused(self) -> None:
        """Give back the memory that the library keeps in a pool or frees late."""

    def retained_bytes(self) -> int:
        """Return how much of a GPU holds no array, but is given back only when the process ends."""
        return 0

    def copy_at_peak_bandwidth(self, target: DeviceArray, source: DeviceArray) -> None:
        """Copy between blocks of a multiple of 4096 bytes, as fast as any kernel could.

        This sets the bandwidth ceiling. A driver's own copy costs about 2 microseconds more than
        a kernel, so on a GPU small kernels would beat it.
        """
        self._backend.copy(target, source)
