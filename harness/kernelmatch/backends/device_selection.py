"""What `--device` means."""

from collections.abc import Sequence

from kernelmatch.core.errors import NoSuchDeviceError


def choose_device(labels: Sequence[str], wanted: str | None, family: str) -> int:
    """A number counts from 0; other text is looked for in the labels. The default is the first."""
    if wanted is None:
        return 0
    if wanted.isdecimal() and len(wanted) <= 2:  # "4090" is a name.
        matches = [int(wanted)] if int(wanted) < len(labels) else []
    else:
        matches = [i for i, label in enumerate(labels) if wanted.casefold() in label.casefold()]
    if not matches:
        listing = ", ".join(f"{i}: {label}" for i, label in enumerate(labels))
        raise NoSuchDeviceError(
            f"no {family} device matches --device {wanted}", f"choose from {listing}"
        )
    return matches[0]
