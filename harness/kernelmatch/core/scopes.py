"""The table of scopes. A scope says what is inside the clock, and `measuring` has its sampler."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Scope:
    """How one scope is scheduled, and how reports speak of it."""

    name: str
    heading: str
    kind: Literal["work", "copy", "trip", "other"] = "other"
    """It times the work without transfer, a copy alone, or a round trip with the work."""
    condition: str = ""
    """The words that complete "the GPU wins ..."."""
    verdict_label: str = ""
    """The label of its line in a verdict."""
    short_heading: str = ""
    """Its heading in a sweep's table."""
    host_equivalent: str | None = None
    """The scope whose samples stand in for it on a backend whose arrays are NumPy's."""
    sweep_sizes: Literal["all", "smallest", "largest", "none"] = "all"
    """The sizes at which a sweep measures it."""


KERNEL, RESIDENT, UPLOAD, DOWNLOAD = "kernel", "resident", "upload", "download"
ROUNDTRIP, PINNED, FRESH = "roundtrip", "roundtrip_pinned", "roundtrip_fresh"
STAGED, JOB, FIRST_CALL = "roundtrip_staged", "job", "first_call"

_TABLE = (
    Scope(
        KERNEL,
        heading="without transfer",
        kind="work",
        condition="without transfer, launch cost hidden",
        short_heading="kernel",
        host_equivalent=RESIDENT,
    ),
    Scope(
        RESIDENT,
        heading="call and wait",
        kind="work",
        condition="with the data already on the GPU",
        short_heading="resident",
    ),
    Scope(UPLOAD, heading="upload", kind="copy", sweep_sizes="largest"),
    Scope(DOWNLOAD, heading="download", kind="copy", sweep_sizes="largest"),
    Scope(
        ROUNDTRIP,
        heading="with transfer",
        kind="trip",
        condition="with transfer",
        verdict_label="With transfer",
        short_heading="+transfer",
        host_equivalent=RESIDENT,
    ),
    Scope(
        STAGED,
        heading="staged transfer",
        kind="trip",
        condition="with staged transfer",
        verdict_label="Staged transfer",
        short_heading="+staged",
        host_equivalent=RESIDENT,
    ),
    Scope(
        PINNED,
        heading="pinned transfer",
        kind="trip",
        condition="with pinned memory",
        verdict_label="Pinned memory",
        short_heading="+pinned",
        host_equivalent=RESIDENT,
    ),
    Scope(
        FRESH,
        heading="fresh buffers",
        kind="trip",
        condition="with transfer and fresh buffers",
        verdict_label="Fresh buffers",
        short_heading="+fresh",
        sweep_sizes="none",
    ),
    Scope(
        JOB,
        heading="files to files",
        condition="from files to files",
        verdict_label="Files to files",
        sweep_sizes="none",
    ),
    Scope(FIRST_CALL, heading="first call", sweep_sizes="smallest"),
)
SCOPES = {scope.name: scope for scope in _TABLE}
WITHOUT_TRANSFER = tuple(scope.name for scope in _TABLE if scope.kind == "work")
WITH_TRANSFER = tuple(scope.name for scope in _TABLE if scope.kind == "trip")


def scope_named(name: str) -> Scope:
    """Return the scope, or a placeholder if a run file names one that this release lacks."""
    return SCOPES.get(name, Scope(name, heading=name))


def sort_scopes(names: Iterable[str]) -> list[str]:
    """Return the distinct names in the table's order, with unknown ones last."""
    return sorted(dict.fromkeys(names), key=lambda name: [*SCOPES, name].index(name))


def scope_to_sample(name: str, *, is_host: bool, is_gpu: bool) -> str | None:
    """Return the scope whose samples serve for this one, or None where it has no meaning."""
    if is_host:
        scope = SCOPES[name]
        return None if scope.kind == "copy" else scope.host_equivalent or name
    return RESIDENT if name == KERNEL and not is_gpu else name
