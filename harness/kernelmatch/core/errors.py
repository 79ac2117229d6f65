"""The errors that users see."""


class KernelmatchError(Exception):
    """Bad usage or input. The message names the cause and the fix."""


class UnavailableError(KernelmatchError):
    """A library or device is absent, which is no fault of an implementation."""

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(cause, fix)
        self.cause = cause
        self.fix = fix

    def __str__(self) -> str:
        return f"{self.cause}; {self.fix}" if self.fix else self.cause


class NoSuchDeviceError(UnavailableError):
    """The library works, but `--device` matches none of its devices."""


class Unsupported(UnavailableError):
    """Raise it from a kernel or its builder: not for this shape, dtype or device.

    It is no fault, and the case gets no time.
    """

    def __init__(self, why: str = "", fix: str = "") -> None:
        super().__init__(why, fix)


def install_hint(extra: str) -> str:
    """How to get an extra. The project is installed from a clone, never by name."""
    return f'in a clone of kernelmatch, run: pip install ".[{extra}]"'
