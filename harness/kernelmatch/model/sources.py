"""Where plug-ins come from, as plain data that can be sent to a worker."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sources:
    paths: tuple[str, ...] = ()
    """The user's plug-in files and folders."""
    pickled: bytes = b""
    """A list of definitions from a script or notebook, carried by cloudpickle."""
    builtin: str | None = None
    """A folder to load in place of the bundled implementations/, such as an older copy of it."""
