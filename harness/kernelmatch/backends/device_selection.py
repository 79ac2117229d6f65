"""Matches the `--device` option to one of a library's devices."""

from collections.abc import Sequence

from kernelmatch.core.errors import NoSuchDeviceError


def choose_device(labels: Sequence[str], wanted: str | None, family: str) -> int:
    """Return the index of the wanted device, which is the first unless one is named.

    A number counts from 0, and any other text is looked for in the labels. `family` is for the
    message of the NoSuchDeviceError that is raised if nothing matches.
    """
    if wanted is None:
        return 0
    if wanted.isdecimal() and len(wanted) <= 2:  # A longer number, such as 4090, is a name.
        matches = [int(wanted)] if int(wanted) < len(labels) else []
    else:
        matches = [i for i, label in enumerate(labels) if wanted.casefold() in label.casefold()]
    if not matches:
        listing = ", ".join(f"{i}: {label}" for i, label in enumerate(labels))
        raise NoSuchDeviceError(
            f"no {family} device matches --device {wanted}", f"choose from {listing}"
        )
    return matches[0]
