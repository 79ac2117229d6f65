"""A library's global settings, such as its precision, which kernels and callers both depend on."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

from kernelmatch.core.definitions import Kernel


class GlobalSetting(NamedTuple):
    """A setting of the whole process, which one kernel could change for all of the others."""

    read: Callable[[], Any]
    write: Callable[[Any], object]
    default: Any = None
    """Its value in a library that has just been imported."""


class KernelSettings:
    """Puts a library in the state that kernels need. The default changes nothing.

    In a caller's process the settings hold only inside a call. In a worker that measures they
    hold for good, so that no timed call pays for changing them.
    """

    def __init__(self) -> None:
        self.is_measuring = False
        self.is_probing = False

    def specialised_to_each_size(self, kernel: Kernel) -> Kernel:
        """Return a user's function as it would run in a program that has only one size."""
        return kernel

    def start_measuring(self) -> None:
        """Declare that this process is one of our workers, and exists to time this backend.

        Compiled NumPy functions then check no indices, as NumPy has run on the same inputs.
        """
        self.is_measuring = True

    def applied(self) -> AbstractContextManager[None]:
        """Give the library the settings that kernels need, and restore the caller's afterwards."""
        return nullcontext() if self.is_measuring else self._override()

    def _override(self) -> AbstractContextManager[None]:
        """Change the settings for the length of a `with` block. This is for subclasses."""
        return nullcontext()

    def wrap(self, call: Callable[[], object]) -> Callable[[], object]:
        """Return a call that is made with the settings applied."""

        def call_with_settings() -> object:
            with self.applied():
                return call()

        return call if self.is_measuring else call_with_settings

    @contextmanager
    def probing(self) -> Iterator[None]:
        """Mark calls that are never timed, so that a compiler may use one kernel for all shapes."""
        self.is_probing = True
        try:
            yield
        finally:
            self.is_probing = False

    def leaving_cores_for_readers(self) -> AbstractContextManager[None]:
        """Mark calls that are made while other threads read and decode files."""
        return nullcontext()

    def silence_small_input_warnings(self) -> None:
        """Stop the library from warning about small inputs, since probes are small on purpose."""
