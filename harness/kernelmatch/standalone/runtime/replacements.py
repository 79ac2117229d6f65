"""What a module has in place of the harness's definitions of the same names."""

from contextlib import nullcontext
from typing import Any

HOW_TO_PORT = ""
"""Each module has its own."""

Device = Any
host_step = nullcontext


class UnverifiedCallError(TypeError, ValueError):
    """The call is outside what the port was verified for."""

    def __str__(self) -> str:
        return f"{super().__str__()}. {HOW_TO_PORT}"


Unsupported = UnverifiedCallError


def borrowed(name: str) -> None:
    """Only a benchmark reports the work that is left to another library."""
