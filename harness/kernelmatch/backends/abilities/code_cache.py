"""Keeps a kernel's compiled code on disk, so that only the first command compiles it."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from kernelmatch.core.definitions import Kernel


class CodeCache:
    """The disk cache of a backend. The default does nothing, as most libraries have their own."""

    can_preload = False

    def wrap(self, kernel: Kernel) -> Kernel:
        """Return a kernel that does the same, and loads its compiled code from disk if it can."""
        return kernel

    def preload(self, kernel: Kernel, /, *args: Any, **kwargs: Any) -> Any:
        """Make a call as `wrap` would, and leave the compiled code in the kernel itself.

        Later calls of the kernel then cost no more than if it had compiled, so they can be timed.
        """
        raise NotImplementedError

    def discarded_on_error(self) -> AbstractContextManager[None]:
        """Delete the entries that were used inside if an error escapes, as one may be to blame."""
        return nullcontext()
