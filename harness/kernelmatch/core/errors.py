"""The exceptions that users see."""


class KernelmatchError(Exception):
    """The usage or the input is bad. The message names the cause and the fix."""


class UnavailableError(KernelmatchError):
    """A library or device is absent, which is not an implementation's fault."""

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(cause, fix)
        self.cause = cause
        self.fix = fix

    def __str__(self) -> str:
        return f"{self.cause}; {self.fix}" if self.fix else self.cause


class NoSuchDeviceError(UnavailableError):
    """The library works, but `--device` matches none of its devices."""


class Unsupported(UnavailableError):
    """A kernel or its builder raises this to decline a shape, a dtype or a device.

    The case then gets no time, and does not count as a failure.
    """

    def __init__(self, why: str = "", fix: str = "") -> None:
        super().__init__(why, fix)


def install_hint(extra: str) -> str:
    """Return advice on installing an extra. The project installs from a clone, never by name."""
    return f'in a clone of kernelmatch, run: pip install ".[{extra}]"'
