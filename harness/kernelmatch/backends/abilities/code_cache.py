"""Keeps a kernel's compiled code on disk, so that only its first use compiles it."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from kernelmatch.core.definitions import Kernel


class CodeCache:
    """The disk cache of a backend. The default does nothing, as most libraries have their own.

    The `first_call` scope must not use it, because that call must compile.
    """

    def wrap(self, kernel: Kernel) -> Kernel:
        """Return a kernel that does the same, and loads its compiled code from disk if it can."""
        return kernel

    def wrap_for_timing(self, kernel: Kernel, folder: Path) -> Kernel:
        """Like `wrap`, but add nothing to a call, and keep new code only when `save` is called.

        The kernel's globals must have their final values, and the folder must last until `save`.
        """
        return kernel

    def save(self) -> None:
        """Keep the code that the kernels of `wrap_for_timing` have compiled so far."""

    def discarded_on_error(self) -> AbstractContextManager[None]:
        """Delete the entries that were used inside if an error escapes, as one may be to blame."""
        return nullcontext()
