"""Keeps a kernel's compiled code on disk, so that only the first `apply` compiles it."""

from contextlib import AbstractContextManager, nullcontext

from kernelmatch.core.definitions import Kernel


class CodeCache:
    """The disk cache of a backend. The default does nothing, as most libraries have their own.

    Only `apply` may use it, because a measured first call must compile.
    """

    def wrap(self, kernel: Kernel) -> Kernel:
        """Return a kernel that does the same, and loads its compiled code from disk if it can."""
        return kernel

    def discarded_on_error(self) -> AbstractContextManager[None]:
        """Delete the entries that were used inside if an error escapes, as one may be to blame."""
        return nullcontext()
